// The numeric rules, for every dtype, against arithmetic on wider C++ types.
#include <cmath>
#include <cstring>

#include "tests/support/scripts.h"

namespace weft::testing {
namespace {

// It holds every value of every dtype exactly.
using Exact = long double;
using Exacts = std::vector<Exact>;
using Wide = __int128;

constexpr Exact kInfinity = HUGE_VALL;

Exact lowest(DType dtype) { return is_signed(dtype) ? -std::ldexp(1.0L, bits_of(dtype) - 1) : 0; }
Exact highest(DType dtype) { return lowest(dtype) + std::ldexp(1.0L, bits_of(dtype)) - 1; }

Exact wrapped(DType dtype, Wide value) {
  auto low = static_cast<Wide>(lowest(dtype));
  return static_cast<Exact>(((value - low) & ((Wide{1} << bits_of(dtype)) - 1)) + low);
}

Exact nearest(DType dtype, Exact value) {
  if (value == 0 || !std::isfinite(value)) return value;
  auto [digits, top] = dtype == DType::Float16    ? std::pair(11, 15)
                       : dtype == DType::BFloat16 ? std::pair(8, 127)
                       : dtype == DType::Float32  ? std::pair(24, 127)
                                                  : std::pair(53, 1023);
  int unit = std::max(std::ilogb(value), 1 - top) - digits + 1;
  Exact rounded = std::ldexp(std::nearbyint(std::ldexp(value, -unit)), unit);
  return std::fabs(rounded) < std::ldexp(1.0L, top + 1) ? rounded : std::copysign(kInfinity, value);
}

Exact converted(Exact value, DType from, DType to) {
  if (to == DType::Bool) return value != 0 ? 1 : 0;
  // As in NumPy, an integer reaches a half type by way of float32.
  if (is_half(to) && !is_float(from)) return nearest(to, nearest(DType::Float32, value));
  if (is_float(to)) return nearest(to, value);
  if (!is_float(from)) return wrapped(to, static_cast<Wide>(value));
  return std::isnan(value) ? 0 : std::clamp(std::trunc(value), lowest(to), highest(to));
}

// The limits of every integer type, ties and near ties of every float type, subnormals and the special values.
Exacts edge_values(DType dtype) {
  Exacts values = {0, 0.5, 1, 1.5, 2.5, 3, 65504, 65519, 65520, 3.4e38L, 1e300L, kInfinity, NAN};
  for (int bits : {7, 8, 15, 16, 31, 32, 63, 64}) {
    for (int offset : {-1, 0, 1}) values.push_back(std::ldexp(1.0L, bits) + offset);
  }
  for (int digits : {8, 11, 24, 53}) {
    for (int scale : {0, 30, 62}) {
      for (Exact nudge : {0.0L, 0x1p-20L, 0x1p-30L, 0x1p-50L, 0x1p-62L}) {
        for (int odd : {1, 3}) values.push_back(std::ldexp(1 + std::ldexp(1.0L * odd, -digits) + nudge, scale));
      }
    }
  }
  for (int exponent : {-24, -25, -133, -134, -149, -150, -1074}) {
    for (Exact factor : {1.0L, 1.5L, 3.0L}) values.push_back(std::ldexp(factor, exponent));
  }
  for (size_t i = 0, count = values.size(); i < count; ++i) values.push_back(-values[i]);
  for (Exact& value : values) value = converted(value, DType::Float64, dtype);
  return values;
}

// `values` over and over.
Tensor repeated(DType dtype, const Exacts& values, int64_t length) {
  Values floats;
  std::vector<int64_t> integers;
  for (int64_t i = 0; i < length; ++i) {
    Exact value = values[i % values.size()];
    floats.push_back(static_cast<double>(value));
    integers.push_back(is_float(dtype) ? 0 : static_cast<int64_t>(static_cast<Wide>(value)));
  }
  return is_float(dtype) ? make_tensor(dtype, {length}, floats) : make_integers(dtype, {length}, integers);
}

struct Formula {
  std::string expression;
  std::function<Exact(Exact, Exact)> reference;
  std::optional<DType> dtype;
};

Formula on_integers(std::string expression, DType dtype, const std::function<Wide(Wide, Wide)>& reference) {
  return {std::move(expression),
          [=](Exact a, Exact b) { return wrapped(dtype, reference(static_cast<Wide>(a), static_cast<Wide>(b))); }};
}

std::vector<Formula> comparisons() {
  return {
      {"R.equal(a, b)", std::equal_to(), DType::Bool},  {"R.not_equal(a, b)", std::not_equal_to(), DType::Bool},
      {"R.less(a, b)", std::less(), DType::Bool},       {"R.less_equal(a, b)", std::less_equal(), DType::Bool},
      {"R.greater(a, b)", std::greater(), DType::Bool}, {"R.greater_equal(a, b)", std::greater_equal(), DType::Bool}};
}

class NumericRules : public OnEachBackend {
 protected:
  // Every row on every pair of values, in the compiled program and in the interpreter.
  static void check(DType dtype, const Exacts& as, const Exacts& bs, const std::vector<Formula>& rows) {
    SCOPED_TRACE(dtype_name(dtype));
    Exacts left;
    Exacts right;
    for (Exact a : as) {
      left.insert(left.end(), bs.size(), a);
      right.insert(right.end(), bs.begin(), bs.end());
    }
    Strings expressions;
    for (const Formula& row : rows) expressions.push_back(row.expression);
    std::string type = str("R.Tensor(('n',), '{}')", dtype_name(dtype));
    Compiled compiled = compile(returning(str("a: {0}, b: {0}", type), expressions), GetParam());

    auto check_at = [&](int64_t length, const std::function<std::vector<Tensor>(const std::vector<Tensor>&)>& run) {
      std::vector<Tensor> results = run({repeated(dtype, left, length), repeated(dtype, right, length)});
      for (size_t row = 0; row < rows.size(); ++row) {
        Exacts expected;
        for (size_t i = 0; i < left.size(); ++i) expected.push_back(rows[row].reference(left[i], right[i]));
        EXPECT_TRUE(agrees(results[row], repeated(rows[row].dtype.value_or(dtype), expected, length)))
            << rows[row].expression << " at length " << length;
      }
    };
    // Long enough for a GPU block of wide accesses, and then for a block of narrow ones.
    int64_t padding = GetParam() == Backend::InterpretedGpu ? 0 : 16384;
    check_at(std::ssize(left) + padding, [&](const auto& inputs) { return compiled.run(inputs); });
    if (GetParam() != Backend::Cpu) return;
    check_at(std::ssize(left), [&](const auto& inputs) { return compiled.program->interpret("main", inputs); });
  }

