#include "vm/machine.h"

#include <algorithm>
#include <cstring>

#include "vm/base/host_builtins.h"
#include "vm/base/text.h"
#include "vm/explain.h"
#include "vm/size_arithmetic.h"

namespace weft::vm {
namespace {

using bytecode::ArgumentKind;
using bytecode::kAny;
using bytecode::Opcode;

// A list operand is a count and then its items.
std::span<const uint32_t> list_at(const uint32_t* word) { return {word + 1, *word}; }
const uint32_t* after(std::span<const uint32_t> list) { return list.data() + list.size(); }

}  // namespace

Machine::Machine(const Executable& executable, VMOptions options)
    : executable_(executable),
      image_(*Image::of(executable)),
      options_(std::move(options)),
      devices_(image_, options_),
      callees_(image_, options_),
      chooser_(image_, options_, devices_, callees_) {
  for (const schema::Function* function : *image_.tables().functions()) {
    Code& code = functions_.emplace_back();
    code.words = bytecode::as_span(function->code());
    code.scalars = bytecode::as_span(function->scalars());
    code.tensor_count = function->tensor_registers();
    for (const schema::Region* region : *function->regions()) code.regions.emplace_back(*region);
    for (uint32_t i = 0; i < function->parameters()->size(); ++i) {
      int result = function->parameters()->Get(i)->result();
      if (result < 0) continue;
      code.destinations.resize(function->results()->size(), -1);
      code.destinations[result] = static_cast<int>(i);
    }
  }
  for (const Signature& signature : image_.signatures())
    functions_[image_.function_index(signature)].signature = &signature;
  bind(std::exchange(options_.weights, {}));
  if (options_.device != DeviceKind::Cuda) return;
  try {
    open_gpu(options_.gpu_index);
  } catch (const Error& error) {
    fail("the GPU cannot be used: {}", error.what());
  }
}

Machine::~Machine() {
  try {
    if (gpu_is_open(options_.gpu_index)) devices_.wait();
  } catch (const std::exception& error) {
    try {
      log_line(options_, LogKind::Warning, str("warning: a call that was never waited for failed: {}", error.what()));
    } catch (...) {  // NOLINT(bugprone-empty-catch): there is nobody left to tell
    }
  }
}

std::vector<Placement> Machine::explain() const {
  std::vector<Placement> placements;
  // Loops follow the functions that start them.
  for (bool is_public : {true, false}) {
    for (const Code& code : functions_) {
      if ((code.signature != nullptr) != is_public) continue;
      for (const RegionChoices& choices : code.regions) {
        if (const Choice* choice = choices.latest())
          placements.push_back(explain_choice(image_.tables(), choices.region(), chooser_.machine(), *choice));
      }
    }
  }
  return placements;
}

void Machine::take_memory() {
  bases_.resize(kDeviceKinds.size());
  for (DeviceKind device : kDeviceKinds) {
    const PlanLayout::Needs& needs = layout_->needs[device];
    if (needs.is_tight) devices_.give_back_arena(device);
    if (needs.arena_bytes) bases_[static_cast<size_t>(device)] = devices_.arena(device, *needs.arena_bytes);
  }
  for (const PlanLayout::Loan& loan : layout_->loans) {
    loans_.push_back(TensorBlock::adopt(devices_.allocate(loan.device, DType::UInt8, {&loan.bytes, 1})));
    bases_.push_back(static_cast<char*>(loans_.back().data()));
  }
}

const uint32_t* Machine::start_plan(const Choice& choice) {
  devices_.expect_work(choice.expected_us);
  ++(devices_.counts.*choice.counter);
  layout_ = &choice.layout;
  if (!layout_->places.empty()) take_memory();
  if (chooser_.looks_ahead()) outlook_.enter_region(choice.gpu_gain_us);
  devices_.enter_plan(choice.kernels, chooser_.machine());
  const uint32_t* shortcut = choice.shortcut ? choice.shortcut->enter(scalars_) : nullptr;
  return shortcut != nullptr ? shortcut : frames_.back().code->words.data() + choice.entry;
}

std::span<const int64_t> Machine::gather_scalars(Words registers) {
  for (size_t i = 0; i < registers.size(); ++i) gathered_[i] = scalars_[registers[i]];
  return {gathered_.data(), registers.size()};
}

void Machine::gather_arguments(Words arguments) {
  int64_t* next = gathered_.data();
  for (uint32_t argument : arguments) {
    uint32_t index = bytecode::argument_index(argument);
    switch (bytecode::argument_kind(argument)) {
      case ArgumentKind::Scalar: *next++ = scalars_[index]; break;
      case ArgumentKind::Tensor: *next++ = reinterpret_cast<int64_t>(tensors_[index]->data); break;
      case ArgumentKind::Temporary: {
        const PlanLayout::Place& place = layout_->places[index];
        *next++ = reinterpret_cast<int64_t>(bases_[place.base] + place.offset);
        break;
      }
      case ArgumentKind::TensorOnGpu:
        *next++ =
            tensors_[index]->device.kind == DeviceKind::Cpu ? 0 : reinterpret_cast<int64_t>(tensors_[index]->data);
        break;
    }
  }
}

TensorBlock* Machine::loan_for(uint32_t tensor, DeviceKind device) const {
  for (size_t i = 0; i < loans_.size(); ++i) {
    if (layout_->loans[i].tensor == tensor && layout_->loans[i].device == device) return TensorBlock::of(loans_[i]);
  }
  return nullptr;
}

void Machine::allocate(uint32_t tensor, DeviceKind device, DType dtype, uint32_t result, Words extents) {
  TensorRegister& into = tensors_[tensor];
  std::span<const int64_t> shape = gather_scalars(extents);
  int64_t bytes = checked_size_bytes(dtype, shape);
  if (result < destinations_.size()) {
    if (TensorBlock* destination = free_destination(result, device, dtype, shape)) {
      into.assign({HeldBlock::borrowed(destination), {}});
      return devices_.ensure_on(into, device);
    }
  }
  TensorBlock* spare = result < results_.size() && device == DeviceKind::Cpu && destinations_.empty()
                           ? TensorBlock::of(results_[result])
                           : nullptr;
  TensorBlock* block = loan_for(tensor, device);
  if (block != nullptr && bytes <= block->capacity_bytes) {
    block->retain()->describe(dtype, shape, bytes);
  } else if (spare != nullptr && bytes <= spare->capacity_bytes) {
    block = TensorBlock::take(std::move(results_[result]));
    block->describe(dtype, shape, bytes);
  } else {
    block = devices_.allocate(device, dtype, shape);
  }
  if (into.current.block != nullptr) into.clear();
  into.current.block = block;
  into.current.counted = true;
}

void Machine::view(TensorRegister& into, const TensorRegister& of, DType dtype, Words extents) {
  std::span<const int64_t> shape = gather_scalars(extents);
  if (checked_size_bytes(dtype, shape) != of->size_bytes) {
    fail("cannot view {} as {}", type_text(of->dtype, of->shape()), type_text(dtype, shape));
  }
  into.assign({{wrap_memory(of->data, of->device, dtype, shape, of.current.block), true, of.current.foreign}, {}});
}

void Machine::pack(TensorRegister& into, DType dtype, bool is_vector, Words values) {
  int64_t count = std::ssize(values);
  into.assign({HeldBlock::fresh(devices_.allocate(DeviceKind::Cpu, dtype, {&count, is_vector ? 1U : 0U})), {}});
  for (int64_t i = 0; i < count; ++i) write_element(dtype, into->data, i, {scalars_[values[i]]});
}

bool Machine::unpack(TensorRegister& tensor, Words words) {
  DeviceKind device = tensor.is_on(DeviceKind::Cuda) ? DeviceKind::Cuda : DeviceKind::Cpu;
  devices_.ensure_on(tensor, device);
  // Zeros when they are not needed, so that a replayed launch has the same arguments each time.
  int64_t left = device == DeviceKind::Cpu ? tensor->size_bytes : 0;
  const char* next = static_cast<const char*>(tensor->data);
  for (uint32_t word : words) {
    int64_t bytes = std::min<int64_t>(left, sizeof(int64_t));
    scalars_[word] = 0;
    if (bytes > 0) std::memcpy(&scalars_[word], next, bytes);
    next += bytes;
    left -= bytes;
  }
  return device == DeviceKind::Cpu;
}

void Machine::send(Words tensors, DeviceKind device) {
  if (device == DeviceKind::Cpu && !gpu_is_open(devices_.gpu_index())) return;
  for (uint32_t tensor : tensors) {
    if (tensors_[tensor]->device.kind != device) devices_.send(tensors_[tensor], device);
  }
}

void Machine::send_results(Words tensors) {
  // A caller's own buffer is copied into directly, and a callee's results may have further to go.
  if (results_on_ == ResultsOn::EitherDevice || frames_.size() > 1 || !destinations_.empty()) return;
  DeviceKind device = results_on_ == ResultsOn::Host ? DeviceKind::Cpu : DeviceKind::Cuda;
  for (uint32_t tensor : tensors) {
    if (tensors_[tensor]->device.kind != device) devices_.send_result(tensors_[tensor], device);
  }
}

int64_t Machine::read(TensorRegister& tensor, uint32_t index) {
  if (index >= tensor->size_bytes / bytes_of(tensor->dtype)) {
    fail("cannot read element {} of {}", index, type_text(tensor->dtype, tensor->shape()));
  }
  devices_.ensure_on(tensor, DeviceKind::Cpu);
  return read_element(tensor->dtype, tensor->data, index).bits;
}

void Machine::fail_on_type(const TensorRegister& tensor, uint32_t message, int64_t expected) const {
  throw Error(fill_values(image_.string(message), type_text(tensor->dtype, tensor->shape()), std::to_string(expected)));
}

void Machine::run() {
  region_start_ = nullptr;
  for (const uint32_t* start = frames_.back().code->words.data();; start = region_start_ + 2) {
    try {
      return run_from(start);
    } catch (const OutOfMemory& error) {
      loans_.clear();
      // A region writes only to what it makes itself, so it can start again.
      if (error.device.kind != DeviceKind::Cuda || region_start_ == nullptr) throw;
      RegionChoices& choices = region_at(region_start_);
      const Choice* failed = choices.latest();
      if (failed == nullptr || device_of(*choices.region().plans()->Get(failed->plan)) == DeviceKind::Cpu) throw;
      if (!chooser_.fall_back(choices.region(), error.what())) throw;
      // The code after `enter_region` chooses afresh.
      choices.reject_latest();
    }
  }
}

void Machine::run_from(const uint32_t* pc) {
  // `w(n)` is operand n of the instruction at `pc`, and `s(n)` and `t(n)` are the registers that it names.
  auto w = [&](int n) { return pc[1 + n]; };
  auto s = [&](int n) -> int64_t& { return scalars_[w(n)]; };
  auto t = [&](int n) -> TensorRegister& { return tensors_[w(n)]; };
  auto list = [&](int n) { return list_at(pc + 1 + n); };
  auto set_scalar = [&](int64_t value, int operand_count) {
    s(0) = value;
    pc += 1 + operand_count;
  };
  while (true) {
    switch (static_cast<Opcode>(*pc)) {
      case Opcode::Add: set_scalar(combine_sizes(Opcode::Add, s(1), s(2)), 3); break;
      case Opcode::Subtract: set_scalar(combine_sizes(Opcode::Subtract, s(1), s(2)), 3); break;
      case Opcode::Multiply: set_scalar(combine_sizes(Opcode::Multiply, s(1), s(2)), 3); break;
      case Opcode::FloorDivide: set_scalar(combine_sizes(Opcode::FloorDivide, s(1), s(2)), 3); break;
      case Opcode::FloorModulo: set_scalar(combine_sizes(Opcode::FloorModulo, s(1), s(2)), 3); break;
      case Opcode::Minimum: set_scalar(combine_sizes(Opcode::Minimum, s(1), s(2)), 3); break;
      case Opcode::Maximum: set_scalar(combine_sizes(Opcode::Maximum, s(1), s(2)), 3); break;
      case Opcode::Less: set_scalar(combine_sizes(Opcode::Less, s(1), s(2)), 3); break;
      case Opcode::Equal: set_scalar(combine_sizes(Opcode::Equal, s(1), s(2)), 3); break;
      case Opcode::Select: set_scalar(s(1) != 0 ? s(2) : s(3), 4); break;
      case Opcode::Extent: set_scalar(t(1)->extents[w(2)], 3); break;

      case Opcode::CheckType:
        if ((w(1) != static_cast<uint32_t>(t(0)->dtype) && w(1) != kAny) || (w(2) != t(0)->rank && w(2) != kAny)) {
          fail_on_type(t(0), w(3));
        }
        pc += 5;
        break;
      case Opcode::CheckExtent:
        if (t(0)->extents[w(1)] != s(2)) fail_on_type(t(0), w(3), s(2));
        pc += 5;
        break;
      case Opcode::Require:
        if (s(0) == 0) throw Error(fill_values(image_.string(w(1)), std::to_string(s(2)), std::to_string(s(3))));
        pc += 5;
        break;

      case Opcode::Read: set_scalar(read(t(1), w(2)), 3); break;
      case Opcode::Pack:
        pack(t(0), static_cast<DType>(w(1)), w(2) != 0, list(3));
        pc = after(list(3));
        break;
      case Opcode::Constant:
        t(0).assign({HeldBlock::borrowed(image_.constants().original(w(1))), {}, static_cast<int32_t>(w(1))});
        pc += 3;
        break;
      case Opcode::Share:
        t(0).assign(t(1).share());
        pc += 3;
        break;
      case Opcode::View:
        view(t(0), t(1), static_cast<DType>(w(2)), list(3));
        pc = after(list(3));
        break;
      case Opcode::Allocate:
        allocate(w(0), static_cast<DeviceKind>(w(1)), static_cast<DType>(w(2)), w(3), list(4));
        pc = after(list(4));
        break;
      case Opcode::AllocatePinned:
        t(0).assign(
            {HeldBlock::fresh(devices_.allocate_pinned(static_cast<DType>(w(1)), gather_scalars(list(2)))), {}});
        pc = after(list(2));
        break;
      case Opcode::AllocateFor:
        t(0).assign({HeldBlock::fresh(devices_.allocate(callees_.device_of(w(1)), static_cast<DType>(w(2)),
                                                        gather_scalars(list(3)))),
                     {}});
        pc = after(list(3));
        break;
      case Opcode::EnsureOn:
        devices_.ensure_on(t(0), static_cast<DeviceKind>(w(1)));
        pc += 3;
        break;
      case Opcode::Send:
        send(list(1), static_cast<DeviceKind>(w(0)));
        pc = after(list(1));
        break;
      case Opcode::SendResults:
        send_results(list(0));
        pc = after(list(0));
        break;
      case Opcode::SendFor:
        send({pc + 2, 1}, callees_.device_of(w(0)));
        pc += 3;
        break;
      case Opcode::IsExpendable: set_scalar(is_expendable(t(1), w(2)) ? 1 : 0, 3); break;
      case Opcode::TakeOver:
        devices_.claim(t(1), static_cast<DeviceKind>(w(2)));
        t(0).assign(t(1).share());
        // The region cannot start again once it has written over an input.
        region_start_ = nullptr;
        pc += 4;
        break;
      case Opcode::Claim:
        devices_.claim(t(0), static_cast<DeviceKind>(w(1)));
        pc += 3;
        break;
      case Opcode::Unpack:
        s(0) = unpack(t(1), list(2)) ? 1 : 0;
        pc = after(list(2));
        break;
      case Opcode::Release:
        t(0).clear();
        pc += 2;
        break;

      case Opcode::EnterRegion: {
        region_start_ = pc;
        const Choice* choice = region_at(pc).find(situation());
        pc = choice != nullptr ? start_plan(*choice) : pc + 2;
        break;
      }
      case Opcode::ChoosePlan: {
        RegionChoices& choices = region_at(pc);
        devices_.expect_work(DeviceSet::kForever);
        ++devices_.counts.choices;
        Choice choice = chooser_.choose(choices.region(), situation());
        const Code& code = *frames_.back().code;
        if (choices.has_sizes())
          choice.shortcut = PlanShortcut::find(code.words, choice.entry, {scalars_, code.scalars.size()});
        // Choosing may have opened the GPU, so the situation is taken afresh.
        pc = start_plan(choices.remember(std::move(choice), situation()));
        break;
      }
      case Opcode::LeaveRegion:
        region_start_ = nullptr;
        loans_.clear();
        pc = frames_.back().code->words.data() + w(0);
        break;
      case Opcode::RunOnCpu:
        gather_arguments(list(1));
        devices_.run_on_cpu(w(0), gathered_.data());
        pc = after(list(1));
        break;
      case Opcode::RunOnGpu:
        gather_arguments(list(2));
        devices_.run_on_gpu(w(0), s(1), gathered_.data(), list(2).size());
        pc = after(list(2));
        break;

      case Opcode::Jump: pc = frames_.back().code->words.data() + w(0); break;
      case Opcode::JumpUnless: pc = s(0) != 0 ? pc + 3 : frames_.back().code->words.data() + w(1); break;
      case Opcode::Call: pc = call_function(functions_[w(0)], list(1), after(list(1))); break;
      case Opcode::TailCall: pc = call_function(functions_[w(0)], list(1), nullptr); break;
      case Opcode::CallHost: {
        Words arguments = list_at(after(list(2)));
        Words results = list_at(after(arguments));
        call_host(w(0), w(1), list(2), arguments, results);
        pc = after(results);
        break;
      }
      case Opcode::Return:
        if (frames_.size() == 1) return return_from_entry(list(0));
        pc = return_to_caller(list(0));
        break;
    }
  }
}

}  // namespace weft::vm
