// The kernel for a row program. Some threads of a block share each row: neighbours if memory runs along the rows, and
// every so many if it runs across them. They combine their totals by exchanges within a warp, and then through shared
// memory.
#pragma once

#include "ir/row_program.h"
#include "passes/schedule/schedule.h"

namespace weft::passes {

/// Written out in full, a row this short shows the compiler which loads its lanes have in common, as in a stencil.
constexpr int64_t kSmallWindow = 64;

struct RowLayout {
  bool across = false;
  /// Neighbours in memory that a thread takes together: points, or rows if `across`.
  int lanes = 1;
  int64_t row_threads = 1;
  /// How many share a row.
  int64_t point_threads = 1;
  /// If rows stay in registers, the most vectors that a thread has.
  int64_t resident_turns = 0;
  /// Blocks take the rows from last to first.
  bool backwards = false;

  int64_t threads() const { return row_threads * point_threads; }
};

Step write_rows(const ir::RowProgram& program, const RowLayout& layout, const Cost& cost, const ir::Exprs& known);

}  // namespace weft::passes
