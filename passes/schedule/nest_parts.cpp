#include "passes/schedule/nest_parts.h"

#include <algorithm>

#include "ir/dependence.h"
#include "ir/simplify.h"
#include "ir/speculation.h"
#include "passes/schedule/cost.h"
#include "passes/schedule/scatter.h"
#include "passes/schedule/updates.h"

namespace weft::passes {

using namespace ir;

namespace {

// Each possible cut costs an analysis, and each piece may become a kernel.
constexpr size_t kMostPieces = 8;

std::optional<Fill> as_fill(const Stmt& stmt, const std::vector<Buffer>& written) {
  Axes axes;
  const Stmt* inner = &stmt;
  for (const For* loop = stmt.as<For>(); loop != nullptr && loop->body.size() == 1; loop = inner->as<For>()) {
    axes.push_back(loop->axis);
    inner = loop->body.data();
  }
  const auto* store = inner->as<Store>();
  if (store == nullptr || axes.empty() || store->target->operands != vars_of(axes) ||
      store->target->buffer->shape != extents_of(axes) || store->value->checks || loads_any(store->value, written) ||
      !std::ranges::all_of(axes, [](const Axis& axis) { return axis.extent->is_index; }))
    return std::nullopt;
  return Fill{axes, *store};
}

class Distributor {
 public:
  // The pieces of `loop`, if splitting it frees one of them from the order that the others need.
  Body run(const For& loop) {
    if (loop.kind != LoopKind::Serial || is_parallel(loop)) return {loop};
    Body whole = {loop};
    inline_bindings(whole);
    Body parts = pieces(whole[0]);
    auto is_freed = [&](const Stmt& part) { return is_parallel(*part.as<For>()) || as_scatter(*part.as<For>()); };
    if (parts.size() < 2 || std::ranges::none_of(parts, is_freed)) return {loop};
    for (Stmt& part : parts) part = instantiate({part}, {}, {})[0];
    return parts;
  }

 private:
  bool is_parallel(const For& loop) { return turns_are_independent(loop, free_names(loop.body).written, facts_); }

  // The buffers through which statements before and after a cut could affect each other.
  static std::vector<Buffer> shared_buffers(const Body& before, const Body& after) {
    FreeNames a = free_names(before);
    FreeNames b = free_names(after);
    std::erase_if(a.buffers, [&](const Buffer& buffer) {
      return !has(b.buffers, buffer) || (!has(a.written, buffer) && !has(b.written, buffer));
    });
    return a.buffers;
  }

  // `stmt` as several copies of itself, each with some of its statements.
  Body pieces(const Stmt& stmt) {
    const auto* loop = stmt.as<For>();
    const auto* branch = stmt.as<If>();
    if (loop == nullptr && (branch == nullptr || !branch->else_body.empty())) return {stmt};
    const Body& body = *own_bodies(stmt)[0];
    if (binds_names(body) || jumps_out(body) || loads_any(*own_exprs(stmt)[0], stored_buffers(body))) return {stmt};
    Body items;
    {
      Facts::Scope scope(facts_);
      if (loop != nullptr) facts_.enter_loop(loop->axis);
      for (const Stmt& inner : body) append(items, pieces(inner));
    }
    if (items.size() > kMostPieces) return {stmt};
    Body parts;
    auto first = items.begin();
    for (auto cut = first; cut != items.end();) {
      Body before(first, ++cut);
      if (loop != nullptr && cut != items.end()) {
        For rest{loop->axis, {first, items.end()}};
        if (!turns_are_independent(rest, shared_buffers(before, {cut, items.end()}), facts_)) continue;
      }
      *own_bodies(parts.emplace_back(stmt))[0] = std::move(before);
      first = cut;
    }
    return parts.size() > 1 ? parts : Body{stmt};
  }

  Facts facts_;
};

// Takes one turn of the innermost loops that store along their own counters, so that a single loop over those turns
// can stand outside. What surrounds them is then done again for each turn, so it may hold no loop of its own.
class ColumnHoister {
 public:
  ColumnHoister(const Sweep& sweep, Facts& facts) : sweep_(sweep), facts_(facts) {}

