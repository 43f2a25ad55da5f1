#include "kernels/ops/rows.h"

namespace weft::ops {

using namespace ir;

Rows::Rows(const Exprs& whole, std::vector<size_t> along, const std::function<bool(size_t)>& keeps_axis)
    : along_(std::move(along)) {
  for (size_t axis = 0; axis < whole.size(); ++axis) {
    Exprs& side = has(along_, axis) ? extents_ : shape_;
    places_.push_back(side.size());
    side.push_back(whole[axis]);
    if (has(along_, axis) && keeps_axis && keeps_axis(axis)) shape_.emplace_back(1);
  }
  if (extents_.empty()) extents_ = {1};
}

Exprs Rows::point(const Exprs& row, const Exprs& over) const {
  Exprs indices;
  for (size_t axis = 0; axis < places_.size(); ++axis)
    indices.push_back((has(along_, axis) ? over : row)[places_[axis]]);
  return indices;
}

Exprs Rows::row_of(const Exprs& point) const {
  Exprs row(shape_.size(), 0);
  for (size_t axis = 0; axis < places_.size(); ++axis) {
    if (!has(along_, axis)) row[places_[axis]] = point[axis];
  }
  return row;
}

Buffer Rows::reduce(OpCall& op, Op combiner, const Formula& element) const {
  return op.reduce(combiner, shape_, extents_,
                   [&](const Exprs& row, const Exprs& over) { return element(point(row, over)); });
}

Buffer Rows::mean(OpCall& op, const Formula& element) const {
  Buffer sums = reduce(op, Op::Add, element);
  return op.compute(shape_, [&](const Exprs& row) { return average(load(sums, row), length()); });
}

Buffer Rows::variance(OpCall& op, const Buffer& x, const Buffer& means) const {
  return mean(op, [&](const Exprs& at) {
    Expr deviation = cast(means->dtype, load(x, at)) - load(means, row_of(at));
    return deviation * deviation;
  });
}

Expr average(const Expr& sum, const Expr& count) {
  // The count need not fit a narrow integer.
  DType wide = is_float(sum->dtype) || sum->dtype == DType::UInt64 ? sum->dtype : DType::Int64;
  return cast(sum->dtype, cast(wide, sum) / cast(wide, count));
}

}  // namespace weft::ops
