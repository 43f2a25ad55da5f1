#include "passes/schedule/gpu_sorted_scatter.h"

#include <algorithm>

#include "ir/simplify.h"
#include "passes/schedule/cost.h"
#include "passes/schedule/serial_loops.h"

namespace weft::passes {

using namespace ir;

namespace {

// A run of the lowest level has this many entries, and one of a higher level this many runs.
constexpr int kRunBits = 4;
constexpr int kFanBits = 5;
constexpr int64_t kRun = 1 << kRunBits;
constexpr int64_t kFan = 1 << kFanBits;
constexpr int kEntriesInFlight = 4;
constexpr int kMostInFlight = 8;
// Past this, looking up values in the sorted order misses the cache.
constexpr int64_t kMostLookedUp = 1 << 18;

// All that a scatter of many single elements needs from an entry, if that fits in a word of the sort. Otherwise null.
Expr worth_carrying(const Scatter& scatter) {
  Expr needed = scatter.update ? scatter.update->operand : scatter.value;
  bool fits = scatter.columns.empty() && bytes_of(needed->dtype) == 4 && !uses(needed, scatter.old);
  return fits && needed->loads && scatter.entry_count().as_int().value_or(INT64_MAX) > kMostLookedUp ? needed : Expr();
}

class Gatherer {
 public:
  Gatherer(const Scatter& scatter, const Fill* fill, const Expr& used, Buckets buckets, Expr carried,
           GpuLauncher& launcher)
      : scatter_(scatter),
        carried_(std::move(carried)),
        fill_(fill),
        buckets_(std::move(buckets)),
        launcher_(launcher),
        entries_(scatter.entry_count()),
        destinations_(scatter.destination_count()),
        tiles_(scatter.column_count(), launcher) {
    if (!scatter.update) return;
    // The highest level has no more runs than a thread might have to fold anyway.
    levels_ = 1;
    int level = 1;
    for (int64_t size = kRun * kFan * 2; size < INT32_MAX; size *= kFan)
      levels_ = select(size < entries_, ++level, levels_);
    levels_ = launcher.define("levels", levels_);
    runs_ = launcher.add_workspace("runs", scatter.target->dtype, used, {first_run_of(levels_), tiles_.columns});
  }

  std::vector<Step> run(std::vector<Sweep> first_sweeps) {
    std::vector<Step> steps;
    if (runs_) first_sweeps.push_back(fold_entries());
    if (!first_sweeps.empty()) steps.push_back(launcher_.launch(std::move(first_sweeps)));
    if (runs_ && !levels_.is(1)) {
      Axis below = make_axis("level", launcher_.spelled_out(levels_) - 1);
      Facts::Scope scope(launcher_.facts);
      launcher_.facts.enter_loop(below);
      steps.push_back({{}, {}, below, {launcher_.launch({fold_runs(below.var)})}});
      steps.back().steps[0].cost = {floor_div(entries_ * tiles_.columns, kRun),
                                    floor_div(entries_ * tiles_.columns, kRun), kFan};
    }
    bool transposes = runs_ && !scatter_.columns.empty() && !scatter_.has_contiguous_rows();
    steps.push_back(transposes ? write_transposed() : launcher_.launch({write_rows()}));
    steps.back().cost = cost();
    return steps;
  }

 private:
  Cost cost() const {
    Axes all = scatter_.entries;
    append(all, scatter_.columns);
    Cost cost = cost_of({{all, {Store{scatter_.target, scatter_.value}}}}, launcher_.known);
    Expr written = fill_ != nullptr ? element_count(fill_->buffer()) * bytes_of(scatter_.target->dtype) : 0;
    Expr longest = runs_ ? Expr(2 * kRun) : maximum(floor_div(entries_, maximum(destinations_, 1)), kRun);
    return {simplify(maximum(cost.bytes, written)), cost.operations, simplify(cost.serial_steps * longest)};
  }

  // In `runs_`. The levels above the lowest all have the room of the first of them.
  Expr first_run_of(const Expr& level) const {
    return select(eq(level, 0), 0, floor_div(entries_, kRun) + (level - 1) * floor_div(entries_, kRun * kFan));
  }

