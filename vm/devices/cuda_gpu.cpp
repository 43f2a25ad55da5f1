#include "vm/devices/cuda_gpu.h"

#include <immintrin.h>

#include <deque>

#include "vm/base/text.h"
#include "vm/devices/cuda_copy_kernel.h"
#include "vm/devices/cuda_driver.h"
#include "vm/devices/cuda_probe.h"
#include "vm/devices/slabs.h"
#include "vm/devices/thread_pool.h"

namespace weft::vm {
namespace {

using Handle = CudaDriver::Handle;

CudaDriver::Address address_of(const void* pointer) { return reinterpret_cast<CudaDriver::Address>(pointer); }

// Has the system clear the pages on several threads, which pinning would do on one.
void touch_pages(void* memory, int64_t bytes, int threads) {
  constexpr int64_t kSmallPageBytes = 4096;
  auto touch = [](void* start, int64_t first, int64_t end) {
    for (int64_t at = first * kHugePageBytes; at < end * kHugePageBytes; at += kSmallPageBytes)
      static_cast<char*>(start)[at] = 0;
  };
  run_in_parallel(threads, bytes / kHugePageBytes, touch, memory);
}

// Makes a context current for one scope. The caller's own, if they had one, is current again afterwards.
class ContextScope {
 public:
  ContextScope(const CudaDriver& driver, Handle context) noexcept : driver_(driver) {
    driver.context_get_current(&previous_);
    if (previous_ == context) {
      previous_ = nullptr;
    } else {
      driver.context_set_current(context);
    }
  }
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope() {
    if (previous_ != nullptr) driver_.context_set_current(previous_);
  }

 private:
  const CudaDriver& driver_;
  Handle previous_ = nullptr;
};

struct Context {
  const CudaDriver& driver;
  Handle handle = nullptr;
  uint32_t most_shared_bytes = 0;
  /// Once kernels have been launched directly on a second stream, even after the first is gone, each node of every
  /// graph in the context takes 0.18 us longer (H100, driver 580). So a VM leaves its stream here for the next.
  mutable std::atomic<Handle> idle_kernel_stream = nullptr;

  ContextScope enter() const { return {driver, handle}; }
};

// The one owner of a driver handle.
struct Destroy {
  const Context* context;
  CudaDriver::Status (*destroy)(Handle);

  void operator()(Handle handle) const noexcept {
    ContextScope scope = context->enter();
    destroy(handle);
  }
};
using OwnedHandle = std::unique_ptr<void, Destroy>;

// What a GpuKernel points to.
struct CudaKernel {
  Handle function = nullptr;
  unsigned shared_bytes = 0;
  bool may_start_early = false;

  static const CudaKernel& of(GpuKernel kernel) { return *static_cast<const CudaKernel*>(kernel); }
};

class CudaModule final : public GpuModule {
 public:
  CudaModule(const Context& context, const void* image)
      : context_(context), module_(nullptr, {&context, context.driver.module_unload}) {
    ContextScope scope = context.enter();
    Handle module = nullptr;
    context.driver.check(context.driver.module_load(&module, image), "cuModuleLoadData");
    module_.reset(module);
  }

  using GpuModule::find;
  GpuKernel find(const std::string& symbol, KernelTraits traits) override {
    constexpr int kFirstToStartEarly = 90;
    ContextScope scope = context_.enter();
    const CudaDriver& driver = context_.driver;
    CudaKernel kernel{.shared_bytes = std::min(traits.shared_bytes, context_.most_shared_bytes)};
    driver.check(driver.module_function(&kernel.function, module_.get(), symbol.c_str()), "cuModuleGetFunction");
    if (kernel.shared_bytes > 0) {
      driver.check(driver.function_set_attribute(kernel.function, CudaDriver::kFunctionMostSharedBytes,
                                                 static_cast<int>(kernel.shared_bytes)),
                   "cuFuncSetAttribute");
    }
    if (traits.awaits_earlier && driver.graph_add_edges != nullptr) {
      int built_for = 0;
      driver.check(driver.function_attribute(&built_for, CudaDriver::kFunctionPtxVersion, kernel.function),
                   "cuFuncGetAttribute");
      kernel.may_start_early = built_for >= kFirstToStartEarly;
    }
    return &kernels_.emplace_back(kernel);
  }