  std::optional<Sweep> run() {
    if (contains<While>(sweep_.body) || contains<Evaluate>(sweep_.body)) return std::nullopt;
    Body body = strip(sweep_.body);
    if (!possible_ || !column_.var || !shrink_arrays(body)) return std::nullopt;
    Exprs outside = free_names(nest_loops(sweep_.axes, sweep_.body)).vars;
    if (!is_known(column_.extent, outside) || may_divide_by_zero(column_.extent)) return std::nullopt;
    Facts::Scope scope(facts_);
    for (const Axis& axis : sweep_.axes) facts_.enter_loop(axis);
    if (!turns_are_independent({column_, body}, free_names(body).written, facts_)) return std::nullopt;
    Sweep wider{sweep_.axes, std::move(body)};
    wider.axes.push_back(column_);
    return wider;
  }

 private:
  static bool is_column_loop(const Stmt& stmt) {
    const auto* loop = stmt.as<For>();
    if (loop == nullptr || jumps_out(loop->body)) return false;
    std::vector<Buffer> written = free_names(loop->body).written;
    return !written.empty() && !any_stmt(loop->body, [&](const Stmt& inner) {
      const auto* store = inner.as<Store>();
      return store != nullptr && has(written, store->target->buffer) && !uses(store->target, loop->axis.var);
    });
  }

  Body strip(const Body& body) {
    Body out;
    for (Stmt stmt : body) {
      auto* loop = stmt.as<For>();
      if (const auto* made = stmt.as<Allocate>()) arrays_.push_back(made->buffer);
      if (loop != nullptr && !any_stmt(loop->body, is_column_loop)) {
        if (!column_.var) column_ = make_axis(loop->axis.var->text, loop->axis.extent);
        possible_ &= is_column_loop(stmt) && provably_equal(loop->axis.extent, column_.extent);
        append(changed_in_columns_, free_names(loop->body).written);
        append(out, instantiate(std::move(loop->body), {{loop->axis.var, column_.var}}, {}));
        continue;
      }
      for (Body* inner : own_bodies(stmt)) *inner = strip(*inner);
      out.push_back(std::move(stmt));
    }
    return out;
  }

  // An array that the turns shared, each with an element of its own, becomes that element.
  bool shrink_arrays(Body& body) const {
    for (const Buffer& array : arrays_) {
      if (!has(changed_in_columns_, array)) continue;
      Buffer cell = make_buffer(array->name, array->dtype, {}, Scope::Local);
      bool own = true;
      rewrite(body, [&](const Expr& node) {
        if (node->buffer != array) return node;
        own &= node->operands == Exprs{column_.var};
        return load(cell, {});
      });
      if (!own) return false;
      for_each_stmt(body, [&](Stmt& stmt) {
        if (stmt.as<Allocate>() && stmt.as<Allocate>()->buffer == array) stmt = Allocate{cell};
      });
    }
    return true;
  }

