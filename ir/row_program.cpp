#include "ir/row_program.h"

#include <algorithm>
#include <cmath>

#include "ir/simplify.h"
#include "ir/unfused.h"

namespace weft::ir {
namespace {

// Values at points are substituted into their readers, which can grow an expression exponentially.
constexpr int64_t kLargestValue = 2000;

// Reads the next value of an accumulator as `combiner(accumulator, term)`.
class FoldReader {
 public:
  FoldReader(const Stage& stage, size_t index) : all_(stage.accumulators), own_(stage.accumulators[index]) {}

  std::optional<Fold> read(const Expr& next) const {
    for (Op combiner : {Op::Add, Op::Max, Op::Min, Op::Mul, Op::And, Op::Or, Op::Xor}) {
      bool bitwise = combiner >= Op::And;
      if (is_half(own_->dtype) || (bitwise ? is_float(own_->dtype) : own_->dtype == DType::Bool)) continue;
      if (Expr term = term_of(next, combiner)) return Fold{{}, combiner, {}, term};
    }
    return std::nullopt;
  }

  bool is_free(const Expr& expr) const {
    return !any_node(expr, [&](const Expr& node) { return node.is(Op::Var) && has(all_, node); });
  }

 private:
  // Null if `next` has no such form.
  Expr term_of(const Expr& next, Op combiner) const {
    if (next == own_) return identity_of(combiner, own_->dtype);
    if (next.is(Op::Select) || next.is(Op::IfThenElse)) return term_of_choice(next, combiner);
    bool subtracts = next.is(Op::Sub) && combiner == Op::Add;
    if (!next.is(combiner) && !subtracts) return {};
    size_t side = is_free(next[1]) ? 0 : 1;
    if (!is_free(next[1 - side]) || (subtracts && side == 1)) return {};
    Expr added = subtracts ? -next[1] : next[1 - side];
    if (next[side] == own_) return added;
    Expr earlier = term_of(next[side], combiner);
    return earlier ? binary(combiner, earlier, added) : Expr();
  }

  Expr term_of_choice(const Expr& next, Op combiner) const {
    if (is_free(next[0])) {
      Expr taken = term_of(next[1], combiner);
      Expr other = taken ? term_of(next[2], combiner) : Expr();
      return other ? with_operands(next, {next[0], taken, other}) : Expr();
    }
    // `if best < x: best = x` is a maximum that passes over NaN.
    if (next[2] != own_ || !is_free(next[1]) || (combiner != Op::Max && combiner != Op::Min)) return {};
    if (next[0] != (combiner == Op::Max ? own_ < next[1] : next[1] < own_)) return {};
    return select(eq(next[1], next[1]), next[1], identity_of(combiner, own_->dtype));
  }

  const Exprs& all_;
  const Expr& own_;
};

Axes without_units(Axes axes) {
  std::erase_if(axes, [](const Axis& axis) { return axis.extent.is(1); });
  return axes;
}

Body body_of_row(const RowProgram& program) {
  Body body;
  for (const RowPass& pass : program.passes) {
    Body point = pass.at_points;
    for (const Fold& fold : pass.folds) {
      body.emplace_back(Store{fold.total, fold.initial});
      point.emplace_back(Store{fold.total, binary(fold.combiner, fold.total, fold.term)});
    }
    append(body, instantiate(nest_loops(program.inner, std::move(point)), {}, {}));
    append(body, pass.at_end);
  }
  return body;
}

class RowReader {
 public:
  explicit RowReader(const std::vector<Buffer>& outputs) : outputs_(outputs) {}

  std::optional<RowProgram> read(std::span<const Node> stages) {
    const Stage& first = *stages[0].as<Stage>();
    domain_ = without_units(first.axes);
    append(domain_, without_units(first.reduction));
    if (!std::ranges::all_of(stages, [&](const Node& node) { return add(node); }) || program_.inner.empty())
      return std::nullopt;
    drop_unread_cells();
    if (compares_across_passes()) round_every_sum();
    return std::move(program_);
  }