 private:
  const Context& context_;
  OwnedHandle module_;
  std::deque<CudaKernel> kernels_;
};

// A launch as the driver takes it.
class DriverLaunch {
 public:
  // Every parameter is 8 bytes, so the arguments already have the layout of the kernel's parameter buffer.
  // NOLINTBEGIN(performance-no-int-to-ptr): the driver's CU_LAUNCH_PARAM_BUFFER_POINTER and _SIZE tags
  explicit DriverLaunch(const GpuLaunch& launch)
      : bytes_(launch.arguments.size_bytes()),
        extra_{reinterpret_cast<void*>(1), const_cast<int64_t*>(launch.arguments.data()), reinterpret_cast<void*>(2),
               &bytes_, nullptr},
        node_{.function = CudaKernel::of(launch.kernel).function,
              .grid = {static_cast<unsigned>(std::min<int64_t>(launch.blocks, UINT32_MAX)), 1, 1},
              .block = {static_cast<unsigned>(launch.threads), 1, 1},
              .shared_bytes = CudaKernel::of(launch.kernel).shared_bytes,
              .extra = launch.arguments.empty() ? nullptr : extra_.data()} {}
  // NOLINTEND(performance-no-int-to-ptr)
  DriverLaunch(const DriverLaunch&) = delete;
  DriverLaunch& operator=(const DriverLaunch&) = delete;

  const CudaDriver::KernelNode* node() const { return &node_; }

 private:
  size_t bytes_;
  std::array<void*, 5> extra_;
  CudaDriver::KernelNode node_;
};

// Built node by node: a capture would fail if another thread waited for the whole GPU meanwhile.
class CudaGraph final : public GpuGraph {
 public:
  CudaGraph(const Context& context, std::function<Handle()> stream)
      : context_(context),
        driver_(context.driver),
        stream_(std::move(stream)),
        graph_(nullptr, {&context, driver_.graph_destroy}),
        executable_(nullptr, {&context, driver_.graph_executable_destroy}) {}

  bool build(std::span<const GpuLaunch> launches) {
    ContextScope scope = context_.enter();
    Handle made = nullptr;
    if (driver_.graph_create(&made, 0) != 0) return false;
    graph_.reset(made);
    bool may_be_followed_early = false;
    for (const GpuLaunch& launch : launches) {
      bool may_start_early = CudaKernel::of(launch.kernel).may_start_early;
      if (!add(launch, may_start_early && may_be_followed_early)) return false;
      may_be_followed_early = may_start_early;
    }
    if (driver_.graph_instantiate(&made, graph_.get(), 0) != 0) return false;
    executable_.reset(made);
    return true;
  }

  bool patch(size_t index, const GpuLaunch& launch) override {
    ContextScope scope = context_.enter();
    return driver_.graph_patch_kernel(executable_.get(), nodes_[index], DriverLaunch(launch).node()) == 0;
  }

  void launch() override {
    ContextScope scope = context_.enter();
    driver_.check(driver_.graph_launch(executable_.get(), stream_()), "cuGraphLaunch");
  }

 private:
  bool add(const GpuLaunch& launch, bool starts_early) {
    Handle node = nullptr;
    const Handle* after = nodes_.empty() || starts_early ? nullptr : &nodes_.back();
    if (driver_.graph_add_kernel(&node, graph_.get(), after, after != nullptr ? 1 : 0, DriverLaunch(launch).node()) !=
        0)
      return false;
    const CudaDriver::EarlyEdge edge;
    if (starts_early && driver_.graph_add_edges(graph_.get(), &nodes_.back(), &node, &edge, 1) != 0) return false;
    nodes_.push_back(node);
    return true;
  }

  const Context& context_;
  const CudaDriver& driver_;
  std::function<Handle()> stream_;
  /// Kept because its nodes name those of the executable.
  OwnedHandle graph_;
  OwnedHandle executable_;
  std::vector<Handle> nodes_;
};

class CudaEvent final : public GpuEvent {
 public:
  explicit CudaEvent(const Context& context)
      : context_(context), event_(nullptr, {&context, context.driver.event_destroy}) {
    ContextScope scope = context.enter();
    Handle event = nullptr;
    context.driver.check(context.driver.event_create(&event, CudaDriver::kEventWithoutTiming), "cuEventCreate");
    event_.reset(event);
  }

  static Handle handle_of(GpuEvent& event) { return static_cast<CudaEvent&>(event).event_.get(); }

  void wait() override {
    ContextScope scope = context_.enter();
    context_.driver.check(context_.driver.event_synchronize(event_.get()), "cuEventSynchronize");
  }

