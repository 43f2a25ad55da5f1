#include "weft/calibration.h"

#include <cstring>
#include <fstream>
#include <thread>

#include "vm/base/cost_model.h"
#include "vm/base/host_cpu.h"
#include "vm/base/text.h"
#include "vm/devices/cuda_probe.h"
#include "vm/devices/host_clock.h"
#include "vm/devices/launch_queue.h"
#include "vm/devices/thread_pool.h"
#include "vm/devices/transfers.h"
#include "vm/profile_store.h"

namespace weft::vm {
namespace {

constexpr int64_t kKiB = 1 << 10;
constexpr int64_t kMiB = 1 << 20;
// What generated kernels reach of the rates of the probes' ideal loops.
constexpr double kShareOfPeak = 0.89;

// A price stands for the usual call, so it is a median, where a roofline is a minimum. `sample` gives one time.
double median_of(const std::function<double()>& sample) {
  constexpr double kSamplingUs = 20e3;
  constexpr size_t kFewestSamples = 3;
  sample();
  std::vector<double> samples;
  for (HostTime start = host_now(); samples.size() < kFewestSamples || us_between(start, host_now()) < kSamplingUs;)
    samples.push_back(sample());
  std::ranges::sort(samples);
  return samples[samples.size() / 2];
}

double median_us(const std::function<void()>& work) {
  return median_of([&] { return host_time_us(work); });
}

using Line [[gnu::vector_size(64)]] = float;

[[gnu::always_inline]] inline void add_each_line(Line* sums, const Line* a, const Line* b, int64_t count) {
  for (int64_t i = 0; i < count; ++i) sums[i] = a[i] + b[i];
}
[[gnu::target("avx512f")]] void add_with_avx512(Line* sums, const Line* a, const Line* b, int64_t count) {
  add_each_line(sums, a, b, count);
}
[[gnu::target("avx2")]] void add_with_avx2(Line* sums, const Line* a, const Line* b, int64_t count) {
  add_each_line(sums, a, b, count);
}

// Chosen here, since the loader's choice among clones would run before a sanitizer has started.
void add_lines(Line* sums, const Line* a, const Line* b, int64_t count) {
  if (host_cpu_level() >= 4) return add_with_avx512(sums, a, b, count);
  host_cpu_level() == 3 ? add_with_avx2(sums, a, b, count) : add_each_line(sums, a, b, count);
}

// An element-wise kernel over `bytes` in all, in tasks of the usual size.
double bytes_per_us(const Tensor& memory, int64_t bytes, int threads) {
  static constexpr int64_t kLinesPerTask = 1024;
  struct Arrays {
    Line* start;
    int64_t tasks;
  } arrays{static_cast<Line*>(memory.data()), std::max<int64_t>(bytes / 3 / int64_t{sizeof(Line)} / kLinesPerTask, 1)};
  auto run = [](void* state, int64_t begin, int64_t end) {
    auto [start, tasks] = *static_cast<Arrays*>(state);
    Line* a = start + begin * kLinesPerTask;
    add_lines(a + 2 * tasks * kLinesPerTask, a, a + tasks * kLinesPerTask, (end - begin) * kLinesPerTask);
  };
  return static_cast<double>(3 * arrays.tasks * kLinesPerTask * sizeof(Line)) /
         median_us([&] { run_in_parallel(threads, arrays.tasks, run, &arrays); });
}

// What sharing adds to one task of `task_us` on each thread.
double sharing_us(int threads, double task_us) {
  auto spin = [](void* us, int64_t begin, int64_t end) {
    HostTime start = host_now();
    while (us_between(start, host_now()) < *static_cast<double*>(us) * static_cast<double>(end - begin)) continue;
  };
  return std::max(host_time_us([&] { run_in_parallel(threads, threads, spin, &task_us); }) - task_us, 0.0);
}

// A turn of a recurrence counts as four steps: a load, a product, a sum and a store.
double serial_step_us() {
  constexpr int kTurns = 10000;
  auto recur = [] {
    float value = 1;
    for (int turn = 0; turn < kTurns; ++turn) {
      value = value * 0.5F + 1;
      __asm__ volatile("" : "+x"(value));
    }
  };
  return median_us(recur) / (4 * kTurns);
}

int64_t cache_bytes_at(int index, int64_t if_unknown) {
  int64_t kibibytes = 0;
  std::ifstream(str("/sys/devices/system/cpu/cpu0/cache/index{}/size", index)) >> kibibytes;
  return kibibytes > 0 ? kibibytes * kKiB : if_unknown;
}

void measure_host_memory(MachineProfile& machine, int threads) {
  int64_t own_bytes = std::clamp(cache_bytes_at(2, kMiB), 256 * kKiB, 16 * kMiB);
  // Other programs have the rest of it.
  int64_t shared_bytes = std::clamp(cache_bytes_at(3, 0) * 3 / 5, 4 * own_bytes, 128 * kMiB);
  int64_t all_bytes = std::max(6 * shared_bytes / kMiB, int64_t{128}) * kMiB;
  Tensor memory = Tensor::empty(DType::UInt8, {&all_bytes, 1});
  auto clear = [](void* start, int64_t begin, int64_t end) {
    std::memset(static_cast<char*>(start) + begin * kMiB, 0, (end - begin) * kMiB);
  };
  run_in_parallel(threads, all_bytes / kMiB, clear, memory.data());
  machine.cpu_cache_bytes = static_cast<double>(own_bytes);
  machine.cpu_shared_cache_bytes = static_cast<double>(shared_bytes);
  machine.cpu_cache_bytes_per_us = bytes_per_us(memory, own_bytes / 2, 1);
  machine.cpu_core_shared_cache_bytes_per_us = bytes_per_us(memory, 3 * own_bytes, 1);
  machine.cpu_shared_cache_bytes_per_us = bytes_per_us(memory, shared_bytes / 2, threads);
  machine.cpu_core_memory_bytes_per_us = bytes_per_us(memory, all_bytes, 1);
  machine.cpu_memory_bytes_per_us = bytes_per_us(memory, all_bytes, threads);
}

void measure_cpu(MachineProfile& machine, std::vector<std::string>& warnings) {
  const int threads = usable_cores();
  std::unique_ptr<DeviceProbe> one = probe_cpu(1);
  std::unique_ptr<DeviceProbe> all = probe_cpu(threads);
  machine.hardware = all->name();
  machine.cpu_threads = threads;
  // A neighbour on the same core halves the rate for a while, unseen. So the best of three moments counts.
  double core_flops = 0;
  double crowded_flops = 0;
  auto measure_arithmetic = [&] {
    crowded_flops = std::max(crowded_flops, all->flops_per_us(DType::Float32) / threads);
    std::this_thread::sleep_for(std::chrono::duration<double, std::micro>(3 * kThreadsSpinUs));
    core_flops = std::max({core_flops, crowded_flops, one->flops_per_us(DType::Float32)});
  };
  measure_arithmetic();
  machine.cpu_serial_step_us = serial_step_us();
  if (threads > 1) {
    // Tasks outlast the sharing, so that every thread comes to take one.
    machine.cpu_fork_us = median_of([&] { return sharing_us(threads, threads); }) / threads;
    machine.cpu_wake_us = median_of([&] {
      std::this_thread::sleep_for(std::chrono::duration<double, std::micro>(3 * kThreadsSpinUs));
      return sharing_us(threads, 400);
    });
  }
  measure_arithmetic();
  measure_host_memory(machine, threads);
  measure_arithmetic();
  int lanes = 4 << std::clamp(host_cpu_level() - 2, 0, 2);
  machine.cpu_core_operations_per_us = kShareOfPeak * core_flops / 2 / lanes;
  machine.cpu_crowded_share = crowded_flops / core_flops;
  if (one->was_disturbed() || all->was_disturbed())
    warnings.emplace_back("other programs kept cores busy, so the CPU's figures may be too low");
}

void measure_kernels(MachineProfile& machine, DeviceProbe& probe) {
  // The least kernel that does anything also waits for memory once.
  constexpr double kMemoryLatencyUs = 0.45;
  machine.gpu_multiprocessors = probe.multiprocessors();
  double flops = probe.flops_per_us(DType::Float32);
  machine.gpu_operations_per_us = flops / 2;
  machine.gpu_float64_share = std::min(probe.flops_per_us(DType::Float64) / flops, 1.0);
  machine.gpu_cache_bytes = static_cast<double>(probe.cache_bytes()) / 2;
  machine.gpu_cache_bytes_per_us = kShareOfPeak * probe.bytes_per_us(probe.cache_bytes() / 4);
  machine.gpu_memory_bytes_per_us =
      kShareOfPeak * probe.bytes_per_us(std::clamp(8 * probe.cache_bytes(), 256 * kMiB, 1024 * kMiB));
  machine.gpu_kernel_us = probe.launch_us() + kMemoryLatencyUs;
}

// Launches, waits and copies, made the way that a long-lived VM makes them.
class StreamTimer {
 public:
  explicit StreamTimer(Gpu& gpu)
      : module_(gpu.load({.ptx = pause_ptx()})),
        pause_(module_->find("pause")),
        stream_(gpu.create_stream()),
        transfers_(gpu, *stream_, {.threads = usable_cores(), .long_lived = true, .with_graphs = true}) {}

