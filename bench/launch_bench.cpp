// Times a chain of small GPU kernels that cannot fuse, beside the same chain as a bare CUDA graph. Prints a table.
#include <algorithm>
#include <numeric>

#include "reports/benchmark.h"
#include "reports/figures.h"
#include "tools/parts/command_line.h"
#include "vm/base/text.h"
#include "vm/devices/cuda_driver.h"

namespace weft::tools {
namespace {

using namespace reports;

using vm::CudaDriver;

constexpr int kKernels = 100;
constexpr int64_t kThreads = 256;
// Far more than a VM keeps graphs for, so that every call has to patch one.
constexpr int kInputs = 120;
constexpr int kShapes = 600;
constexpr int kWarmUpCalls = 50;
constexpr int kRounds = 7;
constexpr double kRoundSeconds = 0.02;
constexpr double kMostTimesBare = 1.2;

// Each kernel reverses a row through shared memory, which keeps it from fusing, and adds 1.
std::string chain_script() {
  std::string script = str(R"(
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def step(x_handle: T.handle, y_handle: T.handle):
        n = T.int64()
        x = T.match_buffer(x_handle, (n, {0}), "int32")
        y = T.match_buffer(y_handle, (n, {0}), "int32")
        shared = T.alloc_buffer(({0},), "int32", scope="shared")
        for row in T.thread_binding(n, thread="blockIdx.x"):
            for i in T.thread_binding({0}, thread="threadIdx.x"):
                shared[i] = x[row, i]
                T.tvm_storage_sync("shared")
                y[row, i] = shared[{0} - 1 - i] + 1

    @R.function(private=True)
    def turn(i: R.Tensor((), "int32"), x: R.Tensor(("n", {0}), "int32")) -> R.Tensor(("n", {0}), "int32"):
        n = T.int64()
        if i < R.const({1}, "int32"):
            y = R.hint_on_device(R.call_tir(Module.step, (x,), R.Tensor((n, {0}), "int32")), R.cuda())
            last = Module.turn(i + R.const(1, "int32"), y)
        else:
            last = x
        return last

    @R.function
    def loop(x: R.Tensor(("n", {0}), "int32")):
        return Module.turn(R.const(0, "int32"), x)

    @R.function
    def main(x: R.Tensor(("n", {0}), "int32")):
        n = T.int64()
)",
                           kThreads, kKernels);
  for (int i = 0; i < kKernels; ++i)
    script += str("        x = R.call_tir(Module.step, (x,), R.Tensor((n, {}), 'int32'))\n", kThreads);
  return script + "        return x\n";
}

constexpr const char* kBareStep = R"(.version 7.0
.target sm_75
.address_size 64
.visible .entry step(.param .u64 x, .param .u64 y) {
  .shared .align 4 .u32 row[256];
  .reg .u32 %i, %row, %own, %mirror, %value;
  .reg .u64 %x, %y;
  ld.param.u64 %x, [x]; ld.param.u64 %y, [y]; mov.u32 %i, %tid.x; mov.u32 %row, row;
  mad.wide.u32 %x, %i, 4, %x; mad.wide.u32 %y, %i, 4, %y;
  mad.lo.s32 %own, %i, 4, %row; mad.lo.s32 %mirror, %i, -4, %row;
  ld.global.nc.u32 %value, [%x]; st.shared.u32 [%own], %value;
  bar.sync 0;
  ld.shared.u32 %value, [%mirror+1020]; add.u32 %value, %value, 1; st.global.u32 [%y], %value;
  ret;
}
)";

Tensor counting_from(int first, int64_t rows) {
  Tensor tensor = Tensor::empty(DType::Int32, std::array{rows, kThreads});
  std::iota(static_cast<int32_t*>(tensor.data()), static_cast<int32_t*>(tensor.data()) + rows * kThreads, first);
  return tensor.to(Device::cuda());
}

void check_result(const Tensor& result, int first) {
  static_assert(kKernels % 2 == 0, "the reversals cancel");
  Tensor on_host = result.to(Device::cpu());
  for (int i = 0; i < on_host.size_bytes() / 4; ++i) {
    if (int32_t found = static_cast<int32_t*>(on_host.data())[i]; found != first + i + kKernels)
      fail("wrong result: element {} should be {}, found {}", i, first + i + kKernels, found);
  }
}

struct Round {
  double median_us = 0;
  /// Of one call.
  GraphCounts counts;
};

