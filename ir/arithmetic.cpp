#include "ir/arithmetic.h"

#include <cmath>
#include <map>

#include "vm/base/runtime_imports.h"

namespace weft::ir {
namespace {

using MathFunction = double (*)(double, double);

const std::map<std::string_view, MathFunction>& math_functions() {
#define WEFT_UNARY(name) {#name, [](double a, double) { return ::name(a); }},
#define WEFT_BINARY(name) {#name, [](double a, double b) { return ::name(a, b); }},
  static const std::map<std::string_view, MathFunction> functions = {WEFT_UNARY_MATH_IMPORTS(WEFT_UNARY)
                                                                         WEFT_BINARY_MATH_IMPORTS(WEFT_BINARY)};
  return functions;
}

double next_single(double from, double toward) {
  return std::nextafter(static_cast<float>(from), static_cast<float>(toward));
}

// It wraps as repeated multiplication does. Only 1 and -1 have a negative power that is not 0.
uint64_t integer_power(Scalar base, Scalar exponent, bool has_sign) {
  if (has_sign && exponent.bits < 0 && base.bits != 1 && base.bits != -1) return 0;
  uint64_t result = 1;
  for (uint64_t factor = base.as_unsigned(), rest = exponent.as_unsigned(); rest != 0; factor *= factor, rest >>= 1) {
    if ((rest & 1) != 0) result *= factor;
  }
  return result;
}

Scalar truth(bool value) { return {value ? 1 : 0}; }

}  // namespace

Arithmetic::Arithmetic(const ExprNode& node) : op_(node.op), result_(node.dtype), operand_(node.operands[0]->dtype) {
  if (op_ != Op::Math) return;
  // Every other function is computed in float64 and then rounded, which is as close as its type allows.
  bool steps_singles = node.text == "nextafter" && result_ != DType::Float64;
  function_ = steps_singles ? next_single : math_functions().at(node.text);
}

Scalar Arithmetic::apply(Scalar a, Scalar b) const {
  if (op_ == Op::Cast) return convert(a, operand_, result_);
  if (op_ == Op::Reinterpret) {
    int64_t bits = 0;
    write_element(operand_, &bits, 0, a);
    return read_element(result_, &bits, 0);
  }
  if (is_float(operand_)) return apply_to_floats(a.as_float(), b.as_float());
  return result_ == DType::Int64 ? Scalar{static_cast<int64_t>(apply_to_integers(a, b))}
                                 : wrap_integer(result_, apply_to_integers(a, b));
}

Scalar Arithmetic::apply_to_floats(double a, double b) const {
  switch (op_) {
    case Op::Add: return round_float(result_, a + b);
    case Op::Sub: return round_float(result_, a - b);
    case Op::Mul: return round_float(result_, a * b);
    case Op::Div: return round_float(result_, a / b);
    case Op::Min: return Scalar::of_float(a < b || std::isnan(a) ? a : b);
    case Op::Max: return Scalar::of_float(b < a || std::isnan(a) ? a : b);
    case Op::Eq: return truth(a == b);
    case Op::Ne: return truth(a != b);
    case Op::Lt: return truth(a < b);
    case Op::Le: return truth(a <= b);
    case Op::Neg: return Scalar::of_float(-a);
    case Op::Abs: return Scalar::of_float(std::fabs(a));
    case Op::Math: return round_float(result_, function_(a, b));
    default: broken_invariant("not an operation on floats");
  }
}

uint64_t Arithmetic::divide(Scalar a, Scalar b) const {
  bool quotient = op_ == Op::Div || op_ == Op::FloorDiv;
  if (!is_signed(operand_)) return quotient ? a.as_unsigned() / b.as_unsigned() : a.as_unsigned() % b.as_unsigned();
  if (b.bits == -1) return quotient ? -a.as_unsigned() : 0;
  int64_t remainder = a.bits % b.bits;
  bool step_down = (op_ == Op::FloorDiv || op_ == Op::FloorMod) && remainder != 0 && (remainder < 0) != (b.bits < 0);
  return quotient ? a.bits / b.bits - (step_down ? 1 : 0) : remainder + (step_down ? b.bits : 0);
}

uint64_t Arithmetic::apply_to_integers(Scalar a, Scalar b) const {
  uint64_t x = a.as_unsigned();
  uint64_t y = b.as_unsigned();
  bool less = is_signed(operand_) ? a.bits < b.bits : x < y;
  auto width = static_cast<uint64_t>(bits_of(operand_));
  switch (op_) {
    case Op::Add: return x + y;
    case Op::Sub: return x - y;
    case Op::Mul: return x * y;
    case Op::Min: return less ? x : y;
    case Op::Max: return less ? y : x;
    case Op::Eq: return x == y;
    case Op::Ne: return x != y;
    case Op::Lt: return less;
    case Op::Le: return less || x == y;
    case Op::And: return x & y;
    case Op::Or: return x | y;
    case Op::Xor: return x ^ y;
    case Op::Not: return ~x;
    case Op::Shl: return y < width ? x << y : 0;
    case Op::Shr:
      if (is_signed(operand_)) return a.bits >> std::min(y, width - 1);
      return y < width ? x >> y : 0;
    case Op::Neg: return -x;
    case Op::Abs: return a.bits < 0 ? -x : x;
    case Op::Popcount: return std::popcount(x << (64 - width));
    case Op::LeadingZeros: return std::min<uint64_t>(width, std::countl_zero(x << (64 - width)));
    case Op::Math: return integer_power(a, b, is_signed(operand_));
    default: invariant(is_division(op_), "not an operation on integers"); return divide(a, b);
  }
}

}  // namespace weft::ir
