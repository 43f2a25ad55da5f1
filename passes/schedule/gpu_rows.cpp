// The GPU rule for reductions, and for the stages that go with them. Some threads of a block share each row: neighbours
// if memory runs along the rows, and every so many if it runs across them. They combine their totals by exchanges within
// a warp, and then through shared memory. A row that several passes read stays in registers if it fits.
// Rows that share operands are computed together. If there are too few rows to fill the GPU, they are cut into chunks.
#include <algorithm>
#include <bit>

#include "ir/simplify.h"
#include "passes/schedule/flat_loops.h"
#include "passes/schedule/gpu_loops.h"
#include "passes/schedule/row_forms.h"
#include "passes/schedule/rules.h"
#include "passes/schedule/split_rows.h"

namespace weft::passes {

using namespace ir;

namespace {

constexpr int64_t kThreads = 256;
constexpr int64_t kMostThreads = 1024;
// With 64 bytes in flight for each, this many threads reach the memory's bandwidth.
constexpr int64_t kBusyThreads = kMultiprocessors * 960;
// Registers that a thread may fill with its part of a row.
constexpr int64_t kResidentElements = 32;
// With more totals than this, a thread is short of registers, and combining them takes a while.
constexpr int64_t kFewTotals = 4;
// Written out in full, a row this short shows the compiler which loads its lanes have in common, as in a stencil.
constexpr int64_t kSmallWindow = 64;

int64_t floor_power(int64_t value) {
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::max<int64_t>(value, 1))));
}
int64_t ceil_power(int64_t value) { return floor_power(2 * value - 1); }

int64_t count_totals(const RowProgram& program) {
  int64_t most = 0;
  for (const RowPass& pass : program.passes) most = std::max(most, std::ssize(pass.folds));
  return most;
}

struct Layout {
  bool across = false;
  /// Neighbours in memory that a thread takes together: points, or rows if `across`.
  int lanes = 1;
  int64_t row_threads = 1;
  /// How many share a row.
  int64_t point_threads = 1;
  /// If rows stay in registers, the most vectors that a thread has.
  int64_t resident_turns = 0;
  /// Blocks take the rows from last to first.
  bool backwards = false;

  int64_t threads() const { return row_threads * point_threads; }
};

const Axis& vector_axis(const RowProgram& program, bool across) {
  return across ? program.rows.back() : program.inner.back();
}

