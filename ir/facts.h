// Range analysis: what is known about integers at one point of a program, from the loops and conditions around it.
// Every answer errs toward "not known".
//
// Arithmetic on symbolic sizes is taken not to overflow 64 bits, since no tensor could be that large.
#pragma once

#include "ir/polynomial.h"
#include "ir/stmt.h"

namespace weft::ir {

/// Both ends included, and either may be infinite. A long double holds every 64-bit integer exactly.
struct Interval {
  long double low = 0;
  long double high = 0;

  static Interval of(DType dtype);
  bool within(Interval other) const { return low >= other.low && high <= other.high; }
};

class Facts {
 public:
  /// On its end, forgets whatever was learnt since its start.
  class Scope {
   public:
    explicit Scope(Facts& facts);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    Facts& facts_;
    size_t loops_, ranges_, conditions_;
  };

  Facts() = default;
  explicit Facts(const Axes& axes) {
    for (const Axis& axis : axes) enter_loop(axis);
  }

  void enter_loop(const Axis& axis);
  void bind(const Let& let);
  /// What `condition` loads must not change while the fact is held.
  void assume(const Expr& condition, bool truth = true);

  /// Outermost first.
  const Axes& loops() const { return loops_; }

  /// Of an integer or bool expression.
  Interval range(const Expr& expr) const;
  /// `expr` as an int64 polynomial whose value over the integers is `expr`'s: one atom, if its arithmetic may wrap.
  Polynomial exact(const Expr& expr) const;
  bool is_nonnegative(const Polynomial& value) const;
  bool proves(const Expr& condition, bool truth = true) const;

  /// The least or greatest value as the loops from `first_loop` inward run, in terms of everything else.
  std::optional<Polynomial> bound(const Polynomial& value, bool upper, size_t first_loop = 0) const;

 private:
  Interval range_of_operation(const Expr& expr) const;
  Interval range(const Polynomial& value) const;
  void narrow(const Expr& atom, Interval interval);
  void assume_nonnegative(const Polynomial& value);
  std::optional<Polynomial> bound_of_atom(const Expr& atom, bool upper, size_t first_loop) const;
  bool prove_nonnegative(const Polynomial& value, int depth, bool use_conditions) const;
  bool prove_by_cases(const Polynomial& value, const Expr& atom, int depth, bool use_conditions) const;
  bool prove_for_all_sizes(const Polynomial& value) const;

  Axes loops_;
  std::vector<std::pair<Expr, Interval>> ranges_;
  /// Each is at least 0.
  std::vector<Polynomial> conditions_;
  /// Proofs may branch, so each has a budget of steps.
  mutable int steps_left_ = 0;
  mutable int open_proofs_ = 0;
};

/// Calls `visitor` on every statement, with what is known just before it. The visitor may change the statement.
void for_each_stmt(Body& body, Facts& facts, const std::function<void(Stmt&)>& visitor);

/// Like `rewrite`, but inside the arms of an IfThenElse `facts` also hold its condition.
Expr rewrite(const Expr& expr, Facts& facts, const std::function<Expr(const Expr&)>& rule);

}  // namespace weft::ir
