// A GPU spends microseconds between kernels, and some neighbours can share one although they are no single pattern.
// On the CPU, a bundle's parts still run one after another.
#include <algorithm>

#include "ir/simplify.h"
#include "passes/place.h"
#include "passes/schedule/contraction.h"
#include "passes/schedule/gpu_attention.h"
#include "passes/schedule/lanes.h"

namespace weft::passes {

using namespace ir;

namespace {

constexpr size_t kMostSiblings = 4;

class Bundler {
 public:
  explicit Bundler(Block& block) : nodes_(block.nodes), readers_(count_readers(block)) {}

  void run() {
    for (size_t i = 0; i < nodes_.size(); ++i) {
      if (!stays_in_region(nodes_[i])) region_start_ = i;
      for (const Buffer& output : nodes_[i].outputs) makers_[output] = i;
      std::optional<Contraction> product = nodes_[i].as<Group>() ? product_for_cores(nodes_[i]) : std::nullopt;
      if (product && !ends_attention(i)) join_siblings(i, *product);
    }
    std::vector<Node> kept;
    for (size_t i = 0; i < nodes_.size(); ++i) {
      if (auto found = bundles_.find(i); found != bundles_.end()) {
        kept.push_back(bundle_of(found->second));
      } else if (!taken_.contains(i)) {
        kept.push_back(std::move(nodes_[i]));
      }
    }
    nodes_ = std::move(kept);
  }

 private:
  struct Family {
    size_t first = 0;
    Exprs sizes;
  };

  // The groups of this region whose one result only `reader` reads.
  std::vector<size_t> own_producers(size_t reader) {
    std::vector<size_t> found;
    for (const Buffer& input : tensors_read(nodes_[reader])) {
      auto maker = makers_.find(input);
      if (maker == makers_.end() || maker->second < region_start_ || taken_.contains(maker->second)) continue;
      const Node& node = nodes_[maker->second];
      if (readers_[input] == 1 && node.as<Group>() && node.outputs.size() == 1 && node.pin == nodes_[reader].pin)
        found.push_back(maker->second);
    }
    return found;
  }

  bool ends_attention(size_t mixing) {
    for (size_t weighing : own_producers(mixing)) {
      for (size_t scoring : own_producers(weighing)) {
        if (!fits_attention(nodes_[scoring], nodes_[weighing], nodes_[mixing])) continue;
        bundles_[mixing] = {scoring, weighing, mixing};
        taken_.insert({scoring, weighing, mixing});
        std::erase_if(families_, [&](const auto& entry) { return entry.second.first == scoring; });
        return true;
      }
    }
    return false;
  }

  // Products of one size with the same left factor, as the projections before attention are.
  void join_siblings(size_t index, const Contraction& product) {
    const Exprs left = tensor_loads(product.left);
    if (left.size() != 1) return;
    const Family own{index, {count_points(product.batch), count_points(product.rows), count_points(product.columns)}};
    Family& family = families_.try_emplace(left[0]->buffer, own).first->second;
    const size_t first = family.first;
    bool is_ready = std::ranges::all_of(tensors_read(nodes_[index]), [&](const Buffer& input) {
      return !makers_.contains(input) || makers_[input] < first;
    });
    if (first == index || first < region_start_ || !is_ready || nodes_[first].pin != nodes_[index].pin ||
        !provably_equal(family.sizes, own.sizes) ||
        (taken_.contains(first) && bundles_[first].size() == kMostSiblings)) {
      family = own;
      return;
    }
    bundles_.try_emplace(first, std::vector{first}).first->second.push_back(index);
    taken_.insert({first, index});
  }

  Node bundle_of(const std::vector<size_t>& parts) {
    Node bundle{.kind = Group{}, .location = nodes_[parts[0]].location, .pin = nodes_[parts[0]].pin};
    for (size_t part : parts) {
      for (const Buffer& input : tensors_read(nodes_[part])) std::erase(bundle.outputs, input);
      append(bundle.outputs, nodes_[part].outputs);
      bundle.name = fused_name({bundle.name, nodes_[part].name});
      bundle.as<Group>()->stages.push_back(std::move(nodes_[part]));
    }
    return bundle;
  }

  std::vector<Node>& nodes_;
  std::unordered_map<Buffer, int> readers_;
  std::unordered_map<Buffer, size_t> makers_;
  size_t region_start_ = 0;
  /// By their left factor, the latest products that others may join.
  std::unordered_map<Buffer, Family> families_;
  /// The parts of each, by the node whose place it takes.
  std::unordered_map<size_t, std::vector<size_t>> bundles_;
  std::unordered_set<size_t> taken_;
};

}  // namespace

void bundle_kernels(Block& block) { Bundler(block).run(); }

}  // namespace weft::passes
