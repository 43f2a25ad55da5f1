// What the GPU's rules for sums of products share: each block computes one tile of the result, a slice of the depth at
// a time, and a long depth may be cut into chunks for different blocks.
#pragma once

#include "passes/schedule/contraction.h"
#include "passes/schedule/rules.h"

namespace weft::passes {

/// Up to this many rows, a block has them all, and the time goes in reading the right factor.
constexpr int64_t kFewRows = 16;
constexpr int64_t kShortestChunk = 64;

/// A block's part of the result, and the depth of its slices.
struct Tile {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
};

/// When the product suits the tiles that are for more than `kFewRows`.
ir::Expr has_many_rows(const Contraction& product, int64_t fewest_columns);

/// The batch, then the tiles down the rows, then those across `columns`.
ir::Axes blocks_covering(const Contraction& product, const ir::Expr& columns, const Tile& tile);

/// `axes` are the factor's rows or columns, here and below.
bool is_read_along_depth(const Contraction& product, const ir::Expr& factor, const ir::Axes& axes);
/// The factor at a row or column and a depth, or 0 past its edges.
ir::Expr padded_factor(const Contraction& product, const ir::Expr& factor, const ir::Axes& axes, const ir::Expr& index,
                       const ir::Expr& depth);
/// The epilogue at one point, if the result has that point.
ir::Body write_result(const Contraction& product, const ir::Expr& row, const ir::Expr& column, const ir::Expr& sum);

/// One way to compute a product.
struct TiledKernel {
  std::string rule;
  Tile tile;
  /// Its time for so many tiles, with the depth in so many chunks, in units that its rivals share.
  std::function<double(int64_t tiles, int64_t chunks)> predict;
  /// For the product, or for that of its chunks, with the program that it came from.
  std::function<Step(const Contraction& part, const ir::RowProgram& program)> write;
};

Schedule schedule_tiles(const Contraction& product, const TiledKernel& kernel, int64_t chunks, const Problem& problem);

}  // namespace weft::passes
