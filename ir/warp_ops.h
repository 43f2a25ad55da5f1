// What the 32 threads of a GPU warp do together.
#pragma once

#include "ir/stmt.h"

namespace weft::ir {

constexpr int64_t kWarp = 32;

/// `value` as it is in the thread whose number differs from this one's by `thread_bits`. It is the whole of a Let that
/// every thread of the block reaches.
inline Expr exchange(const Expr& value, int thread_bits) {
  return Expr(ExprNode{.op = Op::Exchange, .dtype = value->dtype, .operands = {value, thread_bits}});
}

inline bool is_warp_op(const Stmt& stmt) { return stmt.as<Let>() != nullptr && stmt.as<Let>()->value.is(Op::Exchange); }

}  // namespace weft::ir
