#include "passes/schedule/serial_loops.h"

#include <algorithm>
#include <bit>
#include <unordered_set>

#include "ir/simplify.h"
#include "passes/schedule/updates.h"

namespace weft::passes {

using namespace ir;

namespace {

// Replaces each loop, the inner ones first.
void rewrite_loops(Body& body, const std::function<Body(For&)>& rule) {
  Body out;
  for (Stmt& stmt : body) {
    for (Body* inner : own_bodies(stmt)) rewrite_loops(*inner, rule);
    append(out, stmt.as<For>() ? rule(*stmt.as<For>()) : Body{std::move(stmt)});
  }
  body = std::move(out);
}

// Visits what is evaluated whenever `expr` is, operands first.
void visit_certain(const Expr& expr, std::unordered_set<const ExprNode*>& seen,
                   const std::function<void(const Expr&)>& visitor) {
  if (!seen.insert(expr.get()).second) return;
  for (size_t i = 0; i < (expr.is(Op::IfThenElse) ? 1 : expr->operands.size()); ++i)
    visit_certain(expr[i], seen, visitor);
  visitor(expr);
}

// The same for the statements at the top of `body`, leaving out whatever depends on its bindings or stores.
void visit_certain(const Body& body, const std::function<void(const Expr&)>& visitor) {
  std::vector<Buffer> changing = stored_buffers(body);
  Exprs bound;
  std::unordered_set<const ExprNode*> seen;
  auto is_local = [&](const Expr& node) { return node.is(Op::Var) ? has(bound, node) : has(changing, node->buffer); };
  for (const Stmt& stmt : body) {
    for (const Expr* expr : own_exprs(stmt)) {
      visit_certain(*expr, seen, [&](const Expr& node) {
        if ((node.is(Op::Load) || node.is(Op::Check)) && !any_node(node, is_local)) visitor(node);
      });
    }
    if (const auto* let = stmt.as<Let>()) bound.push_back(let->var);
  }
}

void replace(Body& body, const ExprMap<Expr>& values) {
  rewrite(body, [&](const Expr& node) {
    auto found = values.find(node);
    return found != values.end() ? found->second : node;
  });
}

// Whether `node` asks no more than that its value lies from 0 to below its second detail.
bool is_range_check(const Expr& node) {
  if (!node.is(Op::Check) || node[1]->dtype != DType::Int64) return false;
  Expr above = 0 <= node[1];
  Expr below = node[1] < node[3];
  return node[0] == (above & below) || node[0] == above || node[0] == below;
}

// The element of `buffer` that `body` touches, if there is just one.
Expr only_element(const Body& body, const Buffer& buffer) {
  Exprs accesses;
  visit(body, [&](const Expr& node) {
    if (node->buffer == buffer) add_once(accesses, node);
  });
  return accesses.size() == 1 ? accesses[0] : Expr();
}

bool is_straight_line(const Body& body) {
  return std::ranges::all_of(body, [](const Stmt& stmt) { return stmt.as<Let>() || stmt.as<Store>(); });
}

Body carry_through(For& loop) {
  if (!is_straight_line(loop.body) || !loop.axis.extent->is_index) return {loop};
  Body out;
  Exprs outside = free_names(loop.body).vars;
  for (const Buffer& buffer : free_names(loop.body).written) {
    auto writes = [&](const Stmt& stmt) { return stmt.as<Store>() && stmt.as<Store>()->target->buffer == buffer; };
    auto position = std::ranges::find_if(loop.body, writes);
    Expr target = position->as<Store>()->target;
    auto is_plain = [&](const Expr& index) {
      return index->is_index &&
             !any_node(index, [&](const Expr& node) { return node.is(Op::Var) && !has(outside, node); });
    };
    if (std::ranges::count_if(loop.body, writes) > 1 || !uses(target, loop.axis.var) ||
        !std::ranges::all_of(target->operands, is_plain))
      continue;
    Exprs previous = substitute(target->operands, {{loop.axis.var, loop.axis.var - 1}});
    Expr read;
    std::unordered_set<const ExprNode*> seen;
    visit_certain(position->as<Store>()->value, seen, [&](const Expr& node) {
      if (node->buffer == buffer && !node->checks && provably_equal(node->operands, previous)) read = node;
    });
    if (!read) continue;
    Expr first = substitute(with_operands(target, previous), {{loop.axis.var, 0}});
    Expr cell = add_cell(out, buffer->name, if_then_else(0 < loop.axis.extent, first, integer(buffer->dtype, 0)));
    Expr value = rewrite(position->as<Store>()->value, [&](const Expr& node) { return node == read ? cell : node; });
    *position = Store{target, cell};
    loop.body.insert(position, Store{cell, value});
  }
  out.emplace_back(std::move(loop));
  return out;
}

class Jammer {
 public:
  Jammer(const Expr& var, int copies) : values_(copies), buffers_(copies) {
    for (int i = 0; i < copies; ++i) values_[i][var] = var + i;
  }

