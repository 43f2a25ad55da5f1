#include "passes/schedule/scatter.h"

#include <algorithm>

#include "ir/dependence.h"
#include "ir/simplify.h"
#include "ir/speculation.h"
#include "passes/schedule/lanes.h"

namespace weft::passes {

using namespace ir;

namespace {

void add_conjuncts(const Expr& condition, Exprs& parts) {
  if (!condition.is(Op::IfThenElse) || !condition[2].is(0)) return parts.push_back(condition);
  add_conjuncts(condition[0], parts);
  add_conjuncts(condition[1], parts);
}

// Descends through loops and conditions to the only store.
const Store* find_store(const Body& body, Axes& axes, Exprs& conditions) {
  if (body.size() != 1) return nullptr;
  if (const auto* branch = body[0].as<If>()) {
    add_conjuncts(branch->condition, conditions);
    return branch->else_body.empty() ? find_store(branch->then_body, axes, conditions) : nullptr;
  }
  const auto* loop = body[0].as<For>();
  if (loop == nullptr) return body[0].as<Store>();
  const Expr& extent = loop->axis.extent;
  if (!extent->is_index || may_wrap(extent) || may_divide_by_zero(extent) ||
      std::ranges::any_of(axes, [&](const Axis& outer) { return uses(extent, outer.var); }))
    return nullptr;
  axes.push_back({loop->axis.var, simplify(maximum(extent, 0))});
  return find_store(loop->body, axes, conditions);
}

Expr without_messages(const Expr& expr) {
  return rewrite(expr, [](const Expr& node) { return node.is(Op::Check) ? check(node[0], node[1], {}) : node; });
}

// Replaces the reads of the stored element by `old`. False if the store reads any other element of its buffer.
bool name_old_value(Scatter& scatter) {
  Expr written = scatter.target;
  Expr plain = without_checks(written);
  scatter.old = data_var("old", written->dtype);
  scatter.value = rewrite(scatter.value, [&](const Expr& node) {
    if (node->buffer != written->buffer || without_checks(node) != plain) return node;
    // The read comes first, so a bad index is its error.
    if (without_messages(node) == without_messages(written)) scatter.target = node;
    return scatter.old;
  });
  auto reads_buffer = [&](const Expr& expr) { return loads_any(expr, {written->buffer}); };
  return !reads_buffer(scatter.value) && !reads_buffer(scatter.condition) &&
         std::ranges::none_of(written->operands, reads_buffer);
}

bool is_column(const Scatter& scatter, size_t dimension) {
  return has(vars_of(scatter.columns), scatter.target[dimension]);
}

// Of `items`, one for each dimension of the target, those of the dimensions that make up the destination.
Exprs of_destination(const Scatter& scatter, const Exprs& items) {
  Exprs kept;
  for (size_t i = 0; i < items.size(); ++i) {
    if (!is_column(scatter, i)) kept.push_back(items[i]);
  }
  return kept;
}

}  // namespace

Expr Scatter::entry_count() const { return simplify(product(extents_of(entries))); }
Expr Scatter::column_count() const { return simplify(product(extents_of(columns))); }
Exprs Scatter::destination_shape() const { return of_destination(*this, target->buffer->shape); }
Expr Scatter::destination_count() const { return simplify(product(destination_shape())); }

Expr Scatter::destination() const {
  return flatten_index(of_destination(*this, target->operands), destination_shape());
}

Exprs Scatter::key(const Expr& entry) const {
  Exprs parts = substitute({without_messages(condition), without_messages(destination())}, point_at(entries, entry));
  parts.push_back(entry_count());
  append(parts, destination_shape());
  return parts;
}

Expr Scatter::element(const Expr& destination) const {
  Exprs place = unflatten_index(destination, destination_shape());
  Exprs indices = target->operands;
  for (size_t i = 0, next = 0; i < indices.size(); ++i) {
    if (!is_column(*this, i)) indices[i] = place[next++];
  }
  return load(target->buffer, indices);
}

bool Scatter::covers_rows() const {
  return std::ranges::all_of(columns, [&](const Axis& column) {
    auto dimension = std::ranges::find(target->operands, column.var) - target->operands.begin();
    return provably_equal(column.extent, target->buffer->shape[dimension]);
  });
}

bool Scatter::has_contiguous_rows() const { return !columns.empty() && target->operands.back() == columns.back().var; }

std::optional<Scatter> as_scatter(const For& loop) {
  Body body = {loop};
  inline_bindings(body);
  Axes axes;
  Exprs conditions;
  const Store* store = loop.kind == LoopKind::Serial ? find_store(body, axes, conditions) : nullptr;
  if (store == nullptr) return std::nullopt;
  const Buffer& buffer = store->target->buffer;
  auto is_size = [](const Expr& extent) {
    return extent->is_index && !may_wrap(extent) && !may_divide_by_zero(extent);
  };
  if (!std::ranges::all_of(buffer->shape, is_size)) return std::nullopt;

  Scatter scatter{.condition = boolean(true), .target = store->target, .value = store->value};
  // A last test that always looks at the element, as in `if x > out[i]`, is part of the value.
  if (!conditions.empty() && loads_any(conditions.back(), {buffer})) {
    if (any_node(conditions.back(), [](const Expr& node) { return node.is(Op::IfThenElse); })) return std::nullopt;
    scatter.value = if_then_else(conditions.back(), store->value, store->target);
    conditions.pop_back();
  }
  for (size_t i = conditions.size(); i-- > 0;) {
    bool is_last = i + 1 == conditions.size();
    scatter.condition = is_last ? conditions[i] : if_then_else(conditions[i], scatter.condition, boolean(false));
  }
  if (!name_old_value(scatter)) return std::nullopt;
  scatter.update = as_update(scatter.old, scatter.value);

  const Exprs& indices = scatter.target->operands;
  for (const Expr& index : indices) {
    auto axis = std::ranges::find(axes, index, &Axis::var);
    if (axis == axes.end() || uses(scatter.condition, index) ||
        std::ranges::count_if(indices, [&](const Expr& other) { return uses(other, index); }) > 1)
      continue;
    scatter.columns.push_back(*axis);
    axes.erase(axis);
  }
  scatter.entries = std::move(axes);
  return scatter.entries.empty() ? std::nullopt : std::optional(scatter);
}

}  // namespace weft::passes
