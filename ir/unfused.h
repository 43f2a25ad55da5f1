// A floating-point sum or difference that must not be fused with the product that feeds it.
#pragma once

#include "ir/expr.h"

namespace weft::ir {

inline Expr unfused(const Expr& sum) {
  ExprNode marked = *sum.get();
  marked.text = "unfused";
  return Expr(std::move(marked));
}

inline bool is_unfused(const Expr& expr) { return (expr.is(Op::Add) || expr.is(Op::Sub)) && !expr->text.empty(); }

}  // namespace weft::ir
