// The GPU rule for sums of products. A block keeps slices of both factors in shared memory, as the type of the sum and
// with their padding filled in, and fetches the next slices while it multiplies. Each thread sums a tile of registers.
// In a band, a thread's columns start at its first row, so that little is computed outside the band.
#include <algorithm>
#include <bit>

#include "ir/simplify.h"
#include "ir/speculation.h"
#include "passes/schedule/cost.h"
#include "passes/schedule/flat_loops.h"
#include "passes/schedule/gpu_loops.h"
#include "passes/schedule/gpu_tile_choice.h"
#include "passes/schedule/row_forms.h"
#include "passes/schedule/vectorize.h"

namespace weft::passes {

using namespace ir;

namespace {

// With no more rows than this, the rule for reductions reads the right factor as fast, without shared memory.
constexpr int64_t kTooFewRows = 4;
constexpr int64_t kFewestGpuColumns = 12;

struct SharedTiling {
  /// A block's part of the result, and the depth of its slices.
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  /// A thread's part.
  int64_t thread_rows = 0;
  int64_t thread_columns = 0;
  /// The time of one multiply-add on a full H100, against that of the largest tile.
  double slowdown = 1;

  Tile tile() const { return {rows, columns, depth}; }
  int64_t threads_down() const { return rows / thread_rows; }
  int64_t threads_across() const { return columns / thread_columns; }
  int64_t threads() const { return threads_down() * threads_across(); }
};

// Elements that a thread reads from shared memory at once.
int lanes_of(const Contraction& product) { return std::min(kWideBytes / bytes_of(product.sum->dtype), 4); }

Expr columns_to_cover(const Contraction& product) {
  return simplify(count_points(product.columns) + (product.is_band ? lanes_of(product) - 1 : 0));
}

Axes blocks_of(const Contraction& product, const SharedTiling& tiling) {
  return blocks_covering(product, columns_to_cover(product), tiling.tile());
}

SharedTiling band_tiling(const Contraction& product) {
  constexpr int64_t kMostVectors = 16;
  int64_t lanes = lanes_of(product);
  int64_t vectors = divide_up(columns_to_cover(product).as_int().value_or(8 * lanes), lanes);
  vectors = divide_up(vectors, divide_up(vectors, kMostVectors));
  int64_t each = vectors > 10 ? 2 : 1;
  return {kWarp * lanes, round_up(vectors, each) * lanes, 4 * lanes, lanes, each * lanes};
}

// From the most efficient to the one that makes the most blocks. Wide types get half of each.
std::vector<SharedTiling> product_tilings(const Contraction& product) {
  std::vector<SharedTiling> tilings = {{128, 128, 16, 8, 8, 1},  {64, 128, 16, 8, 4, 1.13}, {128, 64, 16, 8, 4, 1.2},
                                       {64, 64, 16, 8, 4, 1.24}, {128, 32, 16, 4, 4, 1.45}, {32, 128, 16, 4, 4, 1.45},
                                       {128, 16, 32, 4, 4, 1.8}, {32, 32, 32, 4, 4, 1.7}};
  if (bytes_of(product.sum->dtype) < 8) return tilings;
  return {{64, 64, 16, 4, 4}, {32, 32, 16, 2, 2, 2}};
}

// The time that the busiest multiprocessor takes, in its own units.
double predict(const Contraction& product, const SharedTiling& tiling, int64_t tiles, int64_t chunks) {
  int64_t blocks = chunks * tiles;
  int64_t blocks_each = divide_up(blocks, kMultiprocessors);
  // With fewer than two warps for each of its four schedulers, nothing hides a warp's waits.
  double warps = static_cast<double>(blocks_each * tiling.threads()) / kWarp;
  double slowdown = tiling.slowdown * (warps < 4 ? 1.3 * 4 / warps : warps < 8 ? 1.3 : 1);
  int64_t depth = divide_up(planned(count_points(product.depth)), chunks);
  // A second launch takes about two microseconds, and moves the partial sums.
  constexpr double kLaunch = 3.5e5;
  double combining = chunks > 1 ? kLaunch + 0.2 * static_cast<double>(blocks * tiling.rows * tiling.columns) : 0;
  return static_cast<double>(blocks_each * tiling.rows * tiling.columns * (depth + 2 * tiling.depth)) * slowdown +
         combining;
}

// One factor's slice: `length` rows or columns by the depth. Shared memory holds it with the depth outermost.
struct Slice {
  Expr value;
  Axes axes;
  Expr begin;
  int64_t length = 0;
  int64_t pitch = 0;
  /// Where its two copies start in shared memory.
  int64_t offset = 0;
  /// How the threads fetch it.
  bool along_depth = false;
  int lanes = 1;
  /// What a thread has loaded of the next slice.
  std::vector<Buffer> fetched;
};

Expr as_streaming(const Expr& node) {
  if (!node.is(Op::Load)) return node;
  ExprNode marked = *node.get();
  marked.access.streaming = true;
  return Expr(std::move(marked));
}

// Splits `value` into its loads, each of which `hold` puts aside, and the arithmetic on them. Then nothing waits for a
// load until the arithmetic runs. Where `is_needed` is false, what is held is 0.
Expr apart_from_loads(const Expr& value, const Expr& is_needed, const std::function<Expr(const Expr&)>& hold) {
  auto stays_zero = [](Expr part) {
    while (part.is(Op::Cast)) part = part[0];
    return part.is(Op::Load);
  };
  if (value.is(Op::IfThenElse) && !value[0]->loads && !may_divide_by_zero(value[0])) {
    Expr taken = apart_from_loads(value[1], is_needed & value[0], hold);
    if (value[2] == integer(value->dtype, 0) && stays_zero(taken)) return taken;
    return select(value[0], taken, apart_from_loads(value[2], is_needed & ~value[0], hold));
  }
  bool may_fail = is_division(value->op) && !is_float(value->dtype) && may_divide_by_zero(value);
  if (value.is(Op::Load) || value.is(Op::IfThenElse) || may_fail)
    return hold(if_then_else(is_needed, value, integer(value->dtype, 0)));
  Exprs operands;
  for (const Expr& operand : value->operands) operands.push_back(apart_from_loads(operand, is_needed, hold));
  return with_operands(value, std::move(operands));
}

class SharedProductWriter {
 public:
  SharedProductWriter(const Contraction& product, const SharedTiling& tiling, const Exprs& known)
      : product_(product), tiling_(tiling), known_(known), lanes_(lanes_of(product)) {}

