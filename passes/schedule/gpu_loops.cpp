#include "passes/schedule/gpu_loops.h"

#include <algorithm>

#include "ir/simplify.h"
#include "ir/speculation.h"
#include "passes/schedule/flat_loops.h"
#include "passes/schedule/vectorize.h"

namespace weft::passes {

using namespace ir;

namespace {

Expr masked(const Expr& expr, const Expr& condition) {
  return rewrite(expr, [&](const Expr& node) {
    if (!node.is(Op::Load) || node->buffer->scope == Scope::Local) return node;
    ExprNode guarded = *node.get();
    Expr mask = broadcast(condition, node->lanes);
    guarded.operands = {node[0], node->access.masked ? mask & node[1] : mask};
    guarded.access.masked = true;
    return Expr(std::move(guarded));
  });
}

// A load under a branch is waited for there. Under a mask, it is in flight together with its neighbours.
Expr without_branch(const Expr& node) {
  auto can_run_anyway = [](const Expr& arm) { return !arm->checks && !may_divide_by_zero(arm); };
  if (!node.is(Op::IfThenElse) || !can_run_anyway(node[1]) || !can_run_anyway(node[2])) return node;
  Expr other = node[2].is(Op::Broadcast) ? node[2][0] : node[2];
  bool loads_or_zero =
      node[1].is(Op::Load) && node[1]->buffer->scope != Scope::Local && other == integer(other->dtype, 0);
  if (loads_or_zero) return masked(node[1], node[0]);
  return select(node[0], masked(node[1], node[0]), masked(node[2], ~node[0]));
}

class Widener {
 public:
  Widener(const Exprs& known, bool wide) : known_(known), wide_(wide) {}

  void run(Body& body) {
    Body out;
    for (Stmt& stmt : body) {
      auto* lanes = stmt.as<For>();
      if (lanes == nullptr || lanes->kind != LoopKind::Vector) {
        for (Body* inner : own_bodies(stmt)) run(*inner);
      } else if (std::optional<Body> wide = widen(*lanes)) {
        append(out, std::move(*wide));
        continue;
      } else {
        lanes->kind = LoopKind::Unrolled;
      }
      out.push_back(std::move(stmt));
    }
    body = std::move(out);
  }

  /// What the result takes for granted.
  Exprs conditions;

 private:
  void assume(const Expr& condition) {
    if (!condition.is(Op::And)) return add_once(conditions, condition);
    assume(condition[0]);
    assume(condition[1]);
  }

  // A bound that falls between vectors has the same answer in every lane.
  Expr for_whole_vector(const Expr& node, const Expr& lane, int lanes) {
    if ((!node.is(Op::Lt) && !node.is(Op::Le)) || !node->is_index || may_wrap(node)) return node;
    Polynomial margin = Polynomial::of(node[1] - node[0]) - (node.is(Op::Lt) ? 1 : 0);
    std::optional<Polynomial> slope = margin.slope(lane);
    if (!slope || (slope->as_int() != 1 && slope->as_int() != -1)) return node;
    Expr agree = starts_on_a_multiple((slope->as_int() == 1 ? margin : -margin - 1).expr(), lane, lanes, known_);
    if (agree.is(0) || (!wide_ && !agree.is(1))) return node;
    assume(agree);
    return substitute(node, {{lane, 0}});
  }

  std::optional<Body> widen(const For& loop) {
    const Expr& lane = loop.axis.var;
    auto lanes = static_cast<int>(*loop.axis.extent.as_int());
    Body body = loop.body;
    rewrite(body, [&](const Expr& node) { return for_whole_vector(node, lane, lanes); });
    std::optional<VectorBody> vector = vectorize(body, lane, lanes);
    if (!vector) return std::nullopt;
    Body aligned = vector->body;
    Expr condition = align_accesses(aligned, lane, known_, false);
    if (wide_) assume(condition);
    if (wide_ || condition.is(1)) vector->body = std::move(aligned);
    substitute(vector->body, {{lane, 0}});
    return std::move(vector->body);
  }

  const Exprs& known_;
  bool wide_;
};

}  // namespace

Step gpu_kernel(const Expr& blocks, int64_t threads, const Expr& may_be_wide, const ThreadWriter& write,
                const Exprs& known, const Cost& cost) {
  Axis block = make_axis("block", simplify(blocks));
  Axis thread = make_axis("thread", threads);
  Facts facts({block, thread});
  Body per_block;
  Expr runs_wide = simplify(may_be_wide);
  auto version = [&](bool wide) {
    Body body = instantiate(write(block.var, thread.var, wide, per_block), {}, {});
    simplify(body, facts);
    Widener widener(known, wide);
    widener.run(body);
    for (const Expr& condition : widener.conditions) runs_wide = runs_wide & condition;
    rewrite(body, without_branch);
    return body;
  };
  Body body = version(!runs_wide.is(0));
  if (!runs_wide.is(Op::Const)) body = {If{runs_wide, std::move(body), version(false)}};
  cheapen_divisions(body, facts, true);
  per_block.emplace_back(For{thread, std::move(body), LoopKind::Threads});
  return {{For{block, std::move(per_block), LoopKind::Blocks}}, cost};
}

Expr is_below(const Expr& index, const Expr& extent) {
  if (extent.is(Op::Min)) return is_below(index, extent[0]) & is_below(index, extent[1]);
  return extent.is(Op::Max) && extent[1].is(0) ? is_below(index, extent[0]) : index < extent;
}

Expr is_multiple(const Expr& extent, int lanes) {
  if (extent.is(Op::Min)) return is_multiple(extent[0], lanes) & is_multiple(extent[1], lanes);
  return simplify(eq(floor_mod(extent, lanes), 0));
}

}  // namespace weft::passes
