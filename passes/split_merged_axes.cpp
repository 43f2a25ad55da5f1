// Exporters flatten a batch of sentences into rows for each product, and shape the result back. With symbolic sizes,
// the divisions that this takes would keep the stages on either side from fusing.
#include <algorithm>

#include "ir/simplify.h"
#include "passes/movable_tensors.h"
#include "passes/passes.h"

namespace weft::passes {

using namespace ir;

namespace {

struct AxisSplit {
  size_t axis = 0;
  Expr outer;
  Expr inner;

  Exprs apply(Exprs items, const Expr& for_outer, const Expr& for_inner) const {
    items[axis] = for_inner;
    items.insert(items.begin() + static_cast<ptrdiff_t>(axis), for_outer);
    return items;
  }
};

// An axis that an index divides by one of the sizes whose product is its extent.
std::optional<AxisSplit> find_split(const Stage& stage) {
  std::optional<AxisSplit> found;
  for (size_t axis = 0; axis < stage.axes.size() && !found; ++axis) {
    const Axis& merged = stage.axes[axis];
    auto depends_on_it = [&](const Axis& each) { return uses(each.extent, merged.var); };
    if (merged.extent.is(Op::Const) || std::ranges::any_of(stage.reduction, depends_on_it)) continue;
    for (const Expr& value : stage.values) {
      visit(value, [&](const Expr& part) {
        if (found || !part.is(Op::FloorDiv) || part[0] != merged.var) return;
        if (!part[1].is(Op::Var) || part[1]->kind != VarKind::Size) return;
        const auto [quotient, rest] = Polynomial::of(merged.extent).split(part[1]);
        if (rest == 0 && Facts().is_nonnegative(quotient)) found = AxisSplit{axis, quotient.expr(), part[1]};
      });
    }
  }
  return found;
}

class AxisSplitter {
 public:
  explicit AxisSplitter(GraphFunction& function) : tensors_(function) {}

  void run(Block& block) {
    for (Node& node : block.nodes) {
      if (auto* branch = node.as<Branch>()) {
        run(branch->then_block);
        run(branch->else_block);
      } else if (auto* stage = node.as<Stage>()) {
        follow_inputs(*stage);
        bool is_free =
            std::ranges::all_of(node.outputs, [&](const Buffer& output) { return tensors_.may_move(output); });
        if (std::optional<AxisSplit> split = is_free ? find_split(*stage) : std::nullopt) split_axis(node, *split);
      }
    }
  }

 private:
  void follow_inputs(Stage& stage) const {
    bool changed = false;
    rewrite_loads(stage, [&](const Expr& access) {
      auto found = split_.find(access->buffer);
      if (found == split_.end()) return access;
      changed = true;
      const auto& [tensor, split] = found->second;
      const Expr& index = access[split.axis];
      return load(tensor, split.apply(access->operands, floor_div(index, split.inner), floor_mod(index, split.inner)));
    });
    if (changed) simplify(stage);
  }

  void split_axis(Node& node, const AxisSplit& split) {
    Stage& stage = *node.as<Stage>();
    const Expr merged = stage.axes[split.axis].var;
    const Axis outer = make_axis(merged->text, split.outer);
    const Axis inner = make_axis(merged->text, split.inner);
    stage.axes[split.axis] = inner;
    stage.axes.insert(stage.axes.begin() + static_cast<ptrdiff_t>(split.axis), outer);
    for (Expr* expr : stage_exprs(stage)) *expr = substitute(*expr, {{merged, outer.var * split.inner + inner.var}});
    simplify(stage);
    for (Buffer& output : node.outputs) {
      Buffer tensor = make_buffer(output->name, output->dtype, split.apply(output->shape, split.outer, split.inner));
      split_[std::exchange(output, tensor)] = {tensor, split};
    }
  }

  MovableTensors tensors_;
  std::unordered_map<Buffer, std::pair<Buffer, AxisSplit>> split_;
};

}  // namespace

void split_merged_axes(Module& module) {
  for (GraphFunction& function : module.functions) AxisSplitter(function).run(function.body);
}

}  // namespace weft::passes
