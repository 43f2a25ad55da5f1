// The CPU's float32 maths against the C library's float64, on every x86-64 level that this machine can run.
#include <bit>
#include <cmath>
#include <numbers>
#include <set>

#include "tests/support/scripts.h"
#include "vm/base/host_cpu.h"

namespace weft::testing {
namespace {

using Floats = std::vector<float>;
using Limits = std::numeric_limits<float>;

struct MathFunction {
  const char* name;
  double (*exact)(double);
  // As docs/numerics.md states them.
  double max_ulps;
  // Arguments at which a user expects the nearest float.
  Floats exact_at;
};

const std::vector<MathFunction> kFunctions = {
    {"exp", std::exp, 1.5, {-1e9F, -200, -104, 89}},
    {"exp2", std::exp2, 1.5, {-151, -149, -127, -126, -1, 1, 10, 127, 128}},
    {"expm1", std::expm1, 2, {-20, 89}},
    {"log", std::log, 1.5, {1}},
    {"log2", std::log2, 2.5, {0x1p-149F, 0x1p-126F, 0.5, 1, 2, 8, 1024, 0x1p127F}},
    {"log10", std::log10, 2.5, {1, 10, 100, 1e3F, 1e4F, 1e5F, 1e6F, 1e7F, 1e8F, 1e9F, 1e10F}},
    {"log1p", std::log1p, 1.5, {-1}},
    {"tanh", std::tanh, 3, {-10, 10, 1e30F}},
    {"erf", std::erf, 4, {-4, 4, 1e30F}},
    {"sin", std::sin, 2.5, {std::numbers::pi_v<float> / 2}},
    {"cos", std::cos, 2.5, {std::numbers::pi_v<float>}},
};

std::string script_for(const std::string& function) {
  return str(R"(
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def each(a: T.handle, b: T.handle):
        n = T.int64()
        x = T.match_buffer(a, (n,), "float32")
        y = T.match_buffer(b, (n,), "float32")
        for i in range(n):
            y[i] = T.{0}(x[i])

    @T.prim_func(private=True)
    def one(x: T.Buffer((1,), "float32"), y: T.Buffer((1,), "float32")):
        y[0] = T.{0}(x[0])

    @R.function
    def main(x: R.Tensor(("n",), "float32")):
        n = T.int64()
        return R.call_tir(Module.each, (x,), R.Tensor((n,), "float32"))

    @R.function
    def scalar(x: R.Tensor((1,), "float32")):
        return R.call_tir(Module.one, (x,), R.Tensor((1,), "float32"))
)",
             function);
}

Floats results_of(const Function& function, Floats x) {
  Tensor result = function({Tensor::borrow(x.data(), DType::Float32, std::array{std::ssize(x)})})[0];
  const auto* first = static_cast<const float*>(result.data());
  return {first, first + result.size()};
}

Floats special_values() {
  return {0.0F,
          -0.0F,
          Limits::infinity(),
          -Limits::infinity(),
          Limits::quiet_NaN(),
          -Limits::quiet_NaN(),
          Limits::denorm_min(),
          -Limits::denorm_min()};
}

// Every `step`th float from `low` to `high`, which are not negative, with both signs.
void add_range(Floats& values, float low, float high, uint32_t step) {
  for (auto bits = std::bit_cast<uint32_t>(low); bits <= std::bit_cast<uint32_t>(high); bits += step) {
    values.push_back(std::bit_cast<float>(bits));
    values.push_back(-values.back());
  }
}

const Floats& sweep() {
  static const Floats values = [] {
    Floats all = special_values();
    add_range(all, 0, Limits::max(), 40009);
    add_range(all, 0x1p-4F, 128, 1009);
    // Where a result overflows, turns denormal or vanishes, or the method changes.
    for (float edge : {Limits::min(), 0x1p-25F, 1.0F, 4.0F, 10.0F, 87.33654F, 88.72284F, 103.97208F, 128.0F, 8192.0F})
      add_range(all, edge * 0.99998F, edge * 1.00002F, 1);
    add_range(all, Limits::max(), Limits::max(), 1);
    // Near the zeros of sin and cos, the whole result is what the reduction leaves.
    for (int quadrant = 1; quadrant < 6000; ++quadrant)
      all.push_back(static_cast<float>(quadrant * std::numbers::pi / 2));
    return all;
  }();
  return values;
}

bool same(float a, float b) { return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b); }

