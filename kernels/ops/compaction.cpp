#include "kernels/ops/compaction.h"

#include "kernels/ops/indices.h"
#include "kernels/ops/loop_nests.h"
#include "kernels/ops/scan.h"

namespace weft::ops {

using namespace ir;

Compaction compact(OpCall& op, const Expr& length, const std::function<Expr(const Expr&)>& is_kept) {
  DType counter = length.as_int().value_or(INT64_MAX) <= INT32_MAX ? DType::Int32 : DType::Int64;
  Buffer kept = op.compute({length}, [&](const Exprs& at) { return cast(counter, is_kept(at[0])); });
  Buffer kept_so_far = scan(op, kept, 0, Op::Add);
  auto kept_through = [&](const Expr& position) { return cast(DType::Int64, load(kept_so_far, {position})); };
  Expr count = read_size(
      op, op.compute({}, [&](const Exprs&) { return if_then_else(0 < length, kept_through(length - 1), 0); }));

  Buffer positions = make_buffer("positions", DType::Int64, {count});
  auto place = [&](const Exprs& at) {
    Body body;
    Expr slot = bind_value(body, "slot", kept_through(at[0]) - 1);
    body.emplace_back(If{ne(load(kept, at), 0) & is_within(slot, count), {Store{load(positions, {slot}), at[0]}}, {}});
    return body;
  };
  add_loops(op, parallel_loops({length}, place), {positions});
  return {positions, kept_so_far};
}

}  // namespace weft::ops