 private:
  struct Made {
    /// The tensor's indices, in the program's variables.
    Exprs point;
    /// For a row's value, its cell.
    Expr value;
    /// A row's value, just after the pass that makes it.
    Expr fresh;
    /// How many passes must have ended.
    size_t passes = 0;
  };

  // Finds which of the program's variables each of the stage's stands for. Reads of earlier stages decide first.
  std::optional<ExprMap<Expr>> match_axes(Stage& stage) const {
    Axes own = stage.axes;
    append(own, stage.reduction);
    ExprMap<Expr> match;
    for (const Axis& axis : own) {
      if (axis.extent.is(1)) match[axis.var] = 0;
    }
    for (const Expr* expr : stage_exprs(stage)) {
      visit(*expr, [&](const Expr& node) {
        auto made = node.is(Op::Load) ? made_.find(node->buffer) : made_.end();
        for (size_t i = 0; made != made_.end() && i < node->operands.size(); ++i) {
          if (has(vars_of(own), node[i])) match.try_emplace(node[i], made->second.point[i]);
        }
      });
    }
    Exprs taken;
    for (const auto& [var, target] : match) taken.push_back(target);
    for (const Axis& axis : without_units(own)) {
      auto found = std::ranges::find_if(domain_, [&](const Axis& target) {
        bool available = match.contains(axis.var) ? match[axis.var] == target.var : !has(taken, target.var);
        return available && provably_equal(target.extent, axis.extent);
      });
      if (found == domain_.end() || found->extent->loads) return std::nullopt;
      taken.push_back(match[axis.var] = found->var);
    }
    return match;
  }

  Axes matched(const Axes& own, const ExprMap<Expr>& match) const {
    Axes axes;
    for (const Axis& axis : without_units(own))
      axes.push_back(*std::ranges::find(domain_, match.at(axis.var), &Axis::var));
    return axes;
  }

  static bool are_same(const Axes& a, const Axes& b) { return std::ranges::is_permutation(vars_of(a), vars_of(b)); }

  // How many passes the stage waits for. Empty if it reads another row or point.
  std::optional<size_t> passes_before(Stage& stage) const {
    size_t passes = 0;
    for (const Expr* expr : stage_exprs(stage)) {
      bool strays = any_node(*expr, [&](const Expr& node) {
        auto made = node.is(Op::Load) ? made_.find(node->buffer) : made_.end();
        if (made == made_.end()) return false;
        passes = std::max(passes, made->second.passes);
        return node->operands != made->second.point;
      });
      if (strays) return std::nullopt;
    }
    return passes;
  }

  // `just_after` is the number of passes, for a value computed at the end of the last of them.
  Expr resolved(const Expr& expr, size_t just_after = 0) const {
    return rewrite(expr, [&](const Expr& node) {
      auto made = node.is(Op::Load) ? made_.find(node->buffer) : made_.end();
      if (made == made_.end()) return node;
      return made->second.fresh && made->second.passes == just_after ? made->second.fresh : made->second.value;
    });
  }

  RowPass& pass(size_t index) {
    if (program_.passes.size() <= index) program_.passes.resize(index + 1);
    return program_.passes[index];
  }

  void define(const Buffer& tensor, Made made, Body& where) {
    if (has(outputs_, tensor))
      where.emplace_back(Store{load(tensor, made.point), made.fresh ? made.fresh : made.value});
    made_[tensor] = std::move(made);
  }

