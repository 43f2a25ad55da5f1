// Which of a CPU kernel's loops must look, in each turn, at whether the call was cancelled.
#pragma once

#include "ir/stmt.h"

namespace weft::kernels {

/// Before its arithmetic is lowered, which would hide the bounds of its tiles.
ir::Exprs counters_of_endless_loops(const ir::Body& kernel);

}  // namespace weft::kernels
