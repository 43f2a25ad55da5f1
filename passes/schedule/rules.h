// The rules for stages. Each looks at a node's pattern of access, and offers schedules for the sizes that suit it.
#pragma once

#include "ir/row_program.h"
#include "passes/schedule/schedule.h"

namespace weft::passes {

struct Problem {
  const ir::Node& node;
  /// Flattened. Empty if the node has no reduction, or one that must keep its order.
  std::optional<ir::RowProgram> rows;
  /// The sizes that the VM has.
  ir::Exprs known;
  /// The bytes in one of the CPU's vectors.
  int vector_bytes = 0;
  /// The conditions of the earlier rules' offers. Another offer under one of them would never run.
  ir::Exprs taken;
};

/// The first offer whose condition holds is the one that runs.
struct Offer {
  ir::Expr condition = ir::boolean(true);
  Schedule schedule;
};
/// Empty if the rule declines.
using Offers = std::vector<Offer>;

Offers cpu_packed_product(const Problem& problem);
Offers cpu_contraction(const Problem& problem);
Offers cpu_rows(const Problem& problem);
Offers cpu_transpose(const Problem& problem);

Offers gpu_tensor_cores(const Problem& problem);
Offers gpu_contraction(const Problem& problem);
Offers gpu_lone_row(const Problem& problem);
Offers gpu_rows(const Problem& problem);
Offers gpu_transpose(const Problem& problem);

/// The kernel that combines the totals of chunks.
Step cpu_totals(const ir::RowProgram& program, const Problem& problem);
/// `typical_rows` stands in for their number if that is symbolic.
Step gpu_totals(const ir::RowProgram& program, int64_t typical_rows, const Problem& problem);

}  // namespace weft::passes