  bool add_folds(const Node& node, const Stage& stage, const Exprs& point, const Axes& inner, size_t passes) {
    std::vector<size_t> followers;
    for (size_t i = 0; i < stage.values.size(); ++i) {
      std::optional<Fold> fold = FoldReader(stage, i).read(stage.values[i]);
      if (!fold) {
        followers.push_back(i);
        continue;
      }
      fold->total = add_cell(program_, node.outputs[i]->name, stage.values[i]->dtype);
      fold->term = resolved(fold->term);
      fold->initial = resolved(stage.initial[i]);
      if (fold->term->size > kLargestValue || fold->total->dtype != node.outputs[i]->dtype) return false;
      pass(passes).folds.push_back(*fold);
      define(node.outputs[i], {point, fold->total, fold->total, passes + 1}, pass(passes).at_end);
    }
    return std::ranges::all_of(followers, [&](size_t i) { return add_follower(node, stage, inner, i, passes); });
  }

  // In `if best < x: best = x; where = k`, `where` follows the extreme. A second pass finds the first point that has
  // it.
  bool add_follower(const Node& node, const Stage& stage, const Axes& inner, size_t index, size_t passes) {
    const Expr& next = stage.values[index];
    auto is_update = [](const Expr& value) { return value.is(Op::Select) || value.is(Op::IfThenElse); };
    if (!is_update(next) || next[2] != stage.accumulators[index] || !FoldReader(stage, index).is_free(next[1]))
      return false;
    for (size_t i = 0; i < stage.values.size(); ++i) {
      const Expr& leader = stage.values[i];
      if (!made_.contains(node.outputs[i]) || made_[node.outputs[i]].passes != passes + 1 || !is_update(leader) ||
          leader[0] != next[0] || FoldReader(stage, i).is_free(leader[0]))
        continue;
      const Made best = made_[node.outputs[i]];
      Exprs extents = extents_of(inner);
      Expr position = add_cell(program_, "position", DType::Int64);
      Expr here = flatten_index(vars_of(inner), extents);
      Expr none = identity_of(Op::Min, DType::Int64);
      pass(passes + 1)
          .folds.push_back({position, Op::Min, none, select(eq(resolved(leader[1]), best.value), here, none)});
      Exprs indices = unflatten_index(position, extents);
      ExprMap<Expr> there;
      for (size_t axis = 0; axis < indices.size(); ++axis) there[inner[axis].var] = indices[axis];
      Expr start = resolved(stage.initial[i]);
      Expr improved = next[0][0] == stage.accumulators[i] ? start < best.value : best.value < start;
      Expr value = if_then_else(improved & (position < none), substitute(resolved(next[1]), there),
                                resolved(stage.initial[index]));
      define_for_row(node.outputs[index], best.point, value, passes + 2);
      return true;
    }
    return false;
  }

  void define_for_row(const Buffer& tensor, const Exprs& point, const Expr& value, size_t passes) {
    Made made{point, add_cell(program_, tensor->name, tensor->dtype), data_var(tensor->name, tensor->dtype), passes};
    append(pass(passes - 1).at_end, {Let{made.fresh, value}, Store{made.value, made.fresh}});
    define(tensor, made, pass(passes - 1).at_end);
  }

  bool add(const Node& node) {
    Stage stage = *node.as<Stage>();
    std::optional<ExprMap<Expr>> match = match_axes(stage);
    if (!match) return false;
    for (Expr* expr : stage_exprs(stage)) *expr = substitute(*expr, *match);
    std::optional<size_t> passes = passes_before(stage);
    if (!passes) return false;
    Axes spatial = matched(stage.axes, *match);
    Exprs point = substitute(vars_of(stage.axes), *match);
    if (!stage.accumulators.empty()) {
      Axes inner = matched(stage.reduction, *match);
      if (program_.inner.empty()) {
        Axes whole = program_.rows = spatial;
        append(whole, program_.inner = inner);
        if (!are_same(whole, std::exchange(domain_, whole))) return false;
      }
      return !inner.empty() && are_same(spatial, program_.rows) && are_same(inner, program_.inner) &&
             add_folds(node, stage, point, inner, *passes);
    }
    bool at_points = are_same(spatial, domain_);
    if (!at_points && (*passes == 0 || !are_same(spatial, program_.rows))) return false;
    for (size_t i = 0; i < stage.values.size(); ++i) {
      const Buffer& tensor = node.outputs[i];
      Expr value = resolved(stage.values[i], at_points ? 0 : *passes);
      if (value->size > kLargestValue) return false;
      if (at_points) {
        define(tensor, {point, value, {}, *passes}, pass(*passes).at_points);
      } else {
        define_for_row(tensor, point, value, *passes);
      }
    }
    return true;
  }

