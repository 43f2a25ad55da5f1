// Operators that combine the elements along some axes.
#include <algorithm>

#include "ir/print_loops.h"
#include "kernels/ops/families.h"
#include "kernels/ops/indices.h"
#include "kernels/ops/merge_sort.h"
#include "kernels/ops/rows.h"
#include "kernels/ops/scalar_functions.h"
#include "kernels/ops/scan.h"

namespace weft::ops {

using namespace ir;

namespace {

// A tensor seen as the points of a result, each with the elements that are combined into it.
class Reduction {
 public:
  Reduction(OpCall& op, Buffer x, const std::vector<size_t>& axes, const std::function<bool(size_t)>& keeps_axis)
      : op_(op), x_(std::move(x)), along_one_axis_(axes.size() <= 1), rows_(x_->shape, axes, keeps_axis) {}

  /// From the arguments x, axis and keepdims.
  explicit Reduction(OpCall& op)
      : Reduction(op, op.tensor("x"), op.axes("axis", op.tensor("x")->shape.size()),
                  [&](size_t) { return op.flag("keepdims"); }) {}

  Buffer combine(Op combiner) const { return op_.convert(totals(combiner), x_->dtype); }

  Buffer mean() const { return op_.convert(means(), x_->dtype); }

  Buffer variance(bool root) const {
    Buffer variances = rows_.variance(op_, x_, means());
    return result([&](const Exprs& at) { return root ? math("sqrt", {load(variances, at)}) : load(variances, at); });
  }

  // Two plain reductions, which any schedule may reorder: the extreme, and then the first place where it stands.
  Buffer position_of(Op extreme) const {
    require_elements();
    Buffer best = totals(extreme);
    return op_.reduce(Op::Min, rows_.shape(), rows_.extents(), [&](const Exprs& at, const Exprs& over) {
      Expr value = cast(best->dtype, element(at, over));
      return select(eq(value, load(best, at)) | is_nan(value), flatten_index(over, rows_.extents()), rows_.length());
    });
  }

  // The lower of the two middle elements, as in PyTorch. Along one axis its position comes too.
  Results median() const {
    require_elements();
    auto nth = [&](const Exprs& at, const Expr& position) {
      return element(at, unflatten_index(position, rows_.extents()));
    };
    Buffer keys = op_.compute(joined(rows_.shape(), {rows_.length()}),
                              [&](const Exprs& at) { return sort_key(nth(at, at.back())); });
    Buffer order = sorted_positions(op_, keys, rows_.length());
    auto ranked = [&](const Exprs& at, const Expr& rank) {
      return clamped(load(order, joined(at, {rank})), rows_.length());
    };
    Buffer positions = op_.compute(rows_.shape(), [&](const Exprs& at) {
      Expr last = ranked(at, rows_.length() - 1);
      return select(is_nan(nth(at, last)), last, ranked(at, floor_div(rows_.length() - 1, 2)));
    });
    Buffer values = result([&](const Exprs& at) { return nth(at, clamped(load(positions, at), rows_.length())); });
    return op_.has("axis") && along_one_axis_ ? Results({values, positions}) : Results(values);
  }

 private:
  Expr element(const Exprs& at, const Exprs& over) const { return load(x_, rows_.point(at, over)); }

  void require_elements() const { op_.require(0 < rows_.length(), "expected at least one element to choose from"); }

  Buffer totals(Op combiner) const {
    return rows_.reduce(op_, combiner, [&](const Exprs& at) { return load(x_, at); });
  }

  Buffer means() const {
    return rows_.mean(op_, [&](const Exprs& at) { return load(x_, at); });
  }

  Buffer result(const Formula& formula) const {
    return op_.compute(rows_.shape(), [&](const Exprs& at) { return cast(x_->dtype, formula(at)); });
  }

  OpCall& op_;
  Buffer x_;
  bool along_one_axis_;
  Rows rows_;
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
