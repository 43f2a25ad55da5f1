// Resampling of images and volumes. A coordinate counts pixels, and is whole at a pixel's centre.
#include <algorithm>

#include "ir/print_loops.h"
#include "ir/simplify.h"
#include "kernels/ops/families.h"
#include "kernels/ops/nn_support.h"
#include "kernels/ops/spatial.h"

namespace weft::ops {

using namespace ir;

namespace {

/// A pixel along one axis, and its share in a sample. The only tap of its axis has no weight.
struct Tap {
  Expr index;
  Expr weight;
};
using Taps = std::vector<Tap>;

/// The index of the pixel that stands for a whole coordinate, which may lie outside the image.
using Boundary = std::function<Expr(const Expr& coordinate)>;

Expr to_index(const Expr& whole) { return cast(DType::Int64, whole); }

Taps linear_taps(const Expr& coordinate, const Boundary& boundary) {
  Expr below = math("floor", {coordinate});
  Expr fraction = coordinate - below;
  return {{boundary(below), 1 - fraction}, {boundary(below + 1), fraction}};
}

// Keys' cubic convolution, whose kernel has the slope `alpha` at a distance of 1.
Taps cubic_taps(const Expr& coordinate, const Boundary& boundary, const Expr& alpha) {
  Expr below = math("floor", {coordinate});
  Expr fraction = coordinate - below;
  auto near = [&](const Expr& gap) { return ((alpha + 2) * gap - (alpha + 3)) * gap * gap + 1; };
  auto far = [&](const Expr& gap) { return alpha * (((gap - 5) * gap + 8) * gap - 4); };
  return {{boundary(below - 1), far(1 + fraction)},
          {boundary(below), near(fraction)},
          {boundary(below + 1), near(1 - fraction)},
          {boundary(below + 2), far(2 - fraction)}};
}

// The argument "data", sampled between its pixels.
class Image {
 public:
  Image(OpCall& op, size_t rank)
      : data(op.tensor("data")),
        layout(op, "layout", "NC" + spatial_letters(rank)),
        extents(layout.extents(op, data)),
        spatial(spatial_part(extents)) {}

  // `pixel` holds the batch, the channel and the indices chosen so far. Pixels outside the image are 0.
  Expr sample(const std::vector<Taps>& taps, const Exprs& pixel) const {
    if (pixel.size() == extents.size())
      return if_then_else(is_inside(spatial_part(pixel), spatial), layout.load(data, pixel), 0);
    Expr total;
    for (const Tap& tap : taps[pixel.size() - kFirstSpatial]) {
      Expr part = sample(taps, joined(pixel, {tap.index}));
      if (tap.weight) part = cast(tap.weight->dtype, part) * tap.weight;
      total = total ? total + part : part;
    }
    return total;
  }

  DType blending_type() const { return data->dtype == DType::Float64 ? DType::Float64 : DType::Float32; }

  const Buffer data;
  const Layout layout;
  const Exprs extents;
  const Exprs spatial;
};

class Resize {
 public:
  Resize(OpCall& op, size_t rank)
      : op_(op),
        image_(op, rank),
        sizes_(spatial_sizes(op, "size", rank)),
        method_(one_of(op, "method", {"nearest_neighbor", "linear", "cubic"})),
        mode_(one_of(op, "coordinate_transformation_mode",
                     {"half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn",
                      "tf_crop_and_resize"})),
        // Which pixel is nearest depends on how the coordinate was rounded, so that is always done as TVM does it.
        dtype_(method_ == "nearest_neighbor" ? DType::Float32 : image_.blending_type()) {}

  Buffer run() {
    for (size_t axis = 0; axis < sizes_.size(); ++axis) {
      op_.require((1 <= image_.spatial[axis]) | eq(sizes_[axis], 0), "cannot resize an extent of 0 to {0}",
                  sizes_[axis]);
    }
    DType result_dtype = op_.dtype("out_dtype", image_.data->dtype);
    return image_.layout.compute(op_, with_spatial(image_.extents, sizes_), [&](const Exprs& at) {
      std::vector<Taps> taps;
      Expr inside = boolean(true);
      for (size_t axis = 0; axis < sizes_.size(); ++axis) {
        taps.push_back(taps_for(axis, at[kFirstSpatial + axis]));
        Expr source = coordinate(axis, at[kFirstSpatial + axis]);
        inside = inside & (0 <= source) & (source <= number(image_.spatial[axis] - 1));
      }
      Expr value = cast(result_dtype, image_.sample(taps, {at[0], at[1]}));
      if (mode_ != "tf_crop_and_resize") return value;
      return select(inside, value, op_.scalar("extrapolation_value", result_dtype));
    });
  }

