// The product on a GPU's tensor cores. A group of four warps multiplies two slices that lie in shared memory,
// and each thread adds its share of the result to totals of its own. Slices of halves lie as Hopper's `wgmma` wants
// them. Those of float32 are rounded to TF32 as they are read.
#pragma once

#include "ir/warp_ops.h"

namespace weft::ir {

/// In a group. A block has one or more.
constexpr int64_t kCoreThreads = 4 * kWarp;
/// The left slice has a multiple of this many rows.
constexpr int64_t kSlabRows = 64;

constexpr int lanes_in_vector(DType dtype) { return 16 / bytes_of(dtype); }
constexpr int64_t slice_depth(DType dtype) { return 8 * int64_t{lanes_in_vector(dtype)}; }

/// `length` rows or columns of a factor, a multiple of 32, at `slice_depth` places along the depth. It starts on a
/// multiple of 1,024 bytes, and is made of lines, which run along the depth or across it.
struct CoreSlice {
  DType dtype = DType::Float16;
  int64_t length = 0;
  bool along_depth = false;

  int64_t depth() const { return slice_depth(dtype); }
  int64_t elements() const { return length * depth(); }
  int lanes() const { return lanes_in_vector(dtype); }
  int64_t vectors_in_line() const { return along_depth || length % depth() == 0 ? 8 : 4; }

  /// The row or column, and the depth, at which the slice's `vector`th vector starts.
  std::pair<Expr, Expr> start_of(const Expr& vector) const;
  /// Where that vector lies. They change places within each eight, so that lines start in different banks.
  Expr place_of(const Expr& vector) const;
  /// Where one element lies.
  int64_t place_of(int64_t index, int64_t along) const;
};

struct SlicePair {
  CoreSlice left;
  CoreSlice right;

  int64_t totals_in_thread() const { return left.length * right.length / kCoreThreads; }
  /// The row and column of a thread's total. Thread 32w + 4g + q of a group has columns 2q and 2q + 1 of each eight, in
  /// rows 16w + g and 16w + g + 8 of each slab. Its totals run over slabs, eights, those rows, and those columns.
  std::pair<int64_t, int64_t> point_of(int64_t thread, int64_t total) const;
};

/// Starts to add the product to the float32 `totals`. `left` and `right` load the first elements of the slices. Every
/// thread of the block must do this, and then `finish_product`, before it touches the totals or passes a barrier.
Stmt start_product(const Buffer& totals, const SlicePair& slices, const Expr& left, const Expr& right);
Stmt finish_product(const Buffer& totals);
SlicePair slices_of(const Expr& start);

/// To ten bits after the point, with ties away from zero.
float round_to_tf32(float value);

/// The type of the slices that a kernel multiplies, if it does.
std::optional<DType> type_on_tensor_cores(const Body& body);
inline bool uses_tensor_cores(const Body& body) { return type_on_tensor_cores(body).has_value(); }

/// Whether the GPU copies to shared memory in the background. One that does gives a block kMostSharedBytes of it, and
/// any other kFewestSharedBytes.
Expr copies_in_background();
constexpr int64_t kMostSharedBytes = 96 << 10;
constexpr int64_t kFewestSharedBytes = 64 << 10;

}  // namespace weft::ir
