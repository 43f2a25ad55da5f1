#include "passes/schedule/attention_form.h"

#include <algorithm>

#include "ir/halves.h"
#include "ir/simplify.h"
#include "passes/schedule/lanes.h"
#include "passes/schedule/row_forms.h"

namespace weft::passes {

using namespace ir;

namespace {

bool runs_through(const Expr& access, std::initializer_list<Axes> levels) {
  Axes axes;
  for (const Axes& level : levels) append(axes, level);
  Facts facts(axes);
  return simplify(access[0] - flatten_index(vars_of(axes), extents_of(axes)), facts).is(0);
}

// The only store of an epilogue, with the names before it written out.
std::optional<Store> only_store(Body body) {
  for (size_t i = 0; i + 1 < body.size(); ++i) {
    if (!body[i].as<Let>()) return std::nullopt;
    const Let let = *body[i].as<Let>();
    substitute(body, {{let.var, let.value}});
  }
  return !body.empty() && body.back().as<Store>() ? std::optional(*body.back().as<Store>()) : std::nullopt;
}

bool keeps_to_its_rows(RowProgram& program, const Buffer& scores) {
  auto is_other_than_a_cell = [](const Stmt& stmt) {
    return !stmt.as<Let>() && !(stmt.as<Store>() && stmt.as<Store>()->target->buffer->scope == Scope::Local);
  };
  for (const RowPass& pass : program.passes) {
    bool is_last = &pass == &program.passes.back();
    if (is_last ? !pass.folds.empty() : !pass.at_points.empty()) return false;
    if (any_stmt(pass.at_end, is_other_than_a_cell) || has(free_names(pass.at_end).buffers, scores)) return false;
  }
  return std::ranges::none_of(exprs_of(program), [&](const Expr* expr) {
    return (*expr)->checks || any_node(*expr, [&](const Expr& part) {
             return part->buffer == scores && !runs_through(part, {program.rows, program.inner});
           });
  });
}

}  // namespace

std::optional<AttentionForm> attention_form(const Node& scoring, const Node& weighing, const Node& mixing) {
  std::optional<Contraction> first = product_for_cores(scoring);
  std::optional<Contraction> second = first && half_type_of(*first) ? product_for_cores(mixing) : std::nullopt;
  std::optional<RowProgram> passes = second ? flat_rows_of(weighing) : std::nullopt;
  if (!passes || half_type_of(*first) != half_type_of(*second)) return std::nullopt;
  std::optional<Store> score = only_store(first->epilogue);
  std::optional<Store> weight = only_store(passes->passes.back().at_points);
  const Expr weights = as_exact_half(second->left);
  if (!score || !weight || score->value->checks || !weights.is(Op::Load) || weights->buffer != weight->target->buffer ||
      std::ranges::any_of(first->depth, [](const Axis& axis) { return !axis.extent.is(Op::Const); }) ||
      !is_float(score->value->dtype) || score->value->dtype == DType::Float64)
    return std::nullopt;
  Body rest = second->epilogue;
  rest.emplace_back(Evaluate{second->right});
  const Expr keys = count_points(first->columns);
  bool lines_up = provably_equal(count_points(first->batch), count_points(second->batch)) &&
                  provably_equal(count_points(first->rows), count_points(second->rows)) &&
                  provably_equal(keys, count_points(second->depth)) &&
                  provably_equal(keys, count_points(passes->inner)) &&
                  provably_equal(count_points(first->batch) * count_points(first->rows), count_points(passes->rows)) &&
                  runs_through(score->target, {first->batch, first->rows, first->columns}) &&
                  runs_through(weight->target, {passes->rows, passes->inner}) &&
                  runs_through(weights, {second->batch, second->rows, second->depth});
  if (!lines_up || has(free_names(rest).buffers, weights->buffer) || !keeps_to_its_rows(*passes, score->target->buffer))
    return std::nullopt;
  passes->passes.back().at_points = {*weight};
  return AttentionForm{*first, *passes, *second, score->value, score->target->buffer, weights->dtype};
}

}  // namespace weft::passes
