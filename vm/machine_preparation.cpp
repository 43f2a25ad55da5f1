// What a service does ahead of its requests: binding weights, and rehearsing calls.
#include <algorithm>

#include "vm/base/signature.h"
#include "vm/machine.h"
#include "vm/weight_binding.h"

namespace weft::vm {
namespace {

// Enough turns of a loop for its runs of launches to repeat.
constexpr int64_t kRehearsedCalls = 300;
// The first opens the GPU and tells the outlook of the rest; the second may then take other plans.
constexpr int kRehearsals = 3;

Tensor filled_with(int64_t value, const Parameter& parameter, std::span<const int64_t> shape) {
  if (!parameter.dtype) fail("input {} may have any dtype, so a shape does not describe it", parameter.name);
  Tensor tensor = Tensor::empty(*parameter.dtype, shape);
  Scalar element = convert({value}, DType::Int64, tensor.dtype());
  for (int64_t i = 0, size = tensor.size(); i < size; ++i) write_element(tensor.dtype(), tensor.data(), i, element);
  return tensor;
}

int64_t plans_run(const Counters& counts) { return counts.cpu_plans + counts.gpu_plans + counts.mixed_plans; }

}  // namespace

void Machine::bind(const Weights& weights) {
  if (!frames_.empty()) fail("weights cannot be bound while the VM is running a call");
  const SharedTensors* tensors = SharedTensors::of(weights);
  std::vector<std::vector<int>> matches(functions_.size());
  bool is_any_used = tensors == nullptr || tensors->originals().empty();
  for (size_t i = 0; tensors != nullptr && i < functions_.size(); ++i) {
    if (functions_[i].signature == nullptr) continue;
    matches[i] = match_weights(*functions_[i].signature, *tensors, options_.gpu_index);
    is_any_used |= std::ranges::any_of(matches[i], [](int index) { return index >= 0; });
  }
  if (!is_any_used) {
    fail("none of the {} is named after a parameter that takes one; the first is {}",
         counted(tensors->originals().size(), "weight"), quote(tensors->originals()[0].name));
  }
  devices_.wait();
  devices_.replace_weights(options_.weights, tensors);
  options_.weights = weights;
  for (size_t i = 0; i < functions_.size(); ++i) functions_[i].weights = std::move(matches[i]);
}

// False if the values made it stop early.
bool Machine::rehearse(int function, std::span<const Tensor> inputs, ResultsOn where) {
  auto finish = [](Machine* machine) {
    machine->calls_left_ = -1;
    machine->devices_.build_graphs_at_once(false);
  };
  std::unique_ptr<Machine, decltype(finish)> finished(this);
  calls_left_ = kRehearsedCalls;
  devices_.build_graphs_at_once(true);
  int64_t plans_before = plans_run(devices_.counts);
  try {
    std::vector<Tensor> results(signature(function).results.size());
    call(function, inputs, results, {where}, /*waits=*/true);
    return true;
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Error&) {
    // Until a kernel has run, only the shapes can be at fault.
    if (devices_.cancelled() != 0 || (plans_run(devices_.counts) == plans_before && calls_left_ == kRehearsedCalls))
      throw;
    return false;
  }
}

void Machine::prepare(int function, const std::vector<std::vector<int64_t>>& shapes, DeviceKind inputs_on,
                      ResultsOn where) {
  const Signature& wanted = signature(function);
  if (shapes.size() > wanted.parameters.size())
    fail("{} takes {}, found {}", wanted.name, counted(wanted.parameters.size(), "input"),
         counted(shapes.size(), "shape"));
  devices_.forget_cancellation();
  devices_.wait();
  // Zero is an index of anything, and one is a divisor.
  for (int64_t value : {0, 1}) {
    std::vector<Tensor> inputs;
    for (const std::vector<int64_t>& shape : shapes) {
      Tensor input = filled_with(value, wanted.parameters[inputs.size()], shape);
      inputs.push_back(input.to(inputs_on == DeviceKind::Cpu ? Device::cpu() : Device::cuda(options_.gpu_index)));
    }
    bool is_whole = true;
    for (int i = 0; i < kRehearsals; ++i) is_whole = rehearse(function, inputs, where);
    // With no turns, a counted loop would be left out.
    if (is_whole && functions_.size() == image_.signatures().size()) return;
  }
}

}  // namespace weft::vm
