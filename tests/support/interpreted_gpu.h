// A GPU with memory of its own whose kernels run on the loop interpreter, so that a machine without one can test GPU
// schedules, copies and placement. It throws on races, misaligned accesses and accesses out of range.
// Work is done only when something waits for it, so that a missing wait, or memory reused too soon, gives wrong
// numbers.
#pragma once

#include <map>

#include "ir/stmt.h"
#include "tests/support/faults.h"
#include "vm/devices/gpu.h"

namespace weft::testing {

class Backlog;

class InterpretedGpu final : public vm::Gpu {
 public:
  /// Its number among the GPUs, well past any real one.
  static constexpr int kIndex = vm::kMaxGpus - 1;

  using Allocations = std::map<const char*, int64_t>;

  struct Counts {
    /// Of the executable's kernels: those that were enqueued, and those that have run.
    int64_t launches = 0;
    int64_t finished_launches = 0;
    /// Of tensors, however they travel.
    int64_t uploads = 0;
    int64_t downloads = 0;
    /// Launches of the copy kernel.
    int64_t batches = 0;
    /// By the host. A large staged copy has several.
    int64_t waits = 0;
    int64_t evictions = 0;
  };

  /// Installs it on first use.
  static InterpretedGpu& get();

  explicit InterpretedGpu(int index = kIndex) : Gpu(index) {}

  /// The kernels that modules loaded from now on hold.
  void offer(std::vector<ir::LoopFunction> kernels) { offered_ = std::move(kernels); }
  std::function<void(const vm::GpuCode&)> on_load = [](const vm::GpuCode&) {};
  /// How many bytes lie between `address` and the end of its allocation. Throws if it is not this GPU's memory.
  int64_t bytes_from(const void* address) const;
  bool starts_allocation(const void* address) const { return allocations_.contains(static_cast<const char*>(address)); }

  void* reserve(int64_t bytes) override;
  void give_back(void* memory, int64_t bytes) noexcept override;
  std::unique_ptr<vm::GpuStream> create_stream() override;
  std::unique_ptr<vm::GpuModule> load(const vm::GpuCode& code) override;
  /// Its figures are made up: 1000 GB/s within 1 MiB and 100 beyond, 4000 and 2000 GFLOP/s, 2 us, and a 10 GB/s link.
  std::unique_ptr<vm::DeviceProbe> create_probe() override;
  void wait_for_all() override { run_everything(); }
  std::unique_ptr<vm::GpuEvent> create_event() override;
  void* reserve_pinned(int64_t bytes, int threads) override;
  void give_back_pinned(void* memory, int64_t bytes) noexcept override;
  bool is_pinned(const void* memory, int64_t bytes) override;
  vm::GpuKernel load_copy_kernel() override;

  /// Guards its memory maps, the streams' work and `counts`.
  mutable DriverMutex mutex;
  Counts counts;
  /// Building and patching graphs fail, as they do when memory runs out.
  bool refuses_graphs = false;
  /// False makes it like a GPU before Ampere.
  bool copies_in_background = true;
  /// In all the graphs that exist.
  std::atomic<int64_t> graph_nodes = 0;

 private:
  void run_everything() noexcept;

  std::vector<ir::LoopFunction> offered_;
  Allocations allocations_;
  Allocations pinned_allocations_;
  std::vector<std::shared_ptr<Backlog>> backlogs_;
};

/// A stream on that GPU that is not a VM's.
class CallersStream {
 public:
  CallersStream();

  void* handle() { return stream_->native_handle(); }
  void wait() { stream_->wait(); }
  /// Adds a hand-written kernel to any of that GPU's streams.
  static void enqueue(void* handle, std::function<void()> work);
  /// Returns what enqueues the captured work.
  std::function<void()> capture(const std::function<void()>& calls);

 private:
  std::unique_ptr<vm::GpuStream> stream_;
};

}  // namespace weft::testing
