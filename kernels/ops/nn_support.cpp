#include "kernels/ops/nn_support.h"

#include "ir/print_loops.h"

namespace weft::ops {

using namespace ir;

Buffer float_tensor(const OpCall& op, std::string_view name) {
  Buffer tensor = op.tensor(name);
  if (!is_float(tensor->dtype)) fail("expected a floating-point tensor for {}, found {}", name, type_text(tensor));
  return tensor;
}

Expr load_wide(const Buffer& tensor, const Exprs& at) { return cast(working_type(tensor->dtype), load(tensor, at)); }

Buffer shaped_tensor(OpCall& op, std::string_view name, const Exprs& shape) {
  Buffer tensor = op.tensor(name);
  if (tensor->shape.size() != shape.size())
    fail("expected a tensor of rank {} for {}, found {}", shape.size(), name, type_text(tensor));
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

Rows::Rows(Exprs shape, std::vector<size_t> along) : shape_(std::move(shape)) {
  for (size_t axis = 0; axis < shape_.size(); ++axis) (has(along, axis) ? along_ : across_).push_back(axis);
}

Buffer Rows::reduce(OpCall& op, Op combiner, const Formula& element) const {
  return op.reduce(combiner, row_of(shape_), pick(shape_, along_), [&](const Exprs& row, const Exprs& over) {
    Exprs at(shape_.size());
    for (size_t i = 0; i < row.size(); ++i) at[across_[i]] = row[i];
    for (size_t i = 0; i < over.size(); ++i) at[along_[i]] = over[i];
    return element(at);
  });
}

Buffer Rows::mean(OpCall& op, const Formula& element) const {
  Buffer sum = reduce(op, Op::Add, element);
  Expr count = cast(sum->dtype, product(pick(shape_, along_)));
  return op.compute(sum->shape, [&](const Exprs& row) { return load(sum, row) / count; });
}

}  // namespace weft::ops
