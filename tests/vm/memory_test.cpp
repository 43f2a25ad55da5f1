// Pools and the arena, and that a steady-state call leaves the heap alone.
#include <algorithm>
#include <random>
#include <thread>

#include "tests/support/faults.h"
#include "tests/support/scripts.h"
#include "vm/arena_layout.h"
#include "vm/devices/gpu.h"
#include "vm/devices/slabs.h"
#include "weft/placement.h"

namespace weft::testing {
namespace {

TEST(Slabs, NeverOverlapReuseTheirGapsAndAllGoBack) {
  constexpr int64_t kSlabBytes = 1 << 14;
  int live = 0;
  int most = 0;
  auto reserve = [&] {
    most = std::max(most, ++live);
    return std::malloc(kSlabBytes);
  };
  vm::Slabs slabs(kSlabBytes, reserve, [&](void* slab) {
    --live;
    std::free(slab);
  });
  std::mt19937 random(1);
  std::array<std::span<char>, 16> blocks{};
  auto drop = [&](size_t i) {
    if (blocks[i].empty()) return;
    EXPECT_EQ(std::ranges::count(blocks[i], static_cast<char>(i)), std::ssize(blocks[i]));
    slabs.put_back(blocks[i].data(), std::ssize(blocks[i]));
  };
  for (int turn = 0; turn < 2000; ++turn) {
    size_t i = random() % blocks.size();
    drop(i);
    size_t bytes = turn % 100 == 0 ? kSlabBytes : 1 + random() % 2000;
    blocks[i] = {static_cast<char*>(slabs.take(static_cast<int64_t>(bytes))), bytes};
    std::ranges::fill(blocks[i], static_cast<char>(i));
  }
  for (size_t i = 0; i < blocks.size(); ++i) drop(i);
  EXPECT_EQ(live, 0);
  EXPECT_LE(most, 5);
}

using SteadyState = OnEachBackend;
// The interpreter allocates as it goes.
INSTANTIATE_TEST_SUITE_P(On, SteadyState, ::testing::Values(Backend::Cpu, Backend::RealGpu), backend_name);

TEST_P(SteadyState, ACallDoesNotAllocate) {
  Compiled compiled = compile(R"(
@I.ir_module
class Module:
    @R.function
    def main(a: R.Tensor(("n",), "float32"), b: R.Tensor((3, "n"), "float32")):
        n = T.int64()
        scaled = R.exp(a) * b
        if n > 1:
            result = R.flatten(scaled)
        else:
            result = R.flatten(b + b)
        return (result, scaled)
)",
                              GetParam());
  compiled.options.threads = 2;
  VM vm(compiled.executable, compiled.options);
  Function function = vm.function();
  std::vector<std::vector<Tensor>> inputs;
  for (int64_t n : {1, 42, 300000}) inputs.push_back({counting(DType::Float32, {n}), counting(DType::Float32, {3, n})});
  std::vector<Tensor> results(2);
  auto allocations_in_round = [&] {
    int64_t before = heap_allocations().seen;
    for (const std::vector<Tensor>& input : inputs) function.call(input, results);
    return heap_allocations().seen - before;
  };
  EXPECT_GT(allocations_in_round(), 0);
  // On a GPU, each size comes to have a graph of its own.
  for (int round = 0; round < (GetParam() == Backend::Cpu ? 0 : 200); ++round) allocations_in_round();
  int64_t reserved = Memory::host().use().reserved;
  for (int round = 0; round < 5; ++round) EXPECT_EQ(allocations_in_round(), 0);
  EXPECT_EQ(Memory::host().use().reserved, reserved);
}

using SharedExecutable = OnEachBackend;
INSTANTIATE_TEST_SUITE_P(On, SharedExecutable, ::testing::Values(Backend::Cpu, Backend::RealGpu), backend_name);

TEST_P(SharedExecutable, ServesAVmOnEachThread) {
  Compiled compiled = compile(kFourOps, GetParam());
  compiled.options.threads = 2;
  Tensor b = int32s(Values(100000, 3));
  std::vector<std::jthread> threads;
  for (int thread = 1; thread <= 4; ++thread) {
    threads.emplace_back([&, thread] {
      VM vm(compiled.executable, compiled.options);
      for (int round = 0; round < 20; ++round) {
        Tensor scaled = vm.function()({int32s({1.0 * thread * round}), b})[2];
        EXPECT_EQ(
            std::ranges::count(std::span(static_cast<int32_t*>(scaled.data()), scaled.size()), -3 * thread * round),
            b.size());
      }
    });
  }
}

constexpr int64_t kMiB = 1 << 20;

// Hands out addresses that are never used, up to a limit.
class CountingSource final : public vm::MemorySource {
 public:
  void* reserve(int64_t bytes) override {
    if (held_bytes + bytes > limit_bytes) return nullptr;
    ++reservations;
    held_bytes += bytes;
    return this;
  }
  void give_back(void* /*memory*/, int64_t bytes) noexcept override { held_bytes -= bytes; }

