// Facts about element types, and single elements read and written whatever their type.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <span>
#include <string>

#include "weft/tensor.h"

namespace weft {

constexpr int kDTypeCount = static_cast<int>(DType::Float64) + 1;

constexpr bool is_float(DType dtype) { return dtype >= DType::Float16; }
constexpr bool is_half(DType dtype) { return dtype == DType::Float16 || dtype == DType::BFloat16; }
constexpr bool is_signed(DType dtype) { return dtype >= DType::Int8 && dtype <= DType::Int64; }
constexpr bool is_unsigned(DType dtype) { return dtype >= DType::UInt8 && dtype <= DType::UInt64; }
constexpr bool is_integer(DType dtype) { return is_signed(dtype) || is_unsigned(dtype); }

constexpr int bytes_of(DType dtype) {
  constexpr std::array<int, kDTypeCount> kBytes = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8};
  return kBytes[static_cast<int>(dtype)];
}
constexpr int bits_of(DType dtype) { return 8 * bytes_of(dtype); }

/// The unsigned type of the same width.
constexpr DType unsigned_type(DType dtype) {
  return static_cast<DType>(static_cast<int>(DType::UInt8) + std::countr_zero(static_cast<unsigned>(bytes_of(dtype))));
}

/// One element in 64 bits: an integer extended by its signedness, or a float as a double that holds it exactly.
struct Scalar {
  int64_t bits = 0;

  static Scalar of_float(double value) { return {std::bit_cast<int64_t>(value)}; }
  double as_float() const { return std::bit_cast<double>(bits); }
  uint64_t as_unsigned() const { return static_cast<uint64_t>(bits); }
  bool operator==(const Scalar&) const = default;
};

/// Keeps the low bits of `value` that an integer type holds.
Scalar wrap_integer(DType dtype, uint64_t value);
/// The nearest value of a float type, ties to even.
Scalar round_float(DType dtype, double value);
/// Converts by the numeric rules: floats saturate to integers, NaN gives 0, and anything nonzero is true.
Scalar convert(Scalar value, DType from, DType to);

/// The lowest and highest finite values.
Scalar lowest_value(DType dtype);
Scalar highest_value(DType dtype);

Scalar read_element(DType dtype, const void* data, int64_t index);
void write_element(DType dtype, void* data, int64_t index, Scalar value);
/// As `write_element` would, but faster.
void round_to_halves(DType half, std::span<const float> values, uint16_t* into);

/// The shortest text that reads back as the same value.
std::string scalar_text(DType dtype, Scalar value);

}  // namespace weft