 private:
  const Context& context_;
  OwnedHandle event_;
};

class CudaStream final : public GpuStream {
 public:
  CudaStream(Gpu& gpu, const Context& context, bool for_kernels)
      : GpuStream(gpu),
        context_(context),
        driver_(context.driver),
        stream_(nullptr, {&context, driver_.stream_destroy}),
        failure_(nullptr, {&context, driver_.host_free}) {
    ContextScope scope = context.enter();
    Handle stream = for_kernels ? context.idle_kernel_stream.exchange(nullptr) : nullptr;
    ran_kernels_ = stream != nullptr;
    if (stream == nullptr)
      driver_.check(driver_.stream_create(&stream, CudaDriver::kStreamNonBlocking), "cuStreamCreate");
    stream_.reset(stream);
  }

  ~CudaStream() override {
    ContextScope scope = context_.enter();
    if (is_behind_) driver_.event_synchronize(handed_over_.get());
    driver_.stream_synchronize(stream_.get());
    if (ran_kernels_) stream_.reset(context_.idle_kernel_stream.exchange(stream_.release()));
  }

  void upload(void* to, const void* from, int64_t bytes) override {
    ContextScope scope = context_.enter();
    driver_.check(driver_.copy_to_device(address_of(to), from, bytes, handle()), "cuMemcpyHtoDAsync");
  }

  void download(void* to, const void* from, int64_t bytes) override {
    ContextScope scope = context_.enter();
    driver_.check(driver_.copy_to_host(to, address_of(from), bytes, handle()), "cuMemcpyDtoHAsync");
  }

  void copy(void* to, const void* from, int64_t bytes) override {
    ContextScope scope = context_.enter();
    driver_.check(driver_.copy_on_device(address_of(to), address_of(from), bytes, handle()), "cuMemcpyDtoDAsync");
  }

  void start(GpuKernel kernel, int64_t blocks, int threads, std::span<const int64_t> arguments) override {
    if (blocks > INT32_MAX) fail("a GPU kernel may have at most {} blocks, found {}", INT32_MAX, blocks);
    ran_kernels_ |= !borrowed_;
    ContextScope scope = context_.enter();
    DriverLaunch launch({kernel, blocks, threads, arguments});
    const CudaDriver::KernelNode& node = *launch.node();
    driver_.check(
        driver_.launch(node.function, blocks, 1, 1, threads, 1, 1, node.shared_bytes, current(), nullptr, node.extra),
        "cuLaunchKernel");
  }

  void wait() override {
    ContextScope scope = context_.enter();
    driver_.check(driver_.stream_synchronize(handle()), "cuStreamSynchronize");
  }

  void wait_for_flag(uint32_t& flag) override {
    // A stream that has failed never sets it, so the driver is asked now and then.
    constexpr int kSpinsPerQuery = 4096;
    auto is_set = [&] { return std::atomic_ref(flag).load(std::memory_order_acquire) != 0; };
    for (int64_t spin = 1; !is_set(); ++spin) {
      if (spin == 1) submit();
      _mm_pause();
      if (spin % kSpinsPerQuery != 0) continue;
      ContextScope scope = context_.enter();
      CudaDriver::Status status = driver_.stream_query(current());
      if (status == CudaDriver::kNotReady) continue;
      driver_.check(status, "cuStreamQuery");
      invariant(is_set(), "the stream is idle, but a copy's flag is not set");
    }
  }

  void mark(GpuEvent& event) override {
    ContextScope scope = context_.enter();
    driver_.check(driver_.event_record(CudaEvent::handle_of(event), handle()), "cuEventRecord");
  }

  void follow(GpuEvent& event) override {
    ContextScope scope = context_.enter();
    driver_.check(driver_.stream_wait_event(handle(), CudaEvent::handle_of(event), 0), "cuStreamWaitEvent");
  }

  double time(const std::function<void()>& enqueue) override {
    if (!stopwatch_) set_up_stopwatch();
    auto work = [&] {
      enqueue();
      submit();
    };
    return std::max(time_between_events(work) - stopwatch_->overhead_us, stopwatch_->empty_kernel_us);
  }

  std::unique_ptr<GpuGraph> build_graph(std::span<const GpuLaunch> launches) override {
    auto graph = std::make_unique<CudaGraph>(context_, [this] { return current(); });
    return graph->build(launches) ? std::move(graph) : nullptr;
  }