  int64_t limit_bytes = INT32_MAX;
  int64_t held_bytes = 0;
  int reservations = 0;
};

class Pool : public ::testing::Test {
 protected:
  Tensor allocate(int64_t bytes) { return TensorBlock::adopt(pool.allocate(DType::UInt8, Shape{bytes})); }

  void TearDown() override {
    pool.trim();
    EXPECT_EQ(source.held_bytes, 0);
  }

  CountingSource source;
  vm::MemoryPool pool{Device::cpu(), "host", &source};
};

TEST_F(Pool, ReusesOnlyWhatWasDropped) {
  for (int64_t bytes : {int64_t{0}, int64_t{65}, kMiB, kMiB + 1, 9 * kMiB}) {
    source.reservations = 0;
    Tensor kept = allocate(bytes);
    for (int round = 0; round < 3; ++round) {
      Tensor other = allocate(bytes);
      EXPECT_NE(TensorBlock::of(other), TensorBlock::of(kept));
      EXPECT_GE(TensorBlock::of(other)->capacity_bytes, bytes);
    }
    EXPECT_EQ(source.reservations, 2) << bytes << " bytes";
  }
  EXPECT_EQ(pool.use().reserved, source.held_bytes);
}

TEST_F(Pool, HoldsAtMostTwiceThePeakAsSizesGrow) {
  // What small blocks may add.
  constexpr int64_t kSpareBytes = 12 * kMiB;
  for (int64_t bytes = 100; bytes < 100 * kMiB; bytes += bytes / 50) {
    std::array both = {allocate(bytes), allocate(bytes)};
    ASSERT_LE(source.held_bytes, 2 * pool.use().in_use + kSpareBytes);
  }
}

TEST_F(Pool, RoundsUpByAtMostASixteenth) {
  for (int64_t bytes = 0; bytes < 4 * kMiB; bytes += 1 + bytes / 300) {
    int64_t capacity = TensorBlock::of(allocate(bytes))->capacity_bytes;
    ASSERT_GE(capacity, bytes);
    ASSERT_LE(capacity, bytes + std::max<int64_t>(64, bytes / 16));
    pool.trim();
  }
}

TEST_F(Pool, SettlesWhenSizesRepeat) {
  for (int round = 0; round < 3; ++round) {
    source.reservations = 0;
    for (int64_t bytes = 1000; bytes < kMiB; bytes += 1000) {
      std::vector<Tensor> together = {allocate(3 * kMiB)};
      while (together.size() < 8) together.push_back(allocate(bytes));
    }
  }
  EXPECT_EQ(source.reservations, 0);
}

TEST_F(Pool, ReportsUseAndPeaks) {
  auto figures = [&] {
    MemoryUse use = pool.use();
    return std::array{use.in_use, use.reserved, use.peak_in_use, use.peak_reserved};
  };
  Tensor kept = allocate(4096);
  allocate(2 * kMiB);
  allocate(4 * kMiB);
  // A profile measures a peak of its own.
  pool.start_lap();
  EXPECT_EQ(pool.lap_peak_bytes(), 4096);
  EXPECT_THAT(figures(), ElementsAre(4096, 4096 + 6 * kMiB, 4096 + 4 * kMiB, 4096 + 6 * kMiB));
  pool.trim();
  EXPECT_THAT(figures(), ElementsAre(4096, 4096, 4096 + 4 * kMiB, 4096 + 6 * kMiB));
  pool.reset_peaks();
  EXPECT_THAT(figures(), ElementsAre(4096, 4096, 4096, 4096));
}

TEST_F(Pool, GivesBackItsCacheBeforeRefusingAtItsLimit) {
  pool.set_limit(10 * kMiB);
  allocate(kMiB);
  allocate(6 * kMiB);
  Tensor kept = allocate(10 * kMiB);
  EXPECT_EQ(error_from([&] { allocate(128); }),
            "out of host memory: needed 128 bytes more, with 10485760 in use and a limit of 10485760");
  EXPECT_EQ(pool.try_allocate(DType::UInt8, Shape{1}), nullptr);
  EXPECT_EQ(pool.use().peak_reserved, 10 * kMiB);
  pool.set_limit(std::nullopt);
  EXPECT_EQ(allocate(128).size(), 128);
}

TEST_F(Pool, ShrinksToALowerLimitAsTensorsAreDropped) {
  Tensor kept = allocate(8 * kMiB);
  allocate(4 * kMiB);
  pool.set_limit(kMiB);
  EXPECT_EQ(source.held_bytes, 8 * kMiB);
  kept = {};
  EXPECT_EQ(source.held_bytes, 0);
}

TEST_F(Pool, NeverPassesItsLimitAmongThreads) {
  pool.set_limit(16 * kMiB);
  std::vector<std::jthread> threads;
  for (int seed = 0; seed < 4; ++seed) {
    threads.emplace_back([this, seed] {
      std::mt19937 generator(seed);
      // Four of these always fit, so nothing may be refused.
      for (int round = 0; round < 2000; ++round) EXPECT_NO_THROW(allocate(generator() % (3 * kMiB)));
    });
  }
  threads.clear();
  EXPECT_LE(pool.use().peak_reserved, 16 * kMiB);
}

TEST_F(Pool, EmptiesItsCacheBeforeGivingUp) {
  source.limit_bytes = 10 * kMiB;
  allocate(kMiB);
  allocate(6 * kMiB);
  EXPECT_EQ(allocate(10 * kMiB).size(), 10 * kMiB);
  EXPECT_THAT(error_from([&] { allocate(11 * kMiB); }), HasSubstr("with 0 in use and no limit set"));
}

TEST(Memory, LeavesAGpuClosed) {
  constexpr int kUnused = vm::kMaxGpus / 2;
  for (Memory pool : {Memory::gpu(kUnused), Memory::pinned(kUnused)}) {
    pool.set_limit(kMiB);
    pool.trim();
    EXPECT_EQ(pool.use().limit, kMiB);
    EXPECT_EQ(pool.use().peak_reserved, 0);
    EXPECT_THAT(error_from([&] { pool.set_limit(-1); }), HasSubstr("not negative, found -1"));
  }
  EXPECT_FALSE(vm::gpu_is_open(kUnused));
  EXPECT_THAT(error_from([] { Memory::gpu(-1); }), HasSubstr("expected a GPU number"));
}

TEST(Memory, TrimmingTheHostDropsTheBuffersOfKernels) {
  Compiled compiled = compile(R"(
@T.prim_func
def main(A: T.Buffer((64, 50000), "int32"), B: T.Buffer((64,), "int32")):
    for i in range(64):
        L = T.alloc_buffer((50000,), "int32")
        for j in range(50000):
            L[j] = A[i, j] + 1
        B[i] = L[A[i, 0] % 50000]
)",
                              Backend::Cpu);
  compiled.options.threads = 4;
  std::vector<Tensor> inputs = {counting(DType::Int32, {64, 50000}), counting(DType::Int32, {64})};
  Memory::host().trim();
  int64_t before = Memory::host().use().reserved;
  for (int round = 0; round < 2; ++round) {
    EXPECT_EQ(values_of(compiled.run(inputs)[0])[2], 100001);
    EXPECT_GE(Memory::host().use().in_use, before + 200000);
    Memory::host().trim();
    EXPECT_EQ(Memory::host().use().reserved, before);
  }
}

