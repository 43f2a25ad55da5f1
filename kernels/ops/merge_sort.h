// A stable sort along the last axis, in parallel even for one long row.
#pragma once

#include "kernels/ops/operator.h"

namespace weft::ops {

/// An integer that orders as `value` does. NaN is above every number, and the two zeros are equal.
Expr sort_key(const Expr& value, bool descending = false);

/// For each row of the integers `keys`, the int64 positions of its `wanted` lowest, in order. There must be that many.
/// Equal keys are ordered by the rows of `further_keys` at their positions, if that is given, and then by position.
Buffer sorted_positions(OpCall& op, const Buffer& keys, const Expr& wanted, const Buffer& further_keys = nullptr);

}  // namespace weft::ops
