// Shortcuts through hand-written plans.
#include "vm/plan_shortcut.h"

#include "tests/support/scripts.h"
#include "vm/bytecode/opcodes.h"

namespace weft::testing {
namespace {

using bytecode::Opcode;

// Register 0 is a size, and 1 holds 1. The plan counts up from the size, and launches one of two kernels.
class Shortcuts : public ::testing::Test {
 protected:
  static constexpr uint32_t kCount = 21;
  static constexpr uint32_t kLimit = 22;
  static constexpr uint32_t kIsBelow = 23;

  Shortcuts() {
    for (uint32_t i = 2; i <= kCount; ++i) encode(code, Opcode::Add, {{i}, {i == 2 ? 0 : i - 1}, {1}});
    encode(code, Opcode::Less, {{kIsBelow}, {kCount}, {kLimit}});
    encode(code, Opcode::JumpUnless, {{kIsBelow}, {static_cast<uint32_t>(code.size()) + 7}});
    encode(code, Opcode::RunOnGpu, {{5}, {kCount}, {}});
    encode(code, Opcode::RunOnGpu, {{6}, {2}, {}});
  }

  static std::vector<int64_t> registers(int64_t size) {
    std::vector<int64_t> all(kIsBelow + 1);
    all[0] = size;
    all[1] = 1;
    all[kLimit] = 100;
    return all;
  }

  std::optional<vm::PlanShortcut> find(int64_t size) const {
    std::vector<uint32_t> plan = code;
    encode(plan, Opcode::LeaveRegion, {{0}});
    std::vector<int64_t> scalars = registers(size);
    return vm::PlanShortcut::find(plan, 0, scalars);
  }

  // The kernel and the blocks of each launch.
  static Shape launches(const vm::PlanShortcut& shortcut, std::vector<int64_t> scalars) {
    Shape found;
    const uint32_t* next = shortcut.enter(scalars.data());
    for (; next != nullptr && *next == static_cast<uint32_t>(Opcode::RunOnGpu); next += 4)
      found.insert(found.end(), {next[1], scalars[next[2]]});
    return found;
  }

  std::vector<uint32_t> code;
};

TEST_F(Shortcuts, HoldOnlyTheLaunchesThatTheSizesChoose) {
  EXPECT_THAT(launches(find(7).value(), registers(7)), ElementsAre(5, 27, 6, 8));
  EXPECT_THAT(launches(find(90).value(), registers(90)), ElementsAre(6, 91));
}

TEST_F(Shortcuts, AreNotTakenWithOtherSizes) {
  std::vector<int64_t> scalars = registers(8);
  EXPECT_EQ(find(7).value().enter(scalars.data()), nullptr);
  EXPECT_EQ(scalars, registers(8));
}

TEST_F(Shortcuts, DoNotCoverALoop) {
  encode(code, Opcode::JumpUnless, {{kIsBelow}, {0}});
  EXPECT_FALSE(find(90));
}

TEST_F(Shortcuts, DoNotCoverARegisterThatChanges) {
  encode(code, Opcode::Add, {{kCount}, {kCount}, {1}});
  EXPECT_FALSE(find(7));
}

TEST_F(Shortcuts, DoNotCoverWhatATensorDecides) {
  encode(code, Opcode::Unpack, {{kLimit}, {0}, {}});
  EXPECT_FALSE(find(7));
}

}  // namespace
}  // namespace weft::testing