class Arena : public OnEachBackend {
 protected:
  // The running sums lie in the arena.
  void SetUp() override {
    OnEachBackend::SetUp();
    if (IsSkipped()) return;
    compiled = compile(returning("x: R.Tensor(('n',), 'float32')", {"R.max(R.cumsum(x, axis=0))"}), GetParam());
    device = GetParam() == Backend::Cpu ? Device::cpu() : Device::cuda(compiled->options.gpu_index);
    pool = GetParam() == Backend::Cpu ? Memory::host() : Memory::gpu(device.index);
    pool.trim();
  }
  void TearDown() override { pool.set_limit(std::nullopt); }

  Tensor ones(int64_t count) const { return float32s(Values(count, 1)).to(device); }

  // The pool's cache is empty afterwards, but the CPU's one thread keeps its kernels' own buffers.
  VM warm_vm(const Compiled& program, const std::vector<Tensor>& inputs) const {
    VMOptions options = program.options;
    options.threads = 1;
    std::make_unique<VM>(program.executable, options)->function()(inputs);
    GetParam() == Backend::Cpu ? vm::host_pool().trim() : pool.trim();
    return VM(program.executable, options);
  }

  std::optional<Compiled> compiled;
  Device device;
  Memory pool = Memory::host();
};
WEFT_ON_EACH_BACKEND(Arena);

