// Remembers the plan chosen for a region, for as long as sizes and locations repeat.
#pragma once

#include "vm/base/plan_price.h"
#include "vm/bytecode/container.h"
#include "vm/outlook.h"
#include "vm/plan_layout.h"
#include "vm/plan_shortcut.h"
#include "vm/tensor_register.h"
#include "weft/profile.h"

namespace weft::vm {

/// What a choice depends on.
struct Situation {
  const int64_t* scalars = nullptr;
  const TensorRegister* tensors = nullptr;
  ResultsOn results = ResultsOn::Host;
  bool gpu_is_open = false;
  const Outlook* outlook = nullptr;
  /// Only a plan that is all on the GPU can go into the caller's graph.
  bool is_captured = false;
};

struct Choice {
  std::vector<int64_t> key;
  uint32_t entry = 0;
  /// Which count of plans this adds to.
  int64_t Counters::* counter = &Counters::cpu_plans;
  /// For how long it may hold up the calling thread.
  double expected_us = 0;
  /// What the region would gain if its data were on the GPU already.
  double gpu_gain_us = 0;
  /// The rest of the call is at home on the GPU if it stands to gain more than this there.
  double moving_cost_us = std::numeric_limits<double>::infinity();
  Destinations destinations;
  PlanLayout layout;
  std::vector<KernelWork> kernels;
  std::optional<PlanShortcut> shortcut;

  // For explaining.
  uint32_t plan = 0;
  PricedRegion region;
  double startup_us = 0;
  /// Prices played no part.
  bool is_fixed = false;
  std::string reason;

  DeviceKind home_for(const Outlook& outlook) const {
    return outlook.gain_after(gpu_gain_us) > moving_cost_us ? DeviceKind::Cuda : DeviceKind::Cpu;
  }
};

/// The choices made for one region in one VM.
class RegionChoices {
 public:
  explicit RegionChoices(const schema::Region& region)
      : region_(&region), sizes_(bytecode::as_span(region.sizes())), inputs_(bytecode::as_span(region.inputs())) {}

  const schema::Region& region() const { return *region_; }
  bool has_sizes() const { return !sizes_.empty(); }

  /// Null if this situation is new.
  const Choice* find(const Situation& now) {
    if (choices_.size() == 1) return matches(choices_[0], now) ? choices_.data() : nullptr;
    return choices_.empty() ? nullptr : find_among_several(now);
  }
  const Choice& remember(Choice choice, const Situation& now);
  /// The next choice takes the place of the latest, which has failed.
  void reject_latest() { is_rejected_ = true; }
  const Choice* latest() const { return choices_.empty() ? nullptr : &choices_[latest_]; }

 private:
  template <class Visit>
  void for_each_key_word(const Situation& now, const Visit& visit) const {
    visit(4 * static_cast<int64_t>(now.results) + (now.is_captured ? 2 : 0) + (now.gpu_is_open ? 1 : 0));
    for (uint32_t size : sizes_) visit(now.scalars[size]);
    for (uint32_t input : inputs_) {
      const TensorRegister& tensor = now.tensors[input];
      visit(tensor.is_on_both() ? -1 : static_cast<int64_t>(tensor->device.kind));
    }
  }

  bool matches(const Choice& choice, const Situation& now) const {
    const int64_t* stored = choice.key.data();
    int64_t differences = 0;
    for_each_key_word(now, [&](int64_t word) { differences |= word ^ *stored++; });
    return differences == 0 && choice.home_for(*now.outlook) == choice.destinations.home;
  }

  size_t slot_of(const Situation& now) const;
  const Choice* find_among_several(const Situation& now);

  const schema::Region* region_;
  std::span<const uint32_t> sizes_;
  std::span<const uint32_t> inputs_;
  std::vector<Choice> choices_;
  /// Where each choice's key hashes to.
  std::vector<uint16_t> homes_;
  /// A hash table, probed in order: one more than a choice's index, or 0.
  std::vector<uint16_t> slots_;
  size_t latest_ = 0;
  size_t next_to_replace_ = 0;
  bool is_rejected_ = false;
};

}  // namespace weft::vm
