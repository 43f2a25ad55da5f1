#include "ir/stmt.h"

#include <algorithm>
#include <unordered_set>

namespace weft::ir {
namespace {

template <class ExprPointer, class StmtType>
std::vector<ExprPointer> exprs_of(StmtType& stmt) {
  if (auto* loop = stmt.template as<For>()) return {&loop->axis.extent};
  if (auto* loop = stmt.template as<While>()) return {&loop->condition};
  if (auto* branch = stmt.template as<If>()) return {&branch->condition};
  if (auto* let = stmt.template as<Let>()) return {&let->value};
  if (auto* store = stmt.template as<Store>()) return {&store->value, &store->target};
  if (auto* evaluate = stmt.template as<Evaluate>()) return {&evaluate->value};
  return {};
}

template <class BodyPointer, class StmtType>
std::vector<BodyPointer> bodies_of(StmtType& stmt) {
  if (auto* loop = stmt.template as<For>()) return {&loop->body};
  if (auto* loop = stmt.template as<While>()) return {&loop->body};
  if (auto* branch = stmt.template as<If>()) return {&branch->then_body, &branch->else_body};
  return {};
}

Expr replace_buffer(const Expr& node, const BufferMap& buffers) {
  auto found = node->buffer ? buffers.find(node->buffer) : buffers.end();
  return found != buffers.end() ? with_buffer(node, found->second) : node;
}

}  // namespace

Axis make_axis(std::string name, Expr extent) { return {size_var(std::move(name)), std::move(extent)}; }

Exprs vars_of(const Axes& axes) {
  Exprs vars;
  for (const Axis& axis : axes) vars.push_back(axis.var);
  return vars;
}

Exprs extents_of(const Axes& axes) {
  Exprs extents;
  for (const Axis& axis : axes) extents.push_back(axis.extent);
  return extents;
}

Body nest_loops(const Axes& axes, Body body) {
  for (size_t i = axes.size(); i-- > 0;) {
    Body outer;
    outer.emplace_back(For{axes[i], std::move(body)});
    body = std::move(outer);
  }
  return body;
}

std::vector<Expr*> own_exprs(Stmt& stmt) { return exprs_of<Expr*>(stmt); }
std::vector<const Expr*> own_exprs(const Stmt& stmt) { return exprs_of<const Expr*>(stmt); }
std::vector<Body*> own_bodies(Stmt& stmt) { return bodies_of<Body*>(stmt); }
std::vector<const Body*> own_bodies(const Stmt& stmt) { return bodies_of<const Body*>(stmt); }

void for_each_stmt(Body& body, const std::function<void(Stmt&)>& visitor) {
  for (Stmt& stmt : body) {
    visitor(stmt);
    for (Body* inner : own_bodies(stmt)) for_each_stmt(*inner, visitor);
  }
}

void for_each_stmt(const Body& body, const std::function<void(const Stmt&)>& visitor) {
  any_stmt(body, [&](const Stmt& stmt) {
    visitor(stmt);
    return false;
  });
}

bool any_stmt(const Body& body, const std::function<bool(const Stmt&)>& predicate) {
  return std::ranges::any_of(body, [&](const Stmt& stmt) {
    return predicate(stmt) ||
           std::ranges::any_of(own_bodies(stmt), [&](const Body* inner) { return any_stmt(*inner, predicate); });
  });
}

void visit(const Body& body, const std::function<void(const Expr&)>& visitor) {
  for_each_stmt(body, [&](const Stmt& stmt) {
    for (const Expr* expr : own_exprs(stmt)) visit(*expr, visitor);
  });
}

void rewrite(Body& body, const std::function<Expr(const Expr&)>& rule) {
  for_each_stmt(body, [&](Stmt& stmt) {
    for (Expr* expr : own_exprs(stmt)) *expr = rewrite(*expr, rule);
  });
}

void substitute(Body& body, const ExprMap<Expr>& values) {
  for_each_stmt(body, [&](Stmt& stmt) {
    for (Expr* expr : own_exprs(stmt)) *expr = substitute(*expr, values);
  });
}

bool jumps_out(const Body& body) {
  return std::ranges::any_of(body, [](const Stmt& stmt) {
    const If* branch = stmt.as<If>();
    return stmt.as<Break>() || stmt.as<Continue>() ||
           (branch && (jumps_out(branch->then_body) || jumps_out(branch->else_body)));
  });
}

Body instantiate(Body body, ExprMap<Expr> values, BufferMap buffers) {
  for_each_stmt(body, [&](Stmt& stmt) {
    for (Expr* expr : own_exprs(stmt)) *expr = replace_buffers(substitute(*expr, values), buffers);
    if (auto* loop = stmt.as<For>()) loop->axis.var = values[loop->axis.var] = fresh_var(loop->axis.var);
    if (auto* let = stmt.as<Let>()) let->var = values[let->var] = fresh_var(let->var);
    if (auto* allocate = stmt.as<Allocate>()) {
      BufferNode fresh = *allocate->buffer;
      fresh.shape = substitute(fresh.shape, values);
      allocate->buffer = buffers[allocate->buffer] = make_buffer(std::move(fresh));
    }
  });
  return body;
}

Expr replace_buffers(const Expr& expr, const BufferMap& buffers) {
  return rewrite(expr, [&](const Expr& node) { return replace_buffer(node, buffers); });
}

void replace_buffers(Body& body, const BufferMap& buffers) {
  rewrite(body, [&](const Expr& node) { return replace_buffer(node, buffers); });
}

FreeNames free_names(const Body& body) {
  FreeNames names;
  std::unordered_set<const void*> bound;
  auto note_buffer = [&](const Buffer& buffer, std::vector<Buffer>& list) {
    if (bound.contains(buffer.get())) return;
    add_once(names.buffers, buffer);
    add_once(list, buffer);
  };
  auto note = [&](const Expr& node) {
    if (node.is(Op::Var) && bound.insert(node.get()).second) names.vars.push_back(node);
    if (node->buffer) note_buffer(node->buffer, node.is(Op::Load) ? names.read : names.buffers);
  };
  for_each_stmt(body, [&](const Stmt& stmt) {
    if (const auto* store = stmt.as<Store>()) {
      visit(store->value, note);
      for (const Expr& index : store->target->operands) visit(index, note);
      return note_buffer(store->target->buffer, names.written);
    }
    for (const Expr* expr : own_exprs(stmt)) visit(*expr, note);
    if (const auto* loop = stmt.as<For>()) bound.insert(loop->axis.var.get());
    if (const auto* let = stmt.as<Let>()) bound.insert(let->var.get());
    if (const auto* allocate = stmt.as<Allocate>()) {
      for (const Expr& extent : allocate->buffer->shape) visit(extent, note);
      bound.insert(allocate->buffer.get());
    }
  });
  return names;
}

}  // namespace weft::ir
