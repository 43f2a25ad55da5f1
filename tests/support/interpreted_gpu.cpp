#include "tests/support/interpreted_gpu.h"

#include <algorithm>
#include <cstring>
#include <deque>

#include "ir/loop_interpreter.h"
#include "kernels/checks.h"
#include "vm/devices/host_clock.h"

namespace weft::testing {

// What a stream has been given and has not done yet. Positions count from the stream's first piece of work.
class Backlog {
 public:
  int64_t done() const { return done_; }
  int64_t end() const { return done_ + std::ssize(work_); }
  void add(std::function<void()> work) { (capture ? *capture : work_).push_back(std::move(work)); }

  /// While it is there, work is kept in it, and not done.
  std::optional<std::deque<std::function<void()>>> capture;

  void run_until(int64_t position) noexcept {
    for (; done_ < position; ++done_, work_.pop_front()) {
      try {
        work_.front()();
      } catch (...) {
        if (!error_) error_ = std::current_exception();
      }
    }
  }
  // For the host, which is told of errors.
  void wait_until(int64_t position) {
    invariant(!capture, "a stream was waited for while it was being captured");
    run_until(position);
    if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
  }

 private:
  std::deque<std::function<void()>> work_;
  int64_t done_ = 0;
  std::exception_ptr error_;
};

namespace {

constexpr size_t kAlignment = 256;
// Fresh memory holds this, so that a result that was never written shows.
constexpr int kPoison = 0xcd;
// Only its address matters.
constexpr char kCopyKernel = 0;

void count_call() {
  if (gpu_calls().next_fails()) fail("the test GPU was told to fail");
}

// How many bytes lie between `address` and the end of its allocation. Negative if it is in none.
int64_t bytes_left(const InterpretedGpu::Allocations& allocations, const void* address) {
  const auto* byte = static_cast<const char*>(address);
  auto after = allocations.upper_bound(byte);
  return after == allocations.begin() ? -1 : std::prev(after)->second - (byte - std::prev(after)->first);
}

void* allocate_among(InterpretedGpu::Allocations& allocations, int64_t bytes) {
  if (gpu_calls().next_fails()) return nullptr;
  void* memory = std::aligned_alloc(kAlignment, (bytes / kAlignment + 1) * kAlignment);
  if (memory == nullptr) return nullptr;
  allocations[static_cast<const char*>(memory)] = bytes;
  return std::memset(memory, kPoison, bytes);
}

class InterpretedModule final : public vm::GpuModule {
 public:
  explicit InterpretedModule(std::vector<ir::LoopFunction> kernels) : kernels_(std::move(kernels)) {}

  vm::GpuKernel find(const std::string& symbol, vm::KernelTraits /*traits*/) override {
    auto found = std::ranges::find(kernels_, symbol, &ir::LoopFunction::name);
    if (found == kernels_.end()) fail("the test GPU was offered no kernel {}", symbol);
    return &*found;
  }

 private:
  std::vector<ir::LoopFunction> kernels_;
};

// Like CUDA's, it launches what it was last told, and knows nothing of later calls.
class InterpretedGraph final : public vm::GpuGraph {
 public:
  using Start = std::function<void(const vm::GpuLaunch&)>;

  InterpretedGraph(InterpretedGpu& gpu, std::span<const vm::GpuLaunch> launches, Start start)
      : gpu_(gpu), launches_(launches.begin(), launches.end()), arguments_(launches.size()), start_(std::move(start)) {
    for (size_t i = 0; i < launches.size(); ++i) keep(i, launches[i]);
    gpu_.graph_nodes += std::ssize(launches_);
  }
  ~InterpretedGraph() override { gpu_.graph_nodes -= std::ssize(launches_); }

  bool patch(size_t index, const vm::GpuLaunch& launch) override {
    invariant(launch.kernel == launches_.at(index).kernel, "a patch changes a graph's kernel");
    if (gpu_.refuses_graphs || gpu_calls().next_fails()) return false;
    keep(index, launch);
    return true;
  }
  void launch() override { std::ranges::for_each(launches_, start_); }

 private:
  void keep(size_t index, const vm::GpuLaunch& launch) {
    arguments_[index].assign(launch.arguments.begin(), launch.arguments.end());
    launches_[index] = {launch.kernel, launch.blocks, launch.threads, arguments_[index]};
  }

  InterpretedGpu& gpu_;
  std::vector<vm::GpuLaunch> launches_;
  std::vector<std::vector<int64_t>> arguments_;
  Start start_;
};

class InterpretedEvent final : public vm::GpuEvent {
 public:
  explicit InterpretedEvent(InterpretedGpu& gpu) : gpu_(gpu) {}

