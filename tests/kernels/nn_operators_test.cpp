// What the comparison with TVM in tests/tvm cannot show: older spellings, bfloat16 and errors.
#include "tests/support/scripts.h"

namespace weft::testing {
namespace {

class NnOperators : public OnEachBackend {};
WEFT_ON_EACH_BACKEND(NnOperators);

TEST_P(NnOperators, ReadOlderSpellings) {
  const std::vector<std::pair<std::string, Values>> rows = {
      {"R.nn.pad(x, [0, 0, 0, 0, 1, 0], 7)", {7, 0, 1, 2}},
      {"R.nn.pad(x, [0, 0, 0, 0, 1, 0], R.const(7, 'float32'), 'constant')", {7, 0, 1, 2}},
      {"R.nn.pad(x, R.const(7, 'float32'), pad_width=[0, 0, 0, 0, 1, 0], pad_mode='constant')", {7, 0, 1, 2}},
      {"R.nn.conv1d(x, x, strides=[1], padding=[2, 1], out_layout='NCW', out_dtype='void')", {0, 2, 5, 2}},
  };
  for (const auto& [expression, values] : rows) {
    Tensor result =
        run(returning("x: R.Tensor((1, 1, 3), 'float32')", {expression}), {counting(DType::Float32, {1, 1, 3})})[0];
    EXPECT_TRUE(agrees(result, make_tensor(DType::Float32, {1, 1, 4}, values))) << expression;
  }
}

TEST_P(NnOperators, SumBFloat16InFloat32) {
  // A bfloat16 total would stop growing at 256.
  std::vector<Tensor> results =
      run(returning("x: R.Tensor((1, 1, 1024), 'bfloat16')",
                    {"R.nn.conv1d(x, x)", "R.nn.adaptive_avg_pool1d(x, 1)", "R.nn.softmax(x)"}),
          {make_tensor(DType::BFloat16, {1, 1, 1024}, Values(1024, 1))});
  EXPECT_TRUE(agrees(results[0], make_tensor(DType::BFloat16, {1, 1, 1}, {1024})));
  EXPECT_TRUE(agrees(results[1], make_tensor(DType::BFloat16, {1, 1, 1}, {1})));
  EXPECT_TRUE(agrees(results[2], make_tensor(DType::BFloat16, {1, 1, 1024}, Values(1024, 1.0 / 1024))));
}

TEST_P(NnOperators, ATargetOutsideTheClassesIsAnError) {
  std::string script = returning("x: R.Tensor((1, 3), 'float32'), t: R.Tensor((1,), 'int32')", {"R.nn.nll_loss(x, t)"});
  EXPECT_THAT(error_from([&] { run(script, {counting(DType::Float32, {1, 3}), int32s({3})}); }),
              AllOf(HasSubstr("nll_loss"), HasSubstr("at index 3")));
}

TEST_P(NnOperators, SymbolicExtentsAreCheckedAtTheCall) {
  std::string script = returning("x: R.Tensor((1, 1, 'n'), 'float32')", {"R.nn.max_pool1d(x, 4)"});
  EXPECT_THAT(error_from([&] { run(script, {counting(DType::Float32, {1, 1, 2})}); }),
              HasSubstr("a window of 4 does not fit in an extent of 2"));
}

TEST(NnOperatorErrors, SayWhatWasExpectedAndFound) {
  const std::vector<std::pair<std::string, std::string>> rows = {
      {"R.nn.gelu(i)", "expected a floating-point tensor for data, found int32[4]"},
      {"R.nn.softmax(x, 4)", "axis 4 is out of range"},
      {"R.nn.prelu(x, v, 2)", "expected an extent of 5 on axis 0 of alpha, found 4"},
      {"R.nn.layer_norm(x, v, v, [1, 2])", "expected a tensor of rank 2 for gamma"},
      {"R.nn.group_norm(x, v, v, 3, 1, [2])", "cannot divide 4 channels into 3 groups"},
      {"R.nn.group_norm(x, v, v, 0, 1, [2])", "at least 1 for num_groups"},
      {"R.nn.group_norm(x, v, v, 2, 1, [1])", "without the channel axis"},
      {"R.nn.conv2d(x, w)", "the weight takes 2 channels, but the data has 4"},
      {"R.nn.conv2d(x, w, groups=0)", "for groups, found 0"},
      {"R.nn.conv2d(x, w, strides=(1, 0))", "for strides, found 0"},
      {"R.nn.conv2d(x, w, padding=(1, 2, 3))", "expected 4 numbers for padding, found 3"},
      {"R.nn.conv2d(x, w, dilation=9, groups=2)", "a window of 19 does not fit in an extent of 5"},
      {"R.nn.conv2d(x, R.astype(w, 'int8'), groups=2)", "found float32 and int8"},
      {"R.nn.conv2d(x, w, groups=2, out_layout='NCHW4c')", "cannot store an extent of 6 in blocks of 4"},
      {"R.nn.conv1d(x, w)", "expected a tensor of rank 3 for the layout NCW"},
      {"R.nn.max_pool2d(x, layout='NCHH')", "the letters of NCHW"},
      {"R.nn.max_pool2d(x, layout='NCHW4')", "the letters of NCHW"},
      {"R.nn.max_pool2d(x, layout='NCHW0c')", "the letters of NCHW"},
      {"R.nn.max_pool2d(x, layout='NCH')", "the letters of NCHW"},
      {"R.nn.adaptive_avg_pool2d(x, 0)", "for output_size, found 0"},
      {"R.nn.pad(v, [1])", "two numbers in pad_width for each axis"},
      {"R.nn.pad(v, [4, 0], 'reflect')", "an extent of 4 is too short for reflect padding of 4"},
      {"R.nn.pad(v, [-3, -3])", "the padding leaves an extent of -2"},
      {"R.nn.pixel_shuffle(x, 3)", "expected a multiple of 9 channels, found 4"},
      {"R.nn.attention(x, x, v)", "(batch, position, head, feature) for value"},
      {"R.nn.attention(x, x, x, causal_mask='Left')", R"(one of "TopLeft", "BottomRight" for causal_mask)"},
      {"R.nn.attention(x, x, x, window_size=2)", "needs a causal_mask"},
      {"R.nn.attention(x, x, x, w)", "of bias"},
      {"R.nn.nll_loss(x, v)", "integers for targets"},
      {"R.image.resize2d(x, (2, -1))", "not to be negative"},
      {"R.image.resize2d(x, 2, method='area')", "for method"},
      {"R.image.grid_sample(x, x)", "expected an extent of 2 on axis 1 of grid, found 4"},
      {"R.image.affine_grid(v, 2)", "(batch, 2, 3)"},
  };
  for (const auto& row : rows) {
    std::string script = returning(
        "x: R.Tensor((1, 4, 5, 5), 'float32'), w: R.Tensor((6, 2, 3, 3), 'float32'), v: R.Tensor((4,), 'float32'), "
        "i: R.Tensor((4,), 'int32')",
        {row.first});
    std::string error = error_from([&] { parse_program("test.py", script)->emit("ir"); });
    EXPECT_THAT(error.substr(0, error.find('\n')), AllOf(StartsWith("test.py:5:"), HasSubstr(row.second))) << row.first;
  }
}

}  // namespace
}  // namespace weft::testing
