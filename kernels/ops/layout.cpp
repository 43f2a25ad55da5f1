// Operators that move elements and compute nothing.
#include <algorithm>

#include "ir/print_loops.h"
#include "ir/simplify.h"
#include "kernels/ops/families.h"
#include "kernels/ops/indices.h"

namespace weft::ops {

using namespace ir;

namespace {

Results reshape(OpCall& op) {
  Buffer x = op.tensor("x");
  Exprs shape = op.sizes("shape");
  Expr count = element_count(x);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    // For a tensor that is empty anyway, 0 means 0.
    if (shape[axis].is(0) && axis < x->shape.size() && !simplify(count).is(0)) shape[axis] = x->shape[axis];
  }
  if (std::ranges::count(shape, Expr(-1)) > 1) fail("expected at most one extent of -1");
  if (auto inferred = std::ranges::find(shape, Expr(-1)); inferred != shape.end()) {
    *inferred = 1;
    Expr rest = product(shape);
    op.require(1 <= rest, "cannot infer an extent beside one of 0");
    Facts facts;
    facts.assume(1 <= rest);
    *inferred = simplify(floor_div(count, rest), facts);
  }
  op.same_extent(count, product(shape), "the numbers of elements before and after");
  return reshaped(op, x, shape);
}

Results expand_dims(OpCall& op) {
  Buffer x = op.tensor("x");
  std::vector<size_t> added = op.axes("axis", x->shape.size() + op.integers("axis").size());
  std::ranges::sort(added);
  Exprs shape = x->shape;
  for (size_t axis : added) shape.insert(shape.begin() + static_cast<ptrdiff_t>(axis), 1);
  return op.compute(shape, [&](const Exprs& at) {
    Exprs indices;
    for (size_t axis = 0; axis < at.size(); ++axis) {
      if (!has(added, axis)) indices.push_back(at[axis]);
    }
    return load(x, indices);
  });
}

Results squeeze(OpCall& op) {
  Buffer x = op.tensor("x");
  std::vector<size_t> named = op.axes("axis", x->shape.size());
  std::vector<size_t> kept;
  Exprs shape;
  for (size_t axis = 0; axis < x->shape.size(); ++axis) {
    const Expr& extent = x->shape[axis];
    // As in TVM, a named axis that is known to be longer stays.
    if (has(named, axis) && (extent.is(1) || (op.has("axis") && !extent.is(Op::Const)))) {
      op.require(eq(extent, 1), "expected an extent of 1 to remove, found {0}", extent);
    } else {
      kept.push_back(axis);
      shape.push_back(extent);
    }
  }
  return op.compute(shape, [&](const Exprs& at) {
    Exprs indices(x->shape.size(), 0);
    for (size_t i = 0; i < kept.size(); ++i) indices[kept[i]] = at[i];
    return load(x, indices);
  });
}

Results permute_dims(OpCall& op) {
  Buffer x = op.tensor("x");
  std::vector<size_t> order = op.axes("axes", x->shape.size());
  if (!op.has("axes")) std::ranges::reverse(order);
  if (order.size() != x->shape.size())
    fail("expected {} axes for {}, found {}", x->shape.size(), type_text(x), order.size());
  Exprs shape;
  for (size_t axis : order) shape.push_back(x->shape[axis]);
  return op.compute(shape, [&](const Exprs& at) {
    Exprs indices(order.size());
    for (size_t i = 0; i < order.size(); ++i) indices[order[i]] = at[i];
    return load(x, indices);
  });
}

Results broadcast_to(OpCall& op) {
  Buffer x = op.tensor("x");
  Exprs shape = op.sizes("shape");
  if (shape.size() < x->shape.size()) fail("cannot broadcast {} to rank {}", type_text(x), shape.size());
  auto target = shape.end() - std::ssize(x->shape);
  for (const Expr& extent : x->shape) {
    if (!extent.is(1)) op.same_extent(extent, *target, "an extent other than 1 and the one it is broadcast to");
    ++target;
  }
  return op.compute(shape, [&](const Exprs& at) { return broadcast_load(x, at); });
}

Results strided_slice(OpCall& op) {
  Buffer x = op.tensor("x");
  std::vector<size_t> axes = op.axes("axes", x->shape.size());
  Exprs begin = op.sizes("begin");
  Exprs end = op.sizes("end");
  std::vector<int64_t> strides = op.has("strides") ? op.integers("strides") : std::vector<int64_t>(axes.size(), 1);
  if (begin.size() != axes.size() || end.size() != axes.size() || strides.size() != axes.size()) {
    fail("expected begin, end and strides for each of {}, found {}, {} and {}",
         axes.size() == 1 ? "1 axis" : str("{} axes", axes.size()), begin.size(), end.size(), strides.size());
  }
  Exprs shape = x->shape;
  for (size_t i = 0; i < axes.size(); ++i) {
    if (strides[i] == 0 || strides[i] == INT64_MIN) fail("a stride cannot be {}", strides[i]);
    const Expr& extent = x->shape[axes[i]];
    begin[i] = slice_point(begin[i], extent, strides[i] < 0, op.flag("assume_inbound"));
    Expr stop = slice_point(end[i], extent, strides[i] < 0, op.flag("assume_inbound"));
    Expr span = strides[i] > 0 ? stop - begin[i] : begin[i] - stop;
    Expr length = floor_div(span - 1, std::abs(strides[i])) + 1;
    if (op.flag("assume_inbound")) op.require(0 <= length, "the slice ends before it begins");
    shape[axes[i]] = op.flag("assume_inbound") ? length : maximum(length, 0);
  }
  return op.compute(shape, [&](Exprs at) {
    for (size_t i = 0; i < axes.size(); ++i) at[axes[i]] = begin[i] + at[axes[i]] * strides[i];
    return load(x, at);
  });
}

Results concat(OpCall& op) {
  std::vector<Buffer> parts = op.tensors("tensors");
  if (!op.has("axis")) {
    for (Buffer& part : parts) part = flattened(op, part);
  }
  Exprs shape = parts[0]->shape;
  size_t along = op.has("axis") ? op.axis("axis", shape.size()) : 0;
  Exprs starts = {0};
  for (const Buffer& part : parts) {
    if (part->dtype != parts[0]->dtype || part->shape.size() != shape.size()) {
      fail("expected tensors of one dtype and rank, found {} and {}", type_text(parts[0]), type_text(part));
    }
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (axis != along)
        shape[axis] = op.same_extent(shape[axis], part->shape[axis], str("the extents of axis {}", axis));
    }
    starts.push_back(simplify(starts.back() + part->shape[along]));
  }
  shape[along] = starts.back();
  return op.compute(shape, [&](const Exprs& at) {
    // A search by halves keeps many parts cheap.
    std::function<Expr(size_t, size_t)> among = [&](size_t first, size_t end) {
      size_t middle = (first + end) / 2;
      if (end - first > 1) return if_then_else(at[along] < starts[middle], among(first, middle), among(middle, end));
      Exprs indices = at;
      indices[along] = at[along] - starts[first];
      return load(parts[first], indices);
    };
    return among(0, parts.size());
  });
}

}  // namespace

void define_layout(const Family& family) {
  family.add("reshape", "x, shape", reshape);
  family.add("flatten", "x", [](OpCall& op) { return flattened(op, op.tensor("x")); });
  family.add("expand_dims", "x, axis", expand_dims);
  family.add("squeeze", "x, axis=None", squeeze);
  family.add("permute_dims", "x, axes=None", permute_dims);
  family.add("broadcast_to", "x, shape", broadcast_to);
  family.add("strided_slice", "x, axes, begin, end, strides=None, assume_inbound=False", strided_slice);
  family.add("concat", "tensors, axis=0", concat);
}

}  // namespace weft::ops
