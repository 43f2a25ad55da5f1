// The GPU rule for reductions, and for the stages that go with them. It decides how many threads share each row. Rows
// that share operands are computed together. If there are too few rows to fill the GPU, they are cut into chunks.
#include <algorithm>
#include <bit>

#include "ir/simplify.h"
#include "passes/schedule/cost.h"
#include "passes/schedule/gpu_loops.h"
#include "passes/schedule/gpu_row_threads.h"
#include "passes/schedule/row_forms.h"
#include "passes/schedule/rules.h"
#include "passes/schedule/split_rows.h"

namespace weft::passes {

using namespace ir;

namespace {

constexpr int64_t kThreads = 256;
constexpr int64_t kMostRowThreads = 1024;
// With 64 bytes in flight for each, this many threads reach the memory's bandwidth.
constexpr int64_t kBusyThreads = kMultiprocessors * 960;
// Registers that a thread may fill with its part of a row.
constexpr int64_t kResidentElements = 32;
// With more totals than this, a thread is short of registers, and combining them takes a while.
constexpr int64_t kFewTotals = 4;
// With more turns than this for each thread, chunks may pay.
constexpr int64_t kMostUncutTurns = 16;

int64_t floor_power(int64_t value) {
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::max<int64_t>(value, 1))));
}
int64_t ceil_power(int64_t value) { return floor_power(2 * value - 1); }

int64_t count_totals(const RowProgram& program) {
  int64_t most = 0;
  for (const RowPass& pass : program.passes) most = std::max(most, std::ssize(pass.folds));
  return most;
}

int choose_lanes(RowProgram program, bool across) {
  const Axis axis = (across ? program.rows : program.inner).back();
  int widest = 0;
  for (RowPass& pass : program.passes) pass.at_end.clear();
  for (const Expr* expr : exprs_of(program)) {
    for (const Expr& access : tensor_loads(*expr))
      widest = std::max(widest, usual_stride(access, axis.var) == 1 ? bytes_of(access->dtype) : 0);
  }
  int lanes = widest == 0 ? 1 : std::min(kWideBytes / widest, across && count_totals(program) > 1 ? 4 : 8);
  while (is_multiple(axis.extent, lanes).is(0)) lanes /= 2;
  return lanes;
}

// The sizes that a kernel is laid out for.
struct Estimate {
  int64_t rows = 0;
  int64_t length = 0;
  /// Whether no row is longer.
  bool is_longest = false;
};

// Symbolic sizes are taken to be large, unless the caller knows better.
Estimate estimate(const RowProgram& program, std::optional<int64_t> longest = {}) {
  constexpr int64_t kLongRow = 1 << 14;
  if (!longest) longest = row_length(program).as_int();
  return {count_points(program.rows).as_int().value_or(8 * kBusyThreads), longest.value_or(kLongRow),
          longest.has_value()};
}

// Small grids get small blocks, which reach more multiprocessors.
int64_t threads_in_block(int64_t all_threads) {
  return std::clamp(floor_power(all_threads / kMultiprocessors), 2 * kWarp, kThreads);
}

RowLayout layout_along(const RowProgram& program, const Estimate& sizes) {
  RowLayout layout{false, choose_lanes(program, false)};
  int64_t vectors = divide_up(sizes.length, layout.lanes);
  bool many_totals = count_totals(program) > kFewTotals;
  bool rereads = program.passes.size() > 1;
  int64_t turns = many_totals ? 16 : 16 / layout.lanes;
  // A row's threads read whole cache lines together.
  int64_t fewest = std::min(floor_power(vectors), kWarp / layout.lanes);
  int64_t threads = std::clamp(ceil_power(vectors / turns), fewest, kThreads);
  auto wants_more = [&] {
    return sizes.rows * threads < kBusyThreads / (many_totals ? 4 : 1) ||
           (rereads && sizes.length > threads * kResidentElements);
  };
  while (threads < (many_totals ? kThreads : kMostRowThreads) && 2 * threads <= vectors && wants_more()) threads *= 2;
  layout.point_threads = threads;
  layout.row_threads = std::max<int64_t>(threads_in_block(sizes.rows * threads) / threads, 1);
  if (rereads && sizes.is_longest && sizes.length <= threads * kResidentElements)
    layout.resident_turns = divide_up(vectors, threads);
  return layout;
}

