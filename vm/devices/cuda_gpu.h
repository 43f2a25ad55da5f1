// The GPU interface on the CUDA driver, in the device's primary context.
#pragma once

#include "vm/devices/gpu.h"

namespace weft::vm {

std::unique_ptr<Gpu> open_cuda_gpu(int index);

}  // namespace weft::vm
