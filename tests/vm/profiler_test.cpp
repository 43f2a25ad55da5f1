// What a profile counts. The expected figures are worked out from the programs.
#include <numeric>

#include "compiler/graph_program.h"
#include "compiler/machine_code.h"
#include "passes/emit_bytecode.h"
#include "tests/support/interpreted_gpu.h"
#include "tests/support/scripts.h"
#include "weft/memory.h"
#include "weft/placement.h"
#include "weft/profile.h"

namespace weft::testing {
namespace {

Tensor floats(const Shape& shape) { return counting(DType::Float32, shape); }

Profile profile_of(const Compiled& compiled, const std::vector<Tensor>& inputs) {
  VM vm(compiled.executable, compiled.options);
  return vm.profile([&] { vm.function()(inputs); });
}

int64_t total(const Profile& profile, int64_t ProfileRow::* count, Activity activity = Activity::Kernel) {
  int64_t sum = 0;
  for (const ProfileRow& row : profile.rows) sum += row.activity == activity ? row.*count : 0;
  return sum;
}

bool any_kernel(const Profile& profile, bool ProfileRow::* flag) { return std::ranges::any_of(profile.rows, flag); }

class Profiles : public OnEachBackend {
 protected:
  static Profile of(const std::string& script, const std::vector<Tensor>& inputs) {
    return profile_of(compile(script, GetParam(), {}, false), inputs);
  }
};
WEFT_ON_EACH_BACKEND(Profiles);

TEST_P(Profiles, AMatrixProductIsTwoMNKAtAnySize) {
  Compiled compiled =
      compile(returning("a: R.Tensor(('m', 'k'), 'float32'), b: R.Tensor(('k', 'n'), 'float32')", {"R.matmul(a, b)"}),
              GetParam(), {}, false);
  for (auto [m, k, n] : {std::array<int64_t, 3>{3, 5, 7}, {16, 2, 9}}) {
    Profile profile = profile_of(compiled, {floats({m, k}), floats({k, n})});
    EXPECT_EQ(total(profile, &ProfileRow::flops), 2 * m * n * k);
    EXPECT_EQ(total(profile, &ProfileRow::bytes), 4 * (m * k + k * n + m * n));
    EXPECT_FALSE(any_kernel(profile, &ProfileRow::is_estimate));
    EXPECT_FALSE(any_kernel(profile, &ProfileRow::is_float64));
  }
}

TEST_P(Profiles, PartialSumsAreNotTheProgramsWork) {
  constexpr int64_t kLength = 300007;
  Profile profile = of(returning("x: R.Tensor(('n',), 'float32')", {"R.sum(x)"}), {floats({kLength})});
  EXPECT_EQ(total(profile, &ProfileRow::flops), kLength);
  EXPECT_EQ(total(profile, &ProfileRow::bytes), 4 * (kLength + 1));
  EXPECT_FALSE(any_kernel(profile, &ProfileRow::is_estimate));
}

TEST_P(Profiles, ArithmeticLeavesOutIndicesAndRepeats) {
  auto flops = [](const std::string& dtype, const std::string& result) {
    Profile profile =
        of(returning(str("x: R.Tensor((4, 6), '{}')", dtype), {result}), {counting(*parse_dtype(dtype), {4, 6})});
    EXPECT_EQ(any_kernel(profile, &ProfileRow::is_float64), dtype == "float64") << result;
    return total(profile, &ProfileRow::flops);
  };
  EXPECT_EQ(flops("float32", "R.permute_dims(x)"), 0);
  EXPECT_EQ(flops("float32", "R.exp(x) * x + x"), 3 * 24);
  EXPECT_EQ(flops("float64", "R.sum(x, axis=[1])"), 24);
  EXPECT_EQ(flops("int32", "x * x"), 24);
  // The negation counts once for each element, though the product reads each four times.
  EXPECT_EQ(flops("float32", "R.matmul(R.negative(x), R.permute_dims(x))"), 24 + 2 * 4 * 4 * 6);
}

TEST_P(Profiles, OnlyAGpusProductsOfHalvesHaveTheRoofOfTheTensorCores) {
  for (DType dtype : {DType::Float16, DType::Float32}) {
    Compiled compiled = compile(returning(str("x: R.Tensor((64, 64), '{}')", dtype_name(dtype)), {"R.matmul(x, x)"}),
                                GetParam(), {}, false);
    Profile profile = profile_of(compiled, {random_tensor(dtype, {64, 64}, -1, 1, 1)});
    const bool expected = dtype == DType::Float16 && GetParam() != Backend::Cpu;
    ASSERT_EQ(any_kernel(profile, &ProfileRow::uses_tensor_cores), expected);
    if (!expected) continue;
    EXPECT_GT(measure_rooflines(profile, compiled.options).back().tensor_core_gflop_per_s, 0);
  }
}

TEST_P(Profiles, Tf32HasHalfThatRoof) {
  Compiled compiled = compile(returning("x: R.Tensor((64, 64), 'float32')", {"R.matmul(x, x)"}), GetParam(),
                              {.precision = "tf32"}, false);
  Profile profile = profile_of(compiled, {random_tensor(DType::Float32, {64, 64}, -1, 1, 1)});
  auto row = std::ranges::find_if(profile.rows, &ProfileRow::uses_tf32);
  ASSERT_EQ(row != profile.rows.end(), GetParam() != Backend::Cpu);
  if (row == profile.rows.end()) return;
  EXPECT_EQ(Roofline{.tensor_core_gflop_per_s = 900}.gflop_per_s(*row), 450);
}

TEST_P(Profiles, AScatterIsCreditedWithItsUpdatesAndNotItsSorting) {
  Profile profile = of(R"(
@T.prim_func
def scatter(at: T.Buffer((500,), "int32"), x: T.Buffer((500, 8), "float32"), out: T.Buffer((500, 8), "float32")):
    for e, f in T.grid(500, 8):
        out[at[e], f] = out[at[e], f] + x[e, f]
)",
                       {counting(DType::Int32, {500}), floats({500, 8}), floats({500, 8})});
  EXPECT_EQ(total(profile, &ProfileRow::flops), 500 * 8);
}

TEST_P(Profiles, BytesAreThoseOfTheElementsTouched) {
  Profile profile = of(R"(
@T.prim_func
def outer(x: T.Buffer((100, 8), "float32"), out: T.Buffer((8, 8), "float32")):
    for i, j in T.grid(8, 8):
        out[i, j] = x[3, i] * x[5, j]
)",
                       {floats({100, 8}), floats({8, 8})});
  EXPECT_EQ(total(profile, &ProfileRow::bytes), 4 * (8 + 8 + 64));
}

