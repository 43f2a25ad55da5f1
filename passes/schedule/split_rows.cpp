#include "passes/schedule/split_rows.h"

#include <algorithm>
#include <cmath>

#include "ir/simplify.h"
#include "passes/schedule/lanes.h"
#include "passes/schedule/row_forms.h"

namespace weft::passes {

using namespace ir;

namespace {

// A sum of `exp(x - peak)` or of `(x - centre)^2`, after a pass that finds the peak or the sum of the same x. A chunk
// can take it about its own peak or mean, and have it corrected later, which saves a trip through memory.
struct ShiftedSum {
  bool is_exponential = false;
  Expr shift;
};

std::optional<ShiftedSum> shifted_sum_of(const RowPass& first, const RowPass& second, const Axes& inner) {
  for (const RowPass* pass : {&first, &second}) {
    if (pass->folds.size() != 1 || !pass->at_points.empty()) return std::nullopt;
  }
  const Fold& before = first.folds[0];
  const Expr& term = second.folds[0].term;
  bool is_exponential = term.is(Op::Math) && term->text == "exp" && before.combiner == Op::Max;
  bool is_square = term.is(Op::Mul) && term[0] == term[1] && is_float(term->dtype) && before.combiner == Op::Add;
  if (second.folds[0].combiner != Op::Add || (!is_exponential && !is_square) || !term[0].is(Op::Sub) ||
      term[0][0] != before.term)
    return std::nullopt;
  const Expr& shift = term[0][1];
  bool varies = std::ranges::any_of(inner, [&](const Axis& axis) { return uses(shift, axis.var); });
  return varies || (is_exponential && shift != before.total) ? std::nullopt
                                                             : std::optional(ShiftedSum{is_exponential, shift});
}

class Splitter {
 public:
  Splitter(const RowProgram& program, int64_t length, bool across, std::vector<Buffer>& workspace)
      : program_(program), workspace_(workspace), rows_(program.rows), inner_(program.inner) {
    Axis& cut = *std::ranges::max_element(inner_, {}, [](const Axis& axis) { return planned(axis.extent); });
    const Axis whole = cut;
    for (const Axis& other : inner_) length /= &other == &cut ? 1 : std::max<int64_t>(planned(other.extent), 1);
    // A multiple of any vector's lanes.
    constexpr int64_t kGranule = 16;
    length = round_up(std::max<int64_t>(length, 1), &cut == &inner_.back() ? kGranule : 1);
    chunk_ = make_axis("chunk", simplify(ceil_div(whole.extent, length)));
    rows_.insert(across ? rows_.begin() : rows_.end(), chunk_);
    bool even = simplify(floor_mod(whole.extent, length)).is(0);
    cut = make_axis(whole.var->text, even ? length : minimum(length, whole.extent - chunk_.var * length));
    point_[whole.var] = chunk_.var * length + cut.var;
  }

  std::vector<SplitPass> run() {
    const std::vector<RowPass>& passes = program_.passes;
    std::vector<SplitPass> split;
    for (size_t next = 0; next < passes.size();) {
      RowProgram totals{program_.rows, {chunk_}, {passes[next++]}, {}};
      if (next < passes.size() && shifted_sum_of(passes[next - 1], passes[next], program_.inner))
        totals.passes.push_back(passes[next++]);
      RowProgram chunks = take_points(totals);
      collect_cells(totals, next < passes.size());
      split.push_back({std::move(chunks), totals.cells.empty() ? std::nullopt : std::optional(std::move(totals))});
    }
    return split;
  }

 private:
  Expr in_workspace(const Expr& cell, const Axes& axes) {
    workspace_.push_back(make_buffer(cell->buffer->name, cell->dtype, {count_points(axes)}));
    return element(workspace_.back(), flatten_index(vars_of(axes), extents_of(axes)));
  }

