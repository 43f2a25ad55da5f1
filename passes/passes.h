// The passes over the graph, in the order of pipeline.cpp. Each keeps the module's meaning, and has a file of its own.
#pragma once

#include "ir/graph.h"

namespace weft::passes {

/// Rounds the factors of the operators' float32 products to `half`, but for the nodes or values named in `kept`. A
/// factor that otherwise only additions read is rounded for them too, so that it can be stored as a half.
/// Without a `half`, nothing is rounded, but those products allow TF32. This one changes the module's meaning. Throws
/// if a name is not there.
void mix_precision(ir::Module& module, std::optional<DType> half, const std::vector<std::string>& kept);

/// Replaces each operator by the nodes that define it.
void legalize(ir::Module& module);

/// Moves all arithmetic on float16 and bfloat16 to float32, accumulators included. Afterwards a half is only loaded,
/// stored, cast or reinterpreted. This defines the program's meaning, so the interpreter runs after it.
void widen_halves(ir::Module& module);

/// Turns loop nests into stages wherever they define every element of their outputs independently.
void raise_stages(ir::Module& module);

/// Proves each index in range and each integer divisor nonzero, or adds a check: on sizes before the kernel if it can,
/// and otherwise in the loop. Afterwards only a Check can fail.
void guard_accesses(ir::Module& module);

/// Simplifies the expressions of every kernel.
void simplify_kernels(ir::Module& module);

/// Computes the stages that depend only on constants, and writes uniform constants and ranges into their readers.
void fold_constants(ir::Module& module);

/// Makes the readers of a repeated stage, or of a plain copy, read the original.
void share_stages(ir::Module& module);

/// Removes the nodes and private functions on which nothing depends.
void prune(ir::Module& module);

/// Gives a tensor two axes in place of one that a reshape has merged from symbolic ones, as do the stages that follow.
void split_merged_axes(ir::Module& module);

/// Substitutes stages into the stages that read them, where computing a value is cheaper than storing it.
void inline_stages(ir::Module& module);

/// Stores as `half` the float32 tensors that all their readers round to it.
void narrow_tensors(ir::Module& module, DType half);

/// Reorders the axes of tensors, so that a sum with constant weights writes along the weights' columns, as do the
/// stages that follow from it. A convolution's channels go last.
void choose_layouts(ir::Module& module);

/// Stores the constant weights of sums in the order in which the CPU's vectors take them, and gives each such product a
/// plain tensor as its other factor, with any padding filled in.
void pack_weights(ir::Module& module, int vector_bytes);

/// Has a reduction do what its only reader would do to each element first: arithmetic that a product would repeat, or a
/// transposition that would need a kernel of its own.
void absorb_readers(ir::Module& module);

/// Moves into each nest the filling or copying that gives an output its first contents, so that a schedule can do both
/// in one pass over memory. Drops it where the nest writes every element before reading it.
void start_nests(ir::Module& module);

/// Makes one nest of neighbouring scatters that send their entries to the same destinations, so that a schedule can
/// sort the entries once.
void join_scatters(ir::Module& module);

/// Replaces the stages that move no element with views.
void make_views(ir::Module& module);

/// Gives every nest inputs that it may overwrite: tensors made by a kernel of its own region, which nothing else reads.
void prepare_updates(ir::Module& module);

/// Gathers stages into groups, each of which becomes one kernel.
void fuse_stages(ir::Module& module);

}  // namespace weft::passes
