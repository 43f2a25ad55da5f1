#include "compiler/source_lines.h"

namespace weft::compiler {

using namespace ir;

namespace {

void mark(std::vector<Node>& nodes) {
  for (Node& node : nodes) {
    if (auto* call = node.as<Operator>()) mark(call->definition);
    auto* stage = node.as<Stage>();
    if (stage == nullptr) continue;
    for (Expr& value : stage->values) {
      // A variable is known by its address, so it cannot be copied.
      if (value->operands.empty() || value->location.line > 0) continue;
      ExprNode marked = *value.get();
      marked.location = node.location;
      value = Expr(std::move(marked));
    }
  }
}

}  // namespace

void mark_source_lines(Module& module) {
  for_each_block(module, [](Block& block) { mark(block.nodes); });
}

}  // namespace weft::compiler
