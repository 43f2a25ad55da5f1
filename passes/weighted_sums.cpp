#include "passes/weighted_sums.h"

#include <algorithm>

#include "ir/halves.h"
#include "ir/simplify.h"
#include "ir/speculation.h"
#include "vm/base/shape.h"

namespace weft::passes {

using namespace ir;

namespace {

// Smaller weights do not fill a tile of registers.
constexpr int64_t kFewestWeightColumns = 8;
constexpr int64_t kFewestWeightsInColumn = 4;

// Null unless there is exactly one.
Expr only_load(const Expr& value) {
  Exprs loads;
  visit(value, [&](const Expr& part) {
    if (part.is(Op::Load)) add_once(loads, part);
  });
  return loads.size() == 1 && !value->checks && !may_divide_by_zero(value) ? loads[0] : Expr();
}

bool stays_inside(const Expr& value, Facts& facts) {
  bool inside = true;
  rewrite(value, facts, [&](const Expr& part) {
    for (size_t i = 0; part.is(Op::Load) && i < part->operands.size(); ++i)
      inside &= facts.proves((0 <= part[i]) & (part[i] < part->buffer->shape[i]));
    return part;
  });
  return inside;
}

// Halves stay halves, which is what the tensor cores take.
Expr stored_form(const Expr& input) {
  Expr half = as_exact_half(input);
  return half ? half : input;
}

void read_from_copy(WeightedSum& sum, const Node& reader, Stage copy, Exprs indices) {
  Buffer tensor = make_buffer(only_load(sum.input)->buffer->name, copy.values[0]->dtype, extents_of(copy.axes));
  sum.copy = Node{std::move(copy), reader.name + " input", reader.location, {}, {tensor}, reader.pin};
  sum.plain_input = load(tensor, std::move(indices));
}

// A copy with an element for each index that the input's load can have, its padding included.
bool copy_with_padding(WeightedSum& sum, const Node& reader, const Axes& axes) {
  const Facts facts(axes);
  const Expr access = only_load(sum.input);
  Stage copy;
  Exprs indices;
  ExprMap<Expr> solved;
  for (const Expr& index : access->operands) {
    std::optional<Polynomial> low = facts.bound(Polynomial::of(index), false);
    std::optional<Polynomial> high = facts.bound(Polynomial::of(index), true);
    if (!low || !high) return false;
    copy.axes.push_back(make_axis("i", simplify(maximum((*high - *low + 1).expr(), 0))));
    indices.push_back(simplify(index - low->expr()));
    for (const Axis& axis : axes) {
      if (solved.contains(axis.var) || Polynomial::of(index).slope(axis.var) != Polynomial(1)) continue;
      solved[axis.var] = copy.axes.back().var + axis.var - indices.back();
      break;
    }
  }
  Facts inside(copy.axes);
  copy.values = {simplify(substitute(stored_form(sum.input), solved), inside)};
  if (std::ranges::any_of(axes, [&](const Axis& axis) { return uses(copy.values[0], axis.var); }) ||
      !stays_inside(copy.values[0], inside))
    return false;
  read_from_copy(sum, reader, std::move(copy), std::move(indices));
  return true;
}

// A copy with an element for each use. One that is mostly padding, as a transposed convolution's is, would not pay.
bool copy_in_order(WeightedSum& sum, const Node& reader, const Axes& all_axes) {
  Axes axes = all_axes;
  std::erase_if(axes, [&](const Axis& axis) { return !uses(sum.input, axis.var); });
  if (any_node(sum.input, [](const Expr& part) { return part.is(Op::IfThenElse); })) return false;
  Stage copy;
  ExprMap<Expr> own;
  for (const Axis& axis : axes) own[axis.var] = copy.axes.emplace_back(make_axis("i", axis.extent)).var;
  copy.values = {substitute(stored_form(sum.input), own)};
  read_from_copy(sum, reader, std::move(copy), vars_of(axes));
  return true;
}

// Not if it repeats each element for every place in a window, or is mostly padding.
bool is_worth_copying(const Buffer& source, const Buffer& copy) {
  constexpr int64_t kTypicalSize = 32;
  constexpr double kMostGrowth = 4;
  constexpr double kFewElements = 1 << 18;
  auto elements = [&](const Buffer& tensor) {
    double count = 1;
    for (const Expr& extent : tensor->shape) {
      Expr typical = rewrite(
          extent, [&](const Expr& part) { return part.is(Op::Var) ? integer(part->dtype, kTypicalSize) : part; });
      count *= static_cast<double>(std::max<int64_t>(typical.as_int().value_or(kTypicalSize), 1));
    }
    return count;
  };
  return elements(copy) <= std::max(kMostGrowth * elements(source), kFewElements);
}

bool make_input_plain(WeightedSum& sum, const Node& reader) {
  Axes axes = reader.as<Stage>()->axes;
  append(axes, reader.as<Stage>()->reduction);
  const Expr access = only_load(sum.input);
  if (!access) return false;
  bool is_even = has_even_steps(access, axes);
  if (is_even && stored_form(sum.input) == access) {
    sum.plain_input = access;
    return true;
  }
  return (is_even ? copy_with_padding : copy_in_order)(sum, reader, axes) &&
         is_worth_copying(access->buffer, sum.plain_input->buffer);
}

bool find_column(WeightedSum& sum, const Stage& stage) {
  const Exprs& indices = sum.weights->operands;
  // Panels add an axis.
  if (indices.size() >= kMaxRank) return false;
  for (sum.column = stage.axes.size(); sum.column-- > 0;) {
    const Axis& axis = stage.axes[sum.column];
    sum.dimension = std::ranges::find(indices, axis.var) - indices.begin();
    if (sum.dimension == indices.size() || axis.extent != sum.weights->buffer->shape[sum.dimension] ||
        axis.extent.as_int() < kFewestWeightColumns ||
        std::ranges::count_if(indices, [&](const Expr& index) { return uses(index, axis.var); }) > 1)
      continue;
    sum.shares_input = !uses(sum.input, axis.var);
    return true;
  }
  return false;
}

}  // namespace

std::optional<WeightedSum> weighted_sum(const Node& node, const MovableTensors& tensors) {
  const auto* stage = node.as<Stage>();
  const Expr term = stage != nullptr ? product_term(*stage) : Expr();
  if (!term || product(extents_of(stage->reduction)).as_int() < kFewestWeightsInColumn) return std::nullopt;
  Axes axes = stage->axes;
  append(axes, stage->reduction);
  for (size_t side : {1, 0}) {
    WeightedSum sum{.weights = only_load(term[side]), .input = term[1 - side]};
    if (sum.weights && tensors.is_constant(sum.weights->buffer) && tensors.may_move(sum.weights->buffer) &&
        has_even_steps(sum.weights, axes) && find_column(sum, *stage) &&
        (!sum.shares_input || make_input_plain(sum, node)))
      return sum;
  }
  return std::nullopt;
}

Expr product_term(const Stage& stage, bool may_be_guarded) {
  const Expr& step = stage.values[0];
  bool adds = stage.accumulators.size() == 1 && step.is(Op::Add) && step[0] == stage.accumulators[0];
  if (!adds || uses(step[1], step[0])) return {};
  const Expr& term = may_be_guarded && step[1].is(Op::IfThenElse) ? step[1][1] : step[1];
  return term.is(Op::Mul) ? term : Expr();
}

}  // namespace weft::passes
