#include "passes/schedule/gpu_launcher.h"

#include <algorithm>
#include <ranges>

#include "ir/simplify.h"
#include "passes/schedule/cost.h"
#include "passes/schedule/flat_loops.h"
#include "passes/schedule/nest_parts.h"
#include "passes/schedule/vectorize.h"

namespace weft::passes {

using namespace ir;

namespace {

// Fewer lanes than this use only part of each sector that they load.
constexpr int64_t kFewestLanes = 8;
constexpr int kMostCopies = 4;

void label(std::vector<Step>& steps, const std::string& rule) {
  for (Step& step : steps) {
    step.rule = rule;
    label(step.steps, rule);
  }
}

// The program's shared array for a point is the thread's own where one thread does the whole point.
void make_arrays_local(Body& work) {
  BufferMap locals;
  for_each_stmt(work, [&](Stmt& stmt) {
    auto* made = stmt.as<Allocate>();
    if (made == nullptr || made->buffer->scope != Scope::Shared) return;
    const Buffer shared = made->buffer;
    auto [entry, _] = locals.try_emplace(shared, make_buffer(shared->name, shared->dtype, shared->shape, Scope::Local));
    made->buffer = entry->second;
  });
  if (!locals.empty()) replace_buffers(work, locals);
}

}  // namespace

GpuLauncher::GpuLauncher(const Node& node) : known(sizes_known_to(node)) {}

std::pair<Body, int64_t> GpuLauncher::bind_sweep(const Sweep& sweep, const Expr& tile, const Axis& thread) {
  const Axis& inner = sweep.axes.back();
  Expr total = product(extents_of(sweep.axes));
  int64_t threads = *thread.extent.as_int();
  auto at = [&](const Expr& position, Body body) {
    Body bound = bind_point(sweep.axes, position);
    append(bound, std::move(body));
    return instantiate(std::move(bound), {}, {});
  };
  auto one_by_one = [&](int64_t points) {
    Axis turn = make_axis("turn", points / threads);
    Expr position = tile * points + turn.var * threads + thread.var;
    return Body{For{turn, {If{position < total, at(position, sweep.body), {}}}}};
  };
  int lanes = kWideBytes / element_widths(sweep.body, inner.var).second;
  int64_t points = threads * lanes;
  Expr whole_rows = sweep.axes.size() == 1 ? boolean(true) : simplify(eq(floor_mod(inner.extent, lanes), 0));
  // With few points, a thread for each is quicker: it fills more of the GPU.
  bool few = total.as_int().value_or(INT64_MAX) < 16 * points;
  std::optional<VectorBody> vector =
      few || whole_rows.is(0) || contains<For>(sweep.body) ? std::nullopt : vectorize(sweep.body, inner.var, lanes);
  if (vector && vector->gathers) vector.reset();
  add_once<std::string>(rules, threads == 1 ? "one thread"
                               : vector     ? "a thread for each 16 bytes"
                                            : "a thread for each point");
  if (!vector) return {one_by_one(threads), threads};

  Expr aligned = align_accesses(vector->body, inner.var, known, false);
  Body wide = at(tile * points + thread.var * lanes, vector->body);
  return {{If{((tile + 1) * points <= total) & whole_rows & aligned, std::move(wide), one_by_one(points)}}, points};
}

Step GpuLauncher::launch(std::vector<Sweep> sweeps, int threads) {
  Cost cost = cost_of(sweeps, known);
  bool serial = std::ranges::all_of(sweeps, [](const Sweep& sweep) { return sweep.axes.empty(); });
  Axis thread = make_axis("thread", serial ? 1 : threads);
  Axis block = make_axis("block", 0);
  std::vector<std::pair<Expr, Body>> parts;
  for (Sweep& sweep : sweeps) {
    Facts::Scope scope(facts);
    for (const Axis& axis : sweep.axes) facts.enter_loop(axis);
    make_serial(sweep.body);
    flatten_accesses(sweep.body, facts);
    merge_axes(sweep);
    Expr tile = size_var("tile");
    auto [body, points] = bind_sweep(sweep, tile, thread);
    body.insert(body.begin(), Let{tile, block.var - block.extent});
    block.extent = block.extent + ceil_div(product(extents_of(sweep.axes)), points);
    parts.emplace_back(block.var < block.extent, std::move(body));
  }
  Body body = std::move(parts.back().second);
  for (size_t i = parts.size() - 1; i-- > 0;) body = {If{parts[i].first, std::move(parts[i].second), std::move(body)}};
  return finish({For{block, {For{thread, std::move(body), LoopKind::Threads}}, LoopKind::Blocks}}, cost);
}

Step GpuLauncher::finish(Body body, const Cost& cost) {
  simplify(body, facts);
  // The VM computes the number of blocks, so that keeps its form.
  Facts::Scope scope(facts);
  facts.enter_loop(body[0].as<For>()->axis);
  auto& blocks = *body[0].as<For>();
  cheapen_divisions(blocks.body, facts, true);
  Body& work = blocks.body.back().as<For>()->body;
  make_arrays_local(work);
  for (const Let& size : std::views::reverse(defined_)) {
    if (has(free_names(work).vars, size.var)) work.insert(work.begin(), size);
  }
  blocks.axis.extent = spelled_out(blocks.axis.extent);
  return {std::move(body), {spelled_out(cost.bytes), spelled_out(cost.operations), spelled_out(cost.serial_steps)}};
}

std::vector<Step> GpuLauncher::under_rule(const std::string& rule, const std::function<std::vector<Step>()>& make) {
  std::vector<std::string> earlier = rules;
  std::vector<Step> steps = make();
  rules = std::move(earlier);
  add_once(rules, rule);
  label(steps, rule);
  return steps;
}

Expr GpuLauncher::define(std::string name, const Expr& formula) {
  Expr value = simplify(formula, facts);
  if (value.is(Op::Const)) return value;
  facts.bind(defined_.emplace_back(Let{size_var(std::move(name)), value}));
  known.push_back(defined_.back().var);
  return defined_.back().var;
}

Expr GpuLauncher::spelled_out(const Expr& size) const {
  Expr formula = size;
  for (const Let& defined : std::views::reverse(defined_))
    formula = substitute(formula, {{defined.var, defined.value}});
  return formula;
}

Step GpuLauncher::kernel(const Axis& block, const Expr& thread, Body body, const Cost& cost) {
  Body inside;
  Body work;
  for (Stmt& stmt : body) {
    const auto* made = stmt.as<Allocate>();
    (made != nullptr && made->buffer->scope == Scope::Shared ? inside : work).push_back(std::move(stmt));
  }
  inside.emplace_back(For{{thread, kGpuThreads}, std::move(work), LoopKind::Threads});
  Body whole = instantiate({For{block, std::move(inside), LoopKind::Blocks}}, {}, {});
  flatten_accesses(whole, facts);
  return finish(std::move(whole), {simplify(cost.bytes), simplify(cost.operations), simplify(cost.serial_steps)});
}

Buffer GpuLauncher::add_workspace(std::string name, DType dtype, const Expr& used, Exprs shape) {
  shape[0] = select(used, shape[0], 0);
  for (Expr& extent : shape) extent = spelled_out(extent);
  return workspace.emplace_back(make_buffer(std::move(name), dtype, std::move(shape)));
}

std::vector<Step> only_if(const Expr& condition, std::vector<Step> steps) {
  Expr runs = simplify(condition);
  if (runs.is(Op::Const) || steps.empty()) return runs.is(1) ? steps : std::vector<Step>();
  return {{{}, {}, make_axis("variant", select(runs, 1, 0)), std::move(steps)}};
}

Buffer add_shared(Body& body, std::string name, DType dtype, Exprs shape) {
  Buffer buffer = make_buffer(std::move(name), dtype, std::move(shape), Scope::Shared);
  body.emplace_back(Allocate{buffer});
  return buffer;
}

ColumnTiles::ColumnTiles(Expr column_count, GpuLauncher& launcher)
    : columns(std::move(column_count)), copies(kMostCopies) {
  // Twice a number, less one, has the power of two that the number rounds up to.
  Expr wanted = maximum(minimum(columns, kFewestLanes), ceil_div(columns, kMostCopies));
  lanes = launcher.define("lanes", power_of_two_below(2 * wanted - 1, 1, kWarp));
  if (auto needed = ceil_div(columns, lanes).as_int())
    copies = static_cast<int>(std::clamp<int64_t>(*needed, 1, kMostCopies));
}

}  // namespace weft::passes