TEST_P(Profiles, WorkThatDependsOnDataIsAnEstimate) {
  Profile profile = of(R"(
@T.prim_func
def power(times: T.Buffer((2,), "int32"), x: T.Buffer((2,), "float32")):
    for i in range(2):
        for k in range(times[i]):
            x[i] = x[i] * T.float32(3)
)",
                       {int32s({1, 2}), floats({2})});
  EXPECT_TRUE(any_kernel(profile, &ProfileRow::is_estimate));
}

TEST_P(Profiles, AFusedKernelNamesEachOfItsLines) {
  Profile profile = of(R"(@I.ir_module
class Module:
    @T.prim_func(private=True)
    def square(x: T.Buffer((4,), "float32"), out: T.Buffer((4,), "float32")):
        for i in range(4):
            out[i] = x[i] * x[i]
    @R.function
    def main(x: R.Tensor((4,), "float32")):
        a = R.exp(x)
        b = R.sqrt(a)

        c = R.call_tir(Module.square, (b,), R.Tensor((4,), "float32"))
        return c
)",
                       {floats({4})});
  auto row = std::ranges::find(profile.rows, Activity::Kernel, &ProfileRow::activity);
  EXPECT_THAT(row->lines, ElementsAre(6, 9, 10, 12));
  EXPECT_THAT(row->source, StartsWith("test.py:"));
}

TEST_P(Profiles, EventsFollowEachOtherAndAddUpToTheRows) {
  Profile profile = of(returning("x: R.Tensor((8,), 'float32')", {"R.sum(x) * x", "x"}), {floats({8})});
  EXPECT_EQ(total(profile, &ProfileRow::bytes, Activity::CopyToGpu), GetParam() == Backend::Cpu ? 0 : 32);
  std::vector<double> times(profile.rows.size());
  double end_us = 0;
  for (const ProfileEvent& event : profile.events) {
    EXPECT_GE(event.start_us - event.launch_us, end_us - 1e-6);
    end_us = event.start_us + event.duration_us;
    times.at(event.row) += event.duration_us;
  }
  for (size_t i = 0; i < times.size(); ++i) EXPECT_DOUBLE_EQ(times[i], profile.rows[i].total_us);
  EXPECT_LE(end_us, std::reduce(times.begin(), times.end()) + profile.host_us + 1e-6);
  EXPECT_GT(profile.host_us, 0);
}

TEST_P(Profiles, ThePeakIsOfThisCallAlone) {
  Compiled compiled = compile(returning("x: R.Tensor(('n',), 'float32')", {"x + x"}), GetParam(), {}, false);
  auto peak = [&](int64_t count) {
    // A larger block from the cache would serve, and count in full.
    for (Memory pool : {Memory::host(), Memory::gpu(compiled.options.gpu_index)}) pool.trim();
    Profile profile = profile_of(compiled, {floats({count})});
    return GetParam() == Backend::Cpu ? profile.peak_host_bytes : profile.peak_gpu_bytes;
  };
  int64_t larger = peak(2048);
  // An input and a result.
  EXPECT_EQ(larger - peak(1024), 2 * 4 * 1024);
}

