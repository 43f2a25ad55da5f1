// Finds two iterations of a parallel loop that touch the same element, one of them writing, unless both are atomic.
#pragma once

#include <cstdint>
#include <vector>

namespace weft::ir {

/// Who is running. On the CPU each iteration counts as a block of one thread.
struct Actor {
  int64_t block = 0;
  int32_t thread = 0;
  /// How many barriers its block has passed.
  int32_t phase = 0;
};

enum class Use : uint8_t { Read, Write, AtomicUpdate };

/// The history of one buffer during one parallel loop.
class RaceDetector {
 public:
  /// Records an access; returns false if it races with an earlier one.
  bool access(int64_t element, Actor actor, Use use) {
    if (element >= std::ssize(history_)) history_.resize(element + 1);
    auto& [writer, readers, updaters] = history_[element];
    if (unordered(writer, actor) || (use != Use::Read && unordered(readers, actor)) ||
        (use != Use::AtomicUpdate && unordered(updaters, actor)))
      return false;
    Actor& same = use == Use::Read ? readers : use == Use::Write ? writer : updaters;
    same = unordered(same, actor) ? Actor{same.block == actor.block ? actor.block : kSeveral, kSeveral, actor.phase}
                                  : actor;
    return true;
  }

 private:
  static constexpr int32_t kNobody = -1;
  static constexpr int32_t kSeveral = -2;

  struct History {
    Actor writer{kNobody};
    Actor readers{kNobody};
    Actor updaters{kNobody};
  };

  static bool unordered(Actor earlier, Actor now) {
    if (earlier.block == kNobody) return false;
    return earlier.block != now.block || (earlier.thread != now.thread && earlier.phase == now.phase);
  }

  std::vector<History> history_;
};

}  // namespace weft::ir
