// The GPU rule for a sweep whose points each hold parallel work of their own, as kernels written for blocks of threads
// do. A block takes one point. Its threads share each parallel loop inside, the first thread does what is serial, and
// barriers stand between. The point's arrays live in shared memory.
#pragma once

#include "ir/facts.h"

namespace weft::passes {

/// The loop over blocks. Declines if a thread for each point would fill the GPU anyway, or if the arrays do not fit.
std::optional<ir::Body> bind_block_per_point(ir::Sweep sweep, ir::Facts& facts);

/// Larger arrays of a thread's own would crowd local memory.
bool fits_local_memory(const ir::Buffer& buffer);

}  // namespace weft::passes