  Body run(const Expr& block, const Expr& thread, bool wide, Body& shared) {
    Axes blocks = blocks_of(product_, tiling_);
    Body out = bind_point(blocks, block);
    thread_ = thread;
    down_ = floor_div(thread, tiling_.threads_across());
    across_ = floor_mod(thread, tiling_.threads_across());
    first_row_ = blocks[blocks.size() - 2].var * tiling_.rows;
    first_column_ = blocks.back().var * tiling_.columns;
    Slice left = slice(product_.left, product_.rows, first_row_, tiling_.rows, 0, wide, out);
    Slice right =
        slice(product_.right, product_.right_columns, first_column_ + (product_.is_band ? first_row_ : 0),
              tiling_.columns + (product_.is_band ? tiling_.rows : 0), 2 * tiling_.depth * left.pitch, wide, out);
    if (!memory_) {
      int64_t size = right.offset + 2 * tiling_.depth * right.pitch;
      memory_ = add_array(shared, "slices", product_.sum->dtype,
                          std::max(size, product_.is_band ? tiling_.rows * tiling_.columns : 0), Scope::Shared);
    }
    totals_ = add_array(out, "totals", product_.sum->dtype, tiling_.thread_rows * tiling_.thread_columns);
    out.emplace_back(unrolled("i", tiling_.thread_rows * tiling_.thread_columns, [&](const Expr& i) {
      return Body{Store{element(totals_, i), integer(totals_->dtype, 0)}};
    }));
    append(out, {fetch(left, 0), fetch(right, 0)});
    // The barrier keeps the compiler from putting off the loads. Past the last slice, they are all padding.
    out.emplace_back(loop("slice", ceil_div(count_points(product_.depth), tiling_.depth), [&](const Expr& index) {
      return Body{stash(left, index),      stash(right, index), fetch(left, index + 1),
                  fetch(right, index + 1), Barrier{},           multiply(left, right, floor_mod(index, 2))};
    }));
    append(out, product_.is_band ? write_band() : Body{write_results()});
    return out;
  }

