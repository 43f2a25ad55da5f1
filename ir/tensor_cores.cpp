#include "ir/tensor_cores.h"

#include <bit>
#include <cmath>

namespace weft::ir {
namespace {

// Across the depth, a warp reads two vectors from each of four lines of floats at once.
int64_t turn_for_line(const CoreSlice& slice) { return slice.along_depth || is_half(slice.dtype) ? 1 : 2; }

}  // namespace

std::pair<Expr, Expr> CoreSlice::start_of(const Expr& vector) const {
  Expr line = floor_div(vector, vectors_in_line());
  Expr along = floor_mod(vector, vectors_in_line()) * lanes();
  if (along_depth) return {line, along};
  return {floor_div(line, depth()) * (vectors_in_line() * lanes()) + along, floor_mod(line, depth())};
}

Expr CoreSlice::place_of(const Expr& vector) const {
  auto byte = [](const Expr& value) { return cast(DType::UInt8, value); };
  Expr turn = floor_mod(floor_div(vector, 8) * turn_for_line(*this), vectors_in_line());
  return floor_div(vector, 8) * 8 + cast(DType::Int64, binary(Op::Xor, byte(floor_mod(vector, 8)), byte(turn)));
}

int64_t CoreSlice::place_of(int64_t index, int64_t along) const {
  int64_t line = vectors_in_line() * lanes();
  int64_t plain = along_depth ? index * line + along : (index / line * depth() + along) * line + index % line;
  return plain ^ (plain / lanes() / 8 * turn_for_line(*this) % vectors_in_line() * lanes());
}

std::pair<int64_t, int64_t> SlicePair::point_of(int64_t thread, int64_t total) const {
  int64_t in_slab = right.length / 2;
  return {total / in_slab * kSlabRows + thread % kCoreThreads / kWarp * 16 + thread % kWarp / 4 + total / 2 % 2 * 8,
          total % in_slab / 4 * 8 + thread % 4 * 2 + total % 2};
}

Stmt start_product(const Buffer& totals, const SlicePair& slices, const Expr& left, const Expr& right) {
  Exprs operands = {left, right};
  for (const CoreSlice& slice : {slices.left, slices.right})
    append(operands, {slice.length, boolean(slice.along_depth)});
  return Evaluate{Expr(ExprNode{.op = Op::StartProduct, .operands = std::move(operands), .buffer = totals})};
}

Stmt finish_product(const Buffer& totals) {
  return Evaluate{Expr(ExprNode{.op = Op::FinishProduct, .buffer = totals})};
}

SlicePair slices_of(const Expr& start) {
  auto at = [&](size_t first) { return CoreSlice{start[0]->dtype, start[first]->value.bits, start[first + 1].is(1)}; };
  return {at(2), at(4)};
}

float round_to_tf32(float value) {
  constexpr uint32_t kStep = 1 << 13;
  return std::isfinite(value) ? std::bit_cast<float>((std::bit_cast<uint32_t>(value) + kStep / 2) & -kStep) : value;
}

std::optional<DType> type_on_tensor_cores(const Body& body) {
  std::optional<DType> dtype;
  any_stmt(body, [&](const Stmt& stmt) {
    const auto* evaluate = stmt.as<Evaluate>();
    if (evaluate != nullptr && evaluate->value.is(Op::StartProduct)) dtype = evaluate->value[0]->dtype;
    return dtype.has_value();
  });
  return dtype;
}

Expr copies_in_background() { return Expr(ExprNode{.op = Op::CopiesInBackground, .dtype = DType::Bool}); }

}  // namespace weft::ir
