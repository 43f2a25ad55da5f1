#include "passes/schedule/gpu_buckets.h"

#include "ir/atomics.h"
#include "ir/dependence.h"
#include "ir/simplify.h"
#include "passes/schedule/serial_loops.h"

namespace weft::passes {

using namespace ir;

namespace {

// A thread for each digit.
constexpr int kDigitBits = 8;
constexpr int64_t kDigits = kGpuThreads;
static_assert(kDigits == 1 << kDigitBits);
constexpr int kWarps = kGpuThreads / kWarp;
// Each block adds up the counts of all the others, which saves a launch while they are this few.
constexpr int64_t kMostBlocks = 256;
constexpr int64_t kClearedPerThread = 16;
constexpr int64_t kFewEntries = 1 << 17;

Expr wide(const Expr& value) { return cast(DType::Int64, value); }
Expr narrow(const Expr& value) { return cast(DType::Int32, value); }

Expr all_in_turn(const Exprs& conditions) {
  Expr all = boolean(true);
  for (size_t i = conditions.size(); i-- > 0;)
    all = all.is(1) ? conditions[i] : if_then_else(conditions[i], all, boolean(false));
  return all;
}

// Adds what has to hold, in the order that it can be tested, for `expr` not to fail.
void add_checked_conditions(const Expr& expr, Exprs& conditions) {
  if (!expr->checks) return;
  add_checked_conditions(expr[0], conditions);
  if (expr.is(Op::IfThenElse)) {
    std::array<Exprs, 2> arms;
    for (size_t i : {0, 1}) add_checked_conditions(expr[i + 1], arms[i]);
    return add_once(conditions, if_then_else(without_checks(expr[0]), all_in_turn(arms[0]), all_in_turn(arms[1])));
  }
  if (expr.is(Op::Check)) add_once(conditions, without_checks(expr[0]));
  for (size_t i = 1; i < (expr.is(Op::Check) ? 2 : expr->operands.size()); ++i)
    add_checked_conditions(expr[i], conditions);
}

class Sorter {
 public:
  Sorter(const Scatter& scatter, const Expr& used, GpuLauncher& launcher)
      : scatter_(scatter),
        launcher_(launcher),
        entries_(scatter.entry_count()),
        destinations_(scatter.destination_count()),
        items_(entries_.as_int().value_or(INT64_MAX) <= kFewEntries ? 4 : 8) {
    Expr highest = scatter.condition.is(1) ? destinations_ - 1 : destinations_;
    Expr passes = 1;
    for (int bits = kDigitBits; bits < 32; bits += kDigitBits)
      passes = select((int64_t{1} << bits) <= highest, bits / kDigitBits + 1, passes);
    pass_ = make_axis("pass", simplify(passes));
    tiles_per_block_ = launcher.define("tiles", maximum(ceil_div(entries_, kMostBlocks * tile_entries()), 1));
    blocks_ = launcher.define("blocks", ceil_div(entries_, tiles_per_block_ * tile_entries()));
    counts_ = launcher.add_workspace("counts", DType::Int32, used, {kMostBlocks, kDigits});
    buckets_.words = launcher.add_workspace("words", DType::Int64, used, {2, entries_});
    buckets_.last_row = launcher.define("last_row", floor_mod(pass_.extent, 2));
    buckets_.bounds = launcher.add_workspace("bounds", DType::Int32, used, {destinations_ + 1, 2});
  }

  Buckets run(std::vector<Step>& steps, std::vector<Sweep>& last_sweeps) {
    Facts::Scope scope(launcher_.facts);
    launcher_.facts.enter_loop(pass_);
    steps.push_back({{}, {}, pass_, {count_digits(), place_entries()}});
    last_sweeps.push_back(mark_bounds());
    Expr checked = if_then_else(scatter_.condition, scatter_.destination(), 0);
    Axis entry = make_axis("entry", entries_);
    if (checked->checks)
      last_sweeps.push_back({{entry}, {Evaluate{substitute(checked, point_at(scatter_.entries, entry.var))}}});
    return buckets_;
  }

 private:
  int64_t tile_entries() const { return int64_t{kGpuThreads} * items_; }
  Cost cost() const { return {entries_ * 16, entries_ * 20, tiles_per_block_ * 400}; }

  Expr word_at(const Expr& position) const { return load(buckets_.words, {floor_mod(pass_.var, 2), position}); }
  Expr digit_of(const Expr& word) const { return binary(Op::Shr, word, 32 + kDigitBits * pass_.var) & (kDigits - 1); }