RowLayout layout_across(const RowProgram& program, const Estimate& sizes) {
  RowLayout layout{true, choose_lanes(program, true)};
  int64_t rows = divide_up(sizes.rows, layout.lanes);
  int64_t threads = sizes.length <= kSmallWindow ? 1 : std::min(floor_power(sizes.length / 16), kThreads / kWarp);
  // Fewer rows to a block make more blocks, as long as those rows span a cache line.
  int64_t fewest_rows = std::min(ceil_power(divide_up(planned(program.rows.back().extent), layout.lanes)),
                                 kWarp / std::min(layout.lanes, 4));
  int64_t most = (count_totals(program) > 1 ? kThreads : kMostRowThreads) / fewest_rows;
  while (threads < most && 16 * threads <= sizes.length && rows * threads < kBusyThreads) threads *= 2;
  layout.point_threads = threads;
  layout.row_threads = std::max(threads_in_block(rows * threads) / threads, fewest_rows);
  return layout;
}

// Symbolic sizes that turn out small, as in decoding, are better shared among more threads than cut into chunks.
std::vector<std::pair<Expr, RowLayout>> layouts_for_few_rows_across(const RowProgram& program) {
  constexpr int64_t kUsualRows = 1 << 11;
  constexpr int64_t kMostRows = 1 << 16;
  const Expr rows = count_points(program.rows);
  const Expr length = row_length(program);
  std::vector<std::pair<Expr, RowLayout>> layouts;
  if (rows.is(Op::Const) && length.is(Op::Const)) return layouts;
  for (int64_t usual : length.is(Op::Const) ? std::vector{planned(length)} : std::vector<int64_t>{256, 1024}) {
    const RowLayout layout = layout_across(program, {rows.as_int().value_or(kUsualRows), usual});
    layouts.emplace_back(
        (rows <= kMostRows) & (layout.point_threads <= length) & (length <= kMostUncutTurns * layout.point_threads),
        layout);
  }
  return layouts;
}

// Shared memory holds a partial total for each warp of each row. Fewer threads to a row need less of it.
RowLayout within_shared_memory(RowLayout layout, const RowProgram& program) {
  constexpr int64_t kRowSharedBytes = 44 << 10;
  int64_t bytes = 0;
  for (const RowPass& pass : program.passes) {
    for (const Fold& fold : pass.folds) bytes += bytes_of(fold.total->dtype);
  }
  // The wide version of the kernel and the narrow one each have their own.
  int64_t rows_in_warp = layout.across ? std::min(layout.row_threads, kWarp) * (layout.lanes + 1) : 2;
  while (layout.point_threads > 1 && layout.threads() > kWarp &&
         layout.threads() / kWarp * rows_in_warp * bytes > kRowSharedBytes)
    layout.point_threads /= 2;
  return layout;
}

bool has_guarded_load(const Body& body) {
  bool found = false;
  visit(body, [&](const Expr& node) { found |= node.is(Op::IfThenElse) && (node[1]->loads || node[2]->loads); });
  return found;
}

// What a thread spends on each point beyond its arithmetic.
void add_cost_of_points(const RowProgram& program, const RowLayout& layout, const Exprs& known, Cost& cost) {
  // Finding a point on several axes takes divisions, which are slow unless by a constant.
  constexpr int64_t kDivision = 56;
  constexpr int64_t kDivisionByConstant = 6;
  // A lone block cannot hide its waits for memory. Across rows, loads under a guard do not even overlap.
  constexpr int64_t kWait = 8;
  constexpr int64_t kUnsharedWait = 100;
  constexpr int64_t kTurnsInFlight = 4;
  int64_t finding = 0;
  for (const Axis& axis : std::span(program.inner).subspan(1))
    finding += axis.extent.is(Op::Const) ? kDivisionByConstant : kDivision;
  bool waits_alone = layout.across && has_guarded_load(serial_sweep(program).body);
  Axes axes = program.rows;
  append(axes, program.inner);
  Expr points = most_points(axes, known) * std::ssize(program.passes);
  Expr length = floor_div(points, maximum(most_points(program.rows, known), 1));
  cost.operations = cost.operations + points * finding;
  cost.serial_steps = cost.serial_steps + length * (finding / kTurnsInFlight + (waits_alone ? kUnsharedWait : kWait));
}

// `tiles` is `program`, perhaps with several rows in each of its own.
Step write_kernel(const RowProgram& tiles, const RowLayout& layout, const RowProgram& program, const Problem& problem) {
  Cost cost = cost_of({serial_sweep(program)}, problem.known);
  add_cost_of_points(program, layout, problem.known, cost);
  return write_rows(tiles, within_shared_memory(layout, tiles), cost, problem.known);
}

RowLayout layout_of(const RowProgram& program, bool across, const Estimate& sizes) {
  return across ? layout_across(program, sizes) : layout_along(program, sizes);
}