TEST_P(Arena, IsKeptUntilTheVmIsTrimmed) {
  Tensor x = ones(4096);
  VM vm(compiled->executable, compiled->options);
  for (int round = 0; round < 2; ++round) {
    EXPECT_TRUE(agrees(vm.function()({x})[0], make_tensor(DType::Float32, {}, {4096})));
    int64_t before = pool.use().reserved;
    vm.trim();
    EXPECT_LE(pool.use().reserved, before - x.size_bytes());
  }
}

TEST_P(Arena, OutgrownOnesDoNotPileUp) {
  std::vector<Tensor> inputs = {ones(2000), ones(3000), ones(4500), ones(7000)};
  auto held_after = [&](std::span<const Tensor> calls) {
    VM vm(compiled->executable, compiled->options);
    pool.trim();
    int64_t before = pool.use().reserved;
    for (const Tensor& x : calls) vm.function()({x});
    return pool.use().reserved - before;
  };
  int64_t last_alone = held_after(std::span(inputs).last(1));
  EXPECT_LE(held_after(inputs), last_alone + last_alone / 10);
}

TEST_P(Arena, AVariantThatDoesNotRunTakesNoRoom) {
  // At other sizes, the sums would be cut into chunks, with a copy of the result for each.
  Compiled product = compile(returning("x: R.Tensor(('n', 'n'), 'float32')", {"R.matmul(x, x)"}), GetParam());
  Tensor x = make_tensor(DType::Float32, {32, 32}, Values(1024, 1)).to(device);
  VM vm = warm_vm(product, {x});
  std::vector<Tensor> results(1);
  int64_t before = pool.use().in_use;
  vm.function().call({&x, 1}, results, ResultsOn::EitherDevice);
  EXPECT_LT(pool.use().in_use - before, 2 * x.size_bytes());
  EXPECT_THAT(values_of(results[0]), ::testing::Each(32));
}

