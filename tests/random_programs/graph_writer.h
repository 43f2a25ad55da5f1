// Writes one random module. Each step takes a tensor of the graph, adds a few lines, and returns a new one.
#pragma once

#include <functional>

#include "tests/random_programs/random_program.h"

namespace weft::testing {

inline std::string shape_text(const Extents& shape, bool in_signature = false) {
  Texts sizes;
  for (const Extent& extent : shape)
    sizes.push_back(in_signature && !extent.is_constant() ? "\"" + extent.text + "\"" : extent.text);
  return python_tuple(sizes);
}

/// Whether a signature can spell it, without the shape of a later value.
inline bool is_nameable(const Extents& shape) { return shape_text(shape).find(".shape") == std::string::npos; }

class GraphWriter {
 public:
  explicit GraphWriter(uint64_t seed);
  RandomProgram write();

 private:
  // A long sort is slow to interpret, and one whose length is an intricate formula is slow to compile.
  static bool sorts_quickly(const Extents& shape) {
    return !shape.empty() && most_points(shape) <= 3000 && is_nameable(shape);
  }

  // In random_graph.cpp.
  int64_t any_size();
  Extent any_extent();
  Extents any_shape();
  Tensor any_tensor(DType dtype, const std::vector<int64_t>& shape);
  Term parameter(DType dtype, const Extents& shape);
  void line(const std::string& text);
  // Gives the value of an expression a name.
  Term named(Term term);
  static std::string scalar(DType dtype, int64_t value);
  std::string nested_list(DType dtype, std::span<const Extent> shape);
  // A new parameter or constant.
  Term source(DType dtype, const Extents& shape);
  Term any_value();
  // A tensor that broadcasts to `shape`.
  Term partner(DType dtype, Extents shape);
  Term within(const Term& x, double limit);
  Term as(DType dtype, Term x);
  Term kernel_call(Term x);
  Term branch(Term x);
  // A local function that calls itself a few times.
  Term loop(Term x);
  void step();

  // In random_operators.cpp. An operator that does not suit `x` returns it as it is.
  Term unary(Term x);
  // The result has the type of `x`.
  Term binary(Term x);
  Term choice(Term x);
  Term conversion(Term x);
  Term transposition(Term x);
  // Takes the extents apart into factors, and deals those out again.
  Term reshape(Term x);
  Term broadcast(Term x);
  // Sets an extent that is awkward to spell, from its value in each run.
  static void resize(Term& x, size_t axis, const std::function<int64_t(int64_t)>& size);
  Term slice(Term x);
  Term concatenation(Term x);
  Term reduction(Term x);
  Term matmul(Term x);
  Term scan(Term x);
  Term sort(Term x);
  // Indices that are in range on an axis of `extent`, though nothing says so.
  Term positions(const Extents& shape, const Extent& extent);
  Term gather(Term x);
  Term scatter(Term x);
  Term rearrangement(Term x);
  Term padding(Term x);
  // A convolution or a pooling.
  Term window(Term x);
  // Nothing may build on this result, since it is rounded.
  Term rounded_result(Term x);
  Term random_operator(Term x);

  Random random_;
  int64_t most_points_;
  bool has_non_finite_;
  Extents symbols_;
  Extents bound_symbols_;
  std::vector<Term> values_;
  RandomProgram program_;
  Texts parameters_;
  std::string kernels_;
  std::string body_;
  size_t depth_ = 2;
  int names_ = 0;
};

}  // namespace weft::testing
