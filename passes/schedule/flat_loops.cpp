#include "passes/schedule/flat_loops.h"

#include <algorithm>

#include "ir/simplify.h"

namespace weft::passes {

using namespace ir;

namespace {

// Whether `expr` uses the two variables only inside indices, and there only as `outer * inner.extent + inner`.
bool runs_on(const Expr& expr, const Axis& outer, const Axis& inner) {
  if (expr.is(Op::Var)) return expr != outer.var && expr != inner.var;
  if (expr.is(Op::Load)) {
    Polynomial index = Polynomial::of(expr[0]);
    std::optional<Polynomial> outer_step = index.slope(outer.var);
    std::optional<Polynomial> inner_step = index.slope(inner.var);
    if (outer_step && inner_step)
      return *outer_step == *inner_step * Polynomial::of(inner.extent) && !uses(inner_step->expr(), outer.var);
  }
  return std::ranges::all_of(expr->operands, [&](const Expr& operand) { return runs_on(operand, outer, inner); });
}

bool can_merge(const Body& body, const Axis& outer, const Axis& inner) {
  return !any_stmt(body, [&](const Stmt& stmt) {
    if (const auto* allocate = stmt.as<Allocate>()) return !runs_on(element_count(allocate->buffer), outer, inner);
    return !std::ranges::all_of(own_exprs(stmt), [&](const Expr* expr) { return runs_on(*expr, outer, inner); });
  });
}

Expr flatten_access(const Expr& node) {
  if (!node.is(Op::Load) || node->access.flat) return node;
  ExprNode flat = *node.get();
  flat.operands = {flatten_index(node->operands, node->buffer->shape)};
  flat.access.flat = true;
  return Expr(std::move(flat));
}

Expr cheapen(const Expr& expr, const Facts& facts, bool narrow) {
  Exprs operands;
  for (const Expr& operand : expr->operands) operands.push_back(cheapen(operand, facts, narrow));
  // Ranges are taken from the operands as they were, since casts would hide them.
  bool floors = (expr.is(Op::FloorDiv) || expr.is(Op::FloorMod)) && expr->lanes == 1 && expr->dtype == DType::Int64;
  if (!floors || !facts.proves(0 <= expr[0]) || !facts.proves(0 <= expr[1]))
    return with_operands(expr, std::move(operands));
  bool small = narrow && std::max(facts.range(expr[0]).high, facts.range(expr[1]).high) <= UINT32_MAX;
  DType dtype = small ? DType::UInt32 : DType::UInt64;
  return cast(DType::Int64,
              binary(expr.is(Op::FloorDiv) ? Op::Div : Op::Rem, cast(dtype, operands[0]), cast(dtype, operands[1])));
}

}  // namespace

Expr flatten_accesses(const Expr& expr) { return rewrite(expr, flatten_access); }

void flatten_accesses(Body& body, Facts& facts) {
  rewrite(body, flatten_access);
  simplify(body, facts);
}

void make_serial(Body& body) {
  for_each_stmt(body, [](Stmt& stmt) {
    if (auto* loop = stmt.as<For>()) loop->kind = LoopKind::Serial;
  });
}

void merge_axes(Sweep& sweep) {
  Axes merged;
  for (Axis axis : sweep.axes) {
    axis.extent = simplify(maximum(axis.extent, 0));
    if (axis.extent.is(1)) {
      substitute(sweep.body, {{axis.var, 0}});
    } else if (!merged.empty() && can_merge(sweep.body, merged.back(), axis)) {
      Axis both = make_axis(merged.back().var->text, simplify(merged.back().extent * axis.extent));
      substitute(sweep.body, {{merged.back().var, 0}, {axis.var, both.var}});
      merged.back() = both;
    } else {
      merged.push_back(axis);
    }
  }
  sweep.axes = merged.empty() ? Axes{make_axis("i", 1)} : merged;
}

void cheapen_divisions(Body& body, Facts& facts, bool narrow) {
  for_each_stmt(body, facts, [&](Stmt& stmt) {
    for (Expr* expr : own_exprs(stmt)) *expr = cheapen(*expr, facts, narrow);
  });
}

Body bind_point(const Axes& axes, const Expr& position) {
  Expr where = size_var("position");
  Body body = {Let{where, position}};
  Exprs indices = unflatten_index(where, extents_of(axes));
  for (size_t i = 0; i < axes.size(); ++i) body.emplace_back(Let{axes[i].var, indices[i]});
  return axes.size() > 1 ? body : axes.empty() ? Body() : Body{Let{axes[0].var, position}};
}

std::pair<int, int> element_widths(const Body& body, const Expr& var) {
  int narrowest = 8;
  int widest = 1;
  visit(body, [&](const Expr& node) {
    if (!node.is(Op::Load) || !uses(node, var)) return;
    narrowest = std::min(narrowest, bytes_of(node->dtype));
    widest = std::max(widest, bytes_of(node->dtype));
  });
  return {std::min(narrowest, widest), widest};
}

}  // namespace weft::passes