  static Exacts integer_values(DType dtype) {
    Exacts values = {lowest(dtype), lowest(dtype) + 1, highest(dtype) - 1, highest(dtype)};
    for (int value : {-7, -2, -1, 0, 1, 2, 7, 100, bits_of(dtype) - 1, bits_of(dtype), bits_of(dtype) + 1})
      values.push_back(wrapped(dtype, value));
    return values;
  }
};
WEFT_ON_EACH_BACKEND(NumericRules);

TEST_P(NumericRules, CastsSaturateWrapAndRound) {
  for (DType from : all_dtypes()) {
    std::vector<Formula> rows;
    for (DType to : all_dtypes())
      rows.push_back(
          {str("R.astype(a, '{}')", dtype_name(to)), [=](Exact a, Exact) { return converted(a, from, to); }, to});
    check(from, edge_values(from), {0}, rows);
  }
}

TEST_P(NumericRules, IntegersWrapAndShiftsSaturate) {
  for (DType dtype : all_dtypes()) {
    if (!is_integer(dtype)) continue;
    auto oversized = [=](Wide count) { return count < 0 || count >= bits_of(dtype); };
    auto times = [](Wide a, Wide b) { return static_cast<Wide>(static_cast<__uint128_t>(a) * b); };
    std::vector<Formula> rows = {
        on_integers("R.add(a, b)", dtype, std::plus()),
        on_integers("R.subtract(a, b)", dtype, std::minus()),
        on_integers("R.multiply(a, b)", dtype, times),
        on_integers("R.square(a)", dtype, [=](Wide a, Wide) { return times(a, a); }),
        on_integers("R.negative(a)", dtype, [](Wide a, Wide) { return -a; }),
        on_integers("R.abs(a)", dtype, [](Wide a, Wide) { return a < 0 ? -a : a; }),
        on_integers("R.sign(a)", dtype, [](Wide a, Wide) { return std::clamp<Wide>(a, -1, 1); }),
        on_integers("R.minimum(a, b)", dtype, [](Wide a, Wide b) { return std::min(a, b); }),
        on_integers("R.maximum(a, b)", dtype, [](Wide a, Wide b) { return std::max(a, b); }),
        on_integers("R.bitwise_and(a, b)", dtype, std::bit_and()),
        on_integers("R.bitwise_or(a, b)", dtype, std::bit_or()),
        on_integers("R.bitwise_xor(a, b)", dtype, std::bit_xor()),
        on_integers("R.bitwise_not(a)", dtype, [](Wide a, Wide) { return ~a; }),
        on_integers("R.left_shift(a, b)", dtype, [=](Wide a, Wide b) { return oversized(b) ? 0 : a << b; }),
        on_integers("R.right_shift(a, b)", dtype, [=](Wide a, Wide b) { return a >> (oversized(b) ? 127 : b); }),
        // A compiler that takes overflow to be impossible makes this always true.
        {"R.less(a, R.add(a, 1))", [=](Exact a, Exact) { return a != highest(dtype); }, DType::Bool},
    };
    for (const Formula& row : comparisons()) rows.push_back(row);
    check(dtype, integer_values(dtype), integer_values(dtype), rows);
  }
}

TEST_P(NumericRules, IntegerDivisionRoundsAsNamedAndWraps) {
  auto floor_mod = [](Wide a, Wide b) { return (a % b + b) % b; };
  auto floor_div = [=](Wide a, Wide b) { return (a - floor_mod(a, b)) / b; };
  for (DType dtype : all_dtypes()) {
    if (!is_integer(dtype)) continue;
    Exacts divisors = integer_values(dtype);
    std::erase(divisors, 0);
    check(dtype, integer_values(dtype), divisors,
          {on_integers("R.divide(a, b)", dtype, std::divides()), on_integers("R.mod(a, b)", dtype, std::modulus()),
           on_integers("R.floor_divide(a, b)", dtype, floor_div), on_integers("R.floor_mod(a, b)", dtype, floor_mod),
           on_integers("R.divide(a, 4)", dtype, [](Wide a, Wide) { return a / 4; }),
           on_integers("R.floor_divide(a, 4)", dtype, [=](Wide a, Wide) { return floor_div(a, 4); }),
           on_integers("R.floor_mod(a, 7)", dtype, [=](Wide a, Wide) { return floor_mod(a, 7); })});
  }
}

TEST_P(NumericRules, IntegerPowersWrap) {
  auto power = [](Wide base, Wide exponent) {
    if (exponent < 0) return base == 1 || base == -1 ? (exponent % 2 == 0 ? 1 : base) : 0;
    uint64_t result = 1;
    for (Wide i = 0; i < exponent; ++i) result *= static_cast<uint64_t>(base);
    return Wide{result};
  };
  for (DType dtype : {DType::Int8, DType::UInt32, DType::Int64}) {
    Exacts exponents = {0, 1, 2, 3, 21, 39, 64, 127};
    if (is_signed(dtype)) exponents.insert(exponents.end(), {-1, -2});
    check(dtype, integer_values(dtype), exponents,
          {on_integers("R.power(a, b)", dtype, power),
           on_integers("R.power(a, 5)", dtype, [=](Wide a, Wide) { return power(a, 5); })});
  }
}

TEST_P(NumericRules, IntegerDivisionByZeroIsAnError) {
  for (const char* name : {"divide", "floor_mod"}) {
    Compiled compiled = compile(
        returning("a: R.Tensor((3,), 'int32'), b: R.Tensor((3,), 'int32')", {str("R.{}(a, b)", name)}), GetParam());
    VM vm(compiled.executable, compiled.options);
    EXPECT_THAT(error_from([&] { vm.function()({int32s({1, 2, 3}), int32s({1, 0, 1})}); }),
                AllOf(StartsWith("test.py:5:"), HasSubstr(name), HasSubstr("divides an integer by zero")));
    EXPECT_EQ(values_of(vm.function()({int32s({0, 0, 0}), int32s({1, 2, 3})})[0]), Values(3, 0));
  }
}

TEST_P(NumericRules, BoolsAreLogical) {
  std::vector<Formula> rows = {{"R.logical_and(a, b)", std::logical_and()},
                               {"R.logical_or(a, b)", std::logical_or()},
                               {"R.logical_xor(a, b)", std::not_equal_to()},
                               {"R.add(a, b)", std::logical_or()},
                               {"R.multiply(a, b)", std::logical_and()},
                               {"R.maximum(a, b)", std::logical_or()},
                               {"R.logical_not(a)", [](Exact a, Exact) { return 1 - a; }},
                               {"R.bitwise_not(a)", [](Exact a, Exact) { return 1 - a; }}};
  for (const Formula& row : comparisons()) rows.push_back(row);
  check(DType::Bool, {0, 1}, {0, 1}, rows);
}

TEST_P(NumericRules, FloatsRoundToEvenAndKeepNan) {
  for (DType dtype : {DType::Float16, DType::BFloat16, DType::Float32, DType::Float64}) {
    Exacts values = {0,   -0.0L, 0.1L,    0.5,      1,    -1.5,      2.5,        -3,
                     256, 2048,  0x1p-24, 0x1p-140, 6e4L, kInfinity, -kInfinity, NAN};
    for (Exact& value : values) value = nearest(dtype, value);
    // Rounding to float64 first cannot change a narrower result of these operations.
    auto row = [=](std::string expression, const std::function<double(double, double)>& reference) {
      return Formula{std::move(expression), [=](Exact a, Exact b) {
                       return nearest(dtype, reference(static_cast<double>(a), static_cast<double>(b)));
                     }};
    };
    std::vector<Formula> rows = {
        row("R.add(a, b)", std::plus()),
        row("R.subtract(a, b)", std::minus()),
        row("R.multiply(a, b)", std::multiplies()),
        row("R.divide(a, b)", std::divides()),
        row("R.sqrt(a)", [](double a, double) { return std::sqrt(a); }),
        row("R.round(a)", [](double a, double) { return std::nearbyint(a); }),
        row("R.maximum(a, b)", [](double a, double b) { return std::isunordered(a, b) ? NAN : std::max(a, b); }),
        row("R.minimum(a, b)", [](double a, double b) { return std::isunordered(a, b) ? NAN : std::min(a, b); }),
        row("R.maximum(a, 1)", [](double a, double) { return std::isnan(a) ? a : std::max(a, 1.0); }),
        row("R.minimum(a, -2)", [](double a, double) { return std::isnan(a) ? a : std::min(a, -2.0); }),
        row("R.sign(a)", [](double a, double) { return a == 0 || std::isnan(a) ? a : std::copysign(1, a); }),
        // Identities of the integers that do not hold for NaN, infinity or the sign of zero.
        row("R.multiply(a, 0)", [](double a, double) { return a * 0; }),
        row("R.subtract(a, a)", [](double a, double) { return std::isfinite(a) ? 0 : NAN; }),
        row("R.divide(1, R.add(R.multiply(a, 0), 0))", [](double a, double) { return 1 / (a * 0 + 0); }),
        row("R.divide(1, R.negative(R.multiply(a, 0)))", [](double a, double) { return 1 / -(a * 0); }),
        {"R.isnan(a)", [](Exact a, Exact) { return std::isnan(a); }, DType::Bool},
        {"R.isinf(a)", [](Exact a, Exact) { return std::isinf(a); }, DType::Bool},
        {"R.isfinite(a)", [](Exact a, Exact) { return std::isfinite(a); }, DType::Bool},
        {"R.logical_not(R.less(a, b))", [](Exact a, Exact b) { return !(a < b); }, DType::Bool},
    };
    for (const Formula& comparison : comparisons()) rows.push_back(comparison);
    check(dtype, values, values, rows);
  }
}

TEST_P(NumericRules, AWrittenCastStillRounds) {
  std::vector<Formula> rows;
  for (DType half : {DType::Float16, DType::BFloat16}) {
    rows.push_back({str("R.astype(R.astype(a, '{}'), 'float32')", dtype_name(half)),
                    [=](Exact a, Exact) { return nearest(half, a); }});
  }
  rows.push_back({"R.astype(R.astype(a, 'int8'), 'float32')",
                  [](Exact a, Exact) { return converted(a, DType::Float32, DType::Int8); }});
  check(DType::Float32, edge_values(DType::Float32), {0}, rows);
}

TEST_P(NumericRules, HalvesAccumulateInFloat32) {
  constexpr const char* kHalves = R"(
@T.prim_func
def main(a: T.Buffer((4096,), half), total: T.Buffer((), half)):
    for k in range(4096):
        with T.block("total"):
            vk = T.axis.reduce(4096, k)
            with T.init():
                total[()] = T.Cast(half, 0)
            total[()] = total[()] + a[vk]
)";
  // In their own precision the sums would stall at 2048 and 256.
  for (DType half : {DType::Float16, DType::BFloat16}) {
    Compiled compiled = compile(kHalves, GetParam(), {.defines = {{"half", std::string(dtype_name(half))}}});
    EXPECT_THAT(values_of(compiled.run({repeated(half, {1}, 4096), make_tensor(half, {}, {9})})[0]), ElementsAre(4096));
  }
}

TEST_P(NumericRules, FoldedConstantsFollowTheSameRules) {
  std::vector<Tensor> results =
      run(returning("", {"R.divide(R.const([-2147483648, 7], 'int32'), R.const([-1, -2], 'int32'))",
                         "R.add(R.const([9007199254740993, 9223372036854775807], 'int64'), R.const(2, 'int64'))",
                         "R.astype(R.const([300.0, -1.5], 'float32'), 'uint8')",
                         "R.left_shift(R.const([1, 1], 'int16'), R.const([15, 16], 'int16'))"}),
          {});
  EXPECT_THAT(values_of(results[0]), ElementsAre(INT32_MIN, -3));
  EXPECT_TRUE(agrees(results[1], make_integers(DType::Int64, {2}, {9007199254740995, INT64_MIN + 1})));
  EXPECT_THAT(values_of(results[2]), ElementsAre(255, 0));
  EXPECT_THAT(values_of(results[3]), ElementsAre(INT16_MIN, 0));
}

// The other tests build their tensors with the library's conversions, so the bits of those are pinned here.
TEST(HalfFormats, HaveTheStandardBits) {
  auto bits = [](DType dtype, const Values& values) {
    std::vector<uint16_t> out(values.size());
    std::memcpy(out.data(), make_tensor(dtype, {std::ssize(values)}, values).data(), 2 * out.size());
    return out;
  };
  Values values = {1, -2, 0.1, 65504, 0x1p-24, HUGE_VAL, -0.0};
  EXPECT_THAT(bits(DType::Float16, values), ElementsAre(0x3c00, 0xc000, 0x2e66, 0x7bff, 0x0001, 0x7c00, 0x8000));
  EXPECT_THAT(bits(DType::BFloat16, values), ElementsAre(0x3f80, 0xc000, 0x3dcd, 0x4780, 0x3380, 0x7f80, 0x8000));
}

}  // namespace
}  // namespace weft::testing