TEST(Profiler, TheStepsOfAJobShareItsNumberAndRepeatsShareARow) {
  Profile profile = profile_of(compile(R"(
@T.prim_func
def relax(x: T.Buffer((2048,), "float32"), y: T.Buffer((2048,), "float32")):
    for turn in range(3):
        for i in range(2048):
            y[i] = x[2047 - i] + T.float32(1)
        for i in range(2048):
            x[i] = y[2047 - i] * T.float32(2)
)",
                                       Backend::InterpretedGpu, {}, false),
                               {floats({2048}), floats({2048})});
  auto second_step = std::ranges::find(profile.rows, 1, &ProfileRow::step);
  ASSERT_NE(second_step, profile.rows.end());
  std::erase_if(profile.rows, [job = second_step->job](const ProfileRow& row) { return row.job != job; });
  // The first copies the buffers that are updated.
  ASSERT_EQ(profile.rows.size(), 3);
  for (int step : {0, 1, 2}) {
    EXPECT_EQ(profile.rows[step].step, step);
    EXPECT_EQ(profile.rows[step].calls, step == 0 ? 1 : 3);
  }
  EXPECT_EQ(total(profile, &ProfileRow::job_runs), 1);
  EXPECT_EQ(total(profile, &ProfileRow::flops), 3 * 2 * 2048);
}

TEST(Profiler, AFallbackReachesTheProfileAndTheExplanation) {
  std::unique_ptr<Program> program = parse_program("test.py", returning("x: R.Tensor((2,), 'float32')", {"x + x"}));
  ir::Module module = static_cast<compiler::GraphProgram&>(*program).optimised();
  passes::Placed placed = passes::place(module, {.cpu_level = 1});
  passes::Region& region = placed.regions.begin()->second;
  region.jobs[0].schedules[DeviceKind::Cpu]->fallback_reason = "no rule fits";
  passes::plan_memory(region);
  passes::Assembly assembly;
  passes::emit_bytecode(module, placed, assembly);
  VM vm(compiler::build_executable(assembly, {.cpu_levels = {1}}, compiler::cuda_builder()));
  EXPECT_EQ(vm.profile([&] { vm.function()({floats({2})}); }).rows.at(0).fallback_reason, "no rule fits");
  EXPECT_EQ(vm.explain().at(0).plans.at(0).kernels.at(0).fallback_reason, "no rule fits");
}

TEST(Profiler, TheExplanationListsOnlyTheVariantThatRan) {
  Compiled compiled = compile(returning("x: R.Tensor(('n', 'm'), 'float32')", {"R.sum(x, axis=[1])"}), Backend::Cpu);
  VM vm(compiled.executable, compiled.options);
  Profile profile = vm.profile([&] { vm.function()({floats({100, 100})}); });
  ASSERT_EQ(profile.rows.size(), 1);
  EXPECT_EQ(profile.rows[0].step, 0);
  PlacedKernel kernel = vm.explain().at(0).plans.at(0).kernels.at(0);
  EXPECT_EQ(kernel.rule, profile.rows[0].rule);
  EXPECT_EQ(kernel.launches, 1);
}

TEST(Profiler, DetachesAfterAFailure) {
  VM vm(compile(kFourOps, Backend::Cpu).executable);
  EXPECT_THAT(error_from([&] { vm.profile([&] { vm.profile([] {}); }); }), HasSubstr("one profile at a time"));
  EXPECT_TRUE(vm.profile([] {}).rows.empty());
}

TEST(Rooflines, AreMeasuredAtTheSizesOfTheRows) {
  InterpretedGpu::get();
  Profile profile;
  profile.rows = {{.device = DeviceKind::Cuda, .job_runs = 10, .bytes = 10 << 20},
                  {.device = DeviceKind::Cuda, .job_runs = 1, .bytes = 10 << 20},
                  {.activity = Activity::CopyToGpu, .device = DeviceKind::Cuda, .job_runs = 1, .bytes = 8}};
  std::vector<Roofline> rooflines = measure_rooflines(profile, {.gpu_index = InterpretedGpu::kIndex});
  ASSERT_EQ(rooflines.size(), 1);
  EXPECT_EQ(rooflines[0].gb_per_s(0), 1000);
  EXPECT_EQ(rooflines[0].gb_per_s(1 << 20), 1000);
  EXPECT_EQ(rooflines[0].gb_per_s(10 << 20), 100);
  EXPECT_EQ(rooflines[0].float64_gflop_per_s, 2000);
  EXPECT_EQ(rooflines[0].to_gpu_gb_per_s, 10);
  EXPECT_EQ(rooflines[0].to_host_gb_per_s, 0);
}

}  // namespace
}  // namespace weft::testing
