// The CPU rule for sums of products. A task copies a block of the right factor into the second-level cache, as the type
// of the sum and with its padding filled in. Strips of the left factor then go past it, each meeting a few vectors at a
// time in a tile of registers. The left factor is read in place if it is a plain tensor that runs along the depth.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "ir/simplify.h"
#include "passes/schedule/contraction.h"
#include "passes/schedule/cost.h"
#include "passes/schedule/cpu_loops.h"
#include "passes/schedule/flat_loops.h"
#include "passes/schedule/row_forms.h"
#include "passes/schedule/rules.h"
#include "passes/schedule/split_rows.h"

namespace weft::passes {

using namespace ir;

namespace {

// With fewer rows, copying the right factor costs more than it saves.
constexpr int64_t kFewestRows = 13;
constexpr int64_t kFewestColumns = 12;
// Half of the smallest second-level cache.
constexpr int64_t kBlockBytes = 256 << 10;
constexpr int64_t kDeepestBlock = 1024;
// Fewer totals than this wait for each other.
constexpr int64_t kFewestTotals = 10;
// Filling and emptying the tiles waits for the outer caches, so an instruction there takes as long as so many within.
constexpr int64_t kPacking = 8;

struct Tiling {
  int lanes = 1;
  /// The tile of registers.
  int64_t rows = 1;
  int64_t vectors = 1;
  /// What a task takes at a time.
  int64_t block_rows = 1;
  int64_t block_columns = 1;
  int64_t block_depth = 1;
  /// In a band, this many rows start their tiles at the same column.
  int64_t band_rows = 1;

  int64_t columns() const { return vectors * lanes; }
};

// The tile that takes the fewest cycles over the whole result, the waste at its edges included.
void choose_registers(const Contraction& product, int vector_bytes, Tiling& tiling) {
  const int64_t registers = vector_bytes == 64 ? 32 : vector_bytes == 32 ? 16 : 15;
  // More rows than this, read in place, may overflow a cache set.
  constexpr int64_t kMostRows = 8;
  int64_t all_rows = planned(count_points(product.rows));
  double least = HUGE_VAL;
  for (int64_t rows = 1; rows <= kMostRows; ++rows) {
    for (int64_t vectors = 1; rows * vectors + std::min(rows, vectors) + 1 <= registers; ++vectors) {
      int64_t columns = planned(count_points(product.columns)) + (product.is_band ? rows - 1 : 0);
      int64_t tiles = divide_up(all_rows, rows) * divide_up(columns, vectors * tiling.lanes);
      double cycles = static_cast<double>(tiles * (10 * std::max(rows * vectors, kFewestTotals) + rows + 5 * vectors));
      if (cycles < least) std::tie(least, tiling.rows, tiling.vectors) = {cycles, rows, vectors};
    }
  }
}

Tiling choose_tiling(const Contraction& product, int vector_bytes) {
  const int bytes = bytes_of(product.sum->dtype);
  Tiling tiling{vector_bytes / std::max(bytes, 4)};
  choose_registers(product, vector_bytes, tiling);
  if (product.is_band) {
    // Loads are faster from whole vectors, and the last tile often has room for that.
    auto tiles = [&](int64_t rows) {
      return divide_up(planned(count_points(product.columns)) + rows - 1, tiling.columns());
    };
    bool aligns = tiling.lanes % tiling.rows == 0 && tiles(tiling.lanes) == tiles(tiling.rows);
    tiling.band_rows = aligns ? tiling.lanes : tiling.rows;
  }
  int64_t rows = planned(count_points(product.rows));
  int64_t columns = planned(count_points(product.columns));
  int64_t depth = planned(count_points(product.depth));
  int64_t batch = count_points(product.batch).as_int().value_or(1);
  tiling.block_depth = divide_up(depth, divide_up(depth, kDeepestBlock));
  // Equal blocks, each a multiple of `unit` and at most about `most`.
  auto even = [](int64_t whole, int64_t most, int64_t unit) {
    return round_up(divide_up(whole, divide_up(whole, std::max(most / unit, int64_t{1}) * unit)), unit);
  };
  int64_t widest = std::min<int64_t>(kBlockBytes / bytes / tiling.block_depth, 512);
  tiling.block_columns = even(columns, widest, tiling.columns());
  // A band's block is as wide as it is tall. Partial sums, if there are any, have to stay in cache as well.
  bool is_one_block = count_points(product.depth).is(Op::Const) && depth == tiling.block_depth;
  int64_t tallest = product.is_band ? 128 : is_one_block && count_points(product.rows).is(Op::Const) ? 1024 : 384;
  tiling.block_rows = even(rows, tallest, std::max(tiling.rows, tiling.band_rows));
  // Narrower blocks cost nothing but reads of the left factor. Shorter ones copy the right factor more often.
  auto tasks = [&] { return batch * divide_up(rows, tiling.block_rows) * divide_up(columns, tiling.block_columns); };
  auto is_large = [&] { return tiling.block_rows * tiling.block_columns * depth >= 8 * kTaskOperations; };
  while (tasks() < kEnoughTasks && is_large()) {
    if (tiling.block_columns >= std::max<int64_t>(2 * tiling.columns(), 128)) {
      tiling.block_columns = round_up(tiling.block_columns / 2, tiling.columns());
    } else if (tiling.block_rows >= 192 && !product.is_band) {
      tiling.block_rows = round_up(tiling.block_rows / 2, tiling.rows);
    } else {
      break;
    }
  }
  return tiling;
}

// Part of the points of some axes, in row-major order.
struct Span {
  Axes axes;
  Expr begin;
  Expr count;
};

class ProductWriter {
 public:
  ProductWriter(const Contraction& product, const Problem& problem)
      : product_(product), problem_(problem), tiling_(choose_tiling(product, problem.vector_bytes)) {}

