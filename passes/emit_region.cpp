#include "passes/emit_region.h"

#include <algorithm>
#include <set>

#include "ir/simplify.h"
#include "ir/stage_loops.h"
#include "passes/schedule/cost.h"
#include "passes/schedule/least_work.h"

namespace weft::passes {

using namespace ir;
using bytecode::ArgumentKind;
using bytecode::Opcode;

namespace {

Expr size_bytes(const Buffer& buffer) { return simplify(element_count(buffer) * bytes_of(buffer->dtype)); }

std::vector<int> source_lines(const Node& node) {
  std::set<int> lines = {node.location.line};
  if (const auto* group = node.as<Group>()) {
    for (const Node& stage : group->stages) lines.insert(stage.location.line);
  }
  visit(loops_of(node), [&](const Expr& part) { lines.insert(part->location.line); });
  return {lines.upper_bound(0), lines.end()};
}

// Each variant of a schedule is a loop of one turn or none, whose launches name its rule.
bool is_variant(const Step& step) {
  return step.rule.empty() && std::ranges::any_of(step.steps, [](const Step& inner) { return !inner.rule.empty(); });
}

class RegionEmitter {
 public:
  RegionEmitter(const Region& region, const RegionSurroundings& surroundings, Assembly& assembly,
                FunctionAssembler& code)
      : region_(region), around_(surroundings), assembly_(assembly), code_(code) {}

  std::unique_ptr<schema::RegionT> run(uint32_t index) {
    for (const Buffer& output : region_.outputs) {
      // Kernels see only addresses, so storage is allocated with the type under which it leaves, if that surely fits.
      const Buffer& storage = region_.storage_of(output);
      if (escaping_.try_emplace(storage, output).second && needs_view(output)) escaping_[storage] = storage;
      if (output == storage) escaping_[storage] = storage;
    }
    code_.emit(Opcode::EnterRegion, {{index}});
    emit_costs();
    code_.emit(Opcode::ChoosePlan, {{index}});
    std::vector<size_t> exits;
    for (size_t i = 0; i < region_.plans.size(); ++i) {
      if (i > 0) exits.push_back(code_.jump_ahead());
      table_->plans[i]->entry = code_.position();
      emit_plan(region_.plans[i]);
    }
    for (size_t exit : exits) code_.land(exit);
    emit_views();
    return std::move(table_);
  }

 private:
  bool needs_view(const Buffer& output) const {
    const Buffer& storage = region_.storage_of(output);
    return size_bytes(output) != size_bytes(storage);
  }

  uint32_t priced(const Expr& formula) {
    note_sizes(formula);
    return code_.scalar(formula);
  }

  void note_sizes(const Expr& formula) {
    visit(formula, [&](const Expr& node) {
      if (node.is(Op::Var)) add_once(table_->sizes, code_.scalar(node));
    });
  }

  void add_work(const Node& node, const Schedule& schedule, schema::PlanT& plan) {
    schema::LaunchT next;
    next.source = around_.source.place(node.location);
    next.lines = source_lines(node);
    next.rule = schedule.rule;
    next.fallback_reason = schedule.fallback_reason;
    // A profile credits the node's own work, and not what a rule adds to it, such as partial sums or sorting.
    LeastWork least = least_work_of(loops_of(node), sizes_known_to(node));
    next.is_float64 = least.is_float64;
    next.is_estimate = least.is_estimate;
    for (const Step& step : schedule.steps) add_work(step, node, 1, next, plan);
    uint32_t least_bytes = priced(least.bytes);
    plan.least_work.resize(plan.work.size(), {least_bytes, priced(least.flops)});
  }

  void add_work(const Step& step, const Node& node, const Expr& repeats, schema::LaunchT& next, schema::PlanT& plan) {
    if (step.repeat) {
      const Expr& extent = step.repeat->extent;
      Expr turns = is_known(extent, sizes_known_to(node)) ? maximum(extent, 0) : kTypicalTurns;
      if (is_variant(step)) next.step = 0;
      for (const Step& inner : step.steps) add_work(inner, node, repeats * turns, next, plan);
      return;
    }
    FreeNames names = free_names(step.body);
    if (names.buffers.size() + names.vars.size() > bytecode::kMaxKernelArguments) {
      fail_at(node.location, "a kernel may use at most {} tensors and sizes, but {} uses {}",
              bytecode::kMaxKernelArguments, node.name, names.buffers.size() + names.vars.size());
    }
    if (!step.rule.empty()) next.rule = step.rule;
    launches_[&step] = assembly_.add_launch({node.name, names.buffers, names.vars, step.body},
                                            static_cast<DeviceKind>(plan.device), next);
    ++next.step;
    FunctionAssembler::Words terms;
    for (const Expr& formula : {repeats, step.cost.bytes, step.cost.operations, step.cost.serial_steps})
      terms.push_back(priced(formula));
    plan.work.emplace_back(launches_[&step], terms[0], terms[1], terms[2], terms[3]);
  }

