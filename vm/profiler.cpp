#include "vm/profiler.h"

#include "vm/devices/transfers.h"

namespace weft::vm {
namespace {

// Totals of many large counts stop at the largest number.
void add_to(int64_t& total, int64_t more) {
  if (__builtin_add_overflow(total, more, &total)) total = INT64_MAX;
}

}  // namespace

Profiler::Profiler(const schema::Executable& tables, int gpu_index)
    : tables_(tables),
      gpu_index_(gpu_index),
      work_(tables.launches()->size()),
      row_of_launch_(work_.size(), -1),
      is_due_(work_.size()) {
  host_pool().start_lap();
  gpu_pool(gpu_index).start_lap();
  left_ = host_now();
}

void Profiler::enter_plan(std::span<const KernelWork> kernels, const MachineProfile& machine) {
  machine_ = &machine;
  for (const KernelWork& kernel : kernels) {
    work_[kernel.launch] = kernel;
    is_due_[kernel.launch] = true;
  }
}

Profiler::Span Profiler::time_command(GpuStream& stream, const GpuCommand& command) {
  Span span{host_now()};
  span.duration_us = stream.time([&] { span.launch_us = host_time_us([&] { command(stream); }); });
  return span;
}

void Profiler::run_on_gpu(uint32_t launch, GpuStream& stream, const GpuCommand& command) {
  Span span = time_command(stream, command);
  profile_.launch_us += span.launch_us;
  add_launch(launch, span);
}

void Profiler::copy_with_gpu(DeviceKind from, DeviceKind to, int64_t bytes, GpuStream& stream,
                             const GpuCommand& command) {
  Span span = time_command(stream, command);
  // The host takes part in a copy to or from its memory, so its time is the copy's own.
  if (from != to) span.launch_us = 0;
  add_copy(from, to, bytes, span);
}

int Profiler::row_of(uint32_t launch) {
  const schema::Launch& site = *tables_.launches()->Get(launch);
  JobKey key{tables_.launches()->Get(launch - site.step())->kernel(), site.name()->string_view(),
             site.source()->string_view(), site.rule()->string_view()};
  int job = jobs_.try_emplace(key, jobs_.size()).first->second;
  auto [entry, added] = row_of_step_.try_emplace(std::pair(job, site.step()), profile_.rows.size());
  if (!added) return entry->second;
  ProfileRow& row = profile_.rows.emplace_back();
  row.name = site.name()->str();
  row.device = static_cast<DeviceKind>(tables_.kernels()->Get(site.kernel())->device());
  row.source = site.source()->str();
  if (site.lines() != nullptr) row.lines.assign(site.lines()->begin(), site.lines()->end());
  for (uint32_t i = 0; site.nodes() != nullptr && i < site.nodes()->size(); ++i)
    row.nodes.push_back(site.nodes()->Get(i)->str());
  row.rule = site.rule()->str();
  row.fallback_reason = flatbuffers::GetString(site.fallback_reason());
  row.job = job;
  row.step = static_cast<int>(site.step());
  row.is_float64 = site.is_float64();
  row.uses_tensor_cores = tables_.kernels()->Get(site.kernel())->uses_tensor_cores();
  row.uses_tf32 = tables_.kernels()->Get(site.kernel())->uses_tf32();
  row.is_estimate = site.is_estimate();
  return entry->second;
}

void Profiler::add_launch(uint32_t launch, Span span) {
  if (row_of_launch_[launch] < 0) row_of_launch_[launch] = row_of(launch);
  ProfileRow& row = profile_.rows[row_of_launch_[launch]];
  if (uint32_t first = launch - tables_.launches()->Get(launch)->step(); is_due_[first]) {
    is_due_[first] = false;
    ++row.job_runs;
    add_to(row.bytes, work_[launch].least_bytes);
    add_to(row.flops, work_[launch].flops);
  }
  row.predicted_us += work_[launch].predicted_us;
  add_to(row.operations, work_[launch].operations);
  add_to(row.serial_operations, work_[launch].serial_steps);
  add_span(row_of_launch_[launch], span);
}

void Profiler::add_copy(DeviceKind from, DeviceKind to, int64_t bytes, Span span) {
  int job = jobs_.try_emplace(JobKey{0, copy_name(from, to), {}, {}}, jobs_.size()).first->second;
  auto [entry, added] = row_of_step_.try_emplace(std::pair(job, 0), profile_.rows.size());
  if (added) {
    Activity across = to == DeviceKind::Cpu ? Activity::CopyToHost : Activity::CopyToGpu;
    profile_.rows.push_back({.activity = from == to ? Activity::CopyOnDevice : across,
                             .name = copy_name(from, to),
                             .device = from == to ? to : DeviceKind::Cuda,
                             .job = job});
  }
  ++profile_.rows[entry->second].job_runs;
  if (machine_ != nullptr && from != to) profile_.rows[entry->second].predicted_us += copy_us(*machine_, to, bytes);
  // Within one memory, each byte is both read and written.
  add_to(profile_.rows[entry->second].bytes, from == to ? 2 * bytes : bytes);
  add_span(entry->second, span);
}

void Profiler::add_span(int row, Span span) {
  double host_us = us_between(left_, span.entered) + span.launch_us;
  profile_.host_us += host_us;
  clock_us_ += host_us;
  if (profile_.events.size() < Profile::kMostEvents)
    profile_.events.push_back({row, clock_us_, span.duration_us, span.launch_us});
  clock_us_ += span.duration_us;
  ++profile_.rows[row].calls;
  profile_.rows[row].total_us += span.duration_us;
  left_ = host_now();
}

Profile Profiler::finish() {
  profile_.host_us += us_between(left_, host_now());
  profile_.peak_host_bytes = host_pool().lap_peak_bytes();
  profile_.peak_gpu_bytes = gpu_pool(gpu_index_).lap_peak_bytes();
  return std::move(profile_);
}

}  // namespace weft::vm
