// The GPU rule for sums of products of halves, or of floats that allow TF32. Slices of both factors go through a ring
// in shared memory, several of them in flight at once, and each lies there as it does in its tensor.
#include <algorithm>

#include "ir/simplify.h"
#include "passes/schedule/cost.h"
#include "passes/schedule/flat_loops.h"
#include "passes/schedule/gpu_slices.h"
#include "passes/schedule/gpu_tile_choice.h"
#include "passes/schedule/row_forms.h"

namespace weft::passes {

using namespace ir;

namespace {

constexpr int64_t kLeastCoreSide = 16;
// From the largest to the smallest.
constexpr std::array<Tile, 7> kCoreTiles = {
    {{128, 128}, {128, 96}, {128, 64}, {64, 128}, {64, 96}, {64, 64}, {64, 32}}};

// The same for every type.
int64_t slice_bytes(const Tile& tile) { return (tile.rows + tile.columns) * slice_depth(DType::UInt8); }

// With halves, each slab has a group of warps to itself. TF32's warps load their own operands, and share them better.
int64_t threads_for(const Tile& tile, DType dtype) {
  return is_half(dtype) ? tile.rows / kSlabRows * kCoreThreads : kCoreThreads;
}

// The slices of both factors that shared memory holds at once.
struct Ring {
  int64_t slots = 0;
  /// How many are fetched before the first is multiplied.
  int64_t lead = 0;

  static Ring of(const Tile& tile, const Expr& depth) {
    int64_t slices = std::max<int64_t>(divide_up(planned(depth), tile.depth), 1);
    if (depth.is(Op::Const) && slices * slice_bytes(tile) <= kFewestSharedBytes) return {slices, slices};
    int64_t slots = std::min(slices + 1, kMostSharedBytes / slice_bytes(tile));
    return {slots, slots - 1};
  }

  bool holds_all() const { return slots == lead; }
};

// Times are in cycles of one of an H100's multiprocessors.
constexpr int64_t kCacheWaitCycles = 600;

// Fetching from the second-level cache is slower than reading shared memory, or multiplying, for every tile.
int64_t slice_cycles(const Tile& tile) {
  constexpr int64_t kCacheBytesInCycle = 40;
  return slice_bytes(tile) / kCacheBytesInCycle;
}

// For each result. Fewer totals in a thread leave room for more warps, which hide each other's waits for loads.
double epilogue_cycles(const Contraction& product, const Tile& tile, DType dtype) {
  constexpr double kForMaths = 0.25;
  constexpr double kForLoadedByteAndTotal = 1.0 / 1024;
  constexpr int64_t kTotalsWithMostWarps = 32;
  const int64_t totals = std::max(tile.rows * tile.columns / threads_for(tile, dtype), kTotalsWithMostWarps);
  double cycles = 0;
  visit(product.epilogue, [&](const Expr& node) { cycles = node.is(Op::Math) ? kForMaths : cycles; });
  for (const Expr& access : loads_for_each_result(product))
    cycles += kForLoadedByteAndTotal * static_cast<double>(totals * bytes_of(access->dtype));
  return cycles;
}

double predict_cycles(const Contraction& product, const Tile& tile, DType dtype, int64_t tiles, int64_t chunks) {
  constexpr int64_t kLaunchCycles = 3500;
  constexpr int64_t kSumsStoredInCycle = 16;
  int64_t blocks_each = divide_up(chunks * tiles, kMultiprocessors);
  int64_t depth = divide_up(planned(count_points(product.depth)), chunks);
  int64_t slice = std::max(blocks_each * slice_cycles(tile), kCacheWaitCycles / Ring::of(tile, depth).lead);
  int64_t results = blocks_each * tile.rows * tile.columns;
  int64_t storing = results / kSumsStoredInCycle;
  double finishing = static_cast<double>(results) * epilogue_cycles(product, tile, dtype);
  // Partial sums are twice as wide, and are read again by a second kernel.
  return static_cast<double>(divide_up(depth, tile.depth)) * static_cast<double>(slice) + finishing +
         static_cast<double>(chunks > 1 ? kLaunchCycles + 4 * storing : storing);
}

Cost cost_on_cores(const Contraction& product, const Tile& tile, const RowProgram& program, const Exprs& known) {
  constexpr int64_t kInstructionsInCycle = 128;
  constexpr int64_t kCyclesInStep = 4;
  Expr depth = most_depth(product, known);
  Expr cycles = (ceil_div(depth, tile.depth) + 1) * slice_cycles(tile);
  Expr blocks = most_points(blocks_covering(product, count_points(product.columns), tile), known);
  return {cost_of({serial_sweep(program)}, known).bytes, blocks * cycles * kInstructionsInCycle,
          floor_div(cycles + 2 * kCacheWaitCycles, kCyclesInStep)};
}

class CoreProductWriter {
 public:
  CoreProductWriter(const Contraction& product, const Tile& tile, DType dtype)
      : product_(product),
        tile_(tile),
        dtype_(dtype),
        ring_(Ring::of(tile, count_points(product.depth))),
        slices_{slice_for(product, Side::Left, dtype, tile.rows), slice_for(product, Side::Right, dtype, tile.columns)},
        own_{slice_for(product, Side::Left, dtype, tile.rows * kCoreThreads / threads_for(tile, dtype)),
             slices_.right} {}

