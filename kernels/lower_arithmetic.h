// The numeric rules, spelt out once for both emitters in operations that the hardware does alike everywhere.
#pragma once

#include "ir/stmt.h"

namespace weft::kernels {

/// Afterwards there is no FloorDiv, FloorMod, Min, Max, or integer Neg, Abs or pow. No shift is oversized and no
/// division overflows. A cast never makes a bool, meets a float out of range only in an arm that is not selected, and
/// involves a half only between float16 and float32.
void lower_arithmetic(ir::Body& body);

/// The bits that store a constant.
uint64_t stored_bits(const ir::Expr& constant);

}  // namespace weft::kernels