  void wait() override {
    count_call();
    std::lock_guard guard(gpu_.mutex);
    ++gpu_.counts.waits;
    backlog->wait_until(position);
  }

  std::shared_ptr<Backlog> backlog;
  int64_t position = 0;

 private:
  InterpretedGpu& gpu_;
};

class InterpretedStream final : public vm::GpuStream {
 public:
  InterpretedStream(InterpretedGpu& gpu, std::shared_ptr<Backlog> backlog)
      : GpuStream(gpu), gpu_(gpu), backlog_(std::move(backlog)) {}
  ~InterpretedStream() override {
    std::lock_guard guard(gpu_.mutex);
    backlog_->run_until(backlog_->end());
  }

  void upload(void* to, const void* from, int64_t bytes) override {
    std::unique_lock guard = enter();
    count_crossing(to, bytes, gpu_.counts.uploads);
    if (gpu_.is_pinned(from, bytes)) return add_move(to, from, bytes);
    backlog_->add(
        [to, kept = std::string(static_cast<const char*>(from), bytes)] { std::memcpy(to, kept.data(), kept.size()); });
  }
  void download(void* to, const void* from, int64_t bytes) override {
    std::unique_lock guard = enter();
    count_crossing(from, bytes, gpu_.counts.downloads);
    add_move(to, from, bytes);
    if (!gpu_.is_pinned(to, bytes)) backlog_->wait_until(backlog_->end());
  }
  void copy(void* to, const void* from, int64_t bytes) override {
    std::unique_lock guard = enter();
    invariant(std::min(gpu_.bytes_from(to), gpu_.bytes_from(from)) >= bytes, "a copy runs past its allocation");
    add_move(to, from, bytes);
  }
  void wait() override {
    std::unique_lock guard = enter();
    ++gpu_.counts.waits;
    backlog_->wait_until(backlog_->end());
  }
  void wait_for_flag(uint32_t& flag) override {
    std::unique_lock guard = enter();
    if (flag == 0) ++gpu_.counts.waits;
    while (flag == 0) {
      invariant(backlog_->done() < backlog_->end(), "the stream is idle, but a copy's flag is not set");
      backlog_->wait_until(backlog_->done() + 1);
    }
  }
  void mark(vm::GpuEvent& event) override {
    std::unique_lock guard = enter();
    static_cast<InterpretedEvent&>(event).backlog = backlog_;
    static_cast<InterpretedEvent&>(event).position = backlog_->end();
  }
  void follow(vm::GpuEvent& event) override {
    std::unique_lock guard = enter();
    const auto& point = static_cast<InterpretedEvent&>(event);
    backlog_->add([other = point.backlog, position = point.position] { other->run_until(position); });
  }
  double time(const std::function<void()>& enqueue) override {
    return vm::host_time_us([&] {
      enqueue();
      std::unique_lock guard = enter();
      backlog_->wait_until(backlog_->end());
    });
  }
  std::unique_ptr<vm::GpuGraph> build_graph(std::span<const vm::GpuLaunch> launches) override {
    if (gpu_.refuses_graphs || gpu_calls().next_fails()) return nullptr;
    return std::make_unique<InterpretedGraph>(gpu_, launches, [this](const vm::GpuLaunch& launch) {
      start(launch.kernel, launch.blocks, launch.threads, launch.arguments);
    });
  }
  void* native_handle() override {
    submit();
    return &backlog_;
  }
  uint64_t switch_to(void* handle) override {
    std::lock_guard guard(gpu_.mutex);
    own_ = std::exchange(backlog_, *static_cast<std::shared_ptr<Backlog>*>(handle));
    if (backlog_->capture) return 1;
    backlog_->add([own = own_, position = own_->end()] { own->run_until(position); });
    return 0;
  }
  void switch_back() override {
    std::lock_guard guard(gpu_.mutex);
    std::shared_ptr<Backlog> callers = std::exchange(backlog_, std::move(own_));
    if (!callers->capture) backlog_->add([callers, position = callers->end()] { callers->run_until(position); });
  }
  void* failure_record() override { return &failure_; }
  KernelFailure take_failure() override {
    if (std::lock_guard guard(gpu_.mutex); failure_.check == KernelFailure::kNone) return {};
    wait();
    return std::exchange(failure_, {});
  }

