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

Expr bit_width(OpCall& op, const Expr& size) {
  Expr width = 0;
  for (int bit = 0; bit < kExtentBits; ++bit) width = width + cast(DType::Int64, Expr(int64_t{1} << bit) <= size);
  if (width.is(Op::Const)) return width;
  // Under a name of its own, since every proof that met the sum would go through its terms.
  Buffer holder = make_buffer("bits", DType::Int64, {});
  op.add({Pack{{width}}, {}, {}, {}, {holder}});
  return read_size(op, holder);
}

Expr repeated_extent(OpCall& op, const Expr& extent, const Expr& repeats) {
  op.require(extent <= floor_div(INT64_MAX, maximum(repeats, 1)), "cannot repeat an extent of {0} {1} times", extent,
             repeats);
  return extent * repeats;
}

Expr read_size(OpCall& op, const Buffer& tensor, int64_t position) {
  Expr size = size_var("count");
  op.add({Read{size, position}, {}, {}, {tensor}});
  return size;
}

}  // namespace weft::ops
