// Kernels that share a launch on the GPU: attention, and products of one tensor. The judge is arithmetic in doubles.
#include <cmath>

#include "tests/support/interpreted_gpu.h"
#include "tests/support/scripts.h"
#include "weft/profile.h"

namespace weft::testing {
namespace {

constexpr const char* kFusedRule = "attention on the tensor cores";

struct Ran {
  std::vector<Tensor> results;
  Strings rules;
};

Ran run_and_profile(const Compiled& compiled, const std::vector<Tensor>& inputs) {
  VM vm(compiled.executable, compiled.options);
  Ran ran;
  for (const ProfileRow& row : vm.profile([&] { ran.results = vm.function()(inputs); }).rows) {
    if (!row.rule.empty()) ran.rules.push_back(row.rule);
  }
  return ran;
}

struct AttentionCase {
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t features = 16;
  int64_t value_features = 16;
  DType half = DType::Float16;
  int64_t heads = 2;

  /// `weights` is a formula of the masked scores, `s`.
  std::string script(const std::string& weights = "R.nn.softmax(s)") const {
    return str(R"(
@R.function
def main(q: R.Tensor(({0}, 'm', {1}), '{3}'), k: R.Tensor(({0}, 'n', {1}), '{3}'), v: R.Tensor(({0}, 'n', {2}), '{3}'),
         mask: R.Tensor(('m', 'n'), 'float32')):
    s = R.matmul(q, R.permute_dims(k, [0, 2, 1]), out_dtype='float32') * R.const(0.25, 'float32') + mask
    return R.matmul(R.astype({4}, '{3}'), v, out_dtype='float32')
)",
               heads, features, value_features, dtype_name(half), weights);
  }

  CompileOptions fixed() const { return {.defines = {{"m", std::to_string(queries)}, {"n", std::to_string(keys)}}}; }

  std::vector<Tensor> inputs() const {
    Values mask(queries * keys);
    for (int64_t i = 0; i < std::ssize(mask); ++i) mask[i] = i % keys > 0 && i % 7 == 0 ? -HUGE_VAL : 0;
    return {random_tensor(half, {heads, queries, features}, -2, 2, 1),
            random_tensor(half, {heads, keys, features}, -2, 2, 2),
            random_tensor(half, {heads, keys, value_features}, -1, 1, 3),
            make_tensor(DType::Float32, {queries, keys}, mask)};
  }

  Tensor expected(const std::function<double(double score)>& share = [](double score) {
    return std::exp(score);
  }) const {
    std::vector<Values> in;
    for (const Tensor& input : inputs()) in.push_back(values_of(input));
    Values out(heads * queries * value_features);
    for (int64_t row = 0; row < heads * queries; ++row) {
      const int64_t first_key = row / queries * keys;
      Values shares(keys);
      double total = 0;
      for (int64_t j = 0; j < keys; ++j) {
        double score = 0;
        for (int64_t d = 0; d < features; ++d)
          score += in[0][row * features + d] * in[1][(first_key + j) * features + d];
        total += shares[j] = share(score / 4 + in[3][row % queries * keys + j]);
      }
      for (int64_t j = 0; j < keys; ++j) {
        for (int64_t d = 0; d < value_features; ++d)
          out[row * value_features + d] += shares[j] / total * in[2][(first_key + j) * value_features + d];
      }
    }
    return make_tensor(DType::Float32, {heads, queries, value_features}, out);
  }