TEST_P(Arena, ServesEveryTurnOfALoop) {
  compiled = compile(R"(
@I.ir_module
class Module:
    @R.function
    def main(n: R.Tensor((), "int64"), x: R.Tensor((1024,), "float32")) -> R.Tensor((1024,), "float32"):
        if R.equal(n, R.const(0, "int64")):
            result = x
        else:
            result = Module.main(n - R.const(1, "int64"), x / R.max(R.cumsum(x, axis=0)))
        return result
)",
                     GetParam(), {}, false);
  Tensor x = ones(1024);
  auto peak_of = [&](double turns) {
    VM vm(compiled->executable, compiled->options);
    pool.trim();
    pool.reset_peaks();
    EXPECT_EQ(values_of(vm.function()({make_tensor(DType::Int64, {}, {turns}), x})[0])[0], 1.0 / 1024);
    return pool.use().peak_reserved;
  };
  // The first uploads the constants.
  peak_of(1);
  EXPECT_EQ(peak_of(12), peak_of(4));
}

TEST_P(Arena, ACallPastTheLimitNamesTheDeviceAndTheVmGoesOn) {
  Tensor x = ones(4096);
  VM vm(compiled->executable, compiled->options);
  pool.set_limit(pool.use().in_use + 8192);
  try {
    vm.function()({x});
    ADD_FAILURE() << "the arena was allowed";
  } catch (const vm::OutOfMemory& error) {
    EXPECT_EQ(error.device, device);
  }
  pool.set_limit(std::nullopt);
  EXPECT_TRUE(agrees(vm.function()({x})[0], make_tensor(DType::Float32, {}, {4096})));
}

// Products of `x`, which has n rows, with matrices that take it through `widths`.
class Chain : public Arena {
 protected:
  // Enough that the narrowest result is lent on either device.
  static constexpr int64_t kBatch = 4096;
  static constexpr int64_t kFeatureBytes = kBatch * 4;

  // The batch runs along the rows, which spares the interpreted GPU large tiles that are nearly empty.
  void build(const Shape& widths) {
    std::string parameters = "x: R.Tensor((2, 'n'), 'float32')";
    std::string value = "x";
    inputs = {random_tensor(DType::Float32, {2, kBatch}, -1, 1)};
    for (int64_t width : widths) {
      int64_t before = inputs.back().shape()[0];
      parameters += str(", w{}: R.Tensor(({}, {}), 'float32')", inputs.size(), width, before);
      value = str("R.matmul(w{}, {})", inputs.size(), value);
      inputs.push_back(random_tensor(DType::Float32, {width, before}, -1, 1, inputs.size()));
    }
    compiled = compile(returning(parameters, {value}), GetParam(), {}, false);
    expected = compiled->program->interpret("main", inputs)[0];
    for (Tensor& input : inputs) input = input.to(device);
  }

  // The most that the pool holds for two calls, beyond what it held before.
  int64_t peak_bytes(std::optional<int64_t> room = {}) {
    VM vm = warm_vm(*compiled, inputs);
    pool.reset_peaks();
    int64_t before = pool.use().reserved;
    if (room) pool.set_limit(before + *room);
    std::vector<Tensor> results(1);
    for (int call = 0; call < 2; ++call) vm.function().call(inputs, results, ResultsOn::EitherDevice);
    int64_t peak = pool.use().peak_reserved - before;
    pool.set_limit(std::nullopt);
    EXPECT_TRUE(agrees(results[0].to(Device::cpu()), expected, {}));
    Placement placement = vm.explain()[0];
    int64_t planned = (GetParam() == Backend::Cpu ? placement.host_memory : placement.gpu_memory).peak_bytes();
    EXPECT_LE(planned, peak);
    EXPECT_GE(planned + planned / 10, peak);
    return peak;
  }

