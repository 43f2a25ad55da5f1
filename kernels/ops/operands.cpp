#include "kernels/ops/operands.h"

#include "ir/print_loops.h"

namespace weft::ops {

using namespace ir;

Exprs shape_argument(OpCall& op, std::string_view name) {
  Exprs shape = op.sizes(name);
  for (const Expr& extent : shape)
    op.require(0 <= extent, str("expected {} not to be negative, found {{0}}", name), extent);
  return shape;
}

Expr size_argument(const OpCall& op, std::string_view name) {
  Exprs sizes = op.sizes(name);
  if (sizes.size() != 1) fail("expected one integer for {}, found {}", name, sizes.size());
  return sizes[0];
}

Expr extent_argument(OpCall& op, std::string_view name) {
  shape_argument(op, name);
  return size_argument(op, name);
}

Buffer index_argument(const OpCall& op, std::string_view name) {
  Buffer tensor = op.tensor(name);
  expect_integers(tensor, name);
  return tensor;
}

Buffer float_tensor(const OpCall& op, std::string_view name) {
  Buffer tensor = op.tensor(name);
  if (!is_float(tensor->dtype)) fail("expected a floating-point tensor for {}, found {}", name, type_text(tensor));
  return tensor;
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

DType dtype_of_argument(const OpCall& op, std::string_view name, DType integers, DType floats) {
  const Argument& value = op.argument(name);
  if (value.as<Buffer>()) return op.tensor(name)->dtype;
  if (const auto* number = value.as<Expr>()) return (*number)->dtype;
  return value.as<bool>() ? DType::Bool : value.as<double>() ? floats : integers;
}

DType common_dtype(const std::vector<Buffer>& tensors) {
  for (const Buffer& tensor : tensors) {
    if (tensor->dtype != tensors[0]->dtype) {
      fail("expected operands of one dtype, found {} and {}; convert one with R.astype", dtype_name(tensors[0]->dtype),
           dtype_name(tensor->dtype));
    }
  }
  return tensors[0]->dtype;
}

void expect_integers(const Buffer& tensor, std::string_view name) {
  if (!is_integer(tensor->dtype)) fail("expected a tensor of integers for {}, found {}", name, type_text(tensor));
}

void expect_rank(const Buffer& tensor, size_t rank, std::string_view name) {
  if (tensor->shape.size() != rank)
    fail("expected a tensor of rank {} for {}, found {}", rank, name, type_text(tensor));
}

Exprs same_shape(OpCall& op, Exprs a, const Exprs& b, std::string_view what) {
  if (a.size() != b.size()) fail("expected the ranks of {} to be equal, found {} and {}", what, a.size(), b.size());
  for (size_t axis = 0; axis < a.size(); ++axis)
    a[axis] = op.same_extent(a[axis], b[axis], str("the extents on axis {} of {}", axis, what));
  return a;
}

}  // namespace weft::ops
