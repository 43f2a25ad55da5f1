#include "frontend/tvmscript/thread_phases.h"

#include <algorithm>
#include <set>

namespace weft::tvmscript {

using namespace ir;

namespace {

bool mentions(const Body& body, const Expr& var) {
  bool found = false;
  visit(body, [&](const Expr& node) { found |= node == var; });
  return found;
}

// `if c: continue`, and then the rest, is `if not c:` the rest.
void replace_continues(Body& body) {
  for (auto stmt = body.begin(); stmt != body.end(); ++stmt) {
    auto* branch = stmt->as<If>();
    if (branch == nullptr || branch->then_body.empty() || !branch->then_body.back().as<Continue>()) continue;
    branch->then_body.pop_back();
    branch->else_body.insert(branch->else_body.end(), stmt + 1, body.end());
    replace_continues(branch->else_body);
    body.erase(stmt + 1, body.end());
    return;
  }
}

class PhaseSplitter {
 public:
  PhaseSplitter(const ThreadTags& tags, const Exprs& reducing) : tags_(tags), reducing_(reducing) {}

  Body run(Body body) {
    separate_locals(body);
    return outside_threads(std::move(body));
  }

 private:
  // Empty unless `stmt` is a loop over a block's threads.
  std::string thread_tag(const Stmt& stmt) const {
    auto found = stmt.as<For>() ? tags_.find(stmt.as<For>()->axis.var) : tags_.end();
    return found != tags_.end() && !is_block_tag(found->second) ? found->second : "";
  }

  const Axis* open_thread(const std::string& tag) const {
    auto found = std::ranges::find_if(threads_, [&](const Axis& thread) { return tags_.at(thread.var) == tag; });
    return found != threads_.end() ? &*found : nullptr;
  }

  bool must_synchronise(const Body& body, std::vector<std::string> open = {}) const {
    return std::ranges::any_of(body, [&](const Stmt& stmt) {
      std::string tag = thread_tag(stmt);
      if (stmt.as<Barrier>() || (!tag.empty() && (has(open, tag) || open_thread(tag) != nullptr))) return true;
      std::vector<std::string> inside = open;
      inside.push_back(tag);
      return std::ranges::any_of(own_bodies(stmt), [&](const Body* inner) { return must_synchronise(*inner, inside); });
    });
  }

  // Whether one thread may read or overwrite what another has put in shared memory.
  bool exchanges_through_shared(const Body& body) const {
    struct History {
      Expr first;
      bool varies = false;
      bool written = false;
      bool read_last = false;
    };
    std::unordered_map<Buffer, History> histories;
    for_each_stmt(body, [&](const Stmt& stmt) {
      for (const Expr* expr : own_exprs(stmt)) {
        visit(*expr, [&](const Expr& node) {
          if (!node.is(Op::Load) || node->buffer->scope != Scope::Shared) return;
          History& history = histories.try_emplace(node->buffer, History{node}).first->second;
          history.varies |= history.first != node;
          history.read_last = !stmt.as<Store>() || expr != &stmt.as<Store>()->target || node.get() != expr->get();
          history.written |= !history.read_last;
        });
      }
    });
    // One element for all, only ever updated, is a reduction: its threads take turns.
    return std::ranges::any_of(histories, [&](const auto& entry) {
      const History& history = entry.second;
      return history.written && (history.varies || (history.read_last && !differs_by_every_thread(history.first)));
    });
  }

  bool differs_by_every_thread(const Expr& access) const {
    bool by_some =
        any_node(access, [&](const Expr& node) { return tags_.contains(node) && !is_block_tag(tags_.at(node)); });
    return by_some && std::ranges::all_of(threads_, [&](const Axis& thread) { return uses(access, thread.var); });
  }

  bool has_phases(const Stmt& stmt) const {
    bool several_steps = any_stmt({stmt}, [](const Stmt& inner) {
      return std::ranges::any_of(own_bodies(inner), [](const Body* body) { return body->size() > 1; });
    });
    return must_synchronise({stmt}) || (several_steps && exchanges_through_shared({stmt}));
  }

  Body outside_threads(Body body) {
    Body out;
    for (Stmt& stmt : body) {
      if (!thread_tag(stmt).empty() && has_phases(stmt)) {
        append(out, split_threads(std::move(*stmt.as<For>())));
      } else if (!stmt.as<Barrier>()) {
        for (Body* inner : own_bodies(stmt)) *inner = outside_threads(std::move(*inner));
        out.push_back(std::move(stmt));
      }
    }
    return out;
  }

  static void widen_accesses(Body& body, const Buffer& narrow, const Buffer& wide, const Axes& threads) {
    rewrite(body, [&](const Expr& node) {
      if (node->buffer != narrow) return node;
      Exprs indices = vars_of(threads);
      append(indices, node->operands);
      return load(wide, indices, node->location);
    });
  }

