// Rewrites expressions and statements to simpler equal ones. Floating-point results keep their bits.
#pragma once

#include "ir/facts.h"
#include "ir/graph.h"

namespace weft::ir {

/// Equal polynomials of sizes come out equal in structure.
Expr simplify(const Expr& expr, Facts& facts);
Expr simplify(const Expr& expr);
Exprs simplify(Exprs exprs);

/// Also removes decided branches, empty loops and the loops of one turn.
void simplify(Body& body, Facts& facts);
void simplify(Stage& stage);

/// Whether two extents, or two shapes, are equal whatever the sizes.
bool provably_equal(const Expr& a, const Expr& b);
bool provably_equal(const Exprs& a, const Exprs& b);

}  // namespace weft::ir