  Expr column(int copy) const { return tiles_.column(tile_, lane_, copy); }

  Expr at(const Expr& expr, const Expr& position, int copy) const {
    if (carried_) return buckets_.carried_at(position, carried_->dtype);
    ExprMap<Expr> point = point_at(scatter_.entries, buckets_.entry_at(position));
    point.merge(point_at(scatter_.columns, tiles_.clamped(column(copy))));
    return substitute(expr, point);
  }

  Expr element(const Expr& destination, const Expr& at_column) const {
    return substitute(scatter_.element(destination), point_at(scatter_.columns, at_column));
  }

  Expr first_value(const Expr& element) const {
    return fill_ != nullptr ? fill_->value_at(element->operands) : element;
  }
  Expr combined(const Expr& a, const Expr& b) const { return binary(scatter_.update->combiner, a, b); }

  Exprs add_totals(Body& body) const {
    Exprs totals;
    for (int copy = 0; copy < tiles_.copies; ++copy)
      totals.push_back(add_cell(body, "total", scatter_.update->identity()));
    return totals;
  }

  Body fold_into(const Exprs& totals, const Axis& turn, int in_flight,
                 const std::function<Expr(int copy)>& item) const {
    Body each;
    for (int copy = 0; copy < tiles_.copies; ++copy)
      each.emplace_back(Store{totals[copy], combined(totals[copy], item(copy))});
    return in_batches({turn, std::move(each)}, tiles_.copies == 1 ? kMostInFlight : in_flight);
  }

  Body fold_entries(const Exprs& totals, const Axis& turn, const Expr& position, int in_flight) const {
    return fold_into(totals, turn, in_flight, [&](int copy) { return at(scatter_.update->operand, position, copy); });
  }

  Body fold_runs(const Exprs& totals, const Axis& turn, const Expr& run) const {
    return fold_into(totals, turn, kEntriesInFlight,
                     [&](int copy) { return load(runs_, {run, tiles_.clamped(column(copy))}); });
  }

  Sweep over_rows(const Axis& row, Body body) const {
    return {{row, {tile_, tiles_.count()}, {lane_, tiles_.lanes}}, std::move(body)};
  }

  // Stores the total of each run of `length` entries, if they all have one destination.
  Sweep for_whole_runs(const Axis& run, const Expr& length, const Expr& first_run,
                       const std::function<Body(const Exprs&)>& fold) const {
    Body whole;
    Exprs totals = add_totals(whole);
    append(whole, fold(totals));
    for (int copy = 0; copy < tiles_.copies; ++copy)
      whole.emplace_back(If{
          column(copy) < tiles_.columns, {Store{load(runs_, {first_run + run.var, column(copy)}), totals[copy]}}, {}});
    Body body;
    Expr first = named(body, "first", buckets_.destination_at(run.var * length));
    Expr last = named(body, "last", buckets_.destination_at((run.var + 1) * length - 1));
    body.emplace_back(If{eq(first, last) & (first < destinations_), std::move(whole), {}});
    return over_rows(run, std::move(body));
  }

  Sweep fold_entries() const {
    Axis run = make_axis("run", floor_div(entries_, kRun));
    Axis turn = make_axis("turn", kRun);
    return for_whole_runs(run, kRun, 0, [&](const Exprs& totals) {
      return fold_entries(totals, turn, run.var * kRun + turn.var, kMostInFlight);
    });
  }

  Sweep fold_runs(const Expr& below) const {
    Expr length = kRun * kFan;
    for (int level = 1; kRunBits + kFanBits * (level + 1) < 31; ++level)
      length = select(eq(below, level), int64_t{1} << (kRunBits + kFanBits * (level + 1)), length);
    length = launcher_.define("length", length);
    Axis run = make_axis("run", floor_div(entries_, length));
    Axis turn = make_axis("turn", kFan);
    return for_whole_runs(run, length, first_run_of(below + 1), [&](const Exprs& totals) {
      return fold_runs(totals, turn, first_run_of(below) + run.var * kFan + turn.var);
    });
  }

