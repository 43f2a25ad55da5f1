// The GPU rule for transpositions. A block reads a tile of each turned operand into shared memory along one axis, and
// computes its results along the other, so that neighbouring threads are neighbours in memory both times.
#include <algorithm>
#include <bit>

#include "ir/simplify.h"
#include "passes/schedule/cost.h"
#include "passes/schedule/flat_loops.h"
#include "passes/schedule/gpu_loops.h"
#include "passes/schedule/row_forms.h"
#include "passes/schedule/rules.h"
#include "passes/schedule/transposition.h"

namespace weft::passes {

using namespace ir;

Offers gpu_transpose(const Problem& problem) {
  constexpr int64_t kThreads = 256;
  // Anything smaller is done before a tile's two steps would be.
  constexpr int64_t kFewestPoints = 1 << 12;
  std::optional<Transposition> found = transposition_of(problem.node);
  Expr suits = found ? simplify(kFewestPoints <= count_points(found->sweep.axes)) : boolean(false);
  if (suits.is(0)) return {};
  Axes tiles = found->sweep.axes;
  const Axis down = tiles[tiles.size() - 2];
  const Axis across = tiles.back();
  int64_t bytes = 0;
  for (const Expr& access : found->turned) bytes += bytes_of(access->dtype);
  // A tile is square unless one axis is short.
  const int64_t side = bytes <= 4 ? 64 : 32;
  auto fit = [](const Axis& axis, int64_t most) {
    return std::min(most, static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(planned(axis.extent)))));
  };
  const int64_t width = fit(across, side * side / fit(down, side) / (bytes > 16 ? 2 : 1));
  const int64_t height = fit(down, side * side / width / (bytes > 16 ? 2 : 1));
  const int64_t threads = std::clamp<int64_t>(width * height, kWarp, kThreads);
  // An odd pitch puts a column's elements in different banks.
  const int64_t pitch = width + 1;
  tiles[tiles.size() - 2] = make_axis("down", simplify(ceil_div(down.extent, height)));
  tiles.back() = make_axis("across", simplify(ceil_div(across.extent, width)));
  const Expr first_row = tiles[tiles.size() - 2].var * height;
  const Expr first_column = tiles.back().var * width;

  std::vector<Buffer> staged;
  auto write = [&](const Expr& block, const Expr& thread, bool wide, Body& shared) {
    for (size_t i = staged.size(); i < found->turned.size(); ++i)
      staged.push_back(add_array(shared, "tile", found->turned[i]->dtype, height * pitch, Scope::Shared));
    // `body` gets the point, its place in the tile, its place among the thread's, and whether it exists.
    using Writer = std::function<Body(const ExprMap<Expr>&, const Expr&, const Expr&, const Expr&)>;
    auto each_point = [&](bool reading, const Writer& body) {
      int64_t run = reading ? height : width;
      int lanes = wide && bytes <= 4 && width * height >= 4 * threads && run >= 4 &&
                          !is_multiple((reading ? down : across).extent, 4).is(0)
                      ? 4
                      : 1;
      return unrolled("turn", divide_up(width * height, threads * lanes), [&](const Expr& turn) {
        return Body{in_lanes(lanes, [&](const Expr& lane) {
          Expr position = turn * threads + thread;
          std::array places = {floor_mod(position, run / lanes) * lanes + lane, floor_div(position, run / lanes)};
          const Expr& row = places[reading ? 0 : 1];
          const Expr& column = places[reading ? 1 : 0];
          Expr exists = (row < height) & (column < width) & is_below(first_row + row, down.extent) &
                        is_below(first_column + column, across.extent);
          return body({{down.var, first_row + row}, {across.var, first_column + column}}, row * pitch + column,
                      turn * lanes + lane, exists);
        })};
      });
    };
    Body out = bind_point(tiles, block);
    for (size_t i = 0; i < staged.size(); ++i) {
      // All the loads are in flight before the first is stored.
      Buffer fetched = add_array(out, "fetched", staged[i]->dtype, divide_up(width * height, threads));
      out.emplace_back(
          each_point(true, [&](const ExprMap<Expr>& point, const Expr&, const Expr& slot, const Expr& exists) {
            Expr value = if_then_else(exists, substitute(found->turned[i], point), integer(fetched->dtype, 0));
            return Body{Store{element(fetched, slot), value}};
          }));
      out.emplace_back(
          each_point(true, [&](const ExprMap<Expr>&, const Expr& place, const Expr& slot, const Expr& exists) {
            return Body{If{exists, {Store{element(staged[i], place), element(fetched, slot)}}, {}}};
          }));
    }
    out.emplace_back(Barrier{});
    out.emplace_back(
        each_point(false, [&](const ExprMap<Expr>& point, const Expr& place, const Expr&, const Expr& exists) {
          Body body = with_staged_loads(*found, [&](size_t i) { return element(staged[i], place); });
          return Body{If{exists, instantiate(std::move(body), point, {}), {}}};
        }));
    return out;
  };
  Cost cost = cost_of({found->sweep}, problem.known);
  return {
      {suits, {"turned tiles", {gpu_kernel(count_points(tiles), threads, boolean(true), write, problem.known, cost)}}}};
}

}  // namespace weft::passes