  void measure_launches(MachineProfile& machine) {
    // What one dependent instruction waits for the one before it, loads among them.
    constexpr double kCyclesPerStep = 6.5;
    constexpr int64_t kCycles = 1000000;
    constexpr int kLaunches = 16;
    auto launch = [&](int64_t cycles) { stream_->launch(pause_, 1, 1, {&cycles, 1}); };
    auto host_us = [&](const std::function<void()>& work) {
      return median_of([&] {
        stream_->wait();
        return host_time_us(work);
      });
    };
    machine.gpu_serial_step_us =
        median_of([&] { return stream_->time([&] { launch(kCycles); }); }) / kCycles * kCyclesPerStep;
    machine.gpu_launch_us = host_us([&] {
                              for (int i = 0; i < kLaunches; ++i) launch(0);
                            }) /
                            kLaunches;
    double replay_us = host_us([&] {
      queue_kernel();
      stream_->submit();
    });
    machine.gpu_replay_share = std::min(replay_us / machine.gpu_launch_us, 1.0);
    bare_us_ = median_us([&] {
      queue_kernel();
      transfers_.finish();
    });
    machine.gpu_wait_us = std::max(bare_us_ - replay_us - machine.gpu_kernel_us, 0.0);
  }

  void measure_copies(MachineProfile& machine) {
    constexpr int64_t kTiny = 64;
    machine.transfer_us = (copy_us(DeviceKind::Cuda, kTiny) + copy_us(DeviceKind::Cpu, kTiny)) / 2;
    auto measure = [&](DeviceKind to, double& small_rate, double& start_us, double& rate) {
      constexpr int64_t kMiddling = 2 * kMiB;
      constexpr int64_t kLarge = 64 * kMiB;
      auto moving_us = [&](int64_t bytes) { return std::max(copy_us(to, bytes) - machine.transfer_us, 0.1); };
      small_rate = kLargestSmallCopyBytes / moving_us(kLargestSmallCopyBytes);
      rate = kLarge / moving_us(kLarge);
      start_us = std::max(moving_us(kMiddling) - kMiddling / rate, 0.0);
    };
    measure(DeviceKind::Cuda, machine.upload_small_bytes_per_us, machine.upload_start_us, machine.upload_bytes_per_us);
    measure(DeviceKind::Cpu, machine.download_small_bytes_per_us, machine.download_start_us,
            machine.download_bytes_per_us);
  }

