// One table row for each operator. Integer and exactly rounded operations are in numeric_rules_test.cpp.
#include <cmath>

#include "tests/support/scripts.h"

namespace weft::testing {
namespace {

struct MathRow {
  std::string expression;
  double (*reference)(double, double);
};

#define WEFT_UNARY_ROW(name) {"R." #name "(a)", [](double a, double) { return std::name(a); }}

const std::vector<MathRow> kMathRows = {
    WEFT_UNARY_ROW(exp),
    WEFT_UNARY_ROW(log),
    WEFT_UNARY_ROW(erf),
    WEFT_UNARY_ROW(sin),
    WEFT_UNARY_ROW(cos),
    WEFT_UNARY_ROW(tan),
    WEFT_UNARY_ROW(sinh),
    WEFT_UNARY_ROW(cosh),
    WEFT_UNARY_ROW(tanh),
    WEFT_UNARY_ROW(asin),
    WEFT_UNARY_ROW(acos),
    WEFT_UNARY_ROW(atan),
    WEFT_UNARY_ROW(asinh),
    WEFT_UNARY_ROW(acosh),
    WEFT_UNARY_ROW(atanh),
    WEFT_UNARY_ROW(ceil),
    WEFT_UNARY_ROW(floor),
    WEFT_UNARY_ROW(trunc),
    WEFT_UNARY_ROW(abs),
    {"R.square(a)", [](double a, double) { return a * a; }},
    {"R.rsqrt(a)", [](double a, double) { return 1 / std::sqrt(a); }},
    {"R.sigmoid(a)", [](double a, double) { return 1 / (1 + std::exp(-a)); }},
    {"R.atan2(a, b)", [](double a, double b) { return std::atan2(a, b); }},
    {"R.power(a, b)", [](double a, double b) { return std::pow(a, b); }},
    {"R.mod(a, b)", [](double a, double b) { return std::fmod(a, b); }},
    {"R.log_add_exp(a, b)", [](double a, double b) { return std::log(std::exp(a) + std::exp(b)); }},
    {"R.ewise_fma(a, b, a)", [](double a, double b) { return a * b + a; }},
    {"R.clip(a, -1, 2)", [](double a, double) { return std::clamp(a, -1.0, 2.0); }},
};

struct LiteralRow {
  std::string expression;
  Shape shape;
  Values values;
};

// With x = arange(6).reshape(2, 3), v = arange(3), column = arange(2).reshape(2, 1) and scalar = 7.
const std::vector<LiteralRow> kLayoutRows = {
    {"R.add(x, v)", {2, 3}, {0, 2, 4, 3, 5, 7}},
    {"R.subtract(v, column)", {2, 3}, {0, 1, 2, -1, 0, 1}},
    {"R.multiply(scalar, column)", {2, 1}, {0, 7}},
    {"R.add(scalar, scalar)", {}, {14}},
    {"x * v - x", {2, 3}, {0, 0, 2, -3, 0, 5}},
    {"R.where(R.less(v, column), x, scalar)", {2, 3}, {7, 7, 7, 3, 7, 7}},
    {"R.masked_fill(x, R.equal(v, 1), -1)", {2, 3}, {0, -1, 2, 3, -1, 5}},
    {"R.logical_and(x, v)", {2, 3}, {0, 1, 1, 0, 1, 1}},
    {"R.wrap_param(v, 'int32')", {3}, {0, 1, 2}},
    {"R.broadcast_to(column, (2, 2, 2))", {2, 2, 2}, {0, 0, 1, 1, 0, 0, 1, 1}},
    {"R.reshape(x, (3, 2))", {3, 2}, {0, 1, 2, 3, 4, 5}},
    {"R.reshape(x, (0, -1, 1))", {2, 3, 1}, {0, 1, 2, 3, 4, 5}},
    {"R.flatten(R.permute_dims(x))", {6}, {0, 3, 1, 4, 2, 5}},
    {"R.flatten(scalar)", {1}, {7}},
    {"R.expand_dims(v, [0, -1])", {1, 3, 1}, {0, 1, 2}},
    {"R.squeeze(column, [1])", {2}, {0, 1}},
    {"R.squeeze(R.expand_dims(scalar, [0, 1]))", {}, {7}},
    {"R.permute_dims(R.expand_dims(x, 0), [2, 0, 1])", {3, 1, 2}, {0, 3, 1, 4, 2, 5}},
    {"R.strided_slice(x, [1], [1], [3])", {2, 2}, {1, 2, 4, 5}},
    {"R.strided_slice(x, [0, 1], [1, 0], [2, 3], [1, 2])", {1, 2}, {3, 5}},
    {"R.strided_slice(x, [-1], [-2], [9223372036854775807])", {2, 2}, {1, 2, 4, 5}},
    {"R.strided_slice(v, [0], [-100], [100])", {3}, {0, 1, 2}},
    {"R.strided_slice(v, [0], [100], [-100], [-1])", {3}, {2, 1, 0}},
    {"R.strided_slice(v, [0], [-1], [0], [-2])", {1}, {2}},
    {"R.strided_slice(x, [1], [2], [1])", {2, 0}, {}},
    {"R.strided_slice(v, [0], [5], [9])", {0}, {}},
    {"R.concat((x, column, x), axis=1)", {2, 7}, {0, 1, 2, 0, 0, 1, 2, 3, 4, 5, 1, 3, 4, 5}},
    {"R.concat((v, R.strided_slice(v, [0], [0], [0]), v))", {6}, {0, 1, 2, 0, 1, 2}},
    {"R.concat((column, v), axis=None)", {5}, {0, 1, 0, 1, 2}},
};

template <class Row>
Strings expressions_of(const std::vector<Row>& rows) {
  Strings expressions;
  for (const Row& row : rows) expressions.push_back(row.expression);
  return expressions;
}

using Operators = OnEachBackend;
WEFT_ON_EACH_BACKEND(Operators);

TEST_P(Operators, MathFunctionsMatchTheCLibrary) {
  Values as;
  Values bs;
  for (double a : {-7.5, -1.0, -0.375, 0.0, 0.0625, 0.75, 1.0, 2.5, 9.0, HUGE_VAL, -HUGE_VAL, std::nan("")}) {
    for (double b : {-3.0, 0.0, 0.5, 2.0, HUGE_VAL, -HUGE_VAL, std::nan("")}) {
      as.push_back(a);
      bs.push_back(b);
    }
  }
  for (auto [dtype, rtol] : {std::pair(DType::Float16, 1e-3), std::pair(DType::BFloat16, 8e-3),
                             std::pair(DType::Float32, 1e-6), std::pair(DType::Float64, 1e-14)}) {
    Shape shape = {std::ssize(as)};
    std::string type = str("R.Tensor(({},), '{}')", shape[0], dtype_name(dtype));
    std::vector<Tensor> results = run(returning(str("a: {0}, b: {0}", type), expressions_of(kMathRows)),
                                      {make_tensor(dtype, shape, as), make_tensor(dtype, shape, bs)});
    for (size_t row = 0; row < kMathRows.size(); ++row) {
      Values expected(as.size());
      std::ranges::transform(as, bs, expected.begin(), kMathRows[row].reference);
      EXPECT_TRUE(agrees(results[row], make_tensor(dtype, shape, expected), {rtol, rtol / 16}))
          << kMathRows[row].expression << " on " << dtype_name(dtype);
    }
  }
}

TEST_P(Operators, FloatFloorDivisionMatchesNumPy) {
  std::vector<Tensor> results =
      run(returning("a: R.Tensor((8,), 'float32'), b: R.Tensor((8,), 'float32')",
                    {"R.floor_divide(a, b)", "R.floor_mod(a, b)"}),
          {float32s({7, -7, 7, -7, 1, 1, -1, HUGE_VAL}), float32s({2, 2, -2, -2, 0.1, 0, HUGE_VAL, 2})});
  EXPECT_TRUE(agrees(results[0], float32s({3, -4, -4, 3, 9, HUGE_VAL, -1, NAN})));
  EXPECT_TRUE(agrees(results[1], float32s({1, 1, -1, -1, 0.09999999, NAN, HUGE_VAL, NAN})));
}

TEST_P(Operators, BroadcastsAndLayoutsMatchNumPy) {
  for (const char* extents : {"2, 3", "'m', 'n'"}) {
    Strings size = split(extents, ',');
    std::string parameters =
        str("x: R.Tensor(({0}, {1}), 'int32'), v: R.Tensor(({1},), 'int32'), column: R.Tensor(({0}, 1), 'int32'), "
            "scalar: R.Tensor((), 'int32')",
            size[0], size[1]);
    std::vector<Tensor> results = run(returning(parameters, expressions_of(kLayoutRows)),
                                      {counting(DType::Int32, {2, 3}), counting(DType::Int32, {3}),
                                       counting(DType::Int32, {2, 1}), make_tensor(DType::Int32, {}, {7})});
    for (size_t i = 0; i < kLayoutRows.size(); ++i) {
      EXPECT_TRUE(agrees(results[i], make_tensor(DType::Int32, kLayoutRows[i].shape, kLayoutRows[i].values)))
          << kLayoutRows[i].expression << " with the extents " << extents;
    }
  }
}

TEST_P(Operators, SymbolicExtentsAreCheckedAtTheCall) {
  Compiled compiled = compile(returning("a: R.Tensor(('n',), 'int32')", {"R.reshape(a, (2, -1))"}), GetParam());
  EXPECT_TRUE(agrees(compiled.run({counting(DType::Int32, {6})})[0], counting(DType::Int32, {2, 3})));
  EXPECT_THAT(error_from([&] { compiled.run({counting(DType::Int32, {7})}); }),
              AllOf(StartsWith("test.py:5:"), HasSubstr("numbers of elements"), HasSubstr("7"), HasSubstr("6")));
}

TEST(OperatorErrors, SayWhatWasExpectedAndFound) {
  const std::vector<std::pair<std::string, std::string>> rows = {
      {"R.add(x, f)", "expected operands of one dtype, found int32 and float32"},
      {"R.add(x, R.permute_dims(x))", "broadcast"},
      {"R.add(x)", "needs its argument x2"},
      {"R.add(x, x, colour=1)", "no argument named colour"},
      {"R.left_shift(f, f)", "expects integers, found float32"},
      {"R.astype(x, 'float7')", "float7"},
      {"R.reshape(x, (4, 2))", "numbers of elements"},
      {"R.reshape(x, (-1, -1))", "at most one extent of -1"},
      {"R.permute_dims(x, [0])", "expected 2 axes for int32[2, 3], found 1"},
      {"R.permute_dims(x, [0, 0])", "axis"},
      {"R.squeeze(x, [2])", "axis"},
      {"R.broadcast_to(x, (3,))", "cannot broadcast int32[2, 3] to rank 1"},
      {"R.strided_slice(x, [0], [0], [1], [0])", "a stride cannot be 0"},
      {"R.strided_slice(x, [0], [0, 0], [1])", "for each of 1 axis, found 2, 1 and 1"},
      {"R.concat((x, f))", "found int32[2, 3] and float32[3]"},
      {"R.concat(())", "tensor"},
  };
  for (const auto& row : rows) {
    std::string script = returning("x: R.Tensor((2, 3), 'int32'), f: R.Tensor((3,), 'float32')", {row.first});
    std::string error = error_from([&] { parse_program("test.py", script)->emit("ir"); });
    EXPECT_THAT(error.substr(0, error.find('\n')), AllOf(StartsWith("test.py:5:"), HasSubstr(row.second))) << row.first;
  }
}

}  // namespace
}  // namespace weft::testing
