#include "passes/schedule/transposition.h"

#include <algorithm>

#include "ir/row_program.h"
#include "ir/stage_loops.h"
#include "passes/schedule/flat_loops.h"
#include "passes/schedule/lanes.h"

namespace weft::passes {

using namespace ir;

namespace {

// Each needs a tile of its own.
constexpr size_t kMostTurned = 4;

void collect_turned(const Expr& expr, const Axis& read_along, const Axis& written_along, Exprs& turned) {
  if (expr.is(Op::Load) && !expr[0]->loads && !expr->checks && stride_along(expr, read_along.var) == 1) {
    std::optional<Polynomial> stride = Polynomial::of(expr[0]).slope(written_along.var);
    bool strided = stride && std::abs(stride->as_int().value_or(2)) > 1;
    if (strided && expr[0]->is_index && turned.size() < kMostTurned) add_once(turned, expr);
  }
  for (size_t i = 0; expr->loads && i < (expr.is(Op::IfThenElse) ? 1 : expr->operands.size()); ++i)
    collect_turned(expr[i], read_along, written_along, turned);
}

}  // namespace

std::optional<Transposition> transposition_of(const Node& node) {
  auto reduces = [](const Node& member) { return !member.as<Stage>()->accumulators.empty(); };
  if (std::ranges::any_of(stages_of(node), reduces)) return std::nullopt;
  std::vector<Sweep> sweeps = sweeps_of(node);
  if (sweeps.size() != 1 || sweeps[0].axes.size() < 2) return std::nullopt;
  Transposition found{std::move(sweeps[0])};
  Axes& axes = found.sweep.axes;
  Facts facts(axes);
  flatten_accesses(found.sweep.body, facts);
  merge_axes(found.sweep);
  for (auto axis = axes.end() - 1; axis != axes.begin() && found.turned.empty();) {
    --axis;
    for (const Stmt& stmt : found.sweep.body) {
      for (const Expr* expr : own_exprs(stmt)) collect_turned(*expr, *axis, axes.back(), found.turned);
    }
    if (!found.turned.empty()) std::rotate(axis, axis + 1, axes.end() - 1);
  }
  return found.turned.empty() ? std::nullopt : std::optional(std::move(found));
}

Body with_staged_loads(const Transposition& transposition, const std::function<Expr(size_t)>& staged) {
  Body body = transposition.sweep.body;
  rewrite(body, [&](const Expr& node) {
    auto found = std::ranges::find(transposition.turned, node);
    return found != transposition.turned.end() ? staged(found - transposition.turned.begin()) : node;
  });
  return body;
}

}  // namespace weft::passes
