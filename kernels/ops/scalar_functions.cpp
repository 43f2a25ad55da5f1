#include "kernels/ops/scalar_functions.h"

#include <cmath>

namespace weft::ops {

using namespace ir;

Expr round_with(const std::string& function, const Expr& x) { return is_float(x->dtype) ? math(function, {x}) : x; }

Expr sigmoid(const Expr& x) { return 1 / (1 + math("exp", {-x})); }

Expr rsqrt(const Expr& x) { return 1 / math("sqrt", {x}); }

Expr is_nan(const Expr& x) { return ne(x, x); }

Expr is_inf(const Expr& x) {
  return is_float(x->dtype) ? eq(unary(Op::Abs, x), real(x->dtype, HUGE_VAL)) : boolean(false);
}

Expr is_finite(const Expr& x) {
  return is_float(x->dtype) ? unary(Op::Abs, x) < real(x->dtype, HUGE_VAL) : boolean(true);
}

Expr power(const Expr& base, const Expr& exponent) {
  return base->dtype == DType::Bool ? base | ~exponent : math("pow", {base, exponent});
}

Expr floor_remainder(const Expr& a, const Expr& b) {
  if (!is_float(a->dtype)) return floor_mod(a, b);
  Expr rest = math("fmod", {a, b});
  return select(ne(rest, 0) & ne(rest < 0, b < 0), rest + b, rest);
}

Expr floor_quotient(const Expr& a, const Expr& b) {
  if (!is_float(a->dtype)) return floor_div(a, b);
  // NumPy's way: floor(a / b) alone is one too high when the quotient rounds up to a whole number.
  Expr rest = math("fmod", {a, b});
  Expr whole = math("roundeven", {(a - rest) / b}) - cast(a->dtype, ne(rest, 0) & ne(rest < 0, b < 0));
  return select(eq(b, 0), a / b, whole);
}

Expr log_add_exp(const Expr& a, const Expr& b) {
  // Equal infinities would otherwise give NaN.
  Expr gap = select(eq(a, b), integer(a->dtype, 0), unary(Op::Abs, a - b));
  return maximum(a, b) + math("log1p", {math("exp", {-gap})});
}

}  // namespace weft::ops
