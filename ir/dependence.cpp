#include "ir/dependence.h"

#include <algorithm>

#include "ir/simplify.h"
#include "ir/speculation.h"

namespace weft::ir {
namespace {

// One access to a written buffer. Its last index is the flat position, which shows what fused loops hide.
struct Touch {
  Exprs indices;
  // The loops between the nest and the access.
  Axes inner_loops;
};

Expr without_checks(const Expr& expr) {
  return rewrite(expr, [](const Expr& node) { return node.is(Op::Check) ? node[1] : node; });
}

class Analysis {
 public:
  Analysis(Axes nest, const Body& body, Facts& facts) : nest_(std::move(nest)), facts_(facts) {
    written_ = free_names(body).written;
    touches_.resize(written_.size());
    Facts::Scope scope(facts_);
    for (const Axis& axis : nest_) facts_.enter_loop(axis);
    size_t depth = facts_.loops().size();
    Body copy = body;
    for_each_stmt(copy, facts_, [&](Stmt& stmt) {
      if (const auto* let = stmt.as<Let>()) bound_inside_.push_back(let->var);
      for (const Expr* expr : own_exprs(stmt)) {
        visit(*expr, [&](const Expr& node) { note(node, depth); });
      }
    });
  }

  // Whether two iterations that agree on the `parallel` axes, and differ in `axis`, touch different elements.
  bool separates(const Axis& axis, const Axes& parallel) {
    return std::ranges::all_of(touches_, [&](const std::vector<Touch>& touches) {
      for (size_t dimension = 0; dimension < touches[0].indices.size(); ++dimension) {
        if (separates_along(touches, dimension, axis, parallel)) return true;
      }
      return false;
    });
  }

 private:
  void note(const Expr& node, size_t depth) {
    size_t which = node.is(Op::Load) ? std::ranges::find(written_, node->buffer) - written_.begin() : written_.size();
    if (which == written_.size()) return;
    Touch touch{without_checks(node)->operands,
                {facts_.loops().begin() + static_cast<ptrdiff_t>(depth), facts_.loops().end()}};
    if (!node->access.flat) touch.indices.push_back(flatten_index(touch.indices, node->buffer->shape));
    for (Expr& index : touch.indices) index = simplify(index, facts_);
    touches_[which].push_back(std::move(touch));
  }

  bool varies_inside(const Polynomial& value) const {
    return any_node(value.expr(), [&](const Expr& node) { return node.is(Op::Load) || has(bound_inside_, node); });
  }

  // Each index must be `step * var + rest`, with every access's `rest` inside one window no wider than the step.
  bool separates_along(const std::vector<Touch>& touches, size_t dimension, const Axis& axis, const Axes& parallel) {
    Facts::Scope scope(facts_);
    for (const Axis& fixed : parallel) facts_.enter_loop(fixed);
    size_t first_free = facts_.loops().size();
    for (const Axis& other : nest_) {
      if (!has(vars_of(parallel), other.var)) facts_.enter_loop(other);
    }
    std::optional<Polynomial> step;
    std::vector<Polynomial> lows;
    std::vector<Polynomial> highs;
    for (const Touch& touch : touches) {
      Facts::Scope inside(facts_);
      for (const Axis& inner : touch.inner_loops) facts_.enter_loop(inner);
      Polynomial index = facts_.exact(touch.indices[dimension]);
      std::optional<Polynomial> slope = index.slope(axis.var);
      if (!slope || (step && !(*step == *slope)) || varies_inside(index)) return false;
      step = slope;
      Polynomial rest = index - *step * Polynomial::atom(axis.var);
      std::optional<Polynomial> low = facts_.bound(rest, false, first_free);
      std::optional<Polynomial> high = facts_.bound(rest, true, first_free);
      if (!low || !high || varies_inside(*low) || varies_inside(*high) ||
          !(facts_.bound(*step, true, first_free) == step))
        return false;
      add_once(lows, *low);
      add_once(highs, *high);
    }
    Polynomial width = facts_.is_nonnegative(*step) ? *step : -*step;
    return std::ranges::all_of(highs, [&](const Polynomial& high) {
      return std::ranges::all_of(lows,
                                 [&](const Polynomial& low) { return facts_.is_nonnegative(width - 1 - high + low); });
    });
  }

  Axes nest_;
  Facts& facts_;
  std::vector<Buffer> written_;
  std::vector<std::vector<Touch>> touches_;
  Exprs bound_inside_;
};

const For* only_loop(const Body& body) { return body.size() == 1 ? body[0].as<For>() : nullptr; }

}  // namespace

std::pair<Axes, const Body*> perfect_nest(const For& loop) {
  Axes axes;
  const Body* body = nullptr;
  for (const For* next = &loop; next != nullptr; next = only_loop(*body)) {
    const Expr& extent = next->axis.extent;
    bool dependent = std::ranges::any_of(axes, [&](const Axis& outer) { return uses(extent, outer.var); });
    bool needs_outer_turn = !axes.empty() && may_divide_by_zero(extent);
    if (dependent || needs_outer_turn || extent->loads || extent->checks || jumps_out(next->body)) break;
    axes.push_back(next->axis);
    body = &next->body;
  }
  return {axes, body};
}

Sweep find_parallel_axes(const For& loop, Facts& facts) {
  auto [nest, body] = perfect_nest(loop);
  if (nest.empty()) return {{}, {loop}};
  Axes parallel;
  const For* marked = &loop;
  for (; parallel.size() < nest.size() && marked->kind == LoopKind::Parallel; marked = only_loop(marked->body)) {
    parallel.push_back(marked->axis);
  }
  Analysis analysis(nest, *body, facts);
  // One axis can make room for another: in i * 8 + j, j separates iterations only once i is fixed.
  for (size_t found = SIZE_MAX; found != parallel.size();) {
    found = parallel.size();
    for (const Axis& axis : nest) {
      if (!has(vars_of(parallel), axis.var) && analysis.separates(axis, parallel)) parallel.push_back(axis);
    }
  }
  Sweep sweep;
  Axes serial;
  for (const Axis& axis : nest) (has(vars_of(parallel), axis.var) ? sweep.axes : serial).push_back(axis);
  sweep.body = nest_loops(serial, *body);
  return sweep;
}

}  // namespace weft::ir