  static Buffer with_axes(const Buffer& buffer, const Axes& threads) {
    Exprs shape = extents_of(threads);
    append(shape, buffer->shape);
    return make_buffer(buffer->name, buffer->dtype, shape, buffer->scope);
  }

  // The outermost loops bound to `tag` that touch `buffer`. False if something else in `body` touches it too.
  bool find_users(Body& body, const Buffer& buffer, const std::string& tag, std::vector<For*>& users) const {
    return std::ranges::all_of(body, [&](Stmt& stmt) {
      if (stmt.as<Allocate>() || !has(free_names({stmt}).buffers, buffer)) return true;
      if (thread_tag(stmt) == tag) {
        users.push_back(stmt.as<For>());
        return true;
      }
      auto touches = [&](const Expr* expr) {
        return any_node(*expr, [&](const Expr& node) { return node->buffer == buffer; });
      };
      return std::ranges::none_of(own_exprs(stmt), touches) &&
             std::ranges::all_of(own_bodies(stmt), [&](Body* inner) { return find_users(*inner, buffer, tag, users); });
    });
  }

  // A local buffer from outside the loops over threads is each thread's own, even where its indices do not say so.
  void separate_locals(Body& body) const {
    std::set<std::string> tags;
    for (const auto& [var, tag] : tags_) {
      if (!is_block_tag(tag)) tags.insert(tag);
    }
    for (Stmt& stmt : body) {
      for (Body* inner : own_bodies(stmt)) separate_locals(*inner);
      auto* made = stmt.as<Allocate>();
      for (const std::string& tag :
           made != nullptr && made->buffer->scope == Scope::Local ? tags : std::set<std::string>()) {
        std::vector<For*> users;
        if (!find_users(body, made->buffer, tag, users)) continue;
        bool is_shared = false;
        Expr extent = 0;
        for (const For* loop : users) {
          extent = maximum(extent, loop->axis.extent);
          visit(loop->body,
                [&](const Expr& node) { is_shared |= node->buffer == made->buffer && !uses(node, loop->axis.var); });
        }
        // A reduction across the threads leaves the same total in each.
        bool holds_total = std::ranges::any_of(users, [&](const For* loop) {
          return any_stmt({*loop}, [&](const Stmt& inner) {
            return thread_tag(inner) == tag && has(reducing_, inner.as<For>()->axis.var) &&
                   has(free_names({inner}).written, made->buffer);
          });
        });
        if (!is_shared || holds_total || !extent.is(Op::Const)) continue;
        Buffer wide = with_axes(made->buffer, {{{}, extent}});
        for (For* loop : users) widen_accesses(loop->body, made->buffer, wide, {loop->axis});
        made->buffer = wide;
      }
    }
  }

  Body split_threads(For loop) {
    replace_continues(loop.body);
    if (jumps_out(loop.body))
      fail("a loop over threads that share memory may 'continue' only straight from an 'if', and never 'break'");
    threads_.push_back(loop.axis);
    Body out = split(std::move(loop.body), boolean(true));
    threads_.pop_back();
    return out;
  }

  // `body` for each thread for which `active` holds.
  Body phase(Body body, const Expr& active, const Axes& threads) const {
    return nest_loops(threads, active.is(1) ? std::move(body) : Body{If{active, std::move(body), {}}});
  }

  // A value that each thread keeps for later phases.
  Expr keep(const Expr& value, const std::string& name, const Expr& active, Body& out) const {
    if (!value->loads && !value->checks && active.is(1)) return value;
    Buffer kept = make_buffer(name, value->dtype, extents_of(threads_), Scope::Local);
    out.emplace_back(Allocate{kept});
    Expr cell = load(kept, vars_of(threads_));
    append(out, phase({Store{cell, if_then_else(active, value, integer(value->dtype, 0))}}, boolean(true), threads_));
    return cell;
  }

  // What holds a barrier runs alike in every thread, so the first thread speaks for all.
  Expr for_first_thread(const Expr& expr) const {
    ExprMap<Expr> first;
    for (const Axis& thread : threads_) first[thread.var] = 0;
    return substitute(expr, first);
  }

  bool is_uniform(const Expr& expr) const { return for_first_thread(expr) == expr; }

  // The threads share the work of a loop that binds them again, so it runs once and not once for each.
  Body split_rebinding(Stmt stmt, const Expr& active) {
    Body body = {std::move(stmt)};
    for_each_stmt(body, [&](Stmt& inner) {
      const Axis* outer = thread_tag(inner).empty() ? nullptr : open_thread(thread_tag(inner));
      if (outer == nullptr || !(mentions(inner.as<For>()->body, outer->var) || uses(active, outer->var))) return;
      For loop = std::move(*inner.as<For>());
      substitute(loop.body, {{loop.axis.var, outer->var}});
      inner = If{outer->var < loop.axis.extent, std::move(loop.body), {}};
    });
    Axes needed;
    std::ranges::copy_if(threads_, std::back_inserter(needed),
                         [&](const Axis& thread) { return mentions(body, thread.var) || uses(active, thread.var); });
    std::swap(needed, threads_);
    Body out = threads_.empty() ? phase(outside_threads(std::move(body)), active, {}) : split(std::move(body), active);
    std::swap(needed, threads_);
    return out;
  }

