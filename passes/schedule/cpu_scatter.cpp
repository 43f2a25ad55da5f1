#include "passes/schedule/cpu_scatter.h"

#include <algorithm>

#include "ir/simplify.h"
#include "passes/schedule/cpu_points.h"
#include "passes/schedule/flat_loops.h"
#include "passes/schedule/serial_loops.h"

namespace weft::passes {

using namespace ir;

namespace {

// About 30 microseconds of scalar updates.
constexpr int64_t kUpdatesPerTask = 1 << 15;
constexpr int64_t kMostRuns = 16;
constexpr int64_t kEnoughPoints = 8;
// Fits a core's second-level cache beside what streams through it.
constexpr int64_t kBucketBytes = 256 << 10;
constexpr int64_t kFewestBuckets = 32;
constexpr int64_t kMostBuckets = 1024;
// Grouping an entry takes as long as updating a few cached elements, or one that is not cached.
constexpr int64_t kWideRowBytes = 64;
constexpr int64_t kUncachedBytes = int64_t{32} << 20;
// Keeps the tasks' totals on separate cache lines.
constexpr int64_t kPadding = 64;

class ScatterScheduler {
 public:
  ScatterScheduler(const Scatter& scatter, const std::vector<Fill>& fills, CpuTasks& tasks)
      : scatter_(scatter),
        fills_(fills),
        tasks_(tasks),
        entries_(scatter.entry_count()),
        columns_(scatter.column_count()),
        destinations_(scatter.destination_count()) {}

  CpuScatter run(const Axes& parallel, const std::function<Body()>& in_order) {
    // Tasks that split a contiguous row would each read every entry, for a few bytes of it.
    Expr points = 1;
    for (const Axis& axis : parallel) {
      if (!scatter_.has_contiguous_rows() || axis.var != scatter_.columns.back().var) points = points * axis.extent;
    }
    Expr updates = entries_ * columns_;
    Expr shares = (2 * kUpdatesPerTask <= updates) & (points < kEnoughPoints);
    Expr row_bytes = columns_ * bytes_of(scatter_.target->dtype);
    Expr table_bytes = destinations_ * row_bytes;
    Expr is_wide = kWideRowBytes <= row_bytes;
    Expr copies = boolean(scatter_.update.has_value()) & (2 * destinations_ <= entries_) &
                  (table_bytes <= select(is_wide, 2 * kBucketBytes, kUncachedBytes));
    Expr buckets = simplify(shares & ~copies & (is_wide | (kUncachedBytes < table_bytes)));
    copies = simplify(shares & copies);

    if (!copies.is(1) && !buckets.is(1)) result_.body = in_order();
    if (!buckets.is(0)) result_.body = {If{buckets, by_buckets(buckets, table_bytes), std::move(result_.body)}};
    if (!copies.is(0)) result_.body = {If{copies, by_private_totals(copies), std::move(result_.body)}};
    return std::move(result_);
  }

 private:
  // It takes no room unless it is `used`.
  Buffer workspace(std::string name, DType dtype, const Expr& used, Exprs shape) {
    shape[0] = select(used, shape[0], 0);
    return result_.workspace.emplace_back(make_buffer(std::move(name), dtype, simplify(shape)));
  }

  Stmt in_parallel(const Axis& task, const Body& body) {
    tasks_.parallel = true;
    Facts::Scope scope(tasks_.facts);
    tasks_.facts.enter_loop(task);
    return instantiate({For{task, on_one_thread(body, tasks_), LoopKind::Parallel}}, {}, {})[0];
  }

  Body over_columns(Body body) const {
    for (size_t i = scatter_.columns.size(); i-- > 0;)
      body = {For{scatter_.columns[i], std::move(body), LoopKind::Parallel}};
    return body;
  }

  // `action` may use the variables of the entries, and `destination_`.
  Body at_entry(const Expr& entry, Body action) const {
    action.insert(action.begin(), Let{destination_, scatter_.destination()});
    return instantiate({If{scatter_.condition, std::move(action), {}}}, point_at(scatter_.entries, entry), {});
  }

  // The entries of one of `run.extent` equal runs that take part.
  Body over_run(const Axis& run, const Body& action) const {
    Body out;
    Expr length = named(out, "length", simplify(ceil_div(entries_, run.extent)));
    Axis turn = make_axis("entry", minimum(length, entries_ - run.var * length));
    Expr entry = run.var * length + turn.var;
    out.emplace_back(For{turn, at_entry(entry, action)});
    return out;
  }

  // The fill that is left to do for each destination. Any other goes into `out`.
  const Fill* fill_by_rows(Body& out) {
    const Fill* by_rows = nullptr;
    for (const Fill& fill : fills_) {
      if (fill.buffer() == scatter_.target->buffer && scatter_.covers_rows()) {
        by_rows = &fill;
      } else {
        append(out, instantiate(tasks_.share(fill.sweep()), {}, {}));
      }
    }
    return by_rows;
  }

