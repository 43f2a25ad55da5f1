// A product whose symbolic rows come to one, as in a step of decoding, gets the kernel that it would have with that
// size fixed. The general one computes several rows at a time, and finds each of them by division.
#include "ir/simplify.h"
#include "passes/schedule/contraction.h"
#include "passes/schedule/lanes.h"
#include "passes/schedule/row_forms.h"
#include "passes/schedule/rules.h"

namespace weft::passes {

using namespace ir;

Offers gpu_lone_row(const Problem& problem) {
  std::optional<Contraction> product = problem.rows ? contraction_of(*problem.rows) : std::nullopt;
  if (!product || product->is_band) return {};
  const Expr rows = count_points(product->rows);
  ExprMap<Expr> ones;
  Expr is_lone = boolean(true);
  visit(rows, [&](const Expr& part) {
    if (part.is(Op::Var) && ones.emplace(part, integer(part->dtype, 1)).second) is_lone = is_lone & eq(part, 1);
  });
  if (ones.empty() || !substitute(rows, ones).is(1)) return {};
  RowProgram program = *problem.rows;
  for (Axes* axes : {&program.rows, &program.inner}) {
    for (Axis& axis : *axes) axis.extent = simplify(substitute(axis.extent, ones));
  }
  for (Expr* expr : exprs_of(program)) *expr = substitute(*expr, ones);
  Offers offers = gpu_rows({problem.node, flattened(std::move(program)), problem.known, problem.vector_bytes});
  for (Offer& offer : offers) offer.condition = is_lone & offer.condition;
  return offers;
}

}  // namespace weft::passes
