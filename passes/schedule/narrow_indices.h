// The GPU has no 64-bit integer arithmetic of its own. A variant that runs only for small sizes can do without it.
#pragma once

#include "ir/stmt.h"

namespace weft::passes {

/// Makes the bounds that `condition` sets on sizes show in a GPU kernel's expressions. Other bodies stay as they are.
void narrow_indices(ir::Body& kernel, const ir::Expr& condition);

}  // namespace weft::passes
