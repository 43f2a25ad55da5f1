// What is learnt, and constant ranges. Symbolic proofs are in prover.cpp.
#include "ir/facts.h"

#include <algorithm>
#include <cmath>
#include <ranges>

namespace weft::ir {
namespace {

constexpr long double kInfinity = HUGE_VALL;
// An index with a larger constant factor is a hash or the like, and may well wrap.
constexpr long double kLargestIndexFactor = 0x1p40L;
// A larger bound is most likely that of a type.
constexpr long double kLargestFixedExtent = 0x1p30L;

Interval hull(std::initializer_list<long double> values) { return {std::min(values), std::max(values)}; }

long double times(long double a, long double b) { return a == 0 || b == 0 ? 0 : a * b; }

Interval multiply(Interval a, Interval b) {
  return hull({times(a.low, b.low), times(a.low, b.high), times(a.high, b.low), times(a.high, b.high)});
}

Interval floor_quotient(Interval a, Interval positive) {
  auto divide = [](long double x, long double y) {
    if (std::isinf(x)) return x;
    if (std::isinf(y)) return x < 0 ? -1.0L : 0.0L;
    // Exact, where floor(x / y) could round up to the next integer.
    long double remainder = std::fmod(x, y);
    return (x - remainder) / y - (remainder < 0 ? 1 : 0);
  };
  return hull({divide(a.low, positive.low), divide(a.low, positive.high), divide(a.high, positive.low),
               divide(a.high, positive.high)});
}

// With each symbolic size counted as 1.
long double magnitude(const Expr& expr, const Facts& facts) {
  switch (expr->op) {
    case Op::Const: return std::fabs(static_cast<long double>(expr->value.bits));
    case Op::Var: {
      const long double high = facts.range(expr).high;
      return high < kLargestFixedExtent ? std::max(high, 1.0L) : 1;
    }
    case Op::Add:
    case Op::Sub: return magnitude(expr[0], facts) + magnitude(expr[1], facts);
    case Op::Mul: return magnitude(expr[0], facts) * magnitude(expr[1], facts);
    case Op::Neg: return magnitude(expr[0], facts);
    default: return 1;
  }
}

bool is_ring_operation(const Expr& expr) { return (expr->op >= Op::Add && expr->op <= Op::Mul) || expr.is(Op::Neg); }

// Whether a result that lies in `interval` over the integers is also what the machine computes.
bool cannot_wrap(const Expr& expr, Interval interval, const Facts& facts) {
  if (interval.within(Interval::of(expr->dtype))) return true;
  bool symbolic = std::isinf(interval.low) || std::isinf(interval.high);
  return symbolic && expr->is_index && (expr.is(Op::Var) || magnitude(expr, facts) <= kLargestIndexFactor);
}

bool changes_what_it_loads(const Body& body, const Expr& condition) {
  if (!condition->loads) return false;
  std::vector<Buffer> written = free_names(body).written;
  return any_node(condition, [&](const Expr& node) { return node.is(Op::Load) && has(written, node->buffer); });
}

}  // namespace

Interval Interval::of(DType dtype) {
  return {static_cast<long double>(lowest_value(dtype).bits),
          static_cast<long double>(highest_value(dtype).as_unsigned())};
}

Facts::Scope::Scope(Facts& facts)
    : facts_(facts),
      loops_(facts.loops_.size()),
      ranges_(facts.ranges_.size()),
      conditions_(facts.conditions_.size()) {}

Facts::Scope::~Scope() {
  facts_.loops_.resize(loops_);
  facts_.ranges_.resize(ranges_);
  facts_.conditions_.resize(conditions_);
}

void Facts::narrow(const Expr& atom, Interval interval) {
  Interval known = range(atom);
  interval = {std::max(known.low, interval.low), std::min(known.high, interval.high)};
  // Contradictory facts mean dead code, about which nothing needs to be known.
  if (interval.low <= interval.high) ranges_.emplace_back(atom, interval);
}

void Facts::enter_loop(const Axis& axis) {
  narrow(axis.var, {0, range(axis.extent).high - 1});
  if (!axis.extent->loads && !axis.extent.is(Op::Const)) assume_nonnegative(exact(axis.extent) - 1);
  // A bound over all the loops would lose how the end of a partial tile depends on the loops outside it.
  std::function<void(const Expr&)> stays_below = [&](const Expr& limit) {
    if (!limit.is(Op::Min)) return assume(axis.var < limit);
    for (const Expr& operand : limit->operands) stays_below(operand);
  };
  if (axis.extent.is(Op::Min) && !axis.extent->loads) stays_below(axis.extent);
  loops_.push_back(axis);
}

void Facts::bind(const Let& let) {
  if (!is_float(let.var->dtype) && let.var->lanes == 1) narrow(let.var, range(let.value));
}

void Facts::assume_nonnegative(const Polynomial& value) {
  if (value.as_int()) return;
  Polynomial varying = value - value.constant_term();
  const Polynomial::Term& term = varying.terms()[0];
  if (varying.terms().size() == 1) {
    long double limit = -static_cast<long double>(value.constant_term()) / static_cast<long double>(term.coefficient);
    if (term.atoms.size() == 1) {
      narrow(term.atoms[0],
             term.coefficient > 0 ? Interval{std::ceil(limit), kInfinity} : Interval{-kInfinity, std::floor(limit)});
      // If there is a tile, there is an element.
      const Expr& atom = term.atoms[0];
      if (term.coefficient == 1 && limit == 1 && atom.is(Op::FloorDiv) && atom[1].as_int().value_or(0) > 0)
        assume(atom[1] <= atom[0]);
      return;
    }
    auto is_size = [&](const Expr& atom) { return range(atom).low >= 0; };
    if (term.coefficient > 0 && limit > 0 && std::ranges::all_of(term.atoms, is_size)) {
      for (const Expr& atom : term.atoms) narrow(atom, {1, kInfinity});
    }
    if (term.coefficient < 0) {
      narrow(product(term.atoms), {-kInfinity, std::floor(limit)});
      if (std::ranges::all_of(term.atoms, [&](const Expr& atom) { return range(atom).low >= 1; })) {
        for (const Expr& atom : term.atoms) narrow(atom, {1, std::floor(limit)});
      }
    }
  }
  conditions_.push_back(value);
}

void Facts::assume(const Expr& condition, bool truth) {
  if (condition->lanes != 1) return;
  if (condition.is(Op::Not)) return assume(condition[0], !truth);
  if (condition.is(truth ? Op::And : Op::Or)) {
    assume(condition[0], truth);
    return assume(condition[1], truth);
  }
  // The lazy forms of `and` and `or`.
  if (condition.is(Op::IfThenElse) && condition[truth ? 2 : 1].is(truth ? 0 : 1)) {
    assume(condition[0], truth);
    return assume(condition[truth ? 1 : 2], truth);
  }
  if (!is_comparison(condition->op) || is_float(condition[0]->dtype) || condition[0]->dtype == DType::UInt64) return;
  Polynomial a = exact(condition[0]);
  Polynomial b = exact(condition[1]);
  if (!has_small_coefficients(a) || !has_small_coefficients(b)) return;
  if (condition.is(Op::Lt)) return assume_nonnegative(truth ? b - a - 1 : a - b);
  if (condition.is(Op::Le)) return assume_nonnegative(truth ? b - a : a - b - 1);
  if (condition.is(Op::Eq) == truth) {
    assume_nonnegative(b - a);
    assume_nonnegative(a - b);
  } else if (is_nonnegative(a - b)) {
    assume_nonnegative(a - b - 1);
  } else if (is_nonnegative(b - a)) {
    assume_nonnegative(b - a - 1);
  }
}

Interval Facts::range_of_operation(const Expr& expr) const {
  auto of = [&](size_t operand) { return range(expr[operand]); };
  Interval whole =
      expr->is_index && expr->dtype == DType::Int64 ? Interval{-kInfinity, kInfinity} : Interval::of(expr->dtype);
  switch (expr->op) {
    case Op::Const: {
      long double value =
          is_signed(expr->dtype) ? expr->value.bits : static_cast<long double>(expr->value.as_unsigned());
      return {value, value};
    }
    case Op::Var: return expr->kind == VarKind::Size ? Interval{0, kInfinity} : whole;
    case Op::Cast: return is_float(expr[0]->dtype) || expr->dtype == DType::Bool ? whole : of(0);
    case Op::Check: {
      Facts passed = *this;
      passed.assume(expr[0]);
      return passed.range(expr[1]);
    }
    case Op::Neg: return multiply(of(0), {-1, -1});
    case Op::Abs: return {0, std::max(-of(0).low, of(0).high)};
    case Op::Select:
    case Op::IfThenElse: {
      Interval a = of(1);
      Interval b = of(2);
      return hull({a.low, a.high, b.low, b.high});
    }
    default: break;
  }
  if (expr->op < Op::Add || expr->op > Op::Shr || expr.is(Op::Not) || expr->dtype == DType::Bool) return whole;
  Interval a = of(0);
  Interval b = of(1);
  switch (expr->op) {
    case Op::Add: return {a.low + b.low, a.high + b.high};
    case Op::Sub: return {a.low - b.high, a.high - b.low};
    case Op::Mul: return multiply(a, b);
    case Op::Min: return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case Op::Max: return {std::max(a.low, b.low), std::max(a.high, b.high)};
    // A division that gives a value had a divisor other than 0.
    case Op::Div:
    case Op::FloorDiv:
      return b.low >= 0 && b.high > 0 && (expr.is(Op::FloorDiv) || a.low >= 0)
                 ? floor_quotient(a, {std::max(b.low, 1.0L), b.high})
                 : whole;
    case Op::Rem:
    case Op::FloorMod:
      if (b.low < 0 || b.high == 0) return whole;
      if (a.low >= 0) return {0, std::min(a.high, b.high - 1)};
      return {expr.is(Op::Rem) ? 1 - b.high : 0, b.high - 1};
    case Op::And:
      return a.low >= 0 || b.low >= 0
                 ? Interval{0, std::min(a.low >= 0 ? a.high : b.high, b.low >= 0 ? b.high : a.high)}
                 : whole;
    case Op::Shr: return b.low >= 0 && b.high < 64 ? floor_quotient(a, {std::exp2(b.low), std::exp2(b.high)}) : whole;
    default: return whole;
  }
}

Interval Facts::range(const Expr& expr) const {
  for (const auto& [atom, interval] : ranges_ | std::views::reverse) {
    if (atom == expr) return interval;
  }
  // A shared tree can be exponentially large.
  constexpr int64_t kLargestAnalysed = 2000;
  if (expr->size > kLargestAnalysed) return Interval::of(expr->dtype);
  Interval interval = range_of_operation(expr);
  if (cannot_wrap(expr, interval, *this)) return interval;
  if (is_ring_operation(expr) || expr.is(Op::Abs) || (expr.is(Op::Cast) && expr->dtype != DType::Int64) ||
      (expr.is(Op::Cast) && expr[0]->dtype == DType::UInt64)) {
    return Interval::of(expr->dtype);
  }
  Interval whole = Interval::of(expr->dtype);
  return {std::max(interval.low, whole.low), std::min(interval.high, whole.high)};
}

Interval Facts::range(const Polynomial& value) const {
  Interval sum;
  for (const Polynomial::Term& term : value.terms()) {
    Interval part{static_cast<long double>(term.coefficient), static_cast<long double>(term.coefficient)};
    for (const Expr& atom : term.atoms) part = multiply(part, range(atom));
    sum = {sum.low + part.low, sum.high + part.high};
  }
  return sum;
}

Polynomial Facts::exact(const Expr& expr) const {
  if (expr->dtype != DType::Int64) {
    Expr wide = expr.is(Op::Cast) && expr[0]->dtype == DType::Int64 && range(expr[0]).within(Interval::of(expr->dtype))
                    ? expr[0]
                    : cast(DType::Int64, expr);
    return exact(wide);
  }
  Polynomial value = Polynomial::of(expr);
  if (!is_ring_operation(expr) || cannot_wrap(expr, range(value), *this)) return value;
  return Polynomial::atom(expr);
}

void for_each_stmt(Body& body, Facts& facts, const std::function<void(Stmt&)>& visitor) {
  Facts::Scope scope(facts);
  auto descend = [&](Body& inner, const Expr& condition, bool truth) {
    Facts::Scope branch(facts);
    if (!changes_what_it_loads(inner, condition)) facts.assume(condition, truth);
    for_each_stmt(inner, facts, visitor);
  };
  for (Stmt& stmt : body) {
    visitor(stmt);
    if (auto* let = stmt.as<Let>()) facts.bind(*let);
    if (auto* loop = stmt.as<While>()) descend(loop->body, loop->condition, true);
    if (auto* branch = stmt.as<If>()) {
      descend(branch->then_body, branch->condition, true);
      descend(branch->else_body, branch->condition, false);
    }
    if (auto* loop = stmt.as<For>()) {
      Facts::Scope inside(facts);
      facts.enter_loop(loop->axis);
      for_each_stmt(loop->body, facts, visitor);
    }
  }
}

Expr rewrite(const Expr& expr, Facts& facts, const std::function<Expr(const Expr&)>& rule) {
  Exprs operands;
  operands.reserve(expr->operands.size());
  for (const Expr& operand : expr->operands) {
    Facts::Scope scope(facts);
    if (expr.is(Op::IfThenElse) && !operands.empty()) facts.assume(operands[0], operands.size() == 1);
    operands.push_back(rewrite(operand, facts, rule));
  }
  Expr rebuilt = with_operands(expr, operands);
  bool is_operand = std::ranges::any_of(operands, [&](const Expr& operand) { return operand.get() == rebuilt.get(); });
  return is_operand ? rebuilt : rule(rebuilt);
}

}  // namespace weft::ir
