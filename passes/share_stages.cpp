#include <map>

#include "ir/simplify.h"
#include "passes/passes.h"

namespace weft::passes {

using namespace ir;

namespace {

struct ExprsHash {
  size_t operator()(const Exprs& exprs) const {
    size_t hash = 0;
    for (const Expr& expr : exprs) hash = hash * 31 + expr->hash;
    return hash;
  }
};

class Sharer {
 public:
  void run(Block& block) {
    BufferMap originals;
    std::unordered_map<Buffer, int> made_at;
    BufferMap names;
    std::unordered_map<Exprs, std::vector<Buffer>, ExprsHash> seen;
    for (Node& node : block.nodes) {
      replace_inputs(node, originals);
      for (const Buffer& output : is_kernel(node) ? node.outputs : std::vector<Buffer>())
        made_at[output] = node.location.line;
      auto* stage = node.as<Stage>();
      if (stage == nullptr) continue;
      if (Buffer source = copied_tensor(node)) {
        originals[node.outputs[0]] = source;
        if (auto maker = made_at.find(source); maker != made_at.end() && maker->second == node.location.line)
          names[source] = node.outputs[0];
        continue;
      }
      auto [first, added] = seen.try_emplace(key(*stage, node.pin), node.outputs);
      for (size_t i = 0; !added && i < node.outputs.size(); ++i) originals[node.outputs[i]] = first->second[i];
    }
    replace_all(block.results, originals);
    std::erase_if(block.nodes,
                  [&](const Node& node) { return !node.outputs.empty() && originals.contains(node.outputs[0]); });
    // A call's last step takes over the call's own result, so that checks and messages can speak of that.
    for (Node& node : block.nodes) {
      replace_inputs(node, names);
      replace_all(node.outputs, names);
    }
    replace_all(block.results, names);
  }

 private:
  // Equal for stages that differ only in their own variables.
  Exprs key(Stage& stage, std::optional<DeviceKind> pin) {
    Exprs parts = {pin ? static_cast<int>(*pin) : -1, boolean(stage.allows_tf32), std::ssize(stage.axes),
                   std::ssize(stage.reduction)};
    append(parts, extents_of(stage.axes));
    append(parts, extents_of(stage.reduction));
    ExprMap<Expr> standard;
    for (const Exprs& vars : {vars_of(stage.axes), vars_of(stage.reduction), stage.accumulators}) {
      for (const Expr& var : vars) {
        Expr& stand_in = stand_ins_[{standard.size(), var->dtype}];
        if (!stand_in) stand_in = data_var("", var->dtype);
        standard[var] = stand_in;
      }
    }
    for (const Expr* expr : stage_exprs(stage)) parts.push_back(substitute(*expr, standard));
    return parts;
  }

  std::map<std::pair<size_t, DType>, Expr> stand_ins_;
};

}  // namespace

void share_stages(Module& module) {
  for_each_block(module, [](Block& block) { Sharer().run(block); });
}

}  // namespace weft::passes
