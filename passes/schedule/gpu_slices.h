// What the rules for the tensor cores share: how a block fills a slice, and how it hands its totals on.
#pragma once

#include "ir/tensor_cores.h"
#include "passes/schedule/contraction.h"
#include "passes/schedule/gpu_loops.h"

namespace weft::passes {

enum class Side : uint8_t { Left, Right };

/// One that lies as the factor does in its tensor.
ir::CoreSlice slice_for(const Contraction& product, Side side, DType dtype, int64_t length);

/// The elements of a factor's `slice`th slice, from row or column `first` on. Those past its edges are 0.
ValueAt window(const Contraction& product, Side side, DType dtype, const ir::Expr& first, const ir::Expr& slice);

/// A thread's share of the copying. `first` is the slice's first element in shared memory, and `value` takes a row or
/// column and a depth within the slice.
ir::For fill_slice(const ir::CoreSlice& slice, const ir::Expr& first, const ir::Axis& threads, const ValueAt& value);

/// A thread's totals, which start at 0.
ir::Buffer add_totals(ir::Body& out, const ir::SlicePair& slices);

ir::For clear_totals(const ir::Buffer& totals, const ir::SlicePair& slices);
/// Where the upper (0) or lower (1) of a thread's rows lies in a slab. Each group's slab follows that before it.
ir::Expr row_in_slab(const ir::Expr& thread, const ir::Expr& lower);

/// The epilogue's loads that differ for each result, such as those of a residual connection.
ir::Exprs loads_for_each_result(const Contraction& product);
/// Asks the cache for a tile of those. Few warps are at an epilogue at once, too few to hide the wait for memory.
ir::Body prefetch_for_epilogue(const Contraction& product, const ir::SlicePair& slices, const ir::Axis& threads,
                               const ir::Expr& first_row, const ir::Expr& first_column);

/// Runs the product's epilogue on each of a thread's totals.
ir::For write_totals(const Contraction& product, const ir::SlicePair& slices, const ir::Buffer& totals,
                     const ir::Expr& thread, const ir::Expr& first_row, const ir::Expr& first_column);

}  // namespace weft::passes
