// Moves each element to where an index map sends it. The reader passes the map as its variables and then its results.
#include <algorithm>

#include "ir/print_loops.h"
#include "ir/simplify.h"
#include "kernels/ops/families.h"
#include "kernels/ops/indices.h"
#include "kernels/ops/loop_nests.h"
#include "kernels/ops/operands.h"

namespace weft::ops {

using namespace ir;

namespace {

// One more than the highest value of `index`. A remainder takes room for all its values, even on a shorter axis.
Expr extent_for(const Expr& index, const Axes& axes) {
  // Nothing has a bound inside an empty loop, so a size stands in for each extent of 0.
  Facts facts;
  Expr zero = size_var("zero");
  for (const Axis& axis : axes) facts.enter_loop({axis.var, axis.extent.is(0) ? zero : axis.extent});
  Expr padded = rewrite(index, [&](const Expr& part) {
    if (!part.is(Op::FloorMod)) return part;
    facts.enter_loop(make_axis("remainder", part[1]));
    return facts.loops().back().var;
  });
  std::optional<Polynomial> highest = facts.bound(facts.exact(padded), true);
  if (!highest || !highest->expr()->is_index) fail("cannot tell how far {} reaches", size_text(index));
  return simplify(maximum(substitute(highest->expr(), {{zero, 0}}) + 1, 0));
}

// Adds to `found` what each variable gains if `index` is `value`. This guesses that sums are positional notation.
void guess_inverse(const Expr& index, Expr value, ExprMap<Expr>& found) {
  if (found.contains(index)) {
    found[index] = found[index] + value;
  } else if (index.is(Op::FloorDiv) || index.is(Op::FloorMod)) {
    guess_inverse(index[0], index.is(Op::FloorDiv) ? value * index[1] : value, found);
  } else if (Polynomial sum = Polynomial::of(index); !(sum == Polynomial::atom(index))) {
    std::vector<Polynomial::Term> digits = sum.terms();
    std::erase_if(digits, [](const Polynomial::Term& term) { return term.atoms.size() != 1; });
    std::ranges::sort(digits, std::greater(), [](const Polynomial::Term& term) { return term.coefficient; });
    value = value - sum.constant_term();
    for (const Polynomial::Term& digit : digits) {
      guess_inverse(digit.atoms[0], floor_div(value, digit.coefficient), found);
      value = floor_mod(value, digit.coefficient);
    }
  }
}

Results layout_transform(OpCall& op) {
  Buffer x = op.tensor("x");
  const auto* map = op.argument("index_map").as<std::vector<Argument>>();
  auto indices = [&](size_t part) {
    const auto* list = map != nullptr && map->size() == 2 ? (*map)[part].as<std::vector<Argument>>() : nullptr;
    if (list == nullptr) fail("expected a lambda for index_map");
    Exprs exprs;
    for (const Argument& item : *list) {
      if (!item.as<Expr>()) fail("expected a lambda for index_map");
      exprs.push_back(*item.as<Expr>());
    }
    return exprs;
  };
  Exprs vars = indices(0);
  Exprs targets = indices(1);
  expect_rank(x, vars.size(), "this index_map");
  Axes axes;
  for (const Expr& var : vars) axes.push_back({var, x->shape[axes.size()]});
  Exprs shape;
  for (const Expr& target : targets) shape.push_back(extent_for(target, axes));
  Expr padding = op.has("pad_value") ? op.scalar("pad_value", x->dtype) : integer(x->dtype, 0);

  auto source_of = [&](const Exprs& at) {
    ExprMap<Expr> source;
    for (const Expr& var : vars) source[var] = 0;
    for (size_t axis = 0; axis < at.size(); ++axis) guess_inverse(targets[axis], at[axis], source);
    return source;
  };
  Facts facts(axes);
  for (const Expr& target : targets) {
    if (facts.proves(0 <= target)) continue;
    std::optional<Polynomial> least = facts.bound(facts.exact(target), false);
    if (least)
      op.require((0 <= least->expr()) | eq(element_count(x), 0), "index_map gives the index {0}", least->expr());
  }
  ExprMap<Expr> round_trip = source_of(targets);
  if (std::ranges::all_of(vars, [&](const Expr& var) { return simplify(round_trip[var] - var, facts).is(0); })) {
    return op.compute(shape, [&](const Exprs& at) {
      ExprMap<Expr> source = source_of(at);
      Expr is_hit = boolean(true);
      for (const Axis& axis : axes) is_hit = is_hit & is_within(source[axis.var], axis.extent);
      for (size_t axis = 0; axis < at.size(); ++axis) is_hit = is_hit & eq(substitute(targets[axis], source), at[axis]);
      return if_then_else(is_hit, load(x, substitute(vars, source)), padding);
    });
  }
  return updated(op, op.compute(shape, [&](const Exprs&) { return padding; }), axes,
                 [&](const Buffer& result) { return Store{load(result, targets), load(x, vars)}; });
}

}  // namespace

void define_layout_transform(const Family& family) {
  family.add("layout_transform", "x, index_map, pad_value=None, axis_separators=None, input_axis_separators=None",
             layout_transform);
}

}  // namespace weft::ops
