// float32 maths functions as plain arithmetic, which runs on all of a vector's lanes at once.
#pragma once

#include "ir/stmt.h"

namespace weft::kernels {

/// Expands exp, exp2, expm1, log, log2, log10, log1p, tanh, erf, sin and cos of float32. Scalars get the same
/// expansion, so a result does not depend on its place in an array. docs/numerics.md states the errors, which hold
/// whether or not multiplies and adds are fused. sin and cos of large arguments are left to the C library.
void expand_vector_math(ir::Body& body);

/// Expands erf alone. On a GPU too, that takes half the time of the library's.
void expand_erf_calls(ir::Body& body);

}  // namespace weft::kernels
