#include "ir/graph.h"

#include <algorithm>
#include <unordered_set>

#include "ir/simplify.h"
#include "vm/base/shape.h"

namespace weft::ir {
namespace {

// Collects, in order, what some nodes read but do not define.
class Reads {
 public:
  void add(const Node& node) {
    for (const Buffer& input : node.inputs) add(input);
    if (const auto* stage = node.as<Stage>()) {
      for (const Exprs* exprs : {&stage->initial, &stage->values}) {
        for (const Expr& expr : *exprs) visit(expr, [&](const Expr& part) { add(part->buffer); });
      }
    }
    if (const auto* call = node.as<Operator>()) add(call->definition);
    if (const auto* group = node.as<Group>()) add(group->stages);
    if (const auto* branch = node.as<Branch>()) {
      for (const Block* block : {&branch->then_block, &branch->else_block}) {
        add(block->nodes);
        for (const Buffer& result : block->results) add(result);
      }
    }
    seen_.insert(node.outputs.begin(), node.outputs.end());
    if (const auto* nest = node.as<Nest>()) {
      for (const Buffer& buffer : free_names(nest->body).read) add(buffer);
    }
  }

  std::vector<Buffer> found;

 private:
  void add(const std::vector<Node>& nodes) {
    for (const Node& node : nodes) add(node);
  }
  void add(const Buffer& buffer) {
    if (buffer && seen_.insert(buffer).second) found.push_back(buffer);
  }

  std::unordered_set<Buffer> seen_;
};

}  // namespace

bool is_vm_expression(const Expr& expr) {
  if (expr->is_index || expr.is(Op::Const) || expr.is(Op::Var)) return true;
  auto is_word = [](const Expr& value) { return value->dtype == DType::Int64 || value->dtype == DType::Bool; };
  bool logic = expr->op >= Op::And && expr->op <= Op::Not && expr->dtype == DType::Bool;
  bool known = logic || expr.is(Op::Cast) || expr.is(Op::Select) || expr.is(Op::Neg) ||
               (expr->op >= Op::Add && expr->op <= Op::Le);
  return known && is_word(expr) && std::ranges::all_of(expr->operands, [&](const Expr& operand) {
           return is_word(operand) && is_vm_expression(operand);
         });
}

void check_limits(const Buffer& buffer) {
  std::vector<int64_t> shape;
  for (const Expr& extent : buffer->shape) shape.push_back(extent.as_int().value_or(1));
  checked_size_bytes(buffer->dtype, shape);
}

bool is_kernel(const Node& node) { return node.as<Stage>() || node.as<Group>() || node.as<Nest>(); }

bool has_effect(const Node& node) {
  if (const auto* nest = node.as<Nest>()) return contains<Evaluate>(nest->body);
  // The others bind sizes, check them, or run code that may do anything.
  return !(node.as<Stage>() || node.as<Group>() || node.as<Constant>() || node.as<View>() || node.as<Pack>());
}

bool is_last_word(const Block& block, const Node& node) {
  return &node == &block.nodes.back() && node.outputs == block.results;
}

bool stays_in_region(const Node& node) {
  return is_kernel(node) || node.as<Constant>() || node.as<View>() || node.as<Pack>() || node.as<Require>();
}

bool reads_own_point(const Expr& access, const Axes& axes) {
  return std::ranges::equal(access->operands, axes, [](const Expr& index, const Axis& axis) {
    return index == axis.var || (index.is(0) && axis.extent.is(1));
  });
}

Buffer copied_tensor(const Node& node) {
  const auto* stage = node.as<Stage>();
  if (stage == nullptr || node.outputs.size() != 1 || !stage->accumulators.empty()) return {};
  const Expr& value = stage->values[0];
  bool copies = value.is(Op::Load) && reads_own_point(value, stage->axes) &&
                value->buffer->dtype == node.outputs[0]->dtype &&
                provably_equal(value->buffer->shape, node.outputs[0]->shape);
  return copies ? value->buffer : Buffer();
}

std::vector<Expr*> stage_exprs(Stage& stage) {
  std::vector<Expr*> exprs;
  for (Expr& expr : stage.initial) exprs.push_back(&expr);
  for (Expr& expr : stage.values) exprs.push_back(&expr);
  return exprs;
}

std::vector<Buffer> tensors_read(const Node& node) {
  Reads reads;
  reads.add(node);
  return std::move(reads.found);
}

void replace_all(std::vector<Buffer>& list, const BufferMap& buffers) {
  for (Buffer& buffer : list) {
    if (auto found = buffers.find(buffer); found != buffers.end()) buffer = found->second;
  }
}

void replace_inputs(Node& node, const BufferMap& buffers) {
  if (buffers.empty()) return;
  replace_all(node.inputs, buffers);
  if (auto* stage = node.as<Stage>()) {
    for (Expr* expr : stage_exprs(*stage)) *expr = replace_buffers(*expr, buffers);
  }
  if (auto* nest = node.as<Nest>()) replace_buffers(nest->body, buffers);
  if (auto* group = node.as<Group>()) {
    for (Node& stage : group->stages) replace_inputs(stage, buffers);
  }
  if (auto* branch = node.as<Branch>()) {
    for (Block* block : {&branch->then_block, &branch->else_block}) {
      for (Node& inner : block->nodes) replace_inputs(inner, buffers);
      replace_all(block->results, buffers);
    }
  }
}

void for_each_block(Block& block, const std::function<void(Block&)>& visitor) {
  for (Node& node : block.nodes) {
    if (auto* branch = node.as<Branch>()) {
      for_each_block(branch->then_block, visitor);
      for_each_block(branch->else_block, visitor);
    }
  }
  visitor(block);
}

void for_each_block(Module& module, const std::function<void(Block&)>& visitor) {
  for (GraphFunction& function : module.functions) for_each_block(function.body, visitor);
}

std::unordered_map<Buffer, int> count_readers(const Block& block) {
  std::unordered_map<Buffer, int> readers;
  for (const Node& node : block.nodes) {
    for (const Buffer& input : tensors_read(node)) ++readers[input];
  }
  for (const Buffer& result : block.results) ++readers[result];
  return readers;
}

std::string fused_name(const std::vector<std::string>& names) {
  constexpr size_t kMostParts = 6;
  std::vector<std::string> parts;
  for (const std::string& name : names) {
    for (const std::string& part : split(name, '+')) add_once(parts, part);
  }
  if (parts.size() > kMostParts) {
    std::erase(parts, "...");
    parts.erase(parts.begin() + kMostParts - 2, parts.end() - 1);
    parts.insert(parts.end() - 1, "...");
  }
  return join(parts, "+");
}

Node make_stage(std::string name, Location location, const Buffer& output,
                const std::function<Expr(const Exprs&)>& value) {
  Stage stage;
  for (const Expr& extent : output->shape) stage.axes.push_back(make_axis(str("i{}", stage.axes.size()), extent));
  stage.values = {value(vars_of(stage.axes))};
  invariant(stage.values[0]->dtype == output->dtype, "a stage's value does not have its output's type");
  return {std::move(stage), std::move(name), location, {}, {output}};
}

}  // namespace weft::ir
