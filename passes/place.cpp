#include "passes/place.h"

#include <algorithm>
#include <unordered_set>

namespace weft::passes {

using namespace ir;

namespace {

// Returns where each region starts and ends in the new order.
std::vector<std::pair<size_t, size_t>> gather_regions(Block& block) {
  std::vector<std::pair<size_t, size_t>> spans;
  std::vector<Node> ordered;
  std::vector<Node> members;
  std::unordered_set<Buffer> made;
  auto close_region = [&] {
    if (!members.empty()) spans.emplace_back(ordered.size(), ordered.size() + members.size());
    append(ordered, std::exchange(members, {}));
    made.clear();
  };
  for (Node& node : block.nodes) {
    if (!stays_in_region(node)) close_region();
    bool belongs = is_kernel(node) || (node.as<View>() && made.contains(node.inputs[0]));
    if (belongs) made.insert(node.outputs.begin(), node.outputs.end());
    (belongs ? members : ordered).push_back(std::move(node));
  }
  close_region();
  block.nodes = std::move(ordered);
  return spans;
}

void find_boundary(Region& region, std::unordered_map<Buffer, int>& readers) {
  std::unordered_set<Buffer> seen;
  std::unordered_map<Buffer, int> readers_inside;
  for (const Node* node : region.nodes) {
    for (const Buffer& input : tensors_read(*node)) {
      ++readers_inside[input];
      if (seen.insert(input).second) region.inputs.push_back(input);
    }
    seen.insert(node->outputs.begin(), node->outputs.end());
  }
  for (const Node* node : region.nodes) {
    std::ranges::copy_if(node->outputs, std::back_inserter(region.outputs),
                         [&](const Buffer& output) { return readers[output] > readers_inside[output]; });
  }
}

Plan write_plan(const Region& region, DeviceKind device, const Targets& targets) {
  Plan plan{device};
  for (const Node* kernel : region.kernels) {
    plan.schedules.push_back(device == DeviceKind::Cpu ? schedule_for_cpu(*kernel, targets)
                                                       : schedule_for_gpu(*kernel));
  }
  return plan;
}

void write_plans(Region& region, const Targets& targets) {
  if (targets.cpu_level > 0) region.plans.push_back(write_plan(region, DeviceKind::Cpu, targets));
  try {
    if (targets.cuda) region.plans.push_back(write_plan(region, DeviceKind::Cuda, targets));
  } catch (const LocatedError&) {
    // What the GPU cannot run still runs on the CPU.
    if (region.plans.empty()) throw;
  }
}

}  // namespace

Regions place(Module& module, const Targets& targets) {
  Regions regions;
  for_each_block(module, [&](Block& block) {
    std::unordered_map<Buffer, int> readers = count_readers(block);
    for (auto [first, end] : gather_regions(block)) {
      Region& region = regions[&block.nodes[first]];
      for (size_t i = first; i < end; ++i) {
        region.nodes.push_back(&block.nodes[i]);
        if (is_kernel(block.nodes[i])) region.kernels.push_back(&block.nodes[i]);
      }
      find_boundary(region, readers);
      write_plans(region, targets);
    }
  });
  return regions;
}

}  // namespace weft::passes
