#include "kernels/ops/nn_support.h"

#include "ir/print_loops.h"

namespace weft::ops {

using namespace ir;

Buffer float_tensor(const OpCall& op, std::string_view name) {
  Buffer tensor = op.tensor(name);
  if (!is_float(tensor->dtype)) fail("expected a floating-point tensor for {}, found {}", name, type_text(tensor));
  return tensor;
}

Expr load_wide(const Buffer& tensor, const Exprs& at) {
  return cast(accumulator_type(tensor->dtype), load(tensor, at));
}

Buffer shaped_tensor(OpCall& op, std::string_view name, const Exprs& shape) {
  Buffer tensor = op.tensor(name);
  expect_rank(tensor, shape.size(), name);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    op.require(eq(tensor->shape[axis], shape[axis]),
               str("expected an extent of {{0}} on axis {} of {}, found {{1}}", axis, name), shape[axis],
               tensor->shape[axis]);
  }
  return tensor;
}

std::string one_of(const OpCall& op, std::string_view name, const std::vector<std::string>& choices) {
  std::string chosen = op.text(name);
  if (!has(choices, chosen))
    fail("expected one of {} for {}, found {}", join_each(choices, quote), name, quote(chosen));
  return chosen;
}

Exprs pick(const Exprs& items, const std::vector<size_t>& positions) {
  Exprs picked;
  for (size_t position : positions) picked.push_back(items[position]);
  return picked;
}

}  // namespace weft::ops