  void* native_handle() override {
    // On a thread that had no context, this one stays current for the function's own calls of CUDA.
    ContextScope scope = context_.enter();
    return handle();
  }

  uint64_t switch_to(void* handle) override {
    ContextScope scope = context_.enter();
    int status = 0;
    uint64_t id = 0;
    driver_.check(driver_.stream_capture(handle, &status, &id, nullptr, nullptr, nullptr), "cuStreamGetCaptureInfo");
    if (status == CudaDriver::kCaptureActive) {
      // Otherwise allocating memory would end the capture.
      driver_.check(driver_.exchange_capture_mode(&callers_capture_mode_.emplace(CudaDriver::kCaptureModeRelaxed)),
                    "cuThreadExchangeStreamCaptureMode");
      borrowed_ = handle;
      return id + 1;
    }
    if (!handed_over_) handed_over_ = create_event(CudaDriver::kEventWithoutTiming);
    if (!is_behind_) driver_.check(driver_.event_record(handed_over_.get(), stream_.get()), "cuEventRecord");
    driver_.check(driver_.stream_wait_event(handle, handed_over_.get(), 0), "cuStreamWaitEvent");
    borrowed_ = handle;
    return 0;
  }

  void switch_back() override {
    ContextScope scope = context_.enter();
    Handle handle = std::exchange(borrowed_, std::nullopt).value_or(nullptr);
    if (std::optional<int> mode = std::exchange(callers_capture_mode_, std::nullopt))
      return driver_.check(driver_.exchange_capture_mode(&*mode), "cuThreadExchangeStreamCaptureMode");
    driver_.check(driver_.event_record(handed_over_.get(), handle), "cuEventRecord");
    is_behind_ = true;
  }

  void* failure_record() override {
    if (!record_) {
      ContextScope scope = context_.enter();
      void* memory = nullptr;
      driver_.check(driver_.host_allocate(&memory, sizeof(KernelFailure), CudaDriver::kHostMemoryMapped),
                    "cuMemHostAlloc");
      failure_.reset(new (memory) KernelFailure);
      record_ = TensorBlock::adopt(allocate(DType::UInt8, std::array<int64_t, 1>{sizeof(GpuFailureRecord)}));
      clear_record();
    }
    return record_.data();
  }

  KernelFailure take_failure() override {
    if (!record_ || std::atomic_ref(failure().check).load() == KernelFailure::kNone) return {};
    wait();
    KernelFailure taken = std::exchange(failure(), {});
    clear_record();
    return taken;
  }

 private:
  struct Stopwatch {
    std::unique_ptr<GpuModule> module;
    GpuKernel pause = nullptr;
    OwnedHandle start;
    OwnedHandle end;
    /// What one more kernel adds to a graph, if it does nothing.
    double empty_kernel_us = 0;
    /// What the two events add to the work between them.
    double overhead_us = 0;
  };

  Handle current() {
    if (borrowed_) return *borrowed_;
    if (std::exchange(is_behind_, false))
      driver_.check(driver_.stream_wait_event(stream_.get(), handed_over_.get(), 0), "cuStreamWaitEvent");
    return stream_.get();
  }

  // For all but launches: whatever is done with it comes after those that are queued.
  Handle handle() {
    submit();
    return current();
  }

  void pause(int64_t cycles) { start(stopwatch_->pause, 1, 1, {&cycles, 1}); }

  // It leaves the queue of launches alone.
  double time_between_events(const std::function<void()>& enqueue) {
    // The GPU is kept busy until the host has enqueued the rest, or the first event would also time the launch.
    constexpr int64_t kLeadCycles = 100000;
    ContextScope scope = context_.enter();
    pause(kLeadCycles);
    driver_.check(driver_.event_record(stopwatch_->start.get(), current()), "cuEventRecord");
    enqueue();
    driver_.check(driver_.event_record(stopwatch_->end.get(), current()), "cuEventRecord");
    driver_.check(driver_.stream_synchronize(current()), "cuStreamSynchronize");
    float milliseconds = 0;
    driver_.check(driver_.event_elapsed(&milliseconds, stopwatch_->start.get(), stopwatch_->end.get()),
                  "cuEventElapsedTime");
    return milliseconds * 1e3;
  }

