// Kernels are compiled on the promise that their buffers do not overlap, so an overwritten input is not passed beside
// the output: the kernel's loops name one buffer for both, and the simplifier and the code generators see the
// dependence. Only the last rules take such a kernel, and they visit each point once.
#include <algorithm>

#include "ir/row_program.h"
#include "ir/simplify.h"
#include "ir/stage_loops.h"
#include "passes/place.h"
#include "passes/schedule/transposition.h"
#include "passes/value_traits.h"

namespace weft::passes {

using namespace ir;

namespace {

bool is_element_wise(const Node& node) {
  if ((!node.as<Stage>() && !node.as<Group>()) || !parts_of(node).empty()) return false;
  auto reduces = [](const Node& member) { return !member.as<Stage>()->accumulators.empty(); };
  return std::ranges::none_of(stages_of(node), reduces);
}

// Of two types, the kernel's buffer has to be of an integer one, which carries any bits unchanged.
bool has_same_elements(const Buffer& a, const Buffer& b) {
  bool carries = a->dtype != DType::Bool && b->dtype != DType::Bool && !(is_float(a->dtype) && is_float(b->dtype));
  return (a->dtype == b->dtype || (carries && bytes_of(a->dtype) == bytes_of(b->dtype))) &&
         provably_equal(a->shape, b->shape);
}

// Whether each element of `input` is read only at its own point, and before that point of `output` is stored.
bool is_read_before(const Buffer& input, const Buffer& output, const std::vector<Sweep>& sweeps) {
  bool is_safe = true;
  for (const Sweep& sweep : sweeps) {
    bool may_read = has(free_names(sweep.body).written, output);
    for (const Stmt& stmt : sweep.body) {
      visit(Body{stmt}, [&](const Expr& part) {
        is_safe &= part->buffer != input || (may_read && reads_own_point(part, sweep.axes));
      });
      may_read &= !stmt.as<Store>() || stmt.as<Store>()->target->buffer != output;
    }
  }
  return is_safe;
}

class Overwriter {
 public:
  explicit Overwriter(Block& block) : block_(block), readers_(count_readers(block)) {}

  void run() {
    for (size_t index = 0; index < block_.nodes.size(); ++index) {
      Node& node = block_.nodes[index];
      if (!stays_in_region(node)) memories_.clear();
      reads_.push_back(tensors_read(node));
      for (const Buffer& input : reads_[index]) {
        Memory* memory = memory_of(input);
        if (memory == nullptr) continue;
        --memory->reads_to_come;
        if (is_kernel(node)) memory->readers.push_back(index);
      }
      if (is_element_wise(node)) choose_inputs(index);
      for (const Buffer& output : node.outputs) {
        makers_[output] = index;
        if (node.as<View>() && memory_of(node.inputs[0]) != nullptr) memories_[output] = memories_[node.inputs[0]];
        if (is_kernel(node)) memories_[output] = std::make_shared<Memory>();
        if (Memory* memory = memory_of(output)) memory->reads_to_come += readers_[output];
      }
    }
  }

 private:
  /// Of a tensor that a kernel of the current region makes, and of its views.
  struct Memory {
    int reads_to_come = 0;
    std::vector<size_t> readers;
  };

  Memory* memory_of(const Buffer& buffer) const {
    auto found = memories_.find(buffer);
    return found != memories_.end() ? found->second.get() : nullptr;
  }

  // A plan may run independent kernels in any order, so the other readers must be ones that this kernel waits for.
  bool follows_all(size_t index, const std::vector<size_t>& readers) const {
    std::unordered_set<size_t> awaited = {index};
    for (std::vector<size_t> next = {index}; !next.empty();) {
      size_t node = next.back();
      next.pop_back();
      for (const Buffer& input : reads_[node]) {
        auto maker = makers_.find(input);
        if (maker != makers_.end() && maker->second >= readers[0] && awaited.insert(maker->second).second)
          next.push_back(maker->second);
      }
    }
    return std::ranges::all_of(readers, [&](size_t reader) { return awaited.contains(reader); });
  }

  void choose_inputs(size_t index) {
    Node& node = block_.nodes[index];
    std::vector<Buffer> dying;
    for (const Buffer& input : reads_[index]) {
      const Memory* memory = memory_of(input);
      // A small tensor is worth more as a kernel's argument, or computed on both devices.
      if (memory != nullptr && memory->reads_to_come == 0 && std::ranges::count(memory->readers, index) == 1 &&
          !is_small(input) && follows_all(index, memory->readers))
        dying.push_back(input);
    }
    if (dying.empty() || transposition_of(node)) return;
    std::vector<Sweep> sweeps = sweeps_of(node);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      auto input = std::ranges::find_if(dying, [&](const Buffer& candidate) {
        return has_same_elements(candidate, node.outputs[i]) && is_read_before(candidate, node.outputs[i], sweeps);
      });
      if (input == dying.end()) continue;
      node.inputs.resize(node.outputs.size());
      node.inputs[i] = *input;
      dying.erase(input);
    }
  }

  Block& block_;
  std::unordered_map<Buffer, int> readers_;
  std::unordered_map<Buffer, std::shared_ptr<Memory>> memories_;
  std::unordered_map<Buffer, size_t> makers_;
  /// By node.
  std::vector<std::vector<Buffer>> reads_;
};

}  // namespace

void write_in_place(Block& block) { Overwriter(block).run(); }

}  // namespace weft::passes
