#pragma once

#include "kernels/ops/operator.h"

namespace weft::ops {

/// Of the same dtype as `x`.
Buffer softmax(OpCall& op, const Buffer& x, size_t axis);

}  // namespace weft::ops