  Body run(const Body& body) {
    Body out;
    for (const Stmt& stmt : body) {
      if (const auto* let = stmt.as<Let>()) {
        bind(*let, out);
      } else if (const auto* store = stmt.as<Store>()) {
        // With all the loads ahead of all the stores, no load waits to learn that a store was to another row.
        Exprs values;
        for (size_t i = 0; i < values_.size(); ++i) values.push_back(add_binding(out, "value", copy(store->value, i)));
        for (size_t i = 0; i < values_.size(); ++i) out.emplace_back(Store{copy(store->target, i), values[i]});
      } else if (const auto* made = stmt.as<Allocate>()) {
        for (size_t i = 0; i < values_.size(); ++i) {
          out.push_back(instantiate({stmt}, values_[i], {})[0]);
          buffers_[i][made->buffer] = out.back().as<Allocate>()->buffer;
        }
      } else if (is_shared(stmt)) {
        for (Body* inner : own_bodies(out.emplace_back(stmt))) *inner = run(*inner);
      } else {
        for (size_t i = 0; i < values_.size(); ++i) append(out, instantiate({stmt}, values_[i], buffers_[i]));
      }
    }
    return out;
  }

 private:
  Expr copy(const Expr& expr, size_t i) const { return replace_buffers(substitute(expr, values_[i]), buffers_[i]); }
  bool is_uniform(const Expr& expr) const { return copy(expr, 1) == expr; }

  bool is_shared(const Stmt& stmt) const {
    if (stmt.as<While>() || own_exprs(stmt).empty()) return false;
    return is_uniform(*own_exprs(stmt)[0]) && !(stmt.as<For>() && jumps_out(stmt.as<For>()->body));
  }

  void bind(const Let& let, Body& out) {
    if (is_uniform(let.value)) return out.push_back(let);
    for (size_t i = 0; i < values_.size(); ++i)
      out.emplace_back(Let{values_[i][let.var] = fresh_var(let.var), copy(let.value, i)});
  }

