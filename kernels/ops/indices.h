// Arithmetic on shapes and indices, and checks of operands, that several families of operators share.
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
/// The number of bits in a size, as an expression that the VM can compute.
Expr bit_width(const Expr& size);

/// An argument that is a shape, with no negative extent.
Exprs shape_argument(OpCall& op, std::string_view name);
/// An argument that is one size, which may be symbolic.
Expr size_argument(const OpCall& op, std::string_view name);
/// The same, and not negative.
Expr extent_argument(OpCall& op, std::string_view name);
/// An argument that is a tensor of integers.
Buffer index_argument(const OpCall& op, std::string_view name);
/// The dtype of an argument that is a tensor or a typed number, or else the one given for a bare number of its kind.
DType dtype_of_argument(const OpCall& op, std::string_view name, DType integers, DType floats);

DType common_dtype(const std::vector<Buffer>& tensors);
/// The type in which values of `dtype` are summed.
constexpr DType accumulator_type(DType dtype) { return is_half(dtype) ? DType::Float32 : dtype; }
void expect_integers(const Buffer& tensor, std::string_view name);
void expect_rank(const Buffer& tensor, size_t rank, std::string_view name);
/// Requires two shapes to be equal, and returns the simpler extents. `what` names both.
Exprs same_shape(OpCall& op, Exprs a, const Exprs& b, std::string_view what);

/// Binds a new size to an element of `tensor`, which must not be negative.
Expr read_size(OpCall& op, const Buffer& tensor, int64_t position = 0);

/// Loops over `shape` whose turns are promised to be independent.
ir::Body parallel_loops(const Exprs& shape, const std::function<ir::Body(const Exprs& at)>& body);
/// Appends a Let, and returns its variable.
Expr bind_value(ir::Body& body, std::string name, const Expr& value);
/// Appends a scalar that may change, and returns the load that reads it.
Expr make_cell(ir::Body& body, std::string name, const Expr& initial);
/// Adds loops that write each element of `outputs` before anything reads it.
void add_loops(OpCall& op, ir::Body body, const std::vector<Buffer>& outputs);
/// A copy of `tensor` after `update` has stored into it at each point of `axes`, in order.
Buffer updated(OpCall& op, const Buffer& tensor, const ir::Axes& axes,
               const std::function<ir::Store(const Buffer& copy)>& update);

}  // namespace weft::ops
