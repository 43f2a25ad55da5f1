// Recognises stores that fold a value into what they replace, which may therefore be applied in any order.
#pragma once

#include "ir/stmt.h"

namespace weft::passes {

/// `old = combiner(old, operand)`, for an associative and commutative combiner.
struct Update {
  ir::Op combiner = ir::Op::Add;
  ir::Expr operand;

  /// Combining with it changes no bit, not even the sign of a zero.
  ir::Expr identity() const;
  /// Whether the result is the same in every order.
  bool is_exact() const;
};

/// `value` as an update of `old`, which its operand then does not use.
std::optional<Update> as_update(const ir::Expr& old, const ir::Expr& value);

/// A loop that only folds values into elements which stay the same from turn to turn.
struct LoopFold {
  ir::Axis axis;
  ir::Exprs targets;
  /// One for each target. No operand reads a target's buffer.
  std::vector<Update> updates;
};
std::optional<LoopFold> as_fold(const ir::For& loop);

/// Substitutes the bindings whose values `body` cannot change, unless that makes expressions huge.
void inline_bindings(ir::Body& body);

bool loads_any(const ir::Expr& expr, const std::vector<ir::Buffer>& buffers);
/// Those that `body` allocates itself included.
std::vector<ir::Buffer> stored_buffers(const ir::Body& body);

}  // namespace weft::passes
