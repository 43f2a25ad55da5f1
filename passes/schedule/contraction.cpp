#include "passes/schedule/contraction.h"

#include <algorithm>

#include "ir/halves.h"
#include "ir/simplify.h"
#include "ir/speculation.h"
#include "passes/schedule/cost.h"
#include "passes/schedule/lanes.h"
#include "passes/schedule/row_forms.h"

namespace weft::passes {

using namespace ir;

namespace {

// Below this, a band's tiles would be mostly waste.
constexpr int64_t kNarrowestBand = 6;

bool is_in_range(const Expr& expr, Facts& facts) {
  bool in_range = !may_divide_by_zero(expr);
  rewrite(expr, facts, [&](const Expr& node) {
    if (node.is(Op::Load)) in_range &= facts.proves((0 <= node[0]) & (node[0] < element_count(node->buffer)));
    return node;
  });
  return in_range;
}

class ContractionReader {
 public:
  explicit ContractionReader(const RowProgram& program, bool may_have_one_row = false)
      : program_(program), fold_(program.passes[0].folds[0]), may_have_one_row_(may_have_one_row) {}

  std::optional<Contraction> read() {
    Expr term = fold_.term;
    bool chooses = term.is(Op::IfThenElse) || term.is(Op::Select);
    if (chooses && term[2] == integer(term->dtype, 0)) guard_ = std::exchange(term, term[1])[0];
    bool negates = term.is(Op::Neg);
    if (negates) term = term[0];
    if (!term.is(Op::Mul) || fold_.term->checks) return std::nullopt;
    std::array factors = {negates ? -term[0] : term[0], term[1]};
    if (!guard_.is(1) && !move_guard(factors[0], factors[1]) && !move_guard(factors[1], factors[0]))
      return std::nullopt;
    for (bool band : {false, true}) {
      for (size_t left : {0, 1}) {
        auto found = band ? as_band(factors[left], factors[1 - left]) : as_product(factors[left], factors[1 - left]);
        if (found) return found;
      }
    }
    return std::nullopt;
  }

 private:
  // `if c: sum += a * b` is a product with b guarded, whose sum is then dropped unless c, since a might be infinite.
  bool move_guard(Expr& guarded, const Expr& other) const {
    Facts facts(program_.rows);
    for (const Axis& axis : program_.inner) facts.enter_loop(axis);
    bool fits = !guard_->loads && !may_divide_by_zero(guard_) &&
                std::ranges::none_of(program_.inner, [&](const Axis& axis) { return uses(guard_, axis.var); }) &&
                std::ranges::all_of(program_.rows, [&](const Axis& axis) {
                  return !uses(guard_, axis.var) || uses(guarded, axis.var);
                });
    if (!fits || !is_in_range(other, facts)) return false;
    guarded = if_then_else(guard_, guarded, integer(guarded->dtype, 0));
    return true;
  }

  bool sizes_depth(const Axis& axis) const {
    return std::ranges::any_of(program_.inner, [&](const Axis& inner) { return uses(inner.extent, axis.var); });
  }

  Contraction start(const Expr& left, const Expr& right) const {
    Contraction product{.depth = program_.inner, .left = left, .right = right, .sum = data_var("sum", left->dtype)};
    Expr total = data_var("total", left->dtype);
    product.epilogue = {Let{total, with_initial(fold_, select(guard_, product.sum, integer(total->dtype, 0)))}};
    append(product.epilogue, with_cells_at(program_.passes[0].at_end, [&](const Buffer&) { return total; }));
    return product;
  }

  // The row axis along which the first result runs on in memory.
  Expr stored_along() const {
    Expr found;
    for_each_stmt(program_.passes[0].at_end, [&](const Stmt& stmt) {
      for (const Axis& axis : program_.rows) {
        if (!found && stmt.as<Store>() && stride_along(stmt.as<Store>()->target, axis.var) == 1) found = axis.var;
      }
    });
    return found ? found : program_.rows.back().var;
  }

  std::optional<Contraction> as_product(const Expr& left, const Expr& right) const {
    Contraction product = start(left, right);
    for (const Axis& axis : program_.rows) {
      bool in_left = uses(left, axis.var);
      (in_left == uses(right, axis.var) || sizes_depth(axis) ? product.batch
       : in_left                                             ? product.rows
                                                             : product.columns)
          .push_back(axis);
    }
    if (product.rows.empty() && may_have_one_row_) product.rows = {make_axis("row", 1)};
    if (product.rows.empty() || product.columns.empty() || has(vars_of(product.rows), stored_along()))
      return std::nullopt;
    product.right_columns = product.columns;
    return product;
  }

  std::optional<Contraction> as_band(const Expr& left, const Expr& right) const {
    for (const Axis& row : program_.rows) {
      for (const Axis& column : program_.rows) {
        if (!uses(left, row.var) || !uses(right, row.var) || uses(left, column.var) || !uses(right, column.var) ||
            planned(column.extent) < kNarrowestBand || sizes_depth(row) || sizes_depth(column))
          continue;
        for (const Expr& counted : {column.var, column.extent - 1 - column.var}) {
          Axis sliding = make_axis("sliding", simplify(row.extent + column.extent - 1));
          Expr slid = slide(substitute(right, {{column.var, counted}}), column.var, sliding.var - row.var);
          if (uses(slid, row.var)) continue;
          Contraction product = start(left, slid);
          substitute(product.epilogue, {{column.var, counted}});
          std::ranges::copy_if(program_.rows, std::back_inserter(product.batch),
                               [&](const Axis& axis) { return axis.var != row.var && axis.var != column.var; });
          product.rows = {row};
          product.columns = {column};
          product.right_columns = {sliding};
          product.is_band = true;
          return product;
        }
      }
    }
    return std::nullopt;
  }

