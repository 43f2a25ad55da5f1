// The GPU rule for points that each fold a segment whose length varies, as the rows of a sparse product do. Several
// teams of threads split each segment, more of them the longer segments typically are, and a whole block takes over
// one that turns out far longer.
#pragma once

#include "passes/schedule/gpu_launcher.h"

namespace weft::passes {

/// Declines unless a point's only loop is a fold. The sweep's extents are formulas of the known sizes.
std::optional<Step> fold_segments(ir::Sweep sweep, GpuLauncher& launcher);

}  // namespace weft::passes
