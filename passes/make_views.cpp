#include "ir/simplify.h"
#include "passes/passes.h"

namespace weft::passes {

using namespace ir;

namespace {

bool keeps_every_position(const Stage& stage) {
  const Expr& value = stage.values[0];
  if (!stage.accumulators.empty() || !value.is(Op::Load) || value->checks) return false;
  Exprs shape = extents_of(stage.axes);
  Facts facts(stage.axes);
  Expr moved = flatten_index(value->operands, value->buffer->shape) - flatten_index(vars_of(stage.axes), shape);
  return provably_equal(product(shape), element_count(value->buffer)) && simplify(moved, facts).is(0);
}

}  // namespace

void make_views(Module& module) {
  for_each_block(module, [](Block& block) {
    for (Node& node : block.nodes) {
      if (!node.as<Stage>() || !keeps_every_position(*node.as<Stage>())) continue;
      node.inputs = {node.as<Stage>()->values[0]->buffer};
      node.kind = View{};
    }
  });
}

}  // namespace weft::passes
