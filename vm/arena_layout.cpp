#include "vm/arena_layout.h"

#include <map>

#include "vm/base/shape.h"
#include "vm/base/text.h"

namespace weft::vm {
namespace {

// A whole number of cache lines, and of the widest access on either device.
constexpr int64_t kAlignmentBytes = 64;

}  // namespace

ArenaLayout lay_out_arena(std::span<const LiveRange> ranges) {
  ArenaLayout layout;
  std::map<int64_t, LiveRange> live_at_offset;
  for (LiveRange range : ranges) {
    if (range.bytes < 0 || range.bytes > kMaxTensorBytes - layout.total_bytes) {
      fail("an intermediate tensor must hold from 0 to 2^48 bytes, found {}", range.bytes);
    }
    range.bytes = (range.bytes + kAlignmentBytes - 1) / kAlignmentBytes * kAlignmentBytes;
    std::erase_if(live_at_offset, [&](const auto& live) { return live.second.last_step < range.first_step; });
    // The tightest gap that fits, or else the end.
    int64_t end = 0;
    int64_t offset = -1;
    int64_t tightest = INT64_MAX;
    for (const auto& [start, live] : live_at_offset) {
      if (start - end >= range.bytes && start - end < tightest) {
        tightest = start - end;
        offset = end;
      }
      end = start + live.bytes;
    }
    if (offset < 0) offset = end;
    if (range.bytes > 0) live_at_offset[offset] = range;
    layout.offsets.push_back(offset);
    layout.total_bytes = std::max(layout.total_bytes, offset + range.bytes);
  }
  return layout;
}

}  // namespace weft::vm
