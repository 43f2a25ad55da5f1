// The CPU rule for products whose right factor already lies in panels as wide as a tile of registers, as packed weights
// do. A chunk of a panel stays in the second-level cache while strips of the left factor go past it,
// and the next chunk is fetched meanwhile.
#include "passes/schedule/cpu_packed_product.h"

#include <algorithm>
#include <bit>

#include "ir/simplify.h"
#include "ir/speculation.h"
#include "passes/schedule/contraction.h"
#include "passes/schedule/cost.h"
#include "passes/schedule/cpu_loops.h"
#include "passes/schedule/flat_loops.h"
#include "passes/schedule/rules.h"

namespace weft::passes {

using namespace ir;

namespace {

// Two of these and the strips share the second-level cache.
constexpr int64_t kPanelChunkBytes = 128 << 10;
constexpr int64_t kWidestPanelGroup = 512;
// A task that converts its left factor has at least so many, to share that work.
constexpr int64_t kColumnsForWidening = 64;
// A task has at least so many strips, if there are any to spare, since each task reads its panels again.
constexpr int64_t kFewestStrips = 4;
constexpr int64_t kMostStrips = 44;
constexpr int64_t kCacheLineBytes = 64;
constexpr int64_t kMostWidenedPoints = 8192;
constexpr int64_t kMostWidenedChunkBytes = 4 * kPanelChunkBytes;
constexpr int kWidestVectorBytes = 64;

int lanes_of_sum(DType dtype, int vector_bytes) { return vector_bytes / std::max(bytes_of(dtype), 4); }
int64_t most_vectors(int vector_bytes) { return vector_bytes == kWidestVectorBytes ? 4 : 2; }

struct PanelledFactor {
  Expr panel = size_var("panel");
  Expr column = size_var("column");
  int64_t width = 0;
  /// In terms of those two, and its one load.
  Expr value;
  Expr access;
};

std::optional<PanelledFactor> in_panels(const Contraction& product, int vector_bytes) {
  Exprs loads = tensor_loads(product.right);
  std::optional<int64_t> columns = count_points(product.columns).as_int();
  bool is_plain = (product.left.is(Op::Cast) ? product.left[0] : product.left).is(Op::Load);
  if (product.is_band || product.columns.size() != 1 || !columns || loads.size() != 1 || !is_plain ||
      !count_points(product.depth).is(Op::Const) || product.right->checks || may_divide_by_zero(product.right))
    return std::nullopt;
  const Exprs& shape = loads[0]->buffer->shape;
  PanelledFactor right{.width = panel_width(*columns, product.sum->dtype, vector_bytes)};
  // A file for several processors has the panels of the one with the widest vectors.
  for (int wider = 2 * vector_bytes; wider <= kWidestVectorBytes && !shape.empty() && !shape.back().is(right.width);
       wider *= 2)
    right.width = panel_width(*columns, product.sum->dtype, wider);
  Axes axes = {{right.panel, divide_up(*columns, right.width)}, {right.column, right.width}};
  if (shape.size() < 3 || shape.front() != axes[0].extent || shape.back() != axes[1].extent) return std::nullopt;
  append(axes, product.batch);
  append(axes, product.depth);
  Facts facts(axes);
  right.value =
      simplify(substitute(product.right, {{product.columns[0].var, right.panel * right.width + right.column}}), facts);
  loads = tensor_loads(right.value);
  if (loads.size() != 1) return std::nullopt;
  right.access = loads[0];
  // The last panel is read whole, even where the result ends before it does.
  bool fits = stride_along(right.access, right.column) == 1 &&
              facts.proves((0 <= right.access[0]) & (right.access[0] < element_count(right.access->buffer)));
  return fits ? std::optional(right) : std::nullopt;
}

class PackedProductWriter {
 public:
  PackedProductWriter(const Contraction& product, PanelledFactor right, bool widens_right, const Problem& problem)
      : product_(product),
        right_(std::move(right)),
        widens_right_(widens_right),
        problem_(problem),
        lanes_(lanes_of_sum(product.sum->dtype, problem.vector_bytes)),
        vectors_(std::min(right_.width / lanes_, most_vectors(problem.vector_bytes))),
        tile_width_(vectors_ * lanes_),
        strip_rows_(problem.vector_bytes == 16                       ? 4
                    : vectors_ == most_vectors(problem.vector_bytes) ? 6
                                                                     : 8),
        columns_(*count_points(product.columns).as_int()),
        panels_(divide_up(columns_, right_.width)),
        depth_(*count_points(product.depth).as_int()),
        outer_depth_(*product.depth[0].extent.as_int()),
        panel_bytes_(std::max<int64_t>(
            depth_ * right_.width * bytes_of((widens_right ? right_.value : right_.access)->dtype), 1)),
        fewest_panels_(product.left.is(Op::Load) ? 1 : std::min(panels_, divide_up(kColumnsForWidening, right_.width))),
        chunk_depth_(divide_up(outer_depth_, divide_up(fewest_panels_ * panel_bytes_, kPanelChunkBytes))),
        chunks_(divide_up(outer_depth_, chunk_depth_)),
        groups_(divide_up(panels_, std::clamp<int64_t>(kPanelChunkBytes / panel_bytes_, fewest_panels_,
                                                       kWidestPanelGroup / right_.width))),
        group_panels_(divide_up(panels_, groups_)) {}

