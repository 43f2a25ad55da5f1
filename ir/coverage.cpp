// Follows the statements in order, keeping boxes of elements that have certainly been written.
#include "ir/coverage.h"

#include <algorithm>

#include "ir/dependence.h"
#include "ir/speculation.h"

namespace weft::ir {
namespace {

// Merging takes quadratic time.
constexpr size_t kMostBoxes = 12;

// The end is excluded, and may lie before the beginning.
struct Span {
  Expr begin;
  Expr end;
};
using Box = std::vector<Span>;
using Boxes = std::vector<Box>;

bool is_plain(const Expr& index) { return index->is_index && !may_wrap(index) && !may_divide_by_zero(index); }

// What `box` covers as `axis` runs, if it moves by one element along one dimension.
std::optional<Box> swept(Box box, const Axis& axis) {
  int moving = 0;
  for (Span& span : box) {
    if (!uses(span.begin, axis.var) && !uses(span.end, axis.var)) continue;
    std::optional<Polynomial> slope = Polynomial::of(span.begin).slope(axis.var);
    if (!slope || !(*slope * *slope == 1) || !(Polynomial::of(span.end - span.begin) == 1)) return std::nullopt;
    Expr first = substitute(span.begin, {{axis.var, 0}});
    span = *slope == 1 ? Span{first, first + axis.extent} : Span{first + 1 - axis.extent, first + 1};
    ++moving;
  }
  return moving == 1 ? std::optional(box) : std::nullopt;
}

class Coverage {
 public:
  explicit Coverage(Buffer buffer) : buffer_(std::move(buffer)) {}

  bool run(const Body& body) {
    Boxes written;
    return follow(body, written) && is_whole(written);
  }

 private:
  bool holds(const Boxes& boxes, const Box& wanted) const {
    return std::ranges::any_of(boxes, [&](const Box& box) {
      return std::ranges::equal(box, wanted, [&](const Span& outer, const Span& inner) {
        return facts_.proves((outer.begin <= inner.begin) & (inner.end <= outer.end));
      });
    });
  }

  bool is_whole(const Boxes& boxes) const {
    Box whole;
    for (const Expr& extent : buffer_->shape) whole.push_back({0, extent});
    return holds(boxes, whole);
  }

  static Box element(const Expr& access) {
    Box box;
    for (const Expr& index : access->operands) box.push_back({without_checks(index), without_checks(index) + 1});
    return box;
  }

  // The box that two make, if they touch along one dimension and agree on the others.
  static std::optional<Box> joined(Box a, const Box& b) {
    auto same = [](const Expr& x, const Expr& y) { return Polynomial::of(x) == Polynomial::of(y); };
    int differing = 0;
    for (size_t i = 0; i < a.size(); ++i) {
      if (same(a[i].begin, b[i].begin) && same(a[i].end, b[i].end)) continue;
      bool follows = same(a[i].end, b[i].begin);
      if (++differing > 1 || (!follows && !same(b[i].end, a[i].begin))) return std::nullopt;
      a[i] = follows ? Span{a[i].begin, b[i].end} : Span{b[i].begin, a[i].end};
    }
    return a;
  }

  static void add(Boxes& boxes, Box box) {
    for (size_t i = 0; i < boxes.size(); ++i) {
      std::optional<Box> both = joined(boxes[i], box);
      if (!both) continue;
      boxes.erase(boxes.begin() + static_cast<ptrdiff_t>(i));
      return add(boxes, std::move(*both));
    }
    if (boxes.size() < kMostBoxes) boxes.push_back(std::move(box));
  }

  void add_writes(Boxes& boxes, const Stmt& stmt) const {
    const auto* store = stmt.as<Store>();
    if (store != nullptr && store->target->buffer == buffer_ && std::ranges::all_of(store->target->operands, is_plain))
      add(boxes, element(store->target));
    if (const auto* loop = stmt.as<For>()) add_turns(boxes, loop->axis, loop->body);
  }

  void add_turns(Boxes& boxes, const Axis& axis, const Body& body) const {
    if (!is_plain(axis.extent) || jumps_out(body)) return;
    Boxes each_turn;
    for (const Stmt& stmt : body) add_writes(each_turn, stmt);
    for (Box& box : each_turn) {
      if (std::optional<Box> all = swept(std::move(box), axis)) add(boxes, std::move(*all));
    }
  }

  // Whether `body` reads only what has been written. Adds its own writes.
  bool follow(const Body& body, Boxes& written) {
    for (const Stmt& stmt : body) {
      if (is_whole(written)) return true;
      const auto* store = stmt.as<Store>();
      for (const Expr* expr : own_exprs(stmt)) {
        auto is_early = [&](const Expr& node) {
          bool is_target = store != nullptr && expr == &store->target && node.get() == expr->get();
          return node->buffer == buffer_ && !is_target && !holds(written, element(node));
        };
        if (any_node(*expr, is_early)) return false;
      }
      for (const Body* inner : own_bodies(stmt)) {
        Facts::Scope scope(facts_);
        Boxes inside = written;
        if (const auto* loop = stmt.as<For>()) {
          facts_.enter_loop(loop->axis);
          add_earlier_turns(inside, *loop);
        }
        if (!follow(*inner, inside)) return false;
      }
      add_writes(written, stmt);
    }
    return true;
  }

  void add_earlier_turns(Boxes& boxes, const For& loop) const {
    Axis earlier = make_axis("earlier", loop.axis.var);
    Body body = loop.body;
    substitute(body, {{loop.axis.var, earlier.var}});
    add_turns(boxes, earlier, body);
  }

  Buffer buffer_;
  Facts facts_;
};

}  // namespace

bool overwrites(const Body& body, const Buffer& buffer) { return Coverage(buffer).run(body); }

}  // namespace weft::ir
