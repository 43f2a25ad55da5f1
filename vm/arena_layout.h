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

struct ArenaLayout {
  std::vector<int64_t> offsets;
  int64_t total_bytes = 0;
};

/// `ranges` are in order of their first step. Two that are live at the same step do not overlap.
ArenaLayout lay_out_arena(std::span<const LiveRange> ranges);

}  // namespace weft::vm
