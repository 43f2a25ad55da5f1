// One function for each file of operators.
#pragma once

#include "kernels/ops/operator.h"

namespace weft::ops {

void define_elementwise(const Family& family);
void define_layout(const Family& family);
void define_linear_algebra(const Family& family);
void define_reductions(const Family& family);

}  // namespace weft::ops
