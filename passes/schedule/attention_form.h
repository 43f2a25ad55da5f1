// Three kernels seen as attention: scores are a product, weights are any passes over each row of them, and the result
// is a product of the weights. Softmax, masks and scaling are only expressions to it.
#pragma once

#include "passes/schedule/contraction.h"

namespace weft::passes {

struct AttentionForm {
  /// Its rows are the queries, and its columns the keys.
  Contraction scoring;
  /// A row for each batch and query, whose points are the keys. Only the last pass stores, and only the weights.
  ir::RowProgram weighing;
  /// Its left factor is the weights.
  Contraction mixing;
  /// In terms of `scoring`'s axes and sum.
  ir::Expr score;
  /// The tensor that `weighing` loads the scores from.
  ir::Buffer scores;
  DType half = DType::Float16;
};

/// Empty unless all four factors are halves of one type, and each kernel reads the one before it in the order of
/// memory.
std::optional<AttentionForm> attention_form(const ir::Node& scoring, const ir::Node& weighing, const ir::Node& mixing);

}  // namespace weft::passes
