// Runs independent kernels for the tensor cores in one launch, each on blocks of its own.
#pragma once

#include "passes/schedule/schedule.h"

namespace weft::passes {

/// The steps of both. Where they are not such kernels, or not variants for the same sizes, those of `first` go first.
std::vector<Step> side_by_side(std::vector<Step> first, std::vector<Step> second);

}  // namespace weft::passes
