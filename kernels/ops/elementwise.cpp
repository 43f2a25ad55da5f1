// Operators whose result at a point depends only on their broadcast operands at that point.
#include "kernels/ops/families.h"
#include "kernels/ops/operands.h"
#include "kernels/ops/scalar_functions.h"

namespace weft::ops {

using namespace ir;

namespace {

using UnaryFunction = std::function<Expr(const Expr&)>;
using BinaryFunction = std::function<Expr(const Expr&, const Expr&)>;

// `formula` takes one value for each of the named operands, which must have one dtype. A number takes that dtype.
Buffer map_operands(OpCall& op, const std::vector<std::string>& names, const Formula& formula) {
  std::vector<Buffer> tensors;
  for (const std::string& name : names) {
    if (op.argument(name).as<Buffer>()) tensors.push_back(op.tensor(name));
  }
  // As in TVM, a mask may follow a tensor of any dtype.
  bool ends_with_mask = tensors.size() == 2 && tensors[1]->dtype == DType::Bool;
  DType dtype = tensors.empty() || ends_with_mask ? op.tensor(names[0])->dtype : common_dtype(tensors);
  return op.compute(op.broadcast_shape(tensors), [&](const Exprs& at) {
    Exprs values;
    for (const std::string& name : names) {
      values.push_back(op.argument(name).as<Buffer>() ? cast(dtype, broadcast_load(op.tensor(name), at))
                                                      : op.scalar(name, dtype));
    }
    return formula(values);
  });
}

void add_unary(const Family& family, const std::string& name, const UnaryFunction& function) {
  family.add(name, "x",
             [=](OpCall& op) { return map_operands(op, {"x"}, [&](const Exprs& in) { return function(in[0]); }); });
}

void add_binary(const Family& family, const std::string& name, const BinaryFunction& function) {
  family.add(name, "x1, x2", [=](OpCall& op) {
    return map_operands(op, {"x1", "x2"}, [&](const Exprs& in) { return function(in[0], in[1]); });
  });
}

Expr truth(const Expr& x) { return cast(DType::Bool, x); }

void define_unary(const Family& family) {
  for (const std::string& name :
       split("exp log sqrt erf sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh", ' ')) {
    add_unary(family, name, [=](const Expr& x) { return math(name, {x}); });
  }
  for (const std::string& name : split("ceil floor trunc round", ' ')) {
    add_unary(family, name, [=](const Expr& x) { return round_with(name == "round" ? "roundeven" : name, x); });
  }
  add_unary(family, "abs", [](const Expr& x) { return unary(Op::Abs, x); });
  add_unary(family, "negative", [](const Expr& x) { return -x; });
  add_unary(family, "square", [](const Expr& x) { return x * x; });
  add_unary(family, "sign",
            [](const Expr& x) { return select(0 < x, integer(x->dtype, 1), select(x < 0, integer(x->dtype, -1), x)); });
  add_unary(family, "rsqrt", rsqrt);
  add_unary(family, "sigmoid", sigmoid);
  add_unary(family, "isnan", is_nan);
  add_unary(family, "isinf", is_inf);
  add_unary(family, "isfinite", is_finite);
  add_unary(family, "logical_not", [](const Expr& x) { return cast(x->dtype, ~truth(x)); });
  add_unary(family, "bitwise_not", [](const Expr& x) { return ~x; });
}

void define_binary(const Family& family) {
  const std::map<std::string, Op> direct = {
      {"add", Op::Add},       {"subtract", Op::Sub},    {"multiply", Op::Mul},   {"divide", Op::Div},
      {"mod", Op::Rem},       {"maximum", Op::Max},     {"minimum", Op::Min},    {"equal", Op::Eq},
      {"not_equal", Op::Ne},  {"less", Op::Lt},         {"less_equal", Op::Le},  {"bitwise_and", Op::And},
      {"bitwise_or", Op::Or}, {"bitwise_xor", Op::Xor}, {"left_shift", Op::Shl}, {"right_shift", Op::Shr}};
  for (const auto& entry : direct) {
    add_binary(family, entry.first, [op = entry.second](const Expr& a, const Expr& b) { return binary(op, a, b); });
  }
  for (const auto& entry :
       {std::pair("logical_and", Op::And), std::pair("logical_or", Op::Or), std::pair("logical_xor", Op::Xor)}) {
    add_binary(family, entry.first, [op = entry.second](const Expr& a, const Expr& b) {
      return cast(a->dtype, binary(op, truth(a), truth(b)));
    });
  }
  add_binary(family, "greater", [](const Expr& a, const Expr& b) { return a > b; });
  add_binary(family, "greater_equal", [](const Expr& a, const Expr& b) { return a >= b; });
  add_binary(family, "atan2", [](const Expr& a, const Expr& b) { return math("atan2", {a, b}); });
  add_binary(family, "floor_divide", floor_quotient);
  add_binary(family, "floor_mod", floor_remainder);
  add_binary(family, "power", power);
  add_binary(family, "log_add_exp", log_add_exp);
}

Results where(OpCall& op) {
  Buffer condition = op.tensor("condition");
  Buffer a = op.tensor("x1");
  Buffer b = op.tensor("x2");
  if (a->dtype != b->dtype)
    fail("expected x1 and x2 of one dtype, found {} and {}", dtype_name(a->dtype), dtype_name(b->dtype));
  return op.compute(op.broadcast_shape({condition, a, b}), [&](const Exprs& at) {
    return select(truth(broadcast_load(condition, at)), broadcast_load(a, at), broadcast_load(b, at));
  });
}

Results masked_fill(OpCall& op) {
  Buffer x = op.tensor("x");
  Buffer mask = op.tensor("mask");
  return op.compute(op.broadcast_shape({x, mask}), [&](const Exprs& at) {
    return select(truth(broadcast_load(mask, at)), op.scalar("value", x->dtype), broadcast_load(x, at));
  });
}

}  // namespace

void define_elementwise(const Family& family) {
  define_unary(family);
  define_binary(family);
  family.add("clip", "x, min, max", [](OpCall& op) {
    return map_operands(op, {"x", "min", "max"}, [](const Exprs& in) { return minimum(maximum(in[0], in[1]), in[2]); });
  });
  family.add("ewise_fma", "x1, x2, x3", [](OpCall& op) {
    return map_operands(op, {"x1", "x2", "x3"}, [](const Exprs& in) { return in[0] * in[1] + in[2]; });
  });
  family.add("where", "condition, x1, x2", where);
  family.add("masked_fill", "x, mask, value", masked_fill);
  family.add("astype", "x, dtype", [](OpCall& op) { return op.convert(op.tensor("x"), op.dtype("dtype")); });
  family.add("wrap_param", "data, dtype='float32'",
             [](OpCall& op) { return op.convert(op.tensor("data"), op.dtype("dtype")); });
}

}  // namespace weft::ops
