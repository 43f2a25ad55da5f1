#include "compiler/c_text.h"

#include <cmath>

#include "ir/print_loops.h"

namespace weft::compiler {

using namespace ir;

namespace {

enum class Binding : uint8_t { Comparison, Sum, Product, Atom };

std::string literal(const Expr& constant) {
  if (!is_float(constant->dtype))
    return constant->value.bits == INT64_MIN ? "INT64_MIN" : str("{}", constant->value.bits);
  double value = constant->value.as_float();
  if (std::isnan(value)) return "NAN";
  return std::isinf(value) ? (value < 0 ? "-INFINITY" : "INFINITY") : str("{:#}", value);
}

// `needed` is how tightly the text must hold together where it goes.
std::string scalar(const Expr& expr, const ExprMap<std::string>& variables, Binding needed) {
  auto operand = [&](size_t index, Binding binding) { return scalar(expr[index], variables, binding); };
  auto infix = [&](std::string_view symbol, Binding own, Binding left, Binding right) {
    std::string text = str("{} {} {}", operand(0, left), symbol, operand(1, right));
    return own < needed ? "(" + text + ")" : text;
  };
  auto compare = [&](std::string_view symbol) {
    return infix(symbol, Binding::Comparison, Binding::Sum, Binding::Sum);
  };
  auto call = [&](std::string_view name) {
    return str("{}({}, {})", name, operand(0, Binding::Comparison), operand(1, Binding::Comparison));
  };
  switch (expr->op) {
    case Op::Const: return literal(expr);
    case Op::Var:
      invariant(variables.contains(expr), "a launcher uses a size that it was not given");
      return variables.at(expr);
    case Op::Add: return infix("+", Binding::Sum, Binding::Sum, Binding::Product);
    case Op::Sub: return infix("-", Binding::Sum, Binding::Sum, Binding::Product);
    case Op::Mul: return infix("*", Binding::Product, Binding::Product, Binding::Atom);
    case Op::Div: return call("truncated_div");
    case Op::Rem: return call("truncated_mod");
    case Op::FloorDiv: return call("floor_div");
    case Op::FloorMod: return call("floor_mod");
    case Op::Min: return call("least");
    case Op::Max: return call("most");
    case Op::Eq: return compare("==");
    case Op::Xor:
    case Op::Ne: return compare("!=");
    case Op::Lt: return compare("<");
    case Op::Le: return compare("<=");
    case Op::And: return compare("&&");
    case Op::Or: return compare("||");
    case Op::Not: return "!" + operand(0, Binding::Atom);
    case Op::Neg: return str("(0 - {})", operand(0, Binding::Product));
    case Op::Cast: return str("{}({})", c_type(expr->dtype), operand(0, Binding::Comparison));
    case Op::Select:
      return str("{}({} ? {} : {})", c_type(expr->dtype), operand(0, Binding::Comparison), operand(1, Binding::Sum),
                 operand(2, Binding::Sum));
    default: broken_invariant("a launcher cannot compute " + size_text(expr));
  }
}

}  // namespace

std::string_view c_type(DType dtype) {
  static constexpr std::array<std::string_view, kDTypeCount> kNames = {
      "bool",     "int8_t",   "int16_t",  "int32_t",  "int64_t", "uint8_t", "uint16_t",
      "uint32_t", "uint64_t", "uint16_t", "uint16_t", "float",   "double"};
  return kNames[static_cast<size_t>(dtype)];
}

std::string c_string(std::string_view text) {
  std::string out = "\"";
  for (char c : text) {
    if (c == '"' || c == '\\') out += '\\';
    out += c >= ' ' && c <= '~' && c != '?' ? std::string(1, c) : str("\\{:03o}", static_cast<unsigned char>(c));
  }
  return out + '"';
}

std::string c_comment(std::string_view text) {
  std::string out = text.empty() ? "//" : "// ";
  // A backslash would continue the comment on the next line.
  for (char c : text) out += c >= ' ' && c <= '~' && c != '\\' ? c : '_';
  return out + '\n';
}

std::string c_scalar(const Expr& expr, const ExprMap<std::string>& variables) {
  return scalar(expr, variables, Binding::Comparison);
}

std::string c_call(std::string_view head, const std::vector<std::string>& items) {
  constexpr size_t kLongestLine = 116;
  std::string indent(head.find_first_not_of(' ') + 4, ' ');
  std::string out = std::string(head) + "(";
  size_t line_start = 0;
  for (size_t i = 0; i < items.size(); ++i) {
    if (i > 0) out += ',';
    if (out.size() - line_start + items[i].size() > kLongestLine) {
      line_start = out.size() + 1;
      out += '\n' + indent;
    } else if (i > 0) {
      out += ' ';
    }
    out += items[i];
  }
  return out + ")";
}

}  // namespace weft::compiler
