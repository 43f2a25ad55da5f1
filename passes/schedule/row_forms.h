// Ways to rearrange a row program that serve both devices. All but `flattened` take one that has been through it.
#pragma once

#include "ir/row_program.h"
#include "passes/schedule/schedule.h"

namespace weft::passes {

/// With flat accesses and as few axes as they allow: at least one of each kind, the most contiguous inner one last.
ir::RowProgram flattened(ir::RowProgram program);

/// Whether the VM can compute the length of each of the node's loops from `known`.
bool has_known_extents(const ir::Node& node, const ir::Exprs& known);
/// The flattened program of a stage or group. Empty if it has none, or the length of a loop depends on data.
std::optional<ir::RowProgram> flat_rows_of(const ir::Node& node);

void simplify_exprs(ir::RowProgram& program);
/// Makes a new cell, and returns its flat access.
ir::Expr add_flat_cell(ir::RowProgram& program, std::string name, DType dtype);

/// A constant to plan with: the most that `size` can be, or a typical value if it is symbolic.
int64_t planned(const ir::Expr& size);
/// The points of the longest row.
ir::Expr row_length(const ir::RowProgram& program);

/// Whether memory is better walked across neighbouring rows than along each one. If so, the row axis to walk is moved
/// to the end.
bool turn_across_rows(ir::RowProgram& program);

/// How many neighbours along each row axis to compute together, so that they share loads. The tile holds at most
/// `most_totals` totals. It leaves alone the last axis if `across`.
std::vector<int64_t> choose_tile(const ir::RowProgram& program, int64_t most_totals, bool across);
/// The program whose rows are such tiles. If `spread`, a tile's rows lie far apart wherever they divide an axis evenly.
ir::RowProgram tiled(const ir::RowProgram& program, const std::vector<int64_t>& tile, bool spread = false);
int64_t count_tile(const std::vector<int64_t>& tile);

/// Keeps in cells the values at points that several passes compute, if `is_worth_keeping`. Returns those cells, which
/// need room for each point.
std::vector<ir::Buffer> keep_between_passes(ir::RowProgram& program,
                                            const std::function<bool(const ir::Expr&)>& is_worth_keeping);

/// Replaces each access to a cell by what `home` gives for it.
ir::Body with_cells_at(ir::Body body, const std::function<ir::Expr(const ir::Buffer& cell)>& home);

/// `fold`'s result, from the combination of its terms.
ir::Expr with_initial(const ir::Fold& fold, const ir::Expr& terms);

}  // namespace weft::passes
