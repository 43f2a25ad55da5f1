// Stores that GPU threads may make to one element at the same time. Only combiners whose result is the same in every
// order have them, so there is no floating-point sum.
#pragma once

#include "ir/stmt.h"

namespace weft::ir {

bool has_atomic(Op combiner, DType dtype);

/// `target = combiner(target, operand)` as one step. The target's `text` names the combiner.
Store atomic_update(Op combiner, const Expr& target, const Expr& operand);

/// Empty for the target of an ordinary store.
std::optional<Op> atomic_combiner(const Expr& target);

}  // namespace weft::ir
