// Collects the positions at which a condition holds, in parallel. How many there are is known only at run time.
#pragma once

#include "kernels/ops/operator.h"

namespace weft::ops {

struct Compaction {
  /// In rising order, as int64.
  Buffer positions;
  /// For each position, how many are kept up to and including it.
  Buffer kept_so_far;
};

Compaction compact(OpCall& op, const Expr& length, const std::function<Expr(const Expr& position)>& is_kept);

}  // namespace weft::ops
