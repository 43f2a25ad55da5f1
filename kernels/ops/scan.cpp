// A long row is cut into chunks. Their totals are scanned in the same way, and each chunk then starts from the total of
// those before it.
#include "kernels/ops/scan.h"

#include "kernels/ops/indices.h"
#include "kernels/ops/loop_nests.h"
#include "kernels/ops/operands.h"

#include "ir/row_program.h"

namespace weft::ops {

using namespace ir;

namespace {

constexpr int64_t kChunk = 128;
// This many rows keep a GPU busy with a thread for each.
constexpr int64_t kManyRows = 1 << 13;
// Two levels of chunks leave one thread 1,000 steps of a row of 16 million.
constexpr int kLevelsForUnknownLength = 2;

Buffer scan_level(OpCall& op, const Buffer& x, size_t axis, Op combiner, bool exclusive, int level) {
  const Expr& length = x->shape[axis];
  bool short_rows = length.is(Op::Const) ? *length.as_int() <= 2 * kChunk : level == kLevelsForUnknownLength;
  bool whole_rows = short_rows || product(removed(x->shape, axis)).as_int().value_or(0) >= kManyRows;

  Buffer carried;
  if (!whole_rows) {
    Buffer totals = op.reduce(
        combiner, replaced(x->shape, axis, floor_div(length, kChunk)), {kChunk},
        [&](const Exprs& at, const Exprs& over) { return load(x, replaced(at, axis, at[axis] * kChunk + over[0])); });
    carried = scan_level(op, totals, axis, combiner, false, level + 1);
  }

  Buffer result = make_buffer("scanned", x->dtype, x->shape);
  DType wide = accumulator_type(x->dtype);
  auto scan_chunk = [&](const Exprs& at) {
    Expr first = at[axis] * kChunk;
    Expr start = identity_of(combiner, wide);
    if (carried) start = if_then_else(0 < at[axis], load(carried, replaced(at, axis, at[axis] - 1)), start);
    Body body;
    Expr total = make_cell(body, "total", start);
    Axis step = make_axis("k", whole_rows ? length : minimum(kChunk, length - first));
    Exprs here = replaced(at, axis, whole_rows ? step.var : first + step.var);
    Store add{total, binary(combiner, total, cast(wide, load(x, here)))};
    Store write{load(result, here), cast(x->dtype, total)};
    body.emplace_back(For{step, exclusive ? Body{write, add} : Body{add, write}});
    return body;
  };
  add_loops(op, parallel_loops(replaced(x->shape, axis, whole_rows ? 1 : ceil_div(length, kChunk)), scan_chunk),
            {result});
  return result;
}

}  // namespace

Buffer scan(OpCall& op, const Buffer& x, size_t axis, Op combiner, bool exclusive) {
  return scan_level(op, x, axis, combiner, exclusive, 0);
}

}  // namespace weft::ops