  // Folds what lies from `low` to `high` outside the whole groups of `size`, and leaves those groups there instead.
  static Body fold_edges(const Expr& low, const Expr& high, int64_t size, const Expr& may_group,
                         const std::function<Body(const Axis&, const Expr&)>& fold) {
    Body body;
    Expr begin = named(body, "begin", low);
    Expr end = named(body, "end", high);
    Expr first = ceil_div(begin, size);
    Expr groups = named(body, "groups", select(may_group, maximum(floor_div(end, size) - first, 0), 0));
    Axis turn = make_axis("turn", end - begin - groups * size);
    append(body, fold(turn, begin + turn.var + select(begin + turn.var < first * size, 0, groups * size)));
    append(body, {Store{low, first}, Store{high, first + groups}});
    return body;
  }

  // Folds the entries from `begin` to `end` into `totals`.
  Stmt fold_bucket(const Exprs& totals, const Expr& begin, const Expr& end) const {
    Body body;
    Expr low = add_cell(body, "low", begin);
    Expr high = add_cell(body, "high", end);
    append(body, fold_edges(low, high, kRun, boolean(true), [&](const Axis& turn, const Expr& position) {
             return fold_entries(totals, turn, position, kEntriesInFlight);
           }));
    Axis level = make_axis("level", levels_);
    Body each = {If{high <= low, {Break{}}, {}}};
    Expr first_run = named(each, "first_run", first_run_of(level.var));
    append(each, fold_edges(low, high, kFan, level.var + 1 < levels_, [&](const Axis& turn, const Expr& run) {
             return fold_runs(totals, turn, first_run + run);
           }));
    body.emplace_back(For{level, std::move(each)});
    return If{begin < end, std::move(body), {}};
  }

  // Any other update is applied in order. Of plain assignments, only the last matters.
  Body apply_in_order(const Exprs& values, const Expr& begin, const Expr& end) const {
    Expr first = uses(scatter_.value, scatter_.old) ? begin : maximum(begin, end - 1);
    Axis turn = make_axis("turn", end - first);
    Body each;
    for (int copy = 0; copy < tiles_.copies; ++copy) {
      Expr value = substitute(at(scatter_.value, first + turn.var, copy), {{scatter_.old, values[copy]}});
      each.emplace_back(Store{values[copy], value});
    }
    return in_batches({turn, std::move(each)}, uses(scatter_.value, scatter_.old) ? kEntriesInFlight : 1);
  }

  Sweep write_rows() const {
    Axis destination = make_axis("destination", destinations_);
    Body body;
    Expr begin = named(body, "begin", buckets_.begin(destination.var));
    Expr end = named(body, "end", buckets_.end(destination.var));
    Body row;
    Exprs values;
    for (int copy = 0; copy < tiles_.copies; ++copy) {
      Expr first = first_value(element(destination.var, tiles_.clamped(column(copy))));
      // In place of a column past the end, the last one is another thread's to read.
      if (fill_ == nullptr) first = if_then_else(column(copy) < tiles_.columns, first, integer(first->dtype, 0));
      values.push_back(add_cell(row, "value", first));
    }
    append(row, runs_ ? Body{fold_bucket(values, begin, end)} : apply_in_order(values, begin, end));
    for (int copy = 0; copy < tiles_.copies; ++copy)
      row.emplace_back(
          If{column(copy) < tiles_.columns, {Store{element(destination.var, column(copy)), values[copy]}}, {}});
    body.emplace_back(If{fill_ != nullptr ? boolean(true) : begin < end, std::move(row), {}});
    return over_rows(destination, std::move(body));
  }