  void start(vm::GpuKernel handle, int64_t blocks, int threads, std::span<const int64_t> arguments) override {
    count_call();
    std::lock_guard guard(gpu_.mutex);
    if (handle == &kCopyKernel) return start_batch(blocks, arguments);
    ++gpu_.counts.launches;
    backlog_->add([=, this, kept = std::vector(arguments.begin(), arguments.end())] {
      interpret(*static_cast<const ir::LoopFunction*>(handle), blocks, threads, kept);
    });
  }

 private:
  std::unique_lock<DriverMutex> enter() {
    submit();
    count_call();
    return std::unique_lock(gpu_.mutex);
  }

  void count_crossing(const void* on_gpu, int64_t bytes, int64_t& count) {
    invariant(gpu_.bytes_from(on_gpu) >= bytes, "a copy runs past its allocation");
    // A staged copy counts by its first chunk.
    if (gpu_.starts_allocation(on_gpu)) ++count;
  }

  void add_move(void* to, const void* from, int64_t bytes) {
    backlog_->add([=] { std::memmove(to, from, bytes); });
  }

  void start_batch(int64_t blocks, std::span<const int64_t> arguments) {
    ++gpu_.counts.batches;
    vm::CopyBatch::Arguments words{};
    invariant(arguments.size() == words.size(), "the copy kernel has the wrong number of arguments");
    std::ranges::copy(arguments, words.begin());
    auto batch = std::bit_cast<vm::CopyBatch>(words);
    int64_t covered = 0;
    for (const auto& [to, from, bytes] : batch.pieces) {
      if (bytes == 0) break;
      bool is_upload = gpu_.is_pinned(from, bytes);
      invariant(is_upload || gpu_.is_pinned(to, bytes), "the copy kernel was given ordinary host memory");
      count_crossing(is_upload ? to : from, bytes, is_upload ? gpu_.counts.uploads : gpu_.counts.downloads);
      add_move(to, from, bytes);
      covered += vm::CopyBatch::blocks_for(bytes);
    }
    invariant(covered == blocks, "the copy kernel has the wrong number of blocks");
    if (batch.flags != nullptr) backlog_->add([flags = batch.flags, blocks] { std::fill_n(flags, blocks, 1); });
  }

  void interpret(const ir::LoopFunction& kernel, int64_t blocks, int threads, std::span<const int64_t> arguments) {
    ++gpu_.counts.finished_launches;
    ir::Bindings bindings = bind(kernel, arguments);
    ir::Body body = kernel.body;
    invariant(threads == kernels::threads_in_block(kernel), "a launch has the wrong number of threads");
    body[0].as<ir::For>()->axis.extent = blocks;
    try {
      ir::interpret(body, bindings);
    } catch (const ir::FailedCheck& failed) {
      int64_t check = 1 + arguments.back() + kernels::check_number(kernels::check_messages(body), failed.check);
      if (failure_.check == KernelFailure::kNone) failure_ = {check, failed.first, failed.second};
    } catch (const Error& error) {
      broken_invariant(str("{} on the test GPU: {}", kernel.name, error.what()));
    }
  }

  ir::Bindings bind(const ir::LoopFunction& kernel, std::span<const int64_t> arguments) {
    ir::Bindings bindings{.copies_in_background = gpu_.copies_in_background};
    for (size_t i = 0; i < kernel.scalars.size(); ++i)
      bindings.scalars[kernel.scalars[i]] = {arguments[kernel.buffers.size() + i]};
    for (size_t i = 0; i < kernel.buffers.size(); ++i) {
      const ir::Buffer& buffer = kernel.buffers[i];
      auto* data = std::bit_cast<void*>(arguments[i]);
      // The exact length is known only if the kernel is given the sizes that it depends on.
      ir::Expr count = element_count(buffer);
      bool known = !any_node(
          count, [&](const ir::Expr& node) { return node.is(ir::Op::Var) && !bindings.scalars.contains(node); });
      // Variants share equal kernels, and workspace is empty unless its own variant runs, which this need not be.
      known &= !any_node(count, [](const ir::Expr& node) { return node.is(ir::Op::Select); });
      int64_t room = data == nullptr ? 0 : gpu_.bytes_from(data) / bytes_of(buffer->dtype);
      bindings.buffers[buffer] = {data, known ? std::min(room, evaluate(count, bindings).bits) : room};
    }
    return bindings;
  }

  InterpretedGpu& gpu_;
  std::shared_ptr<Backlog> backlog_;
  /// While `backlog_` is the caller's.
  std::shared_ptr<Backlog> own_;
  KernelFailure failure_;
};

class MadeUpProbe final : public vm::DeviceProbe {
 public:
  explicit MadeUpProbe(InterpretedGpu& gpu) : gpu_(gpu) {}

