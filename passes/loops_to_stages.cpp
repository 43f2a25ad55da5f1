#include "passes/loops_to_stages.h"

#include <algorithm>
#include <span>

#include "ir/dependence.h"
#include "ir/simplify.h"
#include "ir/speculation.h"

namespace weft::passes {

using namespace ir;

namespace {

// Substituting bindings can grow an expression exponentially.
constexpr int64_t kLargestExpression = 1500;

// One value that the statement updates: a point's element of an output, or a local scalar.
struct Cell {
  Expr access;
  Expr value;
};
using Cells = std::vector<Cell>;

Cell* find_cell(Cells& cells, const Buffer& buffer) {
  auto found = std::ranges::find_if(cells, [&](const Cell& cell) { return cell.access->buffer == buffer; });
  return found != cells.end() ? &*found : nullptr;
}

void collect_conjuncts(const Expr& condition, Exprs& parts) {
  if (!condition.is(Op::And)) return parts.push_back(condition);
  collect_conjuncts(condition[0], parts);
  collect_conjuncts(condition[1], parts);
}

// Whether `condition` holds on the first turn of `axes` alone, as that of `T.init` does.
bool is_first_turn(const Expr& condition, const Axes& axes) {
  Exprs parts;
  collect_conjuncts(condition, parts);
  return parts.size() == axes.size() &&
         std::ranges::all_of(axes, [&](const Axis& axis) { return has(parts, eq(axis.var, 0)); });
}

class Raiser {
 public:
  Raiser(const BufferMap& contents, const Node& origin) : contents_(contents), origin_(origin) {}

  std::optional<RaisedStatement> run(const Stmt& stmt) {
    Body whole = {stmt};
    Axes nest;
    const Body* body = &whole;
    if (const auto* loop = stmt.as<For>()) std::tie(nest, body) = perfect_nest(*loop);
    if (body == nullptr || !find_targets(*body, nest)) return std::nullopt;
    Axes reduction;
    std::ranges::copy_if(nest, std::back_inserter(reduction),
                         [&](const Axis& axis) { return !has(vars_of(spatial_), axis.var); });
    if (!(reduction.empty() ? execute(*body) : fold(reduction, *body))) return std::nullopt;
    for (size_t i = 0; i < target_count_; ++i) define_output(cells_[i]);
    return std::move(raised_);
  }

 private:
  Expr earlier_value(const Expr& access) const {
    auto found = contents_.find(access->buffer);
    if (found == contents_.end()) return access;
    return found->second ? with_buffer(access, found->second) : integer(access->dtype, 0);
  }

  // The loops that index `target` across its whole shape, in the order of its axes. Empty if it is indexed otherwise.
  static std::optional<Axes> covering_loops(const Expr& target, const Axes& nest) {
    Axes loops;
    for (size_t axis = 0; axis < target->operands.size(); ++axis) {
      const Expr& extent = target->buffer->shape[axis];
      if (target[axis].is(0) && extent.is(1)) continue;
      auto loop = std::ranges::find(nest, target[axis], &Axis::var);
      if (loop == nest.end() || has(vars_of(loops), loop->var) || !provably_equal(loop->extent, extent))
        return std::nullopt;
      loops.push_back(*loop);
    }
    return loops;
  }

  bool find_targets(const Body& body, const Axes& nest) {
    for (const Buffer& buffer : free_names(body).written) {
      Expr target;
      visit(body, [&](const Expr& node) { target = !target && node->buffer == buffer ? node : target; });
      std::optional<Axes> loops = covering_loops(target, nest);
      if (!loops) return false;
      if (cells_.empty()) spatial_ = *loops;
      if (!std::ranges::is_permutation(vars_of(*loops), vars_of(spatial_))) return false;
      cells_.push_back({target, earlier_value(target)});
    }
    target_count_ = cells_.size();
    return target_count_ > 0;
  }

  // Null if `expr` reads another point's element, or is too large.
  Expr value_of(const Expr& expr) {
    bool independent = true;
    Expr value = rewrite(expr, [&](const Expr& node) {
      if (node.is(Op::Var)) return bindings_.contains(node) ? bindings_[node] : node;
      if (!node.is(Op::Load)) return node;
      const Cell* cell = find_cell(cells_, node->buffer);
      if (cell == nullptr) return earlier_value(node);
      independent &= cell->access == node;
      return cell->value;
    });
    return independent && value->size <= kLargestExpression ? value : Expr();
  }

  bool execute_branch(const Expr& condition, const Body& then_body, const Body& else_body) {
    Cells before = cells_;
    if (!condition || !execute(then_body)) return false;
    Cells taken = std::exchange(cells_, before);
    if (!execute(else_body)) return false;
    for (size_t i = 0; i < cells_.size(); ++i) {
      if (taken[i].value != cells_[i].value) cells_[i].value = if_then_else(condition, taken[i].value, cells_[i].value);
      if (cells_[i].value->size > kLargestExpression) return false;
    }
    return true;
  }

