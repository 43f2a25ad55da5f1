// Which runs of GPU kernels are replayed as graphs, and that a replay computes what its own call asked for.
#include <numeric>
#include <thread>

#include "tests/support/interpreted_gpu.h"
#include "tests/support/scripts.h"
#include "vm/devices/launch_queue.h"
#include "vm/machine.h"
#include "weft/memory.h"

namespace weft::testing {
namespace {

constexpr int kWidth = 4;
// Enough for any run to get its graph.
constexpr int kWarmUpCalls = 32;

// Its rows go through a buffer of their own, so it fuses with nothing.
constexpr const char* kStep = R"(
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def step(x_handle: T.handle, y_handle: T.handle):
        n = T.int64()
        x = T.match_buffer(x_handle, (n, 4), "int32")
        y = T.match_buffer(y_handle, (n, 4), "int32")
        shared = T.alloc_buffer((4,), "int32", scope="shared")
        for row in T.thread_binding(n, thread="blockIdx.x"):
            for i in T.thread_binding(4, thread="threadIdx.x"):
                shared[i] = x[row, i]
                T.tvm_storage_sync("shared")
                y[row, i] = shared[(i + 1) % 4] + i
)";

std::string steps(int count) {
  std::string lines;
  while (count-- > 0) lines += "        x = R.call_tir(Module.step, (x,), R.Tensor((n, 4), 'int32'))\n";
  return lines;
}

std::string chain(const std::string& lines, const std::string& more_parameters = {}) {
  return str("{}\n    @R.function\n    def main(x: R.Tensor(('n', 4), 'int32'){}):\n        n = T.int64()\n{}", kStep,
             more_parameters, lines + "        return x\n");
}

Values rows_from(int first, int64_t rows) {
  Values values(rows * kWidth);
  std::iota(values.begin(), values.end(), first);
  return values;
}

Values after_steps(int count, Values values) {
  for (; count > 0; --count) {
    Values before = values;
    for (size_t i = 0; i < values.size(); ++i)
      values[i] = before[i - i % kWidth + (i + 1) % kWidth] + static_cast<double>(i % kWidth);
  }
  return values;
}

class Graphs : public OnEachBackend {
 protected:
  void start(const std::string& script, const std::function<void(VMOptions&)>& adjust = {}) {
    compiled = compile(script, GetParam(), {}, /*with_nvrtc=*/false);
    if (adjust) adjust(compiled->options);
    // Taking a block that an earlier test's stream used means a wait, which would cut a run.
    Memory::gpu(compiled->options.gpu_index).trim();
    machine.emplace(compiled->executable, compiled->options);
  }

  Device gpu() const { return Device::cuda(compiled->options.gpu_index); }
  Tensor input(int first, int64_t rows = 2) const {
    return make_tensor(DType::Int32, {rows, kWidth}, rows_from(first, rows)).to(gpu());
  }
  static Values fetched(const Tensor& result) { return values_of(result.to(Device::cpu())); }
  Values call(const std::vector<Tensor>& inputs) {
    Tensor result;
    machine->function().call(inputs, {&result, 1}, ResultsOn::Gpu);
    return fetched(result);
  }
  void warm_up(const std::vector<Tensor>& inputs) {
    for (int i = 0; i < kWarmUpCalls; ++i) call(inputs);
  }

  // Since the last time.
  GraphCounts counted() {
    GraphCounts now = machine->counters().graphs;
    GraphCounts before = std::exchange(seen, now);
    return {now.direct_launches - before.direct_launches, now.replayed_launches - before.replayed_launches,
            now.patched_launches - before.patched_launches, now.graph_launches - before.graph_launches,
            now.graphs_built - before.graphs_built};
  }

