// Times one function under cpu, cuda and auto, in turns, and checks each result. regret.py loads it, so that the inputs
// are NumPy's own pageable arrays.
#include <algorithm>
#include <array>
#include <cmath>

#include "vm/base/text.h"
#include "weft/profile.h"
#include "weft/timer.h"

namespace weft::bench {

struct Array {
  void* data;
  const char* dtype;
  int64_t rank;
  const int64_t* shape;
};

namespace {

constexpr int kRounds = 9;
constexpr int kRoundsOfLongCalls = 5;
constexpr double kLongCallUs = 3000;
constexpr double kTurnSeconds = 0.002;
// A device that is so many times slower than the other is not the one that counts, and long calls on it are timed once.
constexpr double kHopeless = 4;

struct Contender {
  const char* name;
  VM vm;
  std::vector<double> turns_us;
};

// They live for as long as the calls are to one file.
std::vector<Contender>& contenders_for(const std::string& file) {
  static std::string latest_file;
  static auto& contenders = *new std::vector<Contender>;
  if (file == latest_file) return contenders;
  Executable executable = Executable::load(file);
  contenders.clear();
  contenders.push_back({"cpu", VM(executable, {.device = DeviceKind::Cpu})});
  contenders.push_back({"cuda", VM(executable, {.device = DeviceKind::Cuda})});
  contenders.push_back({"auto", VM(executable, {.fall_back_to_cpu = false})});
  latest_file = file;
  return contenders;
}

Tensor borrowed(const Array& array) {
  return Tensor::borrow(array.data, parse_dtype(array.dtype).value(), {array.shape, static_cast<size_t>(array.rank)});
}

void check(const char* device, const Tensor& result, const Tensor& expected, float tolerance) {
  if (result.dtype() != DType::Float32 || !std::ranges::equal(result.shape(), expected.shape()))
    fail("{} gave a result of another type than NumPy's", device);
  Tensor on_host = result.to(Device::cpu());
  const auto* found = static_cast<const float*>(on_host.data());
  const auto* wanted = static_cast<const float*>(expected.data());
  for (int64_t i = 0, size = expected.size(); i < size; ++i) {
    if (!(std::abs(found[i] - wanted[i]) <= tolerance))
      fail("{} gave {} at element {}, and NumPy {}", device, found[i], i, wanted[i]);
  }
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

// The machine's speed can change by half between rounds, so `auto` is set against the better device in each round.
double time_beside(const Contender& contender, const Contender& better) {
  std::vector<double> ratios;
  std::ranges::transform(contender.turns_us, better.turns_us, std::back_inserter(ratios), std::divides());
  return median(ratios) * median(better.turns_us);
}

std::string devices_in(const Profile& profile) {
  auto used = [&](DeviceKind device) {
    return std::ranges::any_of(
        profile.rows, [&](const ProfileRow& row) { return row.activity == Activity::Kernel && row.device == device; });
  };
  return !used(DeviceKind::Cuda) ? "cpu" : used(DeviceKind::Cpu) ? "both" : "cuda";
}

std::string time_in_turns(std::vector<Contender>& contenders, const std::vector<Tensor>& inputs, ResultsOn where,
                          const Tensor& expected, float tolerance) {
  std::array<Tensor, 1> results;
  auto call_of = [&](Contender& contender) {
    return [&, function = contender.vm.function()] { function.call(inputs, results, where); };
  };
  for (Contender& contender : contenders) {
    auto call = call_of(contender);
    call();
    check(contender.name, results[0], expected, tolerance);
    contender.turns_us = {time_calls(call, {0, 1, /*warmup_calls=*/0, /*calls_per_sample=*/1}).median_us};
  }
  double better_us = std::min(contenders[0].turns_us[0], contenders[1].turns_us[0]);
  std::vector<Contender*> racing;
  for (Contender& contender : contenders) {
    if (&contender != &contenders.back() && contender.turns_us[0] > std::max(kHopeless * better_us, 10 * kLongCallUs))
      continue;
    contender.turns_us.clear();
    racing.push_back(&contender);
  }
  for (int round = 0; round < (better_us < kLongCallUs ? kRounds : kRoundsOfLongCalls); ++round) {
    // The call before each turn wakes the threads and fills the caches, as the calls before it would have.
    for (Contender* contender : racing)
      contender->turns_us.push_back(time_calls(call_of(*contender), {kTurnSeconds, 1}).median_us);
    std::ranges::next_permutation(racing);
  }
  const double cpu_us = median(contenders[0].turns_us);
  const double cuda_us = median(contenders[1].turns_us);
  std::string answer = str(R"({{"cpu_us": {}, "cuda_us": {}, "auto_us": {}, )", cpu_us, cuda_us,
                           time_beside(contenders[2], contenders[cpu_us < cuda_us ? 0 : 1]));
  call_of(contenders.back())();
  check("auto", results[0], expected, tolerance);
  return answer + str("\"ran_on\": \"{}\"}}", devices_in(contenders.back().vm.profile(call_of(contenders.back()))));
}

}  // namespace

/// `arrays` holds the inputs and then the expected result. Returns a JSON object, which is valid until the next call.
extern "C" WEFT_API const char* time_devices(const char* file, const Array* arrays, int count, bool resident,
                                             float tolerance) {
  static std::string answer;
  try {
    std::vector<Contender>& contenders = contenders_for(file);
    std::vector<Tensor> inputs;
    for (const Array& array : std::span(arrays, count - 1))
      inputs.push_back(borrowed(array).to(resident ? Device::cuda() : Device::cpu()));
    answer = time_in_turns(contenders, inputs, resident ? ResultsOn::Gpu : ResultsOn::Host, borrowed(arrays[count - 1]),
                           tolerance);
  } catch (const std::exception& error) {
    answer = str("{{\"error\": {}}}", quote(error.what()));
  }
  return answer.c_str();
}

}  // namespace weft::bench
