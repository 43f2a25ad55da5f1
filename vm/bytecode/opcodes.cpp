#include "vm/bytecode/opcodes.h"

#include <array>

#include "vm/base/text.h"

namespace weft::bytecode {
namespace {

struct Description {
  std::string_view mnemonic;
  std::string_view operands;
};

constexpr std::array kDescriptions = {
#define WEFT_DESCRIBE(name, mnemonic, operands) Description{mnemonic, operands},
    WEFT_OPCODES(WEFT_DESCRIBE)};

void describe_operands(Opcode opcode, std::vector<Operand>& operands) {
  operands.clear();
  bool is_list = false;
  for (char kind : kDescriptions[static_cast<size_t>(opcode)].operands) {
    if (kind != '*') operands.push_back({kind, is_list, {}});
    is_list = kind == '*';
  }
}

}  // namespace

std::string_view mnemonic(Opcode opcode) { return kDescriptions[static_cast<size_t>(opcode)].mnemonic; }

void encode(std::vector<uint32_t>& code, Opcode opcode, const std::vector<std::vector<uint32_t>>& operands) {
  std::vector<Operand> expected;
  describe_operands(opcode, expected);
  invariant(operands.size() == expected.size(), "an instruction has the wrong number of operands");
  code.push_back(static_cast<uint32_t>(opcode));
  for (size_t i = 0; i < operands.size(); ++i) {
    invariant(expected[i].is_list || operands[i].size() == 1, "a list was given for a single operand");
    if (expected[i].is_list) code.push_back(operands[i].size());
    code.insert(code.end(), operands[i].begin(), operands[i].end());
  }
}

void decode_at(std::span<const uint32_t> code, size_t position, Instruction& into) {
  size_t next = position + 1;
  if (code[position] >= kDescriptions.size())
    fail("at {}: unknown opcode {}; the file may need a newer Weft", position, code[position]);
  auto opcode = static_cast<Opcode>(code[position]);
  auto take = [&](size_t count) {
    if (count > code.size() - next) fail("at {}: {} runs past the end of the code", position, mnemonic(opcode));
    next += count;
    return code.subspan(next - count, count);
  };
  describe_operands(opcode, into.operands);
  for (Operand& operand : into.operands) operand.words = take(operand.is_list ? take(1)[0] : 1);
  into.opcode = opcode;
  into.position = position;
  into.next = next;
}

std::vector<Instruction> decode(std::span<const uint32_t> code) {
  std::vector<Instruction> instructions;
  for (size_t next = 0; next < code.size(); next = instructions.back().next)
    decode_at(code, next, instructions.emplace_back());
  return instructions;
}

}  // namespace weft::bytecode