  Body by_private_totals(const Expr& used) {
    result_.rules.emplace_back("scatter into private totals");
    const Update& update = *scatter_.update;
    // Clearing and combining the copies should be a small part of the work.
    Expr most =
        minimum(floor_div(entries_ * columns_, kUpdatesPerTask), floor_div(entries_, 16 * maximum(destinations_, 1)));
    Axis run = make_axis("run", simplify(power_of_two_below(most, 2, kMostRuns)));
    Expr table = destinations_ * columns_;
    Buffer totals = workspace("totals", update.operand->dtype, used, {run.extent, table + kPadding});
    auto total = [&](const Expr& copy, const Expr& destination) {
      return load(totals, {copy, destination * columns_ +
                                     flatten_index(vars_of(scatter_.columns), extents_of(scatter_.columns))});
    };
    Body out;
    const Fill* fill = fill_by_rows(out);
    run.extent = named(out, "runs", run.extent);
    Axis element = make_axis("i", table);
    Body each = {For{element, {Store{load(totals, {run.var, element.var}), update.identity()}}, LoopKind::Parallel}};
    Expr own = total(run.var, destination_);
    append(each, over_run(run, over_columns({Store{own, binary(update.combiner, own, update.operand)}})));
    out.push_back(in_parallel(run, each));

    Sweep merge{{make_axis("destination", destinations_)}};
    Expr destination = merge.axes[0].var;
    append(merge.axes, scatter_.columns);
    Expr target = scatter_.element(destination);
    Expr sum = add_cell(merge.body, "total", fill != nullptr ? fill->value_at(target->operands) : target);
    append(merge.body,
           {For{run, {Store{sum, binary(update.combiner, sum, total(run.var, destination))}}}, Store{target, sum}});
    append(out, share_points(std::move(merge), tasks_));
    return out;
  }

  // Replaces the largest parts of `expr` that belong to the entry alone by what `stand_in` gives for them.
  Expr without_entries(const Expr& expr, bool is_certain, const std::function<Expr(const Expr&)>& stand_in) const {
    auto uses_any = [&](const Axes& axes) {
      return std::ranges::any_of(axes, [&](const Axis& axis) { return uses(expr, axis.var); });
    };
    if (!uses_any(scatter_.entries)) return expr;
    if (expr.is(Op::Var) || (is_certain && !expr->is_index && !uses_any(scatter_.columns) && !uses(expr, scatter_.old)))
      return stand_in(expr);
    Exprs operands;
    for (const Expr& operand : expr->operands)
      operands.push_back(
          without_entries(operand, is_certain && (!expr.is(Op::IfThenElse) || operands.empty()), stand_in));
    return with_operands(expr, std::move(operands));
  }

  Body by_buckets(const Expr& used, const Expr& table_bytes) {
    result_.rules.emplace_back("scatter by buckets of destinations");
    Expr wanted = maximum(minimum(floor_div(table_bytes, kBucketBytes), kMostBuckets), kFewestBuckets);
    Axis run = make_axis("run", simplify(power_of_two_below(floor_div(entries_, kUpdatesPerTask), 1, kMostRuns)));
    Buffer places = workspace("places", DType::Int64, used, {run.extent, kMostBuckets + kPadding});
    Body out;
    const Fill* fill = fill_by_rows(out);
    run.extent = named(out, "runs", run.extent);
    Expr span = named(out, "span", simplify(maximum(ceil_div(destinations_, wanted), 1)));
    Axis bucket = make_axis("bucket", named(out, "buckets", simplify(ceil_div(destinations_, span))));

    // A stable counting sort. `places` holds counts, then where each run starts in each bucket, then where it ends.
    Expr slot = load(places, {run.var, bucket.var});
    Expr own = load(places, {run.var, floor_div(destination_, span)});
    Body count = {For{bucket, {Store{slot, 0}}}};
    append(count, over_run(run, {Store{own, own + 1}}));
    out.push_back(in_parallel(run, count));
    Expr next = add_cell(out, "next", 0);
    append(out, instantiate(nest_loops({bucket, run}, {Store{next, next + slot}, Store{slot, next - slot}}), {}, {}));

    // What an entry needs moves with it, since looking that up later would miss the cache.
    Body move;
    Body each;
    Expr place = add_binding(move, "place", own);
    Expr position = size_var("position");
    ExprMap<Expr> moved;
    auto move_along = [&](const Expr& part) {
      if (moved.contains(part)) return moved[part];
      Buffer array = workspace("moved", part->dtype, used, {entries_});
      move.emplace_back(Store{load(array, {place}), part});
      Expr again = load(array, {position});
      bool is_position = part.is(Op::Var) && part->is_index;
      return moved[part] = is_position ? named(each, "index", again) : add_binding(each, "item", again);
    };
    Expr target = scatter_.element(move_along(destination_));
    Expr value = substitute(without_entries(scatter_.value, true, move_along), {{scatter_.old, target}});
    append(each, over_columns({Store{target, value}}));
    move.emplace_back(Store{own, place + 1});
    out.push_back(in_parallel(run, over_run(run, move)));

    Body apply;
    if (fill != nullptr) {
      Axis row = make_axis("row", minimum(span, destinations_ - bucket.var * span));
      Expr element = scatter_.element(bucket.var * span + row.var);
      apply.emplace_back(
          For{row, over_columns({Store{element, fill->value_at(element->operands)}}), LoopKind::Parallel});
    }
    auto end_of = [&](const Expr& which) { return load(places, {run.extent - 1, which}); };
    Expr begin = named(apply, "begin", if_then_else(0 < bucket.var, end_of(bucket.var - 1), 0));
    Axis turn = make_axis("turn", named(apply, "count", end_of(bucket.var) - begin));
    each.insert(each.begin(), Let{position, begin + turn.var});
    apply.emplace_back(For{turn, std::move(each)});
    out.push_back(in_parallel(bucket, apply));
    return out;
  }

  const Scatter& scatter_;
  const std::vector<Fill>& fills_;
  CpuTasks& tasks_;
  Expr entries_;
  Expr columns_;
  Expr destinations_;
  Expr destination_ = size_var("destination");
  CpuScatter result_;
};

}  // namespace

CpuScatter schedule_cpu_scatter(const Scatter& scatter, const std::vector<Fill>& fills, const Axes& parallel,
                                CpuTasks& tasks, const std::function<Body()>& in_order) {
  return ScatterScheduler(scatter, fills, tasks).run(parallel, in_order);
}

}  // namespace weft::passes