  void set_up_stopwatch() {
    constexpr int kKernels = 32;
    ContextScope scope = context_.enter();
    auto module = std::make_unique<CudaModule>(context_, pause_ptx().c_str());
    GpuKernel kernel = module->find("pause");
    stopwatch_ = std::make_unique<Stopwatch>(Stopwatch{std::move(module), kernel, create_event(), create_event()});
    auto median_us = [&](const std::function<void()>& enqueue) {
      std::array<double, 9> samples{};
      for (double& sample : samples) sample = time_between_events(enqueue);
      std::ranges::sort(samples);
      return samples[samples.size() / 2];
    };
    auto graph_us = [&](int kernels) {
      std::array<int64_t, 1> cycles{};
      std::unique_ptr<GpuGraph> graph = build_graph(std::vector<GpuLaunch>(kernels, {kernel, 1, 1, cycles}));
      if (!graph) fail("the GPU cannot be timed: its driver refused to build a graph");
      return median_us([&] { graph->launch(); });
    };
    stopwatch_->empty_kernel_us = std::max((graph_us(1 + kKernels) - graph_us(1)) / kKernels, 0.1);
    stopwatch_->overhead_us = std::max(median_us([&] { pause(0); }) - stopwatch_->empty_kernel_us, 0.0);
  }

  KernelFailure& failure() { return *static_cast<KernelFailure*>(failure_.get()); }

  void clear_record() {
    // With unified addressing, mapped host memory has the same address on the device.
    GpuFailureRecord record{.claimed = 0, .failure = &failure()};
    upload(record_.data(), &record, sizeof record);
  }

  OwnedHandle create_event(unsigned flags = 0) {
    Handle event = nullptr;
    driver_.check(driver_.event_create(&event, flags), "cuEventCreate");
    return {event, {&context_, driver_.event_destroy}};
  }

  const Context& context_;
  const CudaDriver& driver_;
  OwnedHandle stream_;
  bool ran_kernels_ = false;
  std::optional<Handle> borrowed_;
  std::optional<int> callers_capture_mode_;
  /// Marks where work passed from one stream to another. If `is_behind_`, its own stream has yet to follow it.
  OwnedHandle handed_over_{nullptr, {}};
  bool is_behind_ = false;
  OwnedHandle failure_;
  Tensor record_;
  std::unique_ptr<Stopwatch> stopwatch_;
};

class CudaGpu final : public Gpu {
 public:
  explicit CudaGpu(int index) : Gpu(index), driver_(CudaDriver::get()), context_{driver_} {
    int count = 0;
    driver_.check(driver_.device_count(&count), "cuDeviceGetCount");
    if (index >= count) fail("there is no cuda:{}: this machine has {}", index, counted(count, "GPU"));
    driver_.check(driver_.device_get(&device_, index), "cuDeviceGet");
    sm_ = 10 * attribute(CudaDriver::kComputeCapabilityMajor) + attribute(CudaDriver::kComputeCapabilityMinor);
    context_.most_shared_bytes = attribute(CudaDriver::kMostSharedBytesInBlock);
    driver_.check(driver_.primary_context_retain(&context_.handle, device_), "cuDevicePrimaryCtxRetain");
  }

  void* reserve(int64_t bytes) override {
    ContextScope scope = context_.enter();
    CudaDriver::Address address = 0;
    CudaDriver::Status status = driver_.memory_allocate(&address, bytes);
    if (status == CudaDriver::kOutOfMemory) return nullptr;
    driver_.check(status, "cuMemAlloc");
    return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
  }

  void give_back(void* memory, int64_t /*bytes*/) noexcept override {
    submit_all();
    ContextScope scope = context_.enter();
    driver_.context_synchronize();
    driver_.memory_free(address_of(memory));
  }

  std::unique_ptr<GpuStream> create_stream() override {
    return std::make_unique<CudaStream>(*this, context_, /*for_kernels=*/true);
  }
  std::unique_ptr<GpuStream> create_copy_stream() override {
    return std::make_unique<CudaStream>(*this, context_, /*for_kernels=*/false);
  }

  std::unique_ptr<GpuModule> load(const GpuCode& code) override {
    // A binary runs on the later minor versions of its own major version.
    const GpuCode::Binary* best = nullptr;
    for (const GpuCode::Binary& binary : code.binaries) {
      if (binary.sm / 10 == sm_ / 10 && binary.sm <= sm_ && (best == nullptr || binary.sm > best->sm)) best = &binary;
    }
    if (best != nullptr) return std::make_unique<CudaModule>(context_, best->bytes.data());
    if (code.build) return std::make_unique<CudaModule>(context_, code.build(sm_).data());
    try {
      return std::make_unique<CudaModule>(context_, code.ptx.data());
    } catch (const OutOfMemory&) {
      throw;
    } catch (const Error& error) {
      fail("{}; compile again with --target cpu,cuda:sm_{} for this GPU", error.what(), sm_);
    }
  }

