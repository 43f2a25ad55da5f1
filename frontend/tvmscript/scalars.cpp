#include "frontend/tvmscript/scalars.h"

#include <algorithm>
#include <cmath>

#include "kernels/ops/scalar_functions.h"

namespace weft::tvmscript {

using namespace ir;

namespace {

// The same arithmetic in 64 bits, or null if it involves anything but counters, sizes and scalar parameters.
Expr in_64_bits(const Expr& expr) {
  if (expr->is_index) return expr;
  if (!is_signed(expr->dtype) || bits_of(expr->dtype) < 32) return {};
  if (expr.is(Op::Const)) return expr->value.bits;
  if (expr.is(Op::Var)) return expr->dtype == DType::Int64 && expr->location.line > 0 ? expr : Expr();
  if (expr.is(Op::Cast)) return expr[0]->dtype == DType::Bool ? Expr() : in_64_bits(expr[0]);
  if (expr.is(Op::Neg)) return in_64_bits(0 - expr[0]);
  bool is_choice = (expr.is(Op::Select) || expr.is(Op::IfThenElse)) && expr[0]->is_index;
  if (!is_choice && (expr->op < Op::Add || expr->op > Op::Max)) return {};
  Expr a = in_64_bits(expr[is_choice ? 1 : 0]);
  Expr b = a ? in_64_bits(expr[is_choice ? 2 : 1]) : a;
  if (!b) return {};
  return is_choice ? select(expr[0], a, b) : binary(expr->op, a, b, expr->location);
}

DType promoted(DType a, DType b) {
  if (a == b) return a;
  if (is_float(a) != is_float(b)) return is_float(a) ? a : b;
  if (a == DType::Bool || b == DType::Bool) return a == DType::Bool ? b : a;
  if (bytes_of(a) != bytes_of(b)) return bytes_of(a) > bytes_of(b) ? a : b;
  return is_float(a) ? DType::Float32 : unsigned_type(a);
}

std::pair<Expr, Expr> promote(const Value& a, const Value& b) {
  DType dtype = promoted(to_scalar(a)->dtype, to_scalar(b)->dtype);
  return {to_scalar(a, dtype), to_scalar(b, dtype)};
}

// In a comparison, a literal takes the other operand's type if it can.
Value like(const Value& literal, const Value& other) {
  if (!literal.is_number() || !other.as<Expr>()) return literal;
  DType dtype = (*other.as<Expr>())->dtype;
  if (is_float(dtype)) return to_scalar(literal, dtype);
  bool fits = !literal.as<double>() && integer(dtype, to_integer(literal)).is(to_integer(literal));
  return fits ? to_scalar(literal, dtype) : literal;
}

Expr compare(const std::string& op, const Value& left, const Value& right) {
  auto [a, b] = promote(like(left, right), like(right, left));
  if (Expr wide_a = in_64_bits(a), wide_b = in_64_bits(b); wide_a && wide_b) {
    a = wide_a;
    b = wide_b;
  }
  if (op[0] == '>') std::swap(a, b);
  return binary(op == "==" ? Op::Eq : op == "!=" ? Op::Ne : op.size() == 1 ? Op::Lt : Op::Le, a, b);
}

bool is_comparison_symbol(const std::string& op) {
  return op == "==" || op == "!=" || op == "<" || op == "<=" || op == ">" || op == ">=";
}

const std::map<std::string, Op> kOperators = {
    {"+", Op::Add},      {"-", Op::Sub},   {"*", Op::Mul},   {"/", Op::Div},        {"//", Op::FloorDiv},
    {"%", Op::FloorMod}, {"&", Op::And},   {"|", Op::Or},    {"^", Op::Xor},        {"<<", Op::Shl},
    {">>", Op::Shr},     {"min", Op::Min}, {"max", Op::Max}, {"truncdiv", Op::Div}, {"truncmod", Op::Rem}};

Expr arithmetic(const std::string& op, const Expr& a, const Expr& b, Location location) {
  if (op == "**") return ops::power(a, b);
  if (op == "//" && is_float(a->dtype)) return ops::floor_quotient(a, b);
  if (op == "%" && is_float(a->dtype)) return ops::floor_remainder(a, b);
  if (op == "/" && is_signed(a->dtype))
    fail("'/' on integers is ambiguous: write '//' to round down, or T.truncdiv to round toward zero");
  auto found = kOperators.find(op);
  if (found == kOperators.end()) fail("'{}' is not an operator on scalars", op);
  return binary(found->second, a, b, location);
}

bool may_fail(const Expr& expr) {
  return expr->loads || expr->checks || any_node(expr, [](const Expr& node) {
           return is_division(node->op) && !is_float(node->dtype) && node[1].as_int().value_or(0) == 0;
         });
}

// `i < n and a[i] > 0` must not read past the end.
Expr short_circuit(bool is_and, const Expr& a, const Expr& b) {
  if (!may_fail(b)) return is_and ? a & b : a | b;
  return is_and ? if_then_else(a, b, boolean(false)) : if_then_else(a, boolean(true), b);
}

// Python's rules, by way of constant folding in the widest types.
Value on_numbers(const std::string& op, const Value& left, const Value& right) {
  if (is_comparison_symbol(op)) {
    DType dtype = left.as<double>() || right.as<double>() ? DType::Float64 : DType::Int64;
    return compare(op, to_scalar(left, dtype), to_scalar(right, dtype)).is(1);
  }
  bool reals = left.as<double>() || right.as<double>() || op == "/" || (op == "**" && to_integer(right) < 0);
  if ((op == "/" || op == "//" || op == "%") && to_scalar(right, DType::Bool).is(0)) fail("division by zero");
  Expr a = to_scalar(left, DType::Float64);
  Expr b = to_scalar(right, DType::Float64);
  if (reals) return arithmetic(op, a, b, {})->value.as_float();
  if (op == "+" || op == "-" || op == "*" || op == "**" || op == "<<") {
    double estimate = (op == "<<" ? a * math("exp2", {b}) : arithmetic(op, a, b, {}))->value.as_float();
    if (std::fabs(estimate) > 0x1p63) fail("{} {} {} does not fit in 64 bits", describe(left), op, describe(right));
  }
  if (op == "**") {
    uint64_t result = 1;
    for (uint64_t base = to_integer(left), rest = to_integer(right); rest > 0; rest >>= 1, base *= base)
      result *= (rest & 1) != 0 ? base : 1;
    return static_cast<int64_t>(result);
  }
  return arithmetic(op, to_integer(left), to_integer(right), {})->value.bits;
}

}  // namespace

Expr to_scalar(const Value& value) {
  if (const auto* flag = value.as<bool>()) return boolean(*flag);
  if (const auto* number = value.as<double>()) return real(DType::Float32, *number);
  if (const auto* number = value.as<int64_t>())
    return integer(*number == static_cast<int32_t>(*number) ? DType::Int32 : DType::Int64, *number);
  return expect<Expr>(value, "a scalar");
}

Expr to_scalar(const Value& value, DType dtype) {
  if (const auto* number = value.as<double>()) return real(dtype, *number);
  Expr scalar = to_scalar(value);
  // A counter keeps its full value when it is widened.
  if (scalar.is(Op::Cast) && scalar[0]->is_index && dtype == DType::Int64 && scalar->dtype == DType::Int32)
    return scalar[0];
  return cast(dtype, scalar);
}

Expr parameter_var(const std::string& name, Location location) {
  // Its location is what marks it.
  ExprNode var = *data_var(name, DType::Int64).get();
  var.location = location;
  return Expr(std::move(var));
}

Expr to_index(const Value& value) {
  if (!value.is_number() && !value.as<Expr>()) fail_expecting("an integer", value);
  Expr scalar = to_scalar(value);
  if (is_float(scalar->dtype)) fail_expecting("an integer", value);
  Expr wide = in_64_bits(scalar);
  return cast(DType::Int64, wide ? wide : scalar);
}

Exprs to_indices(const Value& value) {
  Exprs indices;
  for (const Value& item : to_items(value)) indices.push_back(to_index(item));
  return indices;
}

Value for_each_lane(const std::vector<Value>& operands,
                    const std::function<Value(const std::vector<Value>&)>& function) {
  auto lanes_of = [](const Value& value) {
    return value.as<Sequence>() && value.as<Sequence>()->kind == Sequence::Vector ? value.as<Sequence>()->items.size()
                                                                                  : 0;
  };
  size_t lanes = 0;
  for (const Value& operand : operands) lanes = std::max(lanes, lanes_of(operand));
  if (lanes == 0) return function(operands);
  Sequence result{{}, Sequence::Vector};
  for (size_t lane = 0; lane < lanes; ++lane) {
    std::vector<Value> scalars;
    for (const Value& operand : operands) {
      if (lanes_of(operand) != 0 && lanes_of(operand) != lanes)
        fail("expected vectors of one length, found {} and {}", lanes, lanes_of(operand));
      scalars.push_back(lanes_of(operand) != 0 ? operand.as<Sequence>()->items[lane] : operand);
    }
    result.items.push_back(function(scalars));
  }
  return result;
}

Value apply_binary(const std::string& op, const Value& a, const Value& b, Location location) {
  bool is_logic = op == "and" || op == "or";
  if (a.is_number() && b.is_number() && !is_logic) return on_numbers(op, a, b);
  return for_each_lane({a, b}, [&](const std::vector<Value>& in) -> Value {
    if (is_logic) return short_circuit(op == "and", to_scalar(in[0], DType::Bool), to_scalar(in[1], DType::Bool));
    if (is_comparison_symbol(op)) return compare(op, in[0], in[1]);
    auto [left, right] = promote(in[0], in[1]);
    return arithmetic(op, left, right, location);
  });
}

Value apply_unary(const std::string& op, const Value& value) {
  if (op == "+") return value;
  if (const auto* number = value.as<double>(); number != nullptr && op == "-") return -*number;
  if (value.is_number())
    return op == "not" ? Value(to_scalar(value, DType::Bool).is(0))
                       : on_numbers("-", int64_t{op == "-" ? 0 : -1}, value);
  return for_each_lane({value}, [&](const std::vector<Value>& in) -> Value {
    return op == "not" ? ~to_scalar(in[0], DType::Bool) : unary(op == "-" ? Op::Neg : Op::Not, to_scalar(in[0]));
  });
}

Value choose(const Value& condition, const Value& if_true, const Value& if_false) {
  return for_each_lane({condition, if_true, if_false}, [](const std::vector<Value>& in) -> Value {
    auto [a, b] = promote(in[1], in[2]);
    Expr test = to_scalar(in[0], DType::Bool);
    return may_fail(a) || may_fail(b) ? if_then_else(test, a, b) : select(test, a, b);
  });
}

}  // namespace weft::tvmscript