Schedule write_chunks(const RowProgram& program, std::vector<int64_t> tile, bool across, int64_t length,
                      const Problem& problem) {
  Schedule schedule;
  tile.insert(across ? tile.begin() : tile.end(), 1);
  bool backwards = false;
  for (const SplitPass& pass : split_rows(program, length, across, schedule.workspace)) {
    RowProgram tiles = tiled(pass.chunks, tile);
    RowLayout layout = layout_of(tiles, across, estimate(tiles));
    // Each trip starts with what the one before has just left in the cache.
    layout.backwards = std::exchange(backwards, !backwards);
    schedule.steps.push_back(write_kernel(tiles, layout, pass.chunks, problem));
    if (pass.totals) schedule.steps.push_back(gpu_totals(*pass.totals, kThreads, problem));
  }
  return schedule;
}

}  // namespace

Step gpu_totals(const RowProgram& program, int64_t typical_rows, const Problem& problem) {
  RowProgram turned = flattened(program);
  bool across = turn_across_rows(turned);
  Estimate sizes = estimate(turned);
  sizes.rows = count_points(turned.rows).as_int().value_or(typical_rows);
  // Rows were cut into as many chunks as would keep the GPU busy.
  if (!sizes.is_longest)
    sizes.length = std::clamp<int64_t>(4 * kBusyThreads / std::max<int64_t>(sizes.rows, 1), 16, 512);
  return write_kernel(turned, layout_of(turned, across, sizes), turned, problem);
}

Offers gpu_rows(const Problem& problem) {
  if (!problem.rows) return {};
  RowProgram program = *problem.rows;
  bool across = turn_across_rows(program);
  // Each lane has its own totals across rows, but not along them.
  std::vector<int64_t> tile = choose_tile(program, across ? 16 : 36, across);
  RowProgram tiles = tiled(program, tile);
  std::string rule = str("threads {} rows{}", across ? "across" : "along",
                         count_tile(tile) > 1 ? str(", {} at a time", count_tile(tile)) : "");
  Offers offers;

  auto offer = [&](const Expr& condition, const RowLayout& layout) {
    offers.push_back({condition, {rule, {write_kernel(tiles, layout, program, problem)}}});
  };
  const RowLayout whole = layout_of(tiles, across, estimate(tiles));
  const Expr length = row_length(program);
  const Expr rows = count_points(tiles.rows);
  if (across) {
    for (const auto& [condition, layout] : layouts_for_few_rows_across(tiles)) {
      if (layout.point_threads > whole.point_threads) offer(condition, layout);
    }
  }

  // Chunks pay for a second launch if whole rows would leave much of the GPU idle, with many turns for each thread.
  Expr threads = simplify(ceil_div(rows, across ? whole.lanes : 1) * whole.point_threads);
  int64_t points_per_turn = whole.point_threads * (across ? 1 : whole.lanes);
  int64_t busy = kBusyThreads / (count_tile(tile) > 1 ? 2 : 1);
  Expr splits = simplify((threads < busy * 2 / 3) & (kMostUncutTurns * points_per_turn < length));
  // Two trips through memory are better than three.
  if (!across && program.passes.size() > 2)
    splits = simplify(splits | (4 * kMostRowThreads * kResidentElements <= length));
  if (!splits.is(0)) {
    int64_t chunk = (across ? 16 : 4) * points_per_turn;
    if (length.is(Op::Const) && threads.is(Op::Const)) {
      int64_t chunks = divide_up(busy, std::max<int64_t>(*threads.as_int(), 1));
      chunk = round_up(divide_up(*length.as_int(), chunks), 4 * points_per_turn);
    }
    if (!across) chunk = std::min<int64_t>(chunk, program.passes.size() > 1 ? 1 << 12 : 1 << 15);
    offers.push_back({splits, write_chunks(program, tile, across, chunk, problem)});
    offers.back().schedule.rule = rule + ", in chunks";
    if (splits.is(1)) return offers;
  }
  if (!across && !length.is(Op::Const)) {
    for (int64_t longest :
         program.passes.size() > 1 ? std::vector<int64_t>{256, 1024, 4096, 16384} : std::vector<int64_t>{128, 1024})
      offer(length <= longest, layout_along(tiles, estimate(tiles, longest)));
  }
  if (!across && length.is(Op::Const) && !rows.is(Op::Const)) {
    constexpr int64_t kFewRowsAlong = 512;
    RowLayout few = layout_along(tiles, {kFewRowsAlong / 2, *length.as_int(), true});
    if (few.point_threads != whole.point_threads) offer(rows <= kFewRowsAlong, few);
  }
  offer(boolean(true), whole);
  return offers;
}

}  // namespace weft::passes