  // The entries are read along the columns and the target is written along the destinations, with a tile between.
  Step write_transposed() {
    if (!tiles_.lanes.is(Op::Const)) tiles_.lanes = kWarp;
    int64_t lanes = *tiles_.lanes.as_int();
    int64_t teams = kGpuThreads / lanes;
    int64_t rows = std::max<int64_t>(teams, kWarp);
    int64_t width = lanes * tiles_.copies;
    Expr thread = size_var("thread");
    Axis block = make_axis("block", ceil_div(destinations_, rows) * tiles_.count());
    Body body = {Let{tile_, floor_mod(block.var, tiles_.count())}, Let{lane_, floor_mod(thread, lanes)}};
    Expr first_row = named(body, "first_row", floor_div(block.var, tiles_.count()) * rows);
    Buffer tile = add_shared(body, "tile", scatter_.target->dtype, {rows, width + 1});
    Buffer bounds = add_shared(body, "bounds", DType::Int32, {2, rows});
    auto bound = [&](int which, const Expr& row) { return load(bounds, {which, row}); };
    Expr own = first_row + thread;
    Body fetch;
    for (int which : {0, 1}) {
      Expr found = if_then_else(own < destinations_, which == 0 ? buckets_.begin(own) : buckets_.end(own), 0);
      fetch.emplace_back(Store{bound(which, thread), cast(DType::Int32, found)});
    }
    append(body, {If{thread < rows, with_loads_first(std::move(fetch)), {}}, Barrier{}});

    Axis round = make_axis("round", rows / teams);
    Expr row = round.var * teams + floor_div(thread, lanes);
    Body each;
    Expr begin = named(each, "begin", cast(DType::Int64, bound(0, row)));
    Expr end = named(each, "end", cast(DType::Int64, bound(1, row)));
    Exprs totals = add_totals(each);
    each.push_back(fold_bucket(totals, begin, end));
    for (int copy = 0; copy < tiles_.copies; ++copy)
      each.emplace_back(Store{load(tile, {row, copy * lanes + lane_}), totals[copy]});
    append(body, {For{round, std::move(each)}, Barrier{}});

    Axis turn = make_axis("turn", rows * width / kGpuThreads);
    row = floor_mod(thread, rows);
    Expr offset = turn.var * (kGpuThreads / rows) + floor_div(thread, rows);
    Expr target = element(first_row + row, tile_ * width + offset);
    Body write = {If{tile_ * width + offset < tiles_.columns,
                     {Store{target, combined(first_value(target), load(tile, {row, offset}))}},
                     {}}};
    Expr changes = fill_ != nullptr ? first_row + row < destinations_ : bound(0, row) < bound(1, row);
    body.emplace_back(If{changes, {For{turn, std::move(write), LoopKind::Unrolled}}, {}});
    return launcher_.kernel(block, thread, std::move(body), {});
  }

  const Scatter& scatter_;
  /// What the sort carried in place of the entries' numbers, or null.
  Expr carried_;
  const Fill* fill_;
  Buckets buckets_;
  GpuLauncher& launcher_;
  Expr entries_;
  Expr destinations_;
  ColumnTiles tiles_;
  Expr tile_ = size_var("tile");
  Expr lane_ = size_var("lane");
  Expr levels_;
  /// Null unless the updates may be reordered.
  Buffer runs_;
};

}  // namespace

std::vector<Step> SortedScatters::schedule(const Scatter& scatter, const Fill* fill, const Expr& used) {
  Exprs key = scatter.key(any_entry_);
  bool is_steady = std::ranges::none_of(key, [&](const Expr& part) { return loads_any(part, changing_); });
  auto found = is_steady ? std::ranges::find(sorts_, key, &Sort::key) : sorts_.end();
  Expr shares = found == sorts_.end() ? boolean(false) : found->used == used ? boolean(true) : found->used;
  return launcher_.under_rule("scatter by sorting its entries", [&] {
    std::vector<Step> steps;
    if (!shares.is(0))
      steps = only_if(shares, Gatherer(scatter, fill, simplify(used & shares), found->buckets, {}, launcher_).run({}));
    if (shares.is(1)) return steps;
    Expr sorts = simplify(used & ~shares);
    Expr carried = shares.is(0) ? worth_carrying(scatter) : Expr();
    std::vector<Step> own;
    std::vector<Sweep> sweeps;
    Buckets buckets = sort_into_buckets(scatter, carried, sorts, launcher_, own, sweeps);
    if (!carried) sorts_.push_back({key, sorts, buckets});
    append(own, Gatherer(scatter, fill, sorts, buckets, carried, launcher_).run(std::move(sweeps)));
    append(steps, only_if(~shares, std::move(own)));
    return steps;
  });
}

}  // namespace weft::passes