  // Adds a fold to the last pass of `chunks`. Returns where its result is left.
  Expr add_partial(RowProgram& chunks, const Fold& fold, const Expr& term) {
    Expr cell = add_flat_cell(chunks, fold.total->buffer->name, term->dtype);
    Expr partial = in_workspace(cell, rows_);
    chunks.passes.back().folds.push_back({cell, fold.combiner, identity_of(fold.combiner, term->dtype), term});
    chunks.passes.back().at_end.emplace_back(Store{partial, cell});
    return partial;
  }

  // Moves the work at the points into the program that it returns, and leaves `totals` to fold what that finds.
  RowProgram take_points(RowProgram& totals) {
    std::optional<ShiftedSum> shifted;
    for (Expr* expr : exprs_of(totals)) {
      *expr = rewrite(substitute(*expr, point_), [&](const Expr& node) {
        return node.is(Op::Load) && saved_.contains(node->buffer) ? saved_[node->buffer] : node;
      });
    }
    if (totals.passes.size() > 1) shifted = shifted_sum_of(totals.passes[0], totals.passes[1], inner_);
    RowProgram chunks{rows_, inner_, {{std::exchange(totals.passes[0].at_points, {}), {}, {}}}, {}};
    for (Fold& fold : totals.passes[0].folds) fold.term = add_partial(chunks, fold, fold.term);
    if (shifted) add_shifted_sum(*shifted, totals, chunks);
    simplify_exprs(chunks);
    return chunks;
  }

  void add_shifted_sum(const ShiftedSum& sum, RowProgram& totals, RowProgram& chunks) {
    const Fold own = chunks.passes[0].folds[0];
    const DType dtype = own.term->dtype;
    const Expr count = cast(dtype, product(extents_of(inner_)));
    // Shifting by an infinity would make NaN where the whole row's sum has none.
    auto is_finite = [&](const Expr& value) { return unary(Op::Abs, value) < real(dtype, HUGE_VAL); };
    Expr shift = add_flat_cell(chunks, "shift", dtype);
    Expr finite_peak = select(eq(own.total, own.initial), integer(dtype, 0), own.total);
    chunks.passes[0].at_end.emplace_back(
        Store{shift, sum.is_exponential ? finite_peak : select(is_finite(own.total), own.total / count, 0)});
    chunks.passes.emplace_back();
    Fold& fold = totals.passes[1].folds[0];
    const Expr& first = totals.passes[0].folds[0].term;
    Expr offset = own.term - shift;
    if (sum.is_exponential) {
      fold.term = add_partial(chunks, fold, math("exp", {offset})) * math("exp", {first - sum.shift});
    } else {
      Expr distance = select(is_finite(first) | ~is_finite(sum.shift), first / count - sum.shift, 0);
      fold.term = add_partial(chunks, fold, offset * offset) + select(0 < count, count * distance * distance, 0);
    }
  }

  void collect_cells(RowProgram& totals, bool are_needed_later) {
    for (RowPass& pass : totals.passes) {
      std::vector<Buffer> cells = free_names(pass.at_end).written;
      std::erase_if(cells, [&](const Buffer& buffer) { return !has(program_.cells, buffer); });
      for (const Fold& fold : pass.folds) cells.push_back(fold.total->buffer);
      for (const Buffer& cell : are_needed_later ? cells : std::vector<Buffer>())
        pass.at_end.emplace_back(Store{saved_[cell] = in_workspace(element(cell, 0), program_.rows), element(cell, 0)});
      append(totals.cells, std::move(cells));
    }
  }

  const RowProgram& program_;
  std::vector<Buffer>& workspace_;
  Axes rows_;
  Axes inner_;
  Axis chunk_;
  ExprMap<Expr> point_;
  /// Where later passes find each cell.
  std::unordered_map<Buffer, Expr> saved_;
};

}  // namespace

std::vector<SplitPass> split_rows(const RowProgram& program, int64_t length, bool across,
                                  std::vector<Buffer>& workspace) {
  return Splitter(program, length, across, workspace).run();
}

}  // namespace weft::passes