  // Comparisons get their variables on one side, where they can cancel.
  static Expr slide(const Expr& value, const Expr& column, const Expr& replacement) {
    return simplify(rewrite(substitute(value, {{column, replacement}}), [](const Expr& node) {
      bool moves = is_comparison(node->op) && node->is_index && node[0]->dtype == DType::Int64 && !may_wrap(node);
      return moves ? binary(node->op, 0, node[1] - node[0]) : node;
    }));
  }

  const RowProgram& program_;
  const Fold& fold_;
  bool may_have_one_row_;
  Expr guard_ = boolean(true);
};

// A band that reads at `row + d * column` is d plain bands, each of every d-th row. Empty if there is no such read.
std::optional<RowProgram> without_dilation(RowProgram program) {
  Exprs loads = tensor_loads(program.passes[0].folds[0].term);
  for (const Expr& access : loads) {
    for (Axis& row : program.rows) {
      for (const Axis& column : program.rows) {
        int64_t step = stride_along(access, row.var).value_or(0);
        int64_t jump = std::abs(stride_along(access, column.var).value_or(0));
        bool is_window = std::ranges::count_if(loads, [&](const Expr& other) { return uses(other, column.var); }) == 1;
        if (step <= 0 || jump <= step || jump % step != 0 || jump / step >= planned(row.extent) || !is_window ||
            !simplify(floor_mod(row.extent, jump / step)).is(0) || uses(count_points(program.inner), row.var))
          continue;
        Axis phase = make_axis("phase", jump / step);
        Axis coarse = make_axis(row.var->text, simplify(floor_div(row.extent, phase.extent)));
        for (Expr* expr : exprs_of(program))
          *expr = substitute(*expr, {{row.var, coarse.var * phase.extent + phase.var}});
        row = coarse;
        program.rows.insert(program.rows.end() - 1, phase);
        simplify_exprs(program);
        return program;
      }
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<Contraction> contraction_of(const RowProgram& program, bool may_have_one_row) {
  const RowPass& pass = program.passes[0];
  if (program.passes.size() > 1 || !pass.at_points.empty() || pass.folds.size() != 1 || program.cells.size() != 1 ||
      pass.folds[0].combiner != Op::Add)
    return std::nullopt;
  std::optional<Contraction> product = ContractionReader(program, may_have_one_row).read();
  std::optional<RowProgram> undilated = product ? std::nullopt : without_dilation(program);
  return undilated ? ContractionReader(*undilated).read() : product;
}

std::optional<DType> half_type_of(const Contraction& product) {
  Expr left = as_exact_half(product.left);
  Expr right = as_exact_half(product.right);
  return left && right && left->dtype == right->dtype ? std::optional(left->dtype) : std::nullopt;
}

std::optional<DType> type_for_cores(const Contraction& product, const Node& node) {
  if (product.is_band) return std::nullopt;
  if (std::optional<DType> half = half_type_of(product)) return half;
  bool allows_tf32 = std::ranges::all_of(stages_of(node), [](const Node& member) {
    return member.as<Stage>()->reduction.empty() || member.as<Stage>()->allows_tf32;
  });
  return allows_tf32 && product.left->dtype == DType::Float32 ? std::optional(DType::Float32) : std::nullopt;
}

std::optional<Contraction> product_for_cores(const Node& node) {
  // Most kernels are turned away here, before the costly part.
  const Stage& first = *stages_of(node)[0].as<Stage>();
  auto is_narrow = [](const Expr& part) { return is_half(part->dtype); };
  if (first.reduction.empty() || !(first.allows_tf32 || any_node(first.values[0], is_narrow))) return std::nullopt;
  std::optional<RowProgram> program = flat_rows_of(node);
  std::optional<Contraction> product = program ? contraction_of(*program) : std::nullopt;
  return product && type_for_cores(*product, node) ? product : std::nullopt;
}

Expr most_depth(const Contraction& product, const Exprs& known) {
  Axes sums = product.batch;
  append(sums, product.depth);
  return floor_div(most_points(sums, known), maximum(most_points(product.batch, known), 1));
}

Expr is_worth_tiling(const Contraction& product, int64_t fewest_rows, int64_t fewest_columns) {
  constexpr int64_t kLeastDepth = 4;
  if (planned(count_points(product.depth)) < kLeastDepth) return boolean(false);
  // A band has no better rule, and its tiles must not be asked for a row or column that is not there.
  if (product.is_band) return simplify((0 < count_points(product.rows)) & (0 < count_points(product.columns)));
  return simplify((fewest_rows <= count_points(product.rows)) & (fewest_columns <= count_points(product.columns)));
}

bool runs_along(const Expr& value, const Axes& axes) {
  Exprs loads = tensor_loads(value);
  auto has_stride = [&](int64_t stride) {
    return std::ranges::count_if(loads,
                                 [&](const Expr& load) { return usual_stride(load, axes.back().var) == stride; });
  };
  return has_stride(1) > 0 && has_stride(1) + has_stride(0) == std::ssize(loads);
}

}  // namespace weft::passes
