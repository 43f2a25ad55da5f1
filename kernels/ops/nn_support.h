// What the neural-network and image operators have in common.
#pragma once

#include "kernels/ops/operator.h"

namespace weft::ops {

/// The type that arithmetic on `dtype` is done in.
constexpr DType working_type(DType dtype) { return is_half(dtype) ? DType::Float32 : dtype; }

/// The argument, which must be of a floating-point type.
Buffer float_tensor(const OpCall& op, std::string_view name);
/// An element in its working type.
Expr load_wide(const Buffer& tensor, const Exprs& at);
/// Fails unless the argument has that shape.
Buffer shaped_tensor(OpCall& op, std::string_view name, const Exprs& shape);
/// The argument, which must be one of `choices`.
std::string one_of(const OpCall& op, std::string_view name, const std::vector<std::string>& choices);

/// The items at `positions`, in that order.
Exprs pick(const Exprs& items, const std::vector<size_t>& positions);

/// A shape seen as rows, each of which runs along some of its axes.
class Rows {
 public:
  Rows(Exprs shape, std::vector<size_t> along);

  /// The row that a point of the whole shape lies in.
  Exprs row_of(const Exprs& at) const { return pick(at, across_); }
  /// One value for each row. `element` takes points of the whole shape.
  Buffer reduce(OpCall& op, ir::Op combiner, const Formula& element) const;
  Buffer mean(OpCall& op, const Formula& element) const;

 private:
  Exprs shape_;
  std::vector<size_t> along_;
  std::vector<size_t> across_;
};

}  // namespace weft::ops
