// Operators that combine the elements along some axes.
#include <algorithm>

#include "ir/print_loops.h"
#include "kernels/ops/families.h"
#include "kernels/ops/indices.h"
#include "kernels/ops/merge_sort.h"
#include "kernels/ops/scalar_functions.h"
#include "kernels/ops/scan.h"

namespace weft::ops {

using namespace ir;

namespace {

// A tensor seen as the points of a result, each with the elements that are combined into it.
class Reduction {
 public:
  Reduction(OpCall& op, Buffer x, std::vector<size_t> axes, const std::function<bool(size_t)>& keeps_axis)
      : op_(op), x_(std::move(x)), axes_(std::move(axes)) {
    for (size_t axis = 0; axis < x_->shape.size(); ++axis) {
      bool reduced = has(axes_, axis);
      sources_.push_back(reduced ? extents_.size() : shape_.size());
      if (reduced) extents_.push_back(x_->shape[axis]);
      if (!reduced || keeps_axis(axis)) shape_.push_back(reduced ? 1 : x_->shape[axis]);
    }
    if (extents_.empty()) extents_ = {1};
  }

  /// From the arguments x, axis and keepdims.
  explicit Reduction(OpCall& op)
      : Reduction(op, op.tensor("x"), op.axes("axis", op.tensor("x")->shape.size()),
                  [&](size_t) { return op.flag("keepdims"); }) {}

  Buffer combine(Op combiner) const { return op_.convert(totals(combiner), x_->dtype); }

  Buffer mean() const {
    Buffer sums = totals(Op::Add);
    return result([&](const Exprs& at) { return average(load(sums, at)); });
  }

  // In two passes, since the mean of squares less the square of the mean cancels.
  Buffer variance(bool root) const {
    Buffer sums = totals(Op::Add);
    Buffer means = op_.compute(shape_, [&](const Exprs& at) { return average(load(sums, at)); });
    Buffer squares = op_.reduce(Op::Add, shape_, extents_, [&](const Exprs& at, const Exprs& over) {
      Expr deviation = cast(means->dtype, element(at, over)) - load(means, at);
      return deviation * deviation;
    });
    return result([&](const Exprs& at) {
      Expr value = average(load(squares, at));
      return root ? math("sqrt", {value}) : value;
    });
  }

  // Two plain reductions, which any schedule may reorder: the extreme, and then the first place where it stands.
  Buffer position_of(Op extreme) const {
    require_elements();
    Buffer best = totals(extreme);
    return op_.reduce(Op::Min, shape_, extents_, [&](const Exprs& at, const Exprs& over) {
      Expr value = cast(best->dtype, element(at, over));
      return select(eq(value, load(best, at)) | is_nan(value), flatten_index(over, extents_), count());
    });
  }

  // The lower of the two middle elements, as in PyTorch. Along one axis its position comes too.
  Results median() const {
    require_elements();
    auto nth = [&](const Exprs& at, const Expr& position) { return element(at, unflatten_index(position, extents_)); };
    Buffer keys = op_.compute(joined(shape_, {count()}), [&](const Exprs& at) { return sort_key(nth(at, at.back())); });
    Buffer order = sorted_positions(op_, keys, count());
    auto ranked = [&](const Exprs& at, const Expr& rank) { return clamped(load(order, joined(at, {rank})), count()); };
    Buffer positions = op_.compute(shape_, [&](const Exprs& at) {
      Expr last = ranked(at, count() - 1);
      return select(is_nan(nth(at, last)), last, ranked(at, floor_div(count() - 1, 2)));
    });
    Buffer values = result([&](const Exprs& at) { return nth(at, clamped(load(positions, at), count())); });
    return op_.has("axis") && axes_.size() <= 1 ? Results({values, positions}) : Results(values);
  }

 private:
  Expr element(const Exprs& at, const Exprs& over) const {
    Exprs indices;
    for (size_t axis = 0; axis < sources_.size(); ++axis)
      indices.push_back((has(axes_, axis) ? over : at)[sources_[axis]]);
    return load(x_, indices);
  }

