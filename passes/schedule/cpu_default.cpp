// The CPU rule that always works: independent points are cut into tasks for the thread pool, with vectors along the
// innermost axis. Work too small to share is a single task, which runs on the calling thread.
#include <algorithm>
#include <bit>

#include "ir/dependence.h"
#include "ir/simplify.h"
#include "ir/stage_loops.h"
#include "passes/schedule/cost.h"
#include "passes/schedule/flat_loops.h"
#include "passes/schedule/last_rules.h"
#include "passes/schedule/vectorize.h"

namespace weft::passes {

using namespace ir;

namespace {

// Five to ten microseconds of vector work, against the two that it takes to hand a task to another thread.
constexpr int64_t kOperationsPerTask = 1 << 17;
// Output past the last-level cache is evicted before it is used. Streaming it saves reading each line first.
constexpr int64_t kStreamingBytes = 32 << 20;
// Larger bodies fill the pipeline with one vector at a time.
constexpr int64_t kSmallBodyOperations = 24;
constexpr int kMostVectorsAtOnce = 4;

// A formula of the sizes would otherwise be copied into every index, and slow down each proof about them.
Expr named(const Expr& size, std::string name, Body& out) {
  if (size.is(Op::Const)) return size;
  Expr var = size_var(std::move(name));
  out.emplace_back(Let{var, size});
  return var;
}

class CpuScheduler {
 public:
  CpuScheduler(const Node& node, int cpu_level)
      : known_(sizes_known_to(node)),
        vector_bytes_(cpu_level >= 4   ? 64
                      : cpu_level == 3 ? 32
                                       : 16) {}

  Schedule run(const Node& node) {
    Body body;
    std::vector<Sweep> parts;
    if (const auto* nest = node.as<Nest>()) {
      body = schedule_nest(nest->body, &parts);
    } else {
      parts = sweeps_of(node);
      for (const Sweep& sweep : parts) append(body, schedule_sweep(sweep));
    }
    flatten_accesses(body, facts_);
    cheapen_divisions(body, facts_, false);
    std::string rule = !parallel_   ? "serial loops"
                       : lanes_ > 1 ? str("tasks of {}-lane vectors", lanes_)
                                    : "tasks of scalar loops";
    return {rule, {{std::move(body), cost_of(parts, known_)}}, {}};
  }

 private:
  // `parts` receives the outermost statements, as the sweeps that they turned out to be.
  Body schedule_nest(const Body& body, std::vector<Sweep>* parts) {
    Body out;
    for (const Stmt& stmt : body) {
      const auto* loop = stmt.as<For>();
      Sweep sweep = loop != nullptr ? find_parallel_axes(*loop, facts_) : Sweep{{}, {stmt}};
      if (parts != nullptr) parts->push_back(sweep);
      if (!sweep.axes.empty()) {
        append(out, schedule_sweep(std::move(sweep)));
        continue;
      }
      Stmt& copy = out.emplace_back(stmt);
      Facts::Scope scope(facts_);
      if (auto* serial = copy.as<For>()) {
        serial->kind = LoopKind::Serial;
        facts_.enter_loop(serial->axis);
      }
      for (Body* inner : own_bodies(copy)) *inner = schedule_nest(*inner, nullptr);
    }
    return out;
  }

  int choose_lanes(const Sweep& sweep, const Expr& operations) const {
    auto [narrowest, widest] = element_widths(sweep.body, sweep.axes.back().var);
    bool small = operations.as_int().value_or(INT64_MAX) <= kSmallBodyOperations;
    int64_t lanes = small ? std::min(vector_bytes_ / narrowest, kMostVectorsAtOnce * vector_bytes_ / widest)
                          : vector_bytes_ / std::max(widest, 4);
    lanes = std::min(lanes, sweep.axes.back().extent.as_int().value_or(lanes));
    return static_cast<int>(std::bit_floor(static_cast<uint64_t>(std::max<int64_t>(lanes, 1))));
  }

