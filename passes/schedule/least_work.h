// The work in a loop nest that no schedule can avoid.
#pragma once

#include "ir/facts.h"

namespace weft::passes {

/// What a loop whose length the sizes do not bound is taken to run.
constexpr int64_t kTypicalTurns = 32;

/// Formulas over the known sizes. weft::ProfileRow describes the members.
struct LeastWork {
  ir::Expr bytes;
  ir::Expr flops;
  bool is_float64 = false;
  bool is_estimate = false;
};

/// A value or an address counts once for each turn of the loops that it changes with, and not for the others around it.
LeastWork least_work_of(const ir::Body& body, const ir::Exprs& known);

/// The most turns that a loop takes. Empty if the known sizes do not bound them.
std::optional<ir::Polynomial> most_turns(const ir::Expr& extent, const ir::Facts& facts, const ir::Exprs& known);

}  // namespace weft::passes
