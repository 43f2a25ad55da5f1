// The rules for loop nests that are not stages: which is chosen, and that each way gives the sequential result.
#include <cstring>

#include "frontend/tvmscript/reader.h"
#include "passes/pipeline.h"
#include "tests/support/scripts.h"

namespace weft::testing {
namespace {

struct Array {
  std::string name;
  /// Its extents are numbers, or the symbols E, D and F.
  std::string shape;
  std::string dtype = "float32";
};

// A module whose main function passes `inputs` to one kernel with this body.
std::string calling(const std::vector<Array>& inputs, const std::vector<Array>& outputs, const std::string& body) {
  auto type = [](const Array& array, bool quoted) {
    auto extent = [&](const std::string& text) { return quoted && text[0] >= 'A' ? quote(text) : text; };
    return str("({},), \"{}\"", join_each(split(array.shape, ' '), extent), array.dtype);
  };
  std::vector<Array> all = inputs;
  ir::append(all, outputs);
  std::string indented;
  for (char letter : body) indented += letter == '\n' ? "\n        " : std::string(1, letter);
  std::string sizes;
  for (const char* symbol : {"E", "D", "F"}) {
    if (join_each(all, [](const Array& array) { return array.shape; }).find(symbol) != std::string::npos)
      sizes += str("        {} = T.int64()\n", symbol);
  }
  return str(
      "@I.ir_module\nclass Module:\n    @T.prim_func(private=True)\n    def kernel({}):\n{}{}\n        {}\n"
      "    @R.function\n    def main({}):\n{}        return R.call_tir(Module.kernel, ({},), out_sinfo=[{}])\n",
      join_each(all, [](const Array& array) { return array.name + "_: T.handle"; }), sizes,
      join_each(
          all,
          [&](const Array& array) {
            return str("        {0} = T.match_buffer({0}_, {1})", array.name, type(array, false));
          },
          "\n"),
      indented,
      join_each(inputs, [&](const Array& array) { return str("{}: R.Tensor({})", array.name, type(array, true)); }),
      sizes, join_each(inputs, [](const Array& array) { return array.name; }),
      join_each(outputs, [&](const Array& array) { return str("R.Tensor({})", type(array, false)); }));
}

// Starts from `start`, and applies `statement` at each entry e and column f.
std::string scattering(const std::string& statement, const std::string& shape = "D F",
                       const std::string& dtype = "float32") {
  return calling({{"index", "E", "int32"}, {"items", "E F", dtype}, {"start", shape, dtype}}, {{"out", shape, dtype}},
                 str("for i, j in T.grid({}):\n    out[i, j] = start[i, j]\nfor e, f in T.grid(E, F):\n    {}",
                     join(split(shape, ' ')), statement));
}

std::string counting_entries(const std::string& statement, const std::string& dtype) {
  return calling({{"index", "E", "int32"}, {"items", "E", dtype}, {"start", "D", dtype}}, {{"out", "D", dtype}},
                 "for i in range(D):\n    out[i] = start[i]\nfor e in range(E):\n    " + statement);
}

std::string sparse_product(const std::string& element, const std::string& shape) {
  return calling({{"ends", "9", "int32"}, {"index", "E", "int32"}, {"dense", shape}}, {{"out", "8 F"}},
                 "for r in range(8):\n    for e in range(ends[r], ends[r + 1]):\n        for f in range(F):\n"
                 "            out[r, f] += " +
                     element);
}

// Whole numbers, whose sums are exact in any order.
Tensor whole(const Shape& shape, DType dtype = DType::Float32) {
  return make_tensor(dtype, shape, values_of(random_tensor(DType::Int32, shape, -8, 9, shape[0])));
}

// A share of them, `crowding`, are the same.
Tensor indices(int64_t count, int64_t limit, double crowding = 0) {
  Values values = values_of(random_tensor(DType::Int32, {count}, 0, static_cast<double>(limit)));
  Values luck = values_of(random_tensor(DType::Float64, {count}, 0, 1, 2));
  for (int64_t i = 0; i < count; ++i) values[i] = luck[i] < crowding ? values[0] : values[i];
  return int32s(values);
}

class Nests : public OnEachBackend {
 protected:
  static Compiled build(const std::string& script, const std::map<std::string, std::string>& sizes = {}) {
    CompileOptions options{.defines = sizes, .targets = {GetParam() == Backend::Cpu ? "cpu:native" : "cuda:sm_80"}};
    Compiled compiled = compile(script, GetParam(), options, false);
    compiled.options.threads = 3;
    return compiled;
  }

