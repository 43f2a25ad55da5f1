#include "passes/schedule/narrow_indices.h"

#include <bit>

#include "ir/facts.h"

namespace weft::passes {

using namespace ir;

namespace {

constexpr Interval kNarrowSize = {0, 0x1p30L};
constexpr Interval kNarrowOperand = {0, UINT32_MAX};

// The same number, in a form whose range can be told with no facts. The mask costs one instruction in each thread.
Expr with_visible_bound(const Expr& size, Interval range) {
  const uint64_t mask = std::bit_ceil(static_cast<uint64_t>(range.high) + 1) - 1;
  return cast(DType::Int64, cast(DType::UInt32, size) & integer(DType::UInt32, static_cast<int64_t>(mask)));
}

// A division that `cheapen_divisions` had to leave at 64 bits.
Expr narrow_division(const Expr& node, const Facts& facts) {
  if ((!node.is(Op::Div) && !node.is(Op::Rem)) || node->dtype != DType::UInt64 || node->lanes != 1) return node;
  Exprs operands;
  for (const Expr& operand : node->operands) {
    const Expr& number = operand.is(Op::Cast) && operand[0]->dtype == DType::Int64 ? operand[0] : operand;
    if (!facts.range(number).within(kNarrowOperand)) return node;
    operands.push_back(cast(DType::UInt32, number));
  }
  return cast(DType::UInt64, binary(node->op, operands[0], operands[1]));
}

}  // namespace

void narrow_indices(Body& kernel, const Expr& condition) {
  For* blocks = kernel.size() == 1 ? kernel[0].as<For>() : nullptr;
  if (blocks == nullptr || blocks->kind != LoopKind::Blocks) return;
  Facts facts;
  facts.assume(condition);
  facts.enter_loop(blocks->axis);
  // With a block to run, no factor of a bounded product is 0, and so each is bounded too.
  facts.assume(condition);
  ExprMap<Expr> bounded;
  auto consider = [&](const Expr& size) {
    if (Interval range = facts.range(size); range.within(kNarrowSize)) bounded[size] = with_visible_bound(size, range);
  };
  if (!blocks->axis.extent.is(Op::Const)) consider(blocks->axis.var);
  // Operands come first, so a product is known by what its factors have become.
  ExprMap<Expr> products;
  visit(condition, [&](const Expr& part) {
    const bool is_product = part.is(Op::Mul) && !part[0].is(Op::Const) && !part[1].is(Op::Const);
    if (part.is(Op::Var)) consider(part);
    if (is_product && facts.range(part).within(kNarrowSize))
      products[substitute(part, bounded)] = with_visible_bound(part, facts.range(part));
  });
  if (bounded.empty() && products.empty()) return;
  for_each_stmt(blocks->body, [&](Stmt& stmt) {
    for (Expr* expr : own_exprs(stmt)) {
      *expr = rewrite(substitute(*expr, bounded),
                      [&](const Expr& node) { return products.contains(node) ? products[node] : node; });
    }
  });
  Facts visible;
  for_each_stmt(kernel, visible, [&](Stmt& stmt) {
    for (Expr* expr : own_exprs(stmt))
      *expr = rewrite(*expr, [&](const Expr& node) { return narrow_division(node, visible); });
  });
}

}  // namespace weft::passes
