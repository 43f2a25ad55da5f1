// Runs the functions of an executable.
#pragma once

#include <functional>

#include "weft/counters.h"
#include "weft/executable.h"
#include "weft/weights.h"

namespace weft {

namespace vm {
class Machine;
}

/// The target of `R.call_packed` and its kin. Its arguments are on the host; a string is a vector of uint8. It may
/// write only to the tensors that `R.call_dps_packed` passes last.
using HostFunction = std::function<std::vector<Tensor>(std::span<const Tensor> arguments)>;

/// What a GpuFunction has to work with, for the length of its call.
struct GpuContext {
  /// A CUstream or cudaStream_t, in the GPU's primary context.
  void* stream = nullptr;
  /// Uninitialised memory on the GPU that is safe to write in the stream's order, for a result or for scratch.
  std::function<Tensor(DType dtype, std::span<const int64_t> shape)> allocate;
};

/// Like a HostFunction, but its tensors are on the GPU, and it enqueues its work on the stream without waiting for it.
/// Numbers, shapes and strings among its arguments stay on the host.
struct GpuFunction {
  std::function<std::vector<Tensor>(std::span<const Tensor> arguments, const GpuContext& context)> run;
  /// It does nothing but enqueue, so it may be part of a CUDA graph that the caller is capturing.
  bool may_be_captured = false;
};

/// One kernel that has run.
struct KernelRun {
  std::string_view name;
  /// "file:line:column" of the call.
  std::string_view source;
  DeviceKind device = DeviceKind::Cpu;
  double duration_us = 0;
};

/// What `R.print` prints, or a warning. There may come to be other kinds.
enum class LogKind : uint8_t { Print, Warning };

/// The callbacks run on the thread that made the call, and what they throw ends it.
struct VMOptions {
  /// Empty: each kernel goes where its pin says, or else where the call is predicted to be fastest.
  std::optional<DeviceKind> device;
  /// Which GPU to use, whether by choice or by `device`.
  int gpu_index = 0;
  /// CPU threads, the caller's among them. 0: as many as this process may use. All VMs share one pool of them, and a
  /// kernel that finds it busy runs on the caller's alone.
  int threads = 0;
  /// How many calls share the one-time cost of opening the GPU. 0: so many that it does not count.
  int64_t expected_calls = 0;
  /// See VM::bind.
  Weights weights;
  /// Of a name that is in both, the GPU's function is used, unless `device` is the CPU or the GPU cannot be opened.
  std::map<std::string, HostFunction, std::less<>> host_functions;
  std::map<std::string, GpuFunction, std::less<>> gpu_functions;
  /// Run this plan, as VM::explain numbers them, in each region that has it. It cannot be given with `device`.
  std::optional<int> plan;
  /// The machine profile that prices plans. Empty: the one that calibration stored, or else the defaults.
  std::string machine_file;
  /// Without `device` or `plan`: if the GPU cannot be opened or runs out of memory, warn once and use the CPU.
  bool fall_back_to_cpu = true;
  /// Replay runs of GPU kernels as CUDA graphs.
  bool cuda_graphs = true;
  /// Takes each line that would go to stderr.
  std::function<void(LogKind kind, const std::string& line)> log;
  /// Is told of each kernel. GPU kernels are then launched one by one, and waited for.
  std::function<void(const KernelRun& kernel)> on_kernel;
  /// Runs at most once in a call, before anything that may make it last over 50 microseconds. It is the place to let go
  /// of an interpreter's lock, which costs too much to do for every call.
  std::function<void()> before_long_work;
};

/// Adds the functions of a shared library that defines `weft_register_plugin`, as weft/c_api.h describes it. The
/// library stays loaded.
WEFT_API void load_plugin(const std::string& path, VMOptions& options);

/// Where the caller wants the results. Moving them there is part of a plan's price.
enum class ResultsOn : uint8_t { Host, Gpu, EitherDevice };

struct CallOptions {
  ResultsOn results_on = ResultsOn::Host;
  /// Each result that is not null on entry is a buffer to write into, on either device, of the very type and shape.
  /// It may also be an input: that is how state such as a cache is updated in place.
  bool into_results = false;
  /// A CUstream or cudaStream_t; null is the default stream. The call's GPU work goes into it, and is waited for only
  /// as far as results on the host need. A GPU kernel's error then comes from VM::wait or from the next call.
  std::optional<void*> stream;
};

/// In weft/placement.h.
struct Placement;
/// In weft/profile.h.
struct Profile;

/// A function bound to a VM, which it must not outlive.
class WEFT_API Function {
 public:
  /// Fills `results`, dropping what they held, and returns once all the work is done. The inputs may be on either
  /// device, and may leave out the last parameters if the VM has weights for them. After the first call at given sizes,
  /// this allocates from the heap only to build a CUDA graph.
  void call(std::span<const Tensor> inputs, std::span<Tensor> results, ResultsOn where = ResultsOn::Host) const;
  void call(std::span<const Tensor> inputs, std::span<Tensor> results, const CallOptions& options) const;
  /// Like `call`, but GPU work may still be running on return: VM::wait completes it and reports its errors.
  void enqueue(std::span<const Tensor> inputs, std::span<Tensor> results) const;
  /// Like `call`, returning results on the host.
  std::vector<Tensor> operator()(const std::vector<Tensor>& inputs) const;

  /// Does what would make the first calls with inputs of these shapes slow: it opens the GPU if their plans use it,
  /// uploads the weights, reserves the memory and builds the CUDA graphs. It runs the function on made-up values, and
  /// so calls the functions that were registered; loops are cut short, and errors that the values cause are dropped.
  void prepare(const std::vector<std::vector<int64_t>>& shapes, DeviceKind inputs_on = DeviceKind::Cpu,
               ResultsOn results_on = ResultsOn::Host) const;

  const Signature& signature() const;

 private:
  friend class VM;
  friend class vm::Machine;
  Function(vm::Machine* machine, int index) : machine_(machine), index_(index) {}

  vm::Machine* machine_;
  int index_;
};

/// Cheap to make, and for one thread at a time. Results outlive it.
class WEFT_API VM {
 public:
  /// Throws if `options` name a GPU that cannot be used. Otherwise the GPU is opened only when a plan needs it.
  explicit VM(const Executable& executable, VMOptions options = {});
  VM(VM&&) noexcept;
  VM& operator=(VM&&) noexcept;
  ~VM();

  /// See Executable::function.
  Function function(std::string_view name = {}) &;
  /// Gives the parameters of these names their values, in place of the weights that were bound before. A dot in a name
  /// also stands for an underscore. It throws, and changes nothing, if a tensor does not fit or none has a parameter.
  void bind(const Weights& weights);
  void wait();
  /// Makes the call in progress throw, within a part of one CPU kernel. GPU kernels that were launched run to their
  /// end. A call that has not begun is not affected, so repeat this until the call returns. Safe from any thread, and
  /// from a signal handler.
  void cancel();
  /// Gives back the arenas; the next call makes new ones. weft/memory.h trims the pools.
  void trim();

  Counters counters() const;
  /// Why each region that has run went where it did.
  std::vector<Placement> explain() const;
  /// Runs `calls` with every kernel and copy timed on its own device, and waited for.
  Profile profile(const std::function<void()>& calls);

 private:
  std::unique_ptr<vm::Machine> machine_;
};

}  // namespace weft
