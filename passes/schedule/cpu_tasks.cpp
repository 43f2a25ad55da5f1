#include "passes/schedule/cpu_tasks.h"

#include <algorithm>
#include <bit>

#include "ir/simplify.h"
#include "passes/schedule/cost.h"
#include "passes/schedule/flat_loops.h"

namespace weft::passes {

using namespace ir;

namespace {

// Larger bodies fill the pipeline with one vector at a time.
constexpr int64_t kSmallBodyOperations = 24;
constexpr int kMostVectorsAtOnce = 4;

}  // namespace

CpuTasks::CpuTasks(const Node& node, int cpu_level)
    : known(sizes_known_to(node)), vector_bytes(16 << std::clamp(cpu_level - 2, 0, 2)) {}

int CpuTasks::choose_lanes(const Sweep& sweep, const Expr& operations) const {
  auto [narrowest, widest] = element_widths(sweep.body, sweep.axes.back().var);
  bool small = operations.as_int().value_or(INT64_MAX) <= kSmallBodyOperations;
  int64_t lanes = small ? std::min(vector_bytes / narrowest, kMostVectorsAtOnce * vector_bytes / widest)
                        : vector_bytes / std::max(widest, 4);
  lanes = std::min(lanes, sweep.axes.back().extent.as_int().value_or(lanes));
  return static_cast<int>(std::bit_floor(static_cast<uint64_t>(std::max<int64_t>(lanes, 1))));
}

// Points `begin` to `begin + count` along `var`: whole vectors, then the rest one by one.
Body CpuTasks::run_of_points(const Sweep& sweep, const std::optional<VectorBody>& vector, int lanes, const Expr& begin,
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
  Expr aligned = align_accesses(streaming, var, known, true);
  Expr bytes = 0;
  for (const Buffer& buffer : free_names(sweep.body).written)
    bytes = bytes + product(extents_of(sweep.axes)) * bytes_of(buffer->dtype);
  Expr large = simplify(kStreamingBytes <= bytes, facts);
  if (!aligned.is(1) && !large.is(0) && !contains<For>(sweep.body)) {
    streaming = loop(vectors, begin, lanes, std::move(streaming));
    out = {If{large & aligned, std::move(streaming), std::move(out)}};
    streams_ = true;
  }
  bool no_rest = simplify(floor_mod(sweep.axes.back().extent, lanes), facts).is(0);
  if (!no_rest) append(out, loop(floor_mod(count, lanes), begin + vectors * lanes, 1, sweep.body));
  return out;
}

Body CpuTasks::share(Sweep sweep) {
  parallel = true;
  streams_ = false;
  {
    Facts::Scope scope(facts);
    for (const Axis& axis : sweep.axes) facts.enter_loop(axis);
    make_serial(sweep.body);
    flatten_accesses(sweep.body, facts);
  }
  merge_axes(sweep);
  Expr operations = count_operations(sweep.body, known);
  const Axis inner = sweep.axes.back();
  int lanes = choose_lanes(sweep, operations);
  std::optional<VectorBody> vector = lanes > 1 ? vectorize(sweep.body, inner.var, lanes) : std::nullopt;
  if (!vector) lanes = 1;
  most_lanes = std::max(most_lanes, lanes);

  // A task is part of a long row, or several short ones. It starts on a cache line of its own if it is long enough.
  Expr vectors_per_task = maximum(floor_div(kTaskOperations / lanes, maximum(operations, 1)), 1);
  if (auto number = vectors_per_task.as_int())
    vectors_per_task = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(*number)));
  Body out;

  Expr points = named(out, "points", simplify(vectors_per_task * lanes));
  Axes outer(sweep.axes.begin(), sweep.axes.end() - 1);
  Expr rows = product(extents_of(outer));
  Expr rows_per_task =
      outer.empty() ? Expr(1) : simplify(maximum(floor_div(points, maximum(inner.extent, 1)), 1), facts);
  Expr pieces = simplify(ceil_div(inner.extent, points), facts);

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

}  // namespace weft::passes
