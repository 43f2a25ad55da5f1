#include "ir/dependence.h"

#include <algorithm>

#include "ir/print_loops.h"
#include "ir/simplify.h"
#include "ir/speculation.h"

namespace weft::ir {
namespace {

// Comparing accesses in pairs takes quadratic time.
constexpr size_t kMostTouchesPaired = 40;

// One access to a written buffer. Its last index is the flat position, which shows what fused loops hide.
struct Touch {
  Expr access;
  bool writes = false;
  Exprs indices;
  // The loops between the nest and the access.
  Axes inner_loops;
};
using Touches = std::vector<Touch>;

class Analysis {
 public:
  Analysis(Axes nest, const Body& body, std::vector<Buffer> written, Facts& facts)
      : nest_(std::move(nest)), facts_(facts), written_(std::move(written)), touches_(written_.size()) {
    Facts::Scope scope(facts_);
    for (const Axis& axis : nest_) facts_.enter_loop(axis);
    size_t depth = facts_.loops().size();
    Body copy = body;
    for_each_stmt(copy, facts_, [&](Stmt& stmt) {
      if (const auto* let = stmt.as<Let>()) bound_inside_.push_back(let->var);
      const auto* store = stmt.as<Store>();
      for (const Expr* expr : own_exprs(stmt)) {
        bool is_target = store != nullptr && expr == &store->target;
        visit(*expr, [&](const Expr& node) { note(node, is_target && node.get() == expr->get(), depth); });
      }
    });
  }

  // A write and another access that may meet in two iterations that agree on the `parallel` axes and differ in `axis`.
  std::optional<std::pair<Touch, Touch>> conflict(const Axis& axis, const Axes& parallel) {
    Facts::Scope scope(facts_);
    for (const Axis& fixed : parallel) facts_.enter_loop(fixed);
    first_free_ = facts_.loops().size();
    for (const Axis& other : nest_) {
      if (!has(vars_of(parallel), other.var)) facts_.enter_loop(other);
    }
    for (const Touches& touches : touches_) {
      if (touches.empty() || separates(touches, axis)) continue;
      for (const Touch& write : touches) {
        for (const Touch& other : touches) {
          if (!write.writes) break;
          bool apart =
              touches.size() <= kMostTouchesPaired && (separates({write, other}, axis) || disjoint(write, other));
          if (!apart) return std::pair(write, other);
        }
      }
    }
    return std::nullopt;
  }

 private:
  void note(const Expr& node, bool writes, size_t depth) {
    size_t which = node.is(Op::Load) ? std::ranges::find(written_, node->buffer) - written_.begin() : written_.size();
    if (which == written_.size()) return;
    Expr access = without_checks(node);
    Touch touch{access,
                writes,
                access->operands,
                {facts_.loops().begin() + static_cast<ptrdiff_t>(depth), facts_.loops().end()}};
    if (!node->access.flat) touch.indices.push_back(flatten_index(touch.indices, node->buffer->shape));
    for (Expr& index : touch.indices) index = simplify(index, facts_);
    touches_[which].push_back(std::move(touch));
  }

  bool varies_inside(const Polynomial& value) const {
    return any_node(value.expr(), [&](const Expr& node) { return node.is(Op::Load) || has(bound_inside_, node); });
  }

  bool separates(const Touches& touches, const Axis& axis) {
    for (size_t dimension = 0; dimension < touches[0].indices.size(); ++dimension) {
      if (separates_along(touches, dimension, axis)) return true;
    }
    return false;
  }

  // The lowest or highest value of an index while the free loops run.
  std::optional<Polynomial> extreme(const Touch& touch, size_t dimension, bool upper) {
    Facts::Scope inside(facts_);
    for (const Axis& inner : touch.inner_loops) facts_.enter_loop(inner);
    Polynomial index = facts_.exact(touch.indices[dimension]);
    std::optional<Polynomial> end = varies_inside(index) ? std::nullopt : facts_.bound(index, upper, first_free_);
    return end && !varies_inside(*end) && has_small_coefficients(*end) ? end : std::nullopt;
  }