  Schedule schedule() {
    return {str("a packed product in {}x{} register tiles{}", strip_rows_, tile_width_,
                widens_right_ ? ", widening its weights once" : ""),
            {finish_for_cpu(write_kernel(), cost())}};
  }

  /// The rows from which on that is faster than converting in each tile, where it competes with the multiply-adds.
  std::optional<int64_t> rows_worth_widening() const {
    bool fits = chunk_points() * pitch() * bytes_of(right_.value->dtype) <= kMostWidenedChunkBytes;
    // AMD's cores convert float16 beside the multiply-adds, and AVX2 is the most that many of them have.
    bool is_free = right_.access->dtype == right_.value->dtype ||
                   (right_.access->dtype == DType::Float16 && problem_.vector_bytes == kWidestVectorBytes / 2);
    return fits && !is_free ? std::optional(kFewestStrips * strip_rows_) : std::nullopt;
  }

 private:
  Cost cost() const {
    Cost cost = cost_of({serial_sweep(*problem_.rows)}, problem_.known, problem_.vector_bytes);
    Axes points = product_.batch;
    append(points, product_.rows);
    Expr rows = most_points(points, problem_.known);
    append(points, product_.columns);
    cost.operations = rows * (panels_ * (right_.width / lanes_) * depth_) +
                      count_instructions({points, product_.epilogue}, problem_.known, problem_.vector_bytes);
    cost.serial_steps = depth_;
    return cost;
  }

  Body write_kernel() {
    Body out;
    Expr rows = all_rows_ = named(out, "rows", count_points(product_.rows));
    pace_ = named(out, "pace", ceil_div(tile_width_ * strip_rows_, maximum(rows, strip_rows_)));
    Expr strips = named(out, "strips", ceil_div(rows, strip_rows_));
    Expr wanted = minimum(divide_up(2 * kEnoughTasks, groups_), floor_div(strips, kFewestStrips));
    Expr cuts = named(out, "cuts", maximum(maximum(ceil_div(strips, kMostStrips), wanted), 1));
    Expr block_rows = named(out, "block_rows", maximum(ceil_div(strips, cuts), 1) * strip_rows_);
    Axis block = make_axis("block", named(out, "blocks", ceil_div(rows, block_rows)));
    Axis group = make_axis("group", groups_);
    // Neighbouring tasks share the weights, unless all of those stay in cache.
    Axes tasks = product_.batch;
    append(tasks, panels_ * panel_bytes_ > 4 * kPanelChunkBytes ? Axes{group, block} : Axes{block, group});
    // Even a single row takes as long as several, to fetch its weights.
    Expr operations = maximum(minimum(block_rows, rows), 4) * (group_panels_ * right_.width * depth_ / 4);
    append(out, in_tasks(count_points(tasks), operations, [&](const Expr& position) {
             Body body = bind_point(tasks, position);
             Expr first_row = named(body, "first_row", block.var * block_rows);
             Expr count = named(body, "count", minimum(block_rows, rows - first_row));
             append(body, write_task(first_row, count, group.var * group_panels_));
             return body;
           }));
    return out;
  }

  struct Strip {
    Expr number;
    Expr first_row;
    Expr rows;
    Expr first_panel;
    Expr chunk;
    /// Where its sums start.
    Expr sums;
    /// Its part of the left factor, if that had to be converted.
    Buffer widened;
  };

