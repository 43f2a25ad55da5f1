// Each pass on a small program, before and after, and the printed IR read back.
#include <regex>

#include "tests/support/scripts.h"

namespace weft::testing {
namespace {

// A module whose main function passes `x` to a kernel with this body.
std::string calling(const std::string& body) {
  return str(R"(
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def kernel(x: T.Buffer((4, 8), "int32"), out: T.Buffer((4,), "int32")):
{}
    @R.function
    def main(x: R.Tensor((4, 8), "int32")):
        out = R.call_tir(Module.kernel, (x,), out_sinfo=R.Tensor((4,), "int32"))
        return R.negative(out)
)",
             body);
}

std::string of_vectors(const Strings& results) {
  return returning("x: R.Tensor((8,), 'float32'), y: R.Tensor((8,), 'float32')", results);
}

std::string after(const std::string& pass, const std::string& script, const Strings& disabled = {}) {
  return parse_program("test.py", script, {.disabled_passes = disabled})->emit("ir:" + pass);
}

int kernels_in(const std::string& printed) { return count_of(printed, "@T.prim_func"); }

TEST(Legalize, ReplacesOperatorsWithLoops) {
  std::string script = of_vectors({"R.add(x, y)"});
  EXPECT_THAT(after("read", script), HasSubstr("R.add("));
  EXPECT_THAT(after("legalize", script), AllOf(Not(HasSubstr("R.add(")), HasSubstr("= x[i0] + y[i0]")));
}

TEST(WidenHalves, ComputesInFloat32AndRoundsOnce) {
  std::string script = returning("x: R.Tensor((8,), 'float16')", {"R.ewise_fma(x, x, x)"});
  EXPECT_THAT(after("legalize", script), HasSubstr("x[i0] * x[i0] + x[i0]"));
  EXPECT_EQ(count_of(after("widen_halves", script), R"(T.Cast("float32", x[i0]))"), 3);
  EXPECT_EQ(count_of(after("widen_halves", script), R"(T.Cast("float16")"), 1);
}

TEST(RaiseStages, LetsAHandWrittenReductionFuse) {
  std::string script = calling(R"(
        for i, k in T.grid(4, 8):
            with T.block("sum"):
                vi, vk = T.axis.remap("SR", [i, k])
                with T.init():
                    out[vi] = 0
                out[vi] += x[vi, vk])");
  EXPECT_THAT(after("widen_halves", script), HasSubstr("if k == 0"));
  EXPECT_THAT(after("raise", script), Not(HasSubstr("if k == 0")));
  EXPECT_EQ(kernels_in(after("fuse", script)), 1);
  EXPECT_GT(kernels_in(after("fuse", script, {"raise"})), 1);
}

constexpr const char* kRecurrence = R"(
        for i in range(1, 4):
            out[i] = out[i - 1] + x[i, 0])";

TEST(RaiseStages, LeavesARecurrenceAlone) {
  EXPECT_THAT(after("raise", calling(kRecurrence)), HasSubstr("out[i + 1] = out[i] + x[i + 1, 0]"));
}

TEST(SimplifyKernels, ReducesIndices) {
  std::string script = calling("        for i in range(4):\n            out[i] = x[(i * 8 + 3) // 8, (i * 8 + 3) % 8]");
  EXPECT_THAT(after("raise", script, {"raise"}), HasSubstr("// 8"));
  EXPECT_THAT(after("simplify", script, {"raise"}), AllOf(HasSubstr("x[i, 3]"), Not(HasSubstr("// 8"))));
}

TEST(ShareStages, ComputesARepeatedValueOnce) {
  std::string script = of_vectors({"R.exp(x)", "R.exp(x)", "R.exp(y)"});
  EXPECT_EQ(count_of(after("prune", script, {"share"}), "T.exp("), 3);
  EXPECT_EQ(count_of(after("prune", script), "T.exp("), 2);
}

TEST(Prune, RemovesWhatNoResultNeeds) {
  std::string script = of_vectors({"(R.sin(x), R.cos(x))[1]"});
  EXPECT_THAT(after("simplify", script), HasSubstr("T.sin("));
  EXPECT_THAT(after("prune", script), AllOf(Not(HasSubstr("T.sin(")), HasSubstr("T.cos(")));
}

