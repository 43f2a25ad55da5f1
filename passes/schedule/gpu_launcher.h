// What the GPU's rules for nests, and its last rule, have in common: turning loops into launches.
#pragma once

#include "ir/facts.h"
#include "passes/schedule/gpu_loops.h"

namespace weft::passes {

/// On an H100, 128 to 512 threads move memory equally fast, and a second wide access for each thread loses 1%.
constexpr int kGpuThreads = 256;

/// One serves a whole kernel node.
class GpuLauncher {
 public:
  explicit GpuLauncher(const ir::Node& node);

  /// Binds independent points to one row of blocks and threads, with 16-byte accesses where they are contiguous. The
  /// sweeps take consecutive blocks.
  Step launch(std::vector<ir::Sweep> sweeps, int threads = kGpuThreads);
  /// `body` is for thread number `thread` of `kGpuThreads`, and allocates its block's shared arrays too.
  Step kernel(const ir::Axis& block, const ir::Expr& thread, ir::Body body, const Cost& cost);
  /// `body` is the loop over blocks, with flat accesses.
  Step finish(ir::Body body, const Cost& cost);

  /// The steps that `make` gives, under this name however their launches are bound.
  std::vector<Step> under_rule(const std::string& rule, const std::function<std::vector<Step>()>& make);

  /// A variable that stands for a formula of the sizes, which would slow down every proof that it was part of. Kernels
  /// bind it, and the formula takes its place in their grids and costs.
  ir::Expr define(std::string name, const ir::Expr& formula);
  /// With formulas in place of such variables, for the VM to compute.
  ir::Expr spelled_out(const ir::Expr& size) const;

  /// It takes no room unless it is `used`.
  ir::Buffer add_workspace(std::string name, DType dtype, const ir::Expr& used, ir::Exprs shape);

  ir::Exprs known;
  /// Of the place in the node that is being scheduled.
  ir::Facts facts;
  std::vector<std::string> rules;
  std::vector<ir::Buffer> workspace;

 private:
  /// The statements for a block that does tile number `tile` of `sweep`, and how many points a tile has.
  std::pair<ir::Body, int64_t> bind_sweep(const ir::Sweep& sweep, const ir::Expr& tile, const ir::Axis& thread);

  /// Each may use those before it.
  std::vector<ir::Let> defined_;
};

/// Steps that the VM skips unless a condition on sizes holds.
std::vector<Step> only_if(const ir::Expr& condition, std::vector<Step> steps);

/// Appends the allocation of an array in shared memory.
ir::Buffer add_shared(ir::Body& body, std::string name, DType dtype, ir::Exprs shape);

/// How threads share the columns of a row. A team of `lanes` neighbouring threads takes a tile, in which each has
/// `copies` columns, `lanes` apart. That coalesces at any width and alignment.
struct ColumnTiles {
  ColumnTiles() = default;
  ColumnTiles(ir::Expr column_count, GpuLauncher& launcher);

  ir::Expr count() const { return ceil_div(columns, lanes * copies); }
  /// It may lie past the end.
  ir::Expr column(const ir::Expr& tile, const ir::Expr& lane, int copy) const {
    return (tile * copies + copy) * lanes + lane;
  }
  /// One that is safe to read in its place.
  ir::Expr clamped(const ir::Expr& column) const { return minimum(column, columns - 1); }

  ir::Expr columns = 1;
  /// A power of two, up to a warp.
  ir::Expr lanes = 1;
  int copies = 1;
};

}  // namespace weft::passes