 private:
  // Whether neighbours along `axes` can be loaded together, if sizes and addresses turn out to be aligned.
  bool has_vectors(const Expr& value, const Axes& axes) const {
    Sweep sweep{axes, {Evaluate{value}}};
    if (axes.size() > 1) merge_axes(sweep);
    const Expr& merged = sweep.body[0].as<Evaluate>()->value;
    if (!runs_along(merged, sweep.axes) ||
        (sweep.axes.size() > 1 && !is_multiple(sweep.axes.back().extent, lanes_).is(1)))
      return false;
    return std::ranges::none_of(tensor_loads(merged), [&](const Expr& load) {
      const Expr& var = sweep.axes.back().var;
      return uses(load, var) && starts_on_a_multiple(within_a_panel(load, var)[0], var, lanes_, known_).is(0);
    });
  }

  Slice slice(const Expr& value, const Axes& axes, const Expr& begin, int64_t length, int64_t offset, bool wide,
              Body& out) const {
    Slice part{value, axes, begin, length, length + lanes_, offset};
    part.along_depth = is_read_along_depth(product_, value, axes);
    if (wide && has_vectors(value, part.along_depth ? product_.depth : axes)) part.lanes = lanes_;
    apart_from_loads(padded(part, size_var("index"), size_var("k")), boolean(true), [&](const Expr& load) {
      part.fetched.push_back(add_array(out, "fetched", load->dtype, turns_of(part) * part.lanes));
      return element(part.fetched.back(), 0);
    });
    return part;
  }

  int64_t turns_of(const Slice& part) const {
    return divide_up(part.length * tiling_.depth / part.lanes, tiling_.threads());
  }

  using Mover = std::function<Body(const Expr& slot, const Expr& index, const Expr& k, const Expr& is_inside)>;

  // The thread's share of a slice. Neighbouring threads take what is neighbouring in the factor's memory.
  For each_element(const Slice& part, const Mover& move) const {
    int64_t run = (part.along_depth ? tiling_.depth : part.length) / part.lanes;
    return unrolled("turn", turns_of(part), [&](const Expr& turn) {
      Expr position = turn * tiling_.threads() + thread_;
      Expr is_inside = position < part.length * tiling_.depth / part.lanes;
      return Body{in_lanes(part.lanes, [&](const Expr& lane) {
        std::array places = {floor_mod(position, run) * part.lanes + lane, floor_div(position, run)};
        return move(turn * part.lanes + lane, places[part.along_depth ? 1 : 0], places[part.along_depth ? 0 : 1],
                    is_inside);
      })};
    });
  }

  Expr padded(const Slice& part, const Expr& index, const Expr& depth) const {
    return padded_factor(product_, part.value, part.axes, part.begin + index, depth);
  }

  // Returns the value, in terms of what the statements added to `loads` leave in the thread's `slot`.
  Expr through_registers(const Slice& part, const Expr& index, const Expr& depth, const Expr& slot,
                         const Expr& is_inside, Body& loads) const {
    Expr any_index = size_var("index");
    Expr any_depth = size_var("k");
    Expr value = apart_from_loads(padded(part, any_index, any_depth), is_inside, [&](const Expr& load) {
      Expr held = element(part.fetched[loads.size()], slot);
      loads.emplace_back(Store{held, rewrite(load, as_streaming)});
      return held;
    });
    substitute(loads, {{any_index, index}, {any_depth, depth}});
    return substitute(value, {{any_index, index}, {any_depth, depth}});
  }

  For fetch(const Slice& part, const Expr& number) const {
    return each_element(part, [&](const Expr& slot, const Expr& index, const Expr& k, const Expr& is_inside) {
      Body loads;
      through_registers(part, index, number * tiling_.depth + k, slot, is_inside, loads);
      return loads;
    });
  }

  Expr in_memory(const Slice& part, const Expr& copy, const Expr& k, const Expr& index) const {
    return element(memory_, (copy * tiling_.depth + k) * part.pitch + index + part.offset);
  }

  For stash(const Slice& part, const Expr& number) const {
    return each_element(part, [&](const Expr& slot, const Expr& index, const Expr& k, const Expr& is_inside) {
      Body loads;
      Expr value = through_registers(part, index, number * tiling_.depth + k, slot, is_inside, loads);
      return Body{If{is_inside, {Store{in_memory(part, floor_mod(number, 2), k, index), value}}, {}}};
    });
  }