TEST(GuardAccesses, ChecksOnlyWhatItCannotProve) {
  auto guarded = [](const std::string& column) {
    return after("guard", calling("        for i in range(4):\n            out[i] = x[i, " + column + "]"));
  };
  for (const char* column : {"2 * i + 1", "x[i, 0] % 8", "T.min(T.max(x[i, 0], 0), 7)"})
    EXPECT_THAT(guarded(column), AllOf(Not(HasSubstr("T.checked")), Not(HasSubstr("R.require")))) << column;
  EXPECT_EQ(count_of(guarded("x[i, 0]"), "T.checked"), 1);
}

TEST(GuardAccesses, ChecksSizesOutsideTheLoop) {
  std::string script =
      returning("x: R.Tensor(('n',), 'int32')", {"R.strided_slice(x, [0], [0], [5], assume_inbound=True)"});
  EXPECT_THAT(after("prune", script), Not(HasSubstr("R.require")));
  EXPECT_THAT(after("guard", script), AllOf(HasSubstr("R.require"), Not(HasSubstr("T.checked"))));
}

TEST(FoldConstants, ComputesConstantStages) {
  std::string script = returning("", {"R.add(R.const([1, 2, 3], 'int32'), R.const([1, 5, 3], 'int32'))"});
  EXPECT_EQ(kernels_in(after("guard", script)), 1);
  EXPECT_EQ(kernels_in(after("fold", script)), 0);
  EXPECT_THAT(after("fold", script), HasSubstr("[2, 7, 6]"));
}

TEST(FoldConstants, ReadsAStoredRangeAsAFormula) {
  auto script = [](const std::string& places) {
    return of_vectors({str("R.take(x, R.const({}, 'int64'), axis=0)", places)});
  };
  EXPECT_THAT(after("fold", script("[[2, 3], [4, 5]]")),
              AllOf(HasSubstr("x[i0 * 2 + i1 + 2]"), Not(HasSubstr("T.checked"))));
  EXPECT_THAT(after("fold", script("[[2, 3], [5, 6]]")), HasSubstr("T.checked"));
  const Tensor x = counting(DType::Float32, {8});
  EXPECT_THAT(values_of(compile(script("[[2, 3], [4, 5]]"), Backend::Cpu).run({x, x})[0]), ElementsAre(2, 3, 4, 5));
  EXPECT_THAT(error_from([&] { compile(script("[7, 8]"), Backend::Cpu).run({x, x}); }), HasSubstr("index 8"));
}

TEST(InlineStages, MovesAProducerIntoItsReader) {
  std::string script = of_vectors({"R.exp(x + y)"});
  EXPECT_THAT(after("fold", script), Not(HasSubstr("T.exp(x[i0] + y[i0])")));
  EXPECT_THAT(after("inline", script), HasSubstr("T.exp(x[i0] + y[i0])"));
}

TEST(InlineStages, DoesNotRepeatCostlyWorkAlongABroadcast) {
  std::string script =
      returning("x: R.Tensor((512,), 'float32'), y: R.Tensor((512, 512), 'float32')", {"R.exp(x) + y"});
  EXPECT_EQ(kernels_in(after("views", script)), 2);
}

TEST(InlineStages, ReadsATablesRowsInPlaceAlongABroadcast) {
  auto script = [](int width) {
    return returning(str("x: R.Tensor(('b', 5, {0}), 'float32'), table: R.Tensor((9, {0}), 'float32'), "
                         "rows: R.Tensor((5,), 'int64')",
                         width),
                     {"x + R.take(table, rows, axis=0)"});
  };
  EXPECT_EQ(kernels_in(after("fuse", script(64))), 1);
  EXPECT_EQ(kernels_in(after("fuse", script(2))), 2);
  Compiled compiled = compile(script(64), Backend::Cpu);
  auto run = [&](const Values& rows) {
    return compiled.run({make_tensor(DType::Float32, {2, 5, 64}, Values(640, 1)), counting(DType::Float32, {9, 64}),
                         make_tensor(DType::Int64, {5}, rows)})[0];
  };
  EXPECT_EQ(values_of(run({0, 8, 2, 2, 7})).at(6 * 64 + 3), 1 + 8 * 64 + 3);
  EXPECT_THAT(error_from([&] { run({0, 9, 2, 2, 7}); }), HasSubstr("index 9"));
}

const std::string kFlattenedSentences = R"(
@R.function
def main(x: R.Tensor(('b', 'l', 8), 'float32'), w: R.Tensor((8, 8), 'float32')):
    b, l = T.int64(), T.int64()
    rows = R.matmul(R.reshape(R.nn.softmax(x), (b * l, 8)), w)
    sentences = R.reshape(rows, (b, l, 8)) + x
    return {}
)";

