// The scores of one tile of keys stay in registers. With more keys than that, each pass computes them again, which is
// still far cheaper than storing them, and rounds exactly as the three kernels would.
#include "passes/schedule/gpu_attention.h"

#include "ir/simplify.h"
#include "ir/stage_loops.h"
#include "passes/schedule/attention_form.h"
#include "passes/schedule/cost.h"
#include "passes/schedule/flat_loops.h"
#include "passes/schedule/gpu_slices.h"
#include "passes/schedule/gpu_tiles.h"
#include "passes/schedule/row_forms.h"

namespace weft::passes {

using namespace ir;

namespace {

constexpr int64_t kSliceDepth = slice_depth(DType::Float16);
constexpr int64_t kMostFeatures = 128;
constexpr int64_t kUsualKeysInTile = 128;

int64_t features_of(const Axes& axes) { return count_points(axes).as_int().value_or(INT32_MAX); }

struct KeyTile {
  int64_t keys = kUsualKeysInTile;
  bool holds_all = false;
};

// In the order in which they are tried.
std::vector<KeyTile> key_tiles(const AttentionForm& form) {
  bool is_narrow = std::max(features_of(form.scoring.depth), features_of(form.mixing.columns)) <= kSliceDepth;
  const int64_t most = kUsualKeysInTile * (is_narrow ? 2 : 1);
  if (std::optional<int64_t> keys = count_points(form.scoring.columns).as_int())
    return {*keys <= most ? KeyTile{round_up(*keys, kSliceDepth), true} : KeyTile()};
  std::vector<KeyTile> tiles;
  for (int64_t keys = kSliceDepth; keys <= most; keys *= 2) tiles.push_back({keys, true});
  tiles.emplace_back();
  return tiles;
}

Expr count_blocks_of(const AttentionForm& form) {
  return simplify(count_points(form.scoring.batch) * ceil_div(count_points(form.scoring.rows), kSlabRows));
}

// A few blocks would walk long rows more slowly than the three kernels share them out.
Expr suits_attention(const AttentionForm& form) {
  constexpr int64_t kShortRow = 512;
  if (std::max(features_of(form.scoring.depth), features_of(form.mixing.columns)) > kMostFeatures)
    return boolean(false);
  Expr keys = count_points(form.scoring.columns);
  return simplify(is_worth_tiling(form.scoring, kFewRows + 1, 16) &
                  ((keys <= kShortRow) | (kMultiprocessors / 2 <= count_blocks_of(form))));
}

class AttentionWriter {
 public:
  AttentionWriter(const AttentionForm& form, const KeyTile& tile)
      : form_(form),
        tile_(tile.keys),
        holds_all_(tile.holds_all),
        queries_(count_points(form.scoring.rows)),
        keys_(count_points(form.scoring.columns)),
        feature_slices_(divide_up(features_of(form.scoring.depth), kSliceDepth)),
        scoring_{slice_for(form.scoring, Side::Left, form.half, kSlabRows),
                 slice_for(form.scoring, Side::Right, form.half, tile_)},
        mixing_{{form.half, kSlabRows, true},
                slice_for(form.mixing, Side::Right, form.half, round_up(features_of(form.mixing.columns), 32))} {}