  // A thread's vectors are spread over the block, so that a warp reads neighbouring ones.
  Expr row_of(const Expr& vector, const Expr& lane) const {
    return (vector * tiling_.threads_down() + down_) * lanes_ + lane;
  }
  Expr column_of(const Expr& vector, const Expr& lane) const {
    return (vector * tiling_.threads_across() + across_) * lanes_ + lane;
  }

  For multiply(const Slice& left, const Slice& right, const Expr& copy) const {
    return unrolled("k", tiling_.depth, [&](const Expr& k) {
      Body out;
      auto read = [&](const Slice& part, int64_t count, const ValueAt& index) {
        Buffer values = add_array(out, &part == &left ? "left" : "right", part.value->dtype, count);
        out.emplace_back(unrolled("vector", count / lanes_, [&](const Expr& vector) {
          return Body{in_lanes(lanes_, [&](const Expr& lane) {
            return Body{Store{element(values, vector * lanes_ + lane), in_memory(part, copy, k, index(vector, lane))}};
          })};
        }));
        return values;
      };
      Buffer lefts =
          read(left, tiling_.thread_rows, [&](const Expr& vector, const Expr& lane) { return row_of(vector, lane); });
      Buffer rights = read(right, tiling_.thread_columns, [&](const Expr& vector, const Expr& lane) {
        return column_of(vector, lane) + (product_.is_band ? row_of(0, 0) : 0);
      });
      out.emplace_back(unrolled("i", tiling_.thread_rows, [&](const Expr& i) {
        return Body{unrolled("j", tiling_.thread_columns, [&](const Expr& j) {
          Expr total = element(totals_, i * tiling_.thread_columns + j);
          return Body{Store{total, total + element(lefts, i) * element(rights, j)}};
        })};
      }));
      return out;
    });
  }

  For each_total(const std::function<Body(const Expr& row, const Expr& column, const Expr& total)>& body) const {
    return unrolled("i", tiling_.thread_rows, [&](const Expr& i) {
      return Body{unrolled("vector", tiling_.thread_columns / lanes_, [&](const Expr& vector) {
        return Body{in_lanes(lanes_, [&](const Expr& lane) {
          return body(row_of(floor_div(i, lanes_), floor_mod(i, lanes_)), column_of(vector, lane),
                      element(totals_, i * tiling_.thread_columns + vector * lanes_ + lane));
        })};
      })};
    });
  }

  For write_results() const {
    return each_total([&](const Expr& row, const Expr& column, const Expr& total) {
      return write_result(product_, first_row_ + row, first_column_ + column, total);
    });
  }

  // A band's rows start anywhere in memory, so they go through shared memory to be stored in order.
  Body write_band() const {
    For save = each_total([&](const Expr& row, const Expr& column, const Expr& total) {
      return Body{Store{element(memory_, row * tiling_.columns + column), total}};
    });
    // If the block has whole rows, no thread need land beside the band.
    bool is_whole = columns_to_cover(product_).as_int().value_or(INT64_MAX) <= tiling_.columns;
    int64_t width = is_whole ? *count_points(product_.columns).as_int() : tiling_.columns;
    For store = loop("turn", divide_up(tiling_.rows * width, tiling_.threads()), [&](const Expr& turn) {
      Expr position = turn * tiling_.threads() + thread_;
      Expr row = floor_div(position, width);
      Expr column = floor_mod(position, width) - (is_whole ? 0 : floor_mod(row, lanes_));
      Expr sum = element(memory_, row * tiling_.columns + column + floor_mod(row, lanes_));
      return Body{If{
          position < tiling_.rows * width, write_result(product_, first_row_ + row, first_column_ + column, sum), {}}};
    });
    return {Barrier{}, std::move(save), Barrier{}, std::move(store)};
  }

