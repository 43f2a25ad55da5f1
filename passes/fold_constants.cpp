#include <algorithm>
#include <cstring>
#include <span>

#include "ir/graph_interpreter.h"
#include "ir/simplify.h"
#include "ir/stage_loops.h"
#include "passes/movable_tensors.h"
#include "passes/passes.h"
#include "vm/base/tensor_block.h"

namespace weft::passes {

using namespace ir;

namespace {

// The interpreter gets through this many points in about a tenth of a second.
constexpr int64_t kMostPointsFolded = 1 << 20;
// Past this, a result larger than its inputs is cheaper to compute than to store.
constexpr int64_t kAlwaysStoredBytes = 4096;

bool is_uniform(const Tensor& tensor) {
  const char* bytes = static_cast<const char*>(tensor.data());
  int step = bytes_of(tensor.dtype());
  return tensor.size() > 0 && std::memcmp(bytes, bytes + step, tensor.size_bytes() - step) == 0;
}

// Whether each element is one more than that before it, as in a range that an exporter has stored.
bool counts_up(const Tensor& tensor) {
  if (tensor.dtype() != DType::Int64 || tensor.size() == 0) return false;
  const std::span values(static_cast<const int64_t*>(tensor.data()), tensor.size());
  return values[0] >= 0 && values[0] <= INT32_MAX &&
         std::ranges::adjacent_find(values, [](int64_t a, int64_t b) { return b != a + 1; }) == values.end();
}

// How many nodes of the module read each constant's values.
using ReaderCounts = std::unordered_map<const TensorBlock*, int>;

ReaderCounts count_readers_of_constants(Module& module) {
  ReaderCounts counts;
  std::unordered_map<Buffer, const TensorBlock*> values;
  for_each_block(module, [&](Block& block) {
    for (const Node& node : block.nodes) {
      if (const auto* constant = node.as<Constant>()) values[node.outputs[0]] = TensorBlock::of(constant->given);
    }
  });
  for_each_block(module, [&](Block& block) {
    for (const Node& node : block.nodes) {
      for (const Buffer& input : node.as<Branch>() ? std::vector<Buffer>() : tensors_read(node)) {
        if (values.contains(input)) ++counts[values[input]];
      }
    }
  });
  return counts;
}

class Folder {
 public:
  explicit Folder(ReaderCounts& readers) : readers_(readers) {}

  void run(Block& block) {
    std::vector<Node> nodes;
    for (Node& node : block.nodes) {
      if (auto* branch = node.as<Branch>()) {
        run(branch->then_block);
        run(branch->else_block);
      }
      if (const auto* constant = node.as<Constant>()) known_[node.outputs[0]] = constant->value();
      if (is_kernel(node)) inline_uniform_inputs(node);
      std::vector<Tensor> values = try_to_fold(node);
      for (size_t i = 0; i < values.size(); ++i) {
        known_[node.outputs[i]] = values[i];
        nodes.push_back({Constant{values[i]}, node.name, node.location, {}, {node.outputs[i]}});
      }
      if (!values.empty()) continue;
      if (node.as<Stage>()) inline_ranges(node);
      nodes.push_back(std::move(node));
    }
    block.nodes = std::move(nodes);
  }

 private:
  void inline_uniform_inputs(Node& node) {
    std::unordered_map<Buffer, Expr> uniform;
    for (const Buffer& input : tensors_read(node)) {
      auto found = known_.find(input);
      if (found == known_.end() || !is_uniform(found->second)) continue;
      uniform[input] = constant(input->dtype, read_element(input->dtype, found->second.data(), 0));
    }
    if (uniform.empty()) return;
    auto rule = [&](const Expr& part) {
      return part.is(Op::Load) && !part->checks && uniform.contains(part->buffer) ? uniform[part->buffer] : part;
    };
    if (auto* nest = node.as<Nest>()) return rewrite(nest->body, rule);
    for (Expr* expr : stage_exprs(*node.as<Stage>())) *expr = rewrite(*expr, rule);
  }

  // An index that is a formula can be proven in range, and so needs no check.
  void inline_ranges(Node& node) {
    for (const Buffer& input : tensors_read(node)) {
      auto found = known_.find(input);
      if (found == known_.end() || !counts_up(found->second)) continue;
      const int64_t first = read_element(DType::Int64, found->second.data(), 0).bits;
      rewrite_loads(*node.as<Stage>(), [&](const Expr& access) {
        return access->buffer == input && !access->checks ? flatten_index(access->operands, input->shape) + first
                                                          : access;
      });
      simplify(*node.as<Stage>());
    }
  }

  std::vector<Tensor> try_to_fold(const Node& node) {
    const auto* stage = node.as<Stage>();
    if (stage == nullptr) return {};
    std::vector<Buffer> inputs = tensors_read(node);
    // A stage that reads nothing costs its readers less than a constant would.
    if (inputs.empty() || !std::ranges::all_of(inputs, [&](const Buffer& input) { return known_.contains(input); }))
      return {};
    std::optional<int64_t> count = element_count(node.outputs[0]).as_int();
    std::optional<int64_t> turns = product(extents_of(stage->reduction)).as_int();
    if (!count || !turns || *count > kMostPointsFolded / std::max<int64_t>(*turns, 1)) return {};
    int64_t input_bytes = 0;
    for (const Buffer& input : inputs) input_bytes += known_[input].size_bytes();
    bool grows = *count * bytes_of(node.outputs[0]->dtype) > std::max(2 * input_bytes, kAlwaysStoredBytes);
    // The same weights in another order, while the first is still needed.
    bool repeats = stage->values[0].is(Op::Load) && input_bytes > kAlwaysStoredBytes &&
                   *count == known_[inputs[0]].size() && readers_[TensorBlock::of(known_[inputs[0]])] > 1;
    if (grows || repeats || !free_names(loops_of(node)).vars.empty()) return {};
    try {
      return interpret(node, known_);
    } catch (const Error&) {
      // The error is the run's to report, if it ever gets here.
      return {};
    }
  }

  ReaderCounts& readers_;
  std::unordered_map<Buffer, Tensor> known_;
};

}  // namespace

void fold_constants(Module& module) {
  ReaderCounts readers = count_readers_of_constants(module);
  for (ir::GraphFunction& function : module.functions) Folder(readers).run(function.body);
}

}  // namespace weft::passes
