// The CPU's schedules for the points of a nest, which may each hold loops of their own.
#pragma once

#include "passes/schedule/cpu_tasks.h"

namespace weft::passes {

/// Tasks for the points of `sweep`. Neighbouring points go through their loops together: as a strip inside the loops if
/// those store along rows, as vectors if they load along rows, and otherwise four at a time.
ir::Body share_points(ir::Sweep sweep, CpuTasks& tasks);

/// `body` with vectors in its innermost loops, where those are parallel or only fold.
ir::Body on_one_thread(const ir::Body& body, CpuTasks& tasks);

}  // namespace weft::passes
