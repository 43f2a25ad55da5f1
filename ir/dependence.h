// Dependence analysis: which loops of a nest may run in parallel.
#pragma once

#include "ir/facts.h"

namespace weft::ir {

/// The loops that `loop` starts with, each the only statement of the one before, and the body of the last.
/// Their extents depend neither on each other nor on memory.
std::pair<Axes, const Body*> perfect_nest(const For& loop);

/// The same work as `loop`, with those of its perfectly nested loops whose iterations touch separate elements moved
/// outermost as the sweep's axes. There are none if nothing could be proven. `facts` describe the place of `loop`.
Sweep find_parallel_axes(const For& loop, Facts& facts);

}  // namespace weft::ir
