// From indices by axis to positions in memory, which is where schedules start.
#pragma once

#include "ir/facts.h"

namespace weft::passes {

ir::Expr flatten_accesses(const ir::Expr& expr);
/// Makes every access flat, and simplifies.
void flatten_accesses(ir::Body& body, ir::Facts& facts);

/// Drops the marks on loops, for a body that one thread will run.
void make_serial(ir::Body& body);

/// Joins neighbouring axes along which every access runs on without a jump, and drops those of extent 1.
/// The accesses must be flat. At least one axis remains.
void merge_axes(ir::Sweep& sweep);

/// Uses the cheapest division that the operands' ranges allow: truncating, and 32-bit if `narrow`.
/// It hides the meaning of indices from analysis, so it comes last.
void cheapen_divisions(ir::Body& body, ir::Facts& facts, bool narrow);

/// Binds the variables of `axes` to the point at row-major `position`.
ir::Body bind_point(const ir::Axes& axes, const ir::Expr& position);

/// The bytes in an element of the narrowest and of the widest type that `body` moves along `var`.
std::pair<int, int> element_widths(const ir::Body& body, const ir::Expr& var);

}  // namespace weft::passes
