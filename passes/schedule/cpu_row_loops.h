// The loops for a row program on the CPU, with vectors one way or the other.
#pragma once

#include "passes/schedule/rules.h"

namespace weft::passes {

/// Memory serves several streams faster than one. A row this long is read as several.
constexpr int64_t kLongRow = 1 << 14;

bool calls_math(const ir::Expr& expr);

/// A thread takes a row through all its passes while it is in cache, with several vectors of totals. Each row of
/// `program` is a tile of `tile_rows` of the original ones.
ir::Body along_rows(const ir::RowProgram& program, int64_t tile_rows, const Problem& problem);

/// Lanes are neighbouring rows, and a panel of their totals stays in cache while the points stream by.
ir::Body across_rows(const ir::RowProgram& program, const Problem& problem);

struct Panels {
  /// Whether there are rows enough for a vector, which `across_rows` needs.
  ir::Expr fit;
  ir::Expr count;
  int64_t rows = 0;
};
Panels panels_of(const ir::RowProgram& program, const Problem& problem);

}  // namespace weft::passes