  std::vector<ExprMap<Expr>> values_;
  std::vector<BufferMap> buffers_;
};

}  // namespace

Expr add_cell(Body& body, std::string name, const Expr& initial) {
  Expr cell = load(make_buffer(std::move(name), initial->dtype, {}, Scope::Local), {});
  append(body, {Allocate{cell->buffer}, Store{cell, initial}});
  return cell;
}

Expr add_binding(Body& body, std::string name, const Expr& value) {
  if (value.is(Op::Const) || value.is(Op::Var)) return value;
  Expr var = data_var(std::move(name), value->dtype, value->lanes);
  body.emplace_back(Let{var, value});
  return var;
}

void keep_elements_local(Sweep& sweep, Facts& facts) {
  if (!contains<For>(sweep.body)) return;
  Facts::Scope scope(facts);
  for (const Axis& axis : sweep.axes) facts.enter_loop(axis);
  for (const Buffer& buffer : free_names(sweep.body).written) {
    Expr element = only_element(sweep.body, buffer);
    bool own =
        element && std::ranges::all_of(sweep.axes, [&](const Axis& axis) { return has(element->operands, axis.var); });
    for (size_t i = 0; own && i < element->operands.size(); ++i) {
      own = (element[i].is(Op::Const) || has(vars_of(facts.loops()), element[i])) &&
            facts.proves((0 <= element[i]) & (element[i] < buffer->shape[i]));
    }
    if (!own) continue;
    Body body;
    Expr cell = add_cell(body, buffer->name, element);
    replace(sweep.body, {{element, cell}});
    append(body, std::move(sweep.body));
    body.emplace_back(Store{element, cell});
    sweep.body = std::move(body);
  }
}

void carry_values(Body& body) { rewrite_loops(body, carry_through); }

void drop_counter_casts(For& loop) {
  std::vector<Buffer> changing = stored_buffers(loop.body);
  if (loads_any(loop.axis.extent, changing)) return;
  rewrite(loop.body, [&](const Expr& node) {
    if (!node.is(Op::Cast) || node->dtype != DType::Int64 || !node[0].is(Op::Cast) || !is_integer(node[0]->dtype) ||
        !uses(node, loop.axis.var) || node[0][0]->dtype != DType::Int64)
      return node;
    const Expr& wide = node[0][0];
    auto fits_at = [&](const Expr& turn) {
      Expr value = Polynomial::of(substitute(wide, {{loop.axis.var, turn}})).expr();
      return Facts().range(value).within(Interval::of(node[0]->dtype));
    };
    bool fits = Polynomial::of(wide).slope(loop.axis.var) == Polynomial(1) && !loads_any(wide, changing) &&
                fits_at(0) && (fits_at(loop.axis.extent) || fits_at(loop.axis.extent - 1));
    return fits ? wide : node;
  });
}

Body take_checks(For& loop) {
  drop_counter_casts(loop);
  const auto& [var, extent] = loop.axis;
  if (jumps_out(loop.body) || loads_any(extent, stored_buffers(loop.body))) return {};
  Body ends;
  ExprMap<Expr> unchecked;
  visit_certain(loop.body, [&](const Expr& node) {
    if (!is_range_check(node) || uses(node[3], var) || unchecked.contains(node)) return;
    if (!uses(node[1], var) || Polynomial::of(node[1]).slope(var) != Polynomial(1)) return;
    // The second turn checked is the first that could run past the end.
    Expr room = node[3] - substitute(node[1], {{var, 0}});
    for (const Expr& turn : {Expr(0), minimum(extent - 1, room)})
      ends.emplace_back(Evaluate{substitute(node, {{var, turn}})});
    unchecked[node] = node[1];
  });
  if (ends.empty()) return {};
  replace(loop.body, unchecked);
  return {If{0 < extent, std::move(ends), {}}};
}

void check_before_loops(Body& body) {
  rewrite_loops(body, [](For& loop) {
    Body out = take_checks(loop);
    out.emplace_back(std::move(loop));
    return out;
  });
}

Body with_loads_first(Body body) {
  Body out;
  for (;;) {
    // One round for each level of indirection. A load that waits for another is left to the next.
    Exprs ready;
    visit_certain(body, [&](const Expr& node) {
      bool waits = std::ranges::any_of(node->operands, [](const Expr& index) { return index->loads; });
      if (node.is(Op::Load) && node->buffer->scope == Scope::Global && !waits) add_once(ready, node);
    });
    if (ready.empty()) break;
    ExprMap<Expr> loaded;
    for (const Expr& access : ready) loaded[access] = add_binding(out, access->buffer->name, access);
    replace(body, loaded);
  }
  append(out, std::move(body));
  return out;
}

Body in_batches(const For& loop, int turns) {
  Body out;
  Expr count = named(out, "turns", simplify(maximum(loop.axis.extent, 0)));
  Axis batch = make_axis("batch", floor_div(count, turns));
  Body all;
  for (int i = 0; i < turns; ++i) append(all, instantiate(loop.body, {{loop.axis.var, batch.var * turns + i}}, {}));
  out.emplace_back(For{batch, with_loads_first(std::move(all))});
  Axis rest = make_axis(loop.axis.var->text, floor_mod(count, turns));
  out.emplace_back(
      For{rest, with_loads_first(instantiate(loop.body, {{loop.axis.var, batch.extent * turns + rest.var}}, {}))});
  return out;
}

void batch_innermost_loops(Body& body, int most_turns, int64_t most_nodes) {
  rewrite_loops(body, [&](For& loop) {
    if (!is_straight_line(loop.body)) return Body{loop};
    bool loads_ahead = false;
    visit_certain(loop.body, [&](const Expr& node) { loads_ahead |= node.is(Op::Load) && uses(node, loop.axis.var); });
    int64_t turns = std::min({int64_t{most_turns}, most_nodes / std::max<int64_t>(count_nodes(loop.body), 1),
                              loop.axis.extent.as_int().value_or(INT64_MAX)});
    return loads_ahead && turns > 1 ? in_batches(loop, static_cast<int>(std::bit_floor(static_cast<uint64_t>(turns))))
                                    : Body{loop};
  });
}

int64_t count_nodes(const Body& body) {
  std::unordered_set<Expr, ExprHash> distinct;
  visit(body, [&](const Expr& node) { distinct.insert(node); });
  return std::ssize(distinct);
}

Body jam(const Body& body, const Expr& var, int copies) { return Jammer(var, copies).run(body); }

}  // namespace weft::passes
