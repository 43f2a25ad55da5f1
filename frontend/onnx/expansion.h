// Limits on what a model grows to once its functions are read in place.
#pragma once

#include "frontend/onnx/model.h"

namespace weft::onnx {

constexpr int kDeepestNesting = 64;

void check_node_count(size_t count);

/// Refuses a model whose functions multiply past the limit, before any node is translated.
void check_expansion(const ModelProto& model);

}  // namespace weft::onnx
