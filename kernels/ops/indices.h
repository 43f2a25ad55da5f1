// Arithmetic on shapes and indices that several families of operators share.
#pragma once

#include "kernels/ops/operator.h"

namespace weft::ops {

// Each of these takes a shape, or the indices of a point.
Exprs replaced(Exprs list, size_t axis, const Expr& value);
Exprs inserted(Exprs list, size_t axis, const Expr& value);
Exprs removed(Exprs list, size_t axis);
Exprs joined(Exprs first, const Exprs& second);
/// From `begin` to just before `end`, or to the end of the list.
Exprs part_of(const Exprs& list, size_t begin, size_t end = SIZE_MAX);

Buffer reshaped(OpCall& op, const Buffer& x, const Exprs& shape);
Buffer flattened(OpCall& op, const Buffer& x);
Buffer broadcast_tensor(OpCall& op, const Buffer& x, const Exprs& shape);

/// Where a slice starts or stops on an axis of `extent`, as in Python.
Expr slice_point(const Expr& index, const Expr& extent, bool backward, bool assume_inbound = false);
/// At most 0 for an empty slice.
Expr slice_length(const Expr& start, const Expr& stop, int64_t step);
/// The nearest index on an axis of `extent`. An index that is right by construction needs no check after this.
Expr clamped(const Expr& index, const Expr& extent);
Expr is_within(const Expr& index, const Expr& extent);
/// The number of bits in a size: a constant, or else a new size.
Expr bit_width(OpCall& op, const Expr& size);
/// `extent` times `repeats`, which must not overflow.
Expr repeated_extent(OpCall& op, const Expr& extent, const Expr& repeats);

/// Binds a new size to an element of `tensor`, which must not be negative.
Expr read_size(OpCall& op, const Buffer& tensor, int64_t position = 0);

}  // namespace weft::ops