  // Whether the two never meet, in any iterations: one reads a row and the other writes the next, say.
  bool disjoint(const Touch& a, const Touch& b) {
    auto below = [&](const Touch& low, const Touch& high, size_t dimension) {
      std::optional<Polynomial> top = extreme(low, dimension, true);
      std::optional<Polynomial> bottom = extreme(high, dimension, false);
      return top && bottom && facts_.is_nonnegative(*bottom - *top - 1);
    };
    auto is_fixed = [&](const Touch& touch, size_t dimension) {
      return extreme(touch, dimension, true) == facts_.exact(touch.indices[dimension]);
    };
    for (size_t dimension = 0; dimension < a.access->operands.size(); ++dimension) {
      if (below(a, b, dimension) || below(b, a, dimension)) return true;
      if (is_fixed(a, dimension) && is_fixed(b, dimension) && alternate(a.indices[dimension], b.indices[dimension]))
        return true;
    }
    return false;
  }

  // Whether two indices differ on both the even and the odd turns of some loop, as those of a double buffer do.
  bool alternate(const Expr& a, const Expr& b) const {
    return std::ranges::any_of(facts_.loops(), [&](const Axis& loop) {
      auto differ_on = [&](int parity) {
        return simplify(substitute(ne(a, b), {{loop.var, size_var("half") * 2 + parity}})).is(1);
      };
      return uses(a, loop.var) && differ_on(0) && differ_on(1);
    });
  }

  // Each index must be `step * var + rest`, with every access's `rest` inside one window no wider than the step.
  bool separates_along(const Touches& touches, size_t dimension, const Axis& axis) {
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
      std::optional<Polynomial> low = facts_.bound(rest, false, first_free_);
      std::optional<Polynomial> high = facts_.bound(rest, true, first_free_);
      if (!low || !high || varies_inside(*low) || varies_inside(*high) ||
          !(facts_.bound(*step, true, first_free_) == step))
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
  std::vector<Touches> touches_;
  /// Among the loops of `facts_`, the first whose counter may differ between the two iterations.
  size_t first_free_ = 0;
  Exprs bound_inside_;
};

const For* only_loop(const Body& body) { return body.size() == 1 ? body[0].as<For>() : nullptr; }

}  // namespace

Expr without_checks(const Expr& expr) {
  return expr->checks ? rewrite(expr, [](const Expr& node) { return node.is(Op::Check) ? node[1] : node; }) : expr;
}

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
  Analysis analysis(nest, *body, free_names(*body).written, facts);
  // One axis can make room for another: in i * 8 + j, j separates iterations only once i is fixed.
  for (size_t found = SIZE_MAX; found != parallel.size();) {
    found = parallel.size();
    for (const Axis& axis : nest) {
      if (!has(vars_of(parallel), axis.var) && !analysis.conflict(axis, parallel)) parallel.push_back(axis);
    }
  }
  Sweep sweep;
  Axes serial;
  for (const Axis& axis : nest) (has(vars_of(parallel), axis.var) ? sweep.axes : serial).push_back(axis);
  sweep.body = nest_loops(serial, *body);
  return sweep;
}

bool turns_are_independent(const For& loop, const std::vector<Buffer>& buffers, Facts& facts) {
  return !Analysis({loop.axis}, loop.body, buffers, facts).conflict(loop.axis, {});
}

std::string why_serial(const For& loop, Facts& facts) {
  std::string subject = str("the loop over {} runs in order", loop.axis.var->text);
  if (jumps_out(loop.body)) return subject + ", because it has a break or a continue";
  auto conflict = Analysis({loop.axis}, loop.body, free_names(loop.body).written, facts).conflict(loop.axis, {});
  if (!conflict) return subject + ", because its length is not known before the kernel starts";
  auto text = [](const Touch& touch) {
    Expr plain = rewrite(touch.access, [](const Expr& node) {
      return node.is(Op::Cast) && node->dtype == DType::Int64 && node[0].is(Op::Cast) ? node[0][0] : node;
    });
    auto index = [](const Expr& at) { return size_text(at.is(Op::Cast) ? at[0] : at); };
    return plain->operands.empty() ? plain->buffer->name
                                   : str("{}[{}]", plain->buffer->name, join_each(plain->operands, index));
  };
  auto& [write, other] = *conflict;
  return str("{}, because one turn writes {} and another may {} the same element{}", subject, text(write),
             other.writes ? "write" : "read", write.access == other.access ? "" : " as " + text(other));
}

}  // namespace weft::ir
