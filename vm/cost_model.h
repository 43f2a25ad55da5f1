// Predicts how long a plan takes on this machine.
#pragma once

#include <span>

#include "weft/vm.h"

namespace weft::vm {

/// The defaults describe an H100 beside Xeon cores. Rates are per microsecond, so 1000 bytes is 1 GB/s.
struct MachineProfile {
  double cpu_call_us = 0.01;
  double cpu_fork_us = 2;
  /// A kernel this small is taken to find its data in the cache.
  double cpu_cache_bytes = 1 << 20;
  double cpu_cache_bytes_per_us = 50e3;
  double cpu_core_bytes_per_us = 12e3;
  double cpu_memory_bytes_per_us = 100e3;
  double cpu_core_operations_per_us = 10e3;
  double cpu_serial_step_us = 0.0005;

  double gpu_launch_us = 3;
  double gpu_wait_us = 5;
  double gpu_bytes_per_us = 2800e3;
  double gpu_operations_per_us = 10e6;
  double gpu_serial_step_us = 0.005;
  double gpu_open_us = 325e3;
  /// Building the CUDA code of a graph that is run from source.
  double gpu_build_us = 250e3;

  double transfer_us = 4;
  double upload_bytes_per_us = 5.5e3;
  double download_bytes_per_us = 13e3;
};

/// schema::Work with the numbers filled in.
struct KernelWork {
  uint32_t launch = 0;
  int64_t repeats = 0;
  int64_t bytes = 0;
  int64_t operations = 0;
  int64_t serial_steps = 0;
  int64_t least_bytes = 0;
  int64_t flops = 0;
};

/// Copies in one direction.
struct Transfers {
  int64_t count = 0;
  int64_t bytes = 0;

  void add(int64_t more_bytes) {
    count += more_bytes > 0 ? 1 : 0;
    bytes += more_bytes;
  }
};

/// Fills in everything but the kernels' names and the cost of starting up.
PlanPrice price_plan(const MachineProfile& machine, DeviceKind device, int threads, std::span<const KernelWork> kernels,
                     Transfers uploads, Transfers downloads);

}  // namespace weft::vm