  const Tiling& tiling() const { return tiling_; }

  Axes blocks(const Expr& height) const {
    Axes blocks = product_.batch;
    blocks.push_back(make_axis("row_block", simplify(ceil_div(count_points(product_.rows), height))));
    blocks.push_back(
        make_axis("column_block", simplify(ceil_div(count_points(product_.columns), tiling_.block_columns))));
    return blocks;
  }

  Step step(const RowProgram& program) { return finish_for_cpu(run(), cost(program)); }

 private:
  // A symbolic number of rows is cut when it is known: evenly, and into as many blocks as there is work for.
  Expr block_height() const {
    constexpr int64_t kShortestBlock = 48;
    // Writing a result takes as long as so many steps along the depth.
    constexpr int64_t kStepsForResult = 32;
    if (product_.is_band || count_points(product_.rows).is(Op::Const)) return tiling_.block_rows;
    auto points = [&](const Axes& axes) { return maximum(most_points(axes, problem_.known), 1); };
    Expr rows = points(product_.rows);
    Expr columns = points(product_.columns);
    Expr for_row = minimum(columns, tiling_.block_columns) * (points(product_.depth) + kStepsForResult);
    Expr shortest = maximum(floor_div(2 * kTaskOperations, maximum(for_row, 1)), kShortestBlock);
    Expr others = maximum(points(product_.batch) * ceil_div(columns, tiling_.block_columns), 1);
    Expr wanted = minimum(ceil_div(kEnoughTasks, others), floor_div(rows, shortest));
    Expr cuts = maximum(maximum(ceil_div(rows, tiling_.block_rows), wanted), 1);
    return simplify(maximum(ceil_div(ceil_div(rows, cuts), tiling_.rows), 1) * tiling_.rows);
  }

