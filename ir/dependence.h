// Dependence analysis: which loops of a nest may run in parallel.
#pragma once

#include "ir/facts.h"

namespace weft::ir {

/// What `expr` is when its checks pass.
Expr without_checks(const Expr& expr);

/// The loops that `loop` starts with, each the only statement of the one before, and the body of the last.
/// Their extents depend neither on each other nor on memory.
std::pair<Axes, const Body*> perfect_nest(const For& loop);

/// The same work as `loop`, with those of its perfectly nested loops whose iterations touch separate elements moved
/// outermost as the sweep's axes. There are none if nothing could be proven. `facts` describe the place of `loop`.
Sweep find_parallel_axes(const For& loop, Facts& facts);

/// Whether no turn of `loop` writes an element of `buffers` that another turn touches.
bool turns_are_independent(const For& loop, const std::vector<Buffer>& buffers, Facts& facts);

/// For people: the dependence or the bound that keeps the turns of `loop` in order.
std::string why_serial(const For& loop, Facts& facts);

}  // namespace weft::ir
