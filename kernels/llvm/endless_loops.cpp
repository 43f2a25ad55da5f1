#include "kernels/llvm/endless_loops.h"

#include <algorithm>

#include "ir/facts.h"

namespace weft::kernels {

using namespace ir;

namespace {

// A look at the flag that cancels the call is lost among so many turns.
constexpr double kManyTurns = 1 << 12;

// By each loop's counter.
using Turns = ExprMap<double>;

Turns most_turns(Body body) {
  constexpr long double kSymbolicTurns = 1 << 20;
  Turns turns;
  Facts facts;
  for_each_stmt(body, facts, [&](Stmt& stmt) {
    const auto* loop = stmt.as<For>();
    if (loop == nullptr) return;
    const Expr& extent = loop->axis.extent;
    const long double most = facts.range(extent).high;
    double& noted = turns[loop->axis.var];
    noted = std::max(noted, static_cast<double>(extent.is(Op::Const) ? most : std::min(most, kSymbolicTurns)));
  });
  return turns;
}

// Of the innermost loop of the longest nest.
double turns_in(const Body& body, const Turns& turns) {
  double most = 1;
  for (const Stmt& stmt : body) {
    if (const auto* loop = stmt.as<For>())
      most = std::max(most, turns.at(loop->axis.var) * turns_in(loop->body, turns));
    if (const auto* choice = stmt.as<If>())
      most = std::max({most, turns_in(choice->then_body, turns), turns_in(choice->else_body, turns)});
  }
  return most;
}

// A remainder, a quotient or a clamp of the counter may stay within a tensor for ever.
bool advances_with(const Expr& index, const Axis& axis) {
  auto is_own_end = [&](const Expr& limit) {
    return any_node(limit, [&](const Expr& part) { return part.is(Op::Var) && uses(axis.extent, part); });
  };
  auto without_limits = [&](const Expr& part) {
    bool limits = is_division(part->op) || part.is(Op::And) || part.is(Op::Shr) || part.is(Op::Select) ||
                  part.is(Op::Max) || (part.is(Op::Min) && !is_own_end(part[1]));
    return limits ? data_var("limited", part->dtype, part->lanes) : part;
  };
  return uses(index, axis.var) && uses(rewrite(index, without_limits), axis.var);
}

// One trip through a tensor ends soon enough. A loop that makes many, or that no tensor bounds, may not.
bool may_be_endless(const For& loop, const Turns& turns) {
  if (double inner = turns_in(loop.body, turns); inner >= kManyTurns)
    return turns.at(loop.axis.var) * inner > kManyTurns * kManyTurns;
  if (turns.at(loop.axis.var) <= kManyTurns) return false;
  bool indexes = any_stmt(loop.body, [&](const Stmt& stmt) {
    return stmt.as<Let>() && stmt.as<Let>()->value->is_index && advances_with(stmt.as<Let>()->value, loop.axis);
  });
  visit(loop.body,
        [&](const Expr& node) { indexes |= !indexes && node.is(Op::Load) && advances_with(node, loop.axis); });
  return !indexes;
}

}  // namespace

Exprs counters_of_endless_loops(const Body& kernel) {
  const Turns turns = most_turns(kernel);
  Exprs counters;
  for_each_stmt(kernel, [&](const Stmt& stmt) {
    if (const auto* loop = stmt.as<For>(); loop != nullptr && may_be_endless(*loop, turns))
      add_once(counters, loop->axis.var);
  });
  return counters;
}

}  // namespace weft::kernels