TEST(SplitMergedAxes, LetsStagesFuseAcrossAReshapeOfSymbolicSizes) {
  const std::string script = str(fmt::runtime(kFlattenedSentences), "sentences");
  EXPECT_EQ(kernels_in(after("fuse", script)), 2);
  EXPECT_GT(kernels_in(after("fuse", script, {"unmerge"})), 2);
}

TEST(SplitMergedAxes, KeepsTheValuesAndTheShapesOfResults) {
  for (const char* result :
       {"sentences", "rows", "R.sum(rows, axis=0)", "R.flip(R.exp(rows), 0)", "R.cumsum(rows, 0)"}) {
    Compiled compiled = compile(str(fmt::runtime(kFlattenedSentences), result), Backend::Cpu);
    for (const Shape& shape : {Shape{3, 5, 8}, {1, 1, 8}, {2, 0, 8}, {0, 2, 8}}) {
      std::vector<Tensor> inputs = {random_tensor(DType::Float32, shape, -1, 1, 1),
                                    random_tensor(DType::Float32, {8, 8}, -1, 1, 2)};
      EXPECT_TRUE(agrees(compiled.run(inputs)[0], compiled.program->interpret("main", inputs)[0], {1e-5, 1e-5}))
          << result;
    }
  }
}

TEST(MakeViews, RemovesAReshapeButNotATranspose) {
  auto script = [](const char* result) { return returning("x: R.Tensor((4, 8), 'int32')", {result}); };
  EXPECT_EQ(kernels_in(after("inline", script("R.reshape(x, (8, 4))"))), 1);
  EXPECT_EQ(kernels_in(after("views", script("R.reshape(x, (8, 4))"))), 0);
  EXPECT_EQ(kernels_in(after("views", script("R.permute_dims(x)"))), 1);
}

TEST(PrepareUpdates, ClearsAnOutputThatIsReadFirst) {
  EXPECT_THAT(after("views", calling(kRecurrence), {"starts"}), Not(HasSubstr("def zeros")));
  EXPECT_THAT(after("updates", calling(kRecurrence), {"starts"}), HasSubstr("def zeros"));
}

TEST(FuseStages, GathersSiblingsIntoOneKernel) {
  EXPECT_EQ(kernels_in(after("updates", kFourOps)), 3);
  EXPECT_EQ(kernels_in(after("fuse", kFourOps)), 1);
}

TEST(FuseStages, MakesPassesOverRowsOneKernel) {
  auto kernels = [](const std::string& result) {
    return kernels_in(
        after("fuse", returning("x: R.Tensor((8, 8), 'float32'), g: R.Tensor((8,), 'float32')", {result})));
  };
  EXPECT_EQ(kernels("R.nn.softmax(x)"), 1);
  EXPECT_EQ(kernels("R.nn.layer_norm(R.exp(x), g, g, axes=[1])"), 1);
  EXPECT_EQ(kernels("R.mean(x * x, axis=[1]) - R.mean(x, axis=[1])"), 1);
  // Products and transpositions have rules of their own.
  EXPECT_EQ(kernels("R.nn.softmax(R.matmul(x, x))"), 2);
  EXPECT_EQ(kernels("R.permute_dims(R.nn.softmax(x))"), 2);
  EXPECT_EQ(kernels("R.nn.softmax(R.nn.softmax(x), axis=0)"), 2);
}

constexpr const char* kEveryKindOfNode = R"(
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def total(a: T.handle, out: T.Buffer((3,), "float16")):
        n = T.int64()
        A = T.match_buffer(a, (3, n), "float16")
        for i, k in T.grid(3, n):
            with T.block("total"):
                vi, vk = T.axis.remap("SR", [i, k])
                with T.init():
                    out[vi] = T.float16(0.1)
                out[vi] += A[vi, vk]

    @T.prim_func(private=True)
    def walk(keys: T.Buffer((4,), "int32"), out: T.Buffer((3,), "float16")):
        for i in range(4):
            if keys[i] < 0:
                break
            while out[keys[i]] < T.float16(50):
                out[keys[i]] = out[keys[i]] * T.float16(2)

    @R.function(private=True)
    def halve(n: R.Tensor((), "int32")) -> R.Tensor((), "int32"):
        if R.less(n, R.const(4, "int32")):
            result = n
        else:
            result = Module.halve(R.floor_divide(n, R.const(2, "int32")))
        return result

    @R.function
    def main(x: R.Tensor((3, "n"), "float16"), keys: R.Tensor((4,), "int32"), start: R.Tensor((), "int32")):
        totals = R.call_tir(Module.total, (R.abs(x),), out_sinfo=R.Tensor((3,), "float16"))
        walked = R.call_tir_inplace(Module.walk, (keys, totals), inplace_indices=[1], out_sinfo=R.Tensor((3,), "float16"))
        limits = R.negative(R.const([1, -2, 3, -2147483648], "int32"))
        tail = R.strided_slice(x, [1], [1], [3], assume_inbound=True)
        return (totals, walked, R.flatten(x), R.concat((tail, x), axis=1), R.divide(limits, Module.halve(start)))
)";

