#include "vm/plan_choice.h"

#include <algorithm>

#include "vm/base/host_builtins.h"
#include "vm/base/text.h"
#include "vm/profile_store.h"

namespace weft::vm {
namespace {

std::vector<KernelWork> launches_of(const flatbuffers::Vector<const schema::Work*>& works, const schema::Job& job,
                                    const int64_t* scalars) {
  std::vector<KernelWork> launches;
  for (const schema::Work* work : works) {
    // Most are variants for other sizes. One stays, to show that the device has code for the job.
    if (scalars[work->repeats()] <= 0 && (!launches.empty() || work != works.Get(works.size() - 1))) continue;
    launches.push_back({work->launch(), scalars[work->repeats()], scalars[work->bytes()], scalars[work->operations()],
                        scalars[work->serial_steps()], scalars[work->tasks()], scalars[job.least_bytes()],
                        scalars[job.flops()]});
  }
  return launches;
}

PricedRegion fill_in(const schema::Region& region, const Situation& now, const Callees& callees) {
  PricedRegion priced;
  priced.values.reserve(region.values()->size());
  priced.jobs.reserve(region.jobs()->size());
  for (const schema::Value* stored : *region.values()) {
    PricedValue value{now.scalars[stored->bytes()], stored->traits()};
    if (stored->callee() >= 0 && callees.device_of(stored->callee()) == DeviceKind::Cuda)
      value.traits = (value.traits & ~kForHost) | kForGpuFunction;
    size_t index = priced.values.size();
    for (DeviceKind device : kDeviceKinds) {
      value.is_on[device] = index < region.inputs()->size() ? now.tensors[region.inputs()->Get(index)].is_on(device)
                                                            : value.is(kConstant);
    }
    priced.values.push_back(value);
  }
  for (const schema::Job* job : *region.jobs()) {
    priced.jobs.push_back(
        {bytecode::as_span(job->reads()),
         bytecode::as_span(job->makes()),
         {{launches_of(*job->on_cpu(), *job, now.scalars), launches_of(*job->on_gpu(), *job, now.scalars)}}});
  }
  return priced;
}

// The region as it would be had the call long been at home on `device`.
PricedRegion settled_on(DeviceKind device, PricedRegion region, size_t input_count) {
  for (PricedValue& input : std::span(region.values).first(input_count)) {
    input.is_on = {};
    input.is_on[input.is(kSteers) ? DeviceKind::Cpu : device] = true;
  }
  return region;
}

bool feeds_kernels(const schema::Region& region) {
  return std::ranges::any_of(*region.values(), [](const schema::Value* value) {
    return (value->traits() & (kForKernels | kSteers | kConstant)) == kForKernels;
  });
}

}  // namespace

std::vector<PlacedJob> steps_of(const schema::Plan& plan) {
  std::vector<PlacedJob> steps;
  steps.reserve(plan.steps()->size());
  for (const schema::Step* step : *plan.steps())
    steps.push_back({step->job(), static_cast<DeviceKind>(step->device())});
  return steps;
}

std::optional<DeviceKind> device_of(const schema::Plan& plan) {
  uint8_t first = plan.steps()->Get(0)->device();
  bool alone = std::ranges::all_of(*plan.steps(), [&](const schema::Step* step) { return step->device() == first; });
  return alone ? std::optional(static_cast<DeviceKind>(first)) : std::nullopt;
}

bool breaks_pins(const schema::Region& region, const schema::Plan& plan) {
  return std::ranges::any_of(*plan.steps(), [&](const schema::Step* step) {
    int pin = region.jobs()->Get(step->job())->pin();
    return pin >= 0 && pin != step->device();
  });
}

PlanChooser::PlanChooser(const Image& image, const VMOptions& options, DeviceSet& devices, const Callees& callees)
    : image_(image), options_(options), devices_(devices), callees_(callees), machine_(machine_profile_for(options)) {
  if (options.plan && options.device) fail("a plan and a device cannot both be fixed");
  int most_plans = 1;
  for (const schema::Function* function : *image.tables().functions()) {
    for (const schema::Region* region : *function->regions()) {
      most_plans = std::max(most_plans, static_cast<int>(region->plans()->size()));
      looks_ahead_ |= !options.device && feeds_kernels(*region);
    }
  }
  if (options.plan && (*options.plan < 0 || *options.plan >= most_plans))
    fail("expected a plan from 0 to {}, found {}", most_plans - 1, *options.plan);
}

double PlanChooser::startup_us(const PricedRegion& region) const {
  if (options_.expected_calls <= 0 || image_.is_loaded_on(devices_.gpu_index())) return 0;
  double once = 0;
  for (const PricedValue& value : region.values)
    once += value.is(kConstant) ? copy_us(machine_, DeviceKind::Cuda, value.bytes) : 0;
  if (!gpu_is_open(devices_.gpu_index())) once += machine_.gpu_open_us;
  if (image_.builds_cuda_on_first_use()) once += machine_.gpu_build_us;
  return once / static_cast<double>(options_.expected_calls);
}

std::vector<uint32_t> PlanChooser::candidates(const schema::Region& region, Choice& choice) const {
  if (options_.device == DeviceKind::Cpu) devices_.refuse_if_captured("run on the CPU");
  if (options_.plan && *options_.plan < static_cast<int>(region.plans()->size()) && !devices_.is_captured()) {
    choice.is_fixed = true;
    choice.reason = "the plan was fixed";
    return {static_cast<uint32_t>(*options_.plan)};
  }
  std::optional<DeviceKind> device = passing_problem_.empty() ? options_.device : DeviceKind::Cpu;
  if (devices_.is_captured()) device = DeviceKind::Cuda;
  std::vector<uint32_t> plans;
  for (uint32_t i = 0; i < region.plans()->size(); ++i) {
    const schema::Plan& plan = *region.plans()->Get(i);
    if (device ? device_of(plan) == device : !breaks_pins(region, plan)) plans.push_back(i);
  }
  if (plans.empty()) {
    fail("{0} has no code for {1}; compile it again with --target {1}", region.name()->str(),
         device == DeviceKind::Cpu ? "cpu" : "cuda");
  }
  choice.is_fixed = device.has_value();
  choice.reason = !passing_problem_.empty()               ? passing_problem_
                  : device                                ? "the device was fixed"
                  : region.plans()->size() == 1           ? "it is the only plan"
                  : plans.size() < region.plans()->size() ? "it is predicted to be the fastest that obeys the pins"
                                                          : "it is predicted to be the fastest";
  return plans;
}

PlanChooser::Offer PlanChooser::cheapest(const schema::Region& region, const PricedRegion& priced,
                                         const std::vector<uint32_t>& plans, Destinations destinations,
                                         double gpu_startup_us) const {
  Offer best{plans[0]};
  for (uint32_t index : plans) {
    const schema::Plan& plan = *region.plans()->Get(index);
    bool needs_gpu = device_of(plan) != DeviceKind::Cpu || destinations.home == DeviceKind::Cuda;
    double us =
        predict_plan(machine_, priced, steps_of(plan), destinations).total_us + (needs_gpu ? gpu_startup_us : 0);
    if (us < best.us) best = {index, us};
  }
  return best;
}

void PlanChooser::look_ahead(const schema::Region& region, const std::vector<uint32_t>& plans, Choice& choice) const {
  OnEachDevice<double> settled_us;
  OnEachDevice<double> moving_us;
  std::optional<DeviceKind> results = choice.destinations.results;
  for (DeviceKind home : kDeviceKinds) {
    PricedRegion settled = settled_on(home, choice.region, region.inputs()->size());
    settled_us[home] = cheapest(region, settled, plans, {home, home}, 0).us;
    moving_us[home] = cheapest(region, choice.region, plans, {results, home}, startup_us(choice.region)).us;
    // The results are not known yet. What this region hands on stands in for them.
    for (const PricedValue& value : std::span(choice.region.values).subspan(region.inputs()->size())) {
      if (results && results != home && value.is(kForKernels) && !value.is(kSteers))
        moving_us[home] += move_us(machine_, value, *results);
    }
  }
  choice.gpu_gain_us = settled_us[DeviceKind::Cpu] - settled_us[DeviceKind::Cuda];
  if (feeds_kernels(region)) choice.moving_cost_us = moving_us[DeviceKind::Cuda] - moving_us[DeviceKind::Cpu];
}

OnEachDevice<int64_t> PlanChooser::room_for(const PricedRegion& region, const schema::Plan& plan) const {
  OnEachDevice<int64_t> room_bytes;
  for (DeviceKind device : kDeviceKinds) room_bytes[device] = devices_.room_bytes(device);
  if (std::ranges::min(room_bytes.items) == INT64_MAX) return room_bytes;
  // Copies take their part first.
  for (const PricedCopy& copy : predict_plan(machine_, region, steps_of(plan), {}).copies)
    room_bytes[copy.to] -= std::clamp<int64_t>(region.values[copy.value].bytes, 0, room_bytes[copy.to]);
  return room_bytes;
}

Choice PlanChooser::choose(const schema::Region& region, const Situation& now) {
  Choice choice;
  choice.region = fill_in(region, now, callees_);
  for (PricedJob& job : choice.region.jobs) {
    for (KernelWork& kernel : job.launches[DeviceKind::Cuda])
      kernel.is_float64 = image_.tables().launches()->Get(kernel.launch)->is_float64();
  }
  predict_kernels(machine_, devices_.threads(), choice.region);
  if (now.results != ResultsOn::EitherDevice)
    choice.destinations.results = now.results == ResultsOn::Host ? DeviceKind::Cpu : DeviceKind::Cuda;
  std::vector<uint32_t> plans = candidates(region, choice);
  if (looks_ahead_ && passing_problem_.empty()) look_ahead(region, plans, choice);
  passing_problem_.clear();
  // With the GPU fixed, the rest of the call is there too, whatever the outlook.
  if (options_.device == DeviceKind::Cuda || now.is_captured) choice.moving_cost_us = -choice.moving_cost_us;
  choice.destinations.home = choice.home_for(*now.outlook);
  choice.startup_us = startup_us(choice.region);
  choice.plan = plans.size() == 1 ? plans[0]
                                  : cheapest(region, choice.region, plans, choice.destinations, choice.startup_us).plan;

  const schema::Plan& plan = *region.plans()->Get(choice.plan);
  if (now.is_captured) {
    devices_.prepare_gpu();
  } else if (device_of(plan) != DeviceKind::Cpu) {
    try {
      if (lasting_problem_.empty()) devices_.prepare_gpu();
    } catch (const OutOfMemory& error) {
      // Memory may come free, so other sizes try again.
      if (!fall_back(region, error.what())) throw;
      return choose(region, now);
    } catch (const Error& error) {
      lasting_problem_ = str("the GPU cannot be used: {}", error.what());
    }
    if (!lasting_problem_.empty()) {
      if (!fall_back(region, lasting_problem_)) throw Error(lasting_problem_);
      return choose(region, now);
    }
  }
  choice.entry = plan.entry();
  for (PlacedJob step : steps_of(plan)) {
    const std::vector<KernelWork>& launches = choice.region.jobs[step.job].launches[step.device];
    choice.kernels.insert(choice.kernels.end(), launches.begin(), launches.end());
  }
  std::optional<DeviceKind> device = device_of(plan);
  choice.counter = !device                     ? &Counters::mixed_plans
                   : device == DeviceKind::Cpu ? &Counters::cpu_plans
                                               : &Counters::gpu_plans;
  for (const KernelWork& kernel : choice.kernels) {
    bool is_known = device == DeviceKind::Cpu && !image_.tables().launches()->Get(kernel.launch)->is_estimate();
    choice.expected_us += is_known ? static_cast<double>(kernel.repeats) * kernel.predicted_us : DeviceSet::kForever;
  }
  choice.layout = lay_out_plan(plan, now.scalars, room_for(choice.region, plan));
  return choice;
}

bool PlanChooser::fall_back(const schema::Region& region, const std::string& problem) {
  bool has_cpu_plan = device_of(*region.plans()->Get(0)) == DeviceKind::Cpu;
  if (!is_free() || !options_.fall_back_to_cpu || !has_cpu_plan || devices_.is_captured()) return false;
  passing_problem_ = problem;
  if (devices_.counts.fallbacks++ == 0)
    log_line(options_, LogKind::Warning, "warning: running on the CPU, since " + problem);
  return true;
}

}  // namespace weft::vm