  Body run(const Expr& block, const Expr& thread, bool /*wide*/, Body& shared) {
    if (!array_) array_ = add_array(shared, "slices", form_.half, shared_halves(), Scope::Shared);
    thread_ = thread;
    Axes blocks = {make_axis("batch", count_points(form_.scoring.batch)),
                   make_axis("row_block", simplify(ceil_div(queries_, kSlabRows)))};
    Body out = bind_point(blocks, block);
    batch_ = blocks[0].var;
    first_query_ = blocks[1].var * kSlabRows;
    append(out, bind_point(form_.scoring.batch, batch_));
    append(out, bind_point(form_.mixing.batch, batch_));
    for (const Buffer& cell : form_.weighing.cells) cells_[cell] = add_array(out, cell->name, cell->dtype, 2);
    scores_ = add_array(out, "scores", DType::Float32, scoring_.totals_in_thread());
    const Expr tiles = holds_all_ ? 1 : named(out, "tiles", ceil_div(maximum(keys_, 0), tile_));
    const std::vector<RowPass>& passes = form_.weighing.passes;
    auto score_again = [&](const RowPass& pass, const Expr& tile) {
      return Body{If{boolean(&pass == passes.data()) | (1 < tiles), score_tile(tile), {}}};
    };
    for (const RowPass& pass : std::span(passes).first(passes.size() - 1)) {
      append(out, start_folds(pass));
      out.emplace_back(loop("tile", tiles, [&](const Expr& tile) {
        Body turn = score_again(pass, tile);
        // The values are fetched while the passes run, unless the queries are needed again.
        if (tiles.is(1) && &pass == passes.data()) append(turn, fetch_values(tile));
        turn.emplace_back(fold_tile(pass, tile));
        return turn;
      }));
      out.emplace_back(finish_folds(pass));
    }
    Buffer mixed = add_totals(out, mixing_);
    out.emplace_back(loop("tile", tiles, [&](const Expr& tile) {
      Body turn = score_again(passes.back(), tile);
      if (!tiles.is(1) || passes.size() == 1) append(turn, fetch_values(tile));
      append(turn, {store_weights(tile), Barrier{0}});
      turn.emplace_back(unrolled("slice", tile_ / kSliceDepth, [&](const Expr& slice) {
        return Body{start_product(mixed, mixing_, weights_at(slice), values_at(slice)), finish_product(mixed)};
      }));
      return turn;
    }));
    out.emplace_back(write_totals(form_.mixing, mixing_, mixed, thread, first_query_, 0));
    return out;
  }

 private:
  // The weights take the place of the keys, and the values that of the queries.
  int64_t key_halves() const { return feature_slices_ * scoring_.right.elements(); }
  int64_t shared_halves() const {
    return key_halves() + std::max(feature_slices_ * scoring_.left.elements(), tile_ * mixing_.right.length);
  }
  Expr keys_at(const Expr& slice) const { return element(array_, slice * scoring_.right.elements()); }
  Expr weights_at(const Expr& slice) const { return element(array_, slice * mixing_.left.elements()); }
  Expr queries_at(const Expr& slice) const { return element(array_, slice * scoring_.left.elements() + key_halves()); }
  Expr values_at(const Expr& slice) const { return element(array_, slice * mixing_.right.elements() + key_halves()); }

  // A thread has two rows, and two keys of each eight. Past the last of either, it repeats the last.
  Expr query_of(const Expr& row) const { return minimum(first_query_ + row_in_slab(thread_, row), queries_ - 1); }
  Expr first_key(const Expr& tile) const { return tile * tile_ + floor_mod(thread_, 4) * 2; }
  static Expr key_offset(const Expr& own) { return floor_div(own, 2) * 8 + floor_mod(own, 2); }
  // A symbolic number of keys is worked out once and in 32 bits, so that each score compares it with a constant.
  Expr keys_left(const Expr& tile) const {
    Expr left = keys_ - first_key(tile);
    return cast(DType::Int32, holds_all_ ? left : minimum(left, tile_));
  }
  Expr has_key(const Expr& tile, const Expr& own) const {
    if (keys_.is(Op::Const)) return first_key(tile) + key_offset(own) < keys_;
    return cast(DType::Int32, key_offset(own)) < keys_left(tile);
  }
  // Loads under masks would wait for each other, a few at a time.
  Expr nearest_key(const Expr& tile, const Expr& own) const {
    if (keys_.is(Op::Const)) return minimum(first_key(tile) + key_offset(own), keys_ - 1);
    return first_key(tile) + cast(DType::Int64, minimum(cast(DType::Int32, key_offset(own)), keys_left(tile) - 1));
  }
  // If that leaves its loads wide, the last key fills the tile. A maximum then needs no mask.
  bool repeats_last_key() const { return scoring_.right.along_depth; }
  ValueAt keys_in(const Expr& tile, const Expr& slice) const {
    ValueAt value = window(form_.scoring, Side::Right, form_.half, 0, slice);
    return [=, this](const Expr& index, const Expr& depth) {
      Expr key = tile * tile_ + index;
      return value(repeats_last_key() ? minimum(key, keys_ - 1) : key, depth);
    };
  }
  Expr score_of(const Expr& row, const Expr& own) const {
    return element(scores_, floor_div(own, 2) * 4 + row * 2 + floor_mod(own, 2));
  }

