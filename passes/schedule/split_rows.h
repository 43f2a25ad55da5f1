// Cuts the rows of a flattened program into chunks, for when there are too few rows to share out.
#pragma once

#include "ir/row_program.h"

namespace weft::passes {

/// One trip through the memory of the rows.
struct SplitPass {
  /// Has a row for each chunk, and leaves its totals in workspace.
  ir::RowProgram chunks;
  /// Combines those. Empty if the pass has no totals.
  std::optional<ir::RowProgram> totals;
};

/// Chunks have about `length` points. Their axis is the first row axis if `across`, and otherwise the last.
std::vector<SplitPass> split_rows(const ir::RowProgram& program, int64_t length, bool across,
                                  std::vector<ir::Buffer>& workspace);

}  // namespace weft::passes
