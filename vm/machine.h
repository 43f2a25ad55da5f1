// The register machine behind a VM. It trusts the verifier, and checks only what depends on the inputs.
#pragma once

#include "vm/bytecode/opcodes.h"
#include "vm/plan_choice.h"

namespace weft::vm {

class Machine {
 public:
  Machine(const Executable& executable, VMOptions options);
  ~Machine();

  static Machine& of(const Function& function) { return *function.machine_; }

  const Executable& executable() const { return executable_; }
  const Signature& signature(int function) const { return *functions_[function].signature; }
  DeviceSet& devices() { return devices_; }

  void call(int function, std::span<const Tensor> inputs, std::span<Tensor> results, const CallOptions& options,
            bool waits);
  void bind(const Weights& weights);
  void prepare(int function, const std::vector<std::vector<int64_t>>& shapes, DeviceKind inputs_on, ResultsOn where);
  std::vector<Placement> explain() const;

 private:
  /// A function with its tables resolved.
  struct Code {
    std::span<const uint32_t> words;
    std::span<const int64_t> scalars;
    uint32_t tensor_count = 0;
    std::vector<RegionChoices> regions;
    /// Null for a private function.
    const Signature* signature = nullptr;
    /// For each result, the parameter that it is written into, or -1. Empty if there are none.
    std::vector<int> destinations;
    /// For each parameter, its index among the weights, or -1. Empty if none are bound.
    std::vector<int> weights;
  };

  struct Frame {
    Code* code = nullptr;
    size_t scalar_base = 0;
    size_t tensor_base = 0;
    /// In a frame that has called another: the registers that it passed, and the list of those that take the results.
    std::span<const uint32_t> arguments;
    const uint32_t* resume = nullptr;
  };

  using Words = std::span<const uint32_t>;

  // machine_entry.cpp: the caller's call.
  void check_call(const Code& code, std::span<const Tensor> inputs, size_t result_count) const;
  void check_device(const Tensor& tensor, std::string_view role, const std::string& name) const;
  void pass_weights(size_t first);
  void find_destinations(bool into_results);
  bool fits(const TensorBlock& destination, DType dtype, std::span<const int64_t> shape) const;
  TensorBlock* free_destination(uint32_t result, DeviceKind device, DType dtype, std::span<const int64_t> shape) const;
  bool is_expendable(const TensorRegister& tensor, uint32_t result) const;
  Tensor hand_over(TensorRegister& value);
  void fill_destinations(Words values);
  void return_from_entry(Words values);

  // machine_calls.cpp: calls of its own functions, and of those that were registered.
  void push_frame(Code& code);
  void pop_frame() noexcept;
  const uint32_t* call_function(Code& callee, Words arguments, const uint32_t* resume);
  const uint32_t* return_to_caller(Words values);
  void hand_back_copies();
  void call_host(uint32_t name, uint32_t place, Words passing, Words arguments, Words results);

  // machine_preparation.cpp
  bool rehearse(int function, std::span<const Tensor> inputs, ResultsOn where);

  // machine.cpp: the instructions.
  /// Runs to the end, starting a region again on the CPU if the GPU runs out of memory in it.
  void run();
  void run_from(const uint32_t* pc);
  RegionChoices& region_at(const uint32_t* pc) { return frames_.back().code->regions[pc[1]]; }
  void take_memory();
  const uint32_t* start_plan(const Choice& choice);
  Situation situation() const {
    return {
        scalars_, tensors_, priced_results_on_, gpu_is_open(devices_.gpu_index()), &outlook_, devices_.is_captured()};
  }
  std::span<const int64_t> gather_scalars(Words registers);
  void gather_arguments(Words arguments);
  TensorBlock* loan_for(uint32_t tensor, DeviceKind device) const;
  void allocate(uint32_t tensor, DeviceKind device, DType dtype, uint32_t result, Words extents);
  void view(TensorRegister& into, const TensorRegister& of, DType dtype, Words extents);
  void pack(TensorRegister& into, DType dtype, bool is_vector, Words values);
  bool unpack(TensorRegister& tensor, Words words);
  void send(Words tensors, DeviceKind device);
  void send_results(Words tensors);
  int64_t read(TensorRegister& tensor, uint32_t index);
  [[noreturn]] void fail_on_type(const TensorRegister& tensor, uint32_t message, int64_t expected = 0) const;

  Executable executable_;
  const Image& image_;
  VMOptions options_;
  DeviceSet devices_;
  Callees callees_;
  PlanChooser chooser_;
  std::vector<Code> functions_;

  // The call in progress.
  std::span<const Tensor> inputs_;
  std::span<Tensor> results_;
  ResultsOn results_on_ = ResultsOn::Host;
  /// Where most of them go, the caller's buffers counted.
  ResultsOn priced_results_on_ = ResultsOn::Host;
  /// For each result, the caller's buffer or null. Empty if there are none.
  std::vector<TensorBlock*> destinations_;
  const Code* entry_ = nullptr;
  /// The first frame is still the one that took the caller's inputs.
  bool is_in_entry_ = false;
  /// Counts down to where a rehearsal stops. Negative in a real call.
  int64_t calls_left_ = -1;
  std::vector<Frame> frames_;
  std::vector<int64_t> scalar_stack_;
  /// Registers above the top frame are always empty.
  std::vector<TensorRegister> tensor_stack_;
  std::vector<TensorRegister> in_transit_;
  int64_t* scalars_ = nullptr;
  TensorRegister* tensors_ = nullptr;
  /// The `enter_region` of the plan that is running, or else null.
  const uint32_t* region_start_ = nullptr;
  const PlanLayout* layout_ = nullptr;
  /// The blocks of the layout's loans, until the plan ends.
  std::vector<Tensor> loans_;
  /// The addresses that the layout's places count from.
  std::vector<char*> bases_ = std::vector<char*>(kDeviceKinds.size());
  std::array<int64_t, bytecode::kMaxKernelArguments + 2> gathered_{};
  Outlook outlook_;
};

}  // namespace weft::vm
