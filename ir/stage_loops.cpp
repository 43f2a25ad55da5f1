#include "ir/stage_loops.h"

#include <algorithm>

#include "ir/row_program.h"
#include "ir/simplify.h"

namespace weft::ir {
namespace {

// The statements of a fold, and the expressions that then hold its results.
Exprs append_fold(const Stage& stage, Body& body) {
  Exprs cells;
  ExprMap<Expr> current;
  for (size_t i = 0; i < stage.accumulators.size(); ++i) {
    const Expr& accumulator = stage.accumulators[i];
    Buffer cell = make_buffer(accumulator->text, accumulator->dtype, {}, Scope::Local);
    cells.push_back(current[accumulator] = load(cell, {}));
    body.emplace_back(Allocate{cell});
    body.emplace_back(Store{cells[i], stage.initial[i]});
  }
  Body step;
  Exprs next = substitute(stage.values, current);
  // Every new value is computed from the old ones before any is stored.
  for (size_t i = 0; next.size() > 1 && i < next.size(); ++i) {
    Expr var = data_var("next", next[i]->dtype);
    step.emplace_back(Let{var, std::exchange(next[i], var)});
  }
  for (size_t i = 0; i < next.size(); ++i) step.emplace_back(Store{cells[i], next[i]});
  append(body, instantiate(nest_loops(stage.reduction, std::move(step)), {}, {}));
  return cells;
}

// If their types differ, the integer one is kept, since it carries any bits unchanged.
void share_buffer(const Buffer& input, const Buffer& output, Body& body) {
  const Buffer& kept = is_float(output->dtype) && !is_float(input->dtype) ? input : output;
  const Buffer& dropped = kept == input ? output : input;
  auto as = [](DType dtype, const Expr& value) { return value->dtype == dtype ? value : reinterpret(dtype, value); };
  for (Stmt& stmt : body) {
    auto* store = stmt.as<Store>();
    if (store != nullptr && store->target->buffer == dropped)
      *store = {load(kept, store->target->operands), as(kept->dtype, store->value)};
  }
  rewrite(body, [&](const Expr& part) {
    return part->buffer == dropped ? as(dropped->dtype, load(kept, part->operands, part->location)) : part;
  });
}

}  // namespace

bool has_several_passes(std::span<const Node> stages) {
  const Stage& first = *stages[0].as<Stage>();
  return std::ranges::any_of(stages.subspan(1), [&](const Node& member) {
    const Stage& stage = *member.as<Stage>();
    if (!stage.accumulators.empty() || first.accumulators.empty()) return !stage.accumulators.empty();
    bool strays = std::ranges::any_of(stage.values, [&](const Expr& value) {
      return any_node(value, [&](const Expr& part) {
        auto makes = [&](const Node& maker) { return has(maker.outputs, part->buffer); };
        return part.is(Op::Load) && std::ranges::any_of(stages, makes) && !reads_own_point(part, stage.axes);
      });
    });
    return strays || !provably_equal(extents_of(stage.axes), extents_of(first.axes));
  });
}

std::vector<Sweep> sweeps_of(const Node& node) {
  const auto* group = node.as<Group>();
  if (has_several_passes(stages_of(node))) return {serial_sweep(*row_program_of(stages_of(node), node.outputs))};
  std::vector<Sweep> sweeps;
  std::unordered_map<Buffer, Expr> computed;
  for (const Node& member : stages_of(node)) {
    Stage stage = *member.as<Stage>();
    auto sweep = std::ranges::find_if(
        sweeps, [&](const Sweep& other) { return provably_equal(extents_of(other.axes), extents_of(stage.axes)); });
    if (sweep == sweeps.end()) sweep = sweeps.insert(sweep, {stage.axes, {}});
    ExprMap<Expr> point;
    for (size_t i = 0; i < stage.axes.size(); ++i) point[stage.axes[i].var] = sweep->axes[i].var;
    for (Expr* expr : stage_exprs(stage)) {
      *expr = rewrite(substitute(*expr, point), [&](const Expr& part) {
        auto found = part.is(Op::Load) ? computed.find(part->buffer) : computed.end();
        return found != computed.end() ? found->second : part;
      });
    }
    Exprs values = stage.accumulators.empty() ? stage.values : append_fold(stage, sweep->body);
    for (size_t i = 0; i < values.size(); ++i) {
      const Buffer& output = member.outputs[i];
      if (group != nullptr && !values[i].is(Op::Const)) {
        Expr var = data_var(output->name, output->dtype);
        sweep->body.emplace_back(Let{var, std::exchange(values[i], var)});
      }
      computed[output] = values[i];
      if (has(node.outputs, output)) sweep->body.emplace_back(Store{load(output, vars_of(sweep->axes)), values[i]});
    }
  }
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    for (Sweep& sweep : node.inputs[i] ? std::span(sweeps) : std::span<Sweep>())
      share_buffer(node.inputs[i], node.outputs[i], sweep.body);
  }
  return sweeps;
}

Body loops_of(const Node& node) {
  if (const auto* nest = node.as<Nest>()) return nest->body;
  Body body;
  for (const Node& part : parts_of(node)) {
    for (const Buffer& output : part.outputs) {
      if (!has(node.outputs, output)) body.emplace_back(Allocate{output});
    }
    append(body, loops_of(part));
  }
  if (!parts_of(node).empty()) return body;
  for (Sweep& sweep : sweeps_of(node)) append(body, nest_loops(sweep.axes, std::move(sweep.body)));
  return body;
}

std::span<const Node> parts_of(const Node& node) {
  return stages_of(node)[0].as<Group>() != nullptr ? stages_of(node) : std::span<const Node>();
}

}  // namespace weft::ir
