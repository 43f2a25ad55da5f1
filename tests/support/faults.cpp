#include "tests/support/faults.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>

namespace weft::testing {
namespace {

thread_local Countdown heap_countdown;
thread_local Countdown pool_countdown;
thread_local Countdown gpu_countdown;
thread_local int driver_depth = 0;
std::atomic<int64_t> live_blocks = 0;

void* take_from_heap(size_t bytes) {
  if (driver_depth == 0 && heap_countdown.next_fails()) return nullptr;
  ++live_blocks;
  return std::malloc(std::max<size_t>(bytes, 1));
}

void return_to_heap(void* memory) {
  if (memory != nullptr) --live_blocks;
  std::free(memory);
}

}  // namespace

Countdown& heap_allocations() { return heap_countdown; }
Countdown& pool_reservations() { return pool_countdown; }
Countdown& gpu_calls() { return gpu_countdown; }
int64_t live_heap_blocks() { return live_blocks; }

void DriverMutex::lock() {
  mutex_.lock();
  ++driver_depth;
}

void DriverMutex::unlock() {
  --driver_depth;
  mutex_.unlock();
}

}  // namespace weft::testing

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the linker's --wrap names them
extern "C" void* __real_aligned_alloc(size_t alignment, size_t bytes);
extern "C" void* __wrap_aligned_alloc(size_t alignment, size_t bytes) {
  weft::testing::Countdown& events = weft::testing::pool_reservations();
  bool fails = weft::testing::driver_depth == 0 && events.seen++ >= events.failing && events.failing >= 0;
  return fails ? nullptr : __real_aligned_alloc(alignment, bytes);
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return weft::testing::take_from_heap(bytes);
}
void* operator new(size_t bytes) {
  if (void* memory = operator new(bytes, std::nothrow)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { weft::testing::return_to_heap(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { operator delete(memory); }
