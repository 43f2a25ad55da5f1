// How the machine calls functions: its own, and those that were registered.
#include <algorithm>

#include "vm/base/host_builtins.h"
#include "vm/base/text.h"
#include "vm/machine.h"

namespace weft::vm {
namespace {

constexpr size_t kMaxCallDepth = 100000;
constexpr size_t kMaxStackRegisters = size_t{1} << 23;
constexpr double kCallUs = 0.1;

}  // namespace

void Machine::push_frame(Code& code) {
  size_t scalar_base = 0;
  size_t tensor_base = 0;
  if (!frames_.empty()) {
    scalar_base = frames_.back().scalar_base + frames_.back().code->scalars.size();
    tensor_base = frames_.back().tensor_base + frames_.back().code->tensor_count;
    if (frames_.size() >= kMaxCallDepth || scalar_base + tensor_base > kMaxStackRegisters) {
      fail("{}: calls are nested {} deep, which is the limit; only tail calls may recurse without end",
           entry_->signature->name, frames_.size());
    }
  }
  if (scalar_stack_.size() < scalar_base + code.scalars.size()) scalar_stack_.resize(scalar_base + code.scalars.size());
  if (tensor_stack_.size() < tensor_base + code.tensor_count) tensor_stack_.resize(tensor_base + code.tensor_count);
  // Filled in place: copying a structure that was just written field by field stalls the processor.
  Frame& frame = frames_.emplace_back();
  frame.code = &code;
  frame.scalar_base = scalar_base;
  frame.tensor_base = tensor_base;
  scalars_ = scalar_stack_.data() + scalar_base;
  tensors_ = tensor_stack_.data() + tensor_base;
  std::ranges::copy(code.scalars, scalars_);
}

void Machine::pop_frame() noexcept {
  const Frame& frame = frames_.back();
  // Last in, first out, so that the pools give the next call the same blocks, and its graphs need no patches.
  for (size_t i = frame.tensor_base + frame.code->tensor_count; i-- > frame.tensor_base;) tensor_stack_[i].clear();
  frames_.pop_back();
}

// A null `resume` makes this a tail call.
const uint32_t* Machine::call_function(Code& callee, Words arguments, const uint32_t* resume) {
  if (devices_.cancelled() != 0 || calls_left_-- == 0) fail("the call was cancelled");
  devices_.expect_work(kCallUs);
  is_in_entry_ &= resume != nullptr || frames_.size() > 1;
  for (uint32_t argument : arguments) in_transit_.push_back(tensors_[argument].share());
  frames_.back().arguments = arguments;
  frames_.back().resume = resume;
  if (resume == nullptr) pop_frame();
  push_frame(callee);
  std::ranges::copy(in_transit_, tensors_);
  in_transit_.clear();
  return callee.words.data();
}

// What the callee copied to the other device need not be copied again by its caller.
void Machine::hand_back_copies() {
  const Frame& caller = frames_[frames_.size() - 2];
  for (const TensorRegister& own : std::span(tensors_, frames_.back().code->tensor_count)) {
    if (own.other.block == nullptr) continue;
    for (uint32_t argument : caller.arguments) {
      TensorRegister& passed = tensor_stack_[caller.tensor_base + argument];
      if (passed.is_on_both()) continue;
      if (passed.current.block == own.current.block) passed.other = own.other.share();
      if (passed.current.block == own.other.block) passed.other = own.current.share();
    }
  }
}

const uint32_t* Machine::return_to_caller(Words values) {
  hand_back_copies();
  for (uint32_t value : values) in_transit_.push_back(tensors_[value].share());
  pop_frame();
  const Frame& caller = frames_.back();
  scalars_ = scalar_stack_.data() + caller.scalar_base;
  tensors_ = tensor_stack_.data() + caller.tensor_base;
  const uint32_t* next = caller.resume + 1;
  for (const TensorRegister& value : in_transit_) tensors_[*next++].assign(value);
  in_transit_.clear();
  return next;
}

void Machine::call_host(uint32_t name, uint32_t place, Words passing, Words arguments, Words results) {
  devices_.expect_work(DeviceSet::kForever);
  const GpuFunction* on_gpu = callees_.on_gpu(name);
  // It only looks at a shape, which needs no copy.
  bool reads_nothing = on_gpu == nullptr && image_.string(name) == kShapeFunction;
  if (devices_.is_captured() && !reads_nothing && (on_gpu == nullptr || !on_gpu->may_be_captured))
    devices_.refuse_if_captured(str("call {}, which may not be captured", quote(image_.string(name))));
  std::vector<Tensor> values;
  for (size_t i = 0; i < arguments.size(); ++i) {
    TensorRegister& tensor = tensors_[arguments[i]];
    bool goes_to_gpu = on_gpu != nullptr && static_cast<bytecode::Passing>(passing[i]) != bytecode::Passing::OnHost;
    DeviceKind device = goes_to_gpu ? DeviceKind::Cuda : DeviceKind::Cpu;
    if (!reads_nothing) devices_.ensure_on(tensor, device);
    // The function may write into its arguments, which would leave the other copy stale.
    if (!reads_nothing && tensor.constant < 0) tensor.other.clear();
    Tensor value = TensorBlock::adopt(tensor->retain());
    // Marked as lent, so that a binding can tell what is not the call's own to change: an input, or a weight.
    bool is_lent = device == DeviceKind::Cpu && tensor.current.foreign && !reads_nothing;
    values.push_back(
        is_lent ? Tensor::borrow(value.data(), value.dtype(), value.shape(), {}, std::make_shared<Tensor>(value))
                : value);
  }
  std::vector<Tensor> returned;
  if (on_gpu != nullptr) {
    auto allocate_result = [this](DType dtype, std::span<const int64_t> shape) {
      return TensorBlock::adopt(devices_.allocate(DeviceKind::Cuda, dtype, shape));
    };
    returned = on_gpu->run(values, {devices_.stream().native_handle(), allocate_result});
  } else if (calls_left_ < 0 || image_.string(name) != kPrintFunction) {
    devices_.yield_to_host();
    returned = run_host_function(options_, image_.string(name), image_.string(place), values);
  }
  auto is_argument = [&](const Tensor& result) {
    return std::ranges::count(values, TensorBlock::of(result), TensorBlock::of) > 0;
  };
  if (!passing.empty() && static_cast<bytecode::Passing>(passing.back()) == bytecode::Passing::Fills &&
      !std::ranges::all_of(returned, is_argument))
    fail("{}: {} must write its results into its last arguments, and not return them", image_.string(place),
         quote(image_.string(name)));
  check_host_results(image_.string(name), image_.string(place), returned, results.size());
  values = std::move(returned);
  for (size_t i = 0; i < results.size(); ++i) {
    check_device(values.at(i), "a result of", std::string(image_.string(name)));
    // Foreign if the function may still hold it.
    TensorBlock* block = TensorBlock::take(std::move(values[i]));
    tensors_[results[i]].assign({{block, true, block->references != 1 || block->capacity_bytes == 0}, {}});
  }
}

}  // namespace weft::vm