  static ::testing::AssertionResult is_sequential(const Compiled& compiled, const std::vector<Tensor>& inputs) {
    std::vector<Tensor> expected = compiled.program->interpret("main", inputs);
    std::vector<Tensor> found = compiled.run(inputs);
    for (size_t i = 0; i < expected.size(); ++i) {
      if (auto verdict = agrees(found[i], expected[i]); !verdict) return verdict << " in result " << i;
    }
    return ::testing::AssertionSuccess();
  }
};
WEFT_ON_EACH_BACKEND(Nests);

TEST_P(Nests, OneExecutableScattersRowsAtEverySize) {
  struct Case {
    int64_t entries, destinations, columns;
    double crowding;
  };
  Compiled rows = build(scattering("out[index[e], f] += items[e, f]"));
  Compiled columns = build(scattering("out[f, index[e]] = items[e, f] + out[f, index[e]]", "F D"));
  for (auto [e, d, f, crowding] : std::vector<Case>{
           {0, 3, 2, 0}, {50, 3, 0, 0}, {9, 4, 5, 0}, {70, 300, 131, 0.5}, {4100, 2500, 17, 0.5}, {22000, 5, 3, 1}}) {
    SCOPED_TRACE(str("{} entries into {} by {}", e, d, f));
    EXPECT_TRUE(is_sequential(rows, {indices(e, d, crowding), whole({e, f}), whole({d, f})}));
    EXPECT_TRUE(is_sequential(columns, {indices(e, d, crowding), whole({e, f}), whole({f, d})}));
  }
}

TEST_P(Nests, UpdatesThatDoNotCommuteKeepTheirOrder) {
  for (const char* statement :
       {"out[index[e], f] = items[e, f]", "out[index[e], f] = out[index[e], f] * 3 + items[e, f]"}) {
    Compiled compiled = build(scattering(statement, "D F", "int32"), {{"E", "4100"}, {"D", "300"}, {"F", "16"}});
    EXPECT_TRUE(is_sequential(
        compiled, {indices(4100, 300, 0.2), whole({4100, 16}, DType::Int32), whole({300, 16}, DType::Int32)}))
        << statement;
  }
}

TEST_P(Nests, HistogramsOfFewAndManyBins) {
  for (DType dtype : {DType::Int32, DType::Int64, DType::Float32}) {
    Compiled compiled =
        build(counting_entries("if index[e] < D:\n        out[index[e]] += items[e]", std::string(dtype_name(dtype))));
    // The interpreter would take seconds over the most entries.
    int64_t many = GetParam() == Backend::InterpretedGpu ? 5000 : 150001;
    for (auto [entries, bins] : {std::pair<int64_t, int64_t>{many, 256}, {many, 70000}, {100, 1}})
      EXPECT_TRUE(
          is_sequential(compiled, {indices(entries, bins + 2, 0.3), whole({entries}, dtype), whole({bins}, dtype)}))
          << bins;
  }
}

TEST_P(Nests, ExtremesTreatNanAsTheirLoopsDo) {
  Values items = values_of(whole({3000}));
  items[7] = NAN;
  items[9] = -NAN;
  items[11] = -HUGE_VAL;
  Values start(40, -3);
  start[1] = NAN;
  start[2] = -NAN;
  for (const char* statement :
       {"out[index[e]] = T.max(out[index[e]], items[e])", "out[index[e]] = T.min(items[e], out[index[e]])",
        "if items[e] > out[index[e]]:\n        out[index[e]] = items[e]"}) {
    Compiled compiled = build(counting_entries(statement, "float32"));
    EXPECT_TRUE(is_sequential(compiled, {indices(3000, 40), float32s(items), float32s(start)})) << statement;
    EXPECT_TRUE(
        is_sequential(compiled, {indices(100, 40), float32s({items.begin(), items.begin() + 100}), float32s(start)}))
        << statement;
  }
}

TEST_P(Nests, SumsThatRoundGiveTheSameBitsEveryRun) {
  int64_t entries = GetParam() == Backend::InterpretedGpu ? 2000 : 300000;
  Compiled compiled = build(counting_entries("out[index[e]] += items[e]", "float32"));
  std::vector<Tensor> inputs = {indices(entries, 50, 0.5), random_tensor(DType::Float32, {entries}, 0, 1), whole({50})};
  Tensor first = compiled.run(inputs)[0];
  EXPECT_TRUE(agrees(first, compiled.program->interpret("main", inputs)[0], {1e-4, 0}));
  for (int threads : {1, 2, 5}) {
    compiled.options.threads = threads;
    EXPECT_TRUE(agrees(compiled.run(inputs)[0], first));
  }
}

TEST_P(Nests, ABadDestinationIsANamedError) {
  for (DType dtype : {DType::Float32, DType::Int32}) {
    Compiled compiled = build(scattering("out[index[e], f] += items[e, f]", "D F", std::string(dtype_name(dtype))));
    for (auto [entries, destinations] : {std::pair<int64_t, int64_t>{5, 9}, {4100, 9}, {4100, 3000}}) {
      Values bad = values_of(indices(entries, destinations));
      bad[3] = entries == 5 ? -1 : 70000;
      EXPECT_THAT(error_from([&] {
                    compiled.run({int32s(bad), whole({entries, 16}, dtype), whole({destinations, 16}, dtype)});
                  }),
                  HasSubstr(str("at index {} on axis 0, whose extent is {}", bad[3], destinations)));
      // Without columns, the loops never use it.
      EXPECT_TRUE(is_sequential(compiled, {int32s(bad), whole({entries, 0}, dtype), whole({destinations, 0}, dtype)}));
    }
  }
}

TEST_P(Nests, SegmentsOfUnevenLengths) {
  Tensor ends = int32s({0, 0, 1, 9, 9, 2900, 2950, 2940, 3000});
  Compiled by_rows = build(sparse_product("dense[index[e], f]", "D F"));
  Compiled by_columns = build(sparse_product("dense[f, index[e]]", "F D"));
  for (int64_t f : {1, 6, 67}) {
    EXPECT_TRUE(is_sequential(by_rows, {ends, indices(3000, 20), whole({20, f})})) << f;
    EXPECT_TRUE(is_sequential(by_columns, {ends, indices(3000, 20), whole({f, 20})})) << f;
  }
}

TEST_P(Nests, SegmentsThatSpanChunks) {
  // With these columns a block has eight teams, so even this few entries are cut into chunks.
  Compiled compiled = build(sparse_product("dense[index[e], f]", "D F"), {{"F", "65"}});
  for (const Values& ends :
       {Values{0, 1, 700, 700, 2304, 2305, 2306, 2400, 2600}, Values{2000, 2600, 3, 1900, 0, 600, 0, 0, 9}})
    EXPECT_TRUE(is_sequential(compiled, {int32s(ends), indices(2600, 20), whole({20, 65})}));
}

TEST_P(Nests, LongRowsThatAreGatheredFromOrScatteredTo) {
  // The larger result is streamed past the cache, and its rows start at every offset in a line.
  for (int64_t length : {1031, GetParam() == Backend::InterpretedGpu ? 33 : 120001}) {
    int64_t entries = std::min<int64_t>(length, 1500) * (length > 1500 ? 14 : 1);
    Tensor index = indices(entries, length, 0.1);
    EXPECT_TRUE(is_sequential(build(scattering("out[f, index[e]] += items[e, f]", "F D")),
                              {index, whole({entries, 35}), whole({35, length})}));
  }
  Compiled gather = build(sparse_product("dense[f, index[e]]", "F D"));
  EXPECT_TRUE(
      is_sequential(gather, {int32s({0, 5, 5, 300, 301, 600, 700, 800, 900}), indices(900, 1031), whole({35, 1031})}));
}

TEST_P(Nests, ManySingleElementsIntoALargeTarget) {
  int64_t entries = GetParam() == Backend::InterpretedGpu ? 131100 : 550001;
  for (auto [statement, destinations] :
       {std::pair("out[index[e]] += items[e]", 9000), {"out[index[e]] = items[index[e]]", 200}}) {
    EXPECT_TRUE(is_sequential(build(counting_entries(statement, "float32")),
                              {indices(entries, destinations, 0.3), whole({entries}), whole({destinations})}))
        << statement;
  }
}

TEST_P(Nests, ASegmentPastTheEndIsANamedError) {
  Compiled compiled = build(sparse_product("dense[index[e], f]", "D F"));
  auto error_with = [&](const Values& ends) {
    return error_from([&] { compiled.run({int32s(ends), indices(10, 4), whole({4, 8})}); });
  };
  EXPECT_THAT(error_with({0, 1, 2, 3, 4, 5, 6, 7, 11}),
              HasSubstr("reads index at index 10 on axis 0, whose extent is 10"));
  EXPECT_THAT(error_with({-1, 1, 2, 3, 4, 5, 6, 7, 8}), HasSubstr("reads index at index -1 on axis 0"));
  EXPECT_EQ(error_with({99, 99, 2, 3, 4, 5, 6, 7, -5}), "no error");
}

const char* const kColumnSums =
    "for f in range(F):\n    out[0, f] = x[0, f]\n    for e in range(1, E):\n        out[e, f] = out[e - 1, f] + x[e, "
    "f]";
const char* const kTimeSteps =
    "for e, f in T.grid(E - 1, F - 2):\n    out[e + 1, f + 1] = T.max(out[e, f], out[e, f + 2]) + x[e, f]";
const char* const kHalfSerial = "for e in range(1, E):\n    other[e] = x[e] * x[e]\n    out[e] = out[e - 1] + other[e]";

TEST_P(Nests, Recurrences) {
  for (const char* body : {kColumnSums, kTimeSteps}) {
    Compiled compiled = build(calling({{"x", "E F"}}, {{"out", "E F"}}, body));
    for (const Shape& shape : std::vector<Shape>{{1, 1}, {70, 3}, {35, 301}})
      EXPECT_TRUE(is_sequential(compiled, {whole(shape)})) << body;
  }
  EXPECT_TRUE(is_sequential(build(calling({{"x", "E"}}, {{"out", "E"}, {"other", "E"}}, kHalfSerial)), {whole({100})}));
}

// The schedules of the last nest in `script`, for the CPU and the GPU.
std::pair<passes::Schedule, passes::Schedule> schedules(const std::string& script,
                                                        const std::map<std::string, std::string>& sizes = {}) {
  ir::Module module = tvmscript::read_module("test.py", script, {.defines = sizes});
  passes::optimise(module, {});
  const ir::Node* nest = nullptr;
  for (const ir::Node& node : module.functions.back().body.nodes) nest = node.as<ir::Nest>() ? &node : nest;
  invariant(nest != nullptr, "the script has no nest");
  return {passes::schedule_for_cpu(*nest, {.cpu_level = 3}), passes::schedule_for_gpu(*nest)};
}

TEST(NestRules, AreChosenByPatternAndSize) {
  auto rules = [](const std::string& script, const std::map<std::string, std::string>& sizes) {
    auto [cpu, gpu] = schedules(script, sizes);
    EXPECT_EQ(cpu.fallback_reason + gpu.fallback_reason, "");
    return cpu.rule + " | " + gpu.rule;
  };
  std::string rows = scattering("out[index[e], f] += items[e, f]");
  EXPECT_THAT(rules(rows, {{"E", "9000"}, {"D", "50000"}, {"F", "64"}}),
              AllOf(StartsWith("scatter by buckets"), HasSubstr("| scatter by sorting")));
  EXPECT_THAT(rules(rows, {{"E", "9000"}, {"D", "10"}, {"F", "64"}}), StartsWith("scatter into private totals"));
  EXPECT_THAT(rules(rows, {{"E", "9"}, {"D", "10"}, {"F", "64"}}), Not(HasSubstr("scatter")));
  EXPECT_THAT(rules(counting_entries("out[index[e]] += items[e]", "int32"), {}),
              AllOf(HasSubstr("atomics"), Not(HasSubstr("sorting"))));
  EXPECT_THAT(rules(counting_entries("out[index[e]] += items[e]", "float32"), {}),
              AllOf(HasSubstr("shared tables"), Not(HasSubstr("atomics"))));
  EXPECT_EQ(rules(sparse_product("dense[index[e], f]", "D F"), {}),
            "tasks of 8-lane vectors | teams of threads for each segment");
  EXPECT_THAT(rules(calling({{"x", "E F"}}, {{"out", "E F"}}, kTimeSteps), {}),
              AllOf(StartsWith("tasks of 8-lane vectors"), Not(HasSubstr("one thread"))));
}

TEST(NestRules, ScattersToTheSameDestinationsShareASort) {
  std::string script =
      calling({{"index", "5000", "int32"}, {"items", "5000 8"}}, {{"out", "9000 8"}, {"count", "9000"}},
              "for e in range(5000):\n    count[index[e]] += T.float32(1)\n    for f in range(8):\n   "
              "     out[index[e], f] += items[e, f]");
  EXPECT_EQ(std::ranges::count(schedules(script).second.workspace, "words",
                               [](const ir::Buffer& buffer) { return buffer->name; }),
            1);
}

TEST(JoinScatters, JoinsKernelsWithTheSameDestinations) {
  auto kernels = [](const std::string& second_index) {
    std::string script = returning(
        "x: R.Tensor((9,), 'float32'), y: R.Tensor((9, 4), 'float32'), i: R.Tensor((70, 1), 'int64'), j: R.Tensor((70, "
        "1), 'int64'), u: R.Tensor((70,), 'float32'), v: R.Tensor((70, 4), 'float32')",
        {"R.scatter_nd(x, i, u, 'add')", str("R.scatter_nd(y, {}, v, 'add')", second_index)});
    return count_of(parse_program("test.py", script)->emit("ir"), "@T.prim_func");
  };
  EXPECT_EQ(kernels("i"), 1);
  EXPECT_EQ(kernels("j"), 2);
}

TEST(NestRules, SayWhatKeepsALoopInOrder) {
  auto [cpu, gpu] = schedules(calling({{"x", "E"}}, {{"out", "E"}, {"other", "E"}}, kHalfSerial));
  EXPECT_THAT(cpu.rule, StartsWith("tasks"));
  EXPECT_EQ(cpu.fallback_reason,
            "the loop over e runs in order, because one turn writes result[e + 1] and another may read the same "
            "element as result[e]");
  EXPECT_EQ(gpu.fallback_reason, cpu.fallback_reason + ", which leaves work for 1 thread");

  std::tie(cpu, gpu) = schedules(calling({{"x", "E F"}}, {{"out", "E F"}},
                                         "for e, f in T.grid(E, F - 1):\n    out[e, f + 1] = out[e, f] + x[e, f]"));
  EXPECT_EQ(cpu.fallback_reason, "");
  EXPECT_THAT(gpu.fallback_reason, AllOf(StartsWith("the loop over f runs in order"), HasSubstr("a whole row apart")));

  std::tie(cpu, gpu) = schedules(
      calling({{"x", "E"}}, {{"out", "E"}}, "for e in range(E):\n    if x[e] < 0:\n        break\n    out[e] = x[e]"));
  EXPECT_THAT(cpu.fallback_reason, HasSubstr("it has a break"));
}

TEST(StartNests, FillsOnlyWhatTheLoopsMightReadOrMiss) {
  auto zeros_in = [](const std::string& body) {
    return count_of(parse_program("test.py", calling({{"x", "E F"}}, {{"out", "E F"}}, body))->emit("ir"),
                    "= T.float32(0.0)");
  };
  EXPECT_EQ(zeros_in(kColumnSums), 0);
  EXPECT_EQ(zeros_in(kTimeSteps), 1);
  EXPECT_EQ(zeros_in("for e, f in T.grid(E, F):\n    out[e, f] = out[T.max(e - 1, 0), f] + x[e, f]"), 1);
}

}  // namespace
}  // namespace weft::testing
