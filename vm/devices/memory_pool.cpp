#include "vm/devices/memory_pool.h"

#include <sys/mman.h>

#include <cstdlib>
#include <memory>
#include <thread>

#include "vm/base/text.h"

namespace weft::vm {
namespace {

constexpr int64_t kHugePageBytes = 2 << 20;
constexpr int64_t kLargeStepBytes = 64 << 10;
constexpr int64_t kCacheLineBytes = 64;

class HostMemory final : public MemorySource {
 public:
  void* reserve(int64_t bytes) override {
    if (bytes < kHugePageBytes) return std::aligned_alloc(kCacheLineBytes, bytes);
    void* memory = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) return nullptr;
    // Huge pages make the first touch several times faster, and spare the TLB afterwards.
    ::madvise(memory, bytes, MADV_HUGEPAGE);
    return memory;
  }

  void give_back(void* memory, int64_t bytes) noexcept override {
    if (bytes < kHugePageBytes) {
      std::free(memory);
    } else {
      ::munmap(memory, bytes);
    }
  }
};

// Recycles the blocks that own no memory.
class HeaderPool final : public BlockOwner {
 public:
  TensorBlock* take() {
    {
      std::lock_guard guard(lock_);
      if (free_ != nullptr) return std::exchange(free_, free_->next_free);
    }
    auto* block = new TensorBlock;
    block->owner = this;
    return block;
  }

  void recycle(TensorBlock* block) noexcept override {
    if (block->base != nullptr) block->base->release();
    std::lock_guard guard(lock_);
    block->next_free = std::exchange(free_, block);
  }

 private:
  SpinLock lock_;
  TensorBlock* free_ = nullptr;
};

}  // namespace

void SpinLock::lock_slowly() noexcept {
  while (held_.exchange(true, std::memory_order_acquire)) std::this_thread::yield();
}

int64_t MemoryPool::peak_bytes() {
  std::lock_guard guard(lock_);
  return peak_bytes_;
}

void MemoryPool::forget_peak() {
  std::lock_guard guard(lock_);
  peak_bytes_ = in_use_bytes_;
}

void MemoryPool::recycle(TensorBlock* block) noexcept {
  std::lock_guard guard(lock_);
  in_use_bytes_ -= block->capacity_bytes;
  if (block->capacity_bytes <= kLargestSmallBytes) {
    block->next_free = std::exchange(small_[size_class(block->capacity_bytes)], block);
  } else {
    block->next_free = std::exchange(large_, block);
    large_in_use_bytes_ -= block->capacity_bytes;
  }
}

TensorBlock* MemoryPool::take_large(int64_t bytes) {
  int64_t capacity = (bytes + kLargeStepBytes - 1) / kLargeStepBytes * kLargeStepBytes;
  int64_t keep_bytes = 0;
  {
    std::lock_guard guard(lock_);
    TensorBlock** best = nullptr;
    for (TensorBlock** link = &large_; *link != nullptr; link = &(*link)->next_free) {
      int64_t found = (*link)->capacity_bytes;
      bool fits = found >= capacity && found <= capacity + capacity / 8;
      if (fits && (best == nullptr || found < (*best)->capacity_bytes)) best = link;
    }
    if (best != nullptr) {
      large_in_use_bytes_ += (*best)->capacity_bytes;
      large_peak_bytes_ = std::max(large_peak_bytes_, large_in_use_bytes_);
      count_use(*best);
      return std::exchange(*best, (*best)->next_free);
    }
    // However the sizes change, the pool holds at most twice what was ever in use at once.
    keep_bytes = 2 * std::max(large_peak_bytes_, large_in_use_bytes_ + capacity) - large_in_use_bytes_ - capacity;
  }
  shrink_large_cache(keep_bytes);
  TensorBlock* block = reserve_block(capacity);
  std::lock_guard guard(lock_);
  large_in_use_bytes_ += capacity;
  large_peak_bytes_ = std::max(large_peak_bytes_, large_in_use_bytes_);
  return block;
}

TensorBlock* MemoryPool::reserve_block(int64_t capacity_bytes) {
  auto block = std::make_unique<TensorBlock>();
  block->data = source_.reserve(capacity_bytes);
  if (block->data == nullptr) {
    shrink_large_cache(0);
    empty_small_cache();
    block->data = source_.reserve(capacity_bytes);
  }
  if (block->data == nullptr) {
    fail("out of {} memory: needed {} bytes more, with {} in use", device_.kind == DeviceKind::Cpu ? "host" : "GPU",
         capacity_bytes, reserved_bytes());
  }
  block->device = device_;
  block->owner = this;
  block->capacity_bytes = capacity_bytes;
  reserved_bytes_ += capacity_bytes;
  std::lock_guard guard(lock_);
  count_use(block.get());
  return block.release();
}

void MemoryPool::shrink_large_cache(int64_t keep_bytes) {
  TensorBlock* surplus = nullptr;
  {
    std::lock_guard guard(lock_);
    TensorBlock** link = &large_;
    for (; *link != nullptr && (*link)->capacity_bytes <= keep_bytes; link = &(*link)->next_free) {
      keep_bytes -= (*link)->capacity_bytes;
    }
    surplus = std::exchange(*link, nullptr);
  }
  destroy(surplus);
}

void MemoryPool::empty_small_cache() {
  std::unique_lock guard(lock_);
  auto chains = std::exchange(small_, {});
  guard.unlock();
  for (TensorBlock* chain : chains) destroy(chain);
}

void MemoryPool::destroy(TensorBlock* chain) {
  while (chain != nullptr) {
    source_.give_back(chain->data, chain->capacity_bytes);
    reserved_bytes_ -= chain->capacity_bytes;
    delete std::exchange(chain, chain->next_free);
  }
}

MemoryPool& host_pool() {
  static HostMemory memory;
  static MemoryPool pool(Device::cpu(), memory);
  static_assert(std::is_trivially_destructible_v<MemoryPool>, "tensors may be dropped during exit");
  return pool;
}

TensorBlock* wrap_memory(void* data, Device device, DType dtype, std::span<const int64_t> shape, TensorBlock* base) {
  static HeaderPool headers;
  int64_t bytes = checked_size_bytes(dtype, shape);
  TensorBlock* block = headers.take();
  block->references.store(1, std::memory_order_relaxed);
  block->stream.store(TensorBlock::kNoStream, std::memory_order_relaxed);
  block->describe(dtype, shape, bytes);
  block->data = data;
  block->device = device;
  block->base = base != nullptr ? base->root()->retain() : nullptr;
  return block;
}

}  // namespace weft::vm
