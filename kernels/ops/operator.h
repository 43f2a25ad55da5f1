// An operator is defined once, here in kernels/ops: its Python signature, and a function that checks its arguments and
// builds the nodes that compute it. Its result's type, its fusion and its code for both devices all follow from those.
#pragma once

#include <map>

#include "ir/graph.h"

namespace weft::ops {

using ir::Buffer;
using ir::Expr;
using ir::Exprs;

/// The value at a point, given that point's indices.
using Formula = std::function<Expr(const Exprs& at)>;

/// What one point of a reduction's axes adds to the value at `at`.
using Term = std::function<Expr(const Exprs& at, const Exprs& over)>;
using FoldStep = std::function<Exprs(const Exprs& at, const Exprs& over, const Exprs& accumulators)>;

/// One call of an operator: its arguments by name, and the nodes built so far. Errors name the argument.
class OpCall {
 public:
  /// The tensors that it makes are called `result_name`.
  OpCall(const ir::Source& source, ir::Node& node, std::string result_name)
      : source_(source), node_(node), result_name_(std::move(result_name)) {}

  const ir::Argument& argument(std::string_view name) const;
  /// False for None.
  bool has(std::string_view name) const { return argument(name).as<std::monostate>() == nullptr; }
  /// With a known dtype and rank.
  Buffer tensor(std::string_view name) const;
  std::vector<Buffer> tensors(std::string_view name) const;
  bool flag(std::string_view name) const { return integer(name) != 0; }
  int64_t integer(std::string_view name) const;
  /// A lone integer counts as a list of one.
  std::vector<int64_t> integers(std::string_view name) const;
  std::string text(std::string_view name) const;
  /// `fallback` stands in for None and "void".
  DType dtype(std::string_view name, std::optional<DType> fallback = {}) const;
  /// A shape, or a list of sizes, which may be symbolic.
  Exprs sizes(std::string_view name) const;
  /// A number, a size or a tensor of one element, as `dtype`.
  Expr scalar(std::string_view name, DType dtype) const;
  /// A list of those; a lone one counts as a list of one.
  Exprs scalars(std::string_view name, DType dtype) const;
  /// From 0 to `rank` - 1; a negative one counts from the end.
  size_t axis(std::string_view name, size_t rank) const;
  /// Each at most once; None is all of them.
  std::vector<size_t> axes(std::string_view name, size_t rank) const;

  /// Adds an element-wise stage, whose dtype is that of its formula.
  Buffer compute(const Exprs& shape, const Formula& formula);
  /// Adds a stage that folds over `extents` at each point of `shape`, and returns one tensor for each accumulator.
  /// `step` gives their next values. An accumulator must not be of a half type.
  std::vector<Buffer> fold(const Exprs& shape, const Exprs& extents, const Exprs& initial, const FoldStep& step);
  /// A fold of one value with Add, Mul, Min or Max. Halves are accumulated in float32, and the result stays so.
  Buffer reduce(ir::Op combiner, const Exprs& shape, const Exprs& extents, const Term& term);
  /// `tensor` itself if it has that dtype already.
  Buffer convert(const Buffer& tensor, DType dtype);
  /// Adds any node, under the operator's name and place.
  void add(ir::Node node);

  /// Fails now if `condition` on sizes is false, or else at run time if it might be. In `what`, {0} and {1} stand for
  /// the two sizes.
  void require(const Expr& condition, const std::string& what, const Expr& first = 0, const Expr& second = 0);
  /// Requires two extents to be equal, and returns the simpler.
  Expr same_extent(const Expr& a, const Expr& b, std::string_view what);
  /// By NumPy's rule. A symbolic extent is never taken to be 1.
  Exprs broadcast_shape(const std::vector<Buffer>& tensors);

 private:
  [[noreturn]] void mistyped(std::string_view name, std::string_view expected) const;
  Buffer as_tensor(std::string_view name, const ir::Argument& value) const;
  Expr as_size(std::string_view name, const ir::Argument& value) const;
  Expr as_scalar(std::string_view name, const ir::Argument& value, DType dtype) const;

  const ir::Source& source_;
  ir::Node& node_;
  std::string result_name_;
};

/// An axis for each extent, named by `prefix` and its number.
ir::Axes make_axes(std::string_view prefix, const Exprs& extents);
/// The element of `tensor` that broadcasting puts at `at`.
Expr broadcast_load(const Buffer& tensor, const Exprs& at);

/// One tensor, or a tuple of them.
struct Results {
  Results(Buffer tensor) : tensors{std::move(tensor)} {}  // NOLINT(google-explicit-constructor)
  Results(std::vector<Buffer> tuple)
      : tensors(std::move(tuple)), is_tuple(true) {}  // NOLINT(google-explicit-constructor)

  std::vector<Buffer> tensors;
  bool is_tuple = false;
};

struct OperatorDefinition {
  std::string family;
  /// As in Python: "x, axis=None, keepdims=False".
  std::string signature;
  std::function<Results(OpCall&)> define;
  /// The same parameters in the order that older releases print them, if calls in that order do not fit `signature`.
  std::string printed_signature;
};

/// By name, without the leading "R.".
using OperatorTable = std::map<std::string, OperatorDefinition, std::less<>>;
const OperatorTable& operators();

/// Where one file's operators are entered.
struct Family {
  OperatorTable& table;
  std::string name;

  void add(const std::string& op, std::string signature, std::function<Results(OpCall&)> define) const {
    table[op] = {name, std::move(signature), std::move(define)};
  }
};

}  // namespace weft::ops
