#include <algorithm>
#include <numeric>

#include "ir/simplify.h"
#include "ir/speculation.h"
#include "passes/movable_tensors.h"
#include "passes/passes.h"

namespace weft::passes {

using namespace ir;

namespace {

// The one way in which a stage reads a tensor, and the most around it that depends on nothing but the element's place.
class Reading {
 public:
  Reading(const Stage& reader, const Buffer& tensor) {
    Exprs accesses = loads_of(reader);
    std::erase_if(accesses, [&](const Expr& each) { return each->buffer != tensor; });
    auto reads_it = [&](const Expr& initial) {
      return any_node(initial, [&](const Expr& part) { return part->buffer == tensor; });
    };
    if (accesses.size() != 1 || reader.values.size() != 1 || accesses[0]->checks ||
        std::ranges::any_of(reader.initial, reads_it))
      return;
    access = accesses[0];
    for (value = reader.values[0]; value != access && (!depends_on_place_alone(value) || widens(value));) {
      Exprs holders;
      for (const Expr& operand : value->operands) {
        if (any_node(operand, [&](const Expr& part) { return part == access; })) add_once(holders, operand);
      }
      value = holders.size() == 1 ? holders[0] : access;
    }
  }

  /// `value` for the element at `point`.
  Expr value_at(const Exprs& point) const {
    return rewrite(value, [&](const Expr& part) {
      if (!part.is(Op::Load)) return part;
      Exprs indices = part == access ? point : part->operands;
      for (size_t i = 0; part != access && i < indices.size(); ++i) {
        if (!indices[i].is(Op::Const)) indices[i] = point[dimension_for(part, i)];
      }
      return load(part->buffer, std::move(indices));
    });
  }

  /// Null if the stage reads the tensor in several ways.
  Expr access;
  Expr value;

 private:
  static bool widens(const Expr& part) { return part.is(Op::Cast) && bytes_of(part->dtype) > bytes_of(part[0]->dtype); }

  // That of the tensor which has the same index and extent as one of `other`'s; or else its rank.
  size_t dimension_for(const Expr& other, size_t i) const {
    size_t dimension = 0;
    while (dimension < access->operands.size() &&
           (access[dimension] != other[i] || access->buffer->shape[dimension] != other->buffer->shape[i]))
      ++dimension;
    return dimension;
  }

  bool depends_on_place_alone(const Expr& part) const {
    if (part.is(Op::Var) || part.is(Op::IfThenElse) || part->checks || may_divide_by_zero(part)) return false;
    for (size_t i = 0; i < part->operands.size(); ++i) {
      bool fits = !part.is(Op::Load)      ? depends_on_place_alone(part[i])
                  : part[i].is(Op::Const) ? part[i]->value.bits < part->buffer->shape[i].as_int()
                                          : !part[i]->loads && dimension_for(part, i) < access->operands.size();
      if (!fits) return false;
    }
    return true;
  }
};

// The tensor's dimensions in the order in which the reader's loops run over them.
std::vector<size_t> order_of_reading(const Stage& reader, const Expr& access) {
  std::vector<size_t> order(access->operands.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t dimension) {
    const Expr& index = access[dimension];
    auto axis = std::ranges::find_if(reader.axes, [&](const Axis& each) { return uses(index, each.var); });
    return axis == reader.axes.end() ? -1 : axis - reader.axes.begin();
  });
  return order;
}

template <class T>
std::vector<T> in_order(const std::vector<T>& items, const std::vector<size_t>& order) {
  std::vector<T> ordered;
  for (size_t index : order) ordered.push_back(items[index]);
  return ordered;
}

class Absorber {
 public:
  Absorber(Block& block, const MovableTensors& tensors)
      : block_(block), tensors_(tensors), readers_(count_readers(block)) {}