  // Whole tiles are computed, and each factor is packed again for every block of the other.
  Cost cost(const RowProgram& program) const {
    const Exprs& known = problem_.known;
    auto instructions = [&](const Axes& first, const Axes& second, const Body& body) {
      Axes axes = product_.batch;
      append(axes, first);
      append(axes, second);
      return count_instructions({axes, body}, known, problem_.vector_bytes);
    };
    Axes sums = product_.batch;
    append(sums, product_.depth);
    Expr rows = most_points(product_.rows, known);
    Expr columns = most_points(product_.columns, known);
    Expr tiles = ceil_div(rows, tiling_.rows) * ceil_div(columns + tiling_.band_rows - 1, tiling_.columns());
    Cost cost = cost_of({serial_sweep(program)}, known, problem_.vector_bytes);
    // Loads take half the time of multiply-adds, and a tile costs as much to start and end as so many steps.
    constexpr int64_t kStepsAroundTile = 12;
    int64_t step = std::max(tiling_.rows * tiling_.vectors, kFewestTotals) + (tiling_.rows + tiling_.vectors) / 2;
    Expr steps = most_points(sums, known) + kStepsAroundTile * most_points(product_.batch, known);
    cost.operations = tiles * steps * step +
                      kPacking * instructions(product_.depth, product_.right_columns, {Evaluate{product_.right}}) *
                          (product_.is_band ? 1 : ceil_div(rows, block_height())) +
                      kPacking * instructions(product_.rows, product_.columns, product_.epilogue);
    if (!left_in_place()) {
      cost.operations = cost.operations + kPacking *
                                              instructions(product_.rows, product_.depth, {Evaluate{product_.left}}) *
                                              ceil_div(columns, tiling_.block_columns);
    }
    return cost;
  }

  Body run() {
    Body out;
    Expr height = named(out, "height", block_height());
    Axes axes = blocks(height);
    int64_t operations = tiling_.block_rows * tiling_.block_columns * planned(count_points(product_.depth)) / 4;
    append(out, in_tasks(count_points(axes), operations, [&](const Expr& position) {
             Body body = bind_point(axes, position);
             rows_ = span(body, product_.rows, axes[axes.size() - 2].var, height);
             columns_ = span(body, product_.columns, axes.back().var, tiling_.block_columns);
             append(body, write_task());
             return body;
           }));
    return out;
  }

  static Span span(Body& out, const Axes& axes, const Expr& block, const Expr& size) {
    Expr whole = count_points(axes);
    if ((whole <= size).is(1)) return {axes, 0, whole};
    bool even = simplify(floor_mod(whole, size)).is(0);
    return {axes, block * size, even ? size : named(out, "count", minimum(size, whole - block * size))};
  }

  // `body` at each point of the span, in vectors along its last axis. `offset` counts the points from its beginning.
  Body each_point(const Span& span, const Expr& offset, Body body) const {
    Sweep sweep{span.axes, std::move(body)};
    if (sweep.axes.size() > 1) merge_axes(sweep);
    const Axis last = sweep.axes.back();
    int lanes = lanes_for(sweep.body, problem_.vector_bytes, span.count.is(Op::Const) ? span.count : last.extent);
    lanes = std::min(lanes, lanes_for(sweep.body, problem_.vector_bytes, last.extent));
    auto run = [&](const Expr& first, const Expr& first_offset, const Expr& count) {
      return run_of(count, lanes, [&](const Expr& i) {
        return instantiate(sweep.body, {{last.var, first + i}, {offset, first_offset + i}}, {});
      });
    };
    if (sweep.axes.size() == 1) return run(span.begin, 0, span.count);
    sweep.axes.pop_back();
    Expr length = maximum(last.extent, 1);
    Expr first_line = floor_div(span.begin, length);
    return {loop("line", ceil_div(span.begin + span.count, length) - first_line, [&](const Expr& line) {
      Body out;
      Expr index = named(out, "index", first_line + line);
      append(out, bind_point(sweep.axes, index));
      Expr first = named(out, "first", maximum(span.begin - index * length, 0));
      Expr count = named(out, "count", minimum(span.begin + span.count - index * length, last.extent) - first);
      append(out, run(first, index * length + first - span.begin, count));
      return out;
    })};
  }

  static bool needs_turning(const Expr& value, const Axes& rows, const Axes& columns) {
    return rows.size() == 1 && columns.size() == 1 && runs_along(value, rows) && !runs_along(value, columns);
  }

  Body pack(const Buffer& array, int64_t pitch, const Span& rows, const Span& columns, const Expr& value) const {
    if (needs_turning(value, rows.axes, columns.axes)) {
      auto at = [&](const Expr& row, const Expr& column) {
        return substitute(value, {{rows.axes[0].var, rows.begin + row}, {columns.axes[0].var, columns.begin + column}});
      };
      return fill_transposed(array, pitch, rows.count, columns.count, at, problem_.vector_bytes);
    }
    return {loop("row", rows.count, [&](const Expr& row) {
      Body body = bind_point(rows.axes, rows.begin + row);
      Expr offset = size_var("offset");
      append(body, each_point(columns, offset, {Store{element(array, row * pitch + offset), value}}));
      return body;
    })};
  }

