#include <algorithm>

#include "ir/simplify.h"
#include "passes/passes.h"

namespace weft::passes {

using namespace ir;

namespace {

// Keeps compile time linear. Past it, values still pass in registers inside a group.
constexpr int64_t kLargestInlined = 160;
constexpr int64_t kLargestReader = 1200;
// A value that takes no more than this is as cheap to compute again as to load.
constexpr int kFreeOperations = 2;
constexpr int kMathWeight = 20;
constexpr int64_t kShortestPickedRow = 64;

struct Effort {
  int loads = 0;
  int operations = 0;
};

void measure(const Expr& expr, Effort& effort) {
  if (expr->is_index || expr->operands.empty()) {
    effort.loads += expr.is(Op::Load) ? 1 : 0;
    return;
  }
  if (expr.is(Op::Load)) {
    ++effort.loads;
  } else {
    effort.operations += expr.is(Op::Math) || expr.is(Op::Check) || is_division(expr->op) ? kMathWeight : 1;
  }
  for (const Expr& operand : expr->operands) measure(operand, effort);
}

bool is_nearly_free(const Expr& value) {
  Effort effort;
  measure(value, effort);
  return effort.loads <= 1 && effort.operations <= kFreeOperations;
}

// A row of a table, which an index picks. Reading it in place costs no more than reading a copy, a row at a time.
bool picks_rows(const Stage& stage) {
  const Expr& value = stage.values[0];
  if (!value.is(Op::Load) || value->operands.empty() || stage.axes.empty()) return false;
  const Axis& last = stage.axes.back();
  return value->operands.back() == last.var && last.extent.as_int() >= kShortestPickedRow &&
         std::ranges::count_if(value->operands, [&](const Expr& index) { return uses(index, last.var); }) == 1;
}

bool reads_whole_rows(const Stage& reader, const Exprs& accesses) {
  return reader.reduction.empty() && !reader.axes.empty() && accesses.size() == 1 &&
         accesses[0]->operands.back() == reader.axes.back().var;
}

class Inliner {
 public:
  explicit Inliner(Block& block) : block_(block), readers_(count_readers(block)) {}

  void run() {
    for (Node& node : block_.nodes) {
      auto* stage = node.as<Stage>();
      if (stage == nullptr) continue;
      inline_producers(node, *stage);
      if (stage->accumulators.empty() && stage->values[0]->size <= kLargestInlined) producers_[node.outputs[0]] = &node;
    }
  }

 private:
  // Whether `reader` would compute each element of the producer at most once.
  static bool reads_each_once(const Stage& reader, const Exprs& accesses) {
    if (accesses.size() != 1) return false;
    const Expr& access = accesses[0];
    Expr points = product(extents_of(reader.axes)) * product(extents_of(reader.reduction));
    // What does not change from point to point is computed outside the loops.
    bool invariant = std::ranges::all_of(access->operands, [](const Expr& index) { return index.is(Op::Const); });
    return invariant || Facts().proves(points <= element_count(access->buffer));
  }

  void inline_producers(Node& node, Stage& reader) {
    std::unordered_map<Buffer, Exprs> accesses;
    int64_t size = 0;
    for (const Expr* expr : stage_exprs(reader)) {
      size += (*expr)->size;
      visit(*expr, [&](const Expr& part) {
        if (part.is(Op::Load)) add_once(accesses[part->buffer], part);
      });
    }
    std::unordered_map<Buffer, const Stage*> chosen;
    std::vector<std::string> names;
    for (const Buffer& input : tensors_read(node)) {
      auto found = producers_.find(input);
      // Substitution could drop the check of an index that the producer's value ignores.
      bool checked = std::ranges::any_of(accesses[input], [](const Expr& access) { return access->checks; });
      if (found == producers_.end() || checked) continue;
      if (found->second->pin && found->second->pin != node.pin) continue;
      const Stage& producer = *found->second->as<Stage>();
      bool sole = readers_[input] == 1 && (reads_each_once(reader, accesses[input]) ||
                                           (picks_rows(producer) && reads_whole_rows(reader, accesses[input])));
      int64_t growth = producer.values[0]->size * occurrences(reader, input);
      if ((!sole && !is_nearly_free(producer.values[0])) || size + growth > kLargestReader) continue;
      size += growth;
      chosen[input] = &producer;
      names.push_back(found->second->name);
      // The reader now reads the producer's inputs; unless the producer dies, they have one reader more.
      if (--readers_[input] > 0) {
        for (const Buffer& further : tensors_read(*found->second)) ++readers_[further];
      }
    }
    if (chosen.empty()) return;
    for (Expr* expr : stage_exprs(reader)) {
      *expr = rewrite(*expr, [&](const Expr& part) {
        return part.is(Op::Load) && chosen.contains(part->buffer) ? value_at(*chosen[part->buffer], part) : part;
      });
    }
    simplify(reader);
    names.push_back(node.name);
    node.name = fused_name(names);
  }

  static int64_t occurrences(Stage& reader, const Buffer& input) {
    int64_t count = 0;
    std::function<void(const Expr&)> walk = [&](const Expr& expr) {
      count += expr->buffer == input ? 1 : 0;
      for (const Expr& operand : expr->operands) walk(operand);
    };
    for (const Expr* expr : stage_exprs(reader)) walk(*expr);
    return count;
  }

  static Expr value_at(const Stage& producer, const Expr& access) {
    ExprMap<Expr> point;
    for (size_t axis = 0; axis < producer.axes.size(); ++axis) point[producer.axes[axis].var] = access[axis];
    return substitute(producer.values[0], point);
  }

  Block& block_;
  std::unordered_map<Buffer, int> readers_;
  std::unordered_map<Buffer, const Node*> producers_;
};

}  // namespace

void inline_stages(Module& module) {
  for_each_block(module, [](Block& block) { Inliner(block).run(); });
}

}  // namespace weft::passes
