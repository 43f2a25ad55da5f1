// What each operation means on single values: the numeric rules, as the interpreter and constant folding apply them.
#pragma once

#include "ir/expr.h"

namespace weft::ir {

/// One of the operations from Cast to Math.
class Arithmetic {
 public:
  Arithmetic() = default;
  explicit Arithmetic(const ExprNode& node);

  /// A unary operation ignores `b`. An integer divisor must not be 0.
  Scalar apply(Scalar a, Scalar b) const;

 private:
  Scalar apply_to_floats(double a, double b) const;
  uint64_t apply_to_integers(Scalar a, Scalar b) const;
  uint64_t divide(Scalar a, Scalar b) const;

  Op op_ = Op::Const;
  DType result_ = DType::Int64;
  DType operand_ = DType::Int64;
  double (*function_)(double, double) = nullptr;
};

}  // namespace weft::ir
