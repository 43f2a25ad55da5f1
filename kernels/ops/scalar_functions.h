// Functions of single values that operators and kernels share, built from the IR's own operations.
#pragma once

#include "ir/expr.h"

namespace weft::ops {

/// The maths functions that keep an integer as it is.
ir::Expr round_with(const std::string& function, const ir::Expr& x);
ir::Expr sigmoid(const ir::Expr& x);
ir::Expr rsqrt(const ir::Expr& x);
ir::Expr is_nan(const ir::Expr& x);
ir::Expr is_inf(const ir::Expr& x);
ir::Expr is_finite(const ir::Expr& x);
/// On integers it wraps, and a negative exponent gives the quotient's whole part.
ir::Expr power(const ir::Expr& base, const ir::Expr& exponent);
/// Python's // and %, on floats too.
ir::Expr floor_quotient(const ir::Expr& a, const ir::Expr& b);
ir::Expr floor_remainder(const ir::Expr& a, const ir::Expr& b);
ir::Expr log_add_exp(const ir::Expr& a, const ir::Expr& b);

}  // namespace weft::ops
