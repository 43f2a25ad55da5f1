// Element-wise work that reads along one axis and writes along another.
#pragma once

#include "ir/graph.h"

namespace weft::passes {

struct Transposition {
  /// With flat accesses. Results run on in memory along the last axis, and `turned` along the one before it.
  ir::Sweep sweep;
  /// Loads that every point makes.
  ir::Exprs turned;
};

/// Empty unless the stages of `node` have one shape, no reduction, and such loads.
std::optional<Transposition> transposition_of(const ir::Node& node);

/// The sweep's body, with each turned load replaced by what `staged` gives for its number.
ir::Body with_staged_loads(const Transposition& transposition, const std::function<ir::Expr(size_t)>& staged);

}  // namespace weft::passes
