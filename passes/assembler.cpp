#include "passes/assembler.h"

#include "ir/print_loops.h"
#include "ir/tensor_cores.h"
#include "kernels/checks.h"
#include "vm/base/tensor_block.h"

namespace weft::passes {

using namespace ir;
using bytecode::Opcode;

uint32_t Assembly::add_string(const std::string& text) {
  auto [entry, added] = string_indices_.try_emplace(text, tables.strings.size());
  if (added) tables.strings.push_back(text);
  return entry->second;
}

uint32_t Assembly::add_constant(const Constant& value) {
  auto [entry, added] = constant_indices_.try_emplace(
      {TensorBlock::of(value.given), value.order, value.panel_width, value.dtype()}, constants.size());
  if (!added) return entry->second;
  schema::ConstantT& stored = *tables.constants.emplace_back(std::make_unique<schema::ConstantT>());
  stored.dtype = static_cast<uint8_t>(value.dtype());
  stored.shape = value.shape();
  constants.push_back(value);
  return entry->second;
}

uint32_t Assembly::add_launch(LoopFunction kernel, DeviceKind device, schema::LaunchT description) {
  auto launch = std::make_unique<schema::LaunchT>(std::move(description));
  launch->name = kernel.name;
  launch->first_check = tables.strings.size();
  std::vector<std::string> messages = kernels::check_messages(kernel.body);
  append(tables.strings, messages);

  bool on_cpu = device == DeviceKind::Cpu;
  // The printed form hides the messages, so it is followed by which of them each check uses.
  std::string key = (on_cpu ? str("cpu{}", cpu_code) : "cuda") + print(kernel, 0, true);
  visit(kernel.body, [&](const Expr& node) {
    if (node.is(Op::Check)) key += str(" {}", kernels::check_number(messages, node));
  });
  auto [entry, added] = kernel_indices_.try_emplace(std::move(key), kernels.size());
  launch->kernel = entry->second;
  tables.launches.push_back(std::move(launch));
  if (added) {
    auto stored = std::make_unique<schema::KernelT>();
    stored->symbol = kernel.name =
        str("weft_{}_{}{}", Names().fresh(kernel.name), on_cpu ? "cpu" : "cuda", kernels.size());
    stored->device = static_cast<uint8_t>(device);
    stored->signature = std::string(kernel.buffers.size(), 'b') + std::string(kernel.scalars.size(), 's');
    stored->check_count = messages.size();
    stored->unit = on_cpu ? cpu_code : 0;
    if (!on_cpu) {
      stored->threads = kernels::threads_in_block(kernel);
      stored->shared_bytes = kernels::requested_shared_bytes(kernel);
      stored->awaits_earlier = true;
      stored->uses_tensor_cores = ir::uses_tensor_cores(kernel.body);
      stored->uses_tf32 = ir::type_on_tensor_cores(kernel.body) == DType::Float32;
    }
    tables.kernels.push_back(std::move(stored));
    kernels.push_back(std::move(kernel));
  }
  return tables.launches.size() - 1;
}

FunctionAssembler::Scope::~Scope() {
  for (; assembler_.history_.size() > known_; assembler_.history_.pop_back())
    assembler_.registers_.erase(assembler_.history_.back());
}

size_t FunctionAssembler::jump_ahead(const Expr& condition) {
  if (condition) {
    emit(Opcode::JumpUnless, {{scalar(condition)}, {0}});
  } else {
    emit(Opcode::Jump, {{0}});
  }
  return position() - 1;
}

uint32_t FunctionAssembler::bind(const Expr& expr) {
  function_.scalars.push_back(0);
  history_.push_back(expr);
  return registers_[expr] = function_.scalars.size() - 1;
}

uint32_t FunctionAssembler::compute(Opcode opcode, const Expr& expr, const Exprs& operands) {
  std::vector<Words> words(1);
  for (uint32_t operand : scalars(operands)) words.push_back({operand});
  words[0] = {bind(expr)};
  emit(opcode, words);
  return words[0][0];
}

uint32_t FunctionAssembler::scalar(const Expr& expr) {
  if (expr.is(Op::Const)) {
    auto [entry, added] = constants_.try_emplace(expr->value.bits, function_.scalars.size());
    if (added) function_.scalars.push_back(expr->value.bits);
    return entry->second;
  }
  if (auto found = registers_.find(expr); found != registers_.end()) return found->second;
  const Exprs& in = expr->operands;
  switch (expr->op) {
    case Op::Add: return compute(Opcode::Add, expr, in);
    case Op::Sub: return compute(Opcode::Subtract, expr, in);
    case Op::Mul: return compute(Opcode::Multiply, expr, in);
    case Op::FloorDiv: return compute(Opcode::FloorDivide, expr, in);
    case Op::FloorMod: return compute(Opcode::FloorModulo, expr, in);
    case Op::And:
    case Op::Min: return compute(Opcode::Minimum, expr, in);
    case Op::Or:
    case Op::Max: return compute(Opcode::Maximum, expr, in);
    case Op::Lt: return compute(Opcode::Less, expr, in);
    case Op::Eq: return compute(Opcode::Equal, expr, in);
    case Op::Select: return compute(Opcode::Select, expr, in);
    case Op::Not: return compute(Opcode::Equal, expr, {in[0], 0});
    case Op::Neg: return scalar(0 - in[0]);
    case Op::Le: return scalar(~(in[1] < in[0]));
    case Op::Xor:
    case Op::Ne: return scalar(~eq(in[0], in[1]));
    case Op::Cast: return scalar(expr->dtype == DType::Bool ? ne(in[0], 0) : in[0]);
    case Op::Div: return scalar(select(eq(in[0] < 0, in[1] < 0), floor_div(in[0], in[1]), -floor_div(-in[0], in[1])));
    case Op::Rem: return scalar(in[0] - in[0] / in[1] * in[1]);
    default: broken_invariant("the VM cannot compute " + size_text(expr));
  }
}

FunctionAssembler::Words FunctionAssembler::scalars(const Exprs& exprs) {
  Words words;
  for (const Expr& expr : exprs) words.push_back(scalar(expr));
  return words;
}

uint32_t FunctionAssembler::tensor(const Buffer& buffer) {
  auto [entry, added] = tensors_.try_emplace(buffer, function_.tensor_registers);
  if (added) ++function_.tensor_registers;
  return entry->second;
}

FunctionAssembler::Words FunctionAssembler::tensors(const std::vector<Buffer>& buffers) {
  Words words;
  for (const Buffer& buffer : buffers) words.push_back(tensor(buffer));
  return words;
}

}  // namespace weft::passes
