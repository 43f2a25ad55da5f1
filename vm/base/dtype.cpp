#include "vm/base/dtype.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstring>

#include "vm/base/text.h"

namespace weft {
namespace {

struct HalfFormat {
  int mantissa_bits;
  int max_exponent;

  int min_exponent() const { return 1 - max_exponent; }
  uint16_t infinity() const { return static_cast<uint16_t>((2 * max_exponent + 1) << mantissa_bits); }
};

HalfFormat half_format(DType dtype) { return dtype == DType::Float16 ? HalfFormat{10, 15} : HalfFormat{7, 127}; }

double power_of_two(int exponent) { return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52); }

// Rounds once, straight from the double: going by way of float would round twice.
uint16_t encode_half(HalfFormat format, double value) {
  uint16_t sign = std::signbit(value) ? 0x8000 : 0;
  if (std::isnan(value)) return sign | format.infinity() | (1 << (format.mantissa_bits - 1));
  if (value == 0) return sign;
  int exponent = std::max(static_cast<int>(std::bit_cast<uint64_t>(value) >> 52 & 0x7ff) - 1023, format.min_exponent());
  if (exponent > format.max_exponent) return sign | format.infinity();
  // The sum's last bit is worth one step, so the addition does the rounding.
  double rounded = std::fabs(value) + power_of_two(52 + exponent - format.mantissa_bits);
  auto steps = static_cast<uint16_t>(std::bit_cast<uint64_t>(rounded));
  // The leading one of `steps` carries into the exponent field.
  return sign | (((exponent - format.min_exponent()) << format.mantissa_bits) + steps);
}

double decode_half(HalfFormat format, uint16_t bits) {
  int magnitude = bits & 0x7fff;
  int exponent_field = std::max(magnitude >> format.mantissa_bits, 1) - 1;
  double value = (magnitude - (exponent_field << format.mantissa_bits)) *
                 power_of_two(exponent_field + format.min_exponent() - format.mantissa_bits);
  if (magnitude >= format.infinity()) value = magnitude == format.infinity() ? HUGE_VAL : std::nan("");
  return (bits & 0x8000) != 0 ? -value : value;
}

Scalar saturate(double value, DType to) {
  if (std::isnan(value)) return {};
  if (value >= std::ldexp(1.0, bits_of(to) - (is_signed(to) ? 1 : 0))) return highest_value(to);
  if (value <= static_cast<double>(lowest_value(to).bits)) return lowest_value(to);
  return {is_signed(to) ? static_cast<int64_t>(value) : static_cast<int64_t>(static_cast<uint64_t>(value))};
}

template <class T>
T load(const void* data, int64_t index) {
  T value;
  std::memcpy(&value, static_cast<const char*>(data) + index * sizeof(T), sizeof(T));
  return value;
}

template <class T>
void store(void* data, int64_t index, T value) {
  std::memcpy(static_cast<char*>(data) + index * sizeof(T), &value, sizeof(T));
}

}  // namespace

Scalar wrap_integer(DType dtype, uint64_t value) {
  if (dtype == DType::Bool) return {static_cast<int64_t>(value & 1)};
  int spare = 64 - bits_of(dtype);
  value <<= spare;
  return {is_signed(dtype) ? static_cast<int64_t>(value) >> spare : static_cast<int64_t>(value >> spare)};
}

Scalar round_float(DType dtype, double value) {
  if (dtype == DType::Float32) return Scalar::of_float(static_cast<float>(value));
  if (is_half(dtype)) value = decode_half(half_format(dtype), encode_half(half_format(dtype), value));
  return Scalar::of_float(value);
}

Scalar convert(Scalar value, DType from, DType to) {
  if (is_float(from)) {
    if (to == DType::Bool) return {value.as_float() != 0 ? 1 : 0};
    return is_float(to) ? round_float(to, value.as_float()) : saturate(value.as_float(), to);
  }
  if (to == DType::Bool) return {value.bits != 0 ? 1 : 0};
  if (!is_float(to)) return wrap_integer(to, value.as_unsigned());
  bool wide_unsigned = from == DType::UInt64;
  if (to == DType::Float64) {
    return Scalar::of_float(wide_unsigned ? static_cast<double>(value.as_unsigned()) : static_cast<double>(value.bits));
  }
  // Integers reach the half types by way of float32, as they do in NumPy.
  return round_float(to, wide_unsigned ? static_cast<float>(value.as_unsigned()) : static_cast<float>(value.bits));
}