  bool compares_across_passes() {
    RowProgram later{{}, {}, {program_.passes.begin() + 1, program_.passes.end()}, {}};
    return std::ranges::any_of(exprs_of(later), [](const Expr* expr) {
      return any_node(*expr, [](const Expr& node) { return is_comparison(node->op) && is_float(node[0]->dtype); });
    });
  }

  // Each pass computes a point's value anew. To find the one that equals the peak, all must get the same bits, which
  // they would not if a multiply and an add were fused in only some.
  void round_every_sum() {
    for (Expr* expr : exprs_of(program_)) {
      *expr = rewrite(*expr, [](const Expr& node) {
        return is_float(node->dtype) && (node.is(Op::Add) || node.is(Op::Sub)) ? unfused(node) : node;
      });
    }
  }

  void drop_unread_cells() {
    while (program_.passes.back().folds.empty() && program_.passes.back().at_points.empty()) program_.passes.pop_back();
    std::vector<Buffer> read = free_names(body_of_row(program_)).read;
    auto is_unread = [&](const Buffer& buffer) { return has(program_.cells, buffer) && !has(read, buffer); };
    for (RowPass& each : program_.passes) {
      std::erase_if(each.at_end,
                    [&](const Stmt& stmt) { return stmt.as<Store>() && is_unread(stmt.as<Store>()->target->buffer); });
    }
    std::erase_if(program_.cells, [&](const Buffer& cell) { return !has(read, cell); });
  }

  const std::vector<Buffer>& outputs_;
  Axes domain_;
  std::unordered_map<Buffer, Made> made_;
  RowProgram program_;
};

}  // namespace

std::optional<RowProgram> row_program_of(std::span<const Node> stages, const std::vector<Buffer>& outputs) {
  return RowReader(outputs).read(stages);
}

std::span<const Node> stages_of(const Node& node) {
  return node.as<Group>() != nullptr ? std::span(node.as<Group>()->stages) : std::span(&node, 1);
}

Sweep serial_sweep(const RowProgram& program) {
  Body body;
  for (const Buffer& cell : program.cells) body.emplace_back(Allocate{cell});
  append(body, body_of_row(program));
  return {program.rows, std::move(body)};
}

std::vector<Expr*> exprs_of(RowProgram& program) {
  std::vector<Expr*> exprs;
  auto collect = [&](Stmt& stmt) { append(exprs, own_exprs(stmt)); };
  for (RowPass& pass : program.passes) {
    for_each_stmt(pass.at_points, collect);
    for (Fold& fold : pass.folds) append(exprs, {&fold.term, &fold.initial, &fold.total});
    for_each_stmt(pass.at_end, collect);
  }
  return exprs;
}

Expr add_cell(RowProgram& program, std::string name, DType dtype) {
  return load(program.cells.emplace_back(make_buffer(std::move(name), dtype, {}, Scope::Local)), {});
}

Expr identity_of(Op combiner, DType dtype) {
  if (combiner == Op::Mul || combiner == Op::And) return integer(dtype, combiner == Op::Mul ? 1 : -1);
  if (combiner != Op::Min && combiner != Op::Max) return integer(dtype, 0);
  // Infinity saturates to an integer's limit.
  return dtype == DType::Bool ? boolean(combiner == Op::Min) : real(dtype, combiner == Op::Min ? HUGE_VAL : -HUGE_VAL);
}

}  // namespace weft::ir
