// Measures the devices' limits at the sizes that a profile needs.
#include <bit>
#include <set>

#include "vm/base/host_cpu.h"
#include "vm/devices/gpu.h"
#include "weft/profile.h"

namespace weft {
namespace {

constexpr double kPerUsInGiga = 1e3;
// Less than this is in the first-level cache like this much.
constexpr int64_t kSmallestMeasuredBytes = 16 << 10;

// Rounds down to three significant bits. That bounds the number of tests, and can only raise a roof.
int64_t measured_size(int64_t bytes) {
  bytes = std::max(bytes, kSmallestMeasuredBytes);
  int dropped = static_cast<int>(std::bit_width(static_cast<uint64_t>(bytes))) - 3;
  return bytes >> dropped << dropped;
}

Roofline measure(vm::DeviceProbe& probe, DeviceKind device, const Profile& profile) {
  Roofline roofline{.device = device, .name = probe.name()};
  int64_t past_caches = std::clamp<int64_t>(8 * probe.cache_bytes(), 256 << 20, 1 << 30);
  std::set<int64_t, std::greater<>> sizes = {past_caches};
  for (const ProfileRow& row : profile.rows) {
    if (row.device != device || row.job_runs == 0) continue;
    if (row.activity == Activity::CopyToGpu) {
      roofline.to_gpu_gb_per_s = probe.link_bytes_per_us(DeviceKind::Cuda) / kPerUsInGiga;
    } else if (row.activity == Activity::CopyToHost) {
      roofline.to_host_gb_per_s = probe.link_bytes_per_us(DeviceKind::Cpu) / kPerUsInGiga;
    } else {
      sizes.insert(std::min(measured_size(row.bytes / row.job_runs), past_caches));
    }
  }
  // What more data can reach, less can too.
  double best = 0;
  for (int64_t bytes : sizes) {
    best = std::max(best, probe.bytes_per_us(bytes) / kPerUsInGiga);
    roofline.bandwidths.insert(roofline.bandwidths.begin(), {bytes, best});
  }
  roofline.float32_gflop_per_s = probe.flops_per_us(DType::Float32) / kPerUsInGiga;
  roofline.float64_gflop_per_s = probe.flops_per_us(DType::Float64) / kPerUsInGiga;
  if (device == DeviceKind::Cuda && std::ranges::any_of(profile.rows, &ProfileRow::uses_tensor_cores))
    roofline.tensor_core_gflop_per_s = probe.flops_per_us(DType::Float16) / kPerUsInGiga;
  roofline.launch_us = probe.launch_us();
  roofline.was_disturbed = probe.was_disturbed();
  return roofline;
}

}  // namespace

double Roofline::gb_per_s(int64_t bytes) const {
  double rate = 0;
  for (const Bandwidth& bandwidth : bandwidths) {
    if (rate == 0 || bandwidth.bytes <= bytes) rate = bandwidth.gb_per_s;
  }
  return rate;
}

double Roofline::gflop_per_s(const ProfileRow& row) const {
  if (row.uses_tensor_cores) return tensor_core_gflop_per_s / (row.uses_tf32 ? 2 : 1);
  return row.is_float64 ? float64_gflop_per_s : float32_gflop_per_s;
}

std::vector<Roofline> measure_rooflines(const Profile& profile, const VMOptions& options) {
  std::vector<Roofline> rooflines;
  for (DeviceKind device : {DeviceKind::Cpu, DeviceKind::Cuda}) {
    if (std::ranges::count(profile.rows, device, &ProfileRow::device) == 0) continue;
    std::unique_ptr<vm::DeviceProbe> probe = device == DeviceKind::Cpu
                                                 ? vm::probe_cpu(options.threads > 0 ? options.threads : usable_cores())
                                                 : vm::open_gpu(options.gpu_index).create_probe();
    rooflines.push_back(measure(*probe, device, profile));
  }
  return rooflines;
}

}  // namespace weft
