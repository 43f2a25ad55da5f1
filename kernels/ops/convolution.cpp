// Convolutions and their transposes, in one to three dimensions and any layout.
#include "ir/simplify.h"
#include "kernels/ops/families.h"
#include "kernels/ops/nn_support.h"
#include "kernels/ops/spatial.h"

namespace weft::ops {

using namespace ir;

namespace {

// Logical order is (batch, channel, ...) for data. For weights it starts with the channels of all groups, which are
// the result's in a convolution and the data's in its transpose, and goes on with the other side's channels of one
// group.
class Convolution {
 public:
  Convolution(OpCall& op, size_t rank, const std::string& weight_letters)
      : op_(op),
        data_(op.tensor("data")),
        weight_(op.tensor("weight")),
        data_layout_(op, "data_layout", "NC" + spatial_letters(rank)),
        weight_layout_(op, "kernel_layout", weight_letters + spatial_letters(rank)),
        result_layout_(result_layout(op, "data_layout", "NC" + spatial_letters(rank))),
        data_extents_(data_layout_.extents(op, data_)),
        weight_extents_(weight_layout_.extents(op, weight_)),
        windows_(read_windows(op, spatial_part(weight_extents_))),
        groups_(spatial_integers(op, "groups", 1, 1)[0]),
        dtype_(op.dtype("out_dtype", data_->dtype)) {
    if (dtype_ != op.dtype("out_dtype", weight_->dtype)) {
      fail("expected data and weight of one dtype, or an out_dtype; found {} and {}", dtype_name(data_->dtype),
           dtype_name(weight_->dtype));
    }
    op.require(eq(floor_mod(weight_extents_[0], groups_), 0), "cannot divide {0} channels into {1} groups",
               weight_extents_[0], groups_);
  }

  Buffer forward() {
    const Expr& inputs = weight_extents_[1];
    require_channels(inputs * groups_);
    Exprs extents = {data_extents_[0], weight_extents_[0]};
    for (size_t axis = 0; axis < windows_.size(); ++axis)
      extents.push_back(windows_[axis].positions(op_, data_extents_[kFirstSpatial + axis]));
    Expr outputs = per_group(weight_extents_[0]);
    return sum(extents, inputs, spatial_part(weight_extents_),
               [&](const Exprs& at, const Expr& input, const Exprs& taps) {
                 Exprs sources = window_sources(windows_, at, taps);
                 Expr element = data_at({at[0], group_of(at[1], outputs) * inputs + input}, sources);
                 return if_then_else(is_inside(sources, spatial_part(data_extents_)), element, 0) *
                        weight_at({at[1], input}, taps);
               });
  }

  Buffer transposed() {
    require_channels(weight_extents_[0]);
    const Expr& outputs = weight_extents_[1];
    std::vector<int64_t> extra = spatial_integers(op_, "output_padding", windows_.size(), 0);
    Exprs extents = {data_extents_[0], outputs * groups_};
    Exprs turns;
    for (size_t axis = 0; axis < windows_.size(); ++axis) {
      const Window& window = windows_[axis];
      extents.push_back((data_extents_[kFirstSpatial + axis] - 1) * window.stride + window.span() + extra[axis] -
                        window.pad_before - window.pad_after);
      op_.require(0 <= extents.back(), "the padding leaves an extent of {0}", extents.back());
      turns.push_back(window.dilation == 1 ? ceil_div(window.taps, window.stride) : window.taps);
    }
    Expr inputs = per_group(weight_extents_[0]);
    return sum(extents, inputs, turns, [&](const Exprs& at, const Expr& input, const Exprs& turn) {
      Exprs taps;
      Exprs sources;
      Expr lands = boolean(true);
      for (size_t axis = 0; axis < windows_.size(); ++axis) {
        const Window& window = windows_[axis];
        Expr padded = at[kFirstSpatial + axis] + window.pad_before;
        if (window.dilation == 1) {
          // Only one tap in each stride can reach this point, so the others are never visited.
          taps.push_back(floor_mod(padded, window.stride) + turn[axis] * window.stride);
          sources.push_back(floor_div(padded, window.stride) - turn[axis]);
        } else {
          Expr start = padded - turn[axis] * window.dilation;
          taps.push_back(turn[axis]);
          sources.push_back(floor_div(start, window.stride));
          lands = lands & eq(floor_mod(start, window.stride), 0);
        }
      }
      Expr group = group_of(at[1], outputs);
      Expr channel = group * inputs + input;
      Expr output = groups_ == 1 ? at[1] : floor_mod(at[1], maximum(outputs, 1));
      return if_then_else(
          lands & is_inside(sources, spatial_part(data_extents_)) & is_inside(taps, spatial_part(weight_extents_)),
          data_at({at[0], channel}, sources) * weight_at({channel, output}, taps), 0);
    });
  }

 private:
  using Product = std::function<Expr(const Exprs& at, const Expr& input, const Exprs& taps)>;

  void require_channels(const Expr& taken) {
    op_.require(eq(data_extents_[1], taken), "the weight takes {0} channels, but the data has {1}", taken,
                data_extents_[1]);
  }

  Expr per_group(const Expr& channels) const { return simplify(floor_div(channels, groups_)); }

  Expr group_of(const Expr& channel, const Expr& members) const {
    return groups_ == 1 ? 0 : floor_div(channel, maximum(members, 1));
  }

  Expr data_at(const Exprs& leading, const Exprs& spatial) const {
    return cast(accumulator_type(dtype_), data_layout_.load(data_, with_spatial(leading, spatial)));
  }

  Expr weight_at(const Exprs& leading, const Exprs& spatial) const {
    return cast(accumulator_type(dtype_), weight_layout_.load(weight_, with_spatial(leading, spatial)));
  }

  // Sums over input channels and taps, in the order that the data is stored in.
  Buffer sum(const Exprs& extents, const Expr& inputs, const Exprs& taps, const Product& product) {
    size_t channel = data_layout_.stores_last(1) ? taps.size() : 0;
    Buffer total = result_layout_.reduce(
        op_, Op::Add, extents, inserted(taps, channel, inputs),
        [&](const Exprs& at, const Exprs& over) { return product(at, over[channel], removed(over, channel)); });
    return op_.convert(total, dtype_);
  }

  OpCall& op_;
  Buffer data_;
  Buffer weight_;
  Layout data_layout_;
  Layout weight_layout_;
  Layout result_layout_;
  Exprs data_extents_;
  Exprs weight_extents_;
  std::vector<Window> windows_;
  int64_t groups_;
  DType dtype_;
};

}  // namespace

void define_convolution(const Family& family) {
  for (size_t rank : {1, 2, 3}) {
    auto signature = [&](std::string_view more, std::string_view weight_letters) {
      return str(
          "data, weight, strides=1, padding=0, {0}dilation=1, groups=1, data_layout='NC{2}', kernel_layout='{1}{2}', "
          "out_layout=None, out_dtype=None",
          more, weight_letters, spatial_letters(rank));
    };
    family.add(str("nn.conv{}d", rank), signature("", "OI"),
               [=](OpCall& op) { return Convolution(op, rank, "OI").forward(); });
    family.add(str("nn.conv{}d_transpose", rank), signature("output_padding=0, ", "IO"),
               [=](OpCall& op) { return Convolution(op, rank, "IO").transposed(); });
  }
}

}  // namespace weft::ops
