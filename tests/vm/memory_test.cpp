// Pools, the arena and the thread pool, and that a steady-state call leaves the heap alone.
#include <algorithm>
#include <random>
#include <thread>

#include "tests/support/scripts.h"
#include "vm/arena_layout.h"
#include "vm/devices/memory_pool.h"
#include "vm/devices/thread_pool.h"

namespace {
thread_local int64_t heap_allocations = 0;
}

// The pools take their memory from elsewhere, and count it themselves.
void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  ++heap_allocations;
  return std::malloc(std::max<size_t>(bytes, 1));
}
void* operator new(size_t bytes) {
  if (void* memory = operator new(bytes, std::nothrow)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }

namespace weft::testing {
namespace {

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
    int64_t before = heap_allocations;
    for (const std::vector<Tensor>& input : inputs) function.call(input, results);
    return heap_allocations - before;
  };
  EXPECT_GT(allocations_in_round(), 0);
  allocations_in_round();
  int64_t reserved = vm::host_pool().reserved_bytes();
  for (int round = 0; round < 5; ++round) EXPECT_EQ(allocations_in_round(), 0);
  EXPECT_EQ(vm::host_pool().reserved_bytes(), reserved);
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

  // A pool lets go of its cache only when its source refuses.
  void TearDown() override {
    source.limit_bytes = 0;
    EXPECT_THAT(error_from([&] { allocate(1000 * kMiB); }), HasSubstr("out of host memory"));
    EXPECT_EQ(source.held_bytes, 0);
  }

  CountingSource source;
  vm::MemoryPool pool{Device::cpu(), source};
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
  EXPECT_EQ(pool.reserved_bytes(), source.held_bytes);
}

TEST_F(Pool, HoldsAtMostTwiceThePeakAsSizesGrow) {
  for (int64_t bytes = 2 * kMiB; bytes < 100 * kMiB; bytes += kMiB) {
    allocate(bytes);
    ASSERT_LE(source.held_bytes, 2 * bytes);
  }
}

TEST_F(Pool, EmptiesItsCacheBeforeGivingUp) {
  source.limit_bytes = 10 * kMiB;
  allocate(kMiB);
  allocate(6 * kMiB);
  EXPECT_EQ(allocate(10 * kMiB).size(), 10 * kMiB);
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

TEST(ArenaLayout, LiveRangesNeverOverlap) {
  for (int seed = 0; seed < 200; ++seed) {
    std::mt19937 generator(seed);
    std::vector<vm::LiveRange> ranges;
    for (uint32_t step = 0; step < 12; step += generator() % 2)
      ranges.push_back(
          {static_cast<int64_t>(generator() % 5 * 333), step, step + static_cast<uint32_t>(generator() % 5)});
    vm::ArenaLayout layout = vm::lay_out_arena(ranges);
    for (size_t i = 0; i < ranges.size(); ++i) {
      ASSERT_EQ(layout.offsets[i] % 64, 0);
      ASSERT_LE(layout.offsets[i] + ranges[i].bytes, layout.total_bytes);
      for (size_t earlier = 0; earlier < i; ++earlier) {
        if (ranges[earlier].last_step < ranges[i].first_step) continue;
        ASSERT_LE(std::min(layout.offsets[i] + ranges[i].bytes, layout.offsets[earlier] + ranges[earlier].bytes),
                  std::max(layout.offsets[i], layout.offsets[earlier]))
            << "seed " << seed;
      }
    }
  }
}

void expect_each_index_once(int threads, int64_t count) {
  using Visits = std::vector<std::atomic<int>>;
  Visits visits(count);
  auto task = [](void* state, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) ++static_cast<Visits*>(state)->at(i);
  };
  vm::run_in_parallel(threads, count, task, &visits);
  EXPECT_EQ(std::count(visits.begin(), visits.end(), 1), count) << threads << " threads";
}

TEST(ThreadPool, CoversEachIndexOnce) {
  for (int threads : {1, 2, 7, 3}) {
    for (int64_t count : {0, 1, 2, 7, 1001}) expect_each_index_once(threads, count);
  }
}

TEST(ThreadPool, TakesJobsFromSeveralThreadsAndFromItsOwnTasks) {
  std::vector<std::jthread> callers(3);
  for (std::jthread& caller : callers) {
    caller = std::jthread([] {
      for (int round = 0; round < 100; ++round)
        vm::run_in_parallel(3, 4, [](void*, int64_t, int64_t) { expect_each_index_once(2, 50); }, nullptr);
    });
  }
}

}  // namespace
}  // namespace weft::testing
