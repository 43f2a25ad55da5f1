// Pooling in one to three dimensions and any layout, and the operators that pad and rearrange images.
#include <algorithm>

#include "ir/print_loops.h"
#include "ir/simplify.h"
#include "kernels/ops/families.h"
#include "kernels/ops/nn_support.h"
#include "kernels/ops/rows.h"
#include "kernels/ops/spatial.h"

namespace weft::ops {

using namespace ir;

namespace {

// Points and extents are logical: (batch, channel, ...).
class Pooling {
 public:
  Pooling(OpCall& op, size_t rank)
      : op_(op),
        data_(op.tensor("data")),
        layout_(op, "layout", "NC" + spatial_letters(rank)),
        result_layout_(result_layout(op, "layout", "NC" + spatial_letters(rank))),
        extents_(layout_.extents(op, data_)),
        spatial_(spatial_part(extents_)) {}

  Buffer largest() {
    Expr lowest = constant(data_->dtype, lowest_value(data_->dtype));
    return op_.convert(slide(Op::Max, read_pool_windows(), lowest), data_->dtype);
  }

  Buffer average() {
    std::vector<Window> windows = read_pool_windows();
    bool with_padding = op_.flag("count_include_pad");
    return divide(slide(Op::Add, windows, integer(data_->dtype, 0)), [&](size_t axis, const Expr& position) {
      const Window& window = windows[axis];
      Expr start = window.source(position, 0);
      Expr skipped = with_padding ? 0 : maximum(ceil_div(-start, window.dilation), 0);
      Expr end = spatial_[axis] + (with_padding ? window.pad_after : 0);
      return maximum(minimum(ceil_div(end - start, window.dilation), window.taps) - skipped, 1);
    });
  }

  Buffer adaptive_average() {
    if (!op_.has("output_size"))
      return result_layout_.compute(op_, extents_, [&](const Exprs& at) { return layout_.load(data_, at); });
    std::vector<int64_t> bins = spatial_integers(op_, "output_size", spatial_.size(), 1);
    auto first = [&](size_t axis, const Expr& bin) { return floor_div(bin * spatial_[axis], bins[axis]); };
    auto is_even = [&](size_t axis) { return provably_equal(floor_mod(spatial_[axis], bins[axis]), 0); };
    auto length = [&](size_t axis, const Expr& bin) {
      return is_even(axis) ? first(axis, 1) : ceil_div((bin + 1) * spatial_[axis], bins[axis]) - first(axis, bin);
    };
    // Uneven bins overlap their neighbours, and none is longer than the first by more than one.
    Exprs longest;
    for (size_t axis = 0; axis < bins.size(); ++axis) longest.push_back(length(axis, 0) + (is_even(axis) ? 0 : 1));
    Exprs extents = with_spatial(extents_, Exprs(bins.begin(), bins.end()));
    Buffer total = result_layout_.reduce(op_, Op::Add, extents, longest, [&](const Exprs& at, const Exprs& taps) {
      Exprs sources;
      Expr in_bin = boolean(true);
      for (size_t axis = 0; axis < bins.size(); ++axis) {
        sources.push_back(first(axis, at[kFirstSpatial + axis]) + taps[axis]);
        in_bin = in_bin & (taps[axis] < length(axis, at[kFirstSpatial + axis]));
      }
      return if_then_else(in_bin & is_inside(sources, spatial_), layout_.load(data_, with_spatial(at, sources)), 0);
    });
    return divide(total, length);
  }

 private:
  std::vector<Window> read_pool_windows() {
    std::vector<int64_t> taps = spatial_integers(op_, "pool_size", spatial_.size(), 1);
    return read_windows(op_, Exprs(taps.begin(), taps.end()));
  }

  Buffer slide(Op combiner, const std::vector<Window>& windows, const Expr& padding) {
    Exprs positions;
    Exprs over;
    for (size_t axis = 0; axis < windows.size(); ++axis) {
      positions.push_back(windows[axis].positions(op_, spatial_[axis], op_.flag("ceil_mode")));
      over.push_back(windows[axis].taps);
    }
    Exprs extents = with_spatial(extents_, positions);
    return result_layout_.reduce(op_, combiner, extents, over, [&](const Exprs& at, const Exprs& taps) {
      Exprs sources = window_sources(windows, at, taps);
      return if_then_else(is_inside(sources, spatial_), layout_.load(data_, with_spatial(at, sources)), padding);
    });
  }

  // `length` says how many elements were summed along a spatial axis, at a position on it.
  Buffer divide(const Buffer& total, const std::function<Expr(size_t axis, const Expr& position)>& length) {
    return op_.compute(total->shape, [&](const Exprs& stored) {
      Exprs position = spatial_part(result_layout_.point(stored));
      Expr count = 1;
      for (size_t axis = 0; axis < position.size(); ++axis) count = count * length(axis, position[axis]);
      return cast(data_->dtype, ops::average(load(total, stored), count));
    });
  }