  Body run(const Expr& block, const Expr& thread, bool wide, Body& shared) {
    if (!array_) array_ = add_array(shared, "slices", dtype_, ring_.slots * slot_elements(), Scope::Shared);
    Axes blocks = blocks_covering(product_, count_points(product_.columns), tile_);
    const Axis threads = {thread, threads_for(tile_, dtype_)};
    const Expr own_start = floor_div(thread, kCoreThreads) * own_.left.elements();
    Body out;
    Expr first_row = blocks[blocks.size() - 2].var * tile_.rows;
    Expr first_column = blocks.back().var * tile_.columns;
    Buffer totals = add_totals(out, own_);
    Expr count = named(out, "slices", ceil_div(maximum(count_points(product_.depth), 0), tile_.depth));
    auto fetch = [&](const Expr& slice) {
      Body copies = {
          fill_slice(slices_.left, left_of(slice), threads, window(product_, Side::Left, dtype_, first_row, slice)),
          fill_slice(slices_.right, right_of(slice), threads,
                     window(product_, Side::Right, dtype_, first_column, slice))};
      // With constant sizes, only a misaligned tensor leads here, which is too rare to be worth the code.
      bool is_rare = !wide && count.is(Op::Const) && count_points(product_.columns).is(Op::Const);
      for (Stmt& copy : copies) copy.as<For>()->kind = is_rare ? LoopKind::Serial : LoopKind::Unrolled;
      return If{slice < count, std::move(copies), {}};
    };
    Expr lead = ring_.holds_all() ? ring_.lead : named(out, "lead", select(copies_in_background(), ring_.lead, 1));
    const auto in_flight = static_cast<int>(ring_.lead);
    out.emplace_back(loop("slice", lead, [&](const Expr& slice) { return Body{Barrier{in_flight}, fetch(slice)}; }));
    append(out, prefetch_for_epilogue(product_, slices_, threads, first_row, first_column));
    // While a slice is multiplied, the slot of the one before it is filled again.
    out.emplace_back(loop("slice", count, [&](const Expr& slice) {
      Body turn = {Barrier{in_flight - 1}, start_product(totals, own_, left_of(slice, own_start), right_of(slice))};
      if (!ring_.holds_all()) turn.emplace_back(fetch(slice + lead));
      turn.push_back(finish_product(totals));
      return turn;
    }));
    out.emplace_back(write_totals(product_, own_, totals, thread, first_row, first_column));
    // Whole tiles need no masks. With symbolic rows, that shows only while the block's place is known as a loop's.
    if (Expr rows = count_points(product_.rows);
        !rows.is(Op::Const) && is_multiple(rows, static_cast<int>(tile_.rows)).is(1)) {
      Facts facts(blocks);
      facts.enter_loop(threads);
      simplify(out, facts);
    }
    Body placed = bind_point(blocks, block);
    append(placed, std::move(out));
    return placed;
  }

 private:
  int64_t slot_elements() const { return slices_.left.elements() + slices_.right.elements(); }
  Expr slot_start(const Expr& slice) const {
    Expr slot =
        ring_.holds_all() ? slice : select(copies_in_background(), floor_mod(slice, ring_.slots), floor_mod(slice, 2));
    return slot * slot_elements();
  }
  Expr left_of(const Expr& slice, const Expr& skipped = 0) const {
    return element(array_, slot_start(slice) + skipped);
  }
  Expr right_of(const Expr& slice) const { return element(array_, slot_start(slice) + slices_.left.elements()); }

  const Contraction& product_;
  const Tile tile_;
  const DType dtype_;
  const Ring ring_;
  const SlicePair slices_;
  /// What one group of warps multiplies.
  const SlicePair own_;
  Buffer array_;
};

}  // namespace

Offers gpu_tensor_cores(const Problem& problem) {
  std::optional<Contraction> product = problem.rows ? contraction_of(*problem.rows) : std::nullopt;
  std::optional<DType> dtype = product ? type_for_cores(*product, problem.node) : std::nullopt;
  if (!dtype || planned(count_points(product->depth)) < kLeastCoreSide || count_points(problem.rows->rows).is(0))
    return {};
  Expr suits = has_many_rows(*product, kLeastCoreSide);
  if (suits.is(0)) return {};
  std::vector<TiledKernel> kernels;
  for (Tile tile : kCoreTiles) {
    tile.depth = slice_depth(*dtype);
    auto write = [&, tile](const Contraction& part, const RowProgram& program) {
      invariant(type_for_cores(part, problem.node) == dtype, "a chunk's factors have another type");
      CoreProductWriter writer(part, tile, *dtype);
      return gpu_kernel(count_points(blocks_covering(part, count_points(part.columns), tile)),
                        threads_for(tile, *dtype), boolean(true), std::bind_front(&CoreProductWriter::run, &writer),
                        problem.known, cost_on_cores(part, tile, program, problem.known));
    };
    kernels.push_back(
        {str("a {}product on the tensor cores in {}x{} tiles", is_half(*dtype) ? "" : "TF32 ", tile.rows, tile.columns),
         tile, std::bind_front(predict_cycles, std::cref(*product), tile, *dtype), write});
  }
  return offer_best_tiles(*product, kernels, suits, problem);
}

}  // namespace weft::passes
