// Operators that move elements and compute nothing.
#include <algorithm>

#include "ir/print_loops.h"
#include "ir/simplify.h"
#include "kernels/ops/families.h"
#include "kernels/ops/indices.h"
#include "kernels/ops/operands.h"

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
    Expr length = slice_length(begin[i], stop, strides[i]);
    if (op.flag("assume_inbound")) op.require(0 <= length, "the slice ends before it begins");
    shape[axes[i]] = op.flag("assume_inbound") ? length : maximum(length, 0);
  }
  return op.compute(shape, [&](Exprs at) {
    for (size_t i = 0; i < axes.size(); ++i) at[axes[i]] = begin[i] + at[axes[i]] * strides[i];
    return load(x, at);
  });
}

Buffer concatenated(OpCall& op, const std::vector<Buffer>& parts, size_t along) {
  Exprs shape = parts[0]->shape;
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

Results concat(OpCall& op) {
  std::vector<Buffer> parts = op.tensors("tensors");
  if (op.has("axis")) return concatenated(op, parts, op.axis("axis", parts[0]->shape.size()));
  for (Buffer& part : parts) part = flattened(op, part);
  return concatenated(op, parts, 0);
}

Results stack(OpCall& op) {
  std::vector<Buffer> parts = op.tensors("tensors");
  size_t rank = parts[0]->shape.size();
  size_t along = op.has("axis") ? op.axis("axis", rank + 1) : 0;
  for (Buffer& part : parts) {
    expect_rank(part, rank, "each of tensors");
    part = op.compute(inserted(part->shape, along, 1), [&](const Exprs& at) { return load(part, removed(at, along)); });
  }
  return concatenated(op, parts, along);
}

// Where each part starts, and then where the last one ends. Equal sections are rounded up, so the last may be shorter.
Exprs split_points(OpCall& op, const Expr& extent) {
  constexpr int64_t kMostSections = 1 << 16;
  Exprs cuts = op.sizes("indices_or_sections");
  if (!op.argument("indices_or_sections").as<std::vector<Argument>>()) {
    int64_t sections = op.integer("indices_or_sections");
    if (sections < 1 || sections > kMostSections) fail("expected 1 to {} sections, found {}", kMostSections, sections);
    cuts.clear();
    for (int64_t i = 1; i < sections; ++i) cuts.push_back(simplify(ceil_div(extent, sections) * i));
    if (!cuts.empty())
      op.require(cuts.back() <= extent, "cannot split an extent of {0} into {1} sections", extent, sections);
  } else {
    for (Expr& cut : cuts) cut = simplify(minimum(maximum(cut, 0), extent));
  }
  return joined(inserted(cuts, 0, 0), {extent});
}

Results split_tensor(OpCall& op) {
  Buffer x = op.tensor("x");
  size_t axis = op.axis("axis", x->shape.size());
  Exprs points = split_points(op, x->shape[axis]);
  // As in TVM, a single part is no tuple.
  if (points.size() == 2) return x;
  bool may_cross = op.argument("indices_or_sections").as<std::vector<Argument>>() != nullptr;
  std::vector<Buffer> parts;
  for (size_t i = 0; i + 1 < points.size(); ++i) {
    Expr length = points[i + 1] - points[i];
    parts.push_back(op.compute(replaced(x->shape, axis, may_cross ? maximum(length, 0) : length),
                               [&](const Exprs& at) { return load(x, replaced(at, axis, points[i] + at[axis])); }));
  }
  return parts;
}

Results repeat(OpCall& op) {
  Buffer x = op.has("axis") ? op.tensor("data") : flattened(op, op.tensor("data"));
  size_t axis = op.has("axis") ? op.axis("axis", x->shape.size()) : 0;
  Expr repeats = extent_argument(op, "repeats");
  return op.compute(replaced(x->shape, axis, repeated_extent(op, x->shape[axis], repeats)), [&](const Exprs& at) {
    return load(x, replaced(at, axis, floor_div(at[axis], maximum(repeats, 1))));
  });
}

Results tile(OpCall& op) {
  Buffer x = op.tensor("data");
  Exprs shape = shape_argument(op, "repeats");
  if (shape.size() < x->shape.size()) shape.insert(shape.begin(), x->shape.size() - shape.size(), 1);
  size_t added = shape.size() - x->shape.size();
  for (size_t axis = 0; axis < x->shape.size(); ++axis)
    shape[added + axis] = repeated_extent(op, x->shape[axis], shape[added + axis]);
  return op.compute(shape, [&](const Exprs& at) {
    Exprs indices;
    for (const Expr& extent : x->shape) indices.push_back(floor_mod(at[added + indices.size()], extent));
    return load(x, indices);
  });
}

Results flip(OpCall& op) {
  Buffer x = op.tensor("data");
  return op.compute(x->shape, [&](Exprs at) {
    for (size_t axis : op.axes("axis", at.size())) at[axis] = x->shape[axis] - 1 - at[axis];
    return load(x, at);
  });
}

Results reverse_sequence(OpCall& op) {
  Buffer x = op.tensor("data");
  Buffer lengths = index_argument(op, "seq_lengths");
  size_t axis = op.axis("seq_axis", x->shape.size());
  size_t batch = op.axis("batch_axis", x->shape.size());
  if (axis == batch) fail("expected seq_axis and batch_axis to differ, found {} for both", axis);
  same_shape(op, lengths->shape, {x->shape[batch]}, "seq_lengths and the batch");
  return op.compute(x->shape, [&](const Exprs& at) {
    Expr length = cast(DType::Int64, load(lengths, {at[batch]}));
    Expr mirrored = clamped(minimum(length, x->shape[axis]) - 1 - at[axis], x->shape[axis]);
    return load(x, replaced(at, axis, select(at[axis] < length, mirrored, at[axis])));
  });
}

Results meshgrid(OpCall& op) {
  std::vector<Buffer> vectors = op.tensors("tensors");
  bool cartesian = op.has("indexing") && one_of(op, "indexing", {"ij", "xy"}) == "xy";
  auto axis_of = [&](size_t vector) { return cartesian && vectors.size() > 1 && vector < 2 ? 1 - vector : vector; };
  Exprs shape(vectors.size());
  for (size_t i = 0; i < vectors.size(); ++i) {
    if (vectors[i]->shape.empty()) vectors[i] = flattened(op, vectors[i]);
    expect_rank(vectors[i], 1, "each of tensors");
    shape[axis_of(i)] = vectors[i]->shape[0];
  }
  std::vector<Buffer> grids;
  for (size_t i = 0; i < vectors.size(); ++i)
    grids.push_back(op.compute(shape, [&](const Exprs& at) { return load(vectors[i], {at[axis_of(i)]}); }));
  return grids;
}

}  // namespace

void define_layout(const Family& family) {
  family.add("reshape", "x, shape", reshape);
  family.add("flatten", "x", [](OpCall& op) { return flattened(op, op.tensor("x")); });
  family.add("expand_dims", "x, axis", expand_dims);
  family.add("squeeze", "x, axis=None", squeeze);
  family.add("permute_dims", "x, axes=None", permute_dims);
  family.add("broadcast_to", "x, shape",
             [](OpCall& op) { return broadcast_tensor(op, op.tensor("x"), shape_argument(op, "shape")); });
  family.add("strided_slice", "x, axes, begin, end, strides=None, assume_inbound=False", strided_slice);
  family.add("concat", "tensors, axis=0", concat);
  family.add("stack", "tensors, axis=0", stack);
  family.add("split", "x, indices_or_sections, axis=0", split_tensor);
  family.add("repeat", "data, repeats, axis=None", repeat);
  family.add("tile", "data, repeats", tile);
  family.add("flip", "data, axis", flip);
  family.add("reverse_sequence", "data, seq_lengths, seq_axis=1, batch_axis=0", reverse_sequence);
  family.add("meshgrid", "tensors, indexing='ij'", meshgrid);
}

}  // namespace weft::ops
