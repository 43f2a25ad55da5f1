#include "ir/speculation.h"

#include "ir/facts.h"

namespace weft::ir {
namespace {

bool has_unsafe_divisor(const Expr& node) {
  return is_division(node->op) && !is_float(node->dtype) && !Facts().proves(ne(node[1], 0));
}

}  // namespace

bool may_divide_by_zero(const Expr& expr) { return any_node(expr, has_unsafe_divisor); }

bool may_wrap(const Expr& expr) {
  auto is_huge = [](const Expr& factor) {
    constexpr int64_t kLargestSizeFactor = int64_t{1} << 40;
    return factor.as_int().value_or(0) > kLargestSizeFactor || factor.as_int().value_or(0) < -kLargestSizeFactor;
  };
  return any_node(expr, [&](const Expr& node) { return node.is(Op::Mul) && (is_huge(node[0]) || is_huge(node[1])); });
}

Expr with_safe_divisors(const Expr& expr) {
  return rewrite(expr, [](const Expr& node) {
    if (!has_unsafe_divisor(node)) return node;
    const Expr& divisor = node[1];
    Expr safe = Facts().proves(0 <= divisor) ? maximum(divisor, 1) : select(eq(divisor, 0), 1, divisor);
    return with_operands(node, {node[0], safe});
  });
}

}  // namespace weft::ir
