#include "passes/movable_tensors.h"

#include <algorithm>
#include <span>

#include "ir/simplify.h"

namespace weft::passes {

using namespace ir;

MovableTensors::MovableTensors(GraphFunction& function) {
  for_each_block(function.body, [&](Block& block) {
    fixed_.insert(block.results.begin(), block.results.end());
    for (const Node& node : block.nodes) {
      if (node.as<Constant>()) constants_.insert(node.outputs[0]);
      if (node.as<Stage>() || node.as<Branch>()) continue;
      for (const Buffer& input : tensors_read(node)) fixed_.insert(input);
    }
  });
}

bool is_innermost(const Axes& axes, size_t axis) {
  return std::ranges::all_of(std::span(axes).subspan(axis + 1), [](const Axis& later) { return later.extent.is(1); });
}

bool has_even_steps(const Expr& access, const Axes& axes) {
  return std::ranges::all_of(access->operands, [&](const Expr& index) {
    return std::ranges::all_of(axes, [&](const Axis& axis) {
      std::optional<Polynomial> slope = Polynomial::of(index).slope(axis.var);
      return slope && slope->as_int();
    });
  });
}

bool keeps_every_position(const Expr& value, const Axes& axes) {
  if (!value.is(Op::Load) || value->checks) return false;
  Exprs shape = extents_of(axes);
  Facts facts(axes);
  Expr moved = flatten_index(value->operands, value->buffer->shape) - flatten_index(vars_of(axes), shape);
  return provably_equal(product(shape), element_count(value->buffer)) && simplify(moved, facts).is(0);
}

Exprs loads_of(const Stage& stage) {
  Exprs loads;
  for (const Expr& value : stage.values) {
    visit(value, [&](const Expr& part) {
      if (part.is(Op::Load)) add_once(loads, part);
    });
  }
  return loads;
}

void rewrite_loads(Stage& stage, const std::function<Expr(const Expr&)>& rule) {
  auto on_loads = [&](const Expr& part) { return part.is(Op::Load) ? rule(part) : part; };
  for (Expr* expr : stage_exprs(stage)) *expr = rewrite(*expr, on_loads);
}

}  // namespace weft::passes
