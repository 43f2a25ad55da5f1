#include "passes/schedule/cost.h"

#include <algorithm>

#include "ir/simplify.h"
#include "ir/speculation.h"
#include "ir/stage_loops.h"
#include "passes/schedule/least_work.h"

namespace weft::passes {

using namespace ir;

namespace {

constexpr int64_t kMathOperations = 40;
constexpr int64_t kDivisionOperations = 8;

int64_t operations_in(const Expr& expr) {
  if (expr->is_index) return 0;
  int64_t count = expr.is(Op::Math) ? kMathOperations : is_division(expr->op) ? kDivisionOperations : 1;
  if (expr.is(Op::Var) || expr.is(Op::Const)) count = 0;
  for (const Expr& operand : expr->operands) count += operations_in(operand);
  return count;
}

Polynomial operations_in(const Body& body, Facts& facts, const Exprs& known) {
  Polynomial count;
  for (const Stmt& stmt : body) {
    for (const Expr* expr : own_exprs(stmt)) count = count + operations_in(*expr);
    Facts::Scope scope(facts);
    Polynomial turns = stmt.as<While>() ? kTypicalTurns : 1;
    if (const auto* loop = stmt.as<For>()) {
      turns = most_turns(loop->axis.extent, facts, known).value_or(kTypicalTurns);
      facts.enter_loop(loop->axis);
    }
    for (const Body* inner : own_bodies(stmt)) count = count + turns * operations_in(*inner, facts, known);
  }
  return count;
}

}  // namespace

bool is_known(const Expr& expr, const Exprs& known) {
  return expr->is_index && !may_wrap(expr) &&
         !any_node(expr, [&](const Expr& node) { return node.is(Op::Var) && !has(known, node); });
}

Expr count_operations(const Body& body, const Exprs& known) {
  Facts facts;
  return operations_in(body, facts, known).expr();
}

Cost cost_of(const std::vector<Sweep>& sweeps, const Exprs& known) {
  Body loops;
  Expr serial_steps = 0;
  for (const Sweep& sweep : sweeps) {
    append(loops, nest_loops(sweep.axes, sweep.body));
    serial_steps = maximum(serial_steps, count_operations(sweep.body, known));
  }
  return {least_work_of(loops, known).bytes, count_operations(loops, known), simplify(serial_steps)};
}

Exprs sizes_known_to(const Node& node) {
  Body body = loops_of(node);
  for (const Buffer& buffer : free_names(body).buffers) body.emplace_back(Evaluate{element_count(buffer)});
  return free_names(body).vars;
}

}  // namespace weft::passes
