// The GPU rule for a product of halves, passes over the rows of its result, and a second product of what they give, as
// in attention. A block takes 64 rows through all three, so neither the scores nor the weights reach memory.
#pragma once

#include "passes/schedule/rules.h"

namespace weft::passes {

/// Whether the rule suits these three kernels at some sizes. Each must be the only reader of the one before it.
bool fits_attention(const ir::Node& scoring, const ir::Node& weighing, const ir::Node& mixing);

/// For a bundle of three kernels. Empty unless they fit.
Offers gpu_attention(const ir::Node& bundle);

}  // namespace weft::passes