double error_in_ulps(float found, double exact) {
  auto nearest = static_cast<float>(exact);
  if (!std::isfinite(nearest) || !std::isfinite(found) || exact == 0) return same(found, nearest) ? 0 : HUGE_VAL;
  return std::ldexp(std::abs(found - exact), 23 - std::max(std::ilogb(exact), -126));
}

void check_errors(const MathFunction& function, const Floats& found) {
  const Floats& x = sweep();
  size_t worst = 0;
  double worst_ulps = 0;
  for (size_t i = 0; i < x.size(); ++i) {
    double ulps = error_in_ulps(found[i], function.exact(x[i]));
    if (ulps <= worst_ulps) continue;
    worst = i;
    worst_ulps = ulps;
  }
  EXPECT_LE(worst_ulps, function.max_ulps) << str("at {}, found {}", x[worst], found[worst]);
  if (!std::set<std::string>{"tanh", "erf", "sin", "cos"}.contains(function.name)) return;
  EXPECT_EQ(std::ranges::count_if(found, [](float y) { return std::abs(y) > 1; }), 0);
}

class VectorMath : public ::testing::TestWithParam<int> {
 protected:
  static Compiled for_this_level(const std::string& script) {
    return compile(script, Backend::Cpu, {.targets = {"cpu:" + cpu_level_name(GetParam())}});
  }

  void SetUp() override {
    if (GetParam() > host_cpu_level()) GTEST_SKIP() << "this processor cannot run " << cpu_level_name(GetParam());
  }
};

TEST_P(VectorMath, StaysWithinItsStatedErrorAndIsTheSameForScalars) {
  for (const MathFunction& function : kFunctions) {
    SCOPED_TRACE(function.name);
    Compiled compiled = for_this_level(script_for(function.name));
    VM vm(compiled.executable, compiled.options);
    Floats found = results_of(vm.function("main"), sweep());
    check_errors(function, found);

    for (size_t i = 0; i < found.size(); i += i < special_values().size() ? 1 : 101)
      ASSERT_PRED2(same, results_of(vm.function("scalar"), {sweep()[i]})[0], found[i]) << "at " << sweep()[i];
    Floats arguments = special_values();
    arguments.insert(arguments.end(), function.exact_at.begin(), function.exact_at.end());
    for (float x : arguments)
      EXPECT_PRED2(same, results_of(vm.function("scalar"), {x})[0], static_cast<float>(function.exact(x)))
          << "at " << x;
  }
}

TEST_P(VectorMath, OneHugeAngleInAnyLaneLeavesTheOthersAlone) {
  Compiled compiled = for_this_level(script_for("sin"));
  VM vm(compiled.executable, compiled.options);
  const Floats ordinary = results_of(vm.function("main"), Floats(131, 2.5F));
  for (size_t lane = 0; lane < ordinary.size(); ++lane) {
    Floats x(ordinary.size(), 2.5F);
    x[lane] = 1e30F;
    Floats found = results_of(vm.function("main"), x);
    EXPECT_LE(error_in_ulps(found[lane], std::sin(static_cast<double>(x[lane]))), 1) << "lane " << lane;
    found[lane] = ordinary[lane];
    EXPECT_EQ(found, ordinary);
  }
}

TEST_P(VectorMath, ExpOverflowsBeforeTheNextAdd) {
  std::string script = returning(R"(a: R.Tensor((2,), "float32"), b: R.Tensor((2,), "float32"))", {"R.exp(a) + b"});
  Tensor sum = for_this_level(script).run({float32s({1000, 1000}), float32s({-3e38, -HUGE_VAL})})[0];
  EXPECT_TRUE(agrees(sum, float32s({HUGE_VAL, NAN})));
}

TEST(VectorMathChains, CompileAtAnyLength) {
  for (int length : {128, 900}) {
    std::string script = R"(
@T.prim_func
def main(x: T.Buffer((1,), "float32"), y: T.Buffer((1,), "float32")):
    v0 = x[0]
)";
    double expected = 2;
    for (int i = 0; i < length; ++i, expected = std::erf(expected)) script += str("    v{} = T.erf(v{})\n", i + 1, i);
    script += str("    y[0] = v{}\n", length);
    Tensor found = compile(script, Backend::Cpu).run({float32s({2}), float32s({0})})[0];
    EXPECT_NEAR(values_of(found)[0], expected, 1e-5);
  }
}

INSTANTIATE_TEST_SUITE_P(Level, VectorMath, ::testing::Values(1, 2, 3, 4), ::testing::PrintToStringParamName());

}  // namespace
}  // namespace weft::testing
