// Where the time of some calls went, and what the devices could have done in it.
#pragma once

#include "weft/vm.h"

namespace weft {

enum class Activity : uint8_t { Kernel, CopyOnDevice, CopyToGpu, CopyToHost };

/// Totals for one kernel, or for one direction of copying.
struct ProfileRow {
  Activity activity = Activity::Kernel;
  std::string name;
  DeviceKind device = DeviceKind::Cpu;
  /// "file:line:column" of the call, and every line of that file whose work the kernel does.
  std::string source;
  std::vector<int> lines;
  /// For a model, the names of its nodes stand in place of lines.
  std::vector<std::string> nodes;
  std::string rule;
  /// Why the kernel fell to the last rule, if that is likely to cost it speed.
  std::string fallback_reason;
  /// A rule may do one job in several kernels. Their rows have the same `job`, and their steps count from 0.
  int job = 0;
  int step = 0;

  int64_t calls = 0;
  double total_us = 0;
  /// What placement expected `total_us` to be, or 0 if it does not count this work.
  double predicted_us = 0;
  /// How many runs of its job began with this row. The next two counts are those of these whole runs.
  int64_t job_runs = 0;
  /// The least that must be read and written: each element once.
  int64_t bytes = 0;
  /// Arithmetic on values, with a multiply-add as two.
  int64_t flops = 0;
  bool is_float64 = false;
  bool uses_tensor_cores = false;
  /// On those, at half their rate.
  bool uses_tf32 = false;
  /// The two counts rest on a guess, since the work depends on the data.
  bool is_estimate = false;
  /// As placement reckons them, with loads counted and maths functions weighed: all, and those in the longest chain.
  int64_t operations = 0;
  int64_t serial_operations = 0;
};

/// One run of a row, on a clock that stops while the profiler works.
struct ProfileEvent {
  int row = 0;
  double start_us = 0;
  double duration_us = 0;
  /// What the host spent on launching it, just before its start.
  double launch_us = 0;
};

struct Profile {
  static constexpr size_t kMostEvents = 100000;

  /// In the order first seen.
  std::vector<ProfileRow> rows;
  /// The first kMostEvents.
  std::vector<ProfileEvent> events;
  /// The host's time outside kernels and copies: bytecode, allocation, launches and host functions.
  double host_us = 0;
  /// The part of that which went on launching GPU kernels, one by one.
  double launch_us = 0;
  /// The most that all of the process's tensors and arenas held at once.
  int64_t peak_host_bytes = 0;
  int64_t peak_gpu_bytes = 0;
};

/// The best rates measured on one device.
struct WEFT_API Roofline {
  struct Bandwidth {
    int64_t bytes = 0;
    double gb_per_s = 0;
  };

  DeviceKind device = DeviceKind::Cpu;
  std::string name;
  /// The time of a kernel that does nothing.
  double launch_us = 0;
  double float32_gflop_per_s = 0;
  double float64_gflop_per_s = 0;
  /// In float16. 0 if no row of the profile uses them.
  double tensor_core_gflop_per_s = 0;
  /// For data of rising size, which smaller caches hold less of. The last is that of main memory.
  std::vector<Bandwidth> bandwidths;
  /// From and to pinned memory. 0 if the profile has no such copy.
  double to_gpu_gb_per_s = 0;
  double to_host_gb_per_s = 0;
  /// Other programs kept cores from the test loops, so the rates may be too low.
  bool was_disturbed = false;

  /// The bandwidth that bounds a kernel over so many bytes.
  double gb_per_s(int64_t bytes) const;
  /// The rate that bounds the row's arithmetic.
  double gflop_per_s(const ProfileRow& row) const;
};

/// Measures each device that `profile` used, at the sizes of its rows and with the threads and GPU of `options`.
/// It takes some tenths of a second, and from 256 MiB to 1 GiB of each device's memory.
WEFT_API std::vector<Roofline> measure_rooflines(const Profile& profile, const VMOptions& options);

}  // namespace weft
