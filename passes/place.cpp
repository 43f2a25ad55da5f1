#include "passes/place.h"

#include <algorithm>

#include "ir/simplify.h"
#include "passes/schedule/cost.h"
#include "passes/schedule/least_work.h"
#include "passes/small_arguments.h"
#include "passes/value_traits.h"

namespace weft::passes {

using namespace ir;

namespace {

// Each may add five words to a kernel's arguments.
constexpr size_t kMostTensorsBesideSmallOnes = 48;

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

void find_outputs(Region& region, std::unordered_map<Buffer, int>& readers) {
  std::unordered_map<Buffer, int> readers_inside;
  for (const Node* node : region.nodes) {
    for (const Buffer& input : tensors_read(*node)) ++readers_inside[input];
  }
  for (const Node* node : region.nodes) {
    std::ranges::copy_if(node->outputs, std::back_inserter(region.outputs),
                         [&](const Buffer& output) { return readers[output] > readers_inside[output]; });
  }
}

// Each variant of a schedule is a loop of one turn or none, whose launches name its rule.
bool is_variant(const Step& step) {
  return step.rule.empty() && std::ranges::any_of(step.steps, [](const Step& inner) { return !inner.rule.empty(); });
}

void count_launches(const std::vector<Step>& steps, const Node& node, const Expr& repeats,
                    std::vector<CountedLaunch>& launches) {
  for (const Step& step : steps) {
    size_t first = launches.size();
    if (step.repeat) {
      const Expr& extent = step.repeat->extent;
      Expr turns = is_known(extent, sizes_known_to(node)) ? maximum(extent, 0) : kTypicalTurns;
      count_launches(step.steps, node, repeats * turns, launches);
    } else {
      launches.push_back({&step, repeats});
    }
    if (first < launches.size() && (first == 0 || is_variant(step))) launches[first].is_first = true;
  }
}

Job schedule_job(const Node& node, const Targets& targets) {
  Job job{&node};
  if (targets.cpu_level > 0)
    job.schedules[DeviceKind::Cpu] = std::make_unique<Schedule>(schedule_for_cpu(node, targets));
  try {
    if (targets.cuda) job.schedules[DeviceKind::Cuda] = std::make_unique<Schedule>(schedule_for_gpu(node));
  } catch (const LocatedError&) {
    // What the GPU cannot run still runs on the CPU.
    if (targets.cpu_level == 0 || node.pin == DeviceKind::Cuda) throw;
  }
  for (DeviceKind device : vm::kDeviceKinds) {
    if (!job.schedules[device]) continue;
    count_launches(job.schedules[device]->steps, node, 1, job.launches[device]);
    if (node.pin == device) job.pin = device;
  }
  return job;
}

void mark_arguments(Region& region) {
  for (Value& value : region.values) {
    if (is_small(value.buffer) && !value.is(vm::kConstant)) value.traits |= vm::kFitsArguments;
  }
  for (const Job& job : region.jobs) {
    for (const Buffer& input : tensors_read(*job.node)) {
      Value& value = region.values[region.value_of[input]];
      auto takes_it = [&](const CountedLaunch& launch) { return can_take_as_argument(launch.step->body, input); };
      if (value.is(vm::kFitsArguments) &&
          (job.reads.size() > kMostTensorsBesideSmallOnes || has(job.node->inputs, input) ||
           !std::ranges::all_of(job.launches[DeviceKind::Cuda], takes_it)))
        value.traits &= ~vm::kFitsArguments;
    }
  }
}

class Placer {
 public:
  Placer(Module& module, const Targets& targets, Progress& progress)
      : targets_(targets), progress_(progress), steering_(find_steering(module)) {
    for (GraphFunction& function : module.functions) {
      // A local function has tensors in common with the one around it, but gets them in other ways.
      viewed_ = &placed.viewed[&function];
      constants_.clear();
      for_each_block(function.body, [&](Block& block) { cut(block); });
      visit_with_later_uses(function, [&](const Node& node, const LaterUses& later) {
        if (auto first = first_nodes_.find(&node); first != first_nodes_.end())
          complete(placed.regions[first->second], later);
      });
    }
  }