  // Points `begin` to `begin + count` along `var`: whole vectors, then the rest one by one.
  Body run_of_points(const Sweep& sweep, const std::optional<VectorBody>& vector, int lanes, const Expr& begin,
                     const Expr& count) {
    const Expr& var = sweep.axes.back().var;
    auto loop = [&](const Expr& turns, const Expr& first, int step, Body body) {
      Axis turn = make_axis(step > 1 ? "vector" : var->text, turns);
      substitute(body, {{var, first + turn.var * step}});
      return instantiate({For{turn, std::move(body)}}, {}, {});
    };
    if (!vector) return loop(count, begin, 1, sweep.body);
    Expr vectors = floor_div(count, lanes);
    Body out = loop(vectors, begin, lanes, vector->body);

    Body streaming = vector->body;
    Expr aligned = align_accesses(streaming, var, known_, true);
    Expr bytes = 0;
    for (const Buffer& buffer : free_names(sweep.body).written)
      bytes = bytes + product(extents_of(sweep.axes)) * bytes_of(buffer->dtype);
    Expr large = simplify(kStreamingBytes <= bytes, facts_);
    if (!aligned.is(1) && !large.is(0) && !contains<For>(sweep.body)) {
      streaming = loop(vectors, begin, lanes, std::move(streaming));
      out = {If{large & aligned, std::move(streaming), std::move(out)}};
      streams_ = true;
    }
    bool no_rest = simplify(floor_mod(sweep.axes.back().extent, lanes), facts_).is(0);
    if (!no_rest) append(out, loop(floor_mod(count, lanes), begin + vectors * lanes, 1, sweep.body));
    return out;
  }

  Body schedule_sweep(Sweep sweep) {
    parallel_ = true;
    streams_ = false;
    {
      Facts::Scope scope(facts_);
      for (const Axis& axis : sweep.axes) facts_.enter_loop(axis);
      make_serial(sweep.body);
      flatten_accesses(sweep.body, facts_);
    }
    merge_axes(sweep);
    Expr operations = count_operations(sweep.body, known_);
    const Axis inner = sweep.axes.back();
    int lanes = choose_lanes(sweep, operations);
    std::optional<VectorBody> vector = lanes > 1 ? vectorize(sweep.body, inner.var, lanes) : std::nullopt;
    if (!vector) lanes = 1;
    lanes_ = std::max(lanes_, lanes);

    // A task is part of a long row, or several short ones. It starts on a cache line of its own if it is long enough.
    Expr vectors_per_task = maximum(floor_div(kOperationsPerTask / lanes, maximum(operations, 1)), 1);
    if (auto number = vectors_per_task.as_int())
      vectors_per_task = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(*number)));
    Body out;
    Expr points = named(simplify(vectors_per_task * lanes), "points", out);
    Axes outer(sweep.axes.begin(), sweep.axes.end() - 1);
    Expr rows = product(extents_of(outer));
    Expr rows_per_task =
        outer.empty() ? Expr(1) : simplify(maximum(floor_div(points, maximum(inner.extent, 1)), 1), facts_);
    Expr pieces = simplify(ceil_div(inner.extent, points), facts_);

    Axis task = make_axis("task", ceil_div(rows, rows_per_task) * pieces);
    Exprs place = outer.empty() ? Exprs{0, task.var} : Exprs{floor_div(task.var, pieces), floor_mod(task.var, pieces)};
    Expr first_row = place[0] * rows_per_task;
    Expr begin = place[1] * points;
    Expr count = size_var("count");
    Expr length = pieces.is(1) ? inner.extent : minimum(points, inner.extent - begin);
    Axis row = make_axis("row", minimum(rows_per_task, rows - first_row));
    Body per_row = bind_point(outer, first_row + row.var);
    append(per_row, run_of_points(sweep, vector, lanes, begin, pieces.is(1) ? length : count));
    Body per_task = {Let{count, length}, For{row, std::move(per_row)}};
    if (streams_) per_task.emplace_back(Barrier{});
    out.emplace_back(For{task, std::move(per_task), LoopKind::Parallel});
    return out;
  }

  Exprs known_;
  int vector_bytes_;
  Facts facts_;
  bool parallel_ = false;
  bool streams_ = false;
  int lanes_ = 1;
};

}  // namespace

Schedule cpu_default(const Node& node, const Targets& targets) {
  return CpuScheduler(node, targets.cpu_level).run(node);
}

}  // namespace weft::passes