  Expr count() const { return product(extents_); }

  void require_elements() const { op_.require(0 < count(), "expected at least one element to choose from"); }

  Buffer totals(Op combiner) const {
    return op_.reduce(combiner, shape_, extents_,
                      [&](const Exprs& at, const Exprs& over) { return element(at, over); });
  }

  Expr average(const Expr& sum) const {
    // The count need not fit a narrow integer.
    DType wide = is_float(sum->dtype) || sum->dtype == DType::UInt64 ? sum->dtype : DType::Int64;
    return cast(sum->dtype, cast(wide, sum) / cast(wide, count()));
  }

  Buffer result(const Formula& formula) const {
    return op_.compute(shape_, [&](const Exprs& at) { return cast(x_->dtype, formula(at)); });
  }

  OpCall& op_;
  Buffer x_;
  std::vector<size_t> axes_;
  /// For each axis of x, its place in `extents_` if it is reduced, or else in `shape_`.
  std::vector<size_t> sources_;
  Exprs shape_;
  Exprs extents_;
};

// Undoes a broadcast from `shape`.
Buffer collapse_sum(OpCall& op, const Exprs& shape) {
  Buffer x = op.tensor("data");
  if (shape.size() > x->shape.size()) fail("cannot collapse {} to rank {}", type_text(x), shape.size());
  size_t dropped = x->shape.size() - shape.size();
  std::vector<size_t> axes;
  for (size_t axis = 0; axis < x->shape.size(); ++axis) {
    if (axis < dropped || shape[axis - dropped].is(1)) {
      axes.push_back(axis);
    } else {
      op.same_extent(x->shape[axis], shape[axis - dropped], "an extent and the one other than 1 that it collapses to");
    }
  }
  return Reduction(op, x, axes, [&](size_t axis) { return axis >= dropped; }).combine(Op::Add);
}

Buffer running_total(OpCall& op, Op combiner) {
  Buffer x = op.tensor("data");
  x = op.convert(op.has("axis") ? x : flattened(op, x), op.dtype("dtype", x->dtype));
  size_t axis = op.has("axis") ? op.axis("axis", x->shape.size()) : 0;
  return scan(op, x, axis, combiner, op.has("exclusive") && op.flag("exclusive"));
}

}  // namespace

void define_reductions(const Family& family) {
  const std::string signature = "x, axis=None, keepdims=False";
  for (const auto& entry :
       {std::pair("sum", Op::Add), std::pair("prod", Op::Mul), std::pair("max", Op::Max), std::pair("min", Op::Min)}) {
    family.add(entry.first, signature,
               [combiner = entry.second](OpCall& op) { return Reduction(op).combine(combiner); });
  }
  family.add("mean", signature, [](OpCall& op) { return Reduction(op).mean(); });
  family.add("variance", signature, [](OpCall& op) { return Reduction(op).variance(false); });
  family.add("std", signature, [](OpCall& op) { return Reduction(op).variance(true); });
  family.add("median", signature, [](OpCall& op) { return Reduction(op).median(); });
  family.add("argmax", signature, [](OpCall& op) { return Reduction(op).position_of(Op::Max); });
  family.add("argmin", signature, [](OpCall& op) { return Reduction(op).position_of(Op::Min); });
  family.add("collapse_sum_to", "data, shape", [](OpCall& op) { return collapse_sum(op, op.sizes("shape")); });
  family.add("collapse_sum_like", "data, collapse_target",
             [](OpCall& op) { return collapse_sum(op, op.tensor("collapse_target")->shape); });
  const std::string scan_signature = "data, axis=None, dtype=None, exclusive=False";
  family.add("cumsum", scan_signature, [](OpCall& op) { return running_total(op, Op::Add); });
  family.add("cumprod", scan_signature, [](OpCall& op) { return running_total(op, Op::Mul); });
}

}  // namespace weft::ops