  For at_each_score(const std::function<Body(const Expr& row, const Expr& own)>& body) const {
    return unrolled("own", tile_ / 4, [&](const Expr& own) {
      return Body{unrolled("row", 2, [&](const Expr& row) { return body(row, own); })};
    });
  }

  Body score_tile(const Expr& tile) const {
    const Contraction& product = form_.scoring;
    For fetch = unrolled("slice", feature_slices_, [&](const Expr& slice) {
      return Body{fill_slice(scoring_.left, queries_at(slice), {thread_, kCoreThreads},
                             window(product, Side::Left, form_.half, first_query_, slice)),
                  fill_slice(scoring_.right, keys_at(slice), {thread_, kCoreThreads}, keys_in(tile, slice))};
    });
    For multiply = unrolled("slice", feature_slices_, [&](const Expr& slice) {
      return Body{start_product(scores_, scoring_, queries_at(slice), keys_at(slice)), finish_product(scores_)};
    });
    For finish = at_each_score([&](const Expr& row, const Expr& own) {
      ExprMap<Expr> point = point_at(product.rows, query_of(row));
      point.merge(point_at(product.columns, nearest_key(tile, own)));
      point[product.sum] = score_of(row, own);
      return Body{Store{score_of(row, own), cast(DType::Float32, substitute(form_.score, point))}};
    });
    return {Barrier{}, fetch, clear_totals(scores_, scoring_), Barrier{0}, multiply, finish};
  }

  Body fetch_values(const Expr& tile) const {
    return {Barrier{}, unrolled("slice", tile_ / kSliceDepth, [&](const Expr& slice) {
              return Body{
                  fill_slice(mixing_.right, values_at(slice), {thread_, kCoreThreads},
                             window(form_.mixing, Side::Right, form_.half, 0, tile * (tile_ / kSliceDepth) + slice))};
            })};
  }

  Body in_row(Body body, const Expr& row) const {
    body = instantiate(std::move(body), point_at(form_.weighing.rows, batch_ * queries_ + query_of(row)), {});
    return with_cells_at(std::move(body), [&](const Buffer& cell) { return element(cells_.at(cell), row); });
  }

  // A value of the passes at one of the thread's scores.
  Expr at_score(const Expr& value, const Expr& tile, const Expr& row, const Expr& own) const {
    Expr in_registers = rewrite(value, [&](const Expr& part) {
      return part->buffer == form_.scores ? cast(part->dtype, score_of(row, own)) : part;
    });
    return substitute(in_registers, point_at(form_.weighing.inner, nearest_key(tile, own)));
  }

  Body start_folds(const RowPass& pass) const {
    Body stores;
    for (const Fold& fold : pass.folds)
      stores.emplace_back(Store{fold.total, identity_of(fold.combiner, fold.total->dtype)});
    return {unrolled("row", 2, [&](const Expr& row) { return in_row(stores, row); })};
  }

  For fold_tile(const RowPass& pass, const Expr& tile) const {
    return at_each_score([&](const Expr& row, const Expr& own) {
      Body stores;
      for (const Fold& fold : pass.folds) {
        Expr total = binary(fold.combiner, fold.total, at_score(fold.term, tile, row, own));
        bool ignores_repeats = repeats_last_key() && (fold.combiner == Op::Max || fold.combiner == Op::Min);
        stores.emplace_back(
            Store{fold.total, select(boolean(ignores_repeats) | has_key(tile, own), total, fold.total)});
      }
      return in_row(std::move(stores), row);
    });
  }

  // Four threads share a row.
  For finish_folds(const RowPass& pass) const {
    Body body;
    for (const Fold& fold : pass.folds) {
      for (int thread_bits : {1, 2}) {
        Expr other = data_var("other", fold.total->dtype);
        append(body, {Let{other, exchange(fold.total, thread_bits)},
                      Store{fold.total, binary(fold.combiner, fold.total, other)}});
      }
      body.emplace_back(Store{fold.total, with_initial(fold, fold.total)});
    }
    append(body, pass.at_end);
    return unrolled("row", 2, [&](const Expr& row) { return in_row(body, row); });
  }

