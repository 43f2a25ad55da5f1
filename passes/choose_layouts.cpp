#include <algorithm>

#include "ir/polynomial.h"
#include "passes/passes.h"
#include "passes/weighted_sums.h"

namespace weft::passes {

using namespace ir;

namespace {

class LayoutChooser {
 public:
  explicit LayoutChooser(GraphFunction& function) : tensors_(function) {}

  void run(Block& block) {
    BufferMap restored;
    std::vector<Node> nodes;
    for (Node& node : block.nodes) {
      if (auto* branch = node.as<Branch>()) {
        run(branch->then_block);
        run(branch->else_block);
      } else if (auto* stage = node.as<Stage>()) {
        std::optional<size_t> axis = best_last_axis(node);
        rewrite_loads(*stage, [&](const Expr& access) {
          if (!moved_.contains(access->buffer)) return access;
          if (axis || copes_with(*stage, access)) return from_moved(access->buffer, access->operands);
          if (!restored.contains(access->buffer))
            restored[access->buffer] = nodes.emplace_back(restore(access->buffer, node)).outputs[0];
          return with_buffer(access, restored[access->buffer]);
        });
        if (axis && !is_innermost(stage->axes, *axis)) move_last(node, *axis);
      }
      nodes.push_back(std::move(node));
    }
    block.nodes = std::move(nodes);
  }

 private:
  struct Moved {
    Buffer tensor;
    /// Of the original, which is now the last.
    size_t dimension = 0;
  };

  Expr from_moved(const Buffer& original, const Exprs& indices) const {
    const Moved& moved = moved_.at(original);
    return load(moved.tensor, with_last(indices, moved.dimension));
  }

  const Expr& fastest_index(const Expr& access) const { return access[moved_.at(access->buffer).dimension]; }

  // The columns of a product's weights; or else the axis along which a moved input now runs.
  std::optional<size_t> best_last_axis(const Node& node) const {
    const Stage& stage = *node.as<Stage>();
    bool is_free = std::ranges::all_of(node.outputs, [&](const Buffer& output) { return tensors_.may_move(output); });
    auto if_possible = [&](size_t axis) {
      return is_free || is_innermost(stage.axes, axis) ? std::optional(axis) : std::nullopt;
    };
    if (std::optional<WeightedSum> sum = weighted_sum(node, tensors_); sum && sum->shares_input)
      return if_possible(sum->column);
    for (const Expr& access : loads_of(stage)) {
      if (!moved_.contains(access->buffer)) continue;
      const Polynomial index = Polynomial::of(fastest_index(access));
      for (size_t axis = 0; axis < stage.axes.size(); ++axis) {
        if (index.slope(stage.axes[axis].var) == Polynomial(1)) return if_possible(axis);
      }
    }
    return std::nullopt;
  }

  // Element-wise work transposes in tiles. A reduction that does not run along its input would gather every element.
  bool copes_with(const Stage& stage, const Expr& access) const {
    return std::ranges::all_of(
        stage.reduction, [&](const Axis& axis) { return axis.extent.is(1) || axis.var == fastest_index(access); });
  }

  Node restore(const Buffer& original, const Node& reader) const {
    Node copy = make_stage(reader.name + " input", reader.location,
                           make_buffer(original->name, original->dtype, original->shape),
                           [&](const Exprs& at) { return from_moved(original, at); });
    copy.pin = reader.pin;
    return copy;
  }

  void move_last(Node& node, size_t axis) {
    node.as<Stage>()->axes = with_last(node.as<Stage>()->axes, axis);
    for (Buffer& output : node.outputs) {
      Buffer tensor = make_buffer(output->name, output->dtype, with_last(output->shape, axis));
      moved_[std::exchange(output, tensor)] = {tensor, axis};
    }
  }

  MovableTensors tensors_;
  std::unordered_map<Buffer, Moved> moved_;
};

}  // namespace

void choose_layouts(Module& module) {
  for (GraphFunction& function : module.functions) LayoutChooser(function).run(function.body);
}

}  // namespace weft::passes
