// The rules for reductions, products and transpositions. Each program runs with its sizes fixed and with them symbolic,
// and is compared with the interpreter on the unoptimised program. Inputs are small whole numbers, so that sums are
// exact in any order.
#include <cmath>
#include <map>

#include "compiler/graph_program.h"
#include "compiler/machine_code.h"
#include "kernels/cuda/nvrtc.h"
#include "tests/support/scripts.h"
#include "vm/base/host_cpu.h"
#include "weft/profile.h"

namespace weft::testing {
namespace {

using Sizes = std::map<std::string, int64_t>;

struct Example {
  std::string name;
  std::string script;
  /// At the first sizes, the rules of the CPU and of the GPU start so.
  std::array<std::string, 2> rules;
  std::vector<Sizes> sizes;
  /// Too slow for the interpreted GPU.
  std::vector<Sizes> large_sizes;
  double rtol = 0;
  std::string precision;
};

// A module around one kernel. A tensor is "name dtype extent...", and the last is the result. Letters are sizes.
std::string kernel(const std::vector<Strings>& tensors, const std::string& loops) {
  Strings handles;
  Strings parameters;
  Strings arguments;
  std::string declarations;
  std::string matches;
  std::string result;
  for (const Strings& tensor : tensors) {
    Strings extents(tensor.begin() + 2, tensor.end());
    Strings quoted;
    for (const std::string& extent : extents) {
      bool symbolic = std::isalpha(extent[0]) != 0;
      quoted.push_back(symbolic ? "'" + extent + "'" : extent);
      std::string declaration = str("        {} = T.int64()\n", extent);
      if (symbolic && declarations.find(declaration) == std::string::npos) declarations += declaration;
    }
    handles.push_back(tensor[0] + "_: T.handle");
    matches += str("        {0} = T.match_buffer({0}_, ({1},), '{2}')\n", tensor[0], join(extents), tensor[1]);
    result = str("R.Tensor(({},), '{}')", join(extents), tensor[1]);
    if (&tensor == &tensors.back()) break;
    parameters.push_back(str("{}: R.Tensor(({},), '{}')", tensor[0], join(quoted), tensor[1]));
    arguments.push_back(tensor[0]);
  }
  return str(
      "@I.ir_module\nclass Module:\n    @T.prim_func(private=True)\n    def kernel({0}):\n{1}{2}{3}\n"
      "    @R.function\n    def main({4}):\n{1}        return R.call_tir(Module.kernel, ({5},), out_sinfo={6})\n",
      join(handles), declarations, matches, loops, join(parameters), join(arguments), result);
}

std::string of_matrix(const Strings& results, const std::string& dtype = "float32") {
  return returning(str("x: R.Tensor(('m', 'n'), '{0}'), g: R.Tensor(('n',), '{0}')", dtype), results);
}

std::string of_factors(const std::string& a, const std::string& b, const std::string& result,
                       const std::string& dtype = "float32") {
  return returning(str("a: R.Tensor({0}, '{2}'), b: R.Tensor({1}, '{2}')", a, b, dtype), {result});
}

std::vector<Sizes> matrices(const std::vector<Shape>& shapes) {
  std::vector<Sizes> all;
  for (const Shape& shape : shapes) {
    Sizes& sizes = all.emplace_back();
    for (size_t i = 0; i < shape.size(); ++i) sizes[std::array{"m", "n", "k"}[i]] = shape[i];
  }
  return all;
}

const std::array<std::string, 2> kAlong = {"vectors along rows", "threads along rows"};
const std::array<std::string, 2> kAcross = {"vectors across rows", "threads across rows"};
const std::array<std::string, 2> kProduct = {"a product", "a product"};
const std::array<std::string, 2> kBand = {"a band", "a band"};
const std::array<std::string, 2> kTurned = {"turned tiles", "turned tiles"};

std::vector<Example> reductions() {
  std::vector<Sizes> rows = matrices({{5, 132}, {33, 7}, {2, 1101}, {0, 4}, {4, 0}, {1, 1}, {35, 100}});
  std::vector<Sizes> long_rows = matrices({{1, 140004}, {3, 140001}, {300, 4100}, {2, 9000}, {33, 20001}});
  std::vector<Sizes> columns = matrices({{37, 72}, {300, 35}, {40, 3}, {0, 4}, {4, 0}});
  std::vector<Sizes> long_columns = matrices({{9001, 64}, {600, 4203}, {70001, 2}});
  return {
      {"RowSums", of_matrix({"R.sum(x * x, axis=1) * R.const(2, 'float32')"}), kAlong, rows, long_rows},
      {"RowExtremes", of_matrix({"R.max(x, axis=1)", "R.min(x, axis=1)"}, "int8"), kAlong,
       matrices({{5, 132}, {3, 9}})},
      {"PositionsOfPeaks", of_matrix({"R.argmax(x, axis=1)"}), kAlong, matrices({{5, 132}}), matrices({{1, 140003}})},
      {"RunningBest", kernel({{"x", "float32", "m", "n"}, {"out", "int64", "m"}}, R"(
        for i in range(m):
            best = T.alloc_buffer((), "float32")
            best[()] = T.float32(1)
            out[i] = -1
            for j in range(n):
                if x[i, j] / x[i, j] * x[i, j] > best[()]:
                    best[()] = x[i, j] / x[i, j] * x[i, j]
                    out[i] = j * 2)"),
       kAlong, matrices({{5, 132}, {40, 2}, {4, 0}}), matrices({{1, 140003}})},
      // The products are inexact, so that fusing them into the sums in only one pass would lose the peak.
      {"PeakOfSharedProducts",
       of_matrix(
           {"x / R.const(7, 'float32') * g",
            "R.argmax(x / R.const(7, 'float32') * g + x / R.const(3, 'float32'), axis=1) < R.const(100, 'int64')"}),
       kAlong,
       matrices({{64, 100}}),
       {},
       1e-6},
      {"GuardedFirstPass",
       kernel({{"x", "float32", "m", "n"}, {"out", "float32", "m", "n"}}, R"(
        first = T.alloc_buffer((m,), "float32")
        second = T.alloc_buffer((m,), "float32")
        for i, j in T.grid(m, n):
            first[i] += T.if_then_else(j + 1 < n, T.exp(x[i, j]) * x[i, j + 1], T.float32(0))
        for i, j in T.grid(m, n):
            second[i] += T.exp(x[i, j]) * T.abs(first[i])
        for i, j in T.grid(m, n):
            out[i, j] = T.exp(x[i, j]) * second[i])"),
       kAlong,
       matrices({{5, 100}}),
       {},
       1e-3},
      {"FullSum", of_matrix({"R.sum(x)"}, "float64"), kAlong, matrices({{5, 132}, {3, 7001}}), long_rows},
      {"ColumnSums", of_matrix({"R.sum(x, axis=0) + g"}), kAcross, columns, long_columns},
      {"HalfColumnSums", of_matrix({"R.sum(x, axis=0)"}, "float16"), kAcross, matrices({{37, 72}, {40, 12}})},
      {"Softmax", of_matrix({"R.nn.softmax(x)"}), kAlong, rows, long_rows, 2e-3},
      {"HalfSoftmax", of_matrix({"R.nn.softmax(x)"}, "float16"), kAlong, matrices({{5, 136}, {3, 30}}), {}, 2e-3},
      {"ColumnSoftmax", of_matrix({"R.nn.softmax(x, axis=0)"}), kAcross, columns, long_columns, 2e-3},
      {"LayerNorm", of_matrix({"R.nn.layer_norm(x + g, g, g, axes=[1])"}), kAlong, rows, long_rows, 2e-3},
      {"RmsNorm", of_matrix({"R.nn.rms_norm(x, g)"}), kAlong, matrices({{5, 132}}), {}, 1e-5},
      {"OuterAndInnerAxes",
       returning("x: R.Tensor(('m', 'n', 'k'), 'float32')", {"x - R.max(x, axis=[0, 2], keepdims=True)"}), kAlong,
       matrices({{3, 5, 36}, {4, 2, 9}}), matrices({{40, 2, 4001}, {4001, 2, 40}})},
      {"MatrixTimesVector", of_matrix({"R.matmul(x, g)"}), kAlong, matrices({{19, 132}, {3, 7}}), long_rows},
      {"Pooling",
       returning("x: R.Tensor((1, 2, 'm', 'n'), 'float32')", {"R.nn.max_pool2d(x, pool_size=[3, 3], padding=[1, 1])"}),
       kAcross, matrices({{5, 44}, {3, 3}})},
      {"DilatedNeighbours",
       kernel({{"q", "float32", "2", "m", "k"}, {"v", "float32", "m", "k"}, {"out", "float32", "2", "m", "5"}}, R"(
        for t, y, n, c in T.grid(2, m, 5, k):
            out[t, y, n] += q[t, y, c] * T.if_then_else(4 <= y + n * 2 and y + n * 2 < m + 4, v[y + n * 2 - 4, c], T.float32(0)))"),
       kAlong,
       {{{"m", 13}, {"k", 72}}, {{"m", 3}, {"k", 5}}},
       {{{"m", 100}, {"k", 1100}}}},
  };
}

std::vector<Example> products() {
  std::vector<Sizes> sizes = matrices({{37, 44, 20}, {18, 13, 5}, {20, 20, 0}, {1, 40, 9}, {0, 3, 3}});
  std::vector<Sizes> large = matrices({{130, 132, 140}, {21, 33, 2101}, {400, 67, 41}, {20, 530, 33}, {6200, 13, 5}});
  std::vector<Sizes> windows = {{{"m", 70}, {"k", 20}}, {{"m", 3}, {"k", 5}}, {{"m", 0}, {"k", 5}}};
  auto window = [](const std::string& dtype, const std::string& statement) {
    return kernel({{"a", dtype, "2", "m", "k"}, {"b", dtype, "2", "k", "m"}, {"out", dtype, "2", "m", "9"}},
                  "        for n, h, w, s in T.grid(2, k, 9, m):\n            " + statement);
  };
  return {
      {"Product", of_factors("('m', 'k')", "('k', 'n')", "R.nn.relu(R.matmul(a, b))"), kProduct, sizes, large},
      {"TurnedFactors", of_factors("('k', 'm')", "('n', 'k')", "R.matmul(R.permute_dims(a), R.permute_dims(b))"),
       kProduct, sizes, large},
      {"Doubles", of_factors("('m', 'k')", "('k', 'n')", "R.matmul(a, b)", "float64"), kProduct,
       matrices({{19, 22, 18}})},
      {"Bytes", of_factors("('m', 'k')", "('k', 'n')", "R.matmul(a, b, out_dtype='int32')", "int8"), kProduct,
       matrices({{19, 24, 20}})},
      {"FewRows",
       of_factors("('m', 'k')", "('k', 'n')", "R.matmul(a, b)"),
       {kAcross[0], kProduct[1]},
       matrices({{5, 72, 70}, {10, 9, 33}, {3, 40, 300}, {6, 16, 130}}),
       matrices({{10, 200, 1100}})},
      {"Convolution",
       of_factors("(2, 3, 'm', 'n')", "(18, 3, 3, 3)", "R.nn.conv2d(a, b, padding=[1, 1], strides=[2, 1])"), kProduct,
       matrices({{5, 11}}), matrices({{40, 37}})},
      {"ChannelsLast",
       of_factors("(1, 'm', 'n', 8)", "(3, 3, 8, 16)",
                  "R.nn.conv2d(a, b, padding=[1, 1], data_layout='NHWC', kernel_layout='HWIO')"),
       kProduct, matrices({{5, 6}})},
      {"Band",
       window("float16",
              "out[n, s, w] += a[n, s, h] * T.if_then_else(4 <= s + w and s + w < m + 4, b[n, h, s + w - 4], "
              "T.float16(0))"),
       kBand,
       windows,
       {{{"m", 301}, {"k", 72}}}},
      {"DilatedBand",
       window("float32",
              "out[n, s, w] += a[n, s, h] * T.if_then_else(s + w * 3 < m, b[n, h, s + w * 3], T.float32(0))"),
       kBand,
       {{{"m", 69}, {"k", 8}}, {{"m", 70}, {"k", 8}}}},
      {"BandUnderIf",
       window("float32",
              "if w - 3 <= s and s - w + 3 < m:\n                out[n, s, w] += b[n, h, s - w + 3] * a[n, s, h]"),
       kBand, windows},
  };
}

// `count` small whole numbers, which do not repeat soon, as a constant of this shape.
std::string weights(const std::string& shape, int count, const std::string& dtype) {
  Strings values;
  for (int i = 0; i < count; ++i) values.push_back(std::to_string(i * i % 101 % 7 - 3));
  return str("R.reshape(R.const([{}], '{}'), {})", join(values), dtype, shape);
}

std::vector<Example> products_of_halves() {
  const std::array<std::string, 2> on_cores = {"a product", "a product on the tensor cores"};
  std::vector<Sizes> sizes = matrices({{40, 48, 136}, {19, 17, 21}, {24, 16, 520}, {20, 24, 0}, {1, 40, 16}});
  auto turned = [](const std::string& a, const std::string& b) {
    return str("R.matmul({}, {}, out_dtype='float32')", a, b);
  };
  return {
      {"Halves", of_factors("('m', 'k')", "('k', 'n')", "R.nn.relu(R.matmul(a, b))", "float16"), on_cores, sizes},
      {"HalvesAndResiduals",
       returning("a: R.Tensor(('m', 'k'), 'float16'), b: R.Tensor(('k', 'n'), 'float16'), "
                 "c: R.Tensor(('m', 'n'), 'float32'), d: R.Tensor(('n', 'm'), 'float16')",
                 {turned("a", "b") + " + c * R.astype(R.permute_dims(d), 'float32')"}),
       on_cores, matrices({{70, 40, 72}, {19, 17, 21}})},
      {"TurnedHalves",
       of_factors("('k', 'm')", "('n', 'k')", turned("R.permute_dims(a)", "R.permute_dims(b)"), "bfloat16"), on_cores,
       sizes},
      {"BatchOfHalves",
       kernel({{"a", "float16", "2", "m", "k"}, {"b", "float16", "2", "k", "n"}, {"out", "float16", "2", "m", "n"}}, R"(
        for t, i, j, r in T.grid(2, m, n, k):
            out[t, i, j] += T.max(a[t, i, r], T.float16(0)) * -b[t, r, j])"),
       on_cores, matrices({{20, 24, 16}})},
      {"RoundedFactors",
       of_factors("('m', 'k')", "('k', 'n')", turned("R.astype(a, 'float16')", "R.astype(b, 'float16')")), on_cores,
       matrices({{20, 24, 72}})},
      {"HalfAndFloat",
       of_factors("('m', 'k')", "('k', 'n')", "R.matmul(R.astype(R.astype(a, 'float16'), 'float32'), b)"),
       {kProduct[0], "a product in"},
       matrices({{20, 24, 32}})},
      {"HalfConvolution",
       of_factors("(1, 'm', 'n', 8)", "(3, 3, 8, 16)",
                  "R.nn.conv2d(a, b, padding=[1, 1], data_layout='NHWC', kernel_layout='HWIO')", "float16"),
       on_cores, matrices({{5, 7}}), matrices({{56, 56}})},
      // The images fill whole tiles, which then have no masks.
      {"HalfImages",
       of_factors("('m', 8, 17, 8)", "(1, 2, 8, 24)", "R.nn.conv2d(a, b, data_layout='NHWC', kernel_layout='HWIO')",
                  "float16"),
       on_cores, matrices({{1}, {0}}), matrices({{64}, {130}})},
      {"HalfSentences", of_factors("('m', 'n', 24)", "(24, 40)", "R.matmul(a, b)", "float16"), on_cores,
       matrices({{3, 11}, {1, 64}, {64, 1}, {0, 70}}), matrices({{16, 64}, {41, 25}, {7, 1171}})},
      {"HalfChannelsFirst",
       of_factors("(2, 3, 'm', 'n')", "(18, 3, 3, 3)", "R.nn.conv2d(a, b, padding=[1, 1])", "float16"), on_cores,
       matrices({{5, 8}})},
  };
}

std::vector<Example> packed_products() {
  auto product = [](const std::string& dtype) {
    return returning(str("a: R.Tensor(('m', 24), '{}')", dtype),
                     {str("R.matmul(a, {})", weights("(24, 104)", 24 * 104, dtype))});
  };
  const std::string packed = "a packed product";
  return {
      {"PackedFloats", product("float32"), {packed, "a product in"}, matrices({{20}, {7}}), matrices({{700}})},
      {"PackedHalves", product("float16"), {packed, "a product on the tensor cores"}, matrices({{20}, {7}})},
      {"PackedForOneRow", product("float16"), {packed, kAcross[1]}, matrices({{1}})},
  };
}

// Small whole numbers are exact in TF32.
std::vector<Example> products_in_tf32() {
  const Strings chosen = {"Product", "TurnedFactors", "Convolution", "ChannelsLast", "PackedFloats"};
  std::vector<Example> all;
  for (const auto& family : {products(), packed_products()}) {
    for (Example example : family) {
      if (!ir::has(chosen, example.name)) continue;
      example.name += "InTf32";
      example.rules[1] = "a TF32 product on the tensor cores";
      example.precision = "tf32";
      all.push_back(std::move(example));
    }
  }
  return all;
}

std::vector<Example> transpositions() {
  return {
      {"Transpose", of_matrix({"R.permute_dims(x + g)"}), kTurned, matrices({{72, 68}, {9, 515}, {3, 1500}, {0, 9}}),
       matrices({{301, 523}})},
      {"SwappedAxes", returning("x: R.Tensor(('m', 'n', 'k'), 'float16')", {"R.permute_dims(x, [2, 1, 0])"}), kTurned,
       matrices({{21, 3, 70}})},
  };
}

std::vector<Example> examples() {
  std::vector<Example> all = reductions();
  for (const auto& more : {products(), products_of_halves(), packed_products(), products_in_tf32(), transpositions()})
    all.insert(all.end(), more.begin(), more.end());
  return all;
}

std::vector<Tensor> inputs_for(const Compiled& compiled, const Sizes& sizes) {
  std::vector<Tensor> inputs;
  for (const Parameter& parameter : compiled.executable.function().parameters) {
    Shape shape;
    for (const std::string& extent : *parameter.shape)
      shape.push_back(sizes.contains(extent) ? sizes.at(extent) : std::stoll(extent));
    Values values = values_of(random_tensor(DType::Int32, shape, -3, 4, inputs.size() + 1));
    inputs.push_back(make_tensor(*parameter.dtype, shape, values));
  }
  return inputs;
}

CompileOptions fixing(const Example& example, const Sizes& sizes) {
  CompileOptions options{.precision = example.precision};
  for (const auto& [name, size] : sizes) options.defines[name] = std::to_string(size);
  return options;
}

// Returns the rules that ran.
Strings expect_right(const Example& example, Compiled& compiled, const std::vector<Tensor>& inputs,
                     const std::vector<Tensor>& expected) {
  compiled.options.threads = 3;
  VM vm(compiled.executable, compiled.options);
  std::vector<Tensor> results;
  Strings rules;
  for (const ProfileRow& row : vm.profile([&] { results = vm.function()(inputs); }).rows) {
    if (!row.rule.empty()) rules.push_back(row.rule);
  }
  for (size_t i = 0; i < results.size(); ++i)
    EXPECT_TRUE(agrees(results[i], expected[i], {example.rtol, example.rtol / 100}));
  return rules;
}

class StageRules : public ::testing::TestWithParam<std::tuple<Backend, Example>> {
 protected:
  void SetUp() override { skip_unless_present(std::get<0>(GetParam())); }
};

TEST_P(StageRules, AgreeWithTheInterpreter) {
  const auto& [backend, example] = GetParam();
  Compiled symbolic = compile(example.script, backend, fixing(example, {}), false);
  std::vector<Sizes> all = example.sizes;
  if (backend != Backend::InterpretedGpu) all.insert(all.end(), example.large_sizes.begin(), example.large_sizes.end());
  for (const Sizes& sizes : all) {
    SCOPED_TRACE(::testing::PrintToString(sizes));
    bool is_first = &sizes == all.data();
    Compiled fixed = compile(example.script, backend, fixing(example, sizes), is_first);
    std::vector<Tensor> inputs = inputs_for(fixed, sizes);
    std::vector<Tensor> expected = fixed.program->interpret("main", inputs);
    Strings rules = expect_right(example, fixed, inputs, expected);
    expect_right(example, symbolic, inputs, expected);
    if (!is_first) continue;
    EXPECT_THAT(rules, ElementsAre(StartsWith(example.rules[backend == Backend::Cpu ? 0 : 1])));
    for (int level = 1; backend == Backend::Cpu && level < host_cpu_level(); level += 2) {
      CompileOptions options = fixing(example, sizes);
      options.targets = {str("cpu:{}", cpu_level_name(level))};
      Compiled older = compile(example.script, backend, options);
      expect_right(example, older, inputs, expected);
    }
  }
}

using TensorCoreTiles = OnEachBackend;
INSTANTIATE_TEST_SUITE_P(On, TensorCoreTiles, ::testing::Values(Backend::InterpretedGpu, Backend::RealGpu),
                         backend_name);

TEST_P(TensorCoreTiles, OfTwoSlabsAreSharedBetweenTwoGroupsOfWarps) {
  for (bool is_turned : {false, true}) {
    if (is_turned && GetParam() == Backend::InterpretedGpu) continue;
    const Example example = {
        .script = of_factors(is_turned ? "(67, 16, 70)" : "(67, 70, 16)", "(67, 16, 192)",
                             is_turned ? "R.matmul(R.permute_dims(a, [0, 2, 1]), b)" : "R.matmul(a, b)", "float16")};
    Compiled compiled = compile(example.script, GetParam(), {}, false);
    const std::vector<Tensor> inputs = inputs_for(compiled, {});
    EXPECT_THAT(expect_right(example, compiled, inputs, compile(example.script, Backend::Cpu).run(inputs)),
                ElementsAre(HasSubstr("tensor cores in 128x")));
  }
}

TEST_P(StageRules, TakeInputsAlignedOnlyToAnElement) {
  const auto& [backend, example] = GetParam();
  Compiled compiled = compile(example.script, backend, fixing(example, example.sizes[0]), false);
  Device device = backend == Backend::Cpu ? Device::cpu() : Device::cuda(compiled.options.gpu_index);
  std::vector<Tensor> inputs = inputs_for(compiled, example.sizes[0]);
  std::vector<Tensor> owners;
  std::vector<Tensor> shifted;
  for (const Tensor& input : inputs) {
    Values values = values_of(input);
    values.insert(values.begin(), 0);
    owners.push_back(make_tensor(input.dtype(), {std::ssize(values)}, values).to(device));
    void* second = static_cast<char*>(owners.back().data()) + bytes_of(input.dtype());
    shifted.push_back(Tensor::borrow(second, input.dtype(), input.shape(), device));
  }
  expect_right(example, compiled, shifted, compiled.program->interpret("main", inputs));
}

TEST(WidestPanels, ServeEveryNarrowerVector) {
  for (int columns : {16, 45, 104}) {
    std::string script =
        returning("a: R.Tensor(('m', 24), 'float32')",
                  {str("R.matmul(a, {})", weights(str("(24, {})", columns), 24 * columns, "float32"))});
    for (int level = 2; level <= std::min(host_cpu_level(), 3); ++level) {
      std::unique_ptr<Program> program = parse_program("test.py", script, {});
      const auto& graph = static_cast<const compiler::GraphProgram&>(*program);
      compiler::TargetList targets{{level}};
      passes::Assembly assembly = graph.assemble(graph.optimised({}, 4), targets);
      Compiled compiled{std::move(program), compiler::build_executable(assembly, targets, {})};
      for (int64_t rows : {1, 11, 40}) {
        std::vector<Tensor> inputs = inputs_for(compiled, {{"m", rows}});
        EXPECT_THAT(expect_right({}, compiled, inputs, compiled.program->interpret("main", inputs)),
                    ElementsAre(StartsWith("a packed product")));
      }
    }
  }
}

using TensorCores = OnEachBackend;
INSTANTIATE_TEST_SUITE_P(On, TensorCores, ::testing::Values(Backend::InterpretedGpu, Backend::RealGpu), backend_name);

// The interpreter would take minutes over these, so the CPU is the judge.
TEST_P(TensorCores, EveryTileAgreesWithTheCpu) {
  std::map<std::string, Shape> shapes = {{"64x32 tiles", {70, 72, 24}}, {"in chunks of its depth", {20, 24, 4104}}};
  if (GetParam() == Backend::RealGpu) {
    shapes.insert({{"128x128 tiles", {1290, 1528, 264}},
                   {"128x96 tiles", {1290, 1144, 264}},
                   {"128x64 tiles", {8190, 120, 264}},
                   {"64x64 tiles", {576, 704, 264}}});
  }
  for (const auto& [tiles, shape] : shapes) {
    for (const char* dtype : {"float16", "float32"}) {
      Example example{.script = of_factors("('m', 'k')", "('k', 'n')", "R.matmul(a, b)", dtype), .precision = "tf32"};
      Sizes sizes = matrices({shape})[0];
      Compiled compiled = compile(example.script, GetParam(), fixing(example, sizes), false);
      std::vector<Tensor> inputs = inputs_for(compiled, sizes);
      VM on_cpu(compiled.executable, {.device = DeviceKind::Cpu});
      std::vector<Tensor> expected = on_cpu.function()(inputs);
      EXPECT_THAT(expect_right(example, compiled, inputs, expected), ::testing::Contains(::testing::EndsWith(tiles)))
          << dtype;
    }
  }
}

TEST_P(TensorCores, SymbolicRowsGetTheTilesThatSuitThem) {
  for (const char* dtype : {"float16", "float32"}) {
    Example example{.script = of_factors("('m', 2048)", "(2048, 16)", "R.matmul(a, b)", dtype)};
    Compiled compiled = compile(example.script, GetParam(), {}, false);
    for (int64_t rows : GetParam() == Backend::RealGpu ? Shape{17, 64, 65, 700, 3001, 20001} : Shape{17}) {
      std::vector<Tensor> inputs = inputs_for(compiled, {{"m", rows}});
      VM on_cpu(compiled.executable, {.device = DeviceKind::Cpu});
      Strings rules = expect_right(example, compiled, inputs, on_cpu.function()(inputs));
      if (rows != 17 && rows != 20001) continue;
      EXPECT_EQ(rules.at(0).ends_with("in chunks of its depth"), rows == 17) << dtype;
    }
  }
}

// A newer GPU runs the PTX. For the interpreted one, NVRTC only compiles it.
TEST_P(TensorCores, TheCodeForOlderGpusIsRightToo) {
  for (const char* dtype : {"float16", "bfloat16", "float32"}) {
    const std::string script = returning(
        str("a: R.Tensor((72, 40), '{0}'), b: R.Tensor((40, 48), '{0}'), c: R.Tensor((48, 72), '{0}')", dtype),
        {"R.matmul(a, b, out_dtype='float32')", "R.matmul(R.permute_dims(a), R.permute_dims(c), out_dtype='float32')"});
    for (const char* target : {"cuda:sm_75", "cuda:sm_80"}) {
      SCOPED_TRACE(str("{} for {}", dtype, target));
      Compiled compiled = compile(script, GetParam(), {.targets = {target}, .precision = "tf32"});
      // Otherwise the code would be built for the GPU at hand.
      if (GetParam() == Backend::RealGpu) compiled.executable = compiled.program->compile();
      std::vector<Tensor> inputs = inputs_for(compiled, {});
      EXPECT_THAT(expect_right({}, compiled, inputs, compiled.program->interpret("main", inputs)),
                  ElementsAre(HasSubstr("tensor cores"), HasSubstr("tensor cores")));
    }
  }
}

using LongRows = OnEachBackend;
WEFT_ON_EACH_BACKEND(LongRows);

TEST_P(LongRows, InfinitiesSurviveTheChunks) {
  constexpr int64_t kLength = 140000;
  Values values(kLength, 1);
  values[7] = HUGE_VAL;
  std::string x = str("x: R.Tensor((1, {}), 'float32')", kLength);
  std::string offset = "(x - R.tanh(R.sum(x, axis=1, keepdims=True)))";
  Tensor input = make_tensor(DType::Float32, {1, kLength}, values);
  EXPECT_THAT(values_of(run(returning(x, {str("R.sum({0} * {0}, axis=1)", offset)}), {input})[0]),
              ElementsAre(HUGE_VAL));
  EXPECT_TRUE(std::isnan(values_of(run(returning(x, {"R.variance(x, axis=1)"}), {input})[0])[0]));
  // All but two elements are masked out.
  values.assign(kLength, -HUGE_VAL);
  values[7] = values[kLength - 1] = 5;
  Values shares =
      values_of(run(returning(x, {"R.nn.softmax(x)"}), {make_tensor(DType::Float32, {1, kLength}, values)})[0]);
  EXPECT_EQ(std::ranges::count(shares, 0), kLength - 2);
  EXPECT_EQ(shares[7], 0.5);
}

TEST(ManyTotals, FitSharedMemory) {
  if (!kernels::nvrtc_problem().empty()) GTEST_SKIP() << kernels::nvrtc_problem();
  Strings sums;
  for (int i = 2; i < 11; ++i) sums.push_back(str("R.sum(x * R.const({}, 'float64'), axis=0)", i));
  std::string script = returning("x: R.Tensor((256, 65536), 'float64')", sums);
  EXPECT_EQ(error_from([&] { compile(script, Backend::InterpretedGpu); }), "no error");
}

INSTANTIATE_TEST_SUITE_P(On, StageRules,
                         ::testing::Combine(::testing::Values(Backend::Cpu, Backend::InterpretedGpu, Backend::RealGpu),
                                            ::testing::ValuesIn(examples())),
                         [](const auto& each) {
                           return backend_name({std::get<0>(each.param), 0}) + "_" + std::get<1>(each.param).name;
                         });

}  // namespace
}  // namespace weft::testing
