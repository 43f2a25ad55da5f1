// What the neural-network and image operators have in common.
#pragma once

#include "kernels/ops/indices.h"
#include "kernels/ops/operands.h"

namespace weft::ops {

/// An element, as float32 if it is a half.
Expr load_wide(const Buffer& tensor, const Exprs& at);
/// The items at `positions`, in that order.
Exprs pick(const Exprs& items, const std::vector<size_t>& positions);

}  // namespace weft::ops
