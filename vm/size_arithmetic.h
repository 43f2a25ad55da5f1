// The instructions that make one size of two others.
#pragma once

#include <algorithm>

#include "vm/base/text.h"
#include "vm/bytecode/opcodes.h"

namespace weft::vm {

[[noreturn]] inline void fail_on_overflow(int64_t a, char operation, int64_t b) {
  fail("a size does not fit in 64 bits: {} {} {}", a, operation, b);
}

inline int64_t floor_divide(int64_t a, int64_t b) {
  if (b == 0) fail("a size is divided by zero: {} // 0", a);
  if (b == -1 && a == INT64_MIN) fail_on_overflow(a, '/', b);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

/// For the opcodes up to `Equal`.
[[gnu::always_inline]] inline int64_t combine_sizes(bytecode::Opcode opcode, int64_t a, int64_t b) {
  using enum bytecode::Opcode;
  int64_t value = 0;
  switch (opcode) {
    case Add:
      if (__builtin_add_overflow(a, b, &value)) fail_on_overflow(a, '+', b);
      return value;
    case Subtract:
      if (__builtin_sub_overflow(a, b, &value)) fail_on_overflow(a, '-', b);
      return value;
    case Multiply:
      if (__builtin_mul_overflow(a, b, &value)) fail_on_overflow(a, '*', b);
      return value;
    case FloorDivide: return floor_divide(a, b);
    case FloorModulo: return a - floor_divide(a, b) * b;
    case Minimum: return std::min(a, b);
    case Maximum: return std::max(a, b);
    case Less: return a < b ? 1 : 0;
    default: return a == b ? 1 : 0;
  }
}

}  // namespace weft::vm