  const Sweep& sweep_;
  Facts& facts_;
  Axis column_;
  std::vector<Buffer> arrays_;
  std::vector<Buffer> changed_in_columns_;
  bool possible_ = true;
};

// Orders the axes as they index the last store, which is usually the result.
void put_contiguous_axis_last(Sweep& sweep) {
  std::vector<Buffer> written = free_names(sweep.body).written;
  Exprs indices;
  for_each_stmt(sweep.body, [&](const Stmt& stmt) {
    const auto* store = stmt.as<Store>();
    if (store != nullptr && has(written, store->target->buffer)) indices = store->target->operands;
  });
  std::ranges::stable_sort(sweep.axes, {}, [&](const Axis& axis) {
    size_t dimension = indices.size();
    while (dimension > 0 && !(indices[dimension - 1]->is_index && uses(indices[dimension - 1], axis.var))) --dimension;
    return dimension;
  });
}

// For each dimension of `buffer`, the axis that indexes it in every access, or null. Empty unless those axes are all of
// the sweep's, and cover their dimensions.
Exprs owned_indices(const Sweep& sweep, const Buffer& buffer) {
  Exprs indices;
  visit(sweep.body, [&](const Expr& node) {
    if (node->buffer != buffer) return;
    if (indices.empty()) indices = node->operands;
    for (size_t i = 0; i < indices.size(); ++i) {
      auto axis = std::ranges::find(sweep.axes, node[i], &Axis::var);
      if (indices[i] != node[i] || axis == sweep.axes.end() || !provably_equal(axis->extent, buffer->shape[i]))
        indices[i] = {};
    }
  });
  auto appears_once = [&](const Axis& axis) { return std::ranges::count(indices, axis.var) == 1; };
  return std::ranges::all_of(sweep.axes, appears_once) ? indices : Exprs();
}

}  // namespace

Expr Fill::value_at(const Exprs& indices) const {
  ExprMap<Expr> point;
  for (size_t i = 0; i < axes.size(); ++i) point[axes[i].var] = indices[i];
  return substitute(store.value, point);
}

std::vector<NestPart> split_nest(const Body& nest) {
  std::vector<Buffer> written = stored_buffers(nest);
  std::vector<Fill> fills;
  auto rest = nest.begin();
  for (; rest != nest.end(); ++rest) {
    std::optional<Fill> fill = as_fill(*rest, written);
    if (!fill || std::ranges::count(fills, fill->buffer(), &Fill::buffer) > 0) break;
    fills.push_back(std::move(*fill));
  }
  std::vector<NestPart> parts;
  if (binds_names(nest)) parts.push_back({{}, {std::exchange(rest, nest.end()), nest.end()}});
  for (; rest != nest.end(); ++rest) {
    for (Stmt& piece : rest->as<For>() ? Distributor().run(*rest->as<For>()) : Body{*rest})
      parts.push_back({{}, {std::move(piece)}});
  }
  for (Fill& fill : fills) {
    auto first = std::ranges::find_if(
        parts, [&](const NestPart& part) { return has(free_names(part.body).buffers, fill.buffer()); });
    if (first != parts.end()) {
      first->fills.push_back(std::move(fill));
    } else {
      parts.push_back({{}, nest_loops(fill.axes, {fill.store})});
    }
  }
  return parts;
}

Sweep parallel_sweep(const For& loop, Facts& facts) {
  Sweep sweep = find_parallel_axes(loop, facts);
  while (loop.kind == LoopKind::Serial) {
    std::optional<Sweep> wider = ColumnHoister(sweep, facts).run();
    if (!wider) break;
    sweep = std::move(*wider);
  }
  put_contiguous_axis_last(sweep);
  return sweep;
}

void absorb_fills(Sweep& sweep, std::vector<Fill>& fills, bool slabs) {
  std::erase_if(fills, [&](const Fill& fill) {
    Exprs indices = sweep.axes.empty() ? Exprs() : owned_indices(sweep, fill.buffer());
    if (indices.empty() || (!slabs && indices.size() > sweep.axes.size())) return false;
    Axes slab;
    for (size_t i = 0; i < indices.size(); ++i) {
      if (static_cast<bool>(indices[i]) != (i < sweep.axes.size())) return false;
      if (!indices[i]) indices[i] = slab.emplace_back(make_axis("i", fill.axes[i].extent)).var;
    }
    sweep.body.insert(sweep.body.begin(),
                      nest_loops(slab, {Store{load(fill.buffer(), indices), fill.value_at(indices)}})[0]);
    return true;
  });
}

bool picks_gathered_row(const Body& body, const Expr& var) {
  bool found = false;
  visit(body, [&](const Expr& node) {
    if (!node.is(Op::Load) || node->operands.size() < 2) return;
    const Expr& last = node->operands.back();
    found |= !last->is_index && !uses(last, var) && has(node->operands, var);
  });
  return found;
}

Sweep with_typical_lengths(Sweep sweep, const Exprs& known) {
  inline_bindings(sweep.body);
  for_each_stmt(sweep.body, [&](Stmt& stmt) {
    auto* loop = stmt.as<For>();
    if (loop == nullptr || !loop->axis.extent->loads) return;
    Expr entries;
    visit(loop->body, [&](const Expr& node) {
      for (size_t i = 0; node.is(Op::Load) && i < node->operands.size(); ++i) {
        if (!entries && uses(node[i], loop->axis.var)) entries = node->buffer->shape[i];
      }
    });
    if (!entries) return;
    Expr segments = 1;
    for (const Axis& axis : sweep.axes)
      segments = uses(loop->axis.extent, axis.var) ? segments * axis.extent : segments;
    Expr typical = simplify(with_safe_divisors(ceil_div(entries, maximum(segments, 1))));
    if (is_known(typical, known)) loop->axis.extent = typical;
  });
  return sweep;
}

Expr power_of_two_below(const Expr& size, int64_t least, int64_t most) {
  Expr power = least;
  for (int64_t next = 2 * least; next <= most; next *= 2) power = select(next <= size, next, power);
  return power;
}

bool binds_names(const Body& body) {
  return std::ranges::any_of(body, [](const Stmt& stmt) { return stmt.as<Let>() || stmt.as<Allocate>(); });
}

}  // namespace weft::passes