  // Empty if the statement has to stay whole inside one phase.
  std::optional<Body> split_compound(Stmt stmt, const Expr& active) {
    std::string tag = thread_tag(stmt);
    bool synchronises = must_synchronise({stmt});
    if (!tag.empty()) {
      if (open_thread(tag) != nullptr) return split_rebinding(std::move(stmt), active);
      For& loop = *stmt.as<For>();
      if (!active.is(1)) loop.body = {If{active, std::move(loop.body), {}}};
      return split_threads(std::move(loop));
    }
    if (auto* branch = stmt.as<If>()) {
      Body out;
      Expr taken = keep(branch->condition, "taken", active, out);
      if (is_uniform(taken) && !taken->loads)
        return Body{
            If{taken, split(std::move(branch->then_body), active), split(std::move(branch->else_body), active)}};
      append(out, split(std::move(branch->then_body), active & taken));
      append(out, split(std::move(branch->else_body), active & ~taken));
      return out;
    }
    Expr& control = *own_exprs(stmt)[0];
    Body& inner = *own_bodies(stmt)[0];
    if (jumps_out(inner) || (control->is_index && !is_uniform(control))) {
      if (synchronises) fail("the threads of a block must take the same turns of a loop that holds a barrier");
      return std::nullopt;
    }
    if (!synchronises && !is_uniform(control)) return std::nullopt;
    control = for_first_thread(control);
    inner = split(std::move(inner), active);
    return Body{std::move(stmt)};
  }

  // How many statements from `first` are bindings and then the stores that alone use them, as one update; or 0.
  size_t update_length(const Body& body, size_t first) const {
    auto stores = std::find_if(body.begin() + static_cast<ptrdiff_t>(first), body.end(),
                               [](const Stmt& stmt) { return !stmt.as<Let>(); });
    auto needs_bindings = [&](const Stmt& user) {
      return std::any_of(body.begin() + static_cast<ptrdiff_t>(first), stores,
                         [&](const Stmt& let) { return mentions({user}, let.as<Let>()->var); });
    };
    auto end =
        std::find_if(stores, body.end(), [&](const Stmt& stmt) { return !stmt.as<Store>() || !needs_bindings(stmt); });
    Body update(body.begin() + static_cast<ptrdiff_t>(first), end);
    return end == stores || std::any_of(end, body.end(), needs_bindings) || exchanges_through_shared(update)
               ? 0
               : update.size();
  }

  Body split(Body body, const Expr& active) {
    Body out;
    Body pending;
    auto flush = [&] {
      if (!pending.empty()) append(out, phase(std::exchange(pending, {}), active, threads_));
    };
    for (size_t i = 0; i < body.size(); ++i) {
      if (size_t length = body[i].as<Let>() ? update_length(body, i) : 0) {
        auto first = body.begin() + static_cast<ptrdiff_t>(i);
        Stmt update = If{boolean(true), Body(first, first + static_cast<ptrdiff_t>(length)), {}};
        body[i += length - 1] = std::move(update);
      }
      Stmt stmt = std::exchange(body[i], Barrier{});
      if (const auto* let = stmt.as<Let>()) {
        flush();
        substitute(body, {{let->var, keep(let->value, let->var->text, active, out)}});
      } else if (const auto* made = stmt.as<Allocate>()) {
        Buffer buffer = made->buffer->scope == Scope::Shared ? made->buffer : with_axes(made->buffer, threads_);
        if (buffer != made->buffer) widen_accesses(body, made->buffer, buffer, threads_);
        out.emplace_back(Allocate{buffer});
      } else if (stmt.as<Barrier>()) {
        flush();
      } else if (std::optional<Body> phases = has_phases(stmt) ? split_compound(stmt, active) : std::nullopt) {
        flush();
        append(out, std::move(*phases));
      } else {
        Body together = pending;
        together.push_back(stmt);
        if (exchanges_through_shared(together)) flush();
        pending.push_back(std::move(stmt));
      }
    }
    flush();
    return out;
  }

  const ThreadTags& tags_;
  const Exprs& reducing_;
  /// The loops being cut, outermost first.
  Axes threads_;
};

}  // namespace

Body split_into_phases(Body body, const ThreadTags& tags, const Exprs& reducing) {
  return PhaseSplitter(tags, reducing).run(std::move(body));
}

}  // namespace weft::tvmscript
