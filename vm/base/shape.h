// Concrete shapes: their limits, their size and how they read in messages.
#pragma once

#include <string>

#include "vm/base/dtype.h"

namespace weft {

constexpr int kMaxRank = 16;
/// No tensor is larger, so sums of sizes cannot overflow.
constexpr int64_t kMaxTensorBytes = int64_t{1} << 48;

/// "float32[3, 4]".
std::string type_text(DType dtype, std::span<const int64_t> shape);

[[noreturn]] void fail_on_shape(DType dtype, std::span<const int64_t> shape);

/// Throws if an extent is negative or a limit is passed.
inline int64_t checked_size_bytes(DType dtype, std::span<const int64_t> shape) {
  int64_t bytes = bytes_of(dtype);
  bool bad = shape.size() > kMaxRank;
  for (int64_t extent : shape) bad |= extent < 0 || __builtin_mul_overflow(bytes, extent, &bytes);
  if (bad || bytes > kMaxTensorBytes) fail_on_shape(dtype, shape);
  return bytes;
}

/// The indices of the element at row-major position `offset`, as "[1, 2]".
std::string index_text(std::span<const int64_t> shape, int64_t offset);

/// A host tensor's elements in nested brackets, with the middle of long axes left out.
std::string elements_text(const Tensor& tensor);

}  // namespace weft
