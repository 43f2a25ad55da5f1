// Arguments of operators, read and checked.
#pragma once

#include "kernels/ops/operator.h"

namespace weft::ops {

/// An argument that is a shape, with no negative extent.
Exprs shape_argument(OpCall& op, std::string_view name);
/// An argument that is one size, which may be symbolic.
Expr size_argument(const OpCall& op, std::string_view name);
/// The same, and not negative.
Expr extent_argument(OpCall& op, std::string_view name);
/// An argument that is a tensor of integers.
Buffer index_argument(const OpCall& op, std::string_view name);
/// An argument that is a tensor of floats.
Buffer float_tensor(const OpCall& op, std::string_view name);
/// Fails unless the argument has that shape.
Buffer shaped_tensor(OpCall& op, std::string_view name, const Exprs& shape);
/// The argument, which must be one of `choices`.
std::string one_of(const OpCall& op, std::string_view name, const std::vector<std::string>& choices);
/// The dtype of an argument that is a tensor or a typed number, or else the one given for a bare number of its kind.
DType dtype_of_argument(const OpCall& op, std::string_view name, DType integers, DType floats);

DType common_dtype(const std::vector<Buffer>& tensors);
/// The type in which values of `dtype` are summed.
constexpr DType accumulator_type(DType dtype) { return is_half(dtype) ? DType::Float32 : dtype; }
void expect_integers(const Buffer& tensor, std::string_view name);
void expect_rank(const Buffer& tensor, size_t rank, std::string_view name);
/// Requires two shapes to be equal, and returns the simpler extents. `what` names both.
Exprs same_shape(OpCall& op, Exprs a, const Exprs& b, std::string_view what);

}  // namespace weft::ops
