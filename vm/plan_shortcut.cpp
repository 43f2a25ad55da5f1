#include "vm/plan_shortcut.h"

#include <algorithm>
#include <utility>

#include "vm/size_arithmetic.h"

namespace weft::vm {
namespace {

using bytecode::Opcode;

constexpr int kFewestSkipped = 16;

enum class ScalarUse : uint8_t { None, Given, Computed };

template <class Visit>
void for_each_scalar_read(const bytecode::Instruction& instruction, const Visit& visit) {
  for (const bytecode::Operand& operand : instruction.operands) {
    for (uint32_t word : operand.words) {
      if (operand.kind == 's') visit(word);
      if (operand.kind == 'a' && bytecode::argument_kind(word) == bytecode::ArgumentKind::Scalar)
        visit(bytecode::argument_index(word));
    }
  }
}

// Whether it goes on to the next instruction, and leaves the scalar registers alone.
bool can_be_copied(const bytecode::Instruction& instruction) {
  return instruction.opcode < Opcode::Jump &&
         std::ranges::none_of(
             instruction.operands, [](const auto& operand) { return operand.kind == 'S' || operand.kind == 'r'; });
}

}  // namespace

std::optional<PlanShortcut> PlanShortcut::find(std::span<const uint32_t> code, uint32_t entry,
                                               std::span<int64_t> scalars) {
  PlanShortcut shortcut;
  bytecode::Instruction instruction;
  std::vector<ScalarUse> uses(scalars.size());
  int skipped = 0;
  for (size_t position = entry;;) {
    bytecode::decode_at(code, position, instruction);
    const Opcode opcode = instruction.opcode;
    for_each_scalar_read(instruction, [&](uint32_t index) {
      if (uses[index] != ScalarUse::None) return;
      uses[index] = ScalarUse::Given;
      shortcut.given_.push_back({index, scalars[index]});
    });
    position = instruction.next;
    if (opcode <= Opcode::Select) {
      // Each register will hold one value throughout.
      const uint32_t index = instruction.word(0);
      if (std::exchange(uses[index], ScalarUse::Computed) != ScalarUse::None) return std::nullopt;
      auto operand = [&](size_t n) { return scalars[instruction.word(n)]; };
      scalars[index] =
          opcode == Opcode::Select ? operand(operand(1) != 0 ? 2 : 3) : combine_sizes(opcode, operand(1), operand(2));
      shortcut.computed_.push_back({index, scalars[index]});
    } else if (opcode == Opcode::Jump || opcode == Opcode::JumpUnless) {
      const uint32_t target = instruction.word(instruction.operands.size() - 1);
      if (target < position) return std::nullopt;
      if (opcode == Opcode::Jump || scalars[instruction.word(0)] == 0) position = target;
    } else if (can_be_copied(instruction)) {
      const std::span<const uint32_t> words = code.subspan(instruction.position, position - instruction.position);
      shortcut.code_.insert(shortcut.code_.end(), words.begin(), words.end());
      if (opcode != Opcode::LeaveRegion) continue;
      return skipped >= kFewestSkipped ? std::optional(std::move(shortcut)) : std::nullopt;
    } else {
      return std::nullopt;
    }
    ++skipped;
  }
}

const uint32_t* PlanShortcut::enter(int64_t* scalars) const {
  int64_t differences = 0;
  for (const Scalar& scalar : given_) differences |= scalars[scalar.index] ^ scalar.value;
  if (differences != 0) return nullptr;
  for (const Scalar& scalar : computed_) scalars[scalar.index] = scalar.value;
  return code_.data();
}

}  // namespace weft::vm