  // The columns of a tile that lie past the edge are computed too, and whatever was there before could be denormal.
  Body pack_right(const Span& depth) const {
    Span columns = columns_;
    if (product_.is_band)
      columns = {product_.right_columns, rows_.begin + columns_.begin, rows_.count + columns_.count - 1};
    Body out;
    columns.count = named(out, "count", columns.count);
    append(out, pack(right_, right_pitch_, depth, columns, product_.right));
    Expr used = tiles_across() * tiling_.columns() +
                (product_.is_band ? floor_div(rows_.count - 1, tiling_.band_rows) * tiling_.band_rows : 0);
    out.emplace_back(If{columns.count < used,
                        {loop(
                            "row", depth.count,
                            [&](const Expr& row) {
                              return run_of(used - columns.count, std::min(tiling_.lanes, 4), [&](const Expr& i) {
                                return Body{Store{element(right_, row * right_pitch_ + columns.count + i),
                                                  integer(right_->dtype, 0)}};
                              });
                            })},
                        {}});
    return out;
  }

  Expr tiles_across() const { return ceil_div(columns_.count + tiling_.band_rows - 1, tiling_.columns()); }

  // `left(i, k)` is the factor for row i of the strip, and `sums` is where that row's sums start.
  Body write_tile(const ValueAt& left, const Expr& right_column, const Expr& sums, const Expr& depth,
                  const Expr& is_first) const {
    const int lanes = tiling_.lanes;
    const DType dtype = product_.sum->dtype;
    Body out;
    Buffer totals = add_array(out, "totals", dtype, tiling_.rows * tiling_.columns());
    auto each = [&](const std::function<void(int64_t, int64_t, const Expr&, const Expr&)>& visitor) {
      // The shorter side goes innermost, since its operands stay in registers.
      bool tall = tiling_.rows >= tiling_.vectors;
      for (int64_t n = 0; n < tiling_.rows * tiling_.vectors; ++n) {
        int64_t i = tall ? n / tiling_.vectors : n % tiling_.rows;
        int64_t j = tall ? n % tiling_.vectors : n / tiling_.rows;
        visitor(i, j, element(totals, n * lanes, lanes), element(sums_, sums + i * sums_pitch_ + j * lanes, lanes));
      }
    };
    If start{is_first};
    each([&](int64_t, int64_t, const Expr& total, const Expr& saved) {
      start.then_body.emplace_back(Store{total, broadcast(integer(dtype, 0), lanes)});
      start.else_body.emplace_back(Store{total, saved});
    });
    out.emplace_back(std::move(start));
    auto step = [&](const Expr& k) {
      Body body;
      Exprs lefts(tiling_.rows);
      Exprs rights(tiling_.vectors);
      each([&](int64_t i, int64_t j, const Expr& total, const Expr&) {
        if (!rights[j]) {
          body.emplace_back(Let{rights[j] = data_var("right", dtype, lanes),
                                element(right_, k * right_pitch_ + right_column + j * lanes, lanes)});
        }
        if (!lefts[i]) body.emplace_back(Let{lefts[i] = data_var("left", dtype, lanes), broadcast(left(i, k), lanes)});
        body.emplace_back(Store{total, total + lefts[i] * rights[j]});
      });
      return body;
    };
    constexpr int64_t kSteps = 4;
    Expr groups = floor_div(depth, kSteps);
    out.emplace_back(loop("group", groups, [&](const Expr& group) {
      return Body{unrolled("k", kSteps, [&](const Expr& k) { return step(group * kSteps + k); })};
    }));
    out.emplace_back(loop("k", floor_mod(depth, kSteps), [&](const Expr& k) { return step(groups * kSteps + k); }));
    each([&](int64_t, int64_t, const Expr& total, const Expr& saved) { out.emplace_back(Store{saved, total}); });
    return out;
  }