// Straight through the driver, in the context that making a tensor has left current. Its addresses never change.
Round time_bare_graph() {
  std::array<Tensor, 3> buffers = {counting_from(0, 1), counting_from(0, 1), counting_from(0, 1)};
  const CudaDriver& driver = CudaDriver::get();
  CudaDriver::Handle stream = nullptr;
  CudaDriver::Handle module = nullptr;
  CudaDriver::Handle graph = nullptr;
  CudaDriver::Handle executable = nullptr;
  CudaDriver::KernelNode kernel{.grid = {1, 1, 1}, .block = {kThreads, 1, 1}};
  driver.check(driver.stream_create(&stream, CudaDriver::kStreamNonBlocking), "cuStreamCreate");
  driver.check(driver.module_load(&module, kBareStep), "cuModuleLoadData");
  driver.check(driver.module_function(&kernel.function, module, "step"), "cuModuleGetFunction");
  driver.check(driver.graph_create(&graph, 0), "cuGraphCreate");
  CudaDriver::Handle node = nullptr;
  for (int i = 0; i < kKernels; ++i) {
    void* x = buffers[i == 0 ? 2 : i % 2].data();
    void* y = buffers[(i + 1) % 2].data();
    std::array<void*, 2> parameters = {static_cast<void*>(&x), static_cast<void*>(&y)};
    kernel.parameters = parameters.data();
    CudaDriver::Handle before = node;
    driver.check(driver.graph_add_kernel(&node, graph, &before, i == 0 ? 0 : 1, &kernel), "cuGraphAddKernelNode");
  }
  driver.check(driver.graph_instantiate(&executable, graph, 0), "cuGraphInstantiate");
  auto replay = [&] {
    driver.check(driver.graph_launch(executable, stream), "cuGraphLaunch");
    driver.check(driver.stream_synchronize(stream), "cuStreamSynchronize");
  };
  Timing timing = time_calls(replay, {.min_seconds = kRoundSeconds});
  check_result(buffers[0], 0);
  driver.graph_executable_destroy(executable);
  driver.graph_destroy(graph);
  driver.module_unload(module);
  driver.stream_destroy(stream);
  return {timing.median_us, {.graph_launches = 1}};
}

struct Case {
  std::string name;
  int inputs = 1;
  int shapes = 1;
  bool cuda_graphs = true;
  /// Runs the kernels as the turns of a loop, whose counter is left to the CPU.
  bool loop = false;
};

// The calls take the inputs in turn. Each result is held until its turn comes again, and so has a new address too.
Round time_weft(const Executable& executable, const Case& timed) {
  VMOptions options{.cuda_graphs = timed.cuda_graphs};
  if (!timed.loop) options.device = DeviceKind::Cuda;
  VM vm(executable, options);
  Function function = vm.function(timed.loop ? "loop" : "main");
  std::vector<Tensor> inputs(timed.inputs);
  std::vector<Tensor> results(timed.inputs);
  for (int i = 0; i < timed.inputs; ++i) inputs[i] = counting_from(i, 1 + i % timed.shapes);
  size_t turn = 0;
  auto call = [&] {
    function.call({&inputs[turn], 1}, {&results[turn], 1}, ResultsOn::Gpu);
    turn = (turn + 1) % inputs.size();
  };
  Timing timing =
      time_calls(call, {.min_seconds = kRoundSeconds, .warmup_calls = std::max(timed.inputs, kWarmUpCalls)});
  GraphCounts counts = reports::count_graphs(vm, call);
  int64_t launches = counts.direct_launches + counts.replayed_launches;
  if (launches != kKernels) fail("expected {} kernels in a call, found {}", kKernels, launches);
  for (int i = 0; i < timed.inputs; ++i) check_result(results[i], i);
  return {timing.median_us, counts};
}

void run() {
  Executable chain =
      parse_program("chain.py", chain_script(), {.targets = {"cpu:native", "cuda"}, .build_cuda_on_first_use = true})
          ->compile();
  std::vector<Case> cases = {{"a bare graph"},
                             {"the same input"},
                             {"a new input and result each call", kInputs},
                             {"two shapes in turn", 2, 2},
                             {"a new shape each call", kShapes, kShapes},
                             {.name = "a counted loop, new inputs", .inputs = kInputs, .loop = true},
                             {.name = "graphs off", .inputs = kInputs, .cuda_graphs = false}};
  // Each round has a new VM or stream, and the cases take turns.
  std::vector<std::array<Round, kRounds>> rounds(cases.size());
  for (int round = 0; round < kRounds; ++round) {
    rounds[0][round] = time_bare_graph();
    for (size_t i = 1; i < cases.size(); ++i) rounds[i][round] = time_weft(chain, cases[i]);
  }
  std::vector<Row> rows = {{"call and wait", "median us", "range over rounds", "times bare", "graphs", "patched"}};
  for (size_t i = 0; i < cases.size(); ++i) {
    std::ranges::sort(rounds[i], {}, &Round::median_us);
    const Round& middle = rounds[i][kRounds / 2];
    rows.push_back({cases[i].name, figure(middle.median_us),
                    str("{} to {}", figure(rounds[i].front().median_us), figure(rounds[i].back().median_us)),
                    figure(middle.median_us / rounds[0][kRounds / 2].median_us),
                    std::to_string(middle.counts.graph_launches), std::to_string(middle.counts.patched_launches)});
  }
  write_to_stdout(str("{} kernels\n{}  With new inputs, the goal is at most {} times the bare graph.\n", kKernels,
                      table(rows), kMostTimesBare));
}

}  // namespace
}  // namespace weft::tools

int main(int argc, char** argv) {
  weft::tools::CommandLine line("launch_bench", "Times 100 small GPU kernels against a bare CUDA graph of the same.");
  return line.run(argc, argv, weft::tools::run);
}
