// The CPU's ways to share a scatter whose own parallel loops are too few. The sizes choose one, at run time if need be,
// and none depends on the number of threads:
//   - private totals: runs of entries fold into copies of a small target, which are then combined in order;
//   - buckets: entries are grouped by ranges of destinations, and each task fills one range and applies its entries.
#pragma once

#include "passes/schedule/cpu_tasks.h"
#include "passes/schedule/nest_parts.h"
#include "passes/schedule/scatter.h"

namespace weft::passes {

struct CpuScatter {
  ir::Body body;
  std::vector<ir::Buffer> workspace;
  std::vector<std::string> rules;
};

/// `in_order` generates the fills and the loops over `parallel` axes, for the sizes at which neither way pays.
CpuScatter schedule_cpu_scatter(const Scatter& scatter, const std::vector<Fill>& fills, const ir::Axes& parallel,
                                CpuTasks& tasks, const std::function<ir::Body()>& in_order);

}  // namespace weft::passes
