// A division may be safe only inside the loops and branches around it: `m // n` in `for i in range(n)`. Whatever
// evaluates such an expression earlier than the program does has to allow for that.
#pragma once

#include "ir/expr.h"

namespace weft::ir {

/// Whether some integer divisor in `expr` can be 0, when nothing is known of its surroundings.
bool may_divide_by_zero(const Expr& expr);
/// Divides by 1 where `expr` would divide by 0, and is otherwise equal to it.
Expr with_safe_divisors(const Expr& expr);

/// Whether `expr` multiplies as a hash does. That wraps in a kernel, but is an error in the VM's size arithmetic.
bool may_wrap(const Expr& expr);

}  // namespace weft::ir