  const Contraction& product_;
  SharedTiling tiling_;
  const Exprs& known_;
  int lanes_;
  Expr thread_;
  Expr down_;
  Expr across_;
  Expr first_row_;
  Expr first_column_;
  Buffer memory_;
  Buffer totals_;
};

// Whole tiles are computed, in whole slices.
Cost cost_of_tiles(const Contraction& product, const SharedTiling& tiling, const RowProgram& program,
                   const Exprs& known) {
  // The largest tile spends so many instructions on ten multiply-adds.
  constexpr double kInstructionsForTen = 14;
  // A thread waits for memory once in each slice, for as long as so many steps take. A band's loads are guarded.
  const int64_t wait = product.is_band ? 320 : 120;
  // Its totals do not wait for each other.
  constexpr int64_t kInFlight = 12;
  Expr depth = most_depth(product, known);
  Expr slices = ceil_div(depth, tiling.depth) + 1;
  // Wide types run at half the rate, in tiles that load twice as much.
  int64_t each =
      tiling.thread_rows * tiling.thread_columns * tiling.depth * (bytes_of(product.sum->dtype) == 8 ? 4 : 1);
  auto instructions = static_cast<int64_t>(static_cast<double>(each) * tiling.slowdown * kInstructionsForTen / 10);
  return {cost_of({serial_sweep(program)}, known).bytes,
          most_points(blocks_of(product, tiling), known) * slices * (instructions * tiling.threads()),
          slices * (instructions / kInFlight + wait)};
}

TiledKernel kernel_in_tiles(const Contraction& product, const SharedTiling& tiling, const Exprs& known) {
  auto write = [=](const Contraction& part, const RowProgram& program) {
    SharedProductWriter writer(part, tiling, known);
    return gpu_kernel(count_points(blocks_of(part, tiling)), tiling.threads(), boolean(true),
                      std::bind_front(&SharedProductWriter::run, &writer), known,
                      cost_of_tiles(part, tiling, program, known));
  };
  return {str("{} in {}x{} shared tiles", product.is_band ? "a band" : "a product", tiling.rows, tiling.columns),
          tiling.tile(), std::bind_front(predict, std::cref(product), tiling), write};
}

// A few rows against a large matrix, which is read once. Chunks of its depth make enough blocks to read it quickly.
Offer offer_few_rows(const Contraction& product, const Problem& problem) {
  int64_t lanes = lanes_of(product);
  Expr rows = count_points(product.rows);
  int64_t height = round_up(rows.as_int().value_or(kFewRows), lanes);
  // Threads share out a slice best if their number is a power of two.
  bool is_even = std::has_single_bit(static_cast<uint64_t>(height));
  SharedTiling tiling{height, (is_even ? 1 : 2) * kWarp * lanes, 4 * lanes, is_even ? lanes : height, lanes};
  int64_t depth = planned(count_points(product.depth));
  std::optional<int64_t> blocks = count_points(blocks_of(product, tiling)).as_int();
  int64_t chunks =
      std::min(depth / kShortestChunk, divide_up(4 * kMultiprocessors, std::max<int64_t>(blocks.value_or(1), 1)));
  return {is_worth_tiling(product, kTooFewRows + 1, kFewestGpuColumns) & (rows <= kFewRows),
          schedule_tiles(product, kernel_in_tiles(product, tiling, problem.known), chunks, problem)};
}

Offers offer_many_rows(const Contraction& product, const Problem& problem) {
  // With few columns and both factors along the depth, the rule for reductions does better.
  bool is_dots = runs_along(product.left, product.depth) && runs_along(product.right, product.depth);
  Expr suits = has_many_rows(product, is_dots ? kFewestGpuColumns : 2);
  if (suits.is(0)) return {};
  std::vector<TiledKernel> kernels;
  for (const SharedTiling& tiling : product_tilings(product))
    kernels.push_back(kernel_in_tiles(product, tiling, problem.known));
  return offer_best_tiles(product, kernels, suits, problem);
}

}  // namespace

Offers gpu_contraction(const Problem& problem) {
  std::optional<Contraction> product = problem.rows ? contraction_of(*problem.rows) : std::nullopt;
  Expr suits = product ? is_worth_tiling(*product, kTooFewRows + 1, 1) : boolean(false);
  if (suits.is(0) || count_points(problem.rows->rows).is(0)) return {};
  if (product->is_band)
    return {
        {suits, schedule_tiles(*product, kernel_in_tiles(*product, band_tiling(*product), problem.known), 1, problem)}};
  Offers offers = offer_many_rows(*product, problem);
  // If the right factor runs along the depth, the rule for reductions does well with any few rows.
  if (count_points(product->rows).as_int() <= kFewRows && !runs_along(product->right, product->depth))
    offers.push_back(offer_few_rows(*product, problem));
  return offers;
}

}  // namespace weft::passes
