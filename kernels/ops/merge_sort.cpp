// Short runs are sorted by counting. Then each pass merges pairs of runs from one side of a double buffer into the
// other. A thread writes one short piece of a merged run, and finds where its inputs start by binary search.
#include "kernels/ops/merge_sort.h"

#include "kernels/ops/indices.h"
#include "kernels/ops/loop_nests.h"
#include "kernels/ops/scalar_functions.h"

namespace weft::ops {

using namespace ir;

namespace {

// The length of a first run and of a piece. The search for a piece then takes fewer steps than merging it.
constexpr int kPieceBits = 5;
constexpr int64_t kPiece = 1 << kPieceBits;

struct Item {
  Expr key;
  Expr position;
};

class MergeSort {
 public:
  MergeSort(OpCall& op, Buffer keys, Expr wanted, Buffer further_keys)
      : input_(std::move(keys)),
        further_keys_(std::move(further_keys)),
        length_(input_->shape.back()),
        wanted_(std::move(wanted)),
        rows_(part_of(input_->shape, 0, input_->shape.size() - 1)),
        passes_(bit_width(op, floor_div(length_ - 1, kPiece))) {
    Exprs shape = inserted(input_->shape, 0, passes_.is(0) ? 1 : 2);
    keys_ = make_buffer("keys", input_->dtype, shape);
    bool narrow = length_.as_int().value_or(INT64_MAX) <= INT32_MAX;
    positions_ = make_buffer("positions", narrow ? DType::Int32 : DType::Int64, shape);
  }

  Buffer build(OpCall& op) const {
    Body body = for_each_row(length_, [&](const Exprs& row, const Expr& index) { return place_in_run(row, index); });
    if (!passes_.is(0)) {
      Axis pass = make_axis("pass", passes_);
      auto merge = [&](const Exprs& row, const Expr& piece) { return merge_piece(pass.var, row, piece * kPiece); };
      body.emplace_back(For{pass, for_each_row(ceil_div(length_, kPiece), merge)});
    }
    add_loops(op, std::move(body), {keys_, positions_});
    return op.compute(joined(rows_, {wanted_}), [&](const Exprs& at) {
      return cast(DType::Int64, load(positions_, inserted(at, 0, floor_mod(passes_, 2))));
    });
  }

 private:
  Body for_each_row(const Expr& turns, const std::function<Body(const Exprs&, const Expr&)>& body) const {
    return parallel_loops(joined(rows_, {turns}),
                          [&](const Exprs& at) { return body(part_of(at, 0, rows_.size()), at.back()); });
  }

  Item slot(const Expr& side, const Exprs& row, const Expr& index) const {
    Exprs at = joined(inserted(row, 0, floor_mod(side, 2)), {index});
    return {load(keys_, at), load(positions_, at)};
  }

  static void store(Body& body, const Item& target, const Item& item) {
    body.emplace_back(Store{target.key, item.key});
    body.emplace_back(Store{target.position, cast(target.position->dtype, item.position)});
  }

  // No two items are equal in this order. Statements that the answer needs are appended to `body`.
  Expr precedes(Body& body, const Item& a, const Item& b) const {
    Expr key_a = a.key;
    Expr key_b = b.key;
    if (further_keys_) {
      key_a = make_cell(body, "key_a", a.key);
      key_b = make_cell(body, "key_b", b.key);
      Axis column = make_axis("column", further_keys_->shape[1]);
      auto further = [&](const Item& item) {
        return load(further_keys_, {clamped(cast(DType::Int64, item.position), length_), column.var});
      };
      body.emplace_back(
          For{column, {If{ne(key_a, key_b), {Break{}}, {}}, Store{key_a, further(a)}, Store{key_b, further(b)}}});
    }
    return (key_a < key_b) | (eq(key_a, key_b) & (a.position < b.position));
  }