  std::string name() const override { return "the test GPU"; }
  int64_t cache_bytes() const override { return 1 << 20; }
  void evict_caches() override { ++gpu_.counts.evictions; }
  double launch_us() override { return 2; }
  double bytes_per_us(int64_t bytes) override { return bytes <= cache_bytes() ? 1000e3 : 100e3; }
  double flops_per_us(DType dtype) override {
    return dtype == DType::Float64 ? 2000e3 : dtype == DType::Float16 ? 32000e3 : 4000e3;
  }
  double link_bytes_per_us(DeviceKind /*to*/) override { return 10e3; }

 private:
  InterpretedGpu& gpu_;
};

}  // namespace

CallersStream::CallersStream() : stream_(InterpretedGpu::get().create_stream()) {}

void CallersStream::enqueue(void* handle, std::function<void()> work) {
  std::lock_guard guard(InterpretedGpu::get().mutex);
  (*static_cast<std::shared_ptr<Backlog>*>(handle))->add(std::move(work));
}

std::function<void()> CallersStream::capture(const std::function<void()>& calls) {
  Backlog& backlog = **static_cast<std::shared_ptr<Backlog>*>(handle());
  auto end = [](Backlog* captured) { captured->capture.reset(); };
  std::unique_ptr<Backlog, decltype(end)> ended(&backlog);
  backlog.capture.emplace();
  calls();
  return [this, graph = *backlog.capture] {
    for (const std::function<void()>& work : graph) enqueue(handle(), work);
  };
}

InterpretedGpu& InterpretedGpu::get() {
  if (!vm::gpu_is_open(kIndex)) vm::install_gpu(kIndex, std::make_unique<InterpretedGpu>());
  return static_cast<InterpretedGpu&>(vm::open_gpu(kIndex));
}

int64_t InterpretedGpu::bytes_from(const void* address) const {
  std::lock_guard guard(mutex);
  int64_t left = bytes_left(allocations_, address);
  invariant(left >= 0, "the test GPU was given an address that is not its own");
  return left;
}

void* InterpretedGpu::reserve(int64_t bytes) {
  std::lock_guard guard(mutex);
  return allocate_among(allocations_, bytes);
}

void InterpretedGpu::give_back(void* memory, int64_t /*bytes*/) noexcept {
  run_everything();
  std::lock_guard guard(mutex);
  allocations_.erase(static_cast<const char*>(memory));
  std::free(memory);
}

void* InterpretedGpu::reserve_pinned(int64_t bytes, int /*threads*/) {
  std::lock_guard guard(mutex);
  return allocate_among(pinned_allocations_, bytes);
}

void InterpretedGpu::give_back_pinned(void* memory, int64_t /*bytes*/) noexcept {
  std::lock_guard guard(mutex);
  pinned_allocations_.erase(static_cast<const char*>(memory));
  std::free(memory);
}

bool InterpretedGpu::is_pinned(const void* memory, int64_t bytes) {
  std::lock_guard guard(mutex);
  return bytes_left(pinned_allocations_, memory) >= bytes;
}

void InterpretedGpu::run_everything() noexcept {
  submit_all();
  std::lock_guard guard(mutex);
  for (const std::shared_ptr<Backlog>& backlog : backlogs_) backlog->run_until(backlog->end());
}

std::unique_ptr<vm::GpuStream> InterpretedGpu::create_stream() {
  count_call();
  auto backlog = std::make_shared<Backlog>();
  {
    std::lock_guard guard(mutex);
    std::erase_if(backlogs_, [](const std::shared_ptr<Backlog>& old) { return old.use_count() == 1; });
    backlogs_.push_back(backlog);
  }
  return std::make_unique<InterpretedStream>(*this, backlog);
}

std::unique_ptr<vm::GpuEvent> InterpretedGpu::create_event() {
  count_call();
  return std::make_unique<InterpretedEvent>(*this);
}

vm::GpuKernel InterpretedGpu::load_copy_kernel() { return &kCopyKernel; }

std::unique_ptr<vm::DeviceProbe> InterpretedGpu::create_probe() { return std::make_unique<MadeUpProbe>(*this); }

std::unique_ptr<vm::GpuModule> InterpretedGpu::load(const vm::GpuCode& code) {
  on_load(code);
  return std::make_unique<InterpretedModule>(offered_);
}

}  // namespace weft::testing
