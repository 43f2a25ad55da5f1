// The caller's call: its inputs, weights and buffers on the way in, and its results on the way out.
#include <algorithm>

#include "vm/base/signature.h"
#include "vm/machine.h"

namespace weft::vm {
namespace {

// Whether nobody else can see the block, and it is so small that going through the pool would cost more than filling
// it.
bool is_spare(const TensorBlock& block) {
  constexpr int64_t kLargestSpareBytes = 4096;
  return block.capacity_bytes > 0 && block.capacity_bytes <= kLargestSpareBytes &&
         block.device.kind == DeviceKind::Cpu && block.references.load(std::memory_order_acquire) == 1;
}

[[noreturn]] void fail_on_input_count(const Signature& signature, size_t found) {
  auto expected = static_cast<size_t>(signature.input_count);
  if (found < expected || found > signature.parameters.size()) {
    fail("{} takes {}, found {}", signature.name,
         counted(found < expected ? expected : signature.parameters.size(), "input"), found);
  }
  fail("{}: no weight has been bound to {}", signature.name, signature.parameters[found].name);
}

}  // namespace

void Machine::check_device(const Tensor& tensor, std::string_view role, const std::string& name) const {
  Device device = TensorBlock::of(tensor)->device;
  if (device.kind == DeviceKind::Cuda && device.index != options_.gpu_index)
    fail("{} {} is on cuda:{}, but this VM uses cuda:{}", role, name, device.index, options_.gpu_index);
}

void Machine::check_call(const Code& code, std::span<const Tensor> inputs, size_t result_count) const {
  const Signature& signature = *code.signature;
  if (!frames_.empty()) fail("{} was called while its VM was running another call", signature.name);
  if (inputs.size() > signature.parameters.size()) fail_on_input_count(signature, inputs.size());
  for (size_t i = inputs.size(); i < signature.parameters.size(); ++i) {
    if (code.weights.empty() || code.weights[i] < 0)
      fail_on_input_count(signature, std::ssize(inputs) < signature.input_count ? inputs.size() : i);
  }
  if (result_count != signature.results.size())
    fail("{} has {}, found room for {}", signature.name, counted(signature.results.size(), "result"), result_count);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const TensorBlock* input = TensorBlock::of(inputs[i]);
    if (input == nullptr) fail("{}: input {} is a null tensor", signature.name, signature.parameters[i].name);
    if (input->device.kind == DeviceKind::Cuda) check_device(inputs[i], "input", signature.parameters[i].name);
  }
}

void Machine::call(int function, std::span<const Tensor> inputs, std::span<Tensor> results, const CallOptions& options,
                   bool waits) {
  Code& code = functions_[function];
  check_call(code, inputs, results.size());
  std::less<const Tensor*> before;
  if (before(inputs.data(), results.data() + results.size()) && before(results.data(), inputs.data() + inputs.size())) {
    // The results replace the very handles that hold the inputs.
    return call(function, std::vector(inputs.begin(), inputs.end()), results, options, waits);
  }
  // Dropped first, so that this call reuses their memory. Small ones are taken over directly, by `allocate`.
  for (Tensor& result : options.into_results ? std::span<Tensor>() : results) {
    if (result && !is_spare(*TensorBlock::of(result))) result = {};
  }
  entry_ = &code;
  is_in_entry_ = true;
  inputs_ = inputs;
  results_ = results;
  priced_results_on_ = results_on_ = options.results_on;
  destinations_.clear();
  if (options.into_results || !code.destinations.empty()) find_destinations(options.into_results);
  ++devices_.counts.calls;
  // Rehearsals are parts of one call.
  if (calls_left_ < 0) devices_.forget_cancellation();
  try {
    devices_.begin_call(options.stream);
    push_frame(code);
    for (size_t i = 0; i < inputs.size(); ++i) tensors_[i].current = HeldBlock::borrowed(TensorBlock::of(inputs[i]));
    if (!code.weights.empty()) pass_weights(inputs.size());
    if (chooser_.looks_ahead()) outlook_.begin_call(function, inputs);
    run();
    if (chooser_.looks_ahead()) outlook_.end_call();
    devices_.end_call(waits && !options.stream);
  } catch (...) {
    devices_.abandon();
    while (!frames_.empty()) pop_frame();
    for (TensorRegister& value : in_transit_) value.clear();
    in_transit_.clear();
    loans_.clear();
    for (size_t i = 0; i < results.size(); ++i) {
      if (!options.into_results || destinations_[i] != TensorBlock::of(results[i])) results[i] = {};
    }
    throw;
  }
}

void Machine::pass_weights(size_t first) {
  auto constants = static_cast<int32_t>(image_.constants().originals().size());
  for (size_t i = first; i < entry_->weights.size(); ++i) {
    TensorBlock* weight = SharedTensors::of(options_.weights)->original(entry_->weights[i]);
    tensors_[i] = {HeldBlock::borrowed(weight), {}, constants + entry_->weights[i]};
  }
}