  Body write_results(const Expr& first_row, const Expr& sums) const {
    return {loop("row", minimum(tiling_.rows, rows_.count - first_row), [&](const Expr& row) {
      Body body = bind_point(product_.rows, rows_.begin + first_row + row);
      Expr offset = size_var("offset");
      Body epilogue = product_.epilogue;
      substitute(epilogue,
                 {{product_.sum, element(sums_, sums + row * (sums_pitch_ + (product_.is_band ? 1 : 0)) + offset)}});
      append(body, each_point(columns_, offset, std::move(epilogue)));
      return body;
    })};
  }

  // The left factor with one axis of depth, if it can be read where it is.
  std::optional<Sweep> left_in_place() const {
    Sweep sweep{product_.depth, {Evaluate{product_.left}}};
    if (sweep.axes.size() > 1) merge_axes(sweep);
    const Expr& value = sweep.body[0].as<Evaluate>()->value;
    bool plain = value.is(Op::Load) && sweep.axes.size() == 1 && stride_along(value, sweep.axes[0].var) == 1;
    return plain ? std::optional(sweep) : std::nullopt;
  }

  // A shallow product does little with each element, and would wait for memory at the start of every strip and task.
  Body prefetch_ahead(const Span& depth, const Expr& first_row) const {
    constexpr int64_t kStripsAhead = 4;
    constexpr int64_t kShallow = 256;
    if (tiling_.block_depth > kShallow || product_.depth.size() > 1) return {};
    const Expr& k = product_.depth[0].var;
    Body out;
    if (runs_along(product_.left, product_.depth)) {
      out.emplace_back(loop("row", tiling_.rows, [&](const Expr& row) {
        ExprMap<Expr> point = point_at(product_.rows, rows_.begin + first_row + row + kStripsAhead * tiling_.rows);
        point[k] = depth.begin;
        return prefetch_lines(tensor_loads(product_.left), point, tiling_.block_depth);
      }));
    }
    if (!product_.is_band || !runs_along(product_.right, product_.right_columns)) return out;
    // Each strip asks for its share of what the next block of rows will add.
    int64_t share = divide_up(tiling_.block_depth * tiling_.rows, tiling_.block_rows);
    out.emplace_back(loop("row", share, [&](const Expr& row) {
      Expr column = rows_.begin + columns_.begin + tiling_.block_rows + columns_.count - 1;
      return prefetch_lines(tensor_loads(product_.right),
                            {{k, depth.begin + floor_div(first_row, tiling_.rows) * share + row},
                             {product_.right_columns[0].var, column}},
                            tiling_.block_rows);
    }));
    return out;
  }

  Body write_strips(const Span& depth, const Expr& is_first, const Expr& is_last, bool keeps_sums) const {
    std::optional<Sweep> in_place = left_in_place();
    // Rows are turned in squares of eight.
    int64_t group_rows =
        needs_turning(product_.left, product_.rows, product_.depth) ? std::lcm(tiling_.rows, 8) : tiling_.rows;
    // An odd number of cache lines, so that the rows fall in different sets.
    int64_t pitch = round_up(tiling_.block_depth, 32) + 16;
    return {loop("group", ceil_div(rows_.count, group_rows), [&](const Expr& group) {
      Body out;
      Span rows{product_.rows, rows_.begin + group * group_rows,
                named(out, "count", minimum(group_rows, rows_.count - group * group_rows))};
      Buffer packed = in_place ? nullptr : add_array(out, "left", product_.left->dtype, group_rows * pitch);
      if (packed) append(out, pack(packed, pitch, rows, depth, product_.left));
      Expr strips = group_rows == tiling_.rows ? 1 : ceil_div(rows.count, tiling_.rows);
      out.emplace_back(loop("strip", strips, [&](const Expr& strip) {
        Body body;
        Exprs members;
        // Rows past the edge repeat the last one.
        for (int64_t i = 0; i < tiling_.rows; ++i)
          members.push_back(named(body, "member", minimum(strip * tiling_.rows + i, rows.count - 1)));
        auto left = [&](const Expr& i, const Expr& k) {
          const Expr& member = members[*i.as_int()];
          if (packed) return element(packed, member * pitch + k);
          ExprMap<Expr> point = point_at(product_.rows, rows.begin + member);
          point[in_place->axes[0].var] = depth.begin + k;
          return substitute(in_place->body[0].as<Evaluate>()->value, point);
        };
        Expr first_row = group * group_rows + strip * tiling_.rows;
        Expr sums = keeps_sums ? first_row * sums_pitch_ : 0;
        Expr shift = product_.is_band ? floor_mod(first_row, tiling_.band_rows) : 0;
        append(body, prefetch_ahead(depth, first_row));
        body.emplace_back(loop("tile", tiles_across(), [&](const Expr& tile) {
          Expr column = tile * tiling_.columns();
          return write_tile(left, column + (product_.is_band ? first_row - shift : 0), sums + column, depth.count,
                            is_first);
        }));
        body.emplace_back(If{is_last, write_results(first_row, sums + shift), {}});
        return body;
      }));
      return out;
    })};
  }

