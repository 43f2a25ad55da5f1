// Widens a body with flat accesses from one point to several neighbouring ones.
#pragma once

#include "ir/stmt.h"

namespace weft::passes {

struct VectorBody {
  /// Does the points from `var` to `var + lanes - 1`.
  ir::Body body;
  /// Whether some load is neither one element nor a run of neighbours.
  bool gathers = false;
};

/// The points must be independent. Declines if they would branch or loop differently, if one could fail alone, or if
/// a store is not contiguous.
std::optional<VectorBody> vectorize(const ir::Body& body, const ir::Expr& var, int lanes);

/// When every term of `first`, but for `var`, is a multiple of `lanes`. It is false unless `known` sizes decide it.
ir::Expr starts_on_a_multiple(const ir::Expr& first, const ir::Expr& var, int lanes, const ir::Exprs& known);

/// Marks as aligned the contiguous accesses that can be, given that `var` is a multiple of the lanes, and only the
/// stores if `streaming`, which they then are. Returns the condition, on `known` sizes and addresses, for that to hold.
ir::Expr align_accesses(ir::Body& body, const ir::Expr& var, const ir::Exprs& known, bool streaming);

}  // namespace weft::passes
