// Measures what a device can do at best. Each call runs test loops, and returns when they are done.
#pragma once

#include <algorithm>
#include <memory>
#include <string>

#include "weft/tensor.h"

namespace weft::vm {

/// Rates are per microsecond, so 1000 bytes is 1 GB/s.
class DeviceProbe {
 public:
  virtual ~DeviceProbe() = default;

  virtual std::string name() const = 0;
  /// Of a GPU.
  virtual int multiprocessors() const { return 1; }
  /// Of the last level.
  virtual int64_t cache_bytes() const = 0;
  /// Fills the caches with the probe's own data.
  virtual void evict_caches() = 0;

  /// The time of a kernel that does nothing.
  virtual double launch_us() = 0;
  /// The best of reading, writing and copying, again and again within `bytes` of memory.
  virtual double bytes_per_us(int64_t bytes) = 0;
  /// Of fused multiply-adds in float32 or float64, each counted as two. Float16 means a GPU's tensor cores.
  virtual double flops_per_us(DType dtype) = 0;
  /// Between a GPU and pinned host memory.
  virtual double link_bytes_per_us(DeviceKind /*to*/) { return 0; }
  /// Whether some rate so far could not be measured in peace.
  virtual bool was_disturbed() const { return false; }

 protected:
  /// Disturbances only ever add time, so the shortest trial is the truest.
  template <class Time>
  static double shortest_us(int trials, const Time& time) {
    double best = time();
    while (--trials > 0) best = std::min(best, time());
    return best;
  }
};

std::unique_ptr<DeviceProbe> probe_cpu(int threads);

}  // namespace weft::vm
