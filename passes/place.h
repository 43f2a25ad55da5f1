// Cuts each block into regions, and writes the plans among which the VM will choose.
#pragma once

#include "passes/schedule/schedule.h"

namespace weft::passes {

/// Memory in the arena, live from one kernel node of its region to another.
struct Temporary {
  ir::Buffer buffer;
  uint32_t first_step = 0;
  uint32_t last_step = 0;
};

struct Plan {
  DeviceKind device = DeviceKind::Cpu;
  /// One for each of the region's kernels.
  std::vector<Schedule> schedules;
  /// Filled in by plan_memory, in order of first use.
  std::vector<Temporary> temporaries;
};

/// Straight-line kernels whose sizes are known on entry.
struct Region {
  /// Kernels, and views of what they make.
  std::vector<const ir::Node*> nodes;
  std::vector<const ir::Node*> kernels;
  std::vector<ir::Buffer> inputs;
  /// What it makes that is needed after it.
  std::vector<ir::Buffer> outputs;
  std::vector<Plan> plans;
  /// Filled in by plan_memory: for a view or an updated tensor, the tensor that first had its memory.
  ir::BufferMap storage;

  const ir::Buffer& storage_of(const ir::Buffer& buffer) const {
    auto found = storage.find(buffer);
    return found != storage.end() ? found->second : buffer;
  }
};

/// Each region by its first node. It points into the module, which must not change.
using Regions = std::unordered_map<const ir::Node*, Region>;

/// Moves ahead of each region the nodes that need none of its kernels, so that a region's nodes are consecutive.
/// Each region gets an all-CPU and an all-GPU plan, as far as `targets` allow.
Regions place(ir::Module& module, const Targets& targets);

/// Decides which tensors share memory, and when each of those that stay inside the region is live.
void plan_memory(Region& region);

}  // namespace weft::passes
