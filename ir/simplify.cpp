#include "ir/simplify.h"

#include <algorithm>
#include <numeric>

namespace weft::ir {
namespace {

// Whether every value of `from` is also one of `to`.
bool holds_exactly(DType to, DType from) {
  if (is_float(from)) return is_float(to) && (to == from || bytes_of(to) > bytes_of(from));
  return !is_float(to) && Interval::of(from).within(Interval::of(to));
}

class Simplifier {
 public:
  explicit Simplifier(Facts& facts) : facts_(facts) {}

  Expr run(const Expr& expr) {
    Exprs operands;
    operands.reserve(expr->operands.size());
    for (const Expr& operand : expr->operands) {
      if (!expr.is(Op::IfThenElse) || operands.empty()) {
        operands.push_back(run(operand));
        continue;
      }
      // More is known inside an arm, so what was tried outside it is tried again.
      Facts::Scope scope(facts_);
      facts_.assume(operands[0], operands.size() == 1);
      operands.push_back(Simplifier(facts_).run(operand));
    }
    Expr rebuilt = with_operands(expr, operands);
    bool is_operand =
        std::ranges::any_of(operands, [&](const Expr& operand) { return operand.get() == rebuilt.get(); });
    return is_operand ? rebuilt : apply_rules(rebuilt);
  }

 private:
  Expr apply_rules(const Expr& node) {
    if (node->lanes != 1) return node;
    if (is_comparison(node->op))
      return facts_.proves(node) ? boolean(true) : facts_.proves(node, false) ? boolean(false) : node;
    switch (node->op) {
      case Op::Var: return node->kind == VarKind::Size && facts_.range(node).high == 0 ? 0 : node;
      case Op::Cast: return simplify_cast(node);
      case Op::Add:
      case Op::Sub:
      case Op::Mul:
      case Op::Neg: return node->dtype == DType::Int64 ? recombine(Polynomial::of(node)).expr() : node;
      case Op::Div:
      case Op::Rem:
      case Op::FloorDiv:
      case Op::FloorMod: return node->dtype == DType::Int64 ? simplify_division(node) : node;
      case Op::Min:
      case Op::Max:
        if (node[0] == node[1] || facts_.proves(node[0] <= node[1])) return node[node.is(Op::Min) ? 0 : 1];
        return facts_.proves(node[1] <= node[0]) ? node[node.is(Op::Min) ? 1 : 0] : node;
      case Op::Not: return node[0].is(Op::Not) ? node[0][0] : node;
      case Op::Select:
      case Op::IfThenElse: return node[1] == node[2] ? node[1] : node;
      default: return node;
    }
  }

  Expr simplify_cast(const Expr& node) {
    const Expr& inner = node[0];
    if (!inner.is(Op::Cast)) return node;
    const Expr& source = inner[0];
    bool integers = !is_float(source->dtype) && is_integer(inner->dtype);
    bool lossless = holds_exactly(inner->dtype, source->dtype) ||
                    (integers && facts_.range(source).within(Interval::of(inner->dtype)));
    return lossless ? cast(node->dtype, source) : node;
  }

  Expr simplify_division(const Expr& node) {
    Polynomial dividend = facts_.exact(node[0]);
    Polynomial divisor = facts_.exact(node[1]);
    bool truncates = node.is(Op::Div) || node.is(Op::Rem);
    if (!has_small_coefficients(dividend) || !has_small_coefficients(divisor) || !facts_.is_nonnegative(divisor - 1) ||
        (truncates && !facts_.is_nonnegative(dividend))) {
      return node;
    }
    bool quotient = node.is(Op::Div) || node.is(Op::FloorDiv);
    return (quotient ? divide(dividend, divisor) : modulo(dividend, divisor)).expr();
  }

  // Splits `a` as `whole * d + rest`.
  static std::pair<Polynomial, Polynomial> take_multiples(const Polynomial& a, const Polynomial& d) {
    if (d.terms().size() != 1) {
      // A multiple of a sum shows in the sum's leading term.
      Polynomial whole = a.split(d.terms()[0]).first;
      Polynomial rest = a - whole * d;
      return rest.terms().size() < a.terms().size() ? std::pair(whole, rest) : std::pair(Polynomial(0), a);
    }
    auto [whole, rest] = a.split(d.terms()[0]);
    if (auto number = d.as_int()) {
      int64_t more = *floor_div(rest.constant_term(), *number).as_int();
      return {whole + more, rest - more * *number};
    }
    return {whole, rest};
  }

  // The quotient of `rest` by `d`, if it is always the same: it is then 0 or -1, or both are bounded.
  std::optional<int64_t> fixed_quotient(const Polynomial& rest, const Polynomial& d) {
    for (int64_t quotient : {0, -1}) {
      Polynomial remainder = rest - d * quotient;
      if (is_nonnegative(remainder) && is_nonnegative(d - remainder - 1)) return quotient;
    }
    return std::nullopt;
  }

  // Finds a factor g of the constant `d` for which `rest` is `g * coarse + fine`, with `fine` from 0 to g - 1.
  std::optional<std::tuple<int64_t, Polynomial, Polynomial>> common_factor(const Polynomial& rest,
                                                                           const Polynomial& d) {
    for (const Polynomial::Term& term : rest.terms()) {
      int64_t factor = d.as_int() && !term.atoms.empty() ? std::gcd(*d.as_int(), term.coefficient) : 1;
      if (factor == 1) continue;
      auto [coarse, fine] = take_multiples(rest, factor);
      if (fixed_quotient(fine, factor) == 0) return std::tuple(factor, coarse, fine);
    }
    return std::nullopt;
  }

