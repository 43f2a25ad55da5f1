// Reductions, and the stages around them, as passes over the elements of independent rows. A sum has one pass. Softmax
// has three: the peak, the total, the quotients. A matrix product has one, and a row for each element of its result.
#pragma once

#include <span>

#include "ir/graph.h"

namespace weft::ir {

/// `total` becomes `initial` combined with `term` at every point of the row, in any order.
struct Fold {
  Expr total;
  Op combiner = Op::Add;
  Expr initial;
  Expr term;
};

struct RowPass {
  /// Stores, at each point and before the terms.
  Body at_points;
  std::vector<Fold> folds;
  /// Once for the row, when the totals are known.
  Body at_end;
};

struct RowProgram {
  Axes rows;
  /// The points of a row. Until a schedule splits them, their extents are the same in every row.
  Axes inner;
  std::vector<RowPass> passes;
  /// Scalars that each row has of its own: the totals, and what later passes need.
  std::vector<Buffer> cells;
};

/// Empty unless there is a reduction, every combiner is associative, and each stage needs only its own row and point
/// from the stages before it.
std::optional<RowProgram> row_program_of(std::span<const Node> stages, const std::vector<Buffer>& outputs);

/// The stages of a Stage or Group.
std::span<const Node> stages_of(const Node& node);

/// Plain loops over each row.
Sweep serial_sweep(const RowProgram& program);

/// Every expression of the program but its extents.
std::vector<Expr*> exprs_of(RowProgram& program);

/// Makes a new cell, and returns its load.
Expr add_cell(RowProgram& program, std::string name, DType dtype);

/// The value that `combiner` ignores.
Expr identity_of(Op combiner, DType dtype);

}  // namespace weft::ir
