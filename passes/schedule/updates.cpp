#include "passes/schedule/updates.h"

#include <algorithm>
#include <cmath>

namespace weft::passes {

using namespace ir;

namespace {

constexpr int64_t kLargestSubstituted = 600;

bool mentions(const Expr& expr, const Expr& old) {
  return any_node(expr, [&](const Expr& node) { return node == old; });
}

bool is_combiner(Op op) {
  return op == Op::Add || op == Op::Mul || op == Op::Min || op == Op::Max || (op >= Op::And && op <= Op::Xor);
}

// `x if old < x else old` and the like, which pass over a NaN in x.
std::optional<Update> as_comparison(const Expr& old, const Expr& condition, const Expr& taken) {
  if ((!condition.is(Op::Lt) && !condition.is(Op::Le)) || mentions(taken, old) || old->dtype == DType::Bool)
    return std::nullopt;
  bool rises = condition[0] == old && condition[1] == taken;
  if (!rises && (condition[1] != old || condition[0] != taken)) return std::nullopt;
  Update update{rises ? Op::Max : Op::Min, taken};
  if (is_float(old->dtype)) update.operand = select(eq(taken, taken), taken, update.identity());
  return update;
}

std::optional<Update> as_conditional_update(const Expr& old, const Expr& condition, const Expr& taken) {
  if (mentions(condition, old)) return as_comparison(old, condition, taken);
  std::optional<Update> update = as_update(old, taken);
  if (update) update->operand = if_then_else(condition, update->operand, update->identity());
  return update;
}

// Adds the stores of `body` to `fold`, each taking effect only under `conditions`.
bool gather_updates(const Body& body, const Exprs& conditions, LoopFold& fold) {
  return std::ranges::all_of(body, [&](const Stmt& stmt) {
    if (const auto* branch = stmt.as<If>()) {
      Exprs inner = conditions;
      inner.push_back(branch->condition);
      return branch->else_body.empty() && gather_updates(branch->then_body, inner, fold);
    }
    const auto* store = stmt.as<Store>();
    if (store == nullptr) return false;
    Expr value = store->value;
    for (size_t i = conditions.size(); i-- > 0;) value = if_then_else(conditions[i], value, store->target);
    std::optional<Update> update = as_update(store->target, value);
    if (!update) return false;
    fold.targets.push_back(store->target);
    fold.updates.push_back(*update);
    return true;
  });
}

void inline_into(Body& body, const std::vector<Buffer>& changing, const Exprs& sizing, ExprMap<Expr>& values) {
  Body kept;
  for (Stmt& stmt : body) {
    for (Expr* expr : own_exprs(stmt)) *expr = substitute(*expr, values);
    for (Body* inner : own_bodies(stmt)) inline_into(*inner, changing, sizing, values);
    const auto* let = stmt.as<Let>();
    if (let != nullptr && let->value->size <= kLargestSubstituted && !loads_any(let->value, changing) &&
        !has(sizing, let->var)) {
      values[let->var] = let->value;
    } else {
      kept.push_back(std::move(stmt));
    }
  }
  body = std::move(kept);
}

}  // namespace

Expr Update::identity() const {
  DType dtype = operand->dtype;
  switch (combiner) {
    case Op::Add: return real(dtype, -0.0);
    case Op::Mul: return integer(dtype, 1);
    case Op::And: return integer(dtype, -1);
    // Infinity saturates to an integer's limit.
    case Op::Min: return real(dtype, HUGE_VAL);
    case Op::Max: return real(dtype, -HUGE_VAL);
    default: return integer(dtype, 0);
  }
}

bool Update::is_exact() const { return !is_float(operand->dtype) || combiner == Op::Min || combiner == Op::Max; }

std::optional<Update> as_update(const Expr& old, const Expr& value) {
  if (value.is(Op::Select) || value.is(Op::IfThenElse))
    return value[2] == old ? as_conditional_update(old, value[0], value[1]) : std::nullopt;
  bool subtracts = value.is(Op::Sub);
  if (!subtracts && !is_combiner(value->op)) return std::nullopt;
  size_t side = mentions(value[0], old) || subtracts ? 0 : 1;
  if (mentions(value[1 - side], old)) return std::nullopt;
  Update update{subtracts ? Op::Add : value->op, subtracts ? -value[1] : value[1 - side]};
  if (value[side] == old) return update;
  std::optional<Update> earlier = as_update(old, value[side]);
  if (!earlier || earlier->combiner != update.combiner) return std::nullopt;
  return Update{update.combiner, binary(update.combiner, earlier->operand, update.operand)};
}

std::optional<LoopFold> as_fold(const For& loop) {
  Body body = loop.body;
  inline_bindings(body);
  LoopFold fold{loop.axis};
  if (!gather_updates(body, {}, fold)) return std::nullopt;
  std::vector<Buffer> written = stored_buffers(body);
  auto is_fixed = [&](const Expr& index) { return index->is_index && !uses(index, loop.axis.var); };
  for (size_t i = 0; i < fold.targets.size(); ++i) {
    const Expr& target = fold.targets[i];
    if (target->lanes > 1 || !std::ranges::all_of(target->operands, is_fixed) ||
        loads_any(fold.updates[i].operand, written))
      return std::nullopt;
  }
  return !written.empty() && written.size() == fold.targets.size() ? std::optional(fold) : std::nullopt;
}

void inline_bindings(Body& body) {
  Exprs sizing;
  for_each_stmt(body, [&](const Stmt& stmt) {
    if (const auto* made = stmt.as<Allocate>()) append(sizing, free_names({*made}).vars);
  });
  std::vector<Buffer> changing = stored_buffers(body);
  ExprMap<Expr> values;
  inline_into(body, changing, sizing, values);
}

bool loads_any(const Expr& expr, const std::vector<Buffer>& buffers) {
  return expr->loads &&
         any_node(expr, [&](const Expr& node) { return node.is(Op::Load) && has(buffers, node->buffer); });
}

std::vector<Buffer> stored_buffers(const Body& body) {
  std::vector<Buffer> buffers;
  for_each_stmt(body, [&](const Stmt& stmt) {
    if (const auto* store = stmt.as<Store>()) add_once(buffers, store->target->buffer);
    if (const auto* made = stmt.as<Allocate>()) add_once(buffers, made->buffer);
  });
  return buffers;
}

}  // namespace weft::passes
