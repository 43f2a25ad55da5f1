// Offsets depend on sizes, so the VM works them out from the live ranges found here.
#include <unordered_set>

#include "passes/place.h"

namespace weft::passes {

using namespace ir;

void plan_memory(Region& region) {
  for (const Node* node : region.nodes) {
    // A view shares its input's memory, and a nest writes over its inputs.
    for (size_t i = 0; i < node->inputs.size(); ++i) {
      if (node->inputs[i]) region.storage[node->outputs[i]] = Buffer(region.storage_of(node->inputs[i]));
    }
  }
  std::unordered_set<Buffer> escaping;
  for (const Buffer& output : region.outputs) escaping.insert(region.storage_of(output));

  for (Plan& plan : region.plans) {
    std::unordered_map<Buffer, size_t> position;
    for (uint32_t step = 0; step < region.kernels.size(); ++step) {
      std::vector<Buffer> made = region.kernels[step]->outputs;
      append(made, plan.schedules[step].workspace);
      for (const Buffer& buffer : made) {
        if (region.storage.contains(buffer) || escaping.contains(buffer)) continue;
        position[buffer] = plan.temporaries.size();
        plan.temporaries.push_back({buffer, step, step});
      }
      for (const Buffer& input : tensors_read(*region.kernels[step])) {
        if (auto found = position.find(region.storage_of(input)); found != position.end())
          plan.temporaries[found->second].last_step = step;
      }
    }
  }
}

}  // namespace weft::passes
