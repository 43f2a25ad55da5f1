// Lets a fused kernel say which lines of the user's file it stands for.
#pragma once

#include "ir/graph.h"

namespace weft::compiler {

/// Gives the value of each operator the operator's place. The value then takes that along wherever it is inlined.
void mark_source_lines(ir::Module& module);

}  // namespace weft::compiler