void Machine::find_destinations(bool into_results) {
  const std::string& name = entry_->signature->name;
  int64_t bytes_on_gpu = 0;
  int64_t bytes_on_host = 0;
  for (size_t i = 0; i < results_.size(); ++i) {
    const Tensor* given = into_results && results_[i] ? &results_[i] : nullptr;
    if (given != nullptr) check_device(*given, "the buffer for a result of", name);
    if (!entry_->destinations.empty() && entry_->destinations[i] >= 0) {
      const Tensor& written = inputs_[entry_->destinations[i]];
      if (given != nullptr && given->data() != written.data())
        fail("{} writes result {} into its input {}, and takes no other buffer for it", name, i,
             entry_->signature->parameters[entry_->destinations[i]].name);
      given = &written;
    }
    TensorBlock* block = destinations_.emplace_back(given != nullptr ? TensorBlock::of(*given) : nullptr);
    if (block == nullptr) continue;
    (block->device.kind == DeviceKind::Cpu ? bytes_on_host : bytes_on_gpu) += block->size_bytes;
    for (size_t earlier = 0; entry_->destinations.empty() && earlier < i; ++earlier) {
      if (destinations_[earlier] != nullptr && overlap(*destinations_[earlier], *block))
        fail("{}: the buffers for results {} and {} overlap", name, earlier, i);
    }
  }
  if (bytes_on_gpu != bytes_on_host)
    priced_results_on_ = bytes_on_gpu > bytes_on_host ? ResultsOn::Gpu : ResultsOn::Host;
}

// A kernel's own parameters have been checked, and what it writes may be a view of them.
bool Machine::fits(const TensorBlock& destination, DType dtype, std::span<const int64_t> shape) const {
  if (!entry_->destinations.empty()) return destination.size_bytes == checked_size_bytes(dtype, shape);
  return destination.dtype == dtype && std::ranges::equal(destination.shape(), shape);
}

// The caller's buffer for a result, if kernels can write straight into it: they assume that buffers do not overlap.
TensorBlock* Machine::free_destination(uint32_t result, DeviceKind device, DType dtype,
                                       std::span<const int64_t> shape) const {
  TensorBlock* destination = destinations_[result];
  if (destination == nullptr || frames_.size() != 1 || destination->device.kind != device ||
      !fits(*destination, dtype, shape))
    return nullptr;
  int own = entry_->destinations.empty() ? -1 : entry_->destinations[result];
  for (int i = 0; i < std::ssize(inputs_); ++i) {
    if ((i != own || entry_->signature->parameters[i].read) && overlap(*destination, *TensorBlock::of(inputs_[i])))
      return nullptr;
  }
  return destination;
}

// `result` is the one that the tensor becomes, if no other register can hold the tensor; or else kAny.
bool Machine::is_expendable(const TensorRegister& tensor, uint32_t result) const {
  const TensorBlock* destination =
      result < destinations_.size() && is_in_entry_ && frames_.size() == 1 ? destinations_[result] : nullptr;
  auto is_ours = [&](const HeldBlock& held) {
    if (held.block == nullptr) return true;
    if (!held.foreign) return held.counted && held.block->references == 1 && held.block->base == nullptr;
    auto overlaps = [&](const Tensor& input) { return overlap(*destination, *TensorBlock::of(input)); };
    return destination != nullptr && destination->data == held.block->data && destination->dtype == held.block->dtype &&
           std::ranges::equal(destination->shape(), held.block->shape()) &&
           std::ranges::count_if(inputs_, overlaps) == 1;
  };
  return tensor.constant < 0 && is_ours(tensor.current) && is_ours(tensor.other);
}

Tensor Machine::hand_over(TensorRegister& value) {
  if (results_on_ != ResultsOn::EitherDevice) {
    devices_.ensure_on(value, results_on_ == ResultsOn::Host ? DeviceKind::Cpu : DeviceKind::Cuda);
  }
  HeldBlock& held = value.current;
  if (held.foreign) {
    Tensor copy = TensorBlock::adopt(devices_.allocate(value->device.kind, value->dtype, value->shape()));
    devices_.copy(TensorBlock::of(copy), held.block);
    return copy;
  }
  // The register's own reference goes to the first result that names it.
  return TensorBlock::adopt(std::exchange(held.counted, false) ? held.block : held.block->retain());
}

void Machine::fill_destinations(Words values) {
  for (size_t i = 0; i < values.size(); ++i) {
    TensorRegister& value = tensors_[values[i]];
    const TensorBlock* destination = destinations_[i];
    if (destination == nullptr) continue;
    if (!fits(*destination, value->dtype, value->shape())) {
      fail("{}: result {} is {}, but its buffer is {}", entry_->signature->name, i,
           type_text(value->dtype, value->shape()), type_text(destination->dtype, destination->shape()));
    }
    if (value.is_on(destination->device.kind)) devices_.ensure_on(value, destination->device.kind);
  }
  // A result may still lie in a buffer that another is about to be copied over, as after a swap.
  for (uint32_t source : values) {
    TensorRegister& value = tensors_[source];
    for (size_t i = 0; i < values.size(); ++i) {
      if (destinations_[i] == nullptr || destinations_[i]->data == tensors_[values[i]]->data ||
          !overlap(*destinations_[i], *value.current.block))
        continue;
      Tensor saved = TensorBlock::adopt(devices_.allocate(value->device.kind, value->dtype, value->shape()));
      devices_.copy(TensorBlock::of(saved), value.current.block);
      value.assign({HeldBlock::fresh(TensorBlock::take(std::move(saved))), {}});
    }
  }
  for (size_t i = 0; i < values.size(); ++i) {
    if (destinations_[i] == nullptr) continue;
    TensorRegister& value = tensors_[values[i]];
    if (destinations_[i]->data != value->data) devices_.copy(destinations_[i], value.current.block);
    if (!entry_->destinations.empty()) results_[i] = TensorBlock::adopt(destinations_[i]->retain());
  }
}

void Machine::return_from_entry(Words values) {
  if (values.size() > 1) send_results(values);
  // These come first, since one may be an input that is also another result's buffer.
  for (size_t i = 0; i < values.size(); ++i) {
    if (destinations_.empty() || destinations_[i] == nullptr) results_[i] = hand_over(tensors_[values[i]]);
  }
  if (!destinations_.empty()) fill_destinations(values);
  pop_frame();
}

}  // namespace weft::vm
