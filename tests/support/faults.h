// Makes the Nth allocation, or the Nth call of the test GPU, fail.
#pragma once

#include <cstdint>
#include <mutex>

namespace weft::testing {

/// Counts events on one thread.
struct Countdown {
  int64_t seen = 0;
  /// The value of `seen` at which an event fails, if any.
  int64_t failing = -1;

  bool next_fails() { return seen++ == failing; }
};

/// Of `operator new`.
Countdown& heap_allocations();
/// Of the host's pool. Once one fails so do the next, since the pool trims itself and tries again.
Countdown& pool_reservations();
Countdown& gpu_calls();

/// What `operator new` has given out, on all threads, that has not been deleted.
int64_t live_heap_blocks();

/// A driver throws no bad_alloc, so allocations do not count while the test GPU holds this.
class DriverMutex {
 public:
  void lock();
  void unlock();

 private:
  std::recursive_mutex mutex_;
};

}  // namespace weft::testing
