#include "frontend/onnx/expansion.h"

#include "frontend/onnx/vocabulary.h"
#include "vm/base/text.h"

namespace weft::onnx {
namespace {

constexpr size_t kMostNodes = 1'000'000;

std::string too_many_nodes() {
  return str("a model may have at most {} nodes, with its functions read in place", kMostNodes);
}

// Nesting that is too deep, recursion included, counts as nothing: the importer reports it with its place.
size_t expanded_nodes(const ModelProto& model, const GraphProto& graph, int depth,
                      std::map<const GraphProto*, size_t>& counted) {
  auto [count, is_new] = counted.try_emplace(&graph, 0);
  if (!is_new || depth > kDeepestNesting) return count->second;
  size_t total = graph.nodes.size();
  for (const NodeProto& node : graph.nodes) {
    if (const FunctionProto* function = function_for(model, node))
      total += expanded_nodes(model, function->body, depth + 1, counted);
    for (const Attribute& attribute : node.attributes) {
      for (const GraphProto& inner : attribute.graphs) total += expanded_nodes(model, inner, depth + 1, counted);
    }
    if (total > kMostNodes) fail("node {} ({}): {}", quote(node_name(node)), operator_name(node), too_many_nodes());
  }
  return count->second = total;
}

}  // namespace

void check_node_count(size_t count) {
  if (count > kMostNodes) fail("{}", too_many_nodes());
}

void check_expansion(const ModelProto& model) {
  std::map<const GraphProto*, size_t> counted;
  expanded_nodes(model, model.graph, 0, counted);
}

}  // namespace weft::onnx