  // The mask comes before the rounding, which then takes two weights at once.
  Expr weight_at(const Expr& tile, const Expr& row, const Expr& own) const {
    const Expr& weight = form_.weighing.passes.back().at_points[0].as<Store>()->value;
    const Expr& unrounded = weight.is(Op::Cast) ? weight[0] : weight;
    return cast(form_.half,
                select(~has_key(tile, own), integer(unrounded->dtype, 0), at_score(unrounded, tile, row, own)));
  }

  For store_weights(const Expr& tile) const {
    return unrolled("eight", tile_ / 8, [&](const Expr& eight) {
      return Body{unrolled("row", 2, [&](const Expr& row) {
        Body out;
        Buffer pair = add_array(out, "pair", form_.half, 2);
        for (int i = 0; i < 2; ++i) out.emplace_back(Store{element(pair, i), weight_at(tile, row, eight * 2 + i)});
        Expr vector = mixing_.left.place_of(row_in_slab(thread_, row) * 8 + floor_mod(eight, 8));
        Expr place = weights_at(floor_div(eight, 8))[0] + vector * mixing_.left.lanes() + floor_mod(thread_, 4) * 2;
        out.emplace_back(in_lanes(
            2, [&](const Expr& lane) { return Body{Store{element(array_, place + lane), element(pair, lane)}}; }));
        return in_row(std::move(out), row);
      })};
    });
  }

  const AttentionForm& form_;
  const int64_t tile_;
  const bool holds_all_;
  const Expr queries_;
  const Expr keys_;
  const int64_t feature_slices_;
  const SlicePair scoring_;
  const SlicePair mixing_;
  Buffer array_;
  Expr thread_;
  Expr batch_;
  Expr first_query_;
  Buffer scores_;
  BufferMap cells_;
};

Cost cost_of_attention(const AttentionForm& form, const KeyTile& tile, const Node& bundle, const Exprs& known) {
  constexpr int64_t kInstructionsForScore = 40;
  constexpr int64_t kLeastSteps = 600;
  Expr bytes = 0;
  for (const std::vector<Buffer>& tensors : {tensors_read(bundle), bundle.outputs}) {
    for (const Buffer& tensor : tensors) bytes = bytes + element_count(tensor) * bytes_of(tensor->dtype);
  }
  Expr scores = ceil_div(most_points(form.scoring.columns, known), tile.keys) * tile.keys;
  return {simplify(bytes), count_blocks_of(form) * scores * (kSlabRows * kInstructionsForScore),
          kLeastSteps + scores * 5};
}

}  // namespace

bool fits_attention(const Node& scoring, const Node& weighing, const Node& mixing) {
  std::optional<AttentionForm> form = attention_form(scoring, weighing, mixing);
  return form && !suits_attention(*form).is(0);
}

Offers gpu_attention(const Node& bundle) {
  std::span<const Node> parts = parts_of(bundle);
  std::optional<AttentionForm> form = parts.size() == 3 ? attention_form(parts[0], parts[1], parts[2]) : std::nullopt;
  if (!form) return {};
  const Exprs known = sizes_known_to(bundle);
  Offers offers;
  for (const KeyTile& tile : key_tiles(*form)) {
    AttentionWriter writer(*form, tile);
    Step step =
        gpu_kernel(count_blocks_of(*form), kCoreThreads, boolean(true), std::bind_front(&AttentionWriter::run, &writer),
                   known, cost_of_attention(*form, tile, bundle, known));
    // With few enough blocks, most indices fit 32 bits.
    constexpr int64_t kMostBlocksInOneTile = UINT16_MAX;
    const Expr keys = count_points(form->scoring.columns);
    const Expr blocks = count_blocks_of(*form);
    Expr fits =
        boolean(!tile.holds_all || keys.is(Op::Const)) | ((keys <= tile.keys) & (blocks <= kMostBlocksInOneTile));
    offers.push_back({simplify(suits_attention(*form) & fits), {"attention on the tensor cores", {std::move(step)}}});
  }
  return offers;
}

}  // namespace weft::passes
