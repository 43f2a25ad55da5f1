#include "weft/timer.h"

#include <algorithm>
#include <vector>

#include "vm/profiler.h"

namespace weft {
namespace {

// Reading the clock takes some 30 ns, which is under 1% of this.
constexpr double kShortestSampleUs = 5;
constexpr double kWarmUpShare = 0.1;

}  // namespace

Timing time_calls(const std::function<void()>& work, const TimerOptions& options) {
  int64_t batch = 1;
  auto time_batch = [&] {
    return vm::host_time_us([&] {
      for (int64_t i = 0; i < batch; ++i) work();
    });
  };
  double budget_us = options.min_seconds * 1e6;
  for (double spent_us = 0, sample_us = 0; spent_us <= kWarmUpShare * budget_us || sample_us < kShortestSampleUs;) {
    sample_us = time_batch();
    spent_us += sample_us;
    if (sample_us < kShortestSampleUs) batch *= 2;
  }
  std::vector<double> samples;
  for (double spent_us = 0; spent_us <= budget_us || std::ssize(samples) < options.min_samples;) {
    samples.push_back(time_batch());
    spent_us += samples.back();
  }
  std::ranges::sort(samples);
  auto percentile = [&](size_t percent) {
    return samples[samples.size() * percent / 100] / static_cast<double>(batch);
  };
  return {percentile(50), percentile(10), percentile(90), std::ssize(samples) * batch};
}

}  // namespace weft
