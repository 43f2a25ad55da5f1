// No layout is smaller than the most that is live at one step, so the packer starts with an arena of that size, and
// widens it if a range finds no gap. With both ends known, each range can lie against the neighbour that stays longest.
// That keeps the free space in one piece: a chain alternates between the two ends, whatever its sizes.
#include "vm/arena_layout.h"

#include <algorithm>
#include <map>
#include <memory_resource>
#include <optional>
#include <set>

#include "vm/base/shape.h"
#include "vm/base/text.h"

namespace weft::vm {
namespace {

// A whole number of cache lines, and of the widest access on either device.
constexpr int64_t kAlignmentBytes = 64;
// So that no address overflows while the search doubles.
constexpr int64_t kMostBytes = int64_t{1} << 60;

// The search ends this near to an arena that was too small. A call with new sizes waits for it, and a small arena's
// call is brief.
int64_t precision_for(int64_t bytes) {
  constexpr int64_t kNegligibleBytes = 256 << 10;
  return arena_bytes_for(std::max(bytes / 64, std::min(bytes / 4, kNegligibleBytes)) + 1);
}

// The packer goes from the last step to the first, so that a host is simply a gap that opens at some step.
struct Event {
  enum class Kind : uint8_t { Free, Open, Place };

  /// Events of later steps come first.
  int64_t step = 0;
  Kind kind = Kind::Place;
  int64_t bytes = 0;
  /// Of the range, or for Open of the host.
  uint32_t index = 0;
  uint32_t first_step = 0;
};

std::vector<Event> events_of(std::span<const LiveRange> ranges, std::span<const Host> hosts) {
  std::vector<Event> events;
  events.reserve(2 * ranges.size() + hosts.size());
  int64_t all_bytes = 0;
  auto count = [&](int64_t bytes) {
    if (bytes < 0 || bytes > kMaxTensorBytes)
      fail("an intermediate tensor must hold from 0 to 2^48 bytes, found {}", bytes);
    all_bytes += bytes;
    if (all_bytes > kMostBytes) fail("the intermediate tensors must hold at most 2^60 bytes in all");
    return bytes;
  };
  for (uint32_t i = 0; i < ranges.size(); ++i) {
    const LiveRange& range = ranges[i];
    int64_t bytes = arena_bytes_for(count(range.bytes));
    if (bytes == 0) continue;
    events.push_back({std::max(range.first_step, range.last_step), Event::Kind::Place, bytes, i, range.first_step});
    events.push_back({range.first_step - int64_t{1}, Event::Kind::Free, bytes, i});
  }
  for (uint32_t i = 0; i < hosts.size(); ++i) {
    int64_t bytes = count(hosts[i].bytes) / kAlignmentBytes * kAlignmentBytes;
    if (bytes > 0) events.push_back({hosts[i].first_step - int64_t{1}, Event::Kind::Open, bytes, i});
  }
  // Of the ranges that end at one step, those that stay longest are placed first, and so lie outermost.
  std::ranges::sort(events, [](const Event& a, const Event& b) {
    if (a.step != b.step) return a.step > b.step;
    return std::tie(a.kind, a.first_step, b.bytes, a.index) < std::tie(b.kind, b.first_step, a.bytes, b.index);
  });
  return events;
}

int64_t least_arena_bytes(const std::vector<Event>& events) {
  int64_t live = 0;
  int64_t most = 0;
  for (const Event& event : events) {
    live += event.kind == Event::Kind::Place ? event.bytes : -event.bytes;
    most = std::max(most, live);
  }
  return most;
}

// One attempt. The arena and then the hosts lie along one line of addresses, with a wall around each.
class Packer {
 public:
  Packer(size_t range_count, int64_t arena_bytes) : addresses_(range_count) {
    pieces_[0] = {0, kWall};
    open(arena_bytes, ArenaLayout::kInArena);
  }

  /// Whether every range found a gap.
  bool run(const std::vector<Event>& events) {
    for (const Event& event : events) {
      if (event.kind == Event::Kind::Open) {
        open(event.bytes, static_cast<int32_t>(event.index));
      } else if (event.kind == Event::Kind::Free) {
        free(addresses_[event.index]);
      } else if (!place(event)) {
        return false;
      }
    }
    return true;
  }

