#include "ir/expr.h"

#include <algorithm>
#include <atomic>
#include <numeric>
#include <unordered_set>

#include "ir/arithmetic.h"

namespace weft::ir {
namespace {

constexpr int64_t kLargestSize = int64_t{1} << 40;
// Below this size, walking a shared node again is cheaper than remembering it.
constexpr int64_t kWorthRemembering = 8;

int64_t next_serial() {
  static std::atomic<int64_t> latest = 0;
  return ++latest;
}

size_t mix(size_t hash, size_t word) { return (hash ^ word) * 0x9e3779b97f4a7c15 + (hash >> 29); }

bool is_index_operation(const ExprNode& node) {
  if (node.lanes != 1 || (node.dtype != DType::Int64 && node.dtype != DType::Bool)) return false;
  if (node.op == Op::Var) return node.kind == VarKind::Size;
  if (node.op >= Op::And && node.op <= Op::Not) return node.dtype == DType::Bool;
  return node.op == Op::Const || node.op == Op::Cast || node.op == Op::Select || node.op == Op::Neg ||
         (node.op >= Op::Add && node.op <= Op::Le);
}

bool all_constant(const Exprs& operands) {
  return std::ranges::all_of(operands, [](const Expr& operand) { return operand.is(Op::Const); });
}

// Identities that keep generated index arithmetic small. Null if none applies.
Expr trivial_form(const ExprNode& node) {
  const Exprs& in = node.operands;
  switch (node.op) {
    case Op::Cast:
    case Op::Reinterpret: return in[0]->dtype == node.dtype ? in[0] : Expr();
    case Op::Add: return in[1].is(0) ? in[0] : in[0].is(0) ? in[1] : Expr();
    case Op::Sub: return in[1].is(0) ? in[0] : Expr();
    case Op::Mul: return in[1].is(1) ? in[0] : in[0].is(1) ? in[1] : Expr();
    case Op::FloorDiv: return in[1].is(1) ? in[0] : Expr();
    case Op::And:
    case Op::Or: {
      if (node.dtype != DType::Bool) return {};
      int64_t neutral = node.op == Op::And ? 1 : 0;
      if (in[0].is(neutral) || in[1].is(1 - neutral)) return in[1];
      return in[1].is(neutral) || in[0].is(1 - neutral) ? in[0] : Expr();
    }
    case Op::Select:
    case Op::IfThenElse: return in[0].is(1) ? in[1] : in[0].is(0) ? in[2] : Expr();
    case Op::Check: return in[0].is(1) ? in[1] : Expr();
    default: return {};
  }
}

Expr finish(ExprNode node) {
  bool has_own_lanes = node.op == Op::Ramp || node.op == Op::Broadcast || node.op == Op::Shuffle;
  if (!has_own_lanes && !node.operands.empty()) {
    node.lanes = 1;
    for (const Expr& operand : node.operands) node.lanes = std::max(node.lanes, operand->lanes);
  }
  if (Expr simpler = trivial_form(node)) return simpler;
  bool foldable = node.op >= Op::Cast && node.op <= Op::Math && all_constant(node.operands);
  if (foldable && !(is_division(node.op) && node.operands[1].is(0))) {
    // Only float literals hold more precision than their type.
    auto value = [&](const Expr& operand) {
      return node.op == Op::Cast ? operand->value : convert(operand->value, operand->dtype, operand->dtype);
    };
    return constant(node.dtype, Arithmetic(node).apply(value(node.operands[0]), value(node.operands.back())));
  }
  return Expr(std::move(node));
}

void match_types(Expr& a, Expr& b) {
  if (a->dtype != b->dtype && b.is(Op::Const) && b->dtype == DType::Int64) b = cast(a->dtype, b);
  if (a->dtype != b->dtype && a.is(Op::Const) && a->dtype == DType::Int64) a = cast(b->dtype, a);
  invariant(a->dtype == b->dtype, "operands differ in type");
  int lanes = std::max(a->lanes, b->lanes);
  a = broadcast(a, lanes);
  b = broadcast(b, lanes);
}

// Arithmetic on bools is NumPy's: a sum is an `or`.
Op boolean_form(Op op) {
  switch (op) {
    case Op::Add:
    case Op::Max: return Op::Or;
    case Op::Mul:
    case Op::Min: return Op::And;
    case Op::Sub: return Op::Xor;
    default:
      if (is_division(op) || op == Op::Shl || op == Op::Shr) fail("expected numbers to divide or shift, found bool");
      return op;
  }
}

Expr choice(Op op, const Expr& condition, Expr if_true, Expr if_false) {
  invariant(condition->dtype == DType::Bool, "a condition is not a bool");
  if_true = broadcast(if_true, std::max(condition->lanes, if_true->lanes));
  match_types(if_true, if_false);
  return finish({.op = op, .dtype = if_true->dtype, .operands = {condition, if_true, if_false}});
}

Expr rewrite_node(const Expr& expr, const std::function<Expr(const Expr&)>& rule,
                  std::unordered_map<const ExprNode*, Expr>& done) {
  if (expr->operands.empty()) return rule(expr);
  if (auto found = done.find(expr.get()); found != done.end()) return found->second;
  Exprs operands;
  operands.reserve(expr->operands.size());
  for (const Expr& operand : expr->operands) operands.push_back(rewrite_node(operand, rule, done));
  Expr rebuilt = with_operands(expr, operands);
  // A node that folded to one of its operands has been through the rule already.
  bool is_operand = std::ranges::any_of(operands, [&](const Expr& operand) { return operand.get() == rebuilt.get(); });
  Expr result = is_operand ? rebuilt : rule(rebuilt);
  if (expr->size >= kWorthRemembering) done.emplace(expr.get(), result);
  return result;
}

bool search(const Expr& expr, const std::function<bool(const Expr&)>& predicate,
            std::unordered_set<const ExprNode*>& seen) {
  if (expr->size >= kWorthRemembering * kWorthRemembering && !seen.insert(expr.get()).second) return false;
  for (const Expr& operand : expr->operands) {
    if (search(operand, predicate, seen)) return true;
  }
  return predicate(expr);
}

}  // namespace

Expr::Expr(int64_t value) : Expr(ExprNode{.value = {value}}) {}

Expr::Expr(ExprNode node) {
  node.hash =
      mix(mix(static_cast<size_t>(node.op) << 8 | static_cast<size_t>(node.dtype), node.lanes), node.value.bits);
  if (node.buffer) node.hash = mix(node.hash, node.buffer->serial);
  node.size = node.depth = 1;
  node.loads = node.op == Op::Load;
  node.checks = node.op == Op::Check;
  node.is_index = is_index_operation(node);
  for (const Expr& operand : node.operands) {
    node.hash = mix(node.hash, operand->hash);
    node.size = std::min(node.size + operand->size, kLargestSize);
    node.depth = std::max(node.depth, operand->depth + 1);
    node.loads |= operand->loads;
    node.checks |= operand->checks;
    node.is_index &= operand->is_index;
  }
  node_ = std::make_shared<const ExprNode>(std::move(node));
}

bool Expr::is(int64_t value) const { return as_int() == value; }

std::optional<int64_t> Expr::as_int() const {
  if (node_->op != Op::Const || is_float(node_->dtype)) return std::nullopt;
  return node_->value.bits;
}

bool Expr::operator==(const Expr& other) const {
  return node_ == other.node_ || (node_ && other.node_ && node_->hash == other->hash && compare(*this, other) == 0);
}

int compare(const Expr& a, const Expr& b) {
  if (a.get() == b.get()) return 0;
  auto key = [](const Expr& e) {
    const Access& how = e->access;
    return std::tuple(e->op, e->dtype, e->lanes, e->value.bits, e->buffer ? e->buffer->serial : 0, e->operands.size(),
                      how.flat, how.masked, how.aligned, how.streaming, std::string_view(e->text));
  };
  if (auto order = key(a) <=> key(b); order != 0) return order < 0 ? -1 : 1;
  for (size_t i = 0; i < a->operands.size(); ++i) {
    if (int order = compare(a[i], b[i])) return order;
  }
  return 0;
}

Buffer make_buffer(BufferNode node) {
  node.serial = next_serial();
  return std::make_shared<const BufferNode>(std::move(node));
}

Buffer make_buffer(std::string name, DType dtype, Exprs shape, Scope scope) {
  return make_buffer({std::move(name), dtype, std::move(shape), scope});
}

Expr element_count(const Buffer& buffer) { return product(buffer->shape); }

Expr constant(DType dtype, Scalar value) { return Expr(ExprNode{.dtype = dtype, .value = value}); }
Expr integer(DType dtype, int64_t value) { return constant(dtype, convert({value}, DType::Int64, dtype)); }
Expr real(DType dtype, double value) {
  return constant(dtype, convert(Scalar::of_float(value), DType::Float64, dtype));
}
Expr boolean(bool value) { return constant(DType::Bool, {value ? 1 : 0}); }

Expr size_var(std::string name) {
  return Expr(ExprNode{.op = Op::Var, .value = {next_serial()}, .text = std::move(name), .kind = VarKind::Size});
}

Expr data_var(std::string name, DType dtype, int lanes) {
  return Expr(
      ExprNode{.op = Op::Var, .dtype = dtype, .lanes = lanes, .value = {next_serial()}, .text = std::move(name)});
}

Expr fresh_var(const Expr& var) {
  return var->kind == VarKind::Size ? size_var(var->text) : data_var(var->text, var->dtype, var->lanes);
}

Expr load(Buffer buffer, Exprs indices, Location location) {
  invariant(indices.size() == buffer->shape.size(), "an access has the wrong number of indices");
  DType dtype = buffer->dtype;
  return finish({.op = Op::Load,
                 .dtype = dtype,
                 .operands = std::move(indices),
                 .buffer = std::move(buffer),
                 .location = location});
}

Expr cast(DType dtype, const Expr& value) { return finish({.op = Op::Cast, .dtype = dtype, .operands = {value}}); }

Expr reinterpret(DType dtype, const Expr& value) {
  if (bytes_of(dtype) != bytes_of(value->dtype) || (dtype == DType::Bool) != (value->dtype == DType::Bool)) {
    fail("cannot reinterpret {} as {}: their widths differ", dtype_name(value->dtype), dtype_name(dtype));
  }
  return finish({.op = Op::Reinterpret, .dtype = dtype, .operands = {value}});
}

Expr binary(Op op, Expr a, Expr b, Location location) {
  match_types(a, b);
  if (a->dtype == DType::Bool) op = boolean_form(op);
  if (is_float(a->dtype) && (op == Op::FloorDiv || op == Op::FloorMod || (op >= Op::And && op <= Op::Shr))) {
    fail("this operation expects integers, found {}", dtype_name(a->dtype));
  }
  if (op == Op::Rem && is_float(a->dtype)) return math("fmod", {a, b});
  DType dtype = is_comparison(op) ? DType::Bool : a->dtype;
  return finish({.op = op, .dtype = dtype, .operands = {std::move(a), std::move(b)}, .location = location});
}

Expr unary(Op op, const Expr& value) {
  if (is_float(value->dtype) && op != Op::Neg && op != Op::Abs) {
    fail("this operation expects an integer, found {}", dtype_name(value->dtype));
  }
  if (op == Op::Abs && !is_float(value->dtype) && !is_signed(value->dtype)) return value;
  if (value->dtype == DType::Bool && op != Op::Not) return op == Op::LeadingZeros ? ~value : value;
  return finish({.op = op, .dtype = value->dtype, .operands = {value}});
}

Expr math(std::string function, Exprs operands) {
  match_types(operands.front(), operands.back());
  DType dtype = operands[0]->dtype;
  if (!is_float(dtype) && function != "pow")
    fail("{} expects a floating-point value, found {}", function, dtype_name(dtype));
  return finish({.op = Op::Math, .dtype = dtype, .operands = std::move(operands), .text = std::move(function)});
}

Expr select(const Expr& condition, Expr if_true, Expr if_false) {
  return choice(Op::Select, condition, std::move(if_true), std::move(if_false));
}

Expr if_then_else(const Expr& condition, Expr if_true, Expr if_false) {
  return choice(Op::IfThenElse, condition, std::move(if_true), std::move(if_false));
}

Expr check(const Expr& condition, const Expr& value, std::string message, const Expr& first, const Expr& second) {
  return finish({.op = Op::Check,
                 .dtype = value->dtype,
                 .operands = {condition, value, first, second},
                 .text = std::move(message)});
}

Expr ramp(const Expr& first, const Expr& step, int lanes) {
  return lanes == 1 ? first
                    : finish({.op = Op::Ramp, .dtype = first->dtype, .lanes = lanes, .operands = {first, step}});
}

Expr broadcast(const Expr& value, int lanes) {
  if (value->lanes == lanes) return value;
  invariant(value->lanes == 1, "vectors differ in length");
  return finish({.op = Op::Broadcast, .dtype = value->dtype, .lanes = lanes, .operands = {value}});
}

Expr is_aligned(Buffer buffer, int64_t bytes) {
  return Expr(ExprNode{.op = Op::IsAligned, .dtype = DType::Bool, .value = {bytes}, .buffer = std::move(buffer)});
}

Expr shuffle(const Expr& first, const Expr& second, const std::vector<int>& positions) {
  invariant(first->lanes == second->lanes && first->lanes > 1 && first->lanes <= 128, "these cannot be shuffled");
  return finish({.op = Op::Shuffle,
                 .dtype = first->dtype,
                 .lanes = static_cast<int>(positions.size()),
                 .operands = {first, second},
                 .text = {positions.begin(), positions.end()}});
}

Expr some_lanes(const Expr& vector, int first, int count) {
  std::vector<int> positions(count);
  std::iota(positions.begin(), positions.end(), first);
  return count == vector->lanes ? vector : ir::shuffle(vector, vector, positions);
}

Expr prefetch(Buffer buffer, const Expr& position) {
  return finish({.op = Op::Prefetch, .dtype = DType::Bool, .operands = {position}, .buffer = std::move(buffer)});
}

Expr product(const Exprs& factors) {
  Expr result = 1;
  for (const Expr& factor : factors) result = result * factor;
  return result;
}

Expr flatten_index(const Exprs& indices, const Exprs& shape) {
  Expr position = 0;
  for (size_t axis = 0; axis < indices.size(); ++axis)
    position = axis == 0 ? indices[0] : position * shape[axis] + indices[axis];
  return position;
}

Exprs unflatten_index(const Expr& position, const Exprs& shape) {
  Exprs indices(shape.size());
  Expr rest = position;
  for (size_t axis = shape.size(); axis-- > 0;) {
    indices[axis] = axis == 0 ? rest : floor_mod(rest, shape[axis]);
    rest = floor_div(rest, shape[axis]);
  }
  return indices;
}

Expr with_operands(const Expr& expr, Exprs operands) {
  auto same = [](const Expr& a, const Expr& b) { return a.get() == b.get(); };
  if (std::ranges::equal(operands, expr->operands, same)) return expr;
  return finish({expr->op, expr->dtype, expr->lanes, std::move(operands), expr->value, expr->text, expr->buffer,
                 expr->access, expr->kind, expr->location});
}

Expr with_buffer(const Expr& access, Buffer buffer) {
  ExprNode node = *access.get();
  if (node.op == Op::Load) node.dtype = buffer->dtype;
  node.buffer = std::move(buffer);
  return Expr(std::move(node));
}

Expr rewrite(const Expr& expr, const std::function<Expr(const Expr&)>& rule) {
  std::unordered_map<const ExprNode*, Expr> done;
  return rewrite_node(expr, rule, done);
}

Expr substitute(const Expr& expr, const ExprMap<Expr>& values) {
  if (values.empty()) return expr;
  return rewrite(expr, [&](const Expr& node) {
    auto found = node.is(Op::Var) ? values.find(node) : values.end();
    return found != values.end() ? found->second : node;
  });
}

Exprs substitute(Exprs exprs, const ExprMap<Expr>& values) {
  for (Expr& expr : exprs) expr = substitute(expr, values);
  return exprs;
}

bool any_node(const Expr& expr, const std::function<bool(const Expr&)>& predicate) {
  std::unordered_set<const ExprNode*> seen;
  return search(expr, predicate, seen);
}

void visit(const Expr& expr, const std::function<void(const Expr&)>& visitor) {
  any_node(expr, [&](const Expr& node) {
    visitor(node);
    return false;
  });
}

bool uses(const Expr& expr, const Expr& var) {
  return any_node(expr, [&](const Expr& node) { return node.get() == var.get(); });
}

}  // namespace weft::ir
