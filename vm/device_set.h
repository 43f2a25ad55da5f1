// The devices as one VM sees them: its CPU context, its GPU stream and its arenas. The GPU is opened on first use.
#pragma once

#include "vm/capture_memory.h"
#include "vm/devices/launch_queue.h"
#include "vm/devices/transfers.h"
#include "vm/image.h"
#include "vm/profiler.h"
#include "vm/tensor_register.h"

namespace weft::vm {

class DeviceSet {
 public:
  static constexpr double kForever = std::numeric_limits<double>::infinity();

  /// `options` must outlive it.
  DeviceSet(const Image& image, const VMOptions& options);

  int threads() const { return static_cast<int>(context_.threads); }
  int gpu_index() const { return gpu_index_; }
  std::atomic<int64_t>& cancelled() { return context_.cancelled; }
  /// One that came after the last call had ended is not meant for the next.
  void forget_cancellation() { context_.cancelled.store(0, std::memory_order_relaxed); }

  /// In what `counters` returns, those that it does not work out.
  Counters counts;
  Counters counters() const;

  /// Throws if a kernel of an earlier call is known to have failed.
  void begin_call(std::optional<void*> callers_stream) {
    brief_us_ = options_.before_long_work ? kBriefCallUs : kForever;
    if (callers_stream || callers_stream_) change_stream(callers_stream);
    if (gpu_busy_ && !is_captured_) raise_gpu_failure();
  }
  /// Without `waits`, the kernels may go on.
  void end_call(bool waits) {
    if (gpu_busy_ || is_borrowing_) end_gpu_call(waits);
  }
  /// Says that the call is about to take this much longer.
  void expect_work(double us) {
    brief_us_ -= us;
    if (brief_us_ < 0) announce_long_work();
  }
  /// Whether the call's stream is being captured in a graph of the caller's.
  bool is_captured() const { return is_captured_; }
  void refuse_if_captured(std::string_view what) const {
    if (is_captured_) fail_in_capture(what);
  }

  /// The registers of weights number them after the constants. The GPU must be idle.
  void replace_weights(const Weights& old, const SharedTensors* weights);

  Profiler create_profiler() const { return {image_.tables(), gpu_index_}; }
  /// Runs `calls` under `profiler`, and finishes it.
  Profile profile(Profiler& profiler, const std::function<void()>& calls);

  /// Opens the GPU and loads the executable's code onto it. Throws if either fails.
  void prepare_gpu();
  /// Work enqueued on it counts as this VM's, which `wait` completes.
  GpuStream& stream() {
    if (!stream_) open_stream();
    gpu_busy_ = true;
    return *stream_;
  }

  TensorBlock* allocate(DeviceKind device, DType dtype, std::span<const int64_t> shape) {
    return device == DeviceKind::Cpu ? host_pool_.allocate(dtype, shape) : allocate_on_gpu(dtype, shape);
  }
  /// Host memory from which an upload needs no staging, where that can be had.
  TensorBlock* allocate_pinned(DType dtype, std::span<const int64_t> shape) {
    if (!stream_) open_stream();
    return transfers_->allocate_on_host(dtype, shape);
  }
  /// The start of at least `bytes`, valid until the next call for the same device.
  char* arena(DeviceKind device, int64_t bytes);
  /// To the system, not to the pool's cache, where outgrown arenas would pile up.
  void give_back_arena(DeviceKind device);
  /// What the pool's limit leaves for a plan, counting the arena as free. INT64_MAX if there is no limit.
  int64_t room_bytes(DeviceKind device) const;

  /// Says that the tensor will be needed on `device`, so that the copy can start early or travel with others.
  void send(TensorRegister& tensor, DeviceKind device);
  /// The same, where nothing needs it before the call ends: a small one may wait behind later kernels.
  void send_result(TensorRegister& tensor, DeviceKind device);
  /// Afterwards the next kernel on `device` may read the tensor's current block.
  void ensure_on(TensorRegister& tensor, DeviceKind device) {
    if (tensor->device.kind != device) switch_device(tensor, device);
    if (device == DeviceKind::Cuda) stream().use(tensor.current.block);
  }
  /// Like `ensure_on`, for a kernel that writes over the tensor: the other device's copy is dropped.
  void claim(TensorRegister& tensor, DeviceKind device) {
    ensure_on(tensor, device);
    tensor.other.clear();
    if (gpu_busy_) transfers_->before_write(tensor.current.block);
  }
  /// Between any two blocks of equal size. Afterwards `to` is as ready as `ensure_on` leaves a tensor.
  void copy(TensorBlock* to, TensorBlock* from);

