#include "passes/schedule/cpu_points.h"

#include <algorithm>

#include "ir/simplify.h"
#include "passes/schedule/cost.h"
#include "passes/schedule/cpu_panels.h"
#include "passes/schedule/flat_loops.h"
#include "passes/schedule/nest_parts.h"
#include "passes/schedule/serial_loops.h"
#include "passes/schedule/updates.h"

namespace weft::passes {

using namespace ir;

namespace {

// Enough to hide the latency of an addition, and half the registers of AVX2.
constexpr int kVectorsHeld = 8;
constexpr int kVectorsFolded = 4;
// Each width of vector is a copy of the body, so only a small one gets them all.
constexpr int64_t kSmallBody = 300;
// More rows that lie a power of two apart would evict each other.
constexpr int kPointsJammed = 4;
// A strip is whole cache lines, long enough for the prefetcher, and short enough that the last row is still cached.
constexpr int64_t kNarrowestStrip = 64;
constexpr int64_t kWidestStrip = 2048;
constexpr int64_t kStripsWanted = 8;

// A body that does `points` neighbouring points at once.
struct Rung {
  int points = 1;
  Body body;
};

// Points `begin` to `begin + count` of `axis`, in the widest steps that fit. `begin` is a multiple of the widest.
Body climb_down(const std::vector<Rung>& rungs, const Axis& axis, const Expr& begin, const Expr& count) {
  Body out;
  int above = 0;
  for (const Rung& rung : rungs) {
    auto left_of = [&](const Expr& length) { return above > 0 ? floor_mod(length, above) : length; };
    if (!simplify(left_of(axis.extent) < rung.points).is(1)) {
      Axis turn = make_axis(axis.var->text, floor_div(left_of(count), rung.points));
      Expr first = above > 0 ? begin + floor_div(count, above) * above : begin;
      out.emplace_back(For{turn, instantiate(rung.body, {{axis.var, first + turn.var * rung.points}}, {})});
    }
    above = rung.points;
  }
  return out;
}

class PointScheduler {
 public:
  explicit PointScheduler(CpuTasks& tasks) : tasks_(tasks), facts_(tasks.facts) {}

  Body share(Sweep sweep) {
    auto is_ragged = [](const Stmt& stmt) { return stmt.as<For>() && !stmt.as<For>()->axis.extent->is_index; };
    if (any_stmt(sweep.body, is_ragged)) inline_bindings(sweep.body);
    keep_elements_local(sweep, facts_);
    Expr operations = count_operations(with_typical_lengths(sweep, tasks_.known).body, tasks_.known);
    Facts::Scope scope(facts_);
    for (Axis& axis : sweep.axes) {
      facts_.enter_loop(axis);
      axis.extent = simplify(maximum(axis.extent, 0));
    }
    tasks_.parallel = true;

    // The points of one row keep it in the cache while they jump about in it.
    auto row =
        std::ranges::find_if(sweep.axes, [&](const Axis& axis) { return picks_gathered_row(sweep.body, axis.var); });
    if (row != sweep.axes.end()) {
      std::rotate(sweep.axes.begin(), row, row + 1);
      auto plain = [&] { return in_blocks(sweep, 0, jammed(sweep.body, sweep.axes[0].var), operations); };
      Body panels = through_panels(sweep, operations, tasks_, plain);
      return panels.empty() ? plain() : panels;
    }
    size_t last = sweep.axes.size() - 1;
    const Axis& inner = sweep.axes[last];
    if (stores_rows_in_loops(sweep.body, inner.var) && can_sink(sweep.body, inner.var)) {
      Expr even = ceil_div(product(extents_of(sweep.axes)), kStripsWanted * kNarrowestStrip) * kNarrowestStrip;
      Expr width = simplify(maximum(minimum(even, kWidestStrip), kNarrowestStrip));
      return in_tasks(sweep, last, width, operations,
                      [&](const Expr& begin, const Expr& count) { return sink(sweep.body, inner, begin, count); });
    }
    auto cells = std::ranges::count_if(sweep.body, [](const Stmt& stmt) { return stmt.as<Allocate>() != nullptr; });
    int vectors = (cells <= 1 ? kVectorsHeld : 2) / (inner.extent.is(Op::Const) ? 1 : 2);
    std::vector<Rung> rungs = vector_rungs(sweep.body, inner.var, vectors, false);
    return in_blocks(sweep, last, rungs.size() > 1 ? rungs : jammed(sweep.body, inner.var), operations);
  }

