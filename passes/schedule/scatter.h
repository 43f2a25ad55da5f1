// The pattern of a scatter: loops around one store, in which different turns may hit the same element.
#pragma once

#include "passes/schedule/updates.h"

namespace weft::passes {

/// Each entry, in order, changes one row of the target, its destination. Entries and destinations are numbered in
/// row-major order.
struct Scatter {
  ir::Axes entries;
  /// Each is the index of one dimension of the target, and has no say in the destination. In the target's order.
  ir::Axes columns;
  /// Whether the entry takes part. Nothing else may be evaluated unless it does.
  ir::Expr condition;
  ir::Expr target;
  /// What is stored, in terms of the variable `old`.
  ir::Expr value;
  ir::Expr old;
  std::optional<Update> update;

  ir::Expr entry_count() const;
  ir::Expr column_count() const;
  ir::Exprs destination_shape() const;
  ir::Expr destination_count() const;
  /// In terms of the entries' variables, with the checks of the target's indices.
  ir::Expr destination() const;
  /// Equal for two scatters that send each `entry` to the same destination, if memory does not change between them.
  ir::Exprs key(const ir::Expr& entry) const;
  /// The element of the target at `destination`, in terms of the columns' variables.
  ir::Expr element(const ir::Expr& destination) const;
  /// Whether the columns reach every element of a destination.
  bool covers_rows() const;
  /// Whether the target's last dimension is a column.
  bool has_contiguous_rows() const;
};

/// Every extent is a formula of sizes.
std::optional<Scatter> as_scatter(const ir::For& loop);

}  // namespace weft::passes
