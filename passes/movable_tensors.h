// For the passes that change how tensors are stored: which may be moved, and how their readers follow.
#pragma once

#include <unordered_set>

#include "ir/graph.h"

namespace weft::passes {

/// Of one function, as it stands when this is made.
class MovableTensors {
 public:
  explicit MovableTensors(ir::GraphFunction& function);

  /// Whether only stages read it, so that nothing else knows the order of its elements.
  bool may_move(const ir::Buffer& tensor) const { return !fixed_.contains(tensor); }
  bool is_constant(const ir::Buffer& tensor) const { return constants_.contains(tensor); }

 private:
  std::unordered_set<ir::Buffer> fixed_;
  std::unordered_set<ir::Buffer> constants_;
};

/// Whether no later axis has more than one point.
bool is_innermost(const ir::Axes& axes, size_t axis);

/// Whether each index of `access` moves by a constant for a step along each of `axes`.
bool has_even_steps(const ir::Expr& access, const ir::Axes& axes);

/// Whether `value` is a load that, over `axes`, reads all of its tensor in the order of memory.
bool keeps_every_position(const ir::Expr& value, const ir::Axes& axes);

/// The distinct loads of a stage.
ir::Exprs loads_of(const ir::Stage& stage);

/// Replaces each load by what `rule` gives for it.
void rewrite_loads(ir::Stage& stage, const std::function<ir::Expr(const ir::Expr&)>& rule);

template <class T>
std::vector<T> with_last(std::vector<T> items, size_t index) {
  items.push_back(items[index]);
  items.erase(items.begin() + static_cast<ptrdiff_t>(index));
  return items;
}

}  // namespace weft::passes