  Body place_in_run(const Exprs& row, const Expr& index) const {
    auto item = [&](const Expr& position) { return Item{load(input_, joined(row, {position})), position}; };
    Expr start = floor_div(index, kPiece) * kPiece;
    Body body;
    Expr rank = make_cell(body, "rank", 0);
    For count{make_axis("other", minimum(kPiece, length_ - start)), {}};
    Expr earlier = precedes(count.body, item(start + count.axis.var), item(index));
    count.body.emplace_back(Store{rank, rank + cast(DType::Int64, earlier)});
    body.emplace_back(std::move(count));
    store(body, slot(0, row, clamped(start + rank, length_)), item(index));
    return body;
  }

  // Only the first `wanted_` items of a run can reach the result, so the rest are neither written nor compared.
  Body merge_piece(const Expr& pass, const Exprs& row, const Expr& first) const {
    Body setup;
    Expr width = bind_value(setup, "width", binary(Op::Shl, kPiece, pass));
    Expr offset = bind_value(setup, "offset", first & (width * 2 - 1));
    Body body;
    Expr start = bind_value(body, "start", first - offset);
    Expr left_count = bind_value(body, "left_count", minimum(minimum(width, wanted_), length_ - start));
    Expr right_count =
        bind_value(body, "right_count", maximum(minimum(minimum(width, wanted_), length_ - start - width), 0));
    auto left = [&](const Expr& index) { return slot(pass, row, clamped(start + index, length_)); };
    auto right = [&](const Expr& index) { return left(width + index); };

    // How many of the `offset` items before this piece come from the left run.
    Expr taken = make_cell(body, "taken", maximum(offset - right_count, 0));
    Expr most = make_cell(body, "most", minimum(offset, left_count));
    While search{taken < most, {}};
    Expr middle = bind_value(search.body, "middle", binary(Op::Shr, taken + most, 1));
    Expr more = precedes(search.body, left(middle), right(offset - 1 - middle));
    search.body.emplace_back(If{more, {Store{taken, middle + 1}}, {Store{most, middle}}});
    body.emplace_back(std::move(search));

    For merge{make_axis("k", minimum(minimum(kPiece, length_ - first), wanted_ - offset)), {}};
    Expr right_taken = offset + merge.axis.var - taken;
    Item a = left(taken);
    Item b = right(right_taken);
    Expr a_first = precedes(merge.body, a, b);
    Expr from_left =
        bind_value(merge.body, "from_left", (right_count <= right_taken) | ((taken < left_count) & a_first));
    store(merge.body, slot(pass + 1, row, first + merge.axis.var),
          {select(from_left, a.key, b.key), select(from_left, a.position, b.position)});
    merge.body.emplace_back(Store{taken, taken + cast(DType::Int64, from_left)});
    body.emplace_back(std::move(merge));
    setup.emplace_back(If{(first < length_) & (offset < wanted_), std::move(body), {}});
    return setup;
  }

  Buffer input_;
  Buffer further_keys_;
  Expr length_;
  Expr wanted_;
  Exprs rows_;
  Expr passes_;
  Buffer keys_;
  Buffer positions_;
};

}  // namespace

Expr sort_key(const Expr& value, bool descending) {
  Expr key = value->dtype == DType::Bool ? cast(DType::UInt8, value) : value;
  if (is_float(value->dtype)) {
    DType whole = is_half(value->dtype) ? DType::Int16 : value->dtype == DType::Float32 ? DType::Int32 : DType::Int64;
    Expr bits = reinterpret(whole, value);
    Expr highest = constant(whole, highest_value(whole));
    key = select(is_nan(value), highest, select(bits < 0, -(bits & highest), bits));
  }
  return descending ? ~key : key;
}

Buffer sorted_positions(OpCall& op, const Buffer& keys, const Expr& wanted, const Buffer& further_keys) {
  return MergeSort(op, keys, wanted, further_keys).build(op);
}

}  // namespace weft::ops