class WholePipeline : public ::testing::Test {
 protected:
  void expect_the_same_results(const Compiled& compiled) const {
    std::vector<Tensor> expected = original->interpret("main", inputs);
    std::vector<Tensor> found = compiled.run(inputs);
    ASSERT_EQ(found.size(), expected.size());
    for (size_t i = 0; i < found.size(); ++i) EXPECT_TRUE(agrees(found[i], expected[i])) << "result " << i;
  }

  std::unique_ptr<Program> original = parse_program("test.py", kEveryKindOfNode);
  std::vector<Tensor> inputs = {counting(DType::Float16, {3, 5}), int32s({2, 0, -1, 9}),
                                make_tensor(DType::Int32, {}, {50})};
};

TEST_F(WholePipeline, PrintedIrReadsBackAfterEveryPass) {
  for (const std::string& pass :
       split("read legalize widen_halves raise simplify share prune guard fold inline views updates fuse", ' ')) {
    std::string printed = original->emit("ir:" + pass);
    SCOPED_TRACE(str("after {}:\n{}", pass, printed));
    expect_the_same_results(compile(printed, Backend::Cpu));
  }
}

TEST_F(WholePipeline, EachOptimisationMayBeLeftOut) {
  for (const std::string& pass : split("raise simplify share prune fold inline views fuse", ' ')) {
    SCOPED_TRACE("without " + pass);
    for (Backend backend : {Backend::Cpu, Backend::InterpretedGpu})
      expect_the_same_results(compile(kEveryKindOfNode, backend, {.disabled_passes = {pass}}, false));
  }
  EXPECT_THAT(error_from([] { after("fuse", kFourOps, {"guard"}); }), HasSubstr("expected one of the passes"));
}

// The text of one scheduled kernel, made public.
std::string scheduled(const std::string& script, const std::string& target) {
  std::string text = parse_program("test.py", script, {.targets = {target}})->emit("kernels");
  for (size_t at = 0; (at = text.find("(private=True)")) != std::string::npos;)
    text.erase(at, strlen("(private=True)"));
  return text;
}

TEST(ScheduledKernels, DivideIn32BitsInAVariantForSmallSizes) {
  const std::string script = returning("x: R.Tensor(('b', 40, 'n'), 'float32')", {"R.sum(x, axis=1)"});
  const std::string source = parse_program("test.py", script, {})->emit("cuda:kernels");
  const size_t second = source.find("__global__", source.find("__global__") + 1);
  EXPECT_THAT(source.substr(0, second), AllOf(HasSubstr("u32(position_) /"), Not(HasSubstr("u64(position_) /"))));
  EXPECT_THAT(source.substr(source.rfind("__global__")), HasSubstr("u64(position_) /"));
}

TEST(ScheduledKernels, ReadBack) {
  for (const char* target : {"cpu", "cuda"}) {
    for (const char* script : {kFourOps, kEveryKindOfNode}) {
      // What threads hand each other within a warp has no meaning in sequential loops, so that alone is not read.
      std::string text = std::regex_replace(scheduled(script, target), std::regex("T.warp_exchange"), "T.max");
      EXPECT_EQ(error_from([&] { parse_program("kernels.py", text)->emit("ir"); }), "no error") << text;
    }
  }
}

TEST(ScheduledKernels, KeepTheirMeaningWhenReadBack) {
  constexpr int64_t kLength = 40003;
  std::string script = returning(str("x: R.Tensor(({},), 'int32')", kLength), {"x + x"});
  Tensor x = counting(DType::Int32, {kLength});
  Values expected = values_of(x);
  for (double& value : expected) value *= 2;
  for (const char* target : {"cpu", "cuda"}) {
    Compiled compiled = compile(scheduled(script, target), Backend::Cpu);
    std::vector<Tensor> inputs;
    for (const Parameter& parameter : compiled.executable.function().parameters)
      inputs.push_back(parameter.written ? int32s(Values(kLength)) : x);
    EXPECT_EQ(values_of(compiled.run(inputs)[0]), expected) << target;
  }
}

}  // namespace
}  // namespace weft::testing