  bool execute(const Stmt& stmt) {
    if (const auto* let = stmt.as<Let>()) return static_cast<bool>(bindings_[let->var] = value_of(let->value));
    if (const auto* store = stmt.as<Store>()) {
      Expr value = value_of(store->value);
      Cell* cell = find_cell(cells_, store->target->buffer);
      return cell->access == store->target && static_cast<bool>(cell->value = value);
    }
    if (const auto* allocate = stmt.as<Allocate>()) {
      const Buffer& buffer = allocate->buffer;
      cells_.push_back({load(buffer, Exprs(buffer->shape.size(), 0)), integer(buffer->dtype, 0)});
      return element_count(buffer).is(1);
    }
    if (const auto* branch = stmt.as<If>()) {
      // A fold becomes a stage that runs at every point, so it cannot hide under a condition.
      bool loops = contains<For>(branch->then_body) || contains<For>(branch->else_body);
      return !loops && execute_branch(value_of(branch->condition), branch->then_body, branch->else_body);
    }
    const auto* loop = stmt.as<For>();
    if (loop == nullptr || in_fold_) return false;
    auto [axes, body] = perfect_nest(*loop);
    auto is_fixed = [&](const Axis& axis) {
      return !any_node(axis.extent,
                       [&](const Expr& node) { return bindings_.contains(node) || has(vars_of(spatial_), node); });
    };
    return body != nullptr && std::ranges::all_of(axes, is_fixed) && fold(axes, *body);
  }

  bool execute(std::span<const Stmt> body) {
    size_t outer_cells = cells_.size();
    bool done = std::ranges::all_of(body, [this](const Stmt& stmt) { return execute(stmt); });
    cells_.resize(outer_cells);
    return done;
  }

  bool fold(const Axes& axes, std::span<const Stmt> body) {
    // A stage's extents are not guarded.
    if (std::ranges::any_of(extents_of(axes), may_divide_by_zero)) return false;
    const If* first = body.empty() ? nullptr : body[0].as<If>();
    if (first != nullptr && first->else_body.empty() && is_first_turn(first->condition, axes) &&
        !contains<For>(first->then_body)) {
      Body initialise = first->then_body;
      Expr runs = boolean(true);
      for (const Axis& axis : axes) {
        substitute(initialise, {{axis.var, 0}});
        runs = runs & (0 < axis.extent);
      }
      if (!execute_branch(runs, initialise, {})) return false;
      body = body.subspan(1);
    }
    Stage stage{spatial_, {}, axes};
    std::vector<Buffer> written = free_names({body.begin(), body.end()}).written;
    for (const Buffer& buffer : written) {
      Cell* cell = find_cell(cells_, buffer);
      stage.accumulators.push_back(data_var(buffer->name, buffer->dtype));
      stage.initial.push_back(std::exchange(cell->value, stage.accumulators.back()));
    }
    in_fold_ = true;
    if (written.empty() || !execute(body)) return false;
    in_fold_ = false;
    std::vector<Buffer> outputs;
    for (const Buffer& buffer : written) {
      outputs.push_back(make_buffer(buffer->name, buffer->dtype, extents_of(spatial_)));
      stage.values.push_back(std::exchange(find_cell(cells_, buffer)->value, load(outputs.back(), vars_of(spatial_))));
    }
    raised_.stages.push_back({std::move(stage), origin_.name, origin_.location, {}, std::move(outputs)});
    return true;
  }

  void define_output(const Cell& cell) {
    const Buffer& buffer = cell.access->buffer;
    Buffer output = raised_.contents[buffer] = make_buffer(buffer->name, buffer->dtype, buffer->shape);
    raised_.stages.push_back(make_stage(origin_.name, origin_.location, output, [&](const Exprs& at) {
      ExprMap<Expr> point;
      for (size_t axis = 0; axis < at.size(); ++axis) {
        if (cell.access[axis].is(Op::Var)) point[cell.access[axis]] = at[axis];
      }
      return substitute(cell.value, point);
    }));
  }

  const BufferMap& contents_;
  const Node& origin_;
  Axes spatial_;
  /// The outputs come first.
  Cells cells_;
  size_t target_count_ = 0;
  ExprMap<Expr> bindings_;
  bool in_fold_ = false;
  RaisedStatement raised_;
};

}  // namespace

std::optional<RaisedStatement> loops_to_stages(const Stmt& stmt, const BufferMap& contents, const Node& origin) {
  return Raiser(contents, origin).run(stmt);
}

}  // namespace weft::passes
