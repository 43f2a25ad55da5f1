// Bounds what a script expands to, so that a short one cannot take for ever or fill the memory.
#pragma once

#include "frontend/tvmscript/value.h"

namespace weft::tvmscript {

/// A step is about as long as copying one item of a sequence.
class Budget {
 public:
  static constexpr int64_t kExpressionSteps = 4;
  /// Of a call, a block or an operator of the graph.
  static constexpr int64_t kCallSteps = 64;

  /// What is written out in full earns its own steps.
  explicit Budget(size_t source_bytes);

  void spend(int64_t steps);
  /// Pays for `copies` of a value, since values are copied whole. It also calls `check_expression` on each in it.
  void spend_on(const Value& value, int64_t copies = 1);
  /// Pays for a constant array, and then allocates it.
  Tensor new_array(DType dtype, std::span<const int64_t> shape);
  bool is_spent() const { return steps_left_ < 0 || array_bytes_left_ < 0; }

 private:
  int64_t steps_left_;
  int64_t array_bytes_left_;
};

/// Refuses an expression that later stages could not walk.
void check_expression(const ir::Expr& expr);

}  // namespace weft::tvmscript
