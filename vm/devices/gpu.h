// The device interface: what the VM needs of a GPU. CUDA implements it, and tests supply one of their own.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "vm/base/kernel_interface.h"
#include "vm/devices/device_probe.h"
#include "vm/devices/pinned_memory.h"

namespace weft::vm {

/// One translation unit of GPU code, in each form that exists.
struct GpuCode {
  struct Binary {
    int sm = 0;
    std::string_view bytes;
  };
  std::vector<Binary> binaries;
  /// Zero-terminated, for GPUs that no binary suits.
  std::string_view ptx;
  /// Makes a binary for the given SM version. Set when the code is to be built on first use.
  std::function<std::string(int sm)> build;
};

/// Valid as long as its module.
using GpuKernel = const void*;

/// As the fields of schema::Kernel.
struct KernelTraits {
  uint32_t shared_bytes = 0;
  bool awaits_earlier = false;
};

class GpuModule {
 public:
  virtual ~GpuModule() = default;
  virtual GpuKernel find(const std::string& symbol, KernelTraits traits) = 0;
  GpuKernel find(const std::string& symbol) { return find(symbol, {}); }
};

struct GpuLaunch {
  GpuKernel kernel = nullptr;
  int64_t blocks = 0;
  int threads = 0;
  std::span<const int64_t> arguments;
};

/// Launches that run one after another, in the stream that built it. It may be patched or dropped while it runs.
class GpuGraph {
 public:
  virtual ~GpuGraph() = default;
  /// Gives a launch other blocks and arguments from the next replay on. False if the device refuses.
  virtual bool patch(size_t index, const GpuLaunch& launch) = 0;
  /// It must not call GpuStream::submit.
  virtual void launch() = 0;
};

/// The arguments of the copy kernel, which moves several pieces between the GPU and pinned memory in one launch. Each
/// piece in turn takes as many blocks as it needs.
struct CopyBatch {
  static constexpr int kMostPieces = 16;
  static constexpr int kThreads = 256;
  static constexpr int64_t kBlockBytes = int64_t{16} * kThreads;
  using Arguments = std::array<int64_t, 1 + 3 * kMostPieces>;

  static int64_t blocks_for(int64_t bytes) { return (bytes + kBlockBytes - 1) / kBlockBytes; }

  struct Piece {
    void* to = nullptr;
    const void* from = nullptr;
    int64_t bytes = 0;
  };

  /// Null, or a word of pinned memory for each block, which it sets once the host can read its bytes.
  uint32_t* flags = nullptr;
  std::array<Piece, kMostPieces> pieces;
};

/// A point in a stream's work, set by GpuStream::mark.
class GpuEvent {
 public:
  virtual ~GpuEvent() = default;
  /// Until the work before that point is done. Other threads may use the stream meanwhile.
  virtual void wait() = 0;
};

class LaunchQueue;

/// A queue of work, done in order. For one thread at a time. Dropping it waits for the work.
/// Launches in `queue()` have not reached the device yet, so an implementation calls `submit` before it adds anything
/// else to the stream or waits for it.
class GpuStream {
 public:
  virtual ~GpuStream();

  /// Pinned memory is read or written in the stream's order. Other host memory is done with on return.
  virtual void upload(void* to, const void* from, int64_t bytes) = 0;
  virtual void download(void* to, const void* from, int64_t bytes) = 0;
  virtual void copy(void* to, const void* from, int64_t bytes) = 0;
  void launch(GpuKernel kernel, int64_t blocks, int threads, std::span<const int64_t> arguments) {
    submit();
    start(kernel, blocks, threads, arguments);
  }
  virtual void wait() = 0;
  /// Until a launch of the copy kernel in this stream has set the flag.
  virtual void wait_for_flag(uint32_t& flag) = 0;
  virtual void mark(GpuEvent& event) = 0;
  /// Holds back later work, not the host, until the point that `event` marks now.
  virtual void follow(GpuEvent& event) = 0;
  /// Runs `enqueue`, waits, and returns the microseconds that its work took on the device, which does not
  /// wait for the host meanwhile. Launches that are in `queue()` already count as part of the work.
  virtual double time(const std::function<void()>& enqueue) = 0;
  /// Null if the device refuses, as for want of memory. It must not call `submit`.
  virtual std::unique_ptr<GpuGraph> build_graph(std::span<const GpuLaunch> launches) = 0;

