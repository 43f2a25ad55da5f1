// A CUDA device's test loops. They are PTX, so that running them needs no compiler but the driver's.
#pragma once

#include "vm/devices/gpu.h"

namespace weft::vm {

/// What the probe needs to know of the device beyond the Gpu interface.
struct CudaFacts {
  std::string name;
  int sm = 0;
  int multiprocessors = 0;
  int64_t cache_bytes = 0;
  std::function<std::shared_ptr<void>(int64_t bytes)> allocate_pinned;
};

std::unique_ptr<DeviceProbe> probe_cuda(Gpu& gpu, CudaFacts facts);

/// A module with `multiply_halves(out, passes, 0)`, which keeps the tensor cores of that version at their limit.
std::string tensor_core_ptx(int sm);

/// A module with `pause(cycles)`, which keeps the GPU busy for so long.
std::string pause_ptx();

}  // namespace weft::vm
