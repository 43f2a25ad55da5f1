// A scatter whose result is the same in every order, such as a count or a maximum, by integer atomics. Each block first
// gathers its entries in shared memory if the target fits there.
#pragma once

#include "passes/schedule/gpu_launcher.h"
#include "passes/schedule/scatter.h"

namespace weft::passes {

bool allows_atomics(const Scatter& scatter);

/// The target must have its first values already.
std::vector<Step> scatter_atomically(const Scatter& scatter, GpuLauncher& launcher);

}  // namespace weft::passes
