// The symbolic half of Facts: bounds over loops, and proofs that a polynomial is never negative.
#include <algorithm>
#include <cmath>

#include "ir/facts.h"

namespace weft::ir {
namespace {

constexpr int kStepsPerProof = 400;
constexpr int kDeepestProof = 8;
// A product of n sums has 2^n terms.
constexpr size_t kMostTermsMultiplied = 64;
constexpr size_t kTermsPerStep = 8;

// The product, unless it is too long or its coefficients might have wrapped.
std::optional<Polynomial> checked_product(const Polynomial& a, const Polynomial& b) {
  if (a.terms().size() * b.terms().size() > kMostTermsMultiplied) return std::nullopt;
  auto weight = [](const Polynomial& value) {
    long double sum = 0;
    for (const Polynomial::Term& term : value.terms()) sum += std::fabs(static_cast<long double>(term.coefficient));
    return sum;
  };
  return weight(a) * weight(b) < 0x1p60L ? std::optional(a * b) : std::nullopt;
}

// How many of `loops`, counted from the outermost, it takes to cover every counter in `atom`.
size_t loop_depth(const Axes& loops, const Expr& atom) {
  size_t depth = loops.size();
  while (depth > 0 && !uses(atom, loops[depth - 1].var)) --depth;
  return depth;
}

}  // namespace

std::optional<Polynomial> Facts::bound_of_atom(const Expr& atom, bool upper, size_t first_loop) const {
  auto inner = [&](size_t operand, bool highest) { return bound(exact(atom[operand]), highest, first_loop); };
  Interval interval = range(atom);
  long double end = upper ? interval.high : interval.low;
  std::optional<Polynomial> fixed;
  if (std::fabs(end) < 0x1p52L) fixed = static_cast<int64_t>(end);
  if (atom.is(Op::Var)) {
    const Expr& extent = loops_[loop_depth(loops_, atom) - 1].extent;
    return upper && !extent->loads && !extent.is(Op::Const) ? exact(extent) - 1 : fixed;
  }
  if (fixed && (atom->loads || !upper || !atom->is_index)) return fixed;
  if (atom.is(Op::Min) || atom.is(Op::Max)) {
    auto a = inner(0, upper);
    auto b = inner(1, upper);
    if (a && b) return Polynomial::of(binary(atom->op, a->expr(), b->expr()));
    if (atom.is(Op::Min) == upper && (a || b)) return a ? a : b;
  }
  if ((atom.is(Op::FloorDiv) || atom.is(Op::FloorMod)) && loop_depth(loops_, atom[1]) <= first_loop &&
      range(atom[1]).low >= 0) {
    if (atom.is(Op::FloorMod)) return fixed && atom[1].is(Op::Const) ? fixed : upper ? exact(atom[1]) - 1 : 0;
    if (auto dividend = inner(0, upper)) return Polynomial::of(floor_div(dividend->expr(), atom[1]));
  }
  return fixed;
}

std::optional<Polynomial> Facts::bound(const Polynomial& value, bool upper, size_t first_loop) const {
  // The innermost goes first, since its extent may depend on the loops outside it.
  Expr atom;
  size_t deepest = first_loop;
  for (const Expr& candidate : value.atoms()) {
    size_t depth = loop_depth(loops_, candidate);
    if (depth > deepest || (depth == deepest && atom && atom.is(Op::Var))) {
      atom = candidate;
      deepest = depth;
    }
  }
  if (!atom) return value;
  auto [factor, rest] = value.split(atom);
  bool rising = is_nonnegative(factor);
  if (!rising && !is_nonnegative(-factor)) return std::nullopt;
  std::optional<Polynomial> end = bound_of_atom(atom, rising == upper, first_loop);
  if (end) end = checked_product(factor, *end);
  return end ? bound(*end + rest, upper, first_loop) : std::nullopt;
}

// Each size is its least value plus something that is not negative; then it is enough that no coefficient is.
bool Facts::prove_for_all_sizes(const Polynomial& value) const {
  Polynomial shifted;
  for (const Polynomial::Term& term : value.terms()) {
    std::optional<Polynomial> part = Polynomial(term.coefficient);
    for (const Expr& atom : term.atoms) {
      long double least = range(atom).low;
      if (std::fabs(least) > 0x1p40L || !part) return false;
      part = checked_product(*part, Polynomial::atom(atom) + static_cast<int64_t>(least));
    }
    if (!part) return false;
    shifted = shifted + *part;
  }
  return std::ranges::all_of(shifted.terms(), [](const Polynomial::Term& term) { return term.coefficient >= 0; });
}

bool Facts::prove_by_cases(const Polynomial& value, const Expr& atom, int depth, bool use_conditions) const {
  auto parts = value.split(atom);
  const Polynomial& factor = parts.first;
  const Polynomial& rest = parts.second;
  auto holds = [&](const std::optional<Polynomial>& scaled, const Polynomial& plus) {
    return scaled && prove_nonnegative(*scaled + plus, depth + 1, use_conditions);
  };
  auto holds_with = [&](const Polynomial& in_place) { return holds(checked_product(factor, in_place), rest); };
  if (atom.is(Op::Select) || atom.is(Op::IfThenElse)) {
    return std::ranges::all_of(std::array{1, 2}, [&](int arm) {
      Facts in_arm = *this;
      in_arm.assume(atom[0], arm == 1);
      std::optional<Polynomial> scaled = checked_product(factor, in_arm.exact(atom[arm]));
      bool proved = scaled && in_arm.prove_nonnegative(*scaled + rest, depth + 1, use_conditions);
      steps_left_ = in_arm.steps_left_;
      return proved;
    });
  }
  Interval sign = range(factor);
  bool rising = sign.low >= 0;
  if (!rising && sign.high > 0) return false;
  Polynomial a = exact(atom[0]);
  Polynomial b = exact(atom[1]);
  if (atom.is(Op::Min) || atom.is(Op::Max)) {
    return atom.is(Op::Max) == rising ? holds_with(a) || holds_with(b) : holds_with(a) && holds_with(b);
  }
  if (range(b).low < 0) return false;
  if (atom.is(Op::FloorMod)) return holds_with(rising ? Polynomial(0) : b - 1);
  // For a factor of 1 or -1 this is exact: r + a // b >= 0 just when r * b + a >= 0.
  if (factor == 1) return holds(checked_product(rest, b), a);
  if (factor == -1) return holds(checked_product(rest + 1, b), -a - 1);
  // Otherwise multiply through by b, since b * (a // b) lies from a - b + 1 to a.
  std::optional<Polynomial> scaled_rest = checked_product(rest, b);
  return range(b).low >= 1 && scaled_rest && holds(checked_product(factor, rising ? a - b + 1 : a), *scaled_rest);
}

bool Facts::prove_nonnegative(const Polynomial& value, int depth, bool use_conditions) const {
  Interval interval = range(value);
  if (interval.low >= 0) return true;
  if (interval.high < 0 || depth > kDeepestProof) return false;
  steps_left_ -= static_cast<int>(1 + value.terms().size() / kTermsPerStep);
  if (steps_left_ < 0 || !has_small_coefficients(value)) return false;
  Exprs atoms = value.atoms();
  for (size_t i = conditions_.size(); use_conditions && i-- > 0;) {
    bool related = std::ranges::any_of(conditions_[i].atoms(), [&](const Expr& atom) { return has(atoms, atom); });
    if (related && prove_nonnegative(value - conditions_[i], depth + 1, false)) return true;
  }
  for (const Expr& atom : atoms) {
    bool has_cases =
        atom->op == Op::Select || atom->op == Op::IfThenElse || (atom->op >= Op::FloorDiv && atom->op <= Op::Max);
    if (has_cases && prove_by_cases(value, atom, depth, use_conditions)) return true;
  }
  std::optional<Polynomial> least = bound(value, false);
  if (least && !(*least == value)) return prove_nonnegative(*least, depth + 1, use_conditions);
  return prove_for_all_sizes(value);
}

bool Facts::is_nonnegative(const Polynomial& value) const {
  if (auto number = value.as_int()) return *number >= 0;
  if (open_proofs_ == 0) steps_left_ = kStepsPerProof;
  ++open_proofs_;
  bool proved = prove_nonnegative(value, open_proofs_ - 1, true);
  --open_proofs_;
  return proved;
}

bool Facts::proves(const Expr& condition, bool truth) const {
  if (condition.is(Op::Const)) return condition.is(truth ? 1 : 0);
  if (condition->lanes != 1) return false;
  if (condition.is(Op::Not)) return proves(condition[0], !truth);
  if (condition.is(Op::And) || condition.is(Op::Or)) {
    bool needs_both = condition.is(Op::And) == truth;
    return needs_both ? proves(condition[0], truth) && proves(condition[1], truth)
                      : proves(condition[0], truth) || proves(condition[1], truth);
  }
  if (!is_comparison(condition->op) || is_float(condition[0]->dtype)) return false;
  bool is_equality = condition.is(Op::Eq) || condition.is(Op::Ne);
  if (condition[0] == condition[1]) return truth == (condition.is(Op::Eq) || condition.is(Op::Le));
  if (condition[0]->dtype == DType::UInt64) return false;
  Polynomial a = exact(condition[0]);
  Polynomial b = exact(condition[1]);
  if (!has_small_coefficients(a) || !has_small_coefficients(b)) return false;
  if (is_equality && condition.is(Op::Eq) == truth) return is_nonnegative(a - b) && is_nonnegative(b - a);
  if (is_equality) return is_nonnegative(a - b - 1) || is_nonnegative(b - a - 1);
  int64_t gap = condition.is(Op::Lt) == truth ? 1 : 0;
  return is_nonnegative((truth ? b - a : a - b) - gap);
}

}  // namespace weft::ir
