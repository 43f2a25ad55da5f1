#include "vm/profiler.h"

namespace weft::vm {

void Profiler::enter_plan(std::span<const KernelWork> kernels) {
  for (const KernelWork& kernel : kernels) work_[kernel.launch] = kernel;
}

ProfileRow& Profiler::add_call(int64_t key, double time_us) {
  auto [entry, added] = row_of_key_.try_emplace(key, rows_.size());
  ProfileRow& row = added ? rows_.emplace_back() : rows_[entry->second];
  ++row.calls;
  row.total_us += time_us;
  return row;
}

void Profiler::add_launch(uint32_t launch, double time_us) {
  const schema::Launch& site = *tables_.launches()->Get(launch);
  ProfileRow& row = add_call(launch, time_us);
  row.name = site.name()->str();
  row.source = site.source()->str();
  row.rule = site.rule()->str();
  row.device = static_cast<DeviceKind>(tables_.kernels()->Get(site.kernel())->device());
  row.bytes += work_[launch].bytes;
  row.operations += work_[launch].operations;
}

void Profiler::add_copy(DeviceKind from, DeviceKind to, int64_t bytes, double time_us) {
  static constexpr std::array kNames = {"copy on the GPU", "copy to the host", "copy to the GPU"};
  int direction = from == to ? 0 : to == DeviceKind::Cpu ? 1 : 2;
  ProfileRow& row = add_call(-1 - direction, time_us);
  row.name = kNames[direction];
  row.device = DeviceKind::Cuda;
  row.bytes += bytes;
}

}  // namespace weft::vm
