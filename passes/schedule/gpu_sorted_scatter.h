// A scatter on the GPU as a gather: the entries are sorted by destination, and then each destination is computed once,
// from its first value and its own entries. No bucket is long work for one thread, since runs of 16 entries with one
// destination are first folded in parallel, and runs of those likewise.
#pragma once

#include "passes/schedule/gpu_buckets.h"
#include "passes/schedule/nest_parts.h"

namespace weft::passes {

/// One serves a whole nest, whose scatters share a sort where their destinations are the same.
class SortedScatters {
 public:
  /// `changing` are the buffers that the nest writes.
  SortedScatters(GpuLauncher& launcher, std::vector<ir::Buffer> changing)
      : launcher_(launcher), changing_(std::move(changing)) {}

  /// For the sizes at which it is `used`, which have at least one entry and column. With `fill`, the scatter covers
  /// its rows.
  std::vector<Step> schedule(const Scatter& scatter, const Fill* fill, const ir::Expr& used);

 private:
  struct Sort {
    ir::Exprs key;
    ir::Expr used;
    Buckets buckets;
  };

  GpuLauncher& launcher_;
  std::vector<ir::Buffer> changing_;
  ir::Expr any_entry_ = ir::size_var("entry");
  std::vector<Sort> sorts_;
};

}  // namespace weft::passes
