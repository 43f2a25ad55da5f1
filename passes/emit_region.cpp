#include "passes/emit_region.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "ir/row_program.h"
#include "ir/simplify.h"
#include "ir/stage_loops.h"
#include "passes/schedule/cost.h"
#include "passes/schedule/least_work.h"
#include "passes/small_arguments.h"

namespace weft::passes {

using namespace ir;
using bytecode::ArgumentKind;
using bytecode::Opcode;

namespace {

uint32_t word(DeviceKind device) { return static_cast<uint32_t>(device); }

std::vector<int> source_lines(const Node& node) {
  std::set<int> lines = {node.location.line};
  for (const Node& member : stages_of(node)) {
    for (const Node& stage : stages_of(member)) lines.insert(stage.location.line);
  }
  visit(loops_of(node), [&](const Expr& part) { lines.insert(part->location.line); });
  return {lines.upper_bound(0), lines.end()};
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
    for (const Job& job : region_.jobs) ask_if_copy_is_needed(job);
    code_.emit(Opcode::EnterRegion, {{index}});
    find_small_arguments();
    emit_costs();
    code_.emit(Opcode::ChoosePlan, {{index}});
    std::vector<size_t> exits;
    for (size_t i = 0; i < region_.plans.size(); ++i) {
      table_->plans[i]->entry = code_.position();
      emit_plan(region_.plans[i]);
      code_.emit(Opcode::LeaveRegion, {{0}});
      exits.push_back(code_.position() - 1);
    }
    for (size_t exit : exits) code_.land(exit);
    emit_views();
    return std::move(table_);
  }

 private:
  struct Launch {
    uint32_t index = 0;
    FreeNames names;
  };

  bool needs_view(const Buffer& output) const {
    const Buffer& storage = region_.storage_of(output);
    return size_bytes(output) != size_bytes(storage);
  }