  // Both need a positive divisor.
  Polynomial divide(const Polynomial& a, const Polynomial& d) {
    auto [whole, rest] = take_multiples(a, d);
    if (auto quotient = fixed_quotient(rest, d)) return whole + *quotient;
    if (auto found = common_factor(rest, d))
      return whole + divide(std::get<1>(*found), *d.as_int() / std::get<0>(*found));
    Expr inner = rest.expr();
    if (inner.is(Op::FloorDiv) && facts_.range(inner[1]).low >= 1) {
      Polynomial both = facts_.exact(inner[1] * d.expr());
      if (has_small_coefficients(both)) return whole + divide(facts_.exact(inner[0]), both);
    }
    return whole + Polynomial::of(floor_div(inner, d.expr()));
  }

  Polynomial modulo(const Polynomial& a, const Polynomial& d) {
    Polynomial rest = take_multiples(a, d).second;
    if (auto quotient = fixed_quotient(rest, d)) return rest - d * *quotient;
    if (auto found = common_factor(rest, d)) {
      auto [factor, coarse, fine] = *found;
      return modulo(coarse, *d.as_int() / factor) * factor + fine;
    }
    Expr inner = rest.expr();
    if (inner.is(Op::FloorMod) && take_multiples(Polynomial::of(inner[1]), d).second == 0 && inner[1]->is_index) {
      return modulo(facts_.exact(inner[0]), d);
    }
    return Polynomial::of(floor_mod(inner, d.expr()));
  }

  // (a // d) * d + a % d is a: a reshape's indices, flattened again, are the position that they came from.
  Polynomial recombine(Polynomial sum) {
    for (const Expr& atom : sum.atoms()) {
      if (!atom.is(Op::FloorMod) || !atom->is_index || facts_.range(atom[1]).low < 1) continue;
      Polynomial factor = sum.split(atom).first;
      Polynomial a = facts_.exact(atom[0]);
      Polynomial d = facts_.exact(atom[1]);
      Polynomial without = sum - factor * (Polynomial::atom(atom) + d * divide(a, d));
      if (without.terms().size() + factor.terms().size() < sum.terms().size()) return recombine(without + factor * a);
    }
    return sum;
  }

  // A proof that fails takes all its steps, and an index asks for the same ones many times over.
  bool is_nonnegative(const Polynomial& value) {
    if (auto number = value.as_int()) return *number >= 0;
    auto [entry, added] = proofs_.try_emplace(value.expr(), false);
    if (added) entry->second = facts_.is_nonnegative(value);
    return entry->second;
  }

  Facts& facts_;
  ExprMap<bool> proofs_;
};

// Whether the statement's effect is that of `replacement`, which is then filled in.
bool dissolve(Stmt& stmt, Body& replacement) {
  if (auto* branch = stmt.as<If>()) {
    if (!branch->condition.is(Op::Const)) return branch->then_body.empty() && branch->else_body.empty();
    replacement = std::move(branch->condition.is(1) ? branch->then_body : branch->else_body);
    return true;
  }
  if (auto* loop = stmt.as<For>()) {
    if (loop->kind == LoopKind::Blocks || loop->kind == LoopKind::Threads) return false;
    std::optional<int64_t> turns = loop->axis.extent.as_int();
    if (loop->body.empty() || (turns && *turns <= 0)) return true;
    if (turns != 1 || jumps_out(loop->body)) return false;
    replacement = std::move(loop->body);
    substitute(replacement, {{loop->axis.var, 0}});
    return true;
  }
  const auto* evaluate = stmt.as<Evaluate>();
  return evaluate != nullptr && !evaluate->value->checks && evaluate->value->op < Op::StartProduct;
}

void dissolve_all(Body& body) {
  Body kept;
  for (Stmt& stmt : body) {
    for (Body* inner : own_bodies(stmt)) dissolve_all(*inner);
    Body replacement;
    if (dissolve(stmt, replacement)) {
      append(kept, std::move(replacement));
    } else {
      kept.push_back(std::move(stmt));
    }
  }
  body = std::move(kept);
}

}  // namespace

Expr simplify(const Expr& expr, Facts& facts) { return expr.is(Op::Const) ? expr : Simplifier(facts).run(expr); }

Expr simplify(const Expr& expr) {
  Facts facts;
  return simplify(expr, facts);
}

Exprs simplify(Exprs exprs) {
  for (Expr& expr : exprs) expr = simplify(expr);
  return exprs;
}

void simplify(Body& body, Facts& facts) {
  for_each_stmt(body, facts, [&](Stmt& stmt) {
    for (Expr* expr : own_exprs(stmt)) *expr = simplify(*expr, facts);
  });
  dissolve_all(body);
}

void simplify(Stage& stage) {
  Facts facts(stage.axes);
  for (Expr& initial : stage.initial) initial = simplify(initial, facts);
  for (const Axis& axis : stage.reduction) facts.enter_loop(axis);
  for (Expr& value : stage.values) value = simplify(value, facts);
}

bool provably_equal(const Expr& a, const Expr& b) { return a == b || simplify(a - b).is(0); }

bool provably_equal(const Exprs& a, const Exprs& b) {
  return std::ranges::equal(a, b, [](const Expr& x, const Expr& y) { return provably_equal(x, y); });
}

}  // namespace weft::ir
