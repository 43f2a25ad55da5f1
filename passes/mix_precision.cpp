#include <algorithm>
#include <unordered_set>

#include "passes/passes.h"
#include "passes/weighted_sums.h"

namespace weft::passes {

using namespace ir;

namespace {

// Unlike in a sum of squares, one factor serves several results.
bool is_float32_product(const Stage& stage) {
  const Expr term = product_term(stage, /*may_be_guarded=*/true);
  return term && term->dtype == DType::Float32 && term[0]->loads && term[1]->loads &&
         std::ranges::any_of(stage.axes,
                             [&](const Axis& axis) { return uses(term[0], axis.var) != uses(term[1], axis.var); });
}

bool adds_two_tensors(const Node& node) {
  const auto* stage = node.as<Stage>();
  if (stage == nullptr || !stage->reduction.empty() || !stage->values[0].is(Op::Add)) return false;
  return stage->values[0][0].is(Op::Load) && stage->values[0][1].is(Op::Load);
}

class Rounder {
 public:
  explicit Rounder(std::optional<DType> half) : half_(half) {}

  void keep_whole(const std::vector<Buffer>& tensors) { whole_.insert(tensors.begin(), tensors.end()); }

  void round_factors(Operator& applied) {
    for (Node& part : applied.definition) {
      if (applied.definition.size() == 1 && adds_two_tensors(part)) {
        additions_.push_back(part.as<Stage>());
      } else if (part.as<Stage>() && is_float32_product(*part.as<Stage>())) {
        for (const Buffer& factor : tensors_read(part)) factors_.insert(factor);
        part.as<Stage>()->allows_tf32 = !half_;
        round_loads(*part.as<Stage>(), [](const Buffer&) { return true; });
      } else {
        keep_whole(tensors_read(part));
      }
    }
  }

  // A residual connection would otherwise store each activation twice.
  void round_for_additions() {
    for (Stage* stage : additions_)
      round_loads(*stage, [&](const Buffer& tensor) { return factors_.contains(tensor) && !whole_.contains(tensor); });
  }

 private:
  void round_loads(Stage& stage, const std::function<bool(const Buffer&)>& is_rounded) const {
    stage.values[0] = rewrite(stage.values[0], [&](const Expr& part) {
      bool rounds = half_ && part.is(Op::Load) && part->dtype == DType::Float32 && is_rounded(part->buffer);
      return rounds ? cast(part->dtype, cast(*half_, part)) : part;
    });
  }

  std::optional<DType> half_;
  std::unordered_set<Buffer> factors_;
  std::unordered_set<Buffer> whole_;
  std::vector<Stage*> additions_;
};

std::vector<std::string> names_of(const Node& node, const Source& source, const std::unordered_set<Buffer>& given) {
  std::vector<std::string> names;
  if (source.is_model() && node.location.line > 0) names.push_back(source.nodes[node.location.line - 1].name);
  for (const Buffer& output : node.outputs) names.push_back(output->name);
  // A weight or an input stands for all that read it.
  for (const Buffer& input : tensors_read(node)) {
    if (given.contains(input)) names.push_back(input->name);
  }
  return names;
}

}  // namespace

void mix_precision(Module& module, std::optional<DType> half, const std::vector<std::string>& kept) {
  std::vector<std::string> unknown = kept;
  std::unordered_set<Buffer> given;
  for (const GraphFunction& function : module.functions)
    given.insert(function.parameters.begin(), function.parameters.end());
  for_each_block(module, [&](Block& block) {
    for (const Node& node : block.nodes) {
      if (node.as<Constant>()) given.insert(node.outputs[0]);
    }
  });
  Rounder rounder(half);
  rounder.keep_whole({given.begin(), given.end()});
  for_each_block(module, [&](Block& block) {
    rounder.keep_whole(block.results);
    for (Node& node : block.nodes) {
      bool is_kept = false;
      for (const std::string& name : names_of(node, module.source, given)) {
        is_kept |= has(kept, name);
        std::erase(unknown, name);
      }
      if (is_kept) rounder.keep_whole(node.outputs);
      if (is_kept || !node.as<Operator>()) {
        rounder.keep_whole(tensors_read(node));
      } else {
        rounder.round_factors(*node.as<Operator>());
      }
    }
  });
  rounder.round_for_additions();
  if (!unknown.empty()) fail("there is no node or value named {} to keep in float32", join_each(unknown, quote));
}

}  // namespace weft::passes