  Placed placed;

 private:
  void cut(Block& block) {
    if (targets_.cuda) bundle_kernels(block);
    if (!targets_.plain_loops) write_in_place(block);
    std::unordered_map<Buffer, int> readers = count_readers(block);
    std::vector<std::pair<size_t, size_t>> spans = gather_regions(block);
    std::vector<bool> is_member(block.nodes.size());
    for (auto [first, end] : spans) {
      Region& region = placed.regions[&block.nodes[first]];
      first_nodes_[&block.nodes[end - 1]] = &block.nodes[first];
      for (size_t i = first; i < end; ++i) {
        is_member[i] = true;
        region.nodes.push_back(&block.nodes[i]);
        if (is_kernel(block.nodes[i])) region.jobs.push_back({&block.nodes[i]});
      }
      in_parallel(region.jobs.size(), progress_, "scheduling",
                  [&](size_t i) { region.jobs[i] = schedule_job(*region.jobs[i].node, targets_); });
      find_outputs(region, readers);
    }
    for (size_t i = 0; i < block.nodes.size(); ++i) {
      const Node& node = block.nodes[i];
      if (node.as<Constant>()) constants_.insert(node.outputs[0]);
      if (!is_member[i] && (node.as<View>() || node.as<Match>())) (*viewed_)[node.outputs[0]] = node.inputs[0];
    }
  }

  Buffer origin_of(const Buffer& buffer) {
    auto found = viewed_->find(buffer);
    return found == viewed_->end() ? buffer : found->second = origin_of(found->second);
  }

  void add_inputs(Region& region, bool constants) {
    std::unordered_set<Buffer> made;
    for (const Node* node : region.nodes) {
      for (const Buffer& input : tensors_read(*node)) {
        Buffer origin = origin_of(input);
        if (made.contains(input) || constants_.contains(origin) != constants) continue;
        auto [entry, added] = region.value_of.try_emplace(origin, region.values.size());
        if (added)
          region.values.push_back({origin, size_bytes(input), constants ? uint8_t{vm::kConstant} : uint8_t{0}});
        region.value_of.emplace(input, uint32_t{entry->second});
      }
      made.insert(node->outputs.begin(), node->outputs.end());
    }
  }

  void complete(Region& region, const LaterUses& later) {
    add_inputs(region, false);
    region.input_count = region.values.size();
    add_inputs(region, true);
    uint32_t next_job = 0;
    for (const Node* node : region.nodes) {
      if (!is_kernel(*node)) {
        region.value_of.emplace(node->outputs[0], uint32_t{region.value_of.at(node->inputs[0])});
        continue;
      }
      Job& job = region.jobs[next_job];
      for (const Buffer& input : tensors_read(*node)) add_once(job.reads, region.value_of.at(input));
      for (const Buffer& output : node->outputs) {
        job.makes.push_back(region.value_of[output] = region.values.size());
        region.values.push_back({output, size_bytes(output), 0, next_job});
      }
      ++next_job;
    }
    for (const auto& [buffer, index] : region.value_of) {
      Value& value = region.values[index];
      Use use = Use{value.traits, value.callee} |= later(buffer);
      value.traits = use.traits | (steering_.contains(buffer) ? vm::kSteers : 0);
      value.callee = use.callee;
    }
    mark_arguments(region);
    find_plans(region);
  }

  const Targets& targets_;
  Progress& progress_;
  std::unordered_set<Buffer> steering_;
  // Of the function being placed.
  BufferMap* viewed_ = nullptr;
  std::unordered_set<Buffer> constants_;
  /// By each region's last node.
  std::unordered_map<const Node*, const Node*> first_nodes_;
};

}  // namespace

Expr size_bytes(const Buffer& buffer) { return simplify(element_count(buffer) * bytes_of(buffer->dtype)); }

Placed place(Module& module, const Targets& targets, Progress& progress) {
  return std::move(Placer(module, targets, progress).placed);
}

}  // namespace weft::passes