  Body alone(const Body& body) {
    Body out;
    for (Stmt stmt : body) {
      auto* loop = stmt.as<For>();
      if (Body vectors = loop != nullptr ? with_vectors(*loop) : Body(); !vectors.empty()) {
        append(out, std::move(vectors));
        continue;
      }
      Facts::Scope scope(facts_);
      if (loop != nullptr) {
        loop->kind = LoopKind::Serial;
        facts_.enter_loop(loop->axis);
      }
      for (Body* inner : own_bodies(stmt)) *inner = alone(*inner);
      out.push_back(std::move(stmt));
    }
    return out;
  }

 private:
  int lanes_for(const Body& body, const Expr& var) const {
    return tasks_.vector_bytes / std::max(element_widths(body, var).second, 4);
  }

  // From `vectors` vectors at once down to one point.
  std::vector<Rung> vector_rungs(Body body, const Expr& var, int vectors, bool may_gather) {
    make_serial(body);
    flatten_accesses(body, facts_);
    int natural = lanes_for(body, var);
    bool small = count_nodes(body) <= kSmallBody;
    std::vector<Rung> rungs;
    for (int lanes = small ? natural * vectors : natural; lanes >= (small ? 2 : natural); lanes /= 2) {
      std::optional<VectorBody> vector = vectorize(body, var, lanes);
      if (!vector || (vector->gathers && !may_gather)) break;
      rungs.push_back({lanes, std::move(vector->body)});
      tasks_.most_lanes = std::max(tasks_.most_lanes, natural);
    }
    rungs.push_back({1, std::move(body)});
    return rungs;
  }

  std::vector<Rung> jammed(const Body& body, const Expr& var) {
    Body one = alone(body);
    bool shares_loops =
        count_nodes(one) <= kSmallBody && !contains<While>(one) && !any_stmt(one, [&](const Stmt& stmt) {
          if (const auto* made = stmt.as<Allocate>())
            return element_count(made->buffer).as_int().value_or(INT64_MAX) > 1;
          return stmt.as<For>() && uses(stmt.as<For>()->axis.extent, var);
        });
    if (!shares_loops) return {{1, one}};
    return {{kPointsJammed, jam(one, var, kPointsJammed)}, {1, one}};
  }

  // Empty unless `loop` is parallel down to its innermost, or is a fold along contiguous memory.
  Body with_vectors(const For& loop) {
    Sweep sweep = parallel_sweep(loop, facts_);
    if (sweep.axes.empty() || contains<For>(sweep.body)) return contains<For>(loop.body) ? Body() : fold_vectors(loop);
    Facts::Scope scope(facts_);
    for (const Axis& axis : sweep.axes) facts_.enter_loop(axis);
    flatten_accesses(sweep.body, facts_);
    if (std::ranges::all_of(extents_of(sweep.axes), [](const Expr& extent) { return extent->is_index; }))
      merge_axes(sweep);
    Axis inner = sweep.axes.back();
    sweep.axes.pop_back();
    Body row;
    Expr count = named(row, "count", simplify(maximum(inner.extent, 0)));
    append(row, climb_down(vector_rungs(sweep.body, inner.var, 2, true), inner, 0, count));
    return nest_loops(sweep.axes, std::move(row));
  }

  Body fold_vectors(For loop) {
    if (!as_fold(loop)) return {};
    inline_bindings(loop.body);
    Body out = take_checks(loop);
    flatten_accesses(loop.body, facts_);
    std::optional<LoopFold> fold = as_fold(loop);
    int lanes = lanes_for(loop.body, loop.axis.var) * kVectorsFolded;
    if (!fold || loop.axis.extent.as_int().value_or(lanes) < lanes) return {};
    Expr count = named(out, "count", maximum(loop.axis.extent, 0));
    Axis turn = make_axis("vector", floor_div(count, lanes));
    Body before;
    Body each;
    Body after;
    for (size_t i = 0; i < fold->targets.size(); ++i) {
      const auto& [combiner, operand] = fold->updates[i];
      std::optional<VectorBody> vector =
          vectorize({Let{data_var("item", operand->dtype), operand}}, loop.axis.var, lanes);
      if (!vector || vector->gathers || vector->body.back().as<Let>()->value->lanes == 1) return {};
      Buffer totals = make_buffer("totals", operand->dtype, {lanes}, Scope::Local);
      auto some = [&](int first, int number) { return load(totals, {ramp(first, 1, number)}); };
      append(before, {Allocate{totals}, Store{some(0, lanes), broadcast(fold->updates[i].identity(), lanes)}});
      append(each, vector->body);
      each.emplace_back(Store{some(0, lanes), binary(combiner, some(0, lanes), vector->body.back().as<Let>()->var)});
      for (int half = lanes / 2; half > 0; half /= 2)
        after.emplace_back(Store{some(0, half), binary(combiner, some(0, half), some(half, half))});
      after.emplace_back(Store{fold->targets[i], binary(combiner, fold->targets[i], some(0, 1))});
    }
    before.emplace_back(For{turn, instantiate(std::move(each), {{loop.axis.var, turn.var * lanes}}, {})});
    append(before, std::move(after));
    out.emplace_back(If{0 < turn.extent, std::move(before), {}});
    Axis rest = make_axis(loop.axis.var->text, floor_mod(count, lanes));
    out.emplace_back(For{rest, instantiate(loop.body, {{loop.axis.var, turn.extent * lanes + rest.var}}, {})});
    tasks_.most_lanes = std::max(tasks_.most_lanes, lanes / kVectorsFolded);
    return out;
  }