  /// Where a tile's columns start: in which of the task's panels, and where in that.
  struct Place {
    Expr member;
    Expr column;
  };

  int64_t pitch() const { return group_panels_ * right_.width; }

  Body write_task(const Expr& first_row, const Expr& count, const Expr& first_panel) {
    Body out;
    sums_ = add_array(out, "sums", product_.sum->dtype, (chunks_ > 1 ? kMostStrips : 1) * strip_rows_ * pitch());
    Expr panels = panels_ % group_panels_ == 0 ? group_panels_ : minimum(group_panels_, panels_ - first_panel);
    if (widens_right_) widened_right_ = add_array(out, "widened_right", product_.sum->dtype, chunk_points() * pitch());
    out.emplace_back(loop("chunk", chunks_, [&](const Expr& chunk) {
      Body turn;
      if (widens_right_) turn.emplace_back(widen_right(first_panel, panels, chunk));
      turn.emplace_back(loop("strip", ceil_div(count, strip_rows_), [&](const Expr& number) {
        Body body;
        Expr above = number * strip_rows_;
        Strip strip{number,
                    first_row + above,
                    named(body, "height", minimum(strip_rows_, count - above)),
                    first_panel,
                    chunk,
                    chunks_ > 1 ? above * pitch() : 0};
        strip.widened = widen_left(strip, body);
        body.emplace_back(loop("member", panels, [&](const Expr& member) {
          return Body{loop("tile", right_.width / tile_width_,
                           [&](const Expr& tile) { return write_tiles(strip, {member, tile * tile_width_}); })};
        }));
        body.emplace_back(If{eq(chunk, chunks_ - 1), write_results(strip), {}});
        return body;
      }));
      return turn;
    }));
    return out;
  }

  // The depth's axes within a chunk. The first has a new variable, which counts from the chunk's start.
  Axes steps_in(const Expr& chunk) const {
    Axes steps = product_.depth;
    steps[0] =
        make_axis("k", outer_depth_ % chunk_depth_ == 0 ? chunk_depth_
                                                        : minimum(chunk_depth_, outer_depth_ - chunk * chunk_depth_));
    return steps;
  }

  int64_t chunk_points() const { return depth_ / outer_depth_ * chunk_depth_; }

  Expr in_widened(const Buffer& widened, const Expr& row, const Axes& steps) const {
    return element(widened, row * chunk_points() + flatten_index(vars_of(steps), extents_of(steps)));
  }

  // Converting a vector at a time, once for all of a task's panels, is cheaper than converting in each tile.
  Buffer widen_left(const Strip& strip, Body& out) const {
    if (product_.left.is(Op::Load) || chunk_points() > kMostWidenedPoints) return {};
    Buffer widened = add_array(out, "widened", product_.sum->dtype, strip_rows_ * chunk_points());
    out.emplace_back(loop("row", strip.rows, [&](const Expr& row) {
      Axes steps = steps_in(strip.chunk);
      Body body = bind_point(product_.rows, strip.first_row + row);
      Expr value = substitute(product_.left, {{product_.depth[0].var, strip.chunk * chunk_depth_ + steps[0].var}});
      Body convert = {Store{in_widened(widened, row, steps), value}};
      const Axis last = steps.back();
      steps.pop_back();
      append(body, nest_loops(steps, run_of(last.extent, lanes_,
                                            [&](const Expr& k) { return instantiate(convert, {{last.var, k}}, {}); })));
      return instantiate(std::move(body), {}, {});
    }));
    return widened;
  }

  Expr in_widened_right(const Expr& member, const Axes& steps, const Expr& column) const {
    Expr line = member * chunk_points() + flatten_index(vars_of(steps), extents_of(steps));
    return element(widened_right_, line * right_.width + column);
  }

  For widen_right(const Expr& first_panel, const Expr& panels, const Expr& chunk) const {
    return loop("member", panels, [&](const Expr& member) {
      const Axes steps = steps_in(chunk);
      Expr value = substitute(right_.value, {{product_.depth[0].var, chunk * chunk_depth_ + steps[0].var},
                                             {right_.panel, first_panel + member}});
      return nest_loops(
          steps, run_of(right_.width, lanes_, [&](const Expr& column) {
            return Body{Store{in_widened_right(member, steps, column), substitute(value, {{right_.column, column}})}};
          }));
    });
  }

