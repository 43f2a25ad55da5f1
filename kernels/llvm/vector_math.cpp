#include "kernels/llvm/vector_math.h"

#include <array>
#include <cmath>
#include <limits>
#include <map>
#include <numbers>
#include <span>

namespace weft::kernels {

using namespace ir;

namespace {

// Polynomials from scripts/fit_vector_math.py, lowest power first.
// e^r = 1 + r + r^2 P(r)
constexpr std::array kExp = {0.49999997F, 0.16666546F, 0.041667435F, 0.008366289F, 0.0013870798F};
// 2^r = 1 + r P(r)
constexpr std::array kExp2 = {0.6931472F, 0.24022648F, 0.0555036F, 0.009618506F, 0.00133908F, 0.00015326406F};
// log(1 + f) = f + f^2 P(f)
constexpr std::array kLog = {-0.4999999F,  0.33333945F, -0.25001773F, 0.1996225F,
                             -0.16570427F, 0.14916283F, -0.1430667F,  0.08737712F};
// sin r = r + r^3 P(r^2)
constexpr std::array kSin = {-0.16666654F, 0.008332106F, -0.00019507846F};
// cos r = 1 + r^2 P(r^2)
constexpr std::array kCos = {-0.5F, 0.041666646F, -0.0013887308F, 2.4432102e-05F};
// erf x = 1 - (1 - (x + x P(x)) / 8)^8
constexpr std::array kErf = {0.12837917F,   0.5570428F,    0.016713295F,   -0.052716415F,
                             -0.001489326F, 0.0041011665F, -0.0007105534F, 3.835842e-05F};

// Constants as sums of parts. All but the last are short, so that their products with the whole numbers below are exact
// even without a fused multiply-add.
constexpr std::array kLn2Parts = {0x1.62e4p-1F, 0x1.7f7d1cp-20F};
constexpr std::array kLog10Of2Parts = {0x1.3442p-2F, -0x1.95ec1p-19F};
constexpr std::array kHalfPiParts = {0x1.92p+0F, 0x1.fb4p-12F, 0x1.444p-24F, 0x1.68c234p-39F};
// Up to here the multiple of pi/2 has 13 bits, which with the 11 of each part fill a float32.
constexpr float kLargestAngle = 8192;

// In one expression. Each nested call adds some 25 levels to the recursion of every later pass, and the stack is
// finite.
constexpr int kMostCalls = 128;

constexpr int kMantissaBits = 23;
constexpr int kExponentBias = 127;
constexpr int64_t kSignBit = std::numeric_limits<int32_t>::min();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

Expr single(double value) { return real(DType::Float32, value); }
Expr to_bits(const Expr& value) { return reinterpret(DType::Int32, value); }
Expr from_bits(const Expr& bits) { return reinterpret(DType::Float32, bits); }
Expr shift_left(const Expr& bits, int amount) { return binary(Op::Shl, bits, amount); }
Expr shift_right(const Expr& bits, int amount) { return binary(Op::Shr, bits, amount); }

// These keep NaN, and unlike Min and Max are one instruction each.
Expr at_most(const Expr& x, double limit) { return select(single(limit) < x, single(limit), x); }
Expr at_least(const Expr& x, double limit) { return select(x < single(limit), single(limit), x); }

// `value`, negated where `bits` has its sign set.
Expr flip_sign(const Expr& value, const Expr& bits) {
  return from_bits(binary(Op::Xor, to_bits(value), bits & kSignBit));
}

Expr polynomial(std::span<const float> coefficients, const Expr& x) {
  Expr lowest = single(coefficients.front());
  return coefficients.size() == 1 ? lowest : polynomial(coefficients.subspan(1), x) * x + lowest;
}

struct Rounded {
  Expr value;
  // Its lowest 22 bits are those of the whole number plus the offset.
  Expr bits;
};

// Floats near 1.5 * 2^23 are one apart, so adding that rounds to a whole number and leaves it in the low bits.
Rounded round_to_whole(const Expr& x, int offset) {
  Expr shifter = single(0x1.8p23 + offset);
  Expr sum = x + shifter;
  return {sum - shifter, to_bits(sum)};
}

Expr minus_multiple(Expr x, const Expr& multiple, std::span<const float> parts) {
  for (float part : parts) x = multiple * single(-part) + x;
  return x;
}

// The float whose exponent field is the low bits of `bits`.
Expr with_exponent(const Expr& bits) { return from_bits(shift_left(bits, kMantissaBits)); }

// value * 2^n, for an n with an offset of twice the bias. Two factors reach the denormals and overflow as they should.
// At the lowest n they are 0, so the -infinity of a masked softmax does not take the processor's slow path for
// underflow.
Expr scale(const Expr& value, const Rounded& n) {
  Expr first = with_exponent(shift_right(n.bits, 1));
  Expr second = from_bits(shift_left(n.bits, kMantissaBits) - to_bits(first));
  // Adding 0 is free, and keeps the product from fusing with the program's next add before it has overflowed.
  return value * first * second + single(0);
}

Expr expand_exp(const Expr& x) {
  Expr clamped = at_most(at_least(x, -2 * kExponentBias * std::numbers::ln2), 89);
  Rounded n = round_to_whole(clamped * single(std::numbers::log2e), 2 * kExponentBias);
  Expr r = minus_multiple(clamped, n.value, kLn2Parts);
  return scale((polynomial(kExp, r) * r + 1) * r + 1, n);
}

Expr expand_exp2(const Expr& x) {
  Expr clamped = at_most(at_least(x, -2 * kExponentBias), 129);
  Rounded n = round_to_whole(clamped, 2 * kExponentBias);
  Expr r = clamped - n.value;
  return scale(polynomial(kExp2, r) * r + 1, n);
}

// (e^x - 1) / 2, whose power of two still fits where e^x is near the largest float. For x from -20 to 89.
Expr half_expm1(const Expr& x, std::span<const float> ln2_parts) {
  Rounded n = round_to_whole(x * single(std::numbers::log2e), kExponentBias - 1);
  Expr r = minus_multiple(x, n.value, ln2_parts);
  Expr half_power = with_exponent(n.bits);
  return (polynomial(kExp, r) * (r * r) + r) * half_power + (half_power - single(0.5));
}

Expr expand_expm1(const Expr& x) {
  // Halving would lose a denormal's last bit, and the sums would lose the sign of a zero.
  return select(unary(Op::Abs, x) < single(0x1p-25), x, half_expm1(at_most(at_least(x, -20), 89), kLn2Parts) * 2);
}

Expr expand_tanh(const Expr& x) {
  // From 10 on, the sum below no longer changes `half`, and the quotient is exactly 1. The quotient also damps the
  // error of large multiples of ln 2, so one part is enough.
  Expr half = half_expm1(at_most(unary(Op::Abs, x), 10) * 2, std::array{std::numbers::ln2_v<float>});
  return flip_sign(half / (half + 1), to_bits(x));
}

// 1 - (1 - v/8)^8, where v is nearly a polynomial in x. Each step squares the complement without ever forming it, which
// keeps small results accurate. The last gives exactly 1 near the limit, and never more.
Expr expand_erf(const Expr& x) {
  Expr size = at_most(unary(Op::Abs, x), 4);
  Expr v = polynomial(kErf, size) * size + size;
  for (double divisor : {16, 8, 4}) v = (v * single(-1 / divisor)) * v + v;
  return flip_sign(v, to_bits(x));
}

// A positive finite number as 2^exponent * (1 + fraction), whose logarithm is fraction + rest.
struct Logarithm {
  Expr exponent;
  Expr fraction;
  Expr rest;
};

Logarithm split_normal(const Expr& x) {
  // This puts 1 + fraction between the square roots of 1/2 and 2.
  Expr lowest = to_bits(single(std::numbers::sqrt2 / 2));
  Expr distance = to_bits(x) - lowest;
  Expr fraction = from_bits((distance & ((1 << kMantissaBits) - 1)) + lowest) - 1;
  return {shift_right(distance, kMantissaBits), fraction, polynomial(kLog, fraction) * (fraction * fraction)};
}

Logarithm split(const Expr& x) {
  // A denormal's bits, read as an integer, are its value times 2^149.
  Expr denormal = x < single(std::numeric_limits<float>::min());
  Logarithm parts = split_normal(select(denormal, cast(DType::Float32, to_bits(x)), x));
  parts.exponent = parts.exponent + select(denormal, integer(DType::Int32, -149), 0);
  return parts;
}

// `result` if x is positive and finite; otherwise what every logarithm gives.
Expr with_log_limits(const Expr& x, const Expr& result) {
  Expr unless_negative = select(eq(x, 0), single(-kInfinity), select(x < single(kInfinity), result, x));
  return from_bits(to_bits(unless_negative) | select(x < 0, integer(DType::Int32, -1), 0));
}

Expr natural_log(const Logarithm& parts) {
  Expr exponent = cast(DType::Float32, parts.exponent);
  return exponent * single(kLn2Parts[0]) + (exponent * single(kLn2Parts[1]) + parts.rest + parts.fraction);
}

Expr expand_log(const Expr& x) { return with_log_limits(x, natural_log(split(x))); }

Expr expand_log2(const Expr& x) {
  Logarithm parts = split(x);
  Expr of_mantissa = (parts.rest + parts.fraction) * single(std::numbers::log2e);
  return with_log_limits(x, of_mantissa + cast(DType::Float32, parts.exponent));
}

Expr expand_log10(const Expr& x) {
  Logarithm parts = split(x);
  Expr exponent = cast(DType::Float32, parts.exponent);
  Expr small = (parts.rest + parts.fraction) * single(std::numbers::log10e) + exponent * single(kLog10Of2Parts[1]);
  return with_log_limits(x, exponent * single(kLog10Of2Parts[0]) + small);
}

Expr expand_log1p(const Expr& x) {
  Expr sum = x + 1;
  Logarithm parts = split_normal(sum);
  // What the sum lost in rounding, times the logarithm's slope.
  parts.rest = parts.rest + (x - (sum - 1)) / sum;
  return select(eq(sum, 1), x, with_log_limits(sum, natural_log(parts)));
}

// Folding in halves is the form that LLVM turns into one test of a mask.
Expr any_lane(Expr mask) {
  int lanes = mask->lanes;
  for (int left = lanes; left > 1; left = (left + 1) / 2) {
    std::vector<int> positions(lanes);
    for (int lane = 0; lane < lanes; ++lane) positions[lane] = (lane + (left + 1) / 2) % lanes;
    mask = mask | ir::shuffle(mask, mask, positions);
  }
  return some_lanes(mask, 0, 1);
}

// A cosine is the sine of an angle one quadrant further on.
Expr expand_sin_or_cos(const Expr& call) {
  bool is_sine = call->text == "sin";
  Expr angle = unary(Op::Abs, call[0]);
  Rounded quadrant = round_to_whole(angle * single(2 * std::numbers::inv_pi), is_sine ? 0 : 1);
  Expr r = minus_multiple(angle, quadrant.value, kHalfPiParts);
  Expr square = r * r;
  Expr sine = polynomial(kSin, square) * (square * r) + r;
  Expr cosine = polynomial(kCos, square) * square + 1;
  Expr sign = shift_left(quadrant.bits, 30);
  Expr near = flip_sign(select(shift_left(quadrant.bits, 31) < 0, cosine, sine),
                        is_sine ? binary(Op::Xor, sign, to_bits(call[0])) : sign);
  Expr far = single(kLargestAngle) < angle;
  return select(far, if_then_else(any_lane(far), call, angle), near);
}

Expr expand(const Expr& node) {
  static const std::map<std::string_view, Expr (*)(const Expr&)> kExpansions = {
      {"exp", expand_exp},     {"exp2", expand_exp2}, {"expm1", expand_expm1},
      {"log", expand_log},     {"log2", expand_log2}, {"log10", expand_log10},
      {"log1p", expand_log1p}, {"tanh", expand_tanh}, {"erf", expand_erf}};
  if (!node.is(Op::Math) || node->dtype != DType::Float32) return node;
  if (node->text == "sin" || node->text == "cos") return expand_sin_or_cos(node);
  auto found = kExpansions.find(node->text);
  return found != kExpansions.end() ? found->second(node[0]) : node;
}

void expand_calls(Body& body, Expr (*rule)(const Expr&)) {
  for_each_stmt(body, [&](Stmt& stmt) {
    for (Expr* expr : own_exprs(stmt)) {
      int calls = 0;
      visit(*expr, [&](const Expr& node) { calls += node.is(Op::Math) ? 1 : 0; });
      if (calls > 0 && calls <= kMostCalls) *expr = rewrite(*expr, rule);
    }
  });
}

}  // namespace

void expand_vector_math(Body& body) { expand_calls(body, expand); }

void expand_erf_calls(Body& body) {
  expand_calls(body, [](const Expr& node) { return node.is(Op::Math) && node->text == "erf" ? expand(node) : node; });
}

}  // namespace weft::kernels
