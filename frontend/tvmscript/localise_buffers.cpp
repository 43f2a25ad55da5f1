#include <algorithm>

#include "frontend/tvmscript/thread_phases.h"
#include "ir/simplify.h"

namespace weft::tvmscript {

using namespace ir;

namespace {

// The part of one axis that a body touches.
struct Window {
  Polynomial start;
  int64_t width = 0;
};
using Windows = std::vector<std::optional<Window>>;

bool touches(const Stmt& stmt, const Buffer& buffer) { return has(free_names({stmt}).buffers, buffer); }

class Localiser {
 public:
  explicit Localiser(const ThreadTags& tags) : tags_(tags) {}

  void run(Body& body) {
    for (Stmt& stmt : body) {
      Facts::Scope scope(facts_);
      if (const auto* loop = stmt.as<For>()) facts_.enter_loop(loop->axis);
      for (Body* inner : own_bodies(stmt)) run(*inner);
    }
    for (size_t i = body.size(); i-- > 0;) {
      const auto* made = body[i].as<Allocate>();
      Buffer buffer = made != nullptr && made->buffer->scope != Scope::Global ? made->buffer : nullptr;
      if (buffer && sink(buffer, body)) body.erase(body.begin() + static_cast<ptrdiff_t>(i));
    }
  }

 private:
  // For each axis of `buffer`, in terms of what is fixed outside `body`. Empty where the width is not constant.
  Windows windows_of(const Buffer& buffer, Body& body) {
    size_t depth = facts_.loops().size();
    Windows windows(buffer->shape.size(), Window{});
    for_each_stmt(body, facts_, [&](Stmt& stmt) {
      for (const Expr* expr : own_exprs(stmt)) {
        visit(*expr, [&](const Expr& node) {
          for (size_t axis = 0; node->buffer == buffer && axis < windows.size(); ++axis)
            include(windows[axis], node[axis], depth);
        });
      }
    });
    return windows;
  }

  void include(std::optional<Window>& window, const Expr& index, size_t depth) {
    // The conditions around an access are left out, since they would tie a window to its place.
    Facts loops(facts_.loops());
    Polynomial value = loops.exact(simplify(index, loops));
    std::optional<Polynomial> low = index->is_index ? loops.bound(value, false, depth) : std::nullopt;
    std::optional<Polynomial> high = low ? loops.bound(value, true, depth) : std::nullopt;
    if (window && high && window->width == 0) window->start = *low;
    std::optional<int64_t> first = window && high ? (*low - window->start).as_int() : std::nullopt;
    std::optional<int64_t> last = first ? (*high - window->start).as_int() : std::nullopt;
    if (!last) return window.reset();
    int64_t shift = std::min<int64_t>(*first, 0);
    window = {window->start + shift, std::max(window->width, *last + 1) - shift};
  }

  // The loop that holds every use of `buffer` in `body`, if there is one.
  static For* sole_user(const Buffer& buffer, Body& body) {
    auto uses_it = [&](const Stmt& stmt) { return touches(stmt, buffer); };
    return std::ranges::count_if(body, uses_it) == 1 ? std::ranges::find_if(body, uses_it)->as<For>() : nullptr;
  }

  bool is_block_loop(const For& loop) const {
    return tags_.contains(loop.axis.var) && is_block_tag(tags_.at(loop.axis.var));
  }

  bool sink(const Buffer& buffer, Body& body) {
    For* loop = sole_user(buffer, body);
    if (loop == nullptr) return false;
    Facts::Scope scope(facts_);
    facts_.enter_loop(loop->axis);
    Windows windows = windows_of(buffer, loop->body);
    bool turns_are_apart =
        loop->axis.extent.is(1) || std::ranges::any_of(windows, [&](const std::optional<Window>& window) {
          std::optional<Polynomial> step = window ? window->start.slope(loop->axis.var) : std::nullopt;
          return step && std::abs(step->as_int().value_or(0)) >= window->width;
        });
    // No block sees another's shared or local memory.
    if (!turns_are_apart && !is_block_loop(*loop)) return false;
    if (sink(buffer, loop->body)) return true;

    BufferNode compact = *buffer;
    for (size_t axis = 0; axis < windows.size(); ++axis) {
      if (windows[axis] && windows[axis]->width >= buffer->shape[axis].as_int().value_or(INT64_MAX))
        windows[axis].reset();
      if (windows[axis]) compact.shape[axis] = windows[axis]->width;
    }
    Buffer smaller = make_buffer(std::move(compact));
    rewrite(loop->body, [&](const Expr& node) {
      if (node->buffer != buffer) return node;
      Exprs indices = node->operands;
      for (size_t axis = 0; axis < windows.size(); ++axis) {
        if (windows[axis]) indices[axis] = indices[axis] - windows[axis]->start.expr();
      }
      return load(smaller, indices, node->location);
    });
    loop->body.insert(loop->body.begin(), Allocate{smaller});
    return true;
  }

  const ThreadTags& tags_;
  Facts facts_;
};

}  // namespace

void localise_buffers(Body& body, const ThreadTags& tags) { Localiser(tags).run(body); }

}  // namespace weft::tvmscript
