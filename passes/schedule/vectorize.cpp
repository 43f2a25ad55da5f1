#include "passes/schedule/vectorize.h"

#include <algorithm>

#include "ir/simplify.h"
#include "ir/speculation.h"
#include "passes/schedule/cost.h"

namespace weft::passes {

using namespace ir;

namespace {

// A local array is copied for each lane, and should stay in registers or close by.
constexpr int64_t kLargestLocalArray = 16;

class Vectorizer {
 public:
  Vectorizer(const Expr& var, int lanes) : var_(var), lanes_(lanes), vectors_{{var, ramp(var, 1, lanes)}} {}

  std::optional<VectorBody> run(const Body& body) {
    Body wide = widen(body, {});
    return possible_ ? std::optional(VectorBody{std::move(wide), gathers_}) : std::nullopt;
  }

 private:
  // The index as a ramp, if it changes by a constant from lane to lane.
  Expr strided(const Expr& index) const {
    bool other_vectors = any_node(index, [&](const Expr& node) {
      return (node != var_ && vectors_.contains(node)) || (node->buffer && locals_.contains(node->buffer));
    });
    std::optional<Polynomial> slope = other_vectors ? std::nullopt : Polynomial::of(index).slope(var_);
    std::optional<int64_t> step = slope ? slope->as_int() : std::nullopt;
    return step && *step != 0 ? ramp(index, *step, lanes_) : Expr();
  }

  Expr widen_access(const Expr& access, const Expr& mask) {
    ExprNode wide = *access.get();
    // An index that loads, checks, or divides by a variable, may be safe only under the mask.
    Expr index = mask && !is_speculable(access[0]) ? Expr() : strided(access[0]);
    if (!index) index = widen(access[0], mask);
    if (auto local = locals_.find(access->buffer); local != locals_.end()) {
      possible_ &= index->lanes == 1;
      wide.buffer = local->second;
      index = possible_ ? ramp(index * lanes_, 1, lanes_) : index;
    }
    if (mask) index = broadcast(index, lanes_);
    gathers_ |= index->lanes > 1 && !is_contiguous(index);
    wide.lanes = index->lanes;
    wide.operands = mask ? Exprs{index, mask} : Exprs{index};
    wide.access.masked = static_cast<bool>(mask);
    return Expr(std::move(wide));
  }

  static bool is_contiguous(const Expr& index) { return index.is(Op::Ramp) && index[1].is(1); }

  static bool divides_by_variable(const Expr& node) {
    return is_division(node->op) && !is_float(node->dtype) && !node[1].is(Op::Const);
  }

  static bool is_speculable(const Expr& expr) {
    return !expr->loads && !expr->checks && !any_node(expr, divides_by_variable);
  }

  static Expr under(const Expr& mask, const Expr& condition) { return mask ? mask & condition : condition; }

  // Lanes where `mask` is false must have no effect.
  Expr widen(const Expr& expr, const Expr& mask) {
    if (expr.is(Op::Var)) return vectors_.contains(expr) ? vectors_[expr] : expr;
    if (expr.is(Op::Load)) return widen_access(expr, mask);
    if (expr.is(Op::IfThenElse)) {
      Expr condition = widen(expr[0], mask);
      if (condition->lanes == 1) return if_then_else(condition, widen(expr[1], mask), widen(expr[2], mask));
      return select(condition, widen(expr[1], under(mask, condition)), widen(expr[2], under(mask, ~condition)));
    }
    Exprs operands;
    int lanes = 1;
    for (const Expr& operand : expr->operands)
      lanes = std::max(lanes, operands.emplace_back(widen(operand, mask))->lanes);
    if (expr.is(Op::Check)) possible_ &= !mask && lanes == 1;
    if (mask && divides_by_variable(expr)) possible_ = false;
    for (Expr& operand : operands) operand = broadcast(operand, lanes);
    return with_operands(expr, std::move(operands));
  }

