#include "passes/schedule/schedule.h"

#include <algorithm>

#include "ir/simplify.h"
#include "ir/stage_loops.h"
#include "passes/schedule/cost.h"
#include "passes/schedule/flat_loops.h"
#include "passes/schedule/gpu_attention.h"
#include "passes/schedule/last_rules.h"
#include "passes/schedule/narrow_indices.h"
#include "passes/schedule/row_forms.h"
#include "passes/schedule/rules.h"
#include "passes/schedule/side_by_side.h"

namespace weft::passes {

using namespace ir;

namespace {

using Rule = Offers (*)(const Problem&);

// In the order in which they are tried.
constexpr std::array kCpuRules = {cpu_packed_product, cpu_contraction, cpu_rows, cpu_transpose};
constexpr std::array kGpuRules = {gpu_tensor_cores, gpu_contraction, gpu_lone_row, gpu_rows, gpu_transpose};

bool reduces(const Node& node) {
  return std::ranges::any_of(stages_of(node), [](const Node& member) {
    const Axes& axes = member.as<Stage>()->reduction;
    return std::ranges::any_of(axes, [](const Axis& axis) { return !axis.extent.is(1); });
  });
}

// The other rules may compute a point twice, which goes wrong once its input has been written over.
bool takes_last_rule(const Node& node) { return node.as<Nest>() || !node.inputs.empty(); }

// Each variant becomes a loop of one turn or none, so the VM chooses among them.
Schedule combined(Offers variants) {
  if (variants.size() == 1) return std::move(variants[0].schedule);
  Schedule all;
  std::vector<std::string> rules;
  Expr untaken = boolean(true);
  for (Offer& variant : variants) {
    Axis chosen = make_axis("chosen", select(untaken & variant.condition, 1, 0));
    // The workspace of a variant that is not meant for these sizes could be larger than the memory.
    BufferMap only_if_chosen;
    for (const Buffer& buffer : variant.schedule.workspace) {
      Exprs shape = buffer->shape;
      if (!shape.empty()) shape[0] = shape[0] * chosen.extent;
      all.workspace.push_back(only_if_chosen[buffer] = make_buffer(buffer->name, buffer->dtype, std::move(shape)));
    }
    std::function<void(std::vector<Step>&)> adopt = [&](std::vector<Step>& steps) {
      for (Step& step : steps) {
        if (step.rule.empty()) step.rule = variant.schedule.rule;
        if (!only_if_chosen.empty()) replace_buffers(step.body, only_if_chosen);
        narrow_indices(step.body, variant.condition);
        adopt(step.steps);
      }
    };
    adopt(variant.schedule.steps);
    all.steps.push_back({{}, {}, chosen, std::move(variant.schedule.steps)});
    add_once(rules, variant.schedule.rule);
    untaken = untaken & ~variant.condition;
  }
  all.rule = join(rules, ", or ");
  return all;
}

Schedule schedule_stages(const Node& node, std::span<const Rule> rules, int vector_bytes,
                         const std::function<Schedule()>& last_rule) {
  Problem problem{node, flat_rows_of(node), sizes_known_to(node), vector_bytes};
  bool sized = has_known_extents(node, problem.known);
  Offers variants;
  for (Rule rule : sized ? rules : std::span<const Rule>()) {
    for (Offer& offer : rule(problem)) {
      offer.condition = simplify(offer.condition);
      problem.taken.push_back(offer.condition);
      if (!offer.condition.is(0)) variants.push_back(std::move(offer));
      if (!variants.empty() && variants.back().condition.is(1)) return combined(std::move(variants));
    }
  }
  variants.push_back({boolean(true), last_rule()});
  if (reduces(node) && !problem.rows) {
    variants.back().schedule.fallback_reason =
        sized ? "its reduction is not a sum, product, minimum, maximum or bitwise one, so it keeps its order"
              : "the length of one of its loops depends on data";
  }
  return combined(std::move(variants));
}

// What one part of a bundle makes for another is workspace.
Schedule part_by_part(const Node& bundle, const std::function<Schedule(const Node&)>& schedule_part) {
  Schedule all;
  std::vector<std::string> rules;
  bool are_independent = true;
  for (const Node& part : parts_of(bundle)) {
    Schedule own = schedule_part(part);
    for (Step& step : own.steps) {
      if (!step.repeat) step.rule = own.rule;
    }
    if (are_independent) {
      all.steps = side_by_side(std::move(all.steps), std::move(own.steps));
    } else {
      append(all.steps, std::move(own.steps));
    }
    append(all.workspace, std::move(own.workspace));
    add_once(rules, own.rule);
    for (const Buffer& output : part.outputs) {
      if (has(bundle.outputs, output)) continue;
      all.workspace.push_back(output);
      are_independent = false;
    }
  }
  all.rule = join(rules, "; then ");
  return all;
}

Schedule schedule_bundle_for_gpu(const Node& bundle) {
  Offers variants = gpu_attention(bundle);
  if (variants.empty() || !variants.back().condition.is(1))
    variants.push_back({boolean(true), part_by_part(bundle, schedule_for_gpu)});
  return combined(std::move(variants));
}

void count_blocks(std::vector<Step>& steps, const Exprs& known) {
  for (Step& step : steps) {
    step.cost.tasks = count_tasks(step.body, known);
    count_blocks(step.steps, known);
  }
}

}  // namespace

Schedule schedule_for_cpu(const Node& node, const Targets& targets) {
  if (targets.plain_loops) {
    Body body = loops_of(node);
    make_serial(body);
    Facts facts;
    flatten_accesses(body, facts);
    return {"plain loops", {{std::move(body)}}, {}};
  }
  if (!parts_of(node).empty())
    return part_by_part(node, [&](const Node& part) { return schedule_for_cpu(part, targets); });
  auto last_rule = [&] { return cpu_default(node, targets); };
  int vector_bytes = vector_bytes_at(targets.cpu_level);
  return takes_last_rule(node) || targets.last_rule_only ? last_rule()
                                                         : schedule_stages(node, kCpuRules, vector_bytes, last_rule);
}

Schedule schedule_for_gpu(const Node& node) {
  auto last_rule = [&] { return gpu_default(node); };
  Schedule schedule = !parts_of(node).empty() ? schedule_bundle_for_gpu(node)
                      : takes_last_rule(node) ? last_rule()
                                              : schedule_stages(node, kGpuRules, kOnGpu, last_rule);
  count_blocks(schedule.steps, sizes_known_to(node));
  return schedule;
}

}  // namespace weft::passes
