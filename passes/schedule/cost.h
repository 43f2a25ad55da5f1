// Estimates of the work in a loop nest.
#pragma once

#include "passes/schedule/schedule.h"

namespace weft::passes {

/// Of one run of `body`, in terms of `known` sizes alone. A loop whose length they do not bound counts as a typical
/// one.
ir::Expr count_operations(const ir::Body& body, const ir::Exprs& known);

/// Of `sweeps` run in one kernel. Each tensor counts as moved once, or by its accesses if those are fewer.
Cost cost_of(const std::vector<ir::Sweep>& sweeps, const ir::Exprs& known);

/// The sizes that the VM has when it launches `node`.
ir::Exprs sizes_known_to(const ir::Node& node);

/// Whether the VM can compute `expr` from `known`.
bool is_known(const ir::Expr& expr, const ir::Exprs& known);

}  // namespace weft::passes