  // A short strip is made of tiles whose heights are powers of two.
  Body write_tiles(const Strip& strip, const Place& place) const {
    If choice{eq(strip.rows, strip_rows_), write_tile(strip, place, 0, strip_rows_)};
    std::optional<int64_t> all_rows = count_points(product_.rows).as_int();
    for (auto rows = static_cast<int64_t>(std::bit_floor<uint64_t>(strip_rows_ - 1)); rows > 0; rows /= 2) {
      if (all_rows && (*all_rows % strip_rows_ & rows) == 0) continue;
      choice.else_body.emplace_back(If{eq(floor_mod(floor_div(strip.rows, rows), 2), 1),
                                       write_tile(strip, place, floor_div(strip.rows, 2 * rows) * (2 * rows), rows),
                                       {}});
    }
    return {std::move(choice)};
  }

  Body write_tile(const Strip& strip, const Place& place, const Expr& above, int64_t rows) const {
    const DType dtype = product_.sum->dtype;
    Body out;
    const Axes steps = steps_in(strip.chunk);
    Exprs lefts;
    for (int64_t i = 0; i < rows; ++i) {
      if (strip.widened) {
        lefts.push_back(in_widened(strip.widened, above + i, steps));
        continue;
      }
      ExprMap<Expr> point = point_at(product_.rows, strip.first_row + above + i);
      for (const Axis& axis : product_.rows) {
        if (product_.rows.size() > 1) point[axis.var] = named(out, "index", point[axis.var]);
      }
      lefts.push_back(substitute(product_.left, point));
    }
    Buffer totals = add_array(out, "totals", dtype, rows * tile_width_);
    auto total = [&](int64_t i, int64_t j) { return element(totals, i * tile_width_ + j * lanes_, lanes_); };
    If start{eq(strip.chunk, 0)};
    Body end;
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < vectors_; ++j) {
        Expr saved =
            element(sums_, strip.sums + (above + i) * pitch() + place.member * right_.width + place.column + j * lanes_,
                    lanes_);
        start.then_body.emplace_back(Store{total(i, j), broadcast(integer(dtype, 0), lanes_)});
        start.else_body.emplace_back(Store{total(i, j), saved});
        end.emplace_back(Store{saved, total(i, j)});
      }
    }
    out.emplace_back(std::move(start));

    Body step = prefetch_weights(strip, place, steps, rows);
    Buffer weights = add_array(step, "weights", dtype, tile_width_);
    for (int64_t j = 0; j < vectors_; ++j) {
      step.emplace_back(in_lanes(lanes_, [&](const Expr& lane) {
        Expr column = j * lanes_ + lane;
        return Body{Store{element(weights, column),
                          widens_right_ ? in_widened_right(place.member, steps, place.column + column)
                                        : substitute(right_.value, {{right_.column, place.column + column}})}};
      }));
    }
    for (int64_t i = 0; i < rows; ++i) {
      Expr left = data_var("left", dtype, lanes_);
      step.emplace_back(Let{left, broadcast(lefts[i], lanes_)});
      for (int64_t j = 0; j < vectors_; ++j)
        step.emplace_back(Store{total(i, j), total(i, j) + left * element(weights, j * lanes_, lanes_)});
    }
    Expr begin = strip.chunk * chunk_depth_;
    substitute(step, {{product_.depth[0].var, begin + steps[0].var}, {right_.panel, strip.first_panel + place.member}});
    append(out, nest_loops(steps, std::move(step)));
    append(out, std::move(end));
    return out;
  }