  std::optional<Compiled> compiled;
  std::optional<VM> machine;
  GraphCounts seen;
};
INSTANTIATE_TEST_SUITE_P(On, Graphs, ::testing::Values(Backend::InterpretedGpu, Backend::RealGpu), backend_name);

// The fields are: direct, replayed and patched launches; graphs launched and built.
using ::testing::_;
using ::testing::FieldsAre;
using ::testing::Ge;

TEST_P(Graphs, ARunGetsAGraphOnlyOnceItRepeats) {
  start(chain(steps(6)));
  Tensor x = input(0);
  call({x});
  call({x});
  EXPECT_THAT(counted(), FieldsAre(12, 0, 0, 0, 0));
  warm_up({x});
  EXPECT_EQ(counted().graphs_built, 1);
  EXPECT_EQ(call({x}), after_steps(6, rows_from(0, 2)));
  EXPECT_THAT(counted(), FieldsAre(0, 6, 0, 1, 0));
}

TEST_P(Graphs, CanBeTurnedOff) {
  start(chain(steps(6)), [](VMOptions& options) { options.cuda_graphs = false; });
  warm_up({input(0)});
  EXPECT_THAT(counted(), FieldsAre(6 * kWarmUpCalls, 0, 0, 0, 0));
}

TEST_P(Graphs, NewInputsAndHeldResultsPatchOnlyTheKernelsThatTouchThem) {
  constexpr int kCalls = 50;
  start(chain(steps(9)));
  std::vector<Tensor> inputs(kCalls);
  for (int i = 0; i < kCalls; ++i) inputs[i] = input(100 * i);
  warm_up({inputs.back()});
  counted();
  // With no wait between them, a graph is patched while its earlier replays are still to run.
  std::vector<Tensor> results(kCalls);
  for (int i = 0; i < kCalls; ++i) machine->function().enqueue({&inputs[i], 1}, {&results[i], 1});
  GraphCounts counts = counted();
  EXPECT_THAT(counts, FieldsAre(0, 9 * kCalls, _, kCalls, 0));
  EXPECT_LE(counts.patched_launches, 2 * kCalls);
  machine->wait();
  for (int i = 0; i < kCalls; ++i) EXPECT_EQ(fetched(results[i]), after_steps(9, rows_from(100 * i, 2))) << i;
}

TEST_P(Graphs, NewShapesArePatchedIn) {
  start(chain(steps(5)));
  warm_up({input(0, 1)});
  counted();
  for (int rows : {3, 0, 70, 2, 1, 33})
    EXPECT_EQ(call({input(rows, rows)}), after_steps(5, rows_from(rows, rows))) << rows;
  EXPECT_THAT(counted(), FieldsAre(0, 25, 25, 5, 0));
}

TEST_P(Graphs, ShapesThatAlternateGetAGraphEach) {
  start(chain(steps(5)));
  std::vector<Tensor> inputs = {input(0, 130), input(0, 65), input(0, 1)};
  auto call_each = [&] {
    for (const Tensor& x : inputs) EXPECT_EQ(call({x}), after_steps(5, rows_from(0, x.shape()[0])));
  };
  for (int round = 0; round < kWarmUpCalls; ++round) call_each();
  EXPECT_EQ(counted().graphs_built, 3);
  call_each();
  EXPECT_THAT(counted(), FieldsAre(0, 15, 0, 3, 0));
}

TEST_P(Graphs, AHostFunctionOnlySplitsTheRun) {
  start(chain(steps(3) + "        x = R.call_packed('same', x, sinfo_args=R.Tensor((n, 4), 'int32'))\n" + steps(4)),
        [](VMOptions& options) {
          options.host_functions["same"] = [](std::span<const Tensor> arguments) { return std::vector{arguments[0]}; };
        });
  warm_up({input(0)});
  counted();
  EXPECT_EQ(call({input(7)}), after_steps(7, rows_from(7, 2)));
  EXPECT_THAT(counted(), FieldsAre(0, Ge(7), _, 2, 0));
}

TEST_P(Graphs, ALongRunIsReplayedInParts) {
  start(chain(steps(150)));
  for (int i = 0; i < 8; ++i) call({input(0, 1)});
  counted();
  EXPECT_EQ(call({input(5, 1)}), after_steps(150, rows_from(5, 1)));
  EXPECT_THAT(counted(), FieldsAre(0, 150, _, 3, 0));
}

// Each turn has a kernel on the GPU, and on the CPU the counter's and one over `side`.
constexpr const char* kLoop = R"(
    @R.function
    def main(x: R.Tensor(("n", 4), "int32"), turns: R.Tensor((), "int32"), side: R.Tensor(("m",), "int32")):
        return Module.loop(R.const(0, "int32"), turns, x, side)
    @R.function(private=True)
    def loop(i: R.Tensor((), "int32"), turns: R.Tensor((), "int32"), x: R.Tensor(("n", 4), "int32"),
             side: R.Tensor(("m",), "int32")) -> R.Tuple(R.Tensor(("n", 4), "int32"), R.Tensor(("m",), "int32")):
        n = T.int64()
        if i < turns:
            y = R.hint_on_device(R.call_tir(Module.step, (x,), R.Tensor((n, 4), "int32")), R.cuda())
            last = Module.loop(i + R.const(1, "int32"), turns, y, R.hint_on_device(R.negative(side), R.cpu()))
        else:
            last = (x, side)
        return last
)";