  /// For launches that may wait, so as to be replayed together. Submit them before dropping the stream.
  LaunchQueue& queue() { return *queue_; }
  void submit();

  /// Until `return_to_own`, work goes into the caller's stream, after what this one has been given so far. Returns a
  /// number for the graph that the caller is capturing there, or 0. A capture takes only launches and copies on the
  /// GPU, and is not ordered after anything.
  uint64_t borrow(void* handle) {
    submit();
    return capture_ = switch_to(handle);
  }
  /// The caller's stream is not touched afterwards, even if this throws.
  void return_to_own();
  /// For a function of the user's: the stream that work goes into, with all that came before in it.
  virtual void* native_handle() = 0;
  /// Says that the caller may have used this stream's memory in work that it does not come after.
  void renumber();

  /// The device address of this stream's GpuFailureRecord.
  virtual void* failure_record() = 0;
  /// The failure recorded so far, if any. Taking one waits for the stream and clears the record.
  virtual KernelFailure take_failure() = 0;

  /// Orders this stream after whatever other streams did with the block.
  void use(TensorBlock* block) {
    if (block->root()->stream.load(std::memory_order_relaxed) != number_) share(block->root());
  }
  /// Pooled memory that is safe to write in this stream's order.
  TensorBlock* allocate(DType dtype, std::span<const int64_t> shape);

 protected:
  explicit GpuStream(class Gpu& gpu);

 private:
  friend class LaunchQueue;

  /// Launches at once. It must not call `submit`, and Gpu::submit_all calls it from other threads.
  virtual void start(GpuKernel kernel, int64_t blocks, int threads, std::span<const int64_t> arguments) = 0;
  virtual uint64_t switch_to(void* handle) = 0;
  virtual void switch_back() = 0;
  void share(TensorBlock* root);

  Gpu& gpu_;
  uint32_t number_;
  uint64_t capture_ = 0;
  std::unique_ptr<LaunchQueue> queue_;
};

/// Thread-safe, and open until the process ends.
class Gpu : public MemorySource {
 public:
  virtual ~Gpu() = default;

  virtual std::unique_ptr<GpuStream> create_stream() = 0;
  /// For copies alone.
  virtual std::unique_ptr<GpuStream> create_copy_stream() { return create_stream(); }
  virtual std::unique_ptr<GpuModule> load(const GpuCode& code) = 0;
  virtual std::unique_ptr<DeviceProbe> create_probe() = 0;
  /// Waits for the work of every stream.
  virtual void wait_for_all() = 0;

  virtual std::unique_ptr<GpuEvent> create_event() = 0;
  /// Host memory that the GPU's copies can reach, which `threads` may prepare. Null if there is not enough.
  virtual void* reserve_pinned(int64_t bytes, int threads) = 0;
  virtual void give_back_pinned(void* memory, int64_t bytes) noexcept = 0;
  /// Whether all of it is pinned, no matter by whom.
  virtual bool is_pinned(const void* memory, int64_t bytes) = 0;
  /// It takes a CopyBatch. Null if the device cannot run it. Called once at most.
  virtual GpuKernel load_copy_kernel() = 0;

  MemoryPool& pool() { return pool_; }
  PinnedMemory& pinned() { return pinned_; }

  /// Runs `work` on a stream kept for callers that have none, and waits for it.
  void run_and_wait(const std::function<void(GpuStream&)>& work);

 protected:
  explicit Gpu(int index);

  /// Submits every stream's queued launches. `wait_for_all` and `give_back` begin with it.
  void submit_all() noexcept;

 private:
  friend class GpuStream;

  std::mutex queues_mutex_;
  std::vector<LaunchQueue*> queues_;
  MemoryPool& pool_;
  PinnedMemory pinned_;
  std::mutex spare_mutex_;
  std::unique_ptr<GpuStream> spare_stream_;
};

constexpr int kMaxGpus = 64;

/// Opens the GPU on first use. Throws, with the reason, each time that it cannot be used.
Gpu& open_gpu(int index);
bool gpu_is_open(int index);
/// A GPU's pool, and that of the page-locked host memory for its copies. They take a limit before the GPU is open;
/// opening it gives them their sources.
MemoryPool& gpu_pool(int index);
MemoryPool& pinned_pool(int index);
/// Makes `gpu` the one that `index` names. Call it before anything uses that index.
void install_gpu(int index, std::unique_ptr<Gpu> gpu);

}  // namespace weft::vm
