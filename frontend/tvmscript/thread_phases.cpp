#include "frontend/tvmscript/thread_phases.h"

#include <algorithm>

namespace weft::tvmscript {

using namespace ir;

namespace {

bool mentions(const Body& body, const Expr& var) {
  bool found = false;
  visit(body, [&](const Expr& node) { found |= node == var; });
  return found;
}

// Whether a shared buffer is written in `body` and also touched at another index, and so perhaps by another thread.
bool exchanges_through_shared(const Body& body) {
  std::vector<Buffer> written = free_names(body).written;
  std::unordered_map<Buffer, Expr> first_access;
  bool differs = false;
  visit(body, [&](const Expr& node) {
    if (!node.is(Op::Load) || node->buffer->scope != Scope::Shared || !has(written, node->buffer)) return;
    differs |= first_access.try_emplace(node->buffer, node).first->second != node;
  });
  return differs;
}

class PhaseSplitter {
 public:
  explicit PhaseSplitter(const ThreadTags& tags) : tags_(tags) {}

  Body run(Body body) {
    for_each_stmt(body, [&](const Stmt& stmt) {
      if (const auto* made = stmt.as<Allocate>(); made != nullptr && made->buffer->scope == Scope::Local)
        locals_.push_back(made->buffer);
    });
    whole_ = body;
    Body out = outside_threads(std::move(body));
    for_each_stmt(out, [&](Stmt& stmt) {
      auto* made = stmt.as<Allocate>();
      if (made != nullptr && widened_.contains(made->buffer)) made->buffer = widened_[made->buffer];
    });
    return out;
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

  static int64_t count_accesses(const Body& body, const Buffer& buffer) {
    int64_t count = 0;
    visit(body, [&](const Expr& node) { count += node->buffer == buffer ? 1 : 0; });
    return count;
  }

  // A local buffer from outside the loop is each thread's own, even where its indices do not say so.
  void separate_outer_locals(For& loop) {
    std::vector<Buffer> used = free_names(loop.body).written;
    for (const Buffer& declared : locals_) {
      Buffer buffer = widened_.contains(declared) ? widened_[declared] : declared;
      if (!has(used, buffer) || count_accesses(loop.body, buffer) != count_accesses(whole_, declared)) continue;
      bool by_thread = false;
      visit(loop.body, [&](const Expr& node) { by_thread |= node->buffer == buffer && uses(node, loop.axis.var); });
      if (!by_thread)
        widen_accesses(loop.body, buffer, widened_[declared] = with_axes(buffer, {loop.axis}), {loop.axis});
    }
  }

  Body split_threads(For loop) {
    separate_outer_locals(loop);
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
      if (is_uniform(taken))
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

  Body split(Body body, const Expr& active) {
    Body out;
    Body pending;
    auto flush = [&] {
      if (!pending.empty()) append(out, phase(std::exchange(pending, {}), active, threads_));
    };
    for (size_t i = 0; i < body.size(); ++i) {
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
  Body whole_;
  std::vector<Buffer> locals_;
  BufferMap widened_;
  /// The loops being cut, outermost first.
  Axes threads_;
};

}  // namespace

Body split_into_phases(Body body, const ThreadTags& tags) { return PhaseSplitter(tags).run(std::move(body)); }

}  // namespace weft::tvmscript