TEST_P(Graphs, OnlyCpuWorkThatIsWorthOverlappingEndsARun) {
  start(std::string(kStep) + kLoop, [](VMOptions& options) { options.device.reset(); });
  auto counts_with = [&](int turns, int64_t side) {
    std::vector<Tensor> inputs = {input(0), make_tensor(DType::Int32, {}, {1.0 * turns}),
                                  counting(DType::Int32, {side})};
    std::vector<Tensor> results(2);
    for (int i = 0; i < 8; ++i) {
      counted();
      machine->function().call(inputs, results, ResultsOn::EitherDevice);
    }
    EXPECT_EQ(fetched(results[0]), after_steps(turns, rows_from(0, 2)));
    return counted();
  };
  EXPECT_THAT(counts_with(150, 2), FieldsAre(0, 150, _, 3, 0));
  EXPECT_THAT(counts_with(10, 100000), FieldsAre(0, 10, _, 10, 0));
}

TEST_P(Graphs, AReplayedKernelReportsItsFailure) {
  start(chain(steps(2) + "        x = R.floor_divide(x, by)\n", ", by: R.Tensor((4,), 'int32')"));
  Tensor ones = int32s({1, 1, 1, 1}).to(gpu());
  warm_up({input(0), ones});
  counted();
  EXPECT_THAT(error_from([&] { call({input(0), int32s({1, 0, 1, 1}).to(gpu())}); }), HasSubstr("by zero"));
  EXPECT_EQ(call({input(3), ones}), after_steps(2, rows_from(3, 2)));
  EXPECT_THAT(counted(), FieldsAre(0, 6, _, 2, 0));
}

TEST_P(Graphs, WaitingForTheWholeGpuSubmitsEveryQueue) {
  start(chain(steps(3)));
  Tensor x = input(0);
  Tensor y;
  Function function = machine->function();
  function.call({&x, 1}, {&y, 1}, ResultsOn::Gpu);
  x = input(20);
  counted();
  vm::Machine::of(function).devices().stream().queue().gather([&] { function.enqueue({&x, 1}, {&y, 1}); });
  EXPECT_THAT(counted(), FieldsAre(0, 0, 0, 0, _));
  std::jthread([&] { vm::open_gpu(compiled->options.gpu_index).wait_for_all(); }).join();
  EXPECT_THAT(counted(), FieldsAre(3, 0, 0, 0, 0));
  EXPECT_EQ(fetched(y), after_steps(3, rows_from(20, 2)));
}

using GraphsOnThreads = Graphs;
INSTANTIATE_TEST_SUITE_P(On, GraphsOnThreads, ::testing::Values(Backend::RealGpu), backend_name);

// The threads keep taking blocks from the pool that another's queued kernels still name.
TEST_P(GraphsOnThreads, ShareAPool) {
  start(chain(steps(5) + "        if n > 1:\n    " + steps(1) + "        else:\n    " + steps(1) + steps(5)));
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < 4; ++thread) {
    threads.emplace_back([&, thread] {
      VM own(compiled->executable, compiled->options);
      for (int i = 0; i < 300; ++i) {
        int first = 1000 * thread + i;
        ASSERT_EQ(values_of(own.function()({input(first, 1 + i % 3)})[0]),
                  after_steps(11, rows_from(first, 1 + i % 3)));
      }
    });
  }
}