  // An update starts from a copy of its tensor, unless the VM finds that nobody would miss the original.
  void ask_if_copy_is_needed(const Job& job) {
    Buffer original = copied_tensor(*job.node);
    if (!original || !escaping_.contains(job.node->outputs[0])) return;
    const Buffer& holder = escaping_[job.node->outputs[0]];
    const Value& value = region_.values[job.reads[0]];
    if (job.reads[0] >= region_.input_count || value.buffer != original || value.is(vm::kFitsArguments) ||
        !around_.is_read_once_more(original) || holder->dtype != original->dtype ||
        !provably_equal(holder->shape, original->shape))
      return;
    auto result = around_.results.find(holder);
    bool may_be_callers = result != around_.results.end() && around_.lone_parameters.contains(original);
    code_.emit(Opcode::IsExpendable, {{code_.bind(skips_[&job] = size_var("skips_copy"))},
                                      {code_.tensor(original)},
                                      {may_be_callers ? result->second : bytecode::kAny}});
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

  // Those that some plan may find on the host when a GPU kernel reads them.
  void find_small_arguments() {
    for (const Plan& plan : region_.plans) {
      for (vm::PlacedJob step : plan.steps) {
        for (uint32_t index : region_.jobs[step.job].reads) {
          const Value& value = region_.values[index];
          bool may_be_on_host = !value.maker || plan.crossing.contains(region_.storage_of(value.buffer));
          if (step.device == DeviceKind::Cuda && value.is(vm::kFitsArguments) && may_be_on_host)
            small_arguments_.try_emplace(index, value.buffer);
        }
      }
    }
    for (const auto& [value, argument] : small_arguments_) {
      code_.bind(argument.is_given);
      for (const Expr& part : argument.words) code_.bind(part);
    }
  }

  uint32_t add_launch(const Job& job, const Step& step, DeviceKind device, const schema::LaunchT& description) {
    Body body = step.body;
    for (const Buffer& input : device == DeviceKind::Cuda ? tensors_read(*job.node) : std::vector<Buffer>()) {
      if (auto small = small_arguments_.find(region_.value_of.at(input)); small != small_arguments_.end())
        take_as_argument(body, input, small->second);
    }
    FreeNames names = free_names(body);
    if (names.buffers.size() + names.vars.size() > bytecode::kMaxKernelArguments) {
      fail_at(job.node->location, "a kernel may use at most {} tensors and sizes, but {} uses {}",
              bytecode::kMaxKernelArguments, job.node->name, names.buffers.size() + names.vars.size());
    }
    uint32_t index =
        assembly_.add_launch({job.node->name, names.buffers, names.vars, std::move(body)}, device, description);
    launches_[&step] = {index, std::move(names)};
    return index;
  }

  void add_job(const Job& job, vm::OnEachDevice<bool> is_used_on) {
    const Node& node = *job.node;
    schema::JobT& stored = *table_->jobs.emplace_back(std::make_unique<schema::JobT>());
    schema::LaunchT next;
    stored.name = node.name;
    stored.source = next.source = around_.source.place(node.location);
    stored.reads = job.reads;
    stored.makes = job.makes;
    if (job.pin) stored.pin = static_cast<int>(*job.pin);
    for (int line : source_lines(node)) {
      around_.source.is_model() ? next.nodes.push_back(around_.source.nodes[line - 1].name)
                                : next.lines.push_back(line);
    }
    // A profile credits the node's own work, and not what a rule adds to it, such as partial sums or sorting.
    LeastWork least = least_work_of(loops_of(node), sizes_known_to(node));
    next.is_float64 = least.is_float64;
    next.is_estimate = least.is_estimate;
    stored.least_bytes = priced(least.bytes);
    stored.flops = priced(least.flops);
    for (DeviceKind device : vm::kDeviceKinds) {
      if (!is_used_on[device]) continue;
      next.rule = job.schedules[device]->rule;
      next.fallback_reason = job.schedules[device]->fallback_reason;
      for (const auto& [step, repeats, is_first] : job.launches[device]) {
        next.step = is_first ? 0 : next.step + 1;
        if (!step->rule.empty()) next.rule = step->rule;
        FunctionAssembler::Words terms = {add_launch(job, *step, device, next)};
        const Cost& cost = step->cost;
        Expr runs = skips_.contains(&job) ? repeats * (1 - skips_[&job]) : repeats;
        for (const Expr& formula : {runs, cost.bytes, cost.operations, cost.serial_steps, cost.tasks})
          terms.push_back(priced(formula));
        (device == DeviceKind::Cpu ? stored.on_cpu : stored.on_gpu)
            .emplace_back(terms[0], terms[1], terms[2], terms[3], terms[4], terms[5]);
      }
    }
  }

  void add_allocations(const Plan& plan, schema::PlanT& stored) {
    for (uint32_t position = 0; position < plan.steps.size(); ++position) {
      for (const Buffer& output : region_.jobs[plan.steps[position].job].node->outputs) {
        bool escapes = escaping_.contains(output);
        if (!escapes && !plan.crossing.contains(output)) continue;
        stored.allocations.emplace_back(code_.tensor(escapes ? escaping_[output] : output), priced(size_bytes(output)),
                                        position, word(plan.steps[position].device), escapes);
      }
    }
  }

  void emit_costs() {
    FunctionAssembler::Scope scope(code_);
    table_->name = str("{} at {}", around_.function_name, around_.source.place(region_.jobs[0].node->location));
    for (const Value& value : region_.values) {
      if (table_->values.size() < region_.input_count) table_->inputs.push_back(code_.tensor(value.buffer));
      schema::ValueT& stored = *table_->values.emplace_back(std::make_unique<schema::ValueT>());
      stored.name = value.buffer->name;
      stored.bytes = priced(value.bytes);
      stored.traits = value.traits;
      if (!value.callee.empty()) stored.callee = static_cast<int>(assembly_.add_string(std::string(value.callee)));
    }
    std::vector<vm::OnEachDevice<bool>> is_used_on(region_.jobs.size());
    for (const Plan& plan : region_.plans) {
      schema::PlanT& stored = *table_->plans.emplace_back(std::make_unique<schema::PlanT>());
      for (vm::PlacedJob step : plan.steps) {
        stored.steps.emplace_back(step.job, word(step.device));
        is_used_on[step.job][step.device] = true;
      }
      for (const Temporary& temporary : plan.temporaries) {
        stored.temporaries.emplace_back(priced(size_bytes(temporary.buffer)), temporary.first_step, temporary.last_step,
                                        word(temporary.device));
      }
      add_allocations(plan, stored);
    }
    for (size_t i = 0; i < region_.jobs.size(); ++i) add_job(region_.jobs[i], is_used_on[i]);
  }

  // The register for the tensor's storage, unless the plan has that in an arena.
  std::optional<uint32_t> holder_of(const Buffer& buffer, DeviceKind device) {
    const Buffer& storage = region_.storage_of(buffer);
    if (temporaries_[device].contains(storage)) return std::nullopt;
    return code_.tensor(escaping_.contains(storage) ? escaping_[storage] : storage);
  }

  uint32_t argument(const Buffer& buffer, DeviceKind device) {
    std::optional<uint32_t> holder = holder_of(buffer, device);
    if (!holder) return make_argument(ArgumentKind::Temporary, temporaries_[device][region_.storage_of(buffer)]);
    return make_argument(has(unpacked_, *holder) ? ArgumentKind::TensorOnGpu : ArgumentKind::Tensor, *holder);
  }

  void emit_repeat(const Step& step, DeviceKind device) {
    if (const Expr& extent = step.repeat->extent; extent.is(Op::Select) && extent[1].is(1) && extent[2].is(0)) {
      size_t exit = code_.jump_ahead(extent[0]);
      FunctionAssembler::Scope scope(code_);
      // A new register holds 0.
      code_.bind(step.repeat->var);
      for (const Step& inner : step.steps) emit_step(inner, device);
      return code_.land(exit);
    }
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
    const Launch& launch = launches_[&step];
    FunctionAssembler::Words arguments;
    for (const Buffer& buffer : launch.names.buffers) arguments.push_back(argument(buffer, device));
    for (const Expr& var : launch.names.vars)
      arguments.push_back(make_argument(ArgumentKind::Scalar, code_.scalar(var)));
    if (device == DeviceKind::Cpu) return code_.emit(Opcode::RunOnCpu, {{launch.index}, arguments});
    code_.emit(Opcode::RunOnGpu, {{launch.index}, {code_.scalar(step.body[0].as<For>()->axis.extent)}, arguments});
  }

  void bring(const Job& job, uint32_t value, DeviceKind device) {
    std::optional<uint32_t> holder = holder_of(region_.values[value].buffer, device);
    auto small = small_arguments_.find(value);
    if (device == DeviceKind::Cuda && small != small_arguments_.end()) {
      uint32_t is_given = code_.scalar(small->second.is_given);
      if (!holder) return code_.emit(Opcode::Add, {{is_given}, {code_.scalar(0)}, {code_.scalar(0)}});
      unpacked_.push_back(*holder);
      facing_.erase(*holder);
      return code_.emit(Opcode::Unpack, {{is_given}, {*holder}, code_.scalars(small->second.words)});
    }
    if (!holder) return;
    bool overwrites = std::ranges::any_of(
        job.node->inputs, [&](const Buffer& input) { return input && region_.value_of.at(input) == value; });
    auto facing = facing_.find(*holder);
    if (overwrites || facing == facing_.end() || facing->second != device)
      code_.emit(overwrites ? Opcode::Claim : Opcode::EnsureOn, {{*holder}, {word(device)}});
    facing_[*holder] = device;
  }

  void allocate(const Buffer& output, DeviceKind device, bool is_uploaded) {
    if (region_.storage.contains(output) || temporaries_[device].contains(output)) return;
    const Buffer& holder = escaping_.contains(output) ? escaping_[output] : output;
    auto result = around_.results.find(holder);
    facing_[code_.tensor(holder)] = device;
    if (is_uploaded && result == around_.results.end()) {
      return code_.emit(Opcode::AllocatePinned,
                        {{code_.tensor(holder)}, {static_cast<uint32_t>(holder->dtype)}, code_.scalars(holder->shape)});
    }
    code_.emit(Opcode::Allocate, {{code_.tensor(holder)},
                                  {word(device)},
                                  {static_cast<uint32_t>(holder->dtype)},
                                  {result != around_.results.end() ? result->second : bytecode::kAny},
                                  code_.scalars(holder->shape)});
  }

  // The registers of those `values` that are `wanted`.
  FunctionAssembler::Words to_send(const std::vector<uint32_t>& values, DeviceKind device,
                                   const std::function<bool(uint32_t)>& wanted) {
    FunctionAssembler::Words holders;
    for (uint32_t value : values) {
      std::optional<uint32_t> holder = holder_of(region_.values[value].buffer, device);
      if (!holder || !wanted(value)) continue;
      holders.push_back(*holder);
      facing_.erase(*holder);
    }
    return holders;
  }

  void take_over_or(const std::function<void()>& emit_copy, const Job& job, DeviceKind device) {
    uint32_t original = code_.tensor(region_.values[job.reads[0]].buffer);
    code_.emit(Opcode::JumpUnless, {{code_.scalar(skips_[&job])}, {0}});
    size_t to_copy = code_.position() - 1;
    code_.emit(Opcode::TakeOver, {{code_.tensor(escaping_[job.node->outputs[0]])}, {original}, {word(device)}});
    code_.emit(Opcode::Release, {{original}});
    size_t to_end = code_.jump_ahead();
    code_.land(to_copy);
    FunctionAssembler::Scope scope(code_);
    emit_copy();
    code_.land(to_end);
  }

  // Starts the copies of what the job has made.
  void send_on(const Job& job, DeviceKind device, const std::vector<vm::OnEachDevice<bool>>& is_needed_on,
               bool is_last) {
    DeviceKind other = vm::other_than(device);
    auto holders = to_send(job.makes, device, [&](uint32_t index) {
      const Value& value = region_.values[index];
      return is_needed_on[index][other] || (other == DeviceKind::Cpu && value.is(vm::kForHost) && value.callee.empty());
    });
    if (!holders.empty()) code_.emit(Opcode::Send, {{word(other)}, holders});
    for (uint32_t index : job.makes) {
      std::string callee(region_.values[index].callee);
      for (uint32_t holder : to_send({index}, device, [&](uint32_t) { return !callee.empty(); }))
        code_.emit(Opcode::SendFor, {{assembly_.add_string(callee)}, {holder}});
    }
    holders = to_send(job.makes, device, [&](uint32_t value) {
      return region_.values[value].is(vm::kReturned) && !region_.values[value].is(vm::kForKernels);
    });
    if (!holders.empty() && !is_last) code_.emit(Opcode::SendResults, {holders});
  }

  void emit_plan(const Plan& plan) {
    FunctionAssembler::Scope scope(code_);
    temporaries_ = {};
    facing_.clear();
    for (uint32_t i = 0; i < plan.temporaries.size(); ++i)
      temporaries_[plan.temporaries[i].device][plan.temporaries[i].buffer] = i;
    std::vector<vm::OnEachDevice<bool>> is_needed_on(region_.values.size());
    for (vm::PlacedJob step : plan.steps) {
      for (uint32_t value : region_.jobs[step.job].reads)
        is_needed_on[value][step.device] |= step.device == DeviceKind::Cpu || !small_arguments_.contains(value);
    }
    std::vector<uint32_t> inputs(region_.input_count);
    std::iota(inputs.begin(), inputs.end(), 0);
    for (DeviceKind device : vm::kDeviceKinds) {
      auto holders = to_send(inputs, device, [&](uint32_t value) { return is_needed_on[value][device]; });
      // One alone gains only by starting while others work.
      if (holders.size() > (plan.steps.size() > 1 ? 0 : 1)) code_.emit(Opcode::Send, {{word(device)}, holders});
    }
    for (uint32_t position = 0; position < plan.steps.size(); ++position) {
      const Job& job = region_.jobs[plan.steps[position].job];
      DeviceKind device = plan.steps[position].device;
      auto emit_job = [&] {
        unpacked_.clear();
        for (uint32_t value : job.reads) bring(job, value, device);
        for (const Buffer& output : job.node->outputs) {
          allocate(output, device,
                   device == DeviceKind::Cpu && is_needed_on[region_.value_of.at(output)][DeviceKind::Cuda]);
        }
        for (const Step& step : job.schedules[device]->steps) emit_step(step, device);
      };
      skips_.contains(&job) ? take_over_or(emit_job, job, device) : emit_job();
      send_on(job, device, is_needed_on, /*is_last=*/position + 1 == plan.steps.size());
      for (uint32_t value : job.reads) {
        const Buffer& storage = region_.storage_of(region_.values[value].buffer);
        auto crossing = plan.crossing.find(storage);
        if (crossing != plan.crossing.end() && crossing->second == position && !escaping_.contains(storage))
          code_.emit(Opcode::Release, {{code_.tensor(storage)}});
      }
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
  std::unordered_map<const Step*, Launch> launches_;
  /// For each copy that may be left out, 1 if it is.
  std::unordered_map<const Job*, Expr> skips_;
  /// By value.
  std::map<uint32_t, SmallArgument> small_arguments_;

  // Of the plan being emitted.
  vm::OnEachDevice<std::unordered_map<Buffer, uint32_t>> temporaries_;
  /// For the registers of which it is known, the device whose copy a kernel would be given.
  std::unordered_map<uint32_t, DeviceKind> facing_;
  /// The registers that the job takes among its arguments.
  FunctionAssembler::Words unpacked_;
};

}  // namespace

void emit_region(const Region& region, const RegionSurroundings& surroundings, Assembly& assembly,
                 schema::FunctionT& function, FunctionAssembler& code) {
  function.regions.push_back(RegionEmitter(region, surroundings, assembly, code).run(function.regions.size()));
}

}  // namespace weft::passes
