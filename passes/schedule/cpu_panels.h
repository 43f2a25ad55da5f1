// For points that each jump about in a row of their own, as f does in `x[f, index[e]]`. A task turns eight rows into a
// panel in which their elements lie side by side. Each jump then moves one vector, and memory is read and written in
// order.
#pragma once

#include "passes/schedule/cpu_tasks.h"

namespace weft::passes {

/// Empty if it declines. The first axis of `sweep` picks the rows, and a point takes about `operations`. The facts of
/// `tasks` hold the sweep's axes. `plain` does the same work without panels, for the sizes at which they do not pay.
ir::Body through_panels(const ir::Sweep& sweep, const ir::Expr& operations, CpuTasks& tasks,
                        const std::function<ir::Body()>& plain);

}  // namespace weft::passes