 private:
  Expr number(const Expr& index) const { return cast(dtype_, index); }

  // The start and end of the region of interest, as fractions of the axis.
  std::pair<Expr, Expr> region(size_t axis) const {
    size_t rank = sizes_.size();
    Exprs bounds = op_.has("roi") ? op_.scalars("roi", dtype_) : Exprs{number(0)};
    if (bounds.size() == 1) return {bounds[0], bounds[0]};
    if (bounds.size() != 2 * rank) fail("expected {} numbers for roi, found {}", 2 * rank, bounds.size());
    // For volumes, TVM reads the width's bounds first.
    size_t place = rank == 3 ? rank - 1 - axis : axis;
    return {bounds[place], bounds[rank + place]};
  }

  Expr coordinate(size_t axis, const Expr& position) const {
    const Expr& size = sizes_[axis];
    Expr half = real(dtype_, 0.5);
    Expr scale = number(image_.spatial[axis]) / number(size);
    Expr last = number(image_.spatial[axis] - 1);
    Expr steps = number(maximum(size - 1, 1));
    if (mode_ == "asymmetric") return scale * number(position);
    if (mode_ == "align_corners") return last / steps * number(position);
    if (mode_ == "tf_crop_and_resize") {
      auto [start, end] = region(axis);
      return select(1 < size, start * last + number(position) * (end - start) * last / steps,
                    half * (start + end) * last);
    }
    Expr from_edge = (number(position) + half) * scale;
    // The maximum changes no value. It keeps a fused multiply-add from moving a tie between two pixels.
    if (method_ == "nearest_neighbor") from_edge = maximum(from_edge, 0);
    if (mode_ == "tf_half_pixel_for_nn") return from_edge;
    return mode_ == "half_pixel" ? from_edge - half : select(1 < size, from_edge - half, 0);
  }