  /// `kernels` must stay valid until the plan ends.
  void enter_plan(std::span<const KernelWork> kernels, const MachineProfile& machine) {
    plan_ = kernels;
    if (profiler_ != nullptr) profiler_->enter_plan(kernels, machine);
  }
  void run_on_cpu(uint32_t launch, const int64_t* arguments) {
    const Launch& site = launches_[launch];
    context_.first_check = site.first_check;
    if (gpu_busy_) overlap_cpu_kernel(launch);
    if (context_.cancelled.load(std::memory_order_relaxed) != 0) fail_on({KernelFailure::kCancelled});
    if (watched_) return run_on_cpu_watched(launch, arguments);
    if (site.cpu_kernel(arguments, &context_) != 0) fail_on(std::exchange(context_.failure, {}));
  }
  /// `arguments` has room for two more than `count`.
  void run_on_gpu(uint32_t launch, int64_t blocks, int64_t* arguments, size_t count);

  /// Before code that is not the VM's runs: the GPU begins on what is queued, and stops reading memory that such code
  /// could write.
  void yield_to_host() {
    if (!gpu_busy_) return;
    transfers_->let_go_of_sources();
    submit_queued();
  }
  bool uses_graphs() const { return uses_graphs_; }
  /// While this is set, each run of launches becomes a graph the first time.
  void build_graphs_at_once(bool at_once) {
    if (stream_) stream_->queue().build_at_once(at_once);
  }

  /// Completes the GPU's work, and throws if a kernel failed.
  void wait() {
    if (gpu_busy_) wait_for_gpu();
  }
  /// Completes the work of a call that has failed already, and forgets what else went wrong with it.
  void abandon() noexcept;

 private:
  static constexpr double kBriefCallUs = 50;

  struct Launch {
    CpuKernel cpu_kernel = nullptr;
    uint32_t kernel = 0;
    uint32_t first_check = 0;
    int threads = 0;
    bool can_fail = false;
    const char* name = nullptr;
  };

  MemoryPool& pool(DeviceKind device) const { return device == DeviceKind::Cpu ? host_pool_ : gpu_pool(gpu_index_); }
  TensorBlock* allocate_on_gpu(DType dtype, std::span<const int64_t> shape);
  void open_stream();
  void change_stream(std::optional<void*> callers_stream);
  void end_gpu_call(bool waits);
  void return_stream();
  void announce_long_work();
  [[noreturn]] static void fail_in_capture(std::string_view what);
  TensorBlock* shared_copy(int32_t constant, DeviceKind device);
  void report_kernel(uint32_t launch, DeviceKind device, double us) const;
  void switch_device(TensorRegister& tensor, DeviceKind device);
  Tensor allocate_copy(const TensorBlock* of, DeviceKind device);
  void start_crossing(TensorBlock* to, TensorBlock* from, bool from_caller);
  void finish_crossing(TensorBlock* to);
  void run_on_cpu_watched(uint32_t launch, const int64_t* arguments);
  void overlap_cpu_kernel(uint32_t launch);
  void submit_queued();
  void wait_for_gpu();
  void raise_gpu_failure();
  [[noreturn]] void fail_on(KernelFailure failure) const;

  const Image& image_;
  const VMOptions& options_;
  int gpu_index_;
  MemoryPool& host_pool_ = host_pool();
  KernelContext context_;
  std::vector<Launch> launches_;
  std::array<Tensor, 2> arenas_;
  const GpuResidents* residents_ = nullptr;
  const SharedTensors* weights_ = nullptr;
  /// Of the constants and then the weights: their copies on the other device, as far as this VM has asked for them.
  std::vector<TensorBlock*> shared_copies_;
  CaptureMemory capture_memory_;
  std::unique_ptr<GpuStream> stream_;
  /// Made with the stream. It has nothing to do unless the GPU is busy.
  std::unique_ptr<Transfers> transfers_;
  void* failure_record_ = nullptr;
  /// Of the latest call.
  std::optional<void*> callers_stream_;
  bool is_borrowing_ = false;
  bool is_captured_ = false;
  bool was_ever_captured_ = false;
  /// What the call may still spend before it counts as long.
  double brief_us_ = kForever;
  bool gpu_busy_ = false;
  bool uses_graphs_;
  bool is_long_lived_ = false;
  /// The kernels of the running plan, less some that are over.
  std::span<const KernelWork> plan_;
  /// How much more the CPU may do before the queued launches are submitted. Negative if none is queued.
  int64_t operations_to_spare_ = -1;
  Profiler* profiler_ = nullptr;
  /// By the profiler, the caller or an NVTX tool.
  bool watched_ = false;
};

}  // namespace weft::vm
