#include "passes/movable_tensors.h"
#include "passes/passes.h"

namespace weft::passes {

using namespace ir;

void make_views(Module& module) {
  for_each_block(module, [](Block& block) {
    for (Node& node : block.nodes) {
      const auto* stage = node.as<Stage>();
      if (stage == nullptr || !stage->accumulators.empty() || !keeps_every_position(stage->values[0], stage->axes))
        continue;
      node.inputs = {stage->values[0]->buffer};
      node.kind = View{};
    }
  });
}

}  // namespace weft::passes
