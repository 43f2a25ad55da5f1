// The GPU rule for points that each fold a segment whose length varies, as the rows of a sparse product do. Several
// teams of threads split each segment, more of them the longer segments typically are, and a whole block takes over
// one that turns out far longer. In a large array, an earlier launch folds the chunks that lie inside one segment.
#pragma once

#include "passes/schedule/gpu_launcher.h"

namespace weft::passes {

/// Empty unless a point's only loop is a fold. The sweep's extents are formulas of the known sizes.
std::vector<Step> fold_segments(ir::Sweep sweep, GpuLauncher& launcher);

}  // namespace weft::passes