  void widen_branch(const If& branch, const Expr& mask, Body& out) {
    Expr condition = widen(branch.condition, mask);
    if (condition->lanes == 1) {
      out.emplace_back(If{condition, widen(branch.then_body, mask), widen(branch.else_body, mask)});
      return;
    }
    // The first arm may change what the condition loads.
    Expr taken = data_var("taken", DType::Bool, lanes_);
    out.emplace_back(Let{taken, condition});
    append(out, widen(branch.then_body, under(mask, taken)));
    append(out, widen(branch.else_body, under(mask, ~taken)));
  }

  Body widen(const Body& body, const Expr& mask) {
    Body out;
    for (const Stmt& stmt : body) {
      if (const auto* let = stmt.as<Let>()) {
        Expr value = widen(let->value, mask);
        if (value->lanes > 1) vectors_[let->var] = data_var(let->var->text, let->var->dtype, lanes_);
        out.emplace_back(Let{value->lanes > 1 ? vectors_[let->var] : let->var, value});
      } else if (const auto* store = stmt.as<Store>()) {
        Expr target = widen_access(store->target, mask);
        possible_ &= is_contiguous(target[0]);
        out.emplace_back(Store{target, broadcast(widen(store->value, mask), lanes_)});
      } else if (const auto* allocate = stmt.as<Allocate>()) {
        const Buffer& buffer = allocate->buffer;
        Expr count = element_count(buffer);
        possible_ &= count.as_int().value_or(INT64_MAX) <= kLargestLocalArray;
        out.emplace_back(
            Allocate{locals_[buffer] = make_buffer(buffer->name, buffer->dtype, {count * lanes_}, Scope::Local)});
      } else if (const auto* loop = stmt.as<For>()) {
        Expr extent = widen(loop->axis.extent, mask);
        possible_ &= extent->lanes == 1;
        out.emplace_back(For{{loop->axis.var, extent}, widen(loop->body, mask), loop->kind});
      } else if (const auto* branch = stmt.as<If>()) {
        widen_branch(*branch, mask, out);
      } else {
        possible_ = false;
      }
    }
    return out;
  }

  Expr var_;
  int lanes_;
  ExprMap<Expr> vectors_;
  BufferMap locals_;
  bool possible_ = true;
  bool gathers_ = false;
};

}  // namespace

Expr starts_on_a_multiple(const Expr& first, const Expr& var, int lanes, const Exprs& known) {
  Expr condition = boolean(true);
  Polynomial rest = Polynomial::of(first) - Polynomial::atom(var);
  for (const Polynomial::Term& term : rest.terms()) {
    Expr factor = term.coefficient;
    for (const Expr& atom : term.atoms) factor = is_known(atom, known) ? factor * with_safe_divisors(atom) : factor;
    condition = condition & simplify(eq(floor_mod(factor, lanes), 0));
  }
  return condition;
}

std::optional<VectorBody> vectorize(const Body& body, const Expr& var, int lanes) {
  return Vectorizer(var, lanes).run(body);
}

Expr align_accesses(Body& body, const Expr& var, const Exprs& known, bool streaming) {
  FreeNames names = free_names(body);
  Exprs conditions;
  rewrite(body, [&](const Expr& node) {
    bool contiguous = node.is(Op::Load) && !node->access.masked && node[0].is(Op::Ramp) && node[0][1].is(1);
    if (!contiguous || !has(names.buffers, node->buffer) || (streaming && has(names.read, node->buffer))) return node;
    Expr on_multiple = starts_on_a_multiple(node[0][0], var, node->lanes, known);
    if (on_multiple.is(0) || node->buffer->scope == Scope::Local) return node;
    // Shared arrays start on a multiple of 16 bytes.
    if (node->buffer->scope == Scope::Shared && aligned_bytes(node) > 16) return node;
    add_once(conditions, on_multiple);
    if (node->buffer->scope == Scope::Global) add_once(conditions, is_aligned(node->buffer, aligned_bytes(node)));
    ExprNode marked = *node.get();
    marked.access.aligned = true;
    marked.access.streaming |= streaming;
    return Expr(std::move(marked));
  });
  Expr all = boolean(true);
  for (const Expr& condition : conditions) all = all & condition;
  return all;
}

}  // namespace weft::passes
