// Cuts each block into regions, and writes the plans among which the VM will choose.
#pragma once

#include <unordered_set>

#include "passes/progress.h"
#include "passes/schedule/schedule.h"
#include "vm/base/plan_price.h"

namespace weft::passes {

/// A tensor that a region reads or makes. A view is the same value as what it views.
struct Value {
  ir::Buffer buffer;
  ir::Expr bytes;
  /// Of vm::ValueTrait.
  uint8_t traits = 0;
  /// The job that makes it.
  std::optional<uint32_t> maker;
  /// See Use::callee.
  std::string_view callee;

  bool is(vm::ValueTrait trait) const { return (traits & trait) != 0; }
};

struct CountedLaunch {
  const Step* step = nullptr;
  ir::Expr repeats;
  /// The first of its schedule, or of one of the schedule's variants.
  bool is_first = false;
};

/// A kernel node, scheduled for each device that can run it.
struct Job {
  const ir::Node* node = nullptr;
  /// Among the region's values.
  std::vector<uint32_t> reads;
  std::vector<uint32_t> makes;
  vm::OnEachDevice<std::unique_ptr<Schedule>> schedules;
  vm::OnEachDevice<std::vector<CountedLaunch>> launches;
  /// The node's own, if that device has a schedule.
  std::optional<DeviceKind> pin;
};

/// Memory in a device's arena, live from one step of its plan to another.
struct Temporary {
  ir::Buffer buffer;
  DeviceKind device = DeviceKind::Cpu;
  uint32_t first_step = 0;
  uint32_t last_step = 0;
};

struct Plan {
  /// Every job, in an order that keeps both devices busy. One that is cheaper to repeat than to copy comes twice.
  std::vector<vm::PlacedJob> steps;
  /// Filled in by plan_memory, in order of first use.
  std::vector<Temporary> temporaries;
  /// Filled in by plan_memory: storage that is made on one device and read on the other, with its last step.
  std::unordered_map<ir::Buffer, uint32_t> crossing;
};

/// Straight-line kernels whose sizes are known on entry.
struct Region {
  /// Kernels, and views of what they make.
  std::vector<const ir::Node*> nodes;
  std::vector<Job> jobs;
  /// Its inputs, then its constants, then what it makes.
  std::vector<Value> values;
  size_t input_count = 0;
  /// For each tensor that its nodes read or make.
  std::unordered_map<ir::Buffer, uint32_t> value_of;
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

/// It points into the module, which must not change.
struct Placed {
  /// Each by its first node.
  std::unordered_map<const ir::Node*, Region> regions;
  /// For a view made outside any region, the tensor that regions read in its place, so that it is copied only once.
  std::unordered_map<const ir::GraphFunction*, ir::BufferMap> viewed;
};

/// Moves ahead of each region the nodes that need none of its kernels, so that a region's nodes are consecutive.
Placed place(ir::Module& module, const Targets& targets, Progress& progress = Progress::none());

/// Makes bundles of the kernels that a GPU can run as one: the three of attention, and products of one tensor.
void bundle_kernels(ir::Block& block);

/// Lets each element-wise kernel write over inputs that die with it, by making them the node's `inputs` as a Nest's
/// are. It is the last change to the graph, since any other could give those tensors new readers.
void write_in_place(ir::Block& block);

/// Adds the plans for one device, as far as there are schedules, and the minimum cuts that win at some sizes.
void find_plans(Region& region);
bool breaks_pins(const Region& region, const Plan& plan);
/// The region's work with each size variable at `size_of` it. It points into `region`.
vm::PricedRegion estimate_work(const Region& region, const std::function<double(const ir::Expr&)>& size_of);

/// Decides which tensors share memory, and when each of those that stay inside the region is live.
void plan_memory(Region& region);

/// About the most that the function's kernels keep alive at once. It is exact only for sizes at which the same step is
/// the fullest, and leaves out the functions that it calls.
ir::Expr working_bytes(const ir::GraphFunction& function, const Placed& placed);

ir::Expr size_bytes(const ir::Buffer& buffer);

}  // namespace weft::passes