 private:
  void queue_kernel() { stream_->queue().push({pause_, 1, 1, std::array<int64_t, 1>{0}}, "pause"); }

  // What the copy adds to a kernel and the wait for it.
  double copy_us(DeviceKind to, int64_t bytes) {
    std::span<const int64_t> shape(&bytes, 1);
    Tensor on_gpu = TensorBlock::adopt(stream_->allocate(DType::UInt8, shape));
    bool uploads = to == DeviceKind::Cuda;
    Tensor on_host = uploads ? Tensor::empty(DType::UInt8, shape)
                             : TensorBlock::adopt(transfers_.allocate_on_host(DType::UInt8, shape));
    std::memset(on_host.data(), 1, bytes);
    double us = median_us([&] {
      if (uploads) {
        transfers_.upload(TensorBlock::of(on_gpu), TensorBlock::of(on_host), /*from_caller=*/true);
        transfers_.complete(TensorBlock::of(on_gpu));
      }
      queue_kernel();
      if (!uploads) transfers_.download(TensorBlock::of(on_host), TensorBlock::of(on_gpu));
      transfers_.finish();
    });
    return std::max(us - bare_us_, 0.0);
  }

  std::unique_ptr<GpuModule> module_;
  GpuKernel pause_;
  std::unique_ptr<GpuStream> stream_;
  Transfers transfers_;
  double bare_us_ = 0;
};

void measure_gpu(MachineProfile& machine, int gpu_index) {
  if (gpu_index < 0 || gpu_index >= kMaxGpus) fail("there is no cuda:{}", gpu_index);
  if (!gpu_is_open(gpu_index)) machine.gpu_open_us = host_time_us([&] { open_gpu(gpu_index); });
  Gpu& gpu = open_gpu(gpu_index);
  {
    std::unique_ptr<DeviceProbe> probe = gpu.create_probe();
    machine.hardware += "; " + probe->name();
    measure_kernels(machine, *probe);
  }
  StreamTimer timer(gpu);
  timer.measure_launches(machine);
  timer.measure_copies(machine);
}

}  // namespace
}  // namespace weft::vm

namespace weft {

Calibration calibrate(int gpu_index, bool needs_gpu) {
  Calibration calibration;
  vm::MachineProfile machine;
  vm::measure_cpu(machine, calibration.warnings);
  try {
    vm::MachineProfile with_gpu = machine;
    vm::measure_gpu(with_gpu, gpu_index);
    machine = with_gpu;
  } catch (const Error& error) {
    if (needs_gpu) fail("the GPU cannot be used: {}", error.what());
    calibration.warnings.push_back(
        str("the GPU's figures are the defaults, since it cannot be used: {}", error.what()));
  }
  calibration.profile = vm::machine_profile_json(machine);
  calibration.path = vm::store_machine_profile(machine, gpu_index);
  return calibration;
}

}  // namespace weft