  /// The weights sum to 1 and the values are at most 1, so this is one rounding.
  Tolerance tolerance() const { return {0, half == DType::Float16 ? 0x1p-11 : 0x1p-8}; }
};

using Bundles = OnEachBackend;
WEFT_ON_EACH_BACKEND(Bundles);

TEST_P(Bundles, AttentionIsOneKernel) {
  std::vector<AttentionCase> cases = {{70, 37, 24, 40}, {20, 270, 8, 8, DType::BFloat16, 1}};
  if (GetParam() != Backend::InterpretedGpu)
    cases.insert(cases.end(), {{128, 128, 64, 64}, {197, 197, 64, 64}, {65, 150, 32, 96}, {90, 500, 128, 128}});
  for (const AttentionCase& sizes : cases) {
    SCOPED_TRACE(str("{} keys", sizes.keys));
    Ran ran = run_and_profile(compile(sizes.script(), GetParam(), sizes.fixed(), sizes.keys < 64), sizes.inputs());
    EXPECT_TRUE(agrees(ran.results[0], sizes.expected(), sizes.tolerance()));
    EXPECT_EQ(ran.rules == Strings{kFusedRule}, GetParam() != Backend::Cpu);
  }
}

TEST_P(Bundles, AttentionFallsApartAtSizesThatDoNotSuitIt) {
  Compiled compiled = compile(AttentionCase().script(), GetParam(), {}, false);
  for (auto [sizes, suits] : {std::pair{AttentionCase{19, 131}, true},
                              {{17, 21}, true},
                              {{17, 64}, true},
                              {{17, 65}, true},
                              {{17, 257}, true},
                              {{1, 40}, false},
                              {{18, 0}, false}}) {
    SCOPED_TRACE(str("{} keys", sizes.keys));
    Ran ran = run_and_profile(compiled, sizes.inputs());
    EXPECT_TRUE(agrees(ran.results[0], sizes.expected(), sizes.tolerance()));
    EXPECT_EQ(ran.rules == Strings{kFusedRule}, suits && GetParam() != Backend::Cpu);
  }
}

// If the keys that fill a tile scored 0, they would be the maximum, and every true weight would underflow.
TEST_P(Bundles, KeysPastTheLastCountForNothing) {
  for (const std::string keys : {"R.permute_dims(k, [0, 2, 1])", "k"}) {
    const bool is_turned = keys == "k";
    Compiled compiled = compile(
        returning(str("q: R.Tensor((1, 'm', 16), 'float16'), k: R.Tensor({}, 'float16'), v: R.Tensor((1, 'n', 16), "
                      "'float16')",
                      is_turned ? "(1, 16, 'n')" : "(1, 'n', 16)"),
                  {str("R.matmul(R.astype(R.nn.softmax(R.matmul(q, {}, out_dtype='float32')), 'float16'), v)", keys)}),
        GetParam(), {}, false);
    auto filled = [](const Shape& shape, double value) {
      return make_tensor(DType::Float16, shape, Values(shape[1] * shape[2], value));
    };
    Ran ran = run_and_profile(
        compiled,
        {filled({1, 17, 16}, 4), filled(is_turned ? Shape{1, 16, 32} : Shape{1, 32, 16}, -4), filled({1, 32, 16}, 3)});
    EXPECT_TRUE(agrees(ran.results[0], filled({1, 17, 16}, 3), {0, 0})) << keys;
    EXPECT_EQ(ran.rules == Strings{kFusedRule}, GetParam() != Backend::Cpu);
  }
}

TEST_P(Bundles, WeightsNeedNotBeASoftmax) {
  const AttentionCase sizes{18, 30};
  Compiled compiled = compile(sizes.script("R.sigmoid(s) / R.sum(R.sigmoid(s), axis=2, keepdims=True)"), GetParam(),
                              sizes.fixed(), false);
  Ran ran = run_and_profile(compiled, sizes.inputs());
  EXPECT_TRUE(
      agrees(ran.results[0], sizes.expected([](double s) { return 1 / (1 + std::exp(-s)); }), sizes.tolerance()));
  EXPECT_EQ(ran.rules == Strings{kFusedRule}, GetParam() != Backend::Cpu);
}

TEST_P(Bundles, ASoftmaxDownTheColumnsIsNotAttention) {
  const AttentionCase sizes{24, 24};
  Compiled compiled = compile(sizes.script("R.nn.softmax(s, axis=1)"), GetParam(), sizes.fixed(), false);
  Ran ran = run_and_profile(compiled, sizes.inputs());
  EXPECT_TRUE(agrees(ran.results[0], compiled.program->interpret("main", sizes.inputs())[0], {0, 4e-3}));
  EXPECT_EQ(ran.rules.size(), 3);
}

const std::string kProjections = R"(
@R.function
def main(x: R.Tensor(('m', 400), 'float16'), a: R.Tensor((400, 40), 'float16'), b: R.Tensor((40, 400), 'float16'),
         c: R.Tensor((400, 40), 'float16')):
    first = R.matmul(x, a, out_dtype='float32')
    turned = R.matmul(x, R.permute_dims(b), out_dtype='float32')
    return first, R.nn.relu(turned), R.matmul(x, c, out_dtype='float32') + first
)";

void expect_projections(const Compiled& compiled, int64_t rows, std::optional<size_t> kernels = {}) {
  std::vector<Tensor> inputs;
  for (const Shape& shape : {Shape{rows, 400}, {400, 40}, {40, 400}, {400, 40}})
    inputs.push_back(
        make_tensor(DType::Float16, shape, values_of(random_tensor(DType::Int32, shape, -3, 4, inputs.size() + 1))));
  Ran ran = run_and_profile(compiled, inputs);
  std::vector<Tensor> expected = compiled.program->interpret("main", inputs);
  for (size_t i = 0; i < expected.size(); ++i) EXPECT_TRUE(agrees(ran.results[i], expected[i])) << "result " << i;
  EXPECT_EQ(ran.rules.size(), kernels.value_or(ran.rules.size()));
}

// The third needs the first, and so stays apart.
TEST_P(Bundles, IndependentProductsOfOneTensorShareALaunch) {
  const size_t kernels = GetParam() == Backend::Cpu ? 3 : 2;
  expect_projections(compile(kProjections, GetParam(), {.defines = {{"m", "20"}}}), 20, kernels);
  Compiled symbolic = compile(kProjections, GetParam(), {}, false);
  expect_projections(symbolic, 17, kernels);
  expect_projections(symbolic, 2);
}

TEST(Bundle, RunsOnAGpuThatCannotCopyInTheBackground) {
  Compiled compiled = compile(kProjections, Backend::InterpretedGpu, {.defines = {{"m", "20"}}}, false);
  InterpretedGpu::get().copies_in_background = false;
  expect_projections(compiled, 20);
  InterpretedGpu::get().copies_in_background = true;
}

}  // namespace
}  // namespace weft::testing
