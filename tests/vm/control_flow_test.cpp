// Branches, calls and recursion between the regions of a graph, and what a call promises about its results.
#include "tests/support/scripts.h"

namespace weft::testing {
namespace {

Tensor flag(bool value) { return make_tensor(DType::Bool, {}, {value ? 1.0 : 0.0}); }
Tensor count(double value) { return make_tensor(DType::Int64, {}, {value}); }

constexpr const char* kRecursion = R"(
@I.ir_module
class Module:
    @R.function
    def triangle(n: R.Tensor((), "int64")) -> R.Tensor((), "int64"):
        if R.equal(n, R.const(0, "int64")):
            result = n
        else:
            result = R.add(n, Module.triangle(R.subtract(n, R.const(1, "int64"))))
        return result

    @R.function
    def swap(n: R.Tensor((), "int64"), a: R.Tensor((2,), "int32"), b: R.Tensor((2,), "int32")) -> R.Tensor((2,), "int32"):
        if R.equal(n, R.const(0, "int64")):
            result = a
        else:
            result = Module.swap(R.subtract(n, R.const(1, "int64")), b, R.add(a, R.const(1, "int32")))
        return result
)";

using ControlFlow = OnEachBackend;
WEFT_ON_EACH_BACKEND(ControlFlow);

TEST_P(ControlFlow, EachArmHasItsOwnTemporaries) {
  Compiled compiled = compile(R"(
@I.ir_module
class Module:
    @R.function
    def main(first: R.Tensor((), "bool"), second: R.Tensor((), "bool"), x: R.Tensor((2,), "int32")):
        before = x + x
        if first:
            middle = before * x
        else:
            middle = x
        if R.logical_not(second):
            last = R.negative(middle)
        else:
            last = middle + before
        return last + middle * before
)",
                              GetParam());
  VM vm(compiled.executable, compiled.options);
  auto call = [&](bool first, bool second) {
    return values_of(vm.function()({flag(first), flag(second), int32s({1, 3})})[0]);
  };
  EXPECT_THAT(call(true, true), ElementsAre(8, 132));
  EXPECT_THAT(call(false, false), ElementsAre(1, 15));
  EXPECT_THAT(call(true, false), ElementsAre(2, 90));
  EXPECT_THAT(call(false, true), ElementsAre(5, 27));
}

TEST_P(ControlFlow, AnArmThatIsNotTakenCannotFail) {
  Compiled compiled = compile(R"(
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor(("n",), "int32")):
        n = T.int64()
        if n > 2:
            picked = R.strided_slice(x, [0], [2], [3], assume_inbound=True)
        else:
            picked = R.const([-1], "int32")
        return picked
)",
                              GetParam());
  EXPECT_THAT(values_of(compiled.run({int32s({4, 5, 6})})[0]), ElementsAre(6));
  EXPECT_THAT(values_of(compiled.run({int32s({})})[0]), ElementsAre(-1));
}

TEST_P(ControlFlow, CallsBindSizesAndTuples) {
  std::vector<Tensor> results = run(R"(
@I.ir_module
class Module:
    @R.function(private=True)
    def both(x: R.Tensor(("k",), "int32")):
        return (R.concat((x, x)), R.negative(x))

    @R.function
    def main(pair: R.Tuple(R.Tensor(("n",), "int32"), R.Tensor((1,), "int32"))):
        once = Module.both(pair[0])
        twice = Module.both(once[0])
        return (twice[1] + pair[1], (once[1], R.shape_of(twice[0])))
)",
                                    {int32s({1, 2}), int32s({10})});
  ASSERT_EQ(results.size(), 3);
  EXPECT_THAT(values_of(results[0]), ElementsAre(9, 8, 9, 8));
  EXPECT_THAT(values_of(results[1]), ElementsAre(-1, -2));
  EXPECT_THAT(values_of(results[2]), ElementsAre(8));
}

TEST_P(ControlFlow, Recursion) {
  Compiled compiled = compile(kRecursion, GetParam());
  EXPECT_THAT(values_of(compiled.run({count(100)}, "triangle")[0]), ElementsAre(5050));
  EXPECT_THAT(values_of(compiled.run({count(5), int32s({0, 1}), int32s({10, 20})}, "swap")[0]), ElementsAre(12, 22));
}