  std::vector<Tensor> inputs;
  Tensor expected;
};
WEFT_ON_EACH_BACKEND(Chain);

TEST_P(Chain, ItsResultHoldsTemporariesFirst) {
  for (const Shape& widths : {Shape{4, 4, 4, 4}, Shape{4, 4, 4, 4, 4}}) {
    build(widths);
    EXPECT_LE(peak_bytes(), (4 + 4) * kFeatureBytes * 11 / 10);
  }
}

TEST_P(Chain, ItsResultGrowsToHoldALargerTemporary) {
  build({6, 6, 2, 4});
  EXPECT_LE(peak_bytes(), (6 + 6) * kFeatureBytes * 11 / 10);
}

TEST_P(Chain, AResultThatIsKeptSurvivesTheNextCall) {
  build({4, 4, 4});
  VM vm(compiled->executable, compiled->options);
  std::array<Tensor, 2> results;
  vm.function().call(inputs, {results.data(), 1}, ResultsOn::EitherDevice);
  inputs[0] = random_tensor(DType::Float32, {2, kBatch}, 5, 6);
  vm.function().call(inputs, {&results[1], 1}, ResultsOn::EitherDevice);
  EXPECT_TRUE(agrees(results[0].to(Device::cpu()), expected, {}));
}

TEST_P(Chain, FitsALimitThatLeavesRoomOnlyForWhatIsLive) {
  // Neither of the widest pair fits in twice the result.
  build({9, 9, 2, 4});
  int64_t room = (9 + 9) * kFeatureBytes * 11 / 10;
  EXPECT_GT(peak_bytes(), room);
  EXPECT_LE(peak_bytes(room), room);
}

TEST_P(Chain, ALimitKeepsItsResultFromGrowing) {
  build({12, 1, 2, 4, 8});
  int64_t room = (12 + 1) * kFeatureBytes * 11 / 10;
  EXPECT_LE(peak_bytes(room), room);
}

using InPlace = OnEachBackend;
WEFT_ON_EACH_BACKEND(InPlace);

TEST_P(InPlace, AKernelWritesOverAnInputOnlyWhereThatIsSafe) {
  struct Row {
    std::string results;
    /// The tensors of x's size that the plan needs, results included.
    int tensors = 0;
  };
  // No kernel fuses with a scan, so `s` is in memory.
  for (const auto& [results, tensors] : std::vector<Row>{
           {"R.negative(s)", 1},
           {"R.multiply(s, s) + x", 1},
           {"R.astype(s, 'int32')", 1},
           {"R.astype(R.cumsum(R.astype(x, 'int32'), axis=1), 'float32')", 2},
           {"s + R.cumsum(s, axis=0)", 2},
           {"R.negative(s), R.abs(s)", 2},
           {"R.negative(s), s", 2},
           {"R.negative(s), R.flatten(s)", 2},
           {"R.flip(s, axis=1)", 2},
           {"s + R.permute_dims(s)", 2},
           {"s + R.strided_slice(s, axes=[0], begin=[0], end=[1])", 2},
           {"R.astype(s, 'float64')", 3},
           {"R.negative(s), R.cumsum(s, axis=0)", 3},
       }) {
    SCOPED_TRACE(results);
    Compiled compiled = compile(str(R"(
@R.function
def main(x: R.Tensor((37, 37), "float32")):
    s = R.cumsum(x, axis=1)
    return ({},)
)",
                                    results),
                                GetParam(), {}, false);
    Tensor x = make_tensor(DType::Float32, {37, 37}, values_of(random_tensor(DType::Int32, {37, 37}, -9, 9)));
    std::vector<Tensor> expected = compiled.program->interpret("main", {x});
    VM vm(compiled.executable, compiled.options);
    std::vector<Tensor> found(expected.size());
    Device device = GetParam() == Backend::Cpu ? Device::cpu() : Device::cuda(compiled.options.gpu_index);
    vm.function().call({{x.to(device)}}, found, ResultsOn::EitherDevice);
    for (size_t i = 0; i < found.size(); ++i) EXPECT_TRUE(agrees(found[i].to(Device::cpu()), expected[i]));
    Placement placement = vm.explain()[0];
    EXPECT_EQ((placement.host_memory.peak_bytes() + placement.gpu_memory.peak_bytes()) / x.size_bytes(), tensors);
  }
}

