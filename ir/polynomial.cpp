#include "ir/polynomial.h"

#include <algorithm>

#include "ir/stmt.h"

namespace weft::ir {
namespace {

// A product that would expand past either limit stays an atom.
constexpr size_t kMostTermsInProduct = 64;
constexpr size_t kHighestDegree = 16;

int64_t wrapping_add(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
}
int64_t wrapping_multiply(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
}

bool atom_before(const Expr& a, const Expr& b) { return compare(a, b) < 0; }

bool term_before(const Polynomial::Term& a, const Polynomial::Term& b) {
  if (a.atoms.empty() || b.atoms.empty()) return !a.atoms.empty();
  return std::ranges::lexicographical_compare(a.atoms, b.atoms, atom_before);
}

size_t degree(const Polynomial& polynomial) {
  size_t highest = 0;
  for (const Polynomial::Term& term : polynomial.terms()) highest = std::max(highest, term.atoms.size());
  return highest;
}

}  // namespace

Polynomial::Polynomial(int64_t value) : Polynomial(Term{{}, value}) {}

Polynomial::Polynomial(Term term) {
  if (term.coefficient != 0) terms_.push_back(std::move(term));
}

Polynomial Polynomial::of(const Expr& expr) {
  if (expr->dtype != DType::Int64 || expr->lanes != 1) return atom(expr);
  switch (expr->op) {
    case Op::Const: return expr->value.bits;
    case Op::Add: return of(expr[0]) + of(expr[1]);
    case Op::Sub: return of(expr[0]) - of(expr[1]);
    case Op::Neg: return -of(expr[0]);
    case Op::Mul: {
      Polynomial a = of(expr[0]);
      Polynomial b = of(expr[1]);
      bool small = a.terms_.size() * b.terms_.size() <= kMostTermsInProduct && degree(a) + degree(b) <= kHighestDegree;
      // Expanding a product of data would only add work.
      return small && (expr->is_index || expr[0]->is_index || expr[1]->is_index) ? a * b : atom(expr);
    }
    default: return atom(expr);
  }
}

Polynomial Polynomial::collect(std::vector<Term> terms) {
  std::ranges::stable_sort(terms, term_before);
  Polynomial sum;
  for (Term& term : terms) {
    if (!sum.terms_.empty() && sum.terms_.back().atoms == term.atoms) {
      sum.terms_.back().coefficient = wrapping_add(sum.terms_.back().coefficient, term.coefficient);
    } else {
      sum.terms_.push_back(std::move(term));
    }
  }
  std::erase_if(sum.terms_, [](const Term& term) { return term.coefficient == 0; });
  return sum;
}

Polynomial operator+(const Polynomial& a, const Polynomial& b) {
  std::vector<Polynomial::Term> terms = a.terms_;
  append(terms, b.terms_);
  return Polynomial::collect(std::move(terms));
}

Polynomial operator*(const Polynomial& a, const Polynomial& b) {
  std::vector<Polynomial::Term> terms;
  for (const Polynomial::Term& left : a.terms_) {
    for (const Polynomial::Term& right : b.terms_) {
      Polynomial::Term& term = terms.emplace_back();
      term.coefficient = wrapping_multiply(left.coefficient, right.coefficient);
      std::ranges::merge(left.atoms, right.atoms, std::back_inserter(term.atoms), atom_before);
    }
  }
  return Polynomial::collect(std::move(terms));
}

int64_t Polynomial::constant_term() const {
  return !terms_.empty() && terms_.back().atoms.empty() ? terms_.back().coefficient : 0;
}

std::optional<int64_t> Polynomial::as_int() const {
  return terms_.empty() || terms_[0].atoms.empty() ? std::optional(constant_term()) : std::nullopt;
}

Expr Polynomial::expr() const {
  Expr sum = 0;
  for (const Term& term : terms_) {
    if (term.coefficient > 0 && !term.atoms.empty()) sum = sum + product(term.atoms) * term.coefficient;
  }
  // Keeps "3 - n" from reading "0 - n + 3".
  bool constant_first = sum.is(0);
  if (constant_first) sum = constant_term();
  for (const Term& term : terms_) {
    if (term.coefficient < 0 && !term.atoms.empty())
      sum = sum - product(term.atoms) * wrapping_multiply(term.coefficient, -1);
  }
  if (constant_first) return sum;
  return constant_term() < 0 ? sum - wrapping_multiply(constant_term(), -1) : sum + constant_term();
}

Exprs Polynomial::atoms() const {
  Exprs all;
  for (const Term& term : terms_) {
    for (const Expr& factor : term.atoms) add_once(all, factor);
  }
  return all;
}

std::pair<Polynomial, Polynomial> Polynomial::split(const Term& divisor) const {
  std::vector<Term> quotient;
  Polynomial rest;
  for (const Term& term : terms_) {
    if (divisor.coefficient > 0 && term.coefficient % divisor.coefficient == 0 &&
        std::ranges::includes(term.atoms, divisor.atoms, atom_before)) {
      Term& part = quotient.emplace_back();
      part.coefficient = term.coefficient / divisor.coefficient;
      std::ranges::set_difference(term.atoms, divisor.atoms, std::back_inserter(part.atoms), atom_before);
    } else {
      rest.terms_.push_back(term);
    }
  }
  return {collect(std::move(quotient)), rest};
}

std::optional<Polynomial> Polynomial::slope(const Expr& var) const {
  auto [factor, rest] = split(var);
  auto mentions_var = [&](const Polynomial& part) {
    return std::ranges::any_of(part.atoms(), [&](const Expr& other) { return uses(other, var); });
  };
  return mentions_var(factor) || mentions_var(rest) ? std::nullopt : std::optional(factor);
}

bool has_small_coefficients(const Polynomial& value) {
  constexpr int64_t kLimit = int64_t{1} << 52;
  return std::ranges::all_of(value.terms(), [](const Polynomial::Term& term) {
    return term.coefficient < kLimit && term.coefficient > -kLimit;
  });
}

}  // namespace weft::ir
