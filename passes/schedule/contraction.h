// A sum of products in which each factor is used many times, seen as a batch of matrix products. The factors are any
// expressions, so convolutions, transposed and padded operands, and fused producers are all the same to it.
#pragma once

#include "ir/row_program.h"

namespace weft::passes {

struct Contraction {
  /// The result has a point for each of batch, rows and columns. Memory runs along the last of the columns.
  ir::Axes batch;
  ir::Axes rows;
  ir::Axes columns;
  /// Its extents may depend on the batch.
  ir::Axes depth;
  /// Of batch, rows and depth.
  ir::Expr left;
  /// Of batch, depth and `right_columns`.
  ir::Expr right;
  /// The same as `columns`, unless the product is a band. Then row i meets the columns of `right` from i on.
  ir::Axes right_columns;
  bool is_band = false;
  /// What stores the results at a point, given the sum of the products as `sum`.
  ir::Body epilogue;
  ir::Expr sum;
};

/// Of a flattened program. Empty unless both factors are reused, or one slides along the other. With
/// `may_have_one_row`, it is enough that the left one is reused.
std::optional<Contraction> contraction_of(const ir::RowProgram& program, bool may_have_one_row = false);

/// The type that holds both factors exactly, if that is float16 or bfloat16.
std::optional<DType> half_type_of(const Contraction& product);
/// What the tensor cores take the factors of `node`'s product as: that, or float32 if it allows TF32. They take no
/// band.
std::optional<DType> type_for_cores(const Contraction& product, const ir::Node& node);
/// Empty unless the stage or group is a product that they take.
std::optional<Contraction> product_for_cores(const ir::Node& node);

/// The terms of one sum, on average over the batch, for costs.
ir::Expr most_depth(const Contraction& product, const ir::Exprs& known);

/// When there are enough rows, columns and depth for tiles of both factors to pay.
ir::Expr is_worth_tiling(const Contraction& product, int64_t fewest_rows, int64_t fewest_columns);

/// Whether the largest loads of `value` run on in memory along the last of `axes`.
bool runs_along(const ir::Expr& value, const ir::Axes& axes);

}  // namespace weft::passes
