#include "passes/schedule/gpu_tile_choice.h"

#include <algorithm>
#include <cmath>

#include "passes/schedule/gpu_loops.h"
#include "passes/schedule/row_forms.h"

namespace weft::passes {

using namespace ir;

namespace {

struct TileChoice {
  const TiledKernel* kernel = nullptr;
  int64_t chunks = 1;

  /// For typical values of the other symbolic sizes.
  double predict(const Contraction& product, int64_t rows) const {
    int64_t across = divide_up(planned(count_points(product.columns)), kernel->tile.columns);
    int64_t tiles = count_points(product.batch).as_int().value_or(1) * divide_up(rows, kernel->tile.rows) * across;
    return kernel->predict(tiles, chunks);
  }
};

std::vector<TileChoice> choices_among(const std::vector<TiledKernel>& kernels, int64_t most_chunks) {
  std::vector<TileChoice> choices;
  for (const TiledKernel& kernel : kernels) {
    for (int64_t chunks = 1; chunks == 1 || chunks <= most_chunks; chunks *= 2) choices.push_back({&kernel, chunks});
  }
  return choices;
}

TileChoice best_for(const Contraction& product, const std::vector<TileChoice>& choices, int64_t rows) {
  return *std::ranges::min_element(choices, {}, [&](const TileChoice& each) { return each.predict(product, rows); });
}

// Numbers that the rows may come to, a third to a half apart: whole images, or whole tiles.
std::vector<int64_t> sample_rows(const Expr& rows) {
  constexpr int64_t kSmallestTile = 64;
  constexpr int64_t kManyRows = 1 << 14;
  constexpr int64_t kManyImages = 64;
  Expr least = rewrite(rows, [](const Expr& part) { return part.is(Op::Var) ? integer(part->dtype, 1) : part; });
  int64_t unit = std::clamp<int64_t>(least.as_int().value_or(1), 1, kManyRows * kManyImages);
  if (unit < kSmallestTile / 2) unit = kSmallestTile;
  std::vector<int64_t> samples = {unit};
  for (int64_t count = 2; count <= std::max(kManyRows / unit, kManyImages); count *= 2)
    append(samples, {count * unit, count * 3 / 2 * unit});
  return samples;
}

// One choice for each run of the samples, and the sum of the logarithms of their times over the best ones.
struct Ranges {
  std::vector<std::pair<int64_t, TileChoice>> up_to;
  double loss = HUGE_VAL;
};

// Each range is a kernel more to compile, so it has to gain something.
Ranges best_ranges(const Contraction& product, const std::vector<TileChoice>& choices,
                   const std::vector<int64_t>& samples) {
  constexpr double kLossForRange = 0.25;
  std::vector<std::vector<double>> losses;
  for (int64_t rows : samples) {
    std::vector<double>& row = losses.emplace_back();
    for (const TileChoice& choice : choices) row.push_back(std::log(choice.predict(product, rows)));
    const double least = std::ranges::min(row);
    for (double& loss : row) loss -= least;
  }
  // For the samples before each position.
  std::vector<Ranges> best(samples.size() + 1);
  best[0].loss = 0;
  for (size_t end = 1; end <= samples.size(); ++end) {
    for (size_t choice = 0; choice < choices.size(); ++choice) {
      // The last range has no end, and the partial sums of chunks would grow with it.
      if (end == samples.size() && choices[choice].chunks > 1) continue;
      double loss = kLossForRange;
      for (size_t begin = end; begin-- > 0;) {
        loss += losses[begin][choice];
        if (best[begin].loss + loss >= best[end].loss) continue;
        best[end] = {best[begin].up_to, best[begin].loss + loss};
        best[end].up_to.emplace_back(samples[end - 1], choices[choice]);
      }
    }
  }
  return best.back();
}

// With room for the bounds of indices to be loose.
int64_t most_narrow_rows(const Contraction& product) {
  constexpr int64_t kNarrowElements = 1 << 28;
  return kNarrowElements /
         std::max<int64_t>({planned(count_points(product.depth)), planned(count_points(product.columns)), 1});
}

}  // namespace

Offers offer_best_tiles(const Contraction& product, const std::vector<TiledKernel>& kernels, const Expr& suits,
                        const Problem& problem) {
  if (has(problem.taken, suits)) return {};
  const Expr rows = count_points(product.rows);
  auto offer = [&](const Expr& condition, const TileChoice& choice) {
    return Offer{suits & condition, schedule_tiles(product, *choice.kernel, choice.chunks, problem)};
  };
  if (!count_points(product.batch).is(Op::Const) || !count_points(product.columns).is(Op::Const)) {
    // The best tiles for the sizes that are known, if there turn out to be enough of them, or else small ones.
    TileChoice large = best_for(product, choices_among(kernels, 1), planned(rows));
    Expr blocks = count_points(blocks_covering(product, count_points(product.columns), large.kernel->tile));
    return {offer(kMultiprocessors * 3 / 4 <= blocks, large), offer(boolean(true), {&kernels.back()})};
  }
  const std::vector<TileChoice> choices =
      choices_among(kernels, count_points(product.depth).as_int().value_or(0) / kShortestChunk);
  if (rows.is(Op::Const)) return {offer(boolean(true), best_for(product, choices, planned(rows)))};
  const Ranges ranges = best_ranges(product, choices, sample_rows(rows));
  Offers offers;
  for (const auto& [most, choice] : std::span(ranges.up_to).first(ranges.up_to.size() - 1))
    offers.push_back(offer(rows <= most, choice));
  // Rows on several axes are found by division, which is much cheaper in a variant whose indices fit 32 bits.
  const TileChoice& last = ranges.up_to.back().second;
  if (product.rows.size() > 1) offers.push_back(offer(rows <= most_narrow_rows(product), last));
  offers.push_back(offer(boolean(true), last));
  return offers;
}

}  // namespace weft::passes
