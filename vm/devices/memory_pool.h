// Recycles the memory of one device. Thread-safe. A pool is never destroyed, so tensors may outlive everything else.
#pragma once

#include <mutex>
#include <vector>

#include "vm/base/tensor_block.h"

namespace weft::vm {

/// Where a pool's memory comes from.
class MemorySource {
 public:
  /// Null if there is not enough.
  virtual void* reserve(int64_t bytes) = 0;
  /// Safe even while work that uses the memory is pending.
  virtual void give_back(void* memory, int64_t bytes) noexcept = 0;

 protected:
  ~MemorySource() = default;
};

/// Cheaper than a mutex when uncontended, which is nearly always.
class SpinLock {
 public:
  void lock() noexcept {
    if (held_.exchange(true, std::memory_order_acquire)) lock_slowly();
  }
  void unlock() noexcept { held_.store(false, std::memory_order_release); }

 private:
  void lock_slowly() noexcept;

  std::atomic<bool> held_ = false;
};

class MemoryPool final : public BlockOwner {
 public:
  MemoryPool(Device device, MemorySource& source) : device_(device), source_(source) {}

  /// A block with one reference. Its `stream` still tells who used the memory last.
  TensorBlock* allocate(DType dtype, std::span<const int64_t> shape) {
    int64_t bytes = checked_size_bytes(dtype, shape);
    TensorBlock* block = bytes <= kLargestSmallBytes ? take_small(size_class(bytes)) : take_large(bytes);
    block->references.store(1, std::memory_order_relaxed);
    block->describe(dtype, shape, bytes);
    return block;
  }

  void recycle(TensorBlock* block) noexcept override;

  /// Bytes taken from the source and not given back, whether in use or cached.
  int64_t reserved_bytes() const { return reserved_bytes_; }
  /// The most that was in use at once since `forget_peak`.
  int64_t peak_bytes();
  void forget_peak();

 private:
  // Small blocks come in powers of two. Large ones are sized closely, or they would waste up to half of the memory.
  static constexpr int kSmallestBits = 6;
  static constexpr int kLargestSmallBits = 20;
  static constexpr int64_t kLargestSmallBytes = int64_t{1} << kLargestSmallBits;

  static int size_class(int64_t bytes) {
    auto last_byte = static_cast<uint64_t>(bytes > 0 ? bytes - 1 : 0);
    return static_cast<int>(std::bit_width(last_byte >> kSmallestBits));
  }

  // Under the lock.
  void count_use(const TensorBlock* block) {
    in_use_bytes_ += block->capacity_bytes;
    if (in_use_bytes_ > peak_bytes_) peak_bytes_ = in_use_bytes_;
  }

  TensorBlock* take_small(int size) {
    {
      std::lock_guard guard(lock_);
      if (TensorBlock* block = small_[size]) {
        small_[size] = block->next_free;
        count_use(block);
        return block;
      }
    }
    return reserve_block(int64_t{1} << (size + kSmallestBits));
  }

  TensorBlock* take_large(int64_t bytes);
  TensorBlock* reserve_block(int64_t capacity_bytes);
  void shrink_large_cache(int64_t keep_bytes);
  void empty_small_cache();
  void destroy(TensorBlock* chain);

  Device device_;
  MemorySource& source_;
  SpinLock lock_;
  std::array<TensorBlock*, kLargestSmallBits - kSmallestBits + 1> small_{};
  /// Most recently freed first.
  TensorBlock* large_ = nullptr;
  int64_t large_in_use_bytes_ = 0;
  int64_t large_peak_bytes_ = 0;
  int64_t in_use_bytes_ = 0;
  int64_t peak_bytes_ = 0;
  std::atomic<int64_t> reserved_bytes_ = 0;
};

MemoryPool& host_pool();

/// A block over memory that it does not own. If `base` is given, the block keeps that alive.
TensorBlock* wrap_memory(void* data, Device device, DType dtype, std::span<const int64_t> shape,
                         TensorBlock* base = nullptr);

}  // namespace weft::vm
