#include "weft/timer.h"

#include "vm/machine.h"
#include "vm/sampler.h"

namespace weft {
namespace {

constexpr int64_t kCallsInGraph = 10;
// Beside a call this long, one launch and wait do not show.
constexpr double kLongCallUs = 10e3;
// A graph takes some microseconds and kilobytes to build for each launch in it.
constexpr int64_t kMostLaunchesInGraph = Profile::kMostEvents;

bool stays_on_gpu(const ProfileRow& row) {
  return row.device == DeviceKind::Cuda && (row.activity == Activity::Kernel || row.activity == Activity::CopyOnDevice);
}

double gpu_us(const Profile& profile) {
  double total_us = 0;
  for (const ProfileRow& row : profile.rows) total_us += row.device == DeviceKind::Cuda ? row.total_us : 0;
  return total_us;
}

int64_t launches_in(const Profile& profile) {
  int64_t launches = 0;
  for (const ProfileRow& row : profile.rows) launches += row.calls;
  return launches;
}

// Replays recorded work as graphs, each built when its number of calls is first wanted.
class Replayer {
 public:
  Replayer(vm::GpuStream& stream, const vm::GpuRecording& recording) : stream_(stream), recording_(recording) {}

  const std::function<void()>& graph_of(int64_t calls) {
    std::function<void()>& graph = graphs_[calls];
    if (graph) return graph;
    graph = stream_.record([this, calls] {
      for (int64_t call = 0; call < calls; ++call) {
        for (const vm::GpuCommand& command : recording_.commands) command(stream_);
      }
    });
    return graph;
  }

 private:
  vm::GpuStream& stream_;
  const vm::GpuRecording& recording_;
  std::map<int64_t, std::function<void()>> graphs_;
};

}  // namespace

Timing time_calls(const std::function<void()>& work, const TimerOptions& options) {
  return vm::Sampler(options).sample([&](int64_t calls) {
    return vm::host_time_us([&] {
      for (int64_t call = 0; call < calls; ++call) work();
    });
  });
}

GpuTiming time_on_gpu(const Function& function, std::span<const Tensor> inputs, const TimerOptions& options) {
  vm::DeviceSet& devices = vm::Machine::of(function).devices();
  std::vector<Tensor> results(function.signature().result_count);
  auto call = [&] { function.call(inputs, results, ResultsOn::EitherDevice); };
  call();
  vm::Sampler sampler(options);
  vm::Profiler survey = devices.create_profiler();
  Profile profile = devices.profile(survey, call);
  int64_t usual_calls = gpu_us(profile) + profile.host_us < kLongCallUs ? kCallsInGraph : 1;

  GpuTiming timing;
  bool all_on_gpu = std::ranges::all_of(profile.rows, stays_on_gpu);
  auto time_enqueuing = [&](int64_t calls) {
    double us = vm::host_time_us([&] {
      for (; calls > 0; --calls) function.enqueue(inputs, results);
    });
    devices.wait();
    return us;
  };
  timing.host = sampler.sample(time_enqueuing, all_on_gpu ? usual_calls : 0);
  if (gpu_us(profile) == 0) return timing;

  // A recording holds all that the call allocates, where the call itself may use the same memory many times.
  if (!all_on_gpu || survey.allocated_gpu_bytes() > 2 * profile.peak_gpu_bytes ||
      launches_in(profile) * options.calls_per_sample.value_or(usual_calls) > kMostLaunchesInGraph) {
    auto time_pieces = [&](int64_t calls) {
      double us = 0;
      for (; calls > 0; --calls) {
        vm::Profiler profiler = devices.create_profiler();
        us += gpu_us(devices.profile(profiler, call));
      }
      return us;
    };
    timing.device = sampler.sample(time_pieces, 1);
    return timing;
  }

  vm::GpuRecording recording;
  vm::Profiler recorder = devices.create_profiler(&recording);
  devices.profile(recorder, call);
  vm::GpuStream& stream = devices.stream();
  Replayer replayer(stream, recording);
  auto time_replay = [&](int64_t calls) {
    const std::function<void()>& graph = replayer.graph_of(calls);
    return vm::host_time_us([&] {
      graph();
      stream.wait();
    });
  };
  timing.replay = sampler.sample(time_replay, usual_calls);
  timing.device = sampler.sample([&](int64_t calls) { return stream.time(replayer.graph_of(calls)); }, usual_calls);
  devices.wait();
  return timing;
}

}  // namespace weft
