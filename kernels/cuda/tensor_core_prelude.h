// The CUDA text behind the operations of ir/tensor_cores.h.
#pragma once

#include "ir/stmt.h"

namespace weft::kernels {

/// Empty if none of them needs it.
std::string tensor_core_prelude(const std::vector<const ir::LoopFunction*>& kernels);

}  // namespace weft::kernels
