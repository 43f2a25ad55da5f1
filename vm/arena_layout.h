// Packs a plan's temporaries into one block, once their sizes are known.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace weft::vm {

struct LiveRange {
  int64_t bytes = 0;
  uint32_t first_step = 0;
  uint32_t last_step = 0;
};

/// Memory outside the arena that temporaries may use if they are dead before `first_step`.
struct Host {
  int64_t bytes = 0;
  uint32_t first_step = 0;
};

struct ArenaLayout {
  static constexpr int32_t kInArena = -1;

  std::vector<int64_t> offsets;
  /// For each range, the host that its offset counts from, or kInArena.
  std::vector<int32_t> hosts;
  int64_t total_bytes = 0;
};

/// With the padding that keeps the next range aligned.
int64_t arena_bytes_for(int64_t bytes);

/// Two ranges that are live at the same step do not overlap. It takes O(n log n) time.
ArenaLayout lay_out_arena(std::span<const LiveRange> ranges, std::span<const Host> hosts = {});

}  // namespace weft::vm