  static bool stores_rows_in_loops(const Body& body, const Expr& var) {
    auto stores_row = [&](const Stmt& stmt) {
      const auto* store = stmt.as<Store>();
      if (store == nullptr || store->target->operands.empty()) return false;
      const Expr& last = store->target->operands.back();
      return last->is_index && uses(last, var);
    };
    return any_stmt(body,
                    [&](const Stmt& stmt) { return stmt.as<For>() && any_stmt(stmt.as<For>()->body, stores_row); });
  }

  // Whether the loop over `var` can go around each run of statements inside the loops of `body`.
  static bool can_sink(const Body& body, const Expr& var) {
    return !contains<For>(body) || std::ranges::all_of(body, [&](const Stmt& stmt) {
      if (stmt.as<Store>()) return true;
      if (!stmt.as<For>() && !stmt.as<Let>() && !stmt.as<If>()) return false;
      return !uses(*own_exprs(stmt)[0], var) && std::ranges::all_of(own_bodies(stmt), [&](const Body* inner) {
        return !jumps_out(*inner) && can_sink(*inner, var);
      });
    });
  }

  Body sink(const Body& body, const Axis& axis, const Expr& begin, const Expr& count) {
    if (!contains<For>(body)) return climb_down(vector_rungs(body, axis.var, 2, true), axis, begin, count);
    Body out;
    for (Stmt stmt : body) {
      Facts::Scope scope(facts_);
      if (auto* loop = stmt.as<For>()) {
        loop->kind = LoopKind::Serial;
        facts_.enter_loop(loop->axis);
      }
      for (Body* inner : own_bodies(stmt)) *inner = sink(*inner, axis, begin, count);
      append(out, stmt.as<Store>() ? sink({stmt}, axis, begin, count) : Body{stmt});
    }
    return out;
  }

  static Body in_blocks(const Sweep& sweep, size_t cut, const std::vector<Rung>& rungs, const Expr& operations) {
    return in_tasks(sweep, cut, rungs[0].points, operations, [&](const Expr& begin, const Expr& count) {
      return climb_down(rungs, sweep.axes[cut], begin, count);
    });
  }

  // Cuts axis `cut` into blocks of `width`, and gives each task some consecutive blocks.
  static Body in_tasks(const Sweep& sweep, size_t cut, Expr width, const Expr& operations,
                       const std::function<Body(const Expr& begin, const Expr& count)>& block_body) {
    Body out;
    const Expr& extent = sweep.axes[cut].extent;
    Expr work = maximum(operations * minimum(width, extent), 1);
    Expr per_task = named(out, "blocks", simplify(maximum(floor_div(kTaskOperations, work), 1)));
    width = named(out, "width", width);
    Axes blocks = sweep.axes;
    blocks[cut] = make_axis("block", ceil_div(extent, width));
    Expr total = product(extents_of(blocks));
    Axis task = make_axis("task", ceil_div(total, per_task));
    Axis turn = make_axis("turn", minimum(per_task, total - task.var * per_task));
    Body body = bind_point(blocks, task.var * per_task + turn.var);
    Expr begin = blocks[cut].var * width;
    bool even = simplify(floor_mod(extent, width)).is(0);
    Expr count = named(body, "count", even ? width : minimum(width, extent - begin));
    append(body, block_body(begin, count));
    out.emplace_back(For{task, {For{turn, std::move(body)}}, LoopKind::Parallel});
    return instantiate(std::move(out), {}, {});
  }

  CpuTasks& tasks_;
  Facts& facts_;
};

}  // namespace

Body share_points(Sweep sweep, CpuTasks& tasks) {
  return contains<For>(sweep.body) ? PointScheduler(tasks).share(std::move(sweep)) : tasks.share(std::move(sweep));
}

Body on_one_thread(const Body& body, CpuTasks& tasks) { return PointScheduler(tasks).alone(body); }

}  // namespace weft::passes