Scalar highest_value(DType dtype) {
  if (is_half(dtype)) return Scalar::of_float(decode_half(half_format(dtype), half_format(dtype).infinity() - 1));
  if (is_float(dtype)) return Scalar::of_float(dtype == DType::Float32 ? FLT_MAX : DBL_MAX);
  return is_signed(dtype) ? Scalar{INT64_MAX >> (64 - bits_of(dtype))} : wrap_integer(dtype, UINT64_MAX);
}

Scalar lowest_value(DType dtype) {
  if (is_float(dtype)) return Scalar::of_float(-highest_value(dtype).as_float());
  return {is_signed(dtype) ? -highest_value(dtype).bits - 1 : 0};
}

Scalar read_element(DType dtype, const void* data, int64_t index) {
  switch (dtype) {
    case DType::Bool: return {load<uint8_t>(data, index) != 0 ? 1 : 0};
    case DType::Int8: return {load<int8_t>(data, index)};
    case DType::Int16: return {load<int16_t>(data, index)};
    case DType::Int32: return {load<int32_t>(data, index)};
    case DType::UInt8: return {load<uint8_t>(data, index)};
    case DType::UInt16: return {load<uint16_t>(data, index)};
    case DType::UInt32: return {load<uint32_t>(data, index)};
    case DType::Float16:
    case DType::BFloat16: return Scalar::of_float(decode_half(half_format(dtype), load<uint16_t>(data, index)));
    case DType::Float32: return Scalar::of_float(load<float>(data, index));
    default: return {load<int64_t>(data, index)};
  }
}

void write_element(DType dtype, void* data, int64_t index, Scalar value) {
  if (is_half(dtype)) return store(data, index, encode_half(half_format(dtype), value.as_float()));
  if (dtype == DType::Float32) return store(data, index, static_cast<float>(value.as_float()));
  switch (bytes_of(dtype)) {
    case 1: return store(data, index, static_cast<uint8_t>(value.bits));
    case 2: return store(data, index, static_cast<uint16_t>(value.bits));
    case 4: return store(data, index, static_cast<uint32_t>(value.bits));
    default: return store(data, index, value.bits);
  }
}

void round_to_halves(DType half, std::span<const float> values, uint16_t* into) {
  const HalfFormat format = half_format(half);
  const int dropped = 23 - format.mantissa_bits;
  const auto rebias = static_cast<uint32_t>(127 - format.max_exponent) << 23;
  const auto normal_span = static_cast<uint32_t>(2 * format.max_exponent) << 23;
  for (float value : values) {
    const auto bits = std::bit_cast<uint32_t>(value);
    const uint32_t magnitude = (bits & 0x7fffffff) - rebias;
    // Among the half's normal numbers, ties go to even by one addition, which may carry as far as infinity.
    const uint32_t rounded = (magnitude + (1U << (dropped - 1)) - 1 + (magnitude >> dropped & 1)) >> dropped;
    const bool is_normal = magnitude - (1U << 23) < normal_span;
    *into++ = is_normal ? static_cast<uint16_t>((bits >> 16 & 0x8000) | rounded) : encode_half(format, value);
  }
}

std::string scalar_text(DType dtype, Scalar value) {
  if (dtype == DType::Bool) return value.bits != 0 ? "True" : "False";
  if (dtype == DType::UInt64) return std::to_string(value.as_unsigned());
  if (!is_float(dtype)) return std::to_string(value.bits);
  if (std::isnan(value.as_float())) return "nan";
  bool single = dtype != DType::Float64 && round_float(DType::Float32, value.as_float()) == value;
  std::string digits = single ? str("{}", static_cast<float>(value.as_float())) : str("{}", value.as_float());
  return digits.find_first_of(".en") == std::string::npos ? digits + ".0" : digits;
}

}  // namespace weft