  // Each full strip asks for one line of every row of the next chunk. Strips too few to cover it that way each ask for
  // a part of it, in order. A row or two use up weights as fast as memory gives them, and ask for their own.
  Body prefetch_weights(const Strip& strip, const Place& place, const Axes& steps, int64_t rows) const {
    constexpr int64_t kLinesAhead = 64;
    if (groups_ == 1 && chunks_ == 1) return {};
    const int64_t line = kCacheLineBytes / bytes_of(right_.access->dtype);
    const int64_t lines = divide_up(tile_width_, line);
    auto ask = [&](const Expr& column, int64_t count = 1) {
      return prefetch_lines({right_.access}, {{right_.column, column}}, count);
    };
    Body own = ask(place.column + kLinesAhead * line, tile_width_);
    // A single row has no time for a branch.
    if (rows == 1) return own;
    // After a panel's last chunk comes the first of the panel that has its place in the next group.
    Expr skipped = select(eq(strip.chunk, chunks_ - 1), (group_panels_ - 1) * depth_, 0);
    Expr next = (chunk_points() + skipped) * right_.width;
    Body out = rows == strip_rows_ ? ask(next + place.column + floor_mod(strip.number, lines) * line) : Body{};
    if (rows < lines * strip_rows_) {
      Expr part = next + (place.column + strip.number * pace_) * chunk_points() +
                  flatten_index(vars_of(steps), extents_of(steps)) * (pace_ - right_.width);
      Body in_order;
      for (int64_t i = 0; i < lines; ++i) append(in_order, ask(part + floor_div(i * pace_, lines)));
      out = {If{all_rows_ < lines * strip_rows_, std::move(in_order), std::move(out)}};
    }
    return rows == 2 ? Body{If{eq(all_rows_, 2), std::move(own), std::move(out)}} : out;
  }

  Body write_results(const Strip& strip) const {
    Expr first = strip.first_panel * right_.width;
    Expr count = groups_ == 1 ? columns_ : columns_ % pitch() == 0 ? pitch() : minimum(pitch(), columns_ - first);
    int lanes = lanes_for(product_.epilogue, problem_.vector_bytes, count);
    return {loop("row", strip.rows, [&](const Expr& row) {
      Body body = bind_point(product_.rows, strip.first_row + row);
      append(body, run_of(count, lanes, [&](const Expr& column) {
               return instantiate(product_.epilogue,
                                  {{product_.columns[0].var, first + column},
                                   {product_.sum, element(sums_, strip.sums + row * pitch() + column)}},
                                  {});
             }));
      return body;
    })};
  }

  const Contraction& product_;
  const PanelledFactor right_;
  const bool widens_right_;
  const Problem& problem_;
  const int lanes_;
  const int64_t vectors_;
  /// A panel is one tile wide, or several.
  const int64_t tile_width_;
  const int64_t strip_rows_;
  const int64_t columns_;
  const int64_t panels_;
  const int64_t depth_;
  /// Chunks are cut along the first axis of the depth.
  const int64_t outer_depth_;
  const int64_t panel_bytes_;
  const int64_t fewest_panels_;
  const int64_t chunk_depth_;
  const int64_t chunks_;
  /// A task takes a group of panels, which is one unless they are small or narrow.
  const int64_t groups_;
  const int64_t group_panels_;
  Expr all_rows_;
  /// The weights that a strip must ask for in each step, for all strips together to cover a chunk.
  Expr pace_;
  Buffer sums_;
  Buffer widened_right_;
};

}  // namespace

int64_t panel_width(int64_t columns, DType dtype, int vector_bytes) {
  // The time for a vector of columns, by the vectors in a tile. Narrow tiles load more for each multiply-add.
  constexpr std::array kPrices = {150, 106, 103, 100};
  const int64_t lanes = lanes_of_sum(dtype, vector_bytes);
  auto price = [&](int64_t vectors) { return round_up(columns, vectors * lanes) * kPrices.at(vectors - 1); };
  int64_t best = 1;
  for (int64_t vectors = 2; vectors <= most_vectors(vector_bytes); ++vectors)
    best = price(vectors) < price(best) ? vectors : best;
  return best * lanes;
}

Offers cpu_packed_product(const Problem& problem) {
  std::optional<Contraction> product = problem.rows ? contraction_of(*problem.rows, true) : std::nullopt;
  if (!product || count_points(problem.rows->rows).is(0) || count_points(product->depth).is(0)) return {};
  std::optional<PanelledFactor> right = in_panels(*product, problem.vector_bytes);
  if (!right) return {};
  PackedProductWriter widening(*product, *right, true, problem);
  std::optional<int64_t> fewest_rows = widening.rows_worth_widening();
  Expr widens = fewest_rows ? simplify(*fewest_rows <= count_points(product->rows)) : boolean(false);
  Offers offers;
  if (!widens.is(0)) offers.push_back({widens, widening.schedule()});
  if (!widens.is(1))
    offers.push_back({boolean(true), PackedProductWriter(*product, *right, false, problem).schedule()});
  return offers;
}

}  // namespace weft::passes
