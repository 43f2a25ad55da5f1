// For the operators that cannot be stages, and build loops instead.
#pragma once

#include "kernels/ops/operator.h"

namespace weft::ops {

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