  OpCall& op_;
  Buffer data_;
  Layout layout_;
  Layout result_layout_;
  Exprs extents_;
  Exprs spatial_;
};

// Where an index that may lie in the padding reads from.
Expr padded_source(const std::string& mode, const Expr& index, const Expr& extent) {
  if (mode == "replicate") return clamped(index, extent);
  if (mode == "circular") return floor_mod(index, maximum(extent, 1));
  if (mode == "reflect") return minimum(maximum(index, -index), 2 * (extent - 1) - index);
  return index;
}

Results pad(OpCall& op) {
  Buffer x = op.tensor("data");
  // Older releases take the value before the mode.
  bool value_first = !op.argument("pad_mode").as<std::string>();
  std::string_view mode_name = value_first ? "pad_value" : "pad_mode";
  std::string mode = op.argument(mode_name).as<std::string>()
                         ? one_of(op, mode_name, {"constant", "reflect", "replicate", "circular"})
                         : "constant";
  std::string_view value_name = value_first ? "pad_mode" : "pad_value";
  Expr value = op.has(value_name) ? op.scalar(value_name, x->dtype) : integer(x->dtype, 0);
  Exprs widths = op.sizes("pad_width");
  if (widths.size() != 2 * x->shape.size())
    fail("expected two numbers in pad_width for each axis of {}, found {}", type_text(x), widths.size());
  Exprs shape;
  for (size_t axis = 0; axis < x->shape.size(); ++axis) {
    const Expr& extent = x->shape[axis];
    Expr widest = maximum(widths[2 * axis], widths[2 * axis + 1]);
    shape.push_back(widths[2 * axis] + extent + widths[2 * axis + 1]);
    op.require(0 <= shape.back(), "the padding leaves an extent of {0}", shape.back());
    if (mode != "constant") {
      op.require((widest <= 0) | ((mode == "reflect" ? widest : 0) < extent),
                 str("an extent of {{0}} is too short for {} padding of {{1}}", mode), extent, widest);
    }
  }
  return op.compute(shape, [&](Exprs at) {
    for (size_t axis = 0; axis < at.size(); ++axis) {
      if (!widths[2 * axis].is(0) || !widths[2 * axis + 1].is(0))
        at[axis] = padded_source(mode, at[axis] - widths[2 * axis], x->shape[axis]);
    }
    return if_then_else(is_inside(at, x->shape), load(x, at), value);
  });
}

Results pixel_shuffle(OpCall& op) {
  Buffer x = op.tensor("data");
  if (x->shape.size() < 3) fail("expected (..., channel, height, width) for data, found {}", type_text(x));
  int64_t factor = spatial_integers(op, "upscale_factor", 1, 1)[0];
  size_t channel = x->shape.size() - 3;
  op.require(eq(floor_mod(x->shape[channel], factor * factor), 0), "expected a multiple of {0} channels, found {1}",
             factor * factor, x->shape[channel]);
  Exprs shape = x->shape;
  shape[channel] = floor_div(shape[channel], factor * factor);
  for (size_t axis : {channel + 1, channel + 2}) shape[axis] = shape[axis] * factor;
  return op.compute(shape, [&](Exprs at) {
    for (size_t axis : {channel + 1, channel + 2}) {
      at[channel] = at[channel] * factor + floor_mod(at[axis], factor);
      at[axis] = floor_div(at[axis], factor);
    }
    return load(x, at);
  });
}

Results batch_flatten(OpCall& op) {
  Buffer x = op.tensor("data");
  if (x->shape.size() < 2) fail("expected a tensor of rank 2 or more, found {}", type_text(x));
  return reshaped(op, x, {x->shape[0], product(part_of(x->shape, 1))});
}

}  // namespace

void define_pooling(const Family& family) {
  for (size_t rank : {1, 2, 3}) {
    std::string layouts = str("layout='NC{}', out_layout=None", spatial_letters(rank));
    auto signature = [&](bool counts_padding) {
      return str("data, pool_size=1, strides=1, padding=0, dilation=1, ceil_mode=False, count_include_pad={}, {}",
                 counts_padding ? "True" : "False", layouts);
    };
    family.add(str("nn.max_pool{}d", rank), signature(false), [=](OpCall& op) { return Pooling(op, rank).largest(); });
    // TVM's default does differ by rank.
    family.add(str("nn.avg_pool{}d", rank), signature(rank != 2),
               [=](OpCall& op) { return Pooling(op, rank).average(); });
    family.add(str("nn.adaptive_avg_pool{}d", rank), "data, output_size=None, " + layouts,
               [=](OpCall& op) { return Pooling(op, rank).adaptive_average(); });
  }
  family.add("nn.pad", "data, pad_width, pad_mode='constant', pad_value=0.0", pad);
  family.table["nn.pad"].printed_signature = "data, pad_value, pad_width, pad_mode='constant'";
  family.add("nn.pixel_shuffle", "data, upscale_factor", pixel_shuffle);
  family.add("nn.batch_flatten", "data", batch_flatten);
}

}  // namespace weft::ops
