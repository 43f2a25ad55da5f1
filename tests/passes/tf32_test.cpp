// What --precision tf32 rounds, and what it leaves. The factors are chosen so that each sum has one term.
#include <cmath>

#include "tests/support/scripts.h"
#include "weft/profile.h"

namespace weft::testing {
namespace {

using Tf32 = OnEachBackend;
WEFT_ON_EACH_BACKEND(Tf32);

constexpr int64_t kSide = 32;
constexpr const char* kSquares = "a: R.Tensor((32, 32), 'float32'), b: R.Tensor((32, 32), 'float32')";

Tensor with_diagonal(const Values& diagonal) {
  Values values(kSide * kSide);
  for (size_t i = 0; i < diagonal.size(); ++i) values[i * (kSide + 1)] = diagonal[i];
  return make_tensor(DType::Float32, {kSide, kSide}, values);
}

Values diagonal_of(const Tensor& square, size_t count) {
  const Values all = values_of(square);
  Values diagonal;
  for (size_t i = 0; i < count; ++i) diagonal.push_back(all[i * (kSide + 1)]);
  return diagonal;
}

TEST_P(Tf32, TheGpuRoundsBothFactorsToElevenBitsAndKeepsTheirRange) {
  const Values given = {1 + 0x3p-12, -1 - 0x1p-12, 1 + 0x1p-11, 0x1.fffp100, 0x1.004p-100, HUGE_VAL};
  const Values rounded = {1 + 0x1p-10, -1, 1 + 0x1p-10, 0x1p101, 0x1.004p-100, HUGE_VAL};
  const Tensor ones = with_diagonal(Values(kSide, 1));
  Compiled compiled = compile(returning(kSquares, {"R.matmul(a, b)"}), GetParam(), {.precision = "tf32"});
  for (const auto& inputs : {std::vector{with_diagonal(given), ones}, std::vector{ones, with_diagonal(given)}})
    EXPECT_EQ(diagonal_of(compiled.run(inputs)[0], given.size()), GetParam() == Backend::Cpu ? given : rounded);
  EXPECT_TRUE(std::isnan(values_of(compiled.run({with_diagonal({NAN}), ones})[0])[0]));
}

TEST_P(Tf32, AKeptProductIsNotMergedWithItsRoundedTwin) {
  const std::string script = str(R"(
@R.function
def main({}):
    rounded = R.matmul(a, b)
    kept = R.matmul(a, b)
    return rounded, kept
)",
                                 kSquares);
  constexpr double kFine = 1 + 0x1p-20;
  Compiled compiled = compile(script, GetParam(), {.precision = "tf32", .kept_in_float32 = {"kept"}});
  std::vector<Tensor> results = compiled.run({with_diagonal({kFine}), with_diagonal({1})});
  EXPECT_EQ(values_of(results[0])[0], GetParam() == Backend::Cpu ? kFine : 1);
  EXPECT_EQ(values_of(results[1])[0], kFine);
}

TEST_P(Tf32, ProductsOfOneTensorShareALaunch) {
  if (GetParam() == Backend::Cpu) GTEST_SKIP() << "only the GPU shares launches";
  const std::string parameters = str("{}, c: R.Tensor((32, 32), 'float32')", kSquares);
  Compiled compiled = compile(returning(parameters, {"R.matmul(a, b)", "R.matmul(a, R.permute_dims(c))"}), GetParam(),
                              {.precision = "tf32"});
  VM vm(compiled.executable, compiled.options);
  std::vector<Tensor> results;
  Profile profile = vm.profile(
      [&] { results = vm.function()({with_diagonal({2, 3}), with_diagonal({5, 7}), with_diagonal({-1, 4})}); });
  EXPECT_EQ(std::ranges::count(profile.rows, true, &ProfileRow::uses_tf32), 1);
  EXPECT_THAT(diagonal_of(results[0], 3), ElementsAre(10, 21, 0));
  EXPECT_THAT(diagonal_of(results[1], 3), ElementsAre(-2, 12, 0));
}

}  // namespace
}  // namespace weft::testing
