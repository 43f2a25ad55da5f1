#include "ir/simplify.h"
#include "passes/passes.h"

namespace weft::passes {

using namespace ir;

void simplify_kernels(Module& module) {
  for_each_block(module, [](Block& block) {
    for (Node& node : block.nodes) {
      if (auto* stage = node.as<Stage>()) simplify(*stage);
      if (auto* nest = node.as<Nest>()) {
        Facts facts;
        simplify(nest->body, facts);
      }
    }
  });
}

}  // namespace weft::passes