TEST(Tensors, RefuseImpossibleShapes) {
  for (const Shape& shape : {Shape{-1}, Shape{INT64_MAX / 2}, Shape{1LL << 32, 1LL << 32}, Shape(100, 1)})
    EXPECT_THROW(Tensor::empty(DType::Float32, shape), Error) << shape[0];
}

TEST(ArenaLayout, AChainNeedsTwoSlots) {
  std::vector<vm::LiveRange> chain(10);
  for (uint32_t step = 0; step < chain.size(); ++step) chain[step] = {4096, step, step + 1};
  EXPECT_EQ(vm::lay_out_arena(chain).total_bytes, 2 * 4096);
}

int64_t largest_live_bytes(const std::vector<vm::LiveRange>& ranges) {
  std::vector<int64_t> live(ranges.size() + 100);
  for (const vm::LiveRange& range : ranges) {
    for (uint32_t step = range.first_step; step <= range.last_step; ++step) live.at(step) += range.bytes;
  }
  return std::ranges::max(live);
}

TEST(ArenaLayout, ChainsOfAnyWidthsNeedNoMoreThanIsLive) {
  std::mt19937 generator(1);
  for (uint32_t block_steps : {1, 2, 3, 4}) {
    for (uint32_t length : {7, 50, 51, 10000}) {
      // The first tensor of each block is added to its last.
      std::vector<vm::LiveRange> chain;
      for (uint32_t step = 0; step < length; ++step) {
        auto bytes = static_cast<int64_t>(64 * (1 + generator() % 100));
        chain.push_back({bytes, step, step + (step % block_steps == 0 ? block_steps : 1)});
      }
      EXPECT_EQ(vm::lay_out_arena(chain).total_bytes, largest_live_bytes(chain)) << block_steps << ", " << length;
    }
  }
}

TEST(ArenaLayout, LiveRangesNeverOverlap) {
  for (int seed = 0; seed < 400; ++seed) {
    std::mt19937 generator(seed);
    auto below = [&](uint32_t bound) { return static_cast<uint32_t>(generator() % bound); };
    std::vector<vm::LiveRange> ranges;
    for (uint32_t step = 0; step < 12; step += below(2)) ranges.push_back({333L * below(5), step, step + below(5)});
    std::vector<vm::Host> hosts(seed % 4);
    for (vm::Host& host : hosts) host = {below(3000), below(16)};
    vm::ArenaLayout layout = vm::lay_out_arena(ranges, hosts);
    for (size_t i = 0; i < ranges.size(); ++i) {
      vm::Host space = {layout.total_bytes, UINT32_MAX};
      if (layout.hosts[i] != vm::ArenaLayout::kInArena) space = hosts.at(layout.hosts[i]);
      ASSERT_EQ(layout.offsets[i] % 64, 0);
      ASSERT_GE(layout.offsets[i], 0);
      ASSERT_LE(layout.offsets[i] + ranges[i].bytes, space.bytes);
      ASSERT_LT(ranges[i].last_step, space.first_step);
      for (size_t earlier = 0; earlier < i; ++earlier) {
        if (ranges[earlier].last_step < ranges[i].first_step || layout.hosts[earlier] != layout.hosts[i]) continue;
        ASSERT_LE(std::min(layout.offsets[i] + ranges[i].bytes, layout.offsets[earlier] + ranges[earlier].bytes),
                  std::max(layout.offsets[i], layout.offsets[earlier]))
            << "seed " << seed;
      }
    }
  }
}

}  // namespace
}  // namespace weft::testing
