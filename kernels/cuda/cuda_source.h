// Translates GPU-scheduled kernels to CUDA C++ that includes no header.
#pragma once

#include "ir/stmt.h"

namespace weft::kernels {

/// Each kernel takes its buffers, its scalars, and, if it has checks, the arguments of a GpuFailureRecord.
std::string cuda_source(const std::vector<const ir::LoopFunction*>& kernels);

}  // namespace weft::kernels
