#include "kernels/ops/spatial.h"

#include <algorithm>
#include <charconv>

#include "ir/simplify.h"
#include "kernels/ops/indices.h"
#include "kernels/ops/operands.h"

namespace weft::ops {

using namespace ir;

namespace {

// Keeps products of these from overflowing.
constexpr int64_t kLargestAttribute = INT32_MAX;

template <class T>
std::vector<T> one_for_each(std::vector<T> items, std::string_view name, size_t count) {
  if (items.size() == 1) return std::vector<T>(count, items[0]);
  if (items.size() != count) fail("expected {} for {}, found {}", counted(count, "number"), name, items.size());
  return items;
}

void check_attribute(int64_t value, std::string_view name, int64_t least) {
  if (value < least || value > kLargestAttribute)
    fail("expected numbers from {} to {} for {}, found {}", least, kLargestAttribute, name, value);
}

}  // namespace

std::string spatial_letters(size_t rank) { return std::string("DHW").substr(3 - rank); }

Exprs with_spatial(const Exprs& items, const Exprs& spatial) {
  return joined(part_of(items, 0, kFirstSpatial), spatial);
}

Exprs spatial_part(const Exprs& items) { return part_of(items, kFirstSpatial); }

Expr is_inside(const Exprs& indices, const Exprs& extents) {
  Expr inside = boolean(true);
  for (size_t axis = 0; axis < indices.size(); ++axis) inside = inside & is_within(indices[axis], extents[axis]);
  return inside;
}

Exprs spatial_sizes(OpCall& op, std::string_view name, size_t rank) {
  return one_for_each(shape_argument(op, name), name, rank);
}

std::vector<int64_t> spatial_integers(const OpCall& op, std::string_view name, size_t rank, int64_t least) {
  std::vector<int64_t> values = one_for_each(op.integers(name), name, rank);
  for (int64_t value : values) check_attribute(value, name, least);
  return values;
}

Layout::Layout(const OpCall& op, std::string_view name, const std::string& logical)
    : text_(op.text(name)), block_sizes_(logical.size(), 1) {
  auto refuse = [&] {
    fail("expected the letters of {} in any order for {}, and perhaps blocks such as 4{:c}; found {}", logical, name,
         lower_case(logical[1]), quote(text_));
  };
  std::string seen;
  const char* end = text_.data() + text_.size();
  for (const char* next = text_.data(); next != end; ++next) {
    int32_t block_size = 0;
    next = std::from_chars(next, end, block_size).ptr;
    if (next == end || seen.find(*next) != std::string::npos) refuse();
    seen += *next;
    size_t axis = logical.find(upper_case(*next));
    bool within_block = *next != upper_case(*next);
    if (axis == std::string::npos || (within_block ? block_size < 1 : block_size != 0)) refuse();
    if (within_block) block_sizes_[axis] = block_size;
    stored_.push_back({axis, within_block});
  }
  if (std::ranges::count(stored_, false, &StoredAxis::within_block) != std::ssize(logical)) refuse();
}

Exprs Layout::extents(OpCall& op, const Buffer& tensor) const {
  expect_rank(tensor, stored_.size(), "the layout " + text_);
  Exprs logical(block_sizes_.size());
  for (size_t i = 0; i < stored_.size(); ++i) {
    int64_t block_size = block_sizes_[stored_[i].logical];
    if (stored_[i].within_block) {
      op.same_extent(block_size, tensor->shape[i], str("a block of the layout {} and the tensor's extent", text_));
    } else {
      logical[stored_[i].logical] = tensor->shape[i] * block_size;
    }
  }
  return logical;
}

Expr Layout::load(const Buffer& tensor, const Exprs& logical) const {
  Exprs indices;
  for (const auto& [axis, within_block] : stored_)
    indices.push_back(binary(within_block ? Op::FloorMod : Op::FloorDiv, logical[axis], block_sizes_[axis]));
  return ir::load(tensor, indices);
}

Exprs Layout::shape(OpCall& op, const Exprs& extents) const {
  Exprs stored;
  for (const auto& [axis, within_block] : stored_) {
    Expr block_size = block_sizes_[axis];
    if (within_block) {
      op.require(eq(floor_mod(extents[axis], block_size), 0), "cannot store an extent of {0} in blocks of {1}",
                 extents[axis], block_size);
    }
    stored.push_back(within_block ? block_size : floor_div(extents[axis], block_size));
  }
  return stored;
}

Exprs Layout::point(const Exprs& stored) const {
  Exprs logical(block_sizes_.size(), 0);
  for (size_t i = 0; i < stored_.size(); ++i) {
    size_t axis = stored_[i].logical;
    logical[axis] = logical[axis] + stored[i] * (stored_[i].within_block ? 1 : block_sizes_[axis]);
  }
  return logical;
}

Buffer Layout::compute(OpCall& op, const Exprs& extents, const Formula& formula) const {
  return op.compute(shape(op, extents), [&](const Exprs& at) { return formula(point(at)); });
}

Buffer Layout::reduce(OpCall& op, Op combiner, const Exprs& extents, const Exprs& over, const Term& term) const {
  return op.reduce(combiner, shape(op, extents), over,
                   [&](const Exprs& at, const Exprs& taps) { return term(point(at), taps); });
}

Layout result_layout(const OpCall& op, std::string_view fallback, const std::string& logical) {
  return {op, op.has("out_layout") && !op.text("out_layout").empty() ? "out_layout" : fallback, logical};
}

Expr Window::positions(OpCall& op, const Expr& extent, bool overhang) const {
  Expr padded = extent + pad_before + pad_after;
  Expr count = floor_div(padded - span() + (overhang ? stride - 1 : 0), stride) + 1;
  if (overhang) count = select((count - 1) * stride < extent + pad_before, count, count - 1);
  op.require(0 <= count, "a window of {0} does not fit in an extent of {1}, padding included", span(), padded);
  return simplify(count);
}

std::vector<Window> read_windows(OpCall& op, const Exprs& taps) {
  size_t rank = taps.size();
  std::vector<int64_t> strides = spatial_integers(op, "strides", rank, 1);
  std::vector<int64_t> dilation = spatial_integers(op, "dilation", rank, 1);
  // Either the same on both sides, or every axis's start followed by every axis's end.
  size_t pads = op.sizes("padding").size() <= rank ? rank : 2 * rank;
  Exprs padding = one_for_each(op.sizes("padding"), "padding", pads);
  for (const Expr& width : padding) check_attribute(width.as_int().value_or(0), "padding", -kLargestAttribute);
  std::vector<Window> windows;
  for (size_t axis = 0; axis < rank; ++axis)
    windows.push_back({taps[axis], strides[axis], dilation[axis], padding[axis], padding[(rank + axis) % pads]});
  return windows;
}

Exprs window_sources(const std::vector<Window>& windows, const Exprs& at, const Exprs& taps) {
  Exprs sources;
  for (size_t axis = 0; axis < windows.size(); ++axis)
    sources.push_back(windows[axis].source(at[kFirstSpatial + axis], taps[axis]));
  return sources;
}

}  // namespace weft::ops
