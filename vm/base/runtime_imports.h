// The only symbols that CPU object code may import. The compiler checks against this list and the loader defines it.
// Released files rely on every entry, so it only grows.
#pragma once

// Each is imported under its own name for float64, and with an `f` appended for float32.
// clang-format off
#define WEFT_UNARY_MATH_IMPORTS(X)                                                                              \
  X(exp) X(exp2) X(exp10) X(expm1) X(log) X(log2) X(log10) X(log1p) X(sqrt) X(erf) X(sin) X(cos) X(tan) X(asin) \
  X(acos) X(atan) X(sinh) X(cosh) X(tanh) X(asinh) X(acosh) X(atanh) X(floor) X(ceil) X(trunc) X(roundeven)
// clang-format on
#define WEFT_BINARY_MATH_IMPORTS(X) X(pow) X(atan2) X(fmod) X(hypot) X(nextafter)

#define WEFT_OTHER_IMPORTS(X) X(memcpy) X(memmove) X(memset) X(sincos) X(sincosf) X(__extendhfsf2) X(__truncsfhf2)
