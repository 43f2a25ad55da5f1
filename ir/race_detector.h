// Finds two iterations of a parallel loop that touch the same element, one of them writing.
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

/// The history of one buffer during one parallel loop.
class RaceDetector {
 public:
  /// Records an access; returns false if it races with an earlier one.
  bool access(int64_t element, Actor actor, bool writes) {
    if (element >= std::ssize(history_)) history_.resize(element + 1);
    auto& [writer, readers] = history_[element];
    if (unordered(writer, actor) || (writes && unordered(readers, actor))) return false;
    if (writes) {
      writer = actor;
    } else if (unordered(readers, actor)) {
      readers = {readers.block == actor.block ? actor.block : kSeveral, kSeveral, actor.phase};
    } else {
      readers = actor;
    }
    return true;
  }

 private:
  static constexpr int32_t kNobody = -1;
  static constexpr int32_t kSeveral = -2;

  struct History {
    Actor writer{kNobody};
    Actor readers{kNobody};
  };

  static bool unordered(Actor earlier, Actor now) {
    if (earlier.block == kNobody) return false;
    return earlier.block != now.block || (earlier.thread != now.thread && earlier.phase == now.phase);
  }

  std::vector<History> history_;
};

}  // namespace weft::ir