  ArenaLayout layout() const {
    ArenaLayout layout;
    layout.total_bytes = spaces_[0].bytes;
    layout.offsets.reserve(addresses_.size());
    layout.hosts.reserve(addresses_.size());
    for (int64_t address : addresses_) {
      auto space = std::ranges::upper_bound(spaces_, address, {}, &Space::start);
      bool is_empty = space == spaces_.begin();
      layout.offsets.push_back(is_empty ? 0 : address - space[-1].start);
      layout.hosts.push_back(is_empty ? ArenaLayout::kInArena : space[-1].host);
    }
    return layout;
  }

 private:
  static constexpr int64_t kWall = -1;
  static constexpr size_t kFirstNodeBytes = 16 << 10;

  struct Piece {
    int64_t end = 0;
    /// The lower, the longer it stays.
    int64_t first_step = 0;
  };

  struct Space {
    int64_t start = 0;
    int64_t bytes = 0;
    int32_t host = 0;
  };

  void add_gap(int64_t start, int64_t end) {
    if (end > start) gaps_.emplace(end - start, start);
  }

  void open(int64_t bytes, int32_t host) {
    int64_t start = ++pieces_.rbegin()->second.end;
    spaces_.push_back({start, bytes, host});
    pieces_[start + bytes] = {start + bytes, kWall};
    add_gap(start, start + bytes);
  }

  bool place(const Event& range) {
    int64_t bytes = range.bytes;
    auto gap = gaps_.lower_bound({bytes, 0});
    if (gap == gaps_.end()) return false;
    int64_t start = gap->second;
    int64_t end = start + gap->first;
    gaps_.erase(gap);
    auto above = pieces_.find(end);
    bool goes_low = std::prev(above)->second.first_step <= above->second.first_step;
    int64_t address = addresses_[range.index] = goes_low ? start : end - bytes;
    pieces_.emplace_hint(above, address, Piece{address + bytes, range.first_step});
    add_gap(start, address);
    add_gap(address + bytes, end);
    return true;
  }

  void free(int64_t address) {
    auto piece = pieces_.find(address);
    int64_t start = std::prev(piece)->second.end;
    int64_t end = std::next(piece)->first;
    gaps_.erase({address - start, start});
    gaps_.erase({end - piece->second.end, piece->second.end});
    pieces_.erase(piece);
    add_gap(start, end);
  }

  /// 0 for a range of no bytes.
  std::vector<int64_t> addresses_;
  std::vector<Space> spaces_;
  std::pmr::monotonic_buffer_resource nodes_{kFirstNodeBytes};
  /// The walls and the live ranges, by address.
  std::pmr::map<int64_t, Piece> pieces_{&nodes_};
  /// Size and address.
  std::pmr::set<std::pair<int64_t, int64_t>> gaps_{&nodes_};
};

}  // namespace

int64_t arena_bytes_for(int64_t bytes) { return (bytes + kAlignmentBytes - 1) / kAlignmentBytes * kAlignmentBytes; }

ArenaLayout lay_out_arena(std::span<const LiveRange> ranges, std::span<const Host> hosts) {
  if (ranges.empty()) return {};
  std::vector<Event> events = events_of(ranges, hosts);
  auto pack = [&](int64_t bytes) {
    Packer packer(ranges.size(), bytes);
    return packer.run(events) ? std::optional(packer.layout()) : std::nullopt;
  };
  int64_t too_few = least_arena_bytes(events);
  std::optional<ArenaLayout> best = pack(too_few);
  for (int64_t more = precision_for(too_few); !best; more *= 2) {
    best = pack(too_few + more);
    if (!best) too_few += more;
  }
  while (best->total_bytes - too_few > precision_for(best->total_bytes)) {
    int64_t bytes = arena_bytes_for((too_few + best->total_bytes) / 2);
    if (std::optional<ArenaLayout> smaller = pack(bytes)) {
      best = std::move(smaller);
    } else {
      too_few = bytes;
    }
  }
  return std::move(*best);
}

}  // namespace weft::vm
