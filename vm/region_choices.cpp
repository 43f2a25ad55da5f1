#include "vm/region_choices.h"

#include <algorithm>
#include <bit>

namespace weft::vm {
namespace {

// Enough for every length of sentence that a usual model takes.
constexpr size_t kChoicesKept = 512;
// The table is so sparse that a probe seldom meets another key.
constexpr int kSlotBits = 12;
constexpr size_t kChoiceSlots = size_t{1} << kSlotBits;

}  // namespace

size_t RegionChoices::slot_of(const Situation& now) const {
  uint64_t hash = 0;
  for_each_key_word(now, [&](int64_t word) { hash = std::rotl(hash, 23) + static_cast<uint64_t>(word); });
  return mixed(hash ^ hash >> 32, 0) >> (64 - kSlotBits);
}

const Choice* RegionChoices::find_among_several(const Situation& now) {
  for (size_t slot = slot_of(now); slots_[slot] != 0; slot = (slot + 1) % kChoiceSlots) {
    if (size_t index = slots_[slot] - 1; matches(choices_[index], now)) return &choices_[latest_ = index];
  }
  return nullptr;
}

const Choice& RegionChoices::remember(Choice choice, const Situation& now) {
  for_each_key_word(now, [&](int64_t word) { choice.key.push_back(word); });
  // The call that rejected a choice may have failed before it made another.
  auto sizes_in = [&](const Choice& one) { return std::span(one.key).subspan(1, sizes_.size()); };
  if (std::exchange(is_rejected_, false) && std::ranges::equal(sizes_in(choice), sizes_in(choices_[latest_]))) {
    // The failed plan may have copied some inputs, so its key is the one that the next call will have.
    choice.key = std::move(choices_[latest_].key);
    return choices_[latest_] = std::move(choice);
  }
  // Nothing can fail after these, so a call that runs out of memory leaves the table whole.
  const size_t room = std::min(std::bit_ceil(choices_.size() + 1), kChoicesKept);
  choices_.reserve(room);
  homes_.reserve(room);
  slots_.reserve(choices_.empty() ? 0 : kChoiceSlots);
  latest_ = std::exchange(next_to_replace_, (next_to_replace_ + 1) % kChoicesKept);
  if (latest_ == choices_.size()) {
    choices_.emplace_back();
    homes_.emplace_back();
  }
  homes_[latest_] = slot_of(now);
  slots_.assign(choices_.size() > 1 ? kChoiceSlots : 0, 0);
  for (size_t index = 0; index < choices_.size() && !slots_.empty(); ++index) {
    size_t slot = homes_[index];
    while (slots_[slot] != 0) slot = (slot + 1) % kChoiceSlots;
    slots_[slot] = index + 1;
  }
  return choices_[latest_] = std::move(choice);
}

}  // namespace weft::vm
