#include "passes/schedule/cost.h"

#include <algorithm>

#include "ir/simplify.h"
#include "ir/speculation.h"
#include "ir/stage_loops.h"

namespace weft::passes {

using namespace ir;

namespace {

constexpr int64_t kTypicalTurns = 32;
constexpr int64_t kMathOperations = 40;
constexpr int64_t kDivisionOperations = 8;

int64_t operations_in(const Expr& expr) {
  if (expr->is_index) return 0;
  int64_t count = expr.is(Op::Math) ? kMathOperations : is_division(expr->op) ? kDivisionOperations : 1;
  if (expr.is(Op::Var) || expr.is(Op::Const)) count = 0;
  for (const Expr& operand : expr->operands) count += operations_in(operand);
  return count;
}

class Counter {
 public:
  explicit Counter(const Exprs& known) : known_(known) {}

  void add(const Body& body, const Polynomial& times) {
    for (const Stmt& stmt : body) {
      for (const Expr* expr : own_exprs(stmt)) add(*expr, times);
      Facts::Scope scope(facts_);
      Polynomial turns = stmt.as<While>() ? kTypicalTurns : 1;
      if (const auto* loop = stmt.as<For>()) {
        turns = turns_of(loop->axis.extent);
        facts_.enter_loop(loop->axis);
      }
      for (const Body* inner : own_bodies(stmt)) add(*inner, times * turns);
    }
  }

  Polynomial operations;
  std::vector<std::pair<Buffer, Polynomial>> accesses;

 private:
  Polynomial turns_of(const Expr& extent) const {
    std::optional<Polynomial> most = extent->is_index ? facts_.bound(Polynomial::of(extent), true) : std::nullopt;
    if (!most || !is_known(most->expr(), known_)) return kTypicalTurns;
    return Polynomial::of(simplify(maximum(with_safe_divisors(most->expr()), 0)));
  }

  void add(const Expr& expr, const Polynomial& times) {
    operations = operations + times * operations_in(expr);
    visit(expr, [&](const Expr& node) {
      if (!node.is(Op::Load) || node->buffer->scope != Scope::Global) return;
      auto entry = std::ranges::find(accesses, node->buffer, &std::pair<Buffer, Polynomial>::first);
      if (entry == accesses.end()) entry = accesses.insert(entry, {node->buffer, 0});
      bool one_element = std::ranges::all_of(node->operands, [](const Expr& index) { return index.is(Op::Const); });
      entry->second = entry->second + (one_element ? 1 : times);
    });
  }

  const Exprs& known_;
  Facts facts_;
};

}  // namespace

bool is_known(const Expr& expr, const Exprs& known) {
  return expr->is_index && !may_wrap(expr) &&
         !any_node(expr, [&](const Expr& node) { return node.is(Op::Var) && !has(known, node); });
}

Expr count_operations(const Body& body, const Exprs& known) {
  Counter counter(known);
  counter.add(body, 1);
  return counter.operations.expr();
}

Cost cost_of(const std::vector<Sweep>& sweeps, const Exprs& known) {
  Counter counter(known);
  Cost cost;
  for (const Sweep& sweep : sweeps) {
    counter.add(nest_loops(sweep.axes, sweep.body), 1);
    cost.serial_steps = maximum(cost.serial_steps, count_operations(sweep.body, known));
  }
  for (const auto& [buffer, count] : counter.accesses) {
    Expr whole = with_safe_divisors(element_count(buffer));
    cost.bytes =
        cost.bytes + (is_known(whole, known) ? minimum(whole, count.expr()) : count.expr()) * bytes_of(buffer->dtype);
  }
  return {simplify(cost.bytes), counter.operations.expr(), simplify(cost.serial_steps)};
}

Exprs sizes_known_to(const Node& node) {
  Body body = loops_of(node);
  for (const Buffer& buffer : free_names(body).buffers) body.emplace_back(Evaluate{element_count(buffer)});
  return free_names(body).vars;
}

}  // namespace weft::passes
