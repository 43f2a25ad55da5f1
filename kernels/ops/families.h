// One function for each file of operators.
#pragma once

#include "kernels/ops/operator.h"

namespace weft::ops {

void define_activations(const Family& family);
void define_attention(const Family& family);
void define_convolution(const Family& family);
void define_image(const Family& family);
void define_losses(const Family& family);
void define_normalization(const Family& family);
void define_pooling(const Family& family);
void define_elementwise(const Family& family);
void define_layout(const Family& family);
void define_linear_algebra(const Family& family);
void define_reductions(const Family& family);
void define_creation(const Family& family);
void define_quantization(const Family& family);
void define_layout_transform(const Family& family);
void define_indexing(const Family& family);
void define_search(const Family& family);

}  // namespace weft::ops