using GraphsRefused = Graphs;
INSTANTIATE_TEST_SUITE_P(On, GraphsRefused, ::testing::Values(Backend::InterpretedGpu), backend_name);

TEST_P(GraphsRefused, LeaveDirectLaunches) {
  start(chain(steps(4)));
  Tensor x = input(0);
  warm_up({x});
  counted();
  InterpretedGpu::get().refuses_graphs = true;
  for (int i = 0; i < kWarmUpCalls; ++i) EXPECT_EQ(call({input(i)}), after_steps(4, rows_from(i, 2)));
  InterpretedGpu::get().refuses_graphs = false;
  EXPECT_THAT(counted(), FieldsAre(4 * kWarmUpCalls, 0, 0, 0, 0));
}

// These graphs are never launched, so their kernels need not exist.
class GraphCacheLimits : public ::testing::Test {
 protected:
  static std::vector<vm::LaunchRun> runs(size_t count, int launches, int first_kernel) {
    static const std::array<char, 1000> kKernels{};
    std::vector<vm::LaunchRun> made(count);
    for (size_t i = 0; i < count; ++i) {
      for (int launch = 0; launch < launches; ++launch)
        made[i].append({&kKernels.at(first_kernel + i), 1, 1}, "kernel");
    }
    return made;
  }

  // Of ten launches, the first takes the address of a buffer.
  vm::LaunchRun shaped(int blocks, int64_t buffer = 0) const {
    vm::LaunchRun run;
    for (int launch = 0; launch < 10; ++launch)
      run.append({this, blocks, 1, std::array{((launch == 0 ? buffer : 0) + 1) << 40}}, "kernel");
    return run;
  }

  // Returns how many had a graph in the last round.
  size_t cycle(const std::vector<vm::LaunchRun>& all) {
    size_t found = 0;
    for (int round = 0; round < 3 * kWarmUpCalls; ++round)
      found = std::ranges::count_if(all, [&](const vm::LaunchRun& run) { return cache.find(run) != nullptr; });
    return found;
  }

  std::unique_ptr<vm::GpuStream> stream = InterpretedGpu::get().create_stream();
  GraphCounts counts;
  vm::GraphCache cache{*stream, counts};
};

TEST_F(GraphCacheLimits, MoreRunsThanFitDoNotEvictEachOther) {
  EXPECT_EQ(cycle(runs(300, 2, 0)), vm::GraphCache::kMostGraphs);
  EXPECT_EQ(counts.graphs_built, vm::GraphCache::kMostGraphs);
}

TEST_F(GraphCacheLimits, GraphsOutOfUseMakeWay) {
  EXPECT_EQ(cycle(runs(100, 256, 0)), vm::GraphCache::kMostNodes / 256);
  EXPECT_EQ(cycle(runs(20, 200, 100)), 20);
  EXPECT_LE(InterpretedGpu::get().graph_nodes, vm::GraphCache::kMostNodes);
}

TEST_F(GraphCacheLimits, ShapesThatComeBackGetAGraphEachWhateverTheirAddresses) {
  for (int round = 0; round < kWarmUpCalls; ++round) {
    counts.patched_launches = 0;
    for (int blocks = 1; blocks <= 30; ++blocks) cache.find(shaped(blocks, round));
  }
  EXPECT_EQ(counts.graphs_built, 30);
  EXPECT_EQ(counts.patched_launches, 30);
}

TEST_F(GraphCacheLimits, ManyShapesLeaveRoomForOtherKernels) {
  std::vector<vm::LaunchRun> all;
  for (int blocks = 1; blocks <= 250; ++blocks) all.push_back(shaped(blocks));
  EXPECT_EQ(cycle(all), all.size());
  EXPECT_EQ(counts.graphs_built, vm::GraphCache::kMostGraphs / 4 * 3);
  ir::append(all, runs(40, 2, 0));
  EXPECT_EQ(cycle(all), all.size());
}

}  // namespace
}  // namespace weft::testing
