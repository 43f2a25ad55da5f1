// Whichever allocation or call of the GPU fails, the caller gets an error or the right result, and can carry on.
#include "tests/support/faults.h"

#include "tests/support/interpreted_gpu.h"
#include "tests/support/scripts.h"
#include "weft/memory.h"

namespace weft::testing {
namespace {

const char* const kOnBothDevices = R"(
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor(("n", 12), "float32")):
        a = R.hint_on_device(R.sum(x * R.const([1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12], "float32"), axis=[1]), R.cuda())
        b = R.hint_on_device(R.cumsum(a, axis=0), R.cpu())
        c = R.hint_on_device(R.max(x - R.expand_dims(b, 1), axis=[0]), R.cuda())
        return R.hint_on_device(R.sum(c), R.cuda()), b
)";

struct FaultCase {
  Countdown& (*events)();
  /// Before the one that fails. By the third, launches are replayed as graphs.
  int earlier_calls;
};

class Faults : public ::testing::TestWithParam<FaultCase> {
 protected:
  void expect_right(const std::vector<Tensor>& results) const {
    for (size_t i = 0; i < expected.size(); ++i) EXPECT_TRUE(agrees(results.at(i), expected[i], {}));
  }

  // Whether the call got as far as event `number`.
  bool fail_event(int64_t number) {
    VM vm(compiled.executable, compiled.with_plan(2));
    Function function = vm.function();
    for (int call = 0; call < GetParam().earlier_calls; ++call) function(inputs);
    Countdown& events = GetParam().events();
    std::optional<std::vector<Tensor>> results;
    events.failing = events.seen + number;
    try {
      results = function(inputs);
    } catch (const Error&) {
      ++errors;
    } catch (const std::bad_alloc&) {
      ++errors;
    }
    bool reached = events.seen > std::exchange(events.failing, -1);
    if (results) expect_right(*results);
    for (int call = 0; call < 3; ++call) expect_right(function(inputs));
    EXPECT_GT(vm.counters().mixed_plans, 0);
    return reached;
  }

  static std::array<int64_t, 4> held() {
    // The test GPU forgets dropped streams as it makes one.
    CallersStream().wait();
    std::array pools = {Memory::host(), Memory::gpu(InterpretedGpu::kIndex), Memory::pinned(InterpretedGpu::kIndex)};
    for (const Memory& pool : pools) pool.trim();
    return {pools[0].use().in_use, pools[1].use().in_use, pools[2].use().in_use, live_heap_blocks()};
  }

  Compiled compiled = compile(kOnBothDevices, Backend::InterpretedGpu, {}, false);
  std::vector<Tensor> inputs = {counting(DType::Float32, {20, 12})};
  std::vector<Tensor> expected = compiled.program->interpret("main", inputs);
  int errors = 0;
};

TEST_P(Faults, EachOneLeavesTheVmWorkingAndNothingBehind) {
  constexpr int64_t kNever = 1 << 30;
  fail_event(kNever);
  const auto before = held();
  for (int64_t number = 0; !HasFailure() && fail_event(number); ++number) EXPECT_EQ(held(), before) << number;
  EXPECT_GT(errors, 0);
}

INSTANTIATE_TEST_SUITE_P(Of, Faults,
                         ::testing::Values(FaultCase{heap_allocations, 0}, FaultCase{heap_allocations, 1},
                                           FaultCase{heap_allocations, 2}, FaultCase{pool_reservations, 0},
                                           FaultCase{gpu_calls, 0}, FaultCase{gpu_calls, 1}, FaultCase{gpu_calls, 4}));

}  // namespace
}  // namespace weft::testing
