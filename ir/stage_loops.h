// The plain loops that a kernel node stands for, before any schedule.
#pragma once

#include <span>

#include "ir/graph.h"

namespace weft::ir {

/// Whether the stages are more than one reduction and what follows it point for point, so that only a RowProgram
/// describes them.
bool has_several_passes(std::span<const Node> stages);

/// For a Stage or a Group: one sweep for each shape among its stages. The sweeps do not depend on each other, and
/// inside one, values pass from stage to stage in variables. An output and the input that it replaces are one buffer.
std::vector<Sweep> sweeps_of(const Node& node);

/// For a Stage, Group or Nest: serial loops. A Nest's outputs must have their first values already.
Body loops_of(const Node& node);

/// The groups of a bundle. Empty for any other node.
std::span<const Node> parts_of(const Node& node);

}  // namespace weft::ir
