#include "kernels/ops/indices.h"

#include <algorithm>

#include "ir/print_loops.h"
#include "ir/simplify.h"

namespace weft::ops {

using namespace ir;

namespace {

// No tensor that fits in memory has a longer axis.
constexpr int kExtentBits = 40;

}  // namespace

Exprs replaced(Exprs list, size_t axis, const Expr& value) {
  list[axis] = value;
  return list;
}

Exprs inserted(Exprs list, size_t axis, const Expr& value) {
  list.insert(list.begin() + static_cast<ptrdiff_t>(axis), value);
  return list;
}

Exprs removed(Exprs list, size_t axis) {
  list.erase(list.begin() + static_cast<ptrdiff_t>(axis));
  return list;
}

Exprs joined(Exprs first, const Exprs& second) {
  append(first, second);
  return first;
}

Exprs part_of(const Exprs& list, size_t begin, size_t end) {
  auto at = [&](size_t position) { return list.begin() + static_cast<ptrdiff_t>(std::min(position, list.size())); };
  return {at(begin), at(end)};
}

Buffer reshaped(OpCall& op, const Buffer& x, const Exprs& shape) {
  return op.compute(shape,
                    [&](const Exprs& at) { return load(x, unflatten_index(flatten_index(at, shape), x->shape)); });
}

Buffer flattened(OpCall& op, const Buffer& x) { return reshaped(op, x, {element_count(x)}); }

Buffer broadcast_tensor(OpCall& op, const Buffer& x, const Exprs& shape) {
  if (shape.size() < x->shape.size()) fail("cannot broadcast {} to rank {}", type_text(x), shape.size());
  auto target = shape.end() - std::ssize(x->shape);
  for (const Expr& extent : x->shape) {
    if (!extent.is(1)) op.same_extent(extent, *target, "an extent other than 1 and the one it is broadcast to");
    ++target;
  }
  return op.compute(shape, [&](const Exprs& at) { return broadcast_load(x, at); });
}

Expr slice_point(const Expr& index, const Expr& extent, bool backward, bool assume_inbound) {
  Expr from_start = simplify(select(index < 0, index + extent, index));
  if (assume_inbound) return from_start;
  // Printed modules spell "to the end" as the largest integer.
  constexpr int64_t kBeyondAnyExtent = int64_t{1} << 48;
  Expr lowest = backward ? -1 : 0;
  if (index.as_int().value_or(0) >= kBeyondAnyExtent) return extent + lowest;
  if (index.as_int().value_or(0) <= -kBeyondAnyExtent) return lowest;
  return simplify(minimum(maximum(from_start, lowest), extent + lowest));
}

Expr slice_length(const Expr& start, const Expr& stop, int64_t step) {
  return floor_div((step > 0 ? stop - start : start - stop) - 1, std::abs(step)) + 1;
}

Expr clamped(const Expr& index, const Expr& extent) { return maximum(minimum(index, extent - 1), 0); }

Expr is_within(const Expr& index, const Expr& extent) { return (0 <= index) & (index < extent); }

Expr bit_width(const Expr& size) {
  Expr width = 0;
  for (int bit = 0; bit < kExtentBits; ++bit) width = width + cast(DType::Int64, Expr(int64_t{1} << bit) <= size);
  return width;
}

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

Expr read_size(OpCall& op, const Buffer& tensor, int64_t position) {
  Expr size = size_var("count");
  op.add({Read{size, position}, {}, {}, {tensor}});
  return size;
}

Body parallel_loops(const Exprs& shape, const std::function<Body(const Exprs&)>& body) {
  Axes axes = make_axes("i", shape);
  Body loops = body(vars_of(axes));
  for (size_t axis = axes.size(); axis-- > 0;) loops = {For{axes[axis], std::move(loops), LoopKind::Parallel}};
  return loops;
}

Expr bind_value(Body& body, std::string name, const Expr& value) {
  Expr var = data_var(std::move(name), value->dtype);
  body.emplace_back(Let{var, value});
  return var;
}

Expr make_cell(Body& body, std::string name, const Expr& initial) {
  Buffer cell = make_buffer(std::move(name), initial->dtype, {}, Scope::Local);
  body.emplace_back(Allocate{cell});
  body.emplace_back(Store{load(cell, {}), initial});
  return load(cell, {});
}

void add_loops(OpCall& op, Body body, const std::vector<Buffer>& outputs) {
  op.add({Nest{std::move(body), true}, {}, {}, std::vector<Buffer>(outputs.size()), outputs});
}

Buffer updated(OpCall& op, const Buffer& tensor, const Axes& axes, const std::function<Store(const Buffer&)>& update) {
  Buffer copy = make_buffer(tensor->name, tensor->dtype, tensor->shape);
  op.add({Nest{nest_loops(axes, {update(copy)})}, {}, {}, {tensor}, {copy}});
  return copy;
}

}  // namespace weft::ops
