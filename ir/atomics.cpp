#include "ir/atomics.h"

#include <algorithm>

namespace weft::ir {
namespace {

using Named = std::pair<Op, std::string_view>;
constexpr std::array<Named, 6> kCombiners = {
    {{Op::Add, "add"}, {Op::Min, "min"}, {Op::Max, "max"}, {Op::And, "and"}, {Op::Or, "or"}, {Op::Xor, "xor"}}};

}  // namespace

bool has_atomic(Op combiner, DType dtype) {
  if (bytes_of(dtype) < 4) return false;
  return is_float(dtype) ? combiner == Op::Min || combiner == Op::Max
                         : std::ranges::count(kCombiners, combiner, &Named::first) > 0;
}

Store atomic_update(Op combiner, const Expr& target, const Expr& operand) {
  invariant(has_atomic(combiner, target->dtype) && target->lanes == 1, "this update cannot be atomic");
  ExprNode node = *target.get();
  node.text = std::ranges::find(kCombiners, combiner, &Named::first)->second;
  return {Expr(std::move(node)), operand};
}

std::optional<Op> atomic_combiner(const Expr& target) {
  if (target->text.empty()) return std::nullopt;
  return std::ranges::find(kCombiners, target->text, &Named::second)->first;
}

}  // namespace weft::ir