  std::unique_ptr<DeviceProbe> create_probe() override {
    std::array<char, 256> name{};
    driver_.check(driver_.device_name(name.data(), name.size() - 1, device_), "cuDeviceGetName");
    auto allocate_pinned = [this](int64_t bytes) {
      ContextScope scope = context_.enter();
      void* memory = nullptr;
      driver_.check(driver_.host_allocate(&memory, bytes, 0), "cuMemHostAlloc");
      return std::shared_ptr<void>(memory, Destroy{&context_, driver_.host_free});
    };
    return probe_cuda(*this, {name.data(), sm_, attribute(CudaDriver::kMultiprocessorCount),
                              attribute(CudaDriver::kL2CacheBytes), allocate_pinned});
  }

  void wait_for_all() override {
    submit_all();
    ContextScope scope = context_.enter();
    driver_.check(driver_.context_synchronize(), "cuCtxSynchronize");
  }

  std::unique_ptr<GpuEvent> create_event() override { return std::make_unique<CudaEvent>(context_); }

  // Not cuMemHostAlloc: it takes six times as long, and a forked child would see its results change with the parent's.
  void* reserve_pinned(int64_t bytes, int threads) override {
    if (bytes < kHugePageBytes) return pinned_slabs_.take(bytes);
    void* memory = host_memory().reserve(bytes);
    if (memory == nullptr) return nullptr;
    touch_pages(memory, bytes, threads);
    ContextScope scope = context_.enter();
    if (driver_.host_register(memory, bytes, CudaDriver::kHostMemoryPortable | CudaDriver::kHostMemoryMapped) == 0)
      return memory;
    host_memory().give_back(memory, bytes);
    return nullptr;
  }

  void give_back_pinned(void* memory, int64_t bytes) noexcept override {
    // In a forked child, another thread may have held the slabs' lock.
    if (CudaDriver::was_forked()) return;
    if (bytes < kHugePageBytes) return pinned_slabs_.put_back(memory, bytes);
    ContextScope scope = context_.enter();
    driver_.host_unregister(memory);
    host_memory().give_back(memory, bytes);
  }

  bool is_pinned(const void* memory, int64_t bytes) override {
    ContextScope scope = context_.enter();
    unsigned type = 0;
    CudaDriver::Address start = 0;
    size_t size = 0;
    std::array attributes = {CudaDriver::kPointerMemoryType, CudaDriver::kPointerRangeStart,
                             CudaDriver::kPointerRangeSize};
    std::array<void*, 3> values = {&type, &start, &size};
    return driver_.pointer_attributes(values.size(), attributes.data(), values.data(), address_of(memory)) == 0 &&
           type == CudaDriver::kMemoryTypeHost && address_of(memory) + bytes <= start + size;
  }

  GpuKernel load_copy_kernel() override {
    // As under WSL 2.
    if (attribute(CudaDriver::kUsesHostAddressesOfRegisteredMemory) == 0) return nullptr;
    try {
      copy_module_ = std::make_unique<CudaModule>(context_, copy_kernel_ptx().c_str());
      return copy_module_->find(kCopyKernelName);
    } catch (const Error&) {
      // As where the driver's PTX compiler is turned off. The copy engine does the work instead.
      return nullptr;
    }
  }

 private:
  int attribute(int which) const {
    int value = 0;
    driver_.check(driver_.device_attribute(&value, which, device_), "cuDeviceGetAttribute");
    return value;
  }

  const CudaDriver& driver_;
  Context context_;
  int device_ = 0;
  int sm_ = 0;
  std::unique_ptr<GpuModule> copy_module_;
  Slabs pinned_slabs_{kHugePageBytes, [this] { return reserve_pinned(kHugePageBytes, 1); },
                      [this](void* slab) { give_back_pinned(slab, kHugePageBytes); }};
};

}  // namespace

std::unique_ptr<Gpu> open_cuda_gpu(int index) {
  try {
    return std::make_unique<CudaGpu>(index);
  } catch (const OutOfMemory&) {
    // Without a context, the driver could not say which GPU it was.
    throw OutOfMemory(Device::cuda(index), str("out of GPU memory on cuda:{}: too little is free to open it", index));
  }
}

}  // namespace weft::vm
