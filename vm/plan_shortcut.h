// With symbolic sizes, most of a plan's code works out grids and picks among variants, the same way in every call with
// those sizes. A shortcut is the path through it, without that arithmetic and its jumps.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace weft::vm {

class PlanShortcut {
 public:
  /// For the plan at `entry`, from these registers. Empty if the path depends on a tensor, or has a loop, or if little
  /// would be saved. It fills in only registers that the plan would itself fill in before reading them.
  static std::optional<PlanShortcut> find(std::span<const uint32_t> code, uint32_t entry, std::span<int64_t> scalars);

  /// Gives the registers what the arithmetic would, and returns the code to run. Null, with nothing changed, unless
  /// every register that the plan reads starts as it did before.
  const uint32_t* enter(int64_t* scalars) const;

 private:
  struct Scalar {
    uint32_t index = 0;
    int64_t value = 0;
  };

  std::vector<Scalar> given_;
  std::vector<Scalar> computed_;
  std::vector<uint32_t> code_;
};

}  // namespace weft::vm
