// What the neural-network and image operators have in common.
#pragma once

#include "kernels/ops/indices.h"

namespace weft::ops {

/// The argument, which must be of a floating-point type.
Buffer float_tensor(const OpCall& op, std::string_view name);
/// An element, as float32 if it is a half.
Expr load_wide(const Buffer& tensor, const Exprs& at);
/// Fails unless the argument has that shape.
Buffer shaped_tensor(OpCall& op, std::string_view name, const Exprs& shape);
/// The argument, which must be one of `choices`.
std::string one_of(const OpCall& op, std::string_view name, const std::vector<std::string>& choices);

/// The items at `positions`, in that order.
Exprs pick(const Exprs& items, const std::vector<size_t>& positions);

}  // namespace weft::ops