  void run() {
    for (Node& node : block_.nodes) {
      if (auto* stage = node.as<Stage>()) {
        read_through_copies(*stage);
        for (const Buffer& input : tensors_read(node)) {
          auto maker = reductions_.find(input);
          if (maker == reductions_.end() || readers_[input] != 1 || nodes_[maker->second].pin != node.pin) continue;
          absorb(nodes_[maker->second], node);
          // A copy's readers may now read it too.
          reductions_.erase(maker);
        }
        if (!stage->reduction.empty() && node.outputs.size() == 1 && tensors_.may_move(node.outputs[0]))
          reductions_[node.outputs[0]] = nodes_.size();
      }
      nodes_.push_back(std::move(node));
    }
    block_.nodes = std::move(nodes_);
  }

 private:
  void absorb(Node& reduction, Node& reader) {
    const Stage& stage = *reader.as<Stage>();
    const Buffer tensor = reduction.outputs[0];
    const Reading reading(stage, tensor);
    if (!reading.access) return;
    if (!stage.reduction.empty()) {
      auto repeats = [&](const Axis& axis) { return !axis.extent.is(1) && !uses(reading.access, axis.var); };
      if (std::ranges::any_of(stage.axes, repeats)) take_work(reader, tensor);
    } else if (reading.value != stage.values[0] || reads_own_point(reading.access, stage.axes)) {
      return;
    } else if (has_even_steps(reading.access, stage.axes) && tensors_.may_move(reader.outputs[0])) {
      take_work(reader, tensor);
      copies_[reader.outputs[0]] = stage;
    } else if (Buffer reordered = store_in_order(reduction, reader, reading.access)) {
      take_work(reader, reordered);
    }
  }

  void read_through_copies(Stage& stage) const {
    bool has_changed = false;
    rewrite_loads(stage, [&](const Expr& access) {
      auto copy = copies_.find(access->buffer);
      if (copy == copies_.end() || access->checks) return access;
      has_changed = true;
      ExprMap<Expr> point;
      for (size_t i = 0; i < access->operands.size(); ++i) point[copy->second.axes[i].var] = access[i];
      return substitute(copy->second.values[0], point);
    });
    if (has_changed) simplify(stage);
  }

  // Makes the reader a view, if the reduction's last axis can stay last. Returns the new tensor, or null.
  static Buffer store_in_order(Node& reduction, Node& reader, const Expr& access) {
    Stage& stage = *reader.as<Stage>();
    const std::vector<size_t> order = order_of_reading(stage, access);
    if (order.empty() || order.back() + 1 != order.size()) return nullptr;
    Buffer reordered = make_buffer(access->buffer->name, access->dtype, in_order(access->buffer->shape, order));
    const Expr moved = load(reordered, in_order(access->operands, order));
    if (!keeps_every_position(moved, stage.axes)) return nullptr;
    reduction.as<Stage>()->axes = in_order(reduction.as<Stage>()->axes, order);
    reduction.outputs = {reordered};
    rewrite_loads(stage, [&](const Expr& each) { return each == access ? moved : each; });
    return reordered;
  }

  // The work becomes a stage with the reduction's shape, which can join its kernel.
  void take_work(Node& reader, const Buffer& tensor) {
    Stage& stage = *reader.as<Stage>();
    const Reading reading(stage, tensor);
    if (reading.value == reading.access) return;
    Buffer finished = make_buffer(tensor->name, reading.value->dtype, tensor->shape);
    Node work = make_stage(reader.name + " input", reader.location, finished,
                           [&](const Exprs& point) { return reading.value_at(point); });
    work.pin = reader.pin;
    nodes_.push_back(std::move(work));
    stage.values[0] = rewrite(stage.values[0], [&](const Expr& part) {
      return part == reading.value ? load(finished, reading.access->operands) : part;
    });
  }

  Block& block_;
  const MovableTensors& tensors_;
  std::unordered_map<Buffer, int> readers_;
  std::unordered_map<Buffer, size_t> reductions_;
  /// What is left of the readers that only rearranged a result. Their own readers can do that.
  std::unordered_map<Buffer, Stage> copies_;
  std::vector<Node> nodes_;
};

}  // namespace

void absorb_readers(Module& module) {
  for (GraphFunction& function : module.functions) {
    const MovableTensors tensors(function);
    for_each_block(function.body, [&](Block& block) { Absorber(block, tensors).run(); });
  }
}

}  // namespace weft::passes
