// A scatter of many entries into a small target, where atomics would not give the same bits every run. Each block folds
// its entries into a table in shared memory, every element of which belongs to one thread, and then the tables are
// combined.
#pragma once

#include "passes/schedule/gpu_launcher.h"
#include "passes/schedule/scatter.h"

namespace weft::passes {

/// A condition on the sizes.
ir::Expr suits_tables(const Scatter& scatter);

/// For the sizes at which it is `used`. The target must have its first values already.
std::vector<Step> scatter_into_tables(const Scatter& scatter, const ir::Expr& used, GpuLauncher& launcher);

}  // namespace weft::passes
