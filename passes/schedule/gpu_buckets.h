// Groups the entries of a scatter by destination, keeping their order: a radix sort, eight bits at a time.
//
// A failed check stops only its own thread, and later launches still run. So nothing in the sort can fail: an entry
// with a bad index goes to a harmless bucket, and one of the last sweeps reports it.
#pragma once

#include "passes/schedule/gpu_launcher.h"
#include "passes/schedule/scatter.h"

namespace weft::passes {

/// Entries and destinations are each numbered in 32 bits.
constexpr int64_t kMostBucketed = INT32_MAX - (1 << 20);

struct Buckets {
  /// Of the entry at a position of the sorted order.
  ir::Expr entry_at(const ir::Expr& position) const;
  /// In place of that, if the sort carried a value.
  ir::Expr carried_at(const ir::Expr& position, DType dtype) const;
  /// For an entry that takes no part, it is the number of destinations.
  ir::Expr destination_at(const ir::Expr& position) const;
  /// The positions of a destination's entries, the end excluded.
  ir::Expr begin(const ir::Expr& destination) const;
  ir::Expr end(const ir::Expr& destination) const;

  /// Two rows that the passes go back and forth between. Each word holds a destination above an entry.
  ir::Buffer words;
  ir::Expr last_row;
  ir::Buffer bounds;
};

/// Appends the launches of the sort, for sizes at which it is `used`. The bounds are ready only after `last_sweeps`,
/// which may share a launch with work that reads the sorted order. Unless `carried` is null, its 32 bits take the place
/// of each entry's number.
Buckets sort_into_buckets(const Scatter& scatter, const ir::Expr& carried, const ir::Expr& used, GpuLauncher& launcher,
                          std::vector<Step>& steps, std::vector<ir::Sweep>& last_sweeps);

}  // namespace weft::passes
