#include "passes/schedule/gpu_tiles.h"

#include <algorithm>

#include "ir/simplify.h"
#include "passes/schedule/gpu_loops.h"
#include "passes/schedule/row_forms.h"
#include "passes/schedule/split_rows.h"

namespace weft::passes {

using namespace ir;

namespace {

Expr is_point_of(const Expr& position, const Axes& axes) {
  return is_below(position, axes.size() == 1 ? axes[0].extent : count_points(axes));
}

// With several axes, the longest is cut evenly if that can be done: its points are found by division, and one by a
// length that varies would keep neighbours from being loaded together.
int64_t chunk_length(const Axes& depth, int64_t chunks, const Tile& tile) {
  constexpr int64_t kUnit = 16;
  int64_t points = planned(count_points(depth));
  int64_t longest = 1;
  for (const Axis& axis : depth) longest = std::max(longest, axis.extent.as_int().value_or(1));
  int64_t least = round_up(divide_up(longest, chunks), kUnit);
  for (int64_t part = least; depth.size() > 1 && part < std::min(2 * least, longest); part += kUnit) {
    if (longest % part == 0) return points / longest * part;
  }
  return round_up(divide_up(points, chunks), tile.depth);
}

}  // namespace

Axes blocks_covering(const Contraction& product, const Expr& columns, const Tile& tile) {
  Axes blocks = product.batch;
  blocks.push_back(make_axis("row_block", simplify(ceil_div(count_points(product.rows), tile.rows))));
  blocks.push_back(make_axis("column_block", simplify(ceil_div(columns, tile.columns))));
  return blocks;
}

Expr has_many_rows(const Contraction& product, int64_t fewest_columns) {
  // Rows that come an image at a time are either many or none, and with none no kernel runs.
  const Polynomial rows = Polynomial::of(count_points(product.rows));
  bool is_many_or_none = rows.terms().size() == 1 && rows.terms()[0].coefficient > kFewRows;
  return is_worth_tiling(product, is_many_or_none ? 0 : kFewRows + 1, fewest_columns);
}

bool is_read_along_depth(const Contraction& product, const Expr& factor, const Axes& axes) {
  return runs_along(factor, product.depth) && !runs_along(factor, axes);
}

Expr padded_factor(const Contraction& product, const Expr& factor, const Axes& axes, const Expr& index,
                   const Expr& depth) {
  ExprMap<Expr> point = point_at(axes, index);
  point.merge(point_at(product.depth, depth));
  Expr exists = is_point_of(index, axes) & is_point_of(depth, product.depth);
  return if_then_else(exists, substitute(factor, point), integer(factor->dtype, 0));
}

Body write_result(const Contraction& product, const Expr& row, const Expr& column, const Expr& sum) {
  ExprMap<Expr> point = point_at(product.rows, row);
  point.merge(point_at(product.columns, column));
  point[product.sum] = sum;
  Expr exists = (0 <= column) & is_point_of(row, product.rows) & is_point_of(column, product.columns);
  return {If{exists, instantiate(product.epilogue, point, {}), {}}};
}

Schedule schedule_tiles(const Contraction& product, const TiledKernel& kernel, int64_t chunks, const Problem& problem) {
  Schedule schedule{kernel.rule};
  if (chunks > 1) {
    int64_t length = chunk_length(product.depth, chunks, kernel.tile);
    SplitPass split = split_rows(*problem.rows, length, true, schedule.workspace)[0];
    if (std::optional<Contraction> partial = contraction_of(split.chunks)) {
      schedule.rule += ", in chunks of its depth";
      schedule.steps = {kernel.write(*partial, split.chunks),
                        gpu_totals(*split.totals, kernel.tile.rows * planned(count_points(product.columns)), problem)};
      return schedule;
    }
    schedule.workspace.clear();
  }
  schedule.steps = {kernel.write(product, *problem.rows)};
  return schedule;
}

}  // namespace weft::passes
