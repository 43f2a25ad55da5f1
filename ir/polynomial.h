// An int64 expression as a sum of products of atoms: variables, and whatever else is not +, - or *.
// Coefficients wrap as int64 does, so the form is exact even for expressions that overflow.
#pragma once

#include "ir/expr.h"

namespace weft::ir {

class Polynomial {
 public:
  struct Term {
    /// In `compare` order. None for the constant term.
    Exprs atoms;
    int64_t coefficient = 0;
  };

  Polynomial() = default;
  Polynomial(int64_t value);  // NOLINT(google-explicit-constructor)
  explicit Polynomial(Term term);
  static Polynomial of(const Expr& expr);
  /// `expr` kept whole.
  static Polynomial atom(const Expr& expr) { return Polynomial(Term{{expr}, 1}); }

  /// In a fixed order, with the constant last. None has a zero coefficient.
  const std::vector<Term>& terms() const { return terms_; }
  int64_t constant_term() const;
  std::optional<int64_t> as_int() const;
  Expr expr() const;
  /// Each once.
  Exprs atoms() const;

  /// Splits this as `quotient * divisor + rest`, moving to the quotient each term that `divisor` divides.
  std::pair<Polynomial, Polynomial> split(const Term& divisor) const;
  std::pair<Polynomial, Polynomial> split(const Expr& atom) const { return split(Term{{atom}, 1}); }
  /// The `c` for which this is `c * var + rest`, with `var` in neither. Empty if there is none.
  std::optional<Polynomial> slope(const Expr& var) const;

  friend Polynomial operator+(const Polynomial& a, const Polynomial& b);
  friend Polynomial operator*(const Polynomial& a, const Polynomial& b);
  friend Polynomial operator-(const Polynomial& a) { return a * -1; }
  friend Polynomial operator-(const Polynomial& a, const Polynomial& b) { return a + -b; }
  bool operator==(const Polynomial& other) const { return (*this - other).terms_.empty(); }

 private:
  static Polynomial collect(std::vector<Term> terms);

  std::vector<Term> terms_;
};

/// Whether a few sums and small multiples of this cannot wrap its coefficients, as proofs need.
bool has_small_coefficients(const Polynomial& value);

}  // namespace weft::ir
