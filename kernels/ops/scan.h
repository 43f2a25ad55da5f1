// Running totals along an axis, in parallel even for one long row.
#pragma once

#include "kernels/ops/operator.h"

namespace weft::ops {

/// `combiner` is as for `OpCall::reduce`. The result has the dtype of `x`; halves are accumulated in float32.
/// An `exclusive` total leaves out the element at its own position.
Buffer scan(OpCall& op, const Buffer& x, size_t axis, ir::Op combiner, bool exclusive = false);

}  // namespace weft::ops