  Body write_task() {
    Body out;
    Expr whole_depth = count_points(product_.depth);
    // With no depth at all, one empty block still writes the results.
    Expr blocks = named(out, "blocks", maximum(ceil_div(whole_depth, tiling_.block_depth), 1));
    sums_pitch_ =
        round_up(columns_.count.as_int().value_or(tiling_.block_columns) + tiling_.band_rows - 1, tiling_.columns());
    right_pitch_ = round_up(sums_pitch_ + (product_.is_band ? tiling_.block_rows : 0), 16);
    right_ = add_array(out, "right", product_.sum->dtype, tiling_.block_depth * right_pitch_);
    sums_ =
        add_array(out, "sums", product_.sum->dtype, (blocks.is(1) ? tiling_.rows : tiling_.block_rows) * sums_pitch_);
    out.emplace_back(loop("block", blocks, [&](const Expr& block) {
      Body body;
      Span depth =
          whole_depth.is(Op::Const)
              ? span(body, product_.depth, block, tiling_.block_depth)
              : Span{product_.depth, block * tiling_.block_depth,
                     named(body, "count", minimum(tiling_.block_depth, whole_depth - block * tiling_.block_depth))};
      append(body, pack_right(depth));
      append(body, write_strips(depth, eq(block, 0), eq(block + 1, blocks), !blocks.is(1)));
      return body;
    }));
    return out;
  }

  const Contraction& product_;
  const Problem& problem_;
  Tiling tiling_;
  Span rows_;
  Span columns_;
  Buffer right_;
  int64_t right_pitch_ = 0;
  Buffer sums_;
  int64_t sums_pitch_ = 0;
};

}  // namespace

Offers cpu_contraction(const Problem& problem) {
  std::optional<Contraction> product = problem.rows ? contraction_of(*problem.rows) : std::nullopt;
  Expr suits = product ? is_worth_tiling(*product, kFewestRows, kFewestColumns) : boolean(false);
  if (suits.is(0) || count_points(problem.rows->rows).is(0)) return {};
  ProductWriter writer(*product, problem);
  Schedule schedule{str("{} in {}x{} register tiles", product->is_band ? "a band" : "a product", writer.tiling().rows,
                        writer.tiling().columns())};
  // A small result of a long sum is shared out by its depth.
  int64_t tasks = count_points(writer.blocks(writer.tiling().block_rows)).as_int().value_or(INT64_MAX);
  int64_t depth = count_points(product->depth).as_int().value_or(0);
  if (tasks <= kEnoughTasks / 4 && depth >= 2 * kDeepestBlock) {
    int64_t length = std::max(kDeepestBlock, divide_up(depth, kEnoughTasks / tasks));
    SplitPass split = split_rows(*problem.rows, length, true, schedule.workspace)[0];
    if (std::optional<Contraction> chunks = contraction_of(split.chunks)) {
      schedule.rule += ", in chunks of its depth";
      schedule.steps = {ProductWriter(*chunks, problem).step(split.chunks), cpu_totals(*split.totals, problem)};
      return {{suits, std::move(schedule)}};
    }
    schedule.workspace.clear();
  }
  schedule.steps = {writer.step(*problem.rows)};
  return {{suits, std::move(schedule)}};
}

}  // namespace weft::passes