  void emit_costs() {
    FunctionAssembler::Scope scope(code_);
    table_->name = str("{} at {}", around_.function_name, around_.source.place(region_.kernels[0]->location));
    for (const Buffer& input : region_.inputs) {
      if (auto constant = around_.constant_bytes.find(input); constant != around_.constant_bytes.end()) {
        table_->constant_bytes += constant->second;
      } else {
        table_->inputs.push_back(code_.tensor(input));
        note_sizes(element_count(input));
      }
    }
    Polynomial host_bytes;
    Polynomial result_bytes;
    for (const Buffer& output : region_.outputs) {
      if (around_.read_by_host.contains(output)) host_bytes = host_bytes + Polynomial::of(size_bytes(output));
      if (around_.results.contains(output)) result_bytes = result_bytes + Polynomial::of(size_bytes(output));
    }
    table_->host_bytes = priced(host_bytes.expr());
    table_->result_bytes = priced(result_bytes.expr());
    for (const Plan& plan : region_.plans) {
      schema::PlanT& stored = *table_->plans.emplace_back(std::make_unique<schema::PlanT>());
      stored.device = static_cast<uint8_t>(plan.device);
      for (size_t i = 0; i < region_.kernels.size(); ++i) add_work(*region_.kernels[i], plan.schedules[i], stored);
      for (const Temporary& temporary : plan.temporaries) {
        stored.temporaries.emplace_back(priced(size_bytes(temporary.buffer)), temporary.first_step,
                                        temporary.last_step);
      }
    }
  }

  uint32_t argument(const Buffer& buffer) {
    const Buffer& storage = region_.storage_of(buffer);
    if (auto found = temporaries_.find(storage); found != temporaries_.end())
      return make_argument(ArgumentKind::Temporary, found->second);
    return make_argument(ArgumentKind::Tensor,
                         code_.tensor(escaping_.contains(storage) ? escaping_[storage] : storage));
  }

  void emit_repeat(const Step& step, DeviceKind device) {
    uint32_t turns = code_.scalar(step.repeat->extent);
    FunctionAssembler::Scope scope(code_);
    uint32_t counter = code_.bind(step.repeat->var);
    uint32_t more = code_.bind(size_var("more"));
    code_.emit(Opcode::Add, {{counter}, {code_.scalar(0)}, {code_.scalar(0)}});
    uint32_t top = code_.position();
    code_.emit(Opcode::Less, {{more}, {counter}, {turns}});
    code_.emit(Opcode::JumpUnless, {{more}, {0}});
    size_t exit = code_.position() - 1;
    for (const Step& inner : step.steps) emit_step(inner, device);
    code_.emit(Opcode::Add, {{counter}, {counter}, {code_.scalar(1)}});
    code_.emit(Opcode::Jump, {{top}});
    code_.land(exit);
  }

  void emit_step(const Step& step, DeviceKind device) {
    if (step.repeat) return emit_repeat(step, device);
    FreeNames names = free_names(step.body);
    FunctionAssembler::Words arguments;
    for (const Buffer& buffer : names.buffers) arguments.push_back(argument(buffer));
    for (const Expr& var : names.vars) arguments.push_back(make_argument(ArgumentKind::Scalar, code_.scalar(var)));
    if (device == DeviceKind::Cpu) return code_.emit(Opcode::RunOnCpu, {{launches_[&step]}, arguments});
    code_.emit(Opcode::RunOnGpu, {{launches_[&step]}, {code_.scalar(step.body[0].as<For>()->axis.extent)}, arguments});
  }

  void emit_plan(const Plan& plan) {
    FunctionAssembler::Scope scope(code_);
    auto device = static_cast<uint32_t>(plan.device);
    temporaries_.clear();
    for (const Temporary& temporary : plan.temporaries) temporaries_.emplace(temporary.buffer, temporaries_.size());
    for (const Buffer& input : region_.inputs) code_.emit(Opcode::EnsureOn, {{code_.tensor(input)}, {device}});
    for (size_t i = 0; i < region_.kernels.size(); ++i) {
      for (const Buffer& output : region_.kernels[i]->outputs) {
        if (!escaping_.contains(output)) continue;
        const Buffer& holder = escaping_[output];
        auto result = around_.results.find(holder);
        code_.emit(Opcode::Allocate, {{code_.tensor(holder)},
                                      {device},
                                      {static_cast<uint32_t>(holder->dtype)},
                                      {result != around_.results.end() ? result->second : bytecode::kAny},
                                      code_.scalars(holder->shape)});
      }
      for (const Step& step : plan.schedules[i].steps) emit_step(step, plan.device);
    }
  }

  void emit_views() {
    std::vector<Buffer> scaffolding;
    for (const Buffer& output : region_.outputs) {
      const Buffer& holder = escaping_[region_.storage_of(output)];
      if (holder == output) continue;
      code_.emit(Opcode::View, {{code_.tensor(output)},
                                {code_.tensor(holder)},
                                {static_cast<uint32_t>(output->dtype)},
                                code_.scalars(output->shape)});
      if (!has(region_.outputs, holder)) add_once(scaffolding, holder);
    }
    for (const Buffer& holder : scaffolding) code_.emit(Opcode::Release, {{code_.tensor(holder)}});
  }

  const Region& region_;
  const RegionSurroundings& around_;
  Assembly& assembly_;
  FunctionAssembler& code_;
  std::unique_ptr<schema::RegionT> table_ = std::make_unique<schema::RegionT>();
  /// For each storage that outlives the region, the tensor whose register holds it.
  BufferMap escaping_;
  std::unordered_map<const Step*, uint32_t> launches_;
  std::unordered_map<Buffer, uint32_t> temporaries_;
};

}  // namespace

void emit_region(const Region& region, const RegionSurroundings& surroundings, Assembly& assembly,
                 schema::FunctionT& function, FunctionAssembler& code) {
  function.regions.push_back(RegionEmitter(region, surroundings, assembly, code).run(function.regions.size()));
}

}  // namespace weft::passes
