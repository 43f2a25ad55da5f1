// The rule for each device that never declines. Loop nests, which are not stages, always come here.
#pragma once

#include "passes/schedule/schedule.h"

namespace weft::passes {

Schedule cpu_default(const ir::Node& node, const Targets& targets);
Schedule gpu_default(const ir::Node& node);

}  // namespace weft::passes
