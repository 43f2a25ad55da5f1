// Operators that make a tensor from its shape and a few numbers.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "ir/print_loops.h"
#include "ir/simplify.h"
#include "kernels/ops/families.h"
#include "kernels/ops/operands.h"

namespace weft::ops {

using namespace ir;

namespace {

Buffer filled(OpCall& op, const Exprs& shape, const Expr& value) {
  return op.compute(shape, [&](const Exprs&) { return value; });
}

Results full(OpCall& op) {
  DType dtype = op.dtype("dtype", dtype_of_argument(op, "fill_value", DType::Int32, DType::Float32));
  return filled(op, shape_argument(op, "shape"), op.scalar("fill_value", dtype));
}

Results full_like(OpCall& op) {
  Buffer x = op.tensor("x");
  return filled(op, x->shape, op.scalar("fill_value", op.dtype("dtype", x->dtype)));
}

void add_constant_fill(const Family& family, const std::string& name, int64_t value) {
  family.add(name, "shape, dtype",
             [=](OpCall& op) { return filled(op, shape_argument(op, "shape"), integer(op.dtype("dtype"), value)); });
  family.add(name + "_like", "x, dtype=None", [=](OpCall& op) {
    Buffer x = op.tensor("x");
    return filled(op, x->shape, integer(op.dtype("dtype", x->dtype), value));
  });
}

// The main diagonal is 0, and those above it are positive.
Expr diagonal_of(const Exprs& at) { return at.back() - at[at.size() - 2]; }

Buffer eye(OpCall& op, const Exprs& shape, DType dtype) {
  return op.compute(shape,
                    [&](const Exprs& at) { return cast(dtype, eq(diagonal_of(at), op.scalar("k", DType::Int64))); });
}

Buffer triangle(OpCall& op, bool upper) {
  Buffer x = op.tensor("x");
  if (x->shape.size() < 2) fail("expected a tensor of rank 2 or more, found {}", type_text(x));
  Expr k = op.scalar("k", DType::Int64);
  return op.compute(x->shape, [&](const Exprs& at) {
    return select(upper ? k <= diagonal_of(at) : diagonal_of(at) <= k, load(x, at), 0);
  });
}

Expr arange_length(OpCall& op, const Exprs& bounds) {
  if (is_float(bounds[0]->dtype) && std::ranges::all_of(bounds, [](const Expr& each) { return each.is(Op::Const); })) {
    double length = math("ceil", {(bounds[1] - bounds[0]) / bounds[2]})->value.as_float();
    if (!std::isfinite(length)) fail("expected finite bounds and a step other than 0");
    return maximum(real(DType::Int64, length), 0);
  }
  Exprs whole;
  for (const Expr& bound : bounds) {
    bool converted = is_float(bound->dtype) && bound.is(Op::Cast);
    whole.push_back(simplify(cast(DType::Int64, converted ? bound[0] : bound)));
    bool exact = bound.is(Op::Const) ? cast(bound->dtype, whole.back()) == bound : is_vm_expression(whole.back());
    if (!exact) fail("expected start, end and step to be all constants or all whole numbers");
  }
  op.require(ne(whole[2], 0), "expected a step other than 0");
  return maximum(-floor_div(whole[0] - whole[1], whole[2]), 0);
}

Results arange(OpCall& op) {
  bool fractional = std::ranges::any_of(std::array{"start", "end", "step"}, [&](const char* name) {
    return is_float(dtype_of_argument(op, name, DType::Int64, DType::Float64));
  });
  DType wide = fractional ? DType::Float64 : DType::Int64;
  Expr start = op.has("end") ? op.scalar("start", wide) : integer(wide, 0);
  Expr step = op.scalar("step", wide);
  Expr length = arange_length(op, {start, op.scalar(op.has("end") ? "end" : "start", wide), step});
  DType dtype = op.dtype("dtype", fractional ? DType::Float32 : DType::Int64);
  return op.compute({length}, [&](const Exprs& at) { return cast(dtype, start + cast(wide, at[0]) * step); });
}

Results hamming_window(OpCall& op) {
  Expr size = extent_argument(op, "window_size");
  DType dtype = op.dtype("dtype");
  DType wide = dtype == DType::Float64 ? dtype : DType::Float32;
  Expr period = cast(wide, op.flag("periodic") ? size : size - 1);
  return op.compute({size}, [&](const Exprs& at) {
    Expr wave = math("cos", {real(wide, 2 * std::numbers::pi) * cast(wide, at[0]) / period});
    return cast(dtype, select(eq(size, 1), 1, op.scalar("alpha", wide) - op.scalar("beta", wide) * wave));
  });
}

}  // namespace

void define_creation(const Family& family) {
  family.add("full", "shape, fill_value, dtype=None", full);
  family.add("full_like", "x, fill_value, dtype=None", full_like);
  add_constant_fill(family, "zeros", 0);
  add_constant_fill(family, "ones", 1);
  family.add("eye", "n, m=None, k=0, dtype='float32'", [](OpCall& op) {
    return eye(op, {extent_argument(op, "n"), extent_argument(op, op.has("m") ? "m" : "n")}, op.dtype("dtype"));
  });
  family.add("eye_like", "x, k=0, dtype=None", [](OpCall& op) {
    Buffer x = op.tensor("x");
    expect_rank(x, 2, "x");
    return eye(op, x->shape, op.dtype("dtype", x->dtype));
  });
  family.add("tril", "x, k=0", [](OpCall& op) { return triangle(op, false); });
  family.add("triu", "x, k=0", [](OpCall& op) { return triangle(op, true); });
  family.add("arange", "start, end=None, step=1, dtype=None", arange);
  family.add("hamming_window", "window_size, periodic, alpha, beta, dtype", hamming_window);
  family.add("size", "expr", [](OpCall& op) { return filled(op, {}, element_count(op.tensor("expr"))); });
}

}  // namespace weft::ops
