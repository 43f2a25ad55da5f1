// What reductions, softmax and the normalisations have in common.
#pragma once

#include "kernels/ops/operator.h"

namespace weft::ops {

/// A shape seen as rows, each of which runs along some of its axes.
class Rows {
 public:
  /// An axis of `along` for which `keeps_axis` holds stays in the shape of the rows, with an extent of 1.
  Rows(const Exprs& whole, std::vector<size_t> along, const std::function<bool(size_t)>& keeps_axis = {});

  /// Has one point for each row.
  const Exprs& shape() const { return shape_; }
  /// Of one row, and never empty.
  const Exprs& extents() const { return extents_; }
  Expr length() const { return product(extents_); }

  /// The point of the whole shape that lies at `over` in `row`.
  Exprs point(const Exprs& row, const Exprs& over) const;
  Exprs row_of(const Exprs& point) const;

  /// One value for each row, as from OpCall::reduce. `element` takes points of the whole shape.
  Buffer reduce(OpCall& op, ir::Op combiner, const Formula& element) const;
  Buffer mean(OpCall& op, const Formula& element) const;
  /// About `means`, in a second pass: the mean of squares less the square of the mean cancels.
  Buffer variance(OpCall& op, const Buffer& x, const Buffer& means) const;

 private:
  std::vector<size_t> along_;
  /// For each axis of the whole, its place in `extents_` if rows run along it, or else in `shape_`.
  std::vector<size_t> places_;
  Exprs shape_;
  Exprs extents_;
};

/// A sum divided by an int64 count, in the type of the sum.
Expr average(const Expr& sum, const Expr& count);

}  // namespace weft::ops
