// Cuts independent points into tasks for the thread pool, with vectors along the innermost axis. Work too small to
// share is a single task, which runs on the calling thread.
#pragma once

#include "ir/facts.h"
#include "ir/graph.h"
#include "passes/schedule/cpu_loops.h"
#include "passes/schedule/vectorize.h"

namespace weft::passes {

/// One serves a whole kernel.
class CpuTasks {
 public:
  CpuTasks(const ir::Node& node, int cpu_level);

  ir::Body share(ir::Sweep sweep);

  ir::Exprs known;
  int vector_bytes;
  /// Of the place in the kernel that is being scheduled.
  ir::Facts facts;
  /// What has been done so far, for the rule's name.
  bool parallel = false;
  int most_lanes = 1;
  bool has_panels = false;

 private:
  int choose_lanes(const ir::Sweep& sweep, const ir::Expr& operations) const;
  ir::Body run_of_points(const ir::Sweep& sweep, const std::optional<VectorBody>& vector, int lanes,
                         const ir::Expr& begin, const ir::Expr& count);

  bool streams_ = false;
};

}  // namespace weft::passes