int choose_lanes(RowProgram program, bool across) {
  const Axis axis = vector_axis(program, across);
  int widest = 0;
  for (RowPass& pass : program.passes) pass.at_end.clear();
  for (const Expr* expr : exprs_of(program)) {
    for (const Expr& access : tensor_loads(*expr))
      widest = std::max(widest, stride_along(access, axis.var) == 1 ? bytes_of(access->dtype) : 0);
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
  return {count_points(program.rows).as_int().value_or(8 * kBusyThreads),
          longest.value_or(kLongRow), longest.has_value()};
}

// Small grids get small blocks, which reach more multiprocessors.
int64_t threads_in_block(int64_t all_threads) {
  return std::clamp(floor_power(all_threads / kMultiprocessors), 2 * kWarp, kThreads);
}

Layout layout_along(const RowProgram& program, const Estimate& sizes) {
  Layout layout{false, choose_lanes(program, false)};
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
  while (threads < (many_totals ? kThreads : kMostThreads) && 2 * threads <= vectors && wants_more()) threads *= 2;
  layout.point_threads = threads;
  layout.row_threads = std::max<int64_t>(threads_in_block(sizes.rows * threads) / threads, 1);
  if (rereads && sizes.is_longest && sizes.length <= threads * kResidentElements)
    layout.resident_turns = divide_up(vectors, threads);
  return layout;
}

Layout layout_across(const RowProgram& program, const Estimate& sizes) {
  Layout layout{true, choose_lanes(program, true)};
  int64_t rows = divide_up(sizes.rows, layout.lanes);
  int64_t threads = sizes.length <= kSmallWindow ? 1 : std::min(floor_power(sizes.length / 16), kThreads / kWarp);
  // Fewer rows to a block make more blocks, as long as those rows span a cache line.
  int64_t fewest_rows = std::min(ceil_power(divide_up(planned(program.rows.back().extent), layout.lanes)), kWarp / std::min(layout.lanes, 4));
  int64_t most = (count_totals(program) > 1 ? kThreads : kMostThreads) / fewest_rows;
  while (threads < most && 16 * threads <= sizes.length && rows * threads < kBusyThreads) threads *= 2;
  layout.point_threads = threads;
  layout.row_threads = std::max(threads_in_block(rows * threads) / threads, fewest_rows);
  return layout;
}

class RowWriter {
 public:
  RowWriter(RowProgram program, const Layout& layout, const Expr& thread, Body& shared)
      : program_(std::move(program)),
        layout_(layout),
        row_lanes_(layout.across ? layout.lanes : 1),
        point_lanes_(layout.across ? 1 : layout.lanes),
        row_thread_(layout.across ? floor_mod(thread, layout.row_threads) : floor_div(thread, layout.point_threads)),
        point_thread_(layout.across ? floor_div(thread, layout.row_threads) : floor_mod(thread, layout.point_threads)),
        shared_(shared) {
    if (layout.resident_turns > 0)
      kept_ = keep_between_passes(program_, [](const Expr& value) { return !tensor_loads(value).empty(); });
    points_ = program_.inner;
    points_.back().extent = floor_div(points_.back().extent, point_lanes_);
    vectors_ = count_points(points_);
  }

  // For group number `group` of as many rows as a block has threads for.
  Body run(const Expr& group) {
    Axes rows = program_.rows;
    rows.back() = make_axis("row", simplify(floor_div(rows.back().extent, row_lanes_)));
    last_row_ = rows.back().var;
    // Threads past the last row repeat it, so that they reach every barrier, and store nothing.
    Expr position = group * layout_.row_threads + row_thread_;
    is_live_ = position < count_points(rows);
    Body body = bind_point(rows, minimum(position, count_points(rows) - 1));
    if (row_lanes_ == 1) body.emplace_back(Let{program_.rows.back().var, last_row_});
    for (const Buffer& cell : program_.cells) {
      int64_t count = has(kept_, cell) ? layout_.resident_turns * point_lanes_ : row_lanes_;
      arrays_[cell] = add_array(body, cell->name, cell->dtype, count);
    }
    for (RowPass& pass : program_.passes) append(body, write_pass(pass, &pass == &program_.passes.back()));
    return body;
  }

 private:
  Expr total(const Fold& fold, const Expr& lane) const { return element(arrays_.at(fold.total->buffer), lane); }

  // `body` in one lane of the thread's vector number `turn`, which is at `position` in the row.
  Body placed(Body body, const Expr& lane, const Expr& turn = 0, const Expr& position = {}) const {
    body = with_cells_at(std::move(body), [&](const Buffer& cell) {
      return element(arrays_.at(cell), has(kept_, cell) ? turn * point_lanes_ + lane : layout_.across ? lane : 0);
    });
    ExprMap<Expr> point = position ? point_at(points_, position) : ExprMap<Expr>();
    if (position && !layout_.across) point[points_.back().var] = point[points_.back().var] * point_lanes_ + lane;
    if (row_lanes_ > 1) point[program_.rows.back().var] = last_row_ * row_lanes_ + lane;
    substitute(body, point);
    return body;
  }

  static Body with_stores_only_if(const Expr& condition, Body body) {
    for (Stmt& stmt : body) {
      for (Body* inner : own_bodies(stmt)) *inner = with_stores_only_if(condition, std::move(*inner));
      if (stmt.as<Store>() && stmt.as<Store>()->target->buffer->scope == Scope::Global) stmt = If{condition, {stmt}, {}};
    }
    return body;
  }

  Body write_vector(const RowPass& pass, const Expr& turn, const Expr& position) const {
    Body out;
    std::vector<Buffer> terms;
    for (const Fold& fold : layout_.across ? std::vector<Fold>() : pass.folds)
      terms.push_back(add_array(out, "terms", fold.total->dtype, layout_.lanes));
    out.emplace_back(in_lanes(layout_.lanes, [&](const Expr& lane) {
      Body body = pass.at_points;
      for (size_t i = 0; i < pass.folds.size(); ++i) {
        const Fold& fold = pass.folds[i];
        body.emplace_back(layout_.across ? Store{fold.total, binary(fold.combiner, fold.total, fold.term)}
                                         : Store{element(terms[i], lane), fold.term});
      }
      return placed(with_stores_only_if(is_live_, share_loads(std::move(body))), lane, turn, position);
    }));
    out.emplace_back(unrolled("lane", layout_.lanes, [&](const Expr& lane) {
      Body body;
      for (size_t i = 0; i < terms.size(); ++i) {
        const Fold& fold = pass.folds[i];
        body.emplace_back(Store{total(fold, 0), binary(fold.combiner, total(fold, 0), element(terms[i], lane))});
      }
      return body;
    }));
    return out;
  }

  Expr position_of(const Expr& turn) const { return turn * layout_.point_threads + point_thread_; }

  For guarded_turns(const RowPass& pass, const Expr& first, int64_t count) const {
    return unrolled("turn", count, [&](const Expr& turn) {
      Expr position = position_of(first + turn);
      return Body{If{position < vectors_, write_vector(pass, turn, position), {}}};
    });
  }

  // Loads under no guard are all in flight at once, so the first pass starts with those that it keeps.
  Body write_resident(RowPass pass, bool is_first) const {
    auto is_kept = [&](const Stmt& stmt) { return is_first && has(kept_, stmt.as<Store>()->target->buffer); };
    Body loads;
    std::ranges::copy_if(pass.at_points, std::back_inserter(loads), is_kept);
    std::erase_if(pass.at_points, is_kept);
    For load_all = unrolled("turn", layout_.resident_turns, [&](const Expr& turn) {
      Expr position = minimum(position_of(turn), vectors_ - 1);
      return Body{in_lanes(layout_.lanes, [&](const Expr& lane) { return placed(loads, lane, turn, position); })};
    });
    return {If{0 < vectors_, {std::move(load_all)}, {}}, guarded_turns(pass, 0, layout_.resident_turns)};
  }

  Body write_streaming(const RowPass& pass) const {
    int64_t totals = std::ssize(pass.folds);
    int64_t at_once = totals <= 2 ? 4 * (layout_.lanes == 1 ? 2 : 1) : 2;
    int64_t window = vectors_.as_int().value_or(INT32_MAX);
    if (layout_.across && layout_.point_threads == 1 && window * totals <= kSmallWindow) at_once = std::max<int64_t>(window, 1);
    int64_t span = at_once * layout_.point_threads;
    Expr groups = floor_div(vectors_, span);
    Body body = {loop("group", groups, [&](const Expr& group) {
      return Body{unrolled("turn", at_once,
                           [&](const Expr& turn) { return write_vector(pass, turn, position_of(group * at_once + turn)); })};
    })};
    int64_t rest = vectors_.is(Op::Const) ? divide_up(*vectors_.as_int() % span, layout_.point_threads) : at_once;
    body.emplace_back(guarded_turns(pass, groups * at_once, rest));
    // A short row is little but its tail, whose guards would cost more than they save.
    return planned(vectors_) >= span ? split_interior(std::move(body)) : body;
  }

  For each_total(const RowPass& pass, const std::function<Body(size_t fold, const Expr& lane)>& body) const {
    return unrolled("lane", row_lanes_, [&](const Expr& lane) {
      Body all;
      for (size_t i = 0; i < pass.folds.size(); ++i) append(all, body(i, lane));
      return all;
    });
  }

  // Adds to `out` what all threads run. Returns what leaves the row's totals in a thread that then runs it.
  Body combine_threads(const RowPass& pass, Body& out) const {
    int64_t stride = layout_.across ? layout_.row_threads : 1;
    int64_t in_warp = std::clamp<int64_t>(kWarp / stride, 1, layout_.point_threads);
    for (int64_t distance = in_warp / 2; distance > 0; distance /= 2) {
      out.emplace_back(each_total(pass, [&](size_t i, const Expr& lane) {
        Expr own = total(pass.folds[i], lane);
        Expr other = data_var("other", own->dtype);
        return Body{Let{other, exchange(own, static_cast<int>(distance * stride))},
                    Store{own, binary(pass.folds[i].combiner, own, other)}};
      }));
    }
    int64_t warps = layout_.point_threads / in_warp;
    if (warps == 1 || pass.folds.empty()) return {};
    std::vector<Buffer> partials;
    for (const Fold& fold : pass.folds) {
      partials.push_back(
          add_array(shared_, "partials", fold.total->dtype, warps * layout_.row_threads * row_lanes_, Scope::Shared));
    }
    auto each_lane = [&](const Expr& warp, const std::function<Stmt(const Fold&, const Expr&, const Expr&)>& write) {
      return in_lanes(row_lanes_, [&](const Expr& lane) {
        Body body;
        for (size_t i = 0; i < partials.size(); ++i) {
          Expr partial = element(partials[i], (warp * layout_.row_threads + row_thread_) * row_lanes_ + lane);
          body.push_back(write(pass.folds[i], total(pass.folds[i], lane), partial));
        }
        return body;
      });
    };
    For publish = each_lane(floor_div(point_thread_, in_warp),
                            [](const Fold&, const Expr& own, const Expr& partial) { return Store{partial, own}; });
    append(out, {If{eq(floor_mod(point_thread_, in_warp), 0), {std::move(publish)}, {}}, Barrier{}});
    return {each_lane(0, [](const Fold&, const Expr& own, const Expr& partial) { return Store{own, partial}; }),
            unrolled("warp", warps - 1, [&](const Expr& warp) {
              return Body{each_lane(warp + 1, [](const Fold& fold, const Expr& own, const Expr& partial) {
                return Store{own, binary(fold.combiner, own, partial)};
              })};
            })};
  }

  Body write_pass(const RowPass& pass, bool is_last) const {
    Body out = {each_total(pass, [&](size_t i, const Expr& lane) {
      Expr own = total(pass.folds[i], lane);
      return Body{Store{own, identity_of(pass.folds[i].combiner, own->dtype)}};
    })};
    append(out, layout_.resident_turns > 0 ? write_resident(pass, &pass == program_.passes.data()) : write_streaming(pass));
    Body end = combine_threads(pass, out);
    Body results;
    for (const Fold& fold : pass.folds) results.emplace_back(Store{fold.total, with_initial(fold, fold.total)});
    // Every thread needs what later passes use, but one stores it.
    Expr stores = is_live_ & eq(point_thread_, 0);
    append(results, is_last ? pass.at_end : with_stores_only_if(stores, pass.at_end));
    end.emplace_back(in_lanes(row_lanes_, [&](const Expr& lane) { return placed(results, lane); }));
    out.emplace_back(If{is_last ? stores : boolean(true), std::move(end), {}});
    return out;
  }

  RowProgram program_;
  Layout layout_;
  int row_lanes_;
  int point_lanes_;
  Expr row_thread_;
  Expr point_thread_;
  Body& shared_;
  std::vector<Buffer> kept_;
  /// The inner axes, counted in vectors.
  Axes points_;
  Expr vectors_;
  Expr last_row_;
  Expr is_live_;
  BufferMap arrays_;
};

// Shared memory holds a partial total for each warp of each row. Fewer threads to a row need less of it.
Layout within_shared_memory(Layout layout, const RowProgram& program) {
  constexpr int64_t kSharedBytes = 36 << 10;
  int64_t bytes = 0;
  for (const RowPass& pass : program.passes) {
    for (const Fold& fold : pass.folds) bytes += bytes_of(fold.total->dtype);
  }
  int64_t rows_in_warp = layout.across ? std::min(layout.row_threads, kWarp) * layout.lanes : 1;
  while (layout.point_threads > 1 && layout.threads() > kWarp &&
         layout.threads() / kWarp * rows_in_warp * bytes > kSharedBytes)
    layout.point_threads /= 2;
  return layout;
}

Step write_kernel(const RowProgram& program, Layout layout, const Cost& cost, const Problem& problem) {
  layout = within_shared_memory(layout, program);
  int row_lanes = layout.across ? layout.lanes : 1;
  Expr blocks = ceil_div(count_points(program.rows), layout.row_threads * row_lanes);
  auto write = [&](const Expr& number, const Expr& thread, bool wide, Body& shared) {
    Expr block = layout.backwards ? blocks - 1 - number : number;
    if (wide) return RowWriter(program, layout, thread, shared).run(block);
    Layout narrow = layout;
    narrow.lanes = 1;
    narrow.resident_turns *= layout.lanes;
    RowWriter writer(program, narrow, thread, shared);
    return Body{loop("part", row_lanes, [&](const Expr& part) {
      Body body = writer.run(block * row_lanes + part);
      if (row_lanes > 1) body.emplace_back(Barrier{});
      return body;
    })};
  };
  Cost shared_out = cost;
  shared_out.serial_steps = ceil_div(cost.serial_steps, layout.point_threads);
  return gpu_kernel(blocks, layout.threads(), is_multiple(vector_axis(program, layout.across).extent, layout.lanes), write,
                    problem.known, shared_out);
}

Layout layout_of(const RowProgram& program, bool across, const Estimate& sizes) {
  return across ? layout_across(program, sizes) : layout_along(program, sizes);
}

Schedule write_chunks(const RowProgram& program, std::vector<int64_t> tile, bool across, int64_t length,
                      const Problem& problem) {
  Schedule schedule;
  tile.insert(across ? tile.begin() : tile.end(), 1);
  bool backwards = false;
  for (const SplitPass& pass : split_rows(program, length, across, schedule.workspace)) {
    RowProgram tiles = tiled(pass.chunks, tile);
    Layout layout = layout_of(tiles, across, estimate(tiles));
    // Each trip starts with what the one before has just left in the cache.
    layout.backwards = std::exchange(backwards, !backwards);
    schedule.steps.push_back(write_kernel(tiles, layout, cost_of(pass.chunks, problem.known), problem));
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
  if (!sizes.is_longest) sizes.length = std::clamp<int64_t>(4 * kBusyThreads / std::max<int64_t>(sizes.rows, 1), 16, 512);
  return write_kernel(turned, layout_of(turned, across, sizes), cost_of(turned, problem.known), problem);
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

  // Chunks pay for a second launch if whole rows would leave much of the GPU idle, with many turns for each thread.
  const Layout whole = layout_of(tiles, across, estimate(tiles));
  Expr length = row_length(program);
  Expr threads = simplify(ceil_div(count_points(tiles.rows), across ? whole.lanes : 1) * whole.point_threads);
  int64_t points_per_turn = whole.point_threads * (across ? 1 : whole.lanes);
  int64_t busy = kBusyThreads / (count_tile(tile) > 1 ? 2 : 1);
  Expr splits = simplify((threads < busy * 2 / 3) & (16 * points_per_turn < length));
  // Two trips through memory are better than three.
  if (!across && program.passes.size() > 2) splits = simplify(splits | (4 * kMostThreads * kResidentElements <= length));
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
  auto offer = [&](const Expr& condition, const Layout& layout) {
    offers.push_back({condition, {rule, {write_kernel(tiles, layout, cost_of(program, problem.known), problem)}}});
  };
  if (!across && !length.is(Op::Const)) {
    for (int64_t longest : program.passes.size() > 1 ? std::vector<int64_t>{256, 1024, 4096, 16384} : std::vector<int64_t>{128, 1024})
      offer(length <= longest, layout_along(tiles, estimate(tiles, longest)));
  }
  offer(boolean(true), whole);
  return offers;
}

}  // namespace weft::passes