TEST(Calls, OnlyTailCallsMayRecurseWithoutEnd) {
  Compiled compiled = compile(kRecursion, Backend::Cpu);
  VM vm(compiled.executable, compiled.options);
  EXPECT_THAT(error_from([&] { vm.function("triangle")({count(-1)}); }), HasSubstr("which is the limit"));
  EXPECT_THAT(values_of(vm.function("swap")({count(1000000), int32s({0, 1}), int32s({0, 0})})[0]),
              ElementsAre(500000, 500001));
}

TEST_P(ControlFlow, ResultsMayBeInputsViewsAndConstants) {
  std::vector<Tensor> results = run(
      returning("x: R.Tensor((2, 2), 'int32')", {"x", "R.flatten(x)", "x * x", "x * x", "R.const([3, 1], 'int32')"}),
      {counting(DType::Int32, {2, 2})});
  EXPECT_TRUE(agrees(results[0], counting(DType::Int32, {2, 2})));
  EXPECT_TRUE(agrees(results[1], counting(DType::Int32, {4})));
  EXPECT_THAT(values_of(results[2]), ElementsAre(0, 1, 4, 9));
  EXPECT_THAT(values_of(results[3]), ElementsAre(0, 1, 4, 9));
  // The executable that held the constant is gone by now.
  EXPECT_THAT(values_of(results[4]), ElementsAre(3, 1));
}

TEST_P(ControlFlow, ResultsSurviveLaterCalls) {
  Compiled compiled = compile(kFourOps, GetParam(), {}, false);
  VM vm(compiled.executable, compiled.options);
  std::vector<Tensor> first(3);
  vm.function().call(std::vector{int32s({1}), int32s({2, 3})}, first, ResultsOn::EitherDevice);
  vm.function()({int32s({5}), int32s({7, 7})});
  EXPECT_THAT(values_of(first[2]), ElementsAre(-2, -3));
}

TEST_P(ControlFlow, HostFunctionsSeeHostTensors) {
  Compiled compiled =
      compile(returning("x: R.Tensor((2,), 'int32')",
                        {"R.negative(R.call_packed('flip', x + x, sinfo_args=R.Tensor((2,), 'int32')))"}),
              GetParam());
  EXPECT_THAT(error_from([&] { compiled.run({int32s({1, 2})}); }), HasSubstr("flip"));
  compiled.options.host_functions["flip"] = [](std::span<const Tensor> arguments) {
    EXPECT_EQ(arguments[0].device(), Device::cpu());
    Values values = values_of(arguments[0]);
    return std::vector{int32s({values[1], values[0]})};
  };
  EXPECT_THAT(values_of(compiled.run({int32s({1, 2})})[0]), ElementsAre(-4, -2));
  compiled.options.host_functions["flip"] = [](std::span<const Tensor>) { return std::vector{int32s({1})}; };
  EXPECT_THAT(error_from([&] { compiled.run({int32s({1, 2})}); }), AllOf(HasSubstr("int32[2]"), HasSubstr("int32[1]")));
}

TEST(Calls, WrongInputsAreNamed) {
  Compiled compiled =
      compile(returning("a: R.Tensor(('n',), 'int32'), b: R.Tensor(('n',), 'int32')", {"a + b"}), Backend::Cpu);
  VM vm(compiled.executable, compiled.options);
  auto error = [&](const std::vector<Tensor>& inputs) { return error_from([&] { vm.function()(inputs); }); };
  Tensor good = int32s({1, 2});
  EXPECT_EQ(error({good}), "main takes 2 inputs, found 1");
  EXPECT_THAT(error({good, Tensor()}), HasSubstr("input b is a null tensor"));
  EXPECT_THAT(error({float32s({1, 2}), good}), HasSubstr("input a of main: expected int32[n], found float32[2]"));
  EXPECT_THAT(error({good, counting(DType::Int32, {2, 1})}), HasSubstr("found int32[2, 1]"));
  EXPECT_THAT(error({good, int32s({1, 2, 3})}), AllOf(HasSubstr("input b of main"), HasSubstr("found int32[3]")));
  EXPECT_THAT(error_from([&] { vm.function("other"); }), HasSubstr("no public function named other"));
  EXPECT_THAT(values_of(vm.function()({good, good})[0]), ElementsAre(2, 4));
}

}  // namespace
}  // namespace weft::testing
