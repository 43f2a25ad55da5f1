// Times one compiled function from C++, beside the floors that it is judged against. Prints one JSON object.
#include <dlfcn.h>

#include <algorithm>
#include <cstring>
#include <thread>

#include "tools/parts/benchmark.h"
#include "tools/parts/command_line.h"
#include "tools/parts/inputs.h"
#include "tools/parts/tensor_files.h"
#include "vm/base/host_cpu.h"
#include "vm/base/text.h"
#include "vm/devices/cuda_driver.h"

namespace {

// Counted by the allocation functions below, which take the place of the C library's in every library of the process.
thread_local int64_t allocations = 0;

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
extern "C" {
void* __libc_malloc(size_t size);
void* __libc_memalign(size_t alignment, size_t size);

WEFT_API void* malloc(size_t size) noexcept {
  ++allocations;
  return __libc_malloc(size);
}

WEFT_API void* aligned_alloc(size_t alignment, size_t size) noexcept {
  ++allocations;
  return __libc_memalign(alignment, size);
}
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming,readability-inconsistent-declaration-parameter-name)

namespace weft::tools {
namespace {

constexpr int64_t kCopyBytes = int64_t{512} << 20;
constexpr int kQueuedCalls = 10;
constexpr int kCountedCalls = 5;
constexpr TimerOptions kTimer{.min_seconds = 0.5, .min_samples = 15};

constexpr const char* kEmptyKernel =
    ".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry nothing() { ret; }\n";

std::string json(const Timing& timing, double share = 1) {
  return str(R"({{"median_us": {}, "p10_us": {}, "p90_us": {}, "count": {}}})", timing.median_us * share,
             timing.p10_us * share, timing.p90_us * share, timing.count);
}

double copy_rate(const std::function<void()>& copy) {
  return 2.0 * kCopyBytes / time_calls(copy, kTimer).median_us / 1e3;
}

// The C library's memcpy, on every core.
double host_copy_rate() {
  Tensor from = Tensor::empty(DType::UInt8, std::array{kCopyBytes});
  Tensor to = Tensor::empty(DType::UInt8, std::array{kCopyBytes});
  std::memset(from.data(), 1, kCopyBytes);
  int64_t share = (kCopyBytes / usable_cores() + 4095) / 4096 * 4096;
  return copy_rate([&] {
    std::vector<std::jthread> threads;
    for (int64_t at = 0; at < kCopyBytes; at += share) {
      threads.emplace_back([&, at] {
        std::memcpy(static_cast<char*>(to.data()) + at, static_cast<char*>(from.data()) + at,
                    std::min(share, kCopyBytes - at));
      });
    }
  });
}

struct Round {
  Timing call;
  double copy_rate = 0;
};

// A shared machine's bandwidth drifts from second to second, so the two take turns, and the median round counts.
Round time_beside_host_copy(const std::function<void()>& call) {
  std::array<Round, 3> rounds;
  for (Round& round : rounds) round = {time_calls(call, kTimer), host_copy_rate()};
  std::ranges::sort(rounds, {}, [](const Round& round) { return round.call.median_us * round.copy_rate; });
  return rounds[1];
}

// Straight through the driver, in the context that the VM has left current.
std::string gpu_floors() {
  using vm::CudaDriver;
  const CudaDriver& driver = CudaDriver::get();
  CudaDriver::Handle stream = nullptr;
  CudaDriver::Handle module = nullptr;
  CudaDriver::Handle kernel = nullptr;
  driver.check(driver.stream_create(&stream, CudaDriver::kStreamNonBlocking), "cuStreamCreate");
  driver.check(driver.module_load(&module, kEmptyKernel), "cuModuleLoadData");
  driver.check(driver.module_function(&kernel, module, "nothing"), "cuModuleGetFunction");
  auto wait = [&] { driver.check(driver.stream_synchronize(stream), "cuStreamSynchronize"); };
  Timing bare = time_calls(
      [&] {
        driver.check(driver.launch(kernel, 1, 1, 1, 32, 1, 1, 0, stream, nullptr, nullptr), "cuLaunchKernel");
        wait();
      },
      kTimer);
  Tensor memory = Tensor::empty(DType::UInt8, std::array{2 * kCopyBytes}, Device::cuda());
  auto start = reinterpret_cast<CudaDriver::Address>(memory.data());
  double rate = copy_rate([&] {
    driver.check(driver.copy_on_device(start, start + kCopyBytes, kCopyBytes, stream), "cuMemcpyDtoDAsync");
    wait();
  });
  return str(R"("bare_launch": {}, "copy_gb_per_s": {})", json(bare), rate);
}

bool driver_is_loaded() { return ::dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD) != nullptr; }

void run(const std::string& file, const InputOptions& given, const std::string& device, const std::string& output) {
  if (device != "auto" && device != "cpu" && device != "cuda") throw UsageError("--device: expected auto, cpu or cuda");
  bool resident = device == "cuda";
  VMOptions options;
  if (device != "auto") options.device = resident ? DeviceKind::Cuda : DeviceKind::Cpu;
  VM vm(Executable::load(file), options);
  Function function = vm.function();
  std::vector<Tensor> inputs =
      moved_to(gather_inputs(function.signature(), given, {}), resident ? Device::cuda() : Device::cpu());
  std::vector<Tensor> results(function.signature().result_count);
  auto call = [&] { function.call(inputs, results, resident ? ResultsOn::Gpu : ResultsOn::Host); };

  call();
  Round round = resident ? Round{time_calls(call, kTimer)} : time_beside_host_copy(call);
  std::vector<std::string> fields = {str(R"("call": {})", json(round.call))};
  if (resident) {
    auto queue = [&] {
      for (int i = 0; i < kQueuedCalls; ++i) function.enqueue(inputs, results);
      vm.wait();
    };
    fields.push_back(str(R"("device": {})", json(time_calls(queue, kTimer), 1.0 / kQueuedCalls)));
  }
  int64_t before = allocations;
  for (int i = 0; i < kCountedCalls; ++i) call();
  fields.push_back(str(R"("mallocs_per_call": {})", static_cast<double>(allocations - before) / kCountedCalls));
  int64_t launches = 0;
  for (const ProfileRow& row : vm.profile(call)) launches += row.rule.empty() ? 0 : row.calls;
  bool used_gpu = std::ranges::any_of(vm.explain(),
                                      [](const Placement& placement) { return placement.chosen == DeviceKind::Cuda; });
  fields.push_back(str(R"("launches_per_call": {}, "ran_on": "{}", "gpu_opened": {})", launches,
                       used_gpu ? "cuda" : "cpu", driver_is_loaded()));
  if (!output.empty()) write_results(output, results);
  fields.push_back(resident ? gpu_floors() : str(R"("copy_gb_per_s": {})", round.copy_rate));
  write_to_stdout("{" + join(fields) + "}\n");
}

}  // namespace
}  // namespace weft::tools

int main(int argc, char** argv) {
  std::string file;
  std::string device = "auto";
  std::string output;
  weft::tools::InputOptions inputs;
  weft::tools::CommandLine line("weft_bench", "Times a compiled function from C++.");
  line.option("file", file, "FILE", "A .weft file");
  line.option("inputs", inputs.words, "INPUT", "As for vmrun");
  line.flag("--random", inputs.random, "Make seeded values for the inputs not given");
  line.option("--device", device, "DEVICE", "auto, cpu, or cuda with inputs and results resident");
  line.option("--output", output, "DIR", "Write the results there");
  return line.run(argc, argv, [&] { weft::tools::run(file, inputs, device, output); });
}