  // Without a condition, any destination is harmless, and one more might cost a pass.
  Expr first_word(const Expr& entry) const {
    Exprs conditions;
    add_checked_conditions(scatter_.condition, conditions);
    if (!scatter_.condition.is(1)) conditions.push_back(without_checks(scatter_.condition));
    add_checked_conditions(scatter_.destination(), conditions);
    Expr key = if_then_else(all_in_turn(conditions), without_checks(scatter_.destination()),
                            scatter_.condition.is(1) ? 0 : destinations_);
    return binary(Op::Shl, substitute(key, point_at(scatter_.entries, entry)), 32) | entry;
  }

  // A warp has consecutive entries of a tile, so that its order is theirs.
  Expr position_of(const Expr& tile, int item) const {
    return tile * tile_entries() + (warp() * items_ + item) * kWarp + floor_mod(thread_, kWarp);
  }
  Expr warp() const { return floor_div(thread_, kWarp); }

  Exprs load_words(Body& out, const Expr& tile, bool first) const {
    Body body;
    Exprs words;
    for (int item = 0; item < items_; ++item) {
      Expr position = minimum(position_of(tile, item), entries_ - 1);
      words.push_back(add_binding(body, "word", first ? first_word(position) : word_at(position)));
    }
    append(out, with_loads_first(std::move(body)));
    return words;
  }

  // The first pass also makes the words, and has more blocks that clear the bounds.
  Step count_digits() {
    Expr clearing = ceil_div(2 * (destinations_ + 1), kGpuThreads * kClearedPerThread);
    Axis block = make_axis("block", blocks_ + select(eq(pass_.var, 0), clearing, 0));
    Body body;
    Buffer seen = add_shared(body, "seen", DType::Int32, {kDigits});
    Body count = {Store{load(seen, {thread_}), integer(DType::Int32, 0)}, Barrier{}};
    Axis turn = make_axis("tile", tiles_per_block_);
    auto tally = [&](bool first) {
      Body each;
      Expr tile = block.var * turn.extent + turn.var;
      Exprs words = load_words(each, tile, first);
      for (int item = 0; item < items_; ++item) {
        Body taken = {atomic_update(Op::Add, load(seen, {digit_of(words[item])}), integer(DType::Int32, 1))};
        if (first) taken.emplace_back(Store{word_at(position_of(tile, item)), words[item]});
        each.emplace_back(If{position_of(tile, item) < entries_, std::move(taken), {}});
      }
      return Body{For{turn, std::move(each)}};
    };
    append(count, {If{eq(pass_.var, 0), tally(true), tally(false)}, Barrier{},
                   Store{load(counts_, {block.var, thread_}), load(seen, {thread_})}});

    Axis round = make_axis("turn", kClearedPerThread);
    Expr position = ((block.var - blocks_) * kClearedPerThread + round.var) * kGpuThreads + thread_;
    Store clear{load(buckets_.bounds, {floor_div(position, 2), floor_mod(position, 2)}), integer(DType::Int32, 0)};
    body.emplace_back(
        If{block.var < blocks_, std::move(count), {For{round, {If{position < 2 * (destinations_ + 1), {clear}, {}}}}}});
    return launcher_.kernel(block, thread_, std::move(body), cost());
  }

  // Where this block's first entry with the thread's digit goes: after all lower digits, and earlier blocks.
  Expr first_place(Body& body, const Expr& block) const {
    constexpr int kGroup = 16;
    Expr zero = integer(DType::Int32, 0);
    Expr total = add_cell(body, "total", zero);
    Expr place = add_cell(body, "place", zero);
    Axis other = make_axis("other", blocks_);
    Expr count = load(counts_, {other.var, thread_});
    append(
        body,
        in_batches({other, {Store{total, total + count}, Store{place, place + select(other.var < block, count, zero)}}},
                   16));
    Buffer totals = add_shared(body, "totals", DType::Int32, {kDigits});
    Buffer groups = add_shared(body, "groups", DType::Int32, {kDigits / kGroup});
    append(body, {Store{load(totals, {thread_}), total}, Barrier{}});
    Expr group = floor_div(thread_, kGroup);
    Expr rank = floor_mod(thread_, kGroup);
    Expr in_group = zero;
    Expr in_earlier_groups = zero;
    for (int i = 0; i < kGroup - 1; ++i) {
      in_group = in_group + select(i < rank, load(totals, {group * kGroup + i}), zero);
      in_earlier_groups = in_earlier_groups + select(i < group, load(groups, {i}), zero);
    }
    in_group = add_binding(body, "before", in_group);
    append(body, {If{eq(rank, kGroup - 1), {Store{load(groups, {group}), in_group + total}}, {}}, Barrier{},
                  Store{place, place + in_group + in_earlier_groups}});
    return place;
  }

