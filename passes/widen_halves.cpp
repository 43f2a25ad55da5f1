#include <algorithm>

#include "passes/passes.h"

namespace weft::passes {

using namespace ir;

namespace {

Buffer widened(const Buffer& buffer) { return make_buffer(buffer->name, DType::Float32, buffer->shape, buffer->scope); }

Node conversion(const Node& near, const Buffer& to, const Buffer& from) {
  return make_stage(near.name, near.location, to, [&](const Exprs& at) { return cast(to->dtype, load(from, at)); });
}

class HalfWidener {
 public:
  Expr widen(const Expr& expr) {
    return rewrite(expr, [this](const Expr& node) { return widen_node(node); });
  }

  // A buffer that the nest both reads and writes holds running values, and is kept in float32 until the end.
  void widen_nest(Node node, std::vector<Node>& nodes) {
    Body& body = node.as<Nest>()->body;
    std::vector<Buffer> read = free_names(body).read;
    std::vector<Node> after;
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      Buffer output = node.outputs[i];
      if (!is_half(output->dtype) || !has(read, output)) continue;
      node.outputs[i] = buffers_[output] = widened(output);
      after.push_back(conversion(node, output, node.outputs[i]));
      if (!node.inputs[i]) continue;
      nodes.push_back(conversion(node, widened(output), node.inputs[i]));
      node.inputs[i] = nodes.back().outputs[0];
    }
    for_each_stmt(body, [this](Stmt& stmt) { widen_stmt(stmt); });
    nodes.push_back(std::move(node));
    append(nodes, std::move(after));
  }

 private:
  void widen_stmt(Stmt& stmt) {
    for (Expr* expr : own_exprs(stmt)) *expr = widen(*expr);
    if (auto* allocate = stmt.as<Allocate>(); allocate != nullptr && is_half(allocate->buffer->dtype)) {
      allocate->buffer = buffers_[allocate->buffer] = widened(allocate->buffer);
    }
    if (auto* let = stmt.as<Let>(); let != nullptr && is_half(let->var->dtype)) {
      let->var = vars_[let->var] = data_var(let->var->text, DType::Float32);
      let->value = unrounded(let->value);
    }
    if (auto* store = stmt.as<Store>()) {
      if (store->target.is(Op::Cast)) {
        store->target = store->target[0];
        store->value = unrounded(store->value);
      }
      store->value = cast(store->target->dtype, store->value);
    }
  }

  // A rounding that the program did not ask for, which further arithmetic skips.
  Expr round_lazily(DType dtype, const Expr& value) {
    Expr rounded = cast(dtype, value);
    lazy_roundings_[rounded.get()] = rounded;
    return rounded;
  }

  Expr unrounded(const Expr& value) {
    if (!is_half(value->dtype)) return value;
    if (value.is(Op::Const)) return real(DType::Float32, round_float(value->dtype, value->value.as_float()).as_float());
    return lazy_roundings_.contains(value.get()) ? value[0] : cast(DType::Float32, value);
  }

  Expr widen_node(const Expr& node) {
    if (node.is(Op::Var)) return vars_.contains(node) ? round_lazily(node->dtype, vars_[node]) : node;
    if (node.is(Op::Load)) {
      return buffers_.contains(node->buffer) ? round_lazily(node->dtype, with_buffer(node, buffers_[node->buffer]))
                                             : node;
    }
    bool takes_half = std::ranges::any_of(node->operands, [](const Expr& operand) { return is_half(operand->dtype); });
    if (!takes_half || node.is(Op::Reinterpret)) return node;
    if (node.is(Op::Cast)) return cast(node->dtype, unrounded(node[0]));
    ExprNode wide = *node.get();
    for (Expr& operand : wide.operands) operand = unrounded(operand);
    if (!is_half(node->dtype)) return Expr(std::move(wide));
    wide.dtype = DType::Float32;
    return round_lazily(node->dtype, Expr(std::move(wide)));
  }

  BufferMap buffers_;
  ExprMap<Expr> vars_;
  std::unordered_map<const ExprNode*, Expr> lazy_roundings_;
};

}  // namespace

void widen_halves(Module& module) {
  for_each_block(module, [](Block& block) {
    std::vector<Node> nodes;
    for (Node& node : block.nodes) {
      if (node.as<Nest>()) {
        HalfWidener().widen_nest(std::move(node), nodes);
        continue;
      }
      // Operators give their stages float32 accumulators from the start.
      if (auto* stage = node.as<Stage>()) {
        for (Expr* expr : stage_exprs(*stage)) *expr = HalfWidener().widen(*expr);
      }
      nodes.push_back(std::move(node));
    }
    block.nodes = std::move(nodes);
  });
}

}  // namespace weft::passes