  Expr nearest(size_t axis, const Expr& position) const {
    std::string rounding =
        one_of(op_, "rounding_method", {"round", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil", ""});
    if (rounding.empty()) rounding = mode_ == "align_corners" ? "round" : "floor";
    if (rounding == "floor" && mode_ == "asymmetric") {
      // Enlarging by a whole factor is common, and needs no floating point.
      for (int64_t factor = 1; factor <= kLargestWholeFactor; ++factor) {
        if (provably_equal(image_.spatial[axis] * factor, sizes_[axis])) return floor_div(position, factor);
      }
    }
    Expr source = coordinate(axis, position);
    if (rounding == "round") return to_index(math("roundeven", {source}));
    // A coordinate that should be whole may have been rounded to just beside it.
    Expr slack = real(dtype_, rounding.starts_with("round") ? 0.5 : 1e-5);
    bool upward = rounding == "ceil" || rounding == "round_prefer_floor";
    return to_index(upward ? math("ceil", {source - slack}) : math("floor", {source + slack}));
  }

  Taps taps_for(size_t axis, const Expr& position) const {
    const Expr& extent = image_.spatial[axis];
    if (method_ == "nearest_neighbor") return {{clamped(nearest(axis, position), extent)}};
    Expr source = coordinate(axis, position);
    auto at_edge = [&](const Expr& whole) { return clamped(to_index(whole), extent); };
    if (method_ == "linear") return linear_taps(source, at_edge);
    Expr alpha = op_.scalar("cubic_alpha", dtype_);
    if (!op_.flag("cubic_exclude")) return cubic_taps(source, at_edge, alpha);
    Taps taps = cubic_taps(source, to_index, alpha);
    Expr kept = number(0);
    for (const Tap& tap : taps) kept = kept + select(is_within(tap.index, extent), tap.weight, 0);
    for (Tap& tap : taps) tap.weight = tap.weight / kept;
    return taps;
  }

  static constexpr int64_t kLargestWholeFactor = 32;

  OpCall& op_;
  Image image_;
  Exprs sizes_;
  std::string method_;
  std::string mode_;
  DType dtype_;
};

// Grids run from -1 to 1. Those are the centres of the outer pixels with "align_corners", and else their outer edges.
struct GridScale {
  GridScale(const OpCall& op, const Expr& extent, DType dtype)
      : start(real(dtype, op.flag("align_corners") ? 0 : -0.5)),
        span(cast(dtype, op.flag("align_corners") ? extent - 1 : extent)) {}

  Expr to_coordinate(const Expr& grid) const { return start + (grid + 1) * span / 2; }
  Expr to_grid(const Expr& coordinate) const { return select(0 < span, (coordinate - start) * 2 / span - 1, 0); }

  // Mirrors a coordinate at the grid's ends until it lies between them.
  Expr reflected(const Expr& coordinate) const {
    Expr gap = unary(Op::Abs, coordinate - start);
    Expr phase = gap - math("floor", {gap / (2 * span)}) * (2 * span);
    return start + select(0 < span, minimum(phase, 2 * span - phase), 0);
  }

  Expr start;
  Expr span;
};

Results grid_sample(OpCall& op) {
  Buffer grid = float_tensor(op, "grid");
  if (grid->shape.size() != 4 && grid->shape.size() != 5)
    fail("expected (batch, 2, height, width) or (batch, 3, depth, height, width) for grid, found {}", type_text(grid));
  size_t rank = grid->shape.size() - kFirstSpatial;
  Image image(op, rank);
  Exprs sizes = spatial_part(grid->shape);
  shaped_tensor(op, "grid", with_spatial({image.extents[0], static_cast<int64_t>(rank)}, sizes));
  std::string method = one_of(op, "method", {"bilinear", "nearest", "bicubic"});
  std::string padding = one_of(op, "padding_mode", {"zeros", "border", "reflection"});
  DType dtype = image.blending_type();

  auto confined = [&](size_t axis, const Expr& coordinate) {
    const Expr& extent = image.spatial[axis];
    if (padding == "zeros") return coordinate;
    return clamped(padding == "border" ? coordinate : GridScale(op, extent, dtype).reflected(coordinate),
                   cast(dtype, extent));
  };
  // Every channel and every tap reads these.
  std::vector<Buffer> coordinates;
  for (size_t axis = 0; axis < rank; ++axis) {
    coordinates.push_back(op.compute(with_spatial({image.extents[0], 1}, sizes), [&](Exprs at) {
      at[1] = static_cast<int64_t>(rank - 1 - axis);
      Expr coordinate = GridScale(op, image.spatial[axis], dtype).to_coordinate(cast(dtype, load(grid, at)));
      return method == "bicubic" ? coordinate : confined(axis, coordinate);
    }));
  }
  auto taps_for = [&](size_t axis, const Expr& source) -> Taps {
    if (method == "nearest") return {{to_index(math("roundeven", {source}))}};
    if (method == "bilinear") return linear_taps(source, to_index);
    auto each_confined = [&](const Expr& whole) { return to_index(confined(axis, whole)); };
    return cubic_taps(source, each_confined, real(dtype, -0.75));
  };
  return image.layout.compute(op, with_spatial(image.extents, sizes), [&](const Exprs& at) {
    std::vector<Taps> taps;
    for (size_t axis = 0; axis < rank; ++axis) taps.push_back(taps_for(axis, broadcast_load(coordinates[axis], at)));
    return cast(image.data->dtype, image.sample(taps, {at[0], at[1]}));
  });
}

Results affine_grid(OpCall& op) {
  Buffer matrices = float_tensor(op, "data");
  if (matrices->shape.size() != 3)
    fail("expected (batch, 2, 3) or (batch, 3, 4) for data, found {}", type_text(matrices));
  Exprs sizes = spatial_sizes(op, "size", op.sizes("size").size() > 2 ? 3 : 2);
  int64_t rank = std::ssize(sizes);
  shaped_tensor(op, "data", {matrices->shape[0], rank, rank + 1});
  DType dtype = accumulator_type(matrices->dtype);
  return op.compute(with_spatial(matrices->shape, sizes), [&](const Exprs& at) {
    Expr value = load_wide(matrices, {at[0], at[1], rank});
    for (int64_t axis = 0; axis < rank; ++axis) {
      Expr place = GridScale(op, sizes[axis], dtype).to_grid(cast(dtype, at[kFirstSpatial + axis]));
      value = value + load_wide(matrices, {at[0], at[1], rank - 1 - axis}) * place;
    }
    return cast(matrices->dtype, value);
  });
}

}  // namespace

void define_image(const Family& family) {
  for (size_t rank : {2, 3}) {
    family.add(str("image.resize{}d", rank),
               str("data, size, roi=None, layout='NC{}', method='linear', coordinate_transformation_mode='half_pixel', "
                   "rounding_method='{}', cubic_alpha=-0.75, cubic_exclude=0, extrapolation_value=0.0, out_dtype=None",
                   spatial_letters(rank), rank == 2 ? "round" : ""),
               [=](OpCall& op) { return Resize(op, rank).run(); });
  }
  family.add("image.grid_sample",
             "data, grid, method='bilinear', layout='NCHW', padding_mode='zeros', align_corners=False", grid_sample);
  family.add("image.affine_grid", "data, size, align_corners=True", affine_grid);
}

}  // namespace weft::ops