  // The lanes of a warp that hold the same digit find each other by setting their bits in a mask.
  Step place_entries() {
    Axis block = make_axis("block", blocks_);
    Body body;
    Buffer seen = add_shared(body, "seen", DType::Int32, {kWarps, kDigits});
    Buffer masks = add_shared(body, "masks", DType::UInt32, {kWarps, kDigits});
    Expr no_lanes = integer(DType::UInt32, 0);
    for (int i = 0; i < kWarps; ++i) body.emplace_back(Store{load(masks, {i, thread_}), no_lanes});
    Expr place = first_place(body, block.var);
    Expr bit = add_binding(body, "bit",
                           binary(Op::Shl, integer(DType::UInt32, 1), cast(DType::UInt32, floor_mod(thread_, kWarp))));

    Axis turn = make_axis("tile", tiles_per_block_);
    Expr tile = block.var * turn.extent + turn.var;
    Body each;
    Exprs words = load_words(each, tile, false);
    for (int i = 0; i < kWarps; ++i) each.emplace_back(Store{load(seen, {i, thread_}), integer(DType::Int32, 0)});
    Body moves;
    for (int item = 0; item < items_; ++item) {
      Expr exists = position_of(tile, item) < entries_;
      Expr digit = named(each, "digit", digit_of(words[item]));
      Expr mask = load(masks, {warp(), digit});
      Expr earlier = load(seen, {warp(), digit});
      append(each, {If{exists, {atomic_update(Op::Or, mask, bit)}, {}}, Barrier{}});
      Expr peers = add_binding(each, "peers", mask);
      Expr lower = peers & (bit - 1);
      Expr rank = add_binding(each, "rank", earlier + narrow(unary(Op::Popcount, lower)));
      Body lead = {Store{earlier, rank + narrow(unary(Op::Popcount, peers))}, Store{mask, no_lanes}};
      append(each, {Barrier{}, If{exists & eq(lower, 0), std::move(lead), {}}, Barrier{}});
      Expr moved = load(buckets_.words, {floor_mod(pass_.var + 1, 2), wide(earlier + rank)});
      moves.emplace_back(If{exists, {Store{moved, words[item]}}, {}});
    }
    for (int i = 0; i < kWarps; ++i) {
      Expr slot = load(seen, {i, thread_});
      Expr count = add_binding(each, "count", slot);
      append(each, {Store{slot, place}, Store{place, place + count}});
    }
    each.emplace_back(Barrier{});
    append(each, std::move(moves));
    each.emplace_back(Barrier{});
    body.emplace_back(For{turn, std::move(each)});
    return launcher_.kernel(block, thread_, std::move(body), cost());
  }

  Sweep mark_bounds() const {
    Axis position = make_axis("position", entries_);
    Body body;
    Expr here = named(body, "destination", buckets_.destination_at(position.var));
    Expr before = named(body, "before", buckets_.destination_at(maximum(position.var - 1, 0)));
    Expr after = named(body, "after", buckets_.destination_at(minimum(position.var + 1, entries_ - 1)));
    append(body, {If{eq(position.var, 0) | ne(before, here),
                     {Store{load(buckets_.bounds, {here, 0}), narrow(position.var)}},
                     {}},
                  If{eq(position.var + 1, entries_) | ne(after, here),
                     {Store{load(buckets_.bounds, {here, 1}), narrow(position.var + 1)}},
                     {}}});
    return {{position}, std::move(body)};
  }

  const Scatter& scatter_;
  GpuLauncher& launcher_;
  Expr entries_;
  Expr destinations_;
  /// For each thread, in a tile.
  int items_;
  Axis pass_;
  Expr tiles_per_block_;
  Expr blocks_;
  Buffer counts_;
  Buckets buckets_;
  Expr thread_ = size_var("thread");
};

}  // namespace

Expr Buckets::entry_at(const Expr& position) const { return load(words, {last_row, position}) & INT32_MAX; }
Expr Buckets::destination_at(const Expr& position) const {
  return binary(Op::Shr, load(words, {last_row, position}), 32);
}
Expr Buckets::begin(const Expr& destination) const { return wide(load(bounds, {destination, 0})); }
Expr Buckets::end(const Expr& destination) const { return wide(load(bounds, {destination, 1})); }

Buckets sort_into_buckets(const Scatter& scatter, const Expr& used, GpuLauncher& launcher, std::vector<Step>& steps,
                          std::vector<Sweep>& last_sweeps) {
  return Sorter(scatter, used, launcher).run(steps, last_sweeps);
}

}  // namespace weft::passes
