// The GPU rule that always works: independent points are bound to one row of blocks and threads, with 16-byte accesses
// where they are contiguous. The sweeps of a group take consecutive blocks of one launch. Serial loops around parallel
// work are run by the VM, and what is serial throughout gets one thread.
#include <algorithm>

#include "ir/dependence.h"
#include "ir/simplify.h"
#include "ir/speculation.h"
#include "ir/stage_loops.h"
#include "passes/schedule/cost.h"
#include "passes/schedule/flat_loops.h"
#include "passes/schedule/gpu_block_per_point.h"
#include "passes/schedule/last_rules.h"
#include "passes/schedule/vectorize.h"

namespace weft::passes {

using namespace ir;

namespace {

// On an H100, 128 to 512 threads move memory equally fast, and a second wide access for each thread loses 1%.
constexpr int kThreads = 256;
constexpr int kWidestAccessBytes = 16;
// A launch takes as long as about this many operations on one thread.
constexpr int64_t kOperationsPerLaunch = 600;
// An extent that depends on data gets room for its highest value, if that is no more than this.
constexpr int64_t kLargestWorstCase = 1 << 16;

class GpuScheduler {
 public:
  explicit GpuScheduler(const Node& node) : node_(node), known_(sizes_known_to(node)) {}

  Schedule run() {
    if (const auto* nest = node_.as<Nest>()) {
      schedule_outermost(nest->body);
    } else {
      schedule_.steps = {launch(sweeps_of(node_))};
    }
    schedule_.rule = join(rules_, "; ");
    return std::move(schedule_);
  }

 private:
  void schedule_outermost(const Body& body) {
    Body plain;
    auto flush = [&] {
      move_large_arrays_to_workspace(plain);
      append(schedule_.steps, schedule_nest(std::exchange(plain, {})));
    };
    for (const Stmt& stmt : body) {
      std::optional<Sweep> sweep = binds_names(body) ? std::nullopt : as_sweep(stmt);
      std::optional<Body> blocks = sweep ? bind_block_per_point(*sweep, facts_) : std::nullopt;
      if (!blocks) {
        plain.push_back(stmt);
        continue;
      }
      flush();
      Cost cost = cost_of({*sweep}, known_);
      cost.serial_steps = ceil_div(cost.serial_steps, kThreads);
      add_once(rules_, std::string("a block for each point"));
      schedule_.steps.push_back(finish(std::move(*blocks), cost));
    }
    flush();
  }

  // Each turn of the loops around a large array gets a slice of its own, so that the turns stay independent.
  void move_large_arrays_to_workspace(Body& body) {
    std::unordered_map<Buffer, std::pair<Buffer, Exprs>> moved;
    for_each_stmt(body, facts_, [&](Stmt& stmt) {
      const auto* allocate = stmt.as<Allocate>();
      if (allocate == nullptr || (fits_local_memory(allocate->buffer) && !facts_.loops().empty())) return;
      Exprs shape;
      Exprs slice;
      for (const Axis& loop : facts_.loops()) {
        if (!is_known(loop.extent, known_)) break;
        shape.push_back(maximum(with_safe_divisors(loop.extent), 0));
        slice.push_back(loop.var);
      }
      for (const Expr& extent : allocate->buffer->shape) {
        std::optional<Polynomial> most = facts_.bound(facts_.exact(extent), true);
        long double highest = facts_.range(extent).high;
        if ((!most || !is_known(most->expr(), known_)) && highest <= kLargestWorstCase)
          most = static_cast<int64_t>(highest);
        if (!most || !is_known(most->expr(), known_)) {
          fail_at(node_.location, "the size of {} in {} depends on data; for the GPU it needs a bound",
                  allocate->buffer->name, node_.name);
        }
        shape.push_back(maximum(with_safe_divisors(most->expr()), 0));
      }
      schedule_.workspace.push_back(make_buffer(allocate->buffer->name, allocate->buffer->dtype, simplify(shape)));
      moved[allocate->buffer] = {schedule_.workspace.back(), slice};
      stmt = If{boolean(false), {}, {}};
    });
    rewrite(body, [&](const Expr& node) {
      if (!node.is(Op::Load) || !moved.contains(node->buffer)) return node;
      auto [buffer, indices] = moved[node->buffer];
      append(indices, node->operands);
      return load(buffer, indices, node->location);
    });
    simplify(body, facts_);
  }

  // Empty unless `stmt` is a loop with parallel axes that the VM can size a grid for.
  std::optional<Sweep> as_sweep(const Stmt& stmt) {
    if (!stmt.as<For>()) return std::nullopt;
    Sweep sweep = find_parallel_axes(*stmt.as<For>(), facts_);
    auto launchable = [&](const Axis& axis) { return is_vm_expression(axis.extent) && !may_wrap(axis.extent); };
    return !sweep.axes.empty() && std::ranges::all_of(sweep.axes, launchable) ? std::optional(sweep) : std::nullopt;
  }

  static bool binds_names(const Body& body) {
    return std::ranges::any_of(body, [](const Stmt& stmt) { return stmt.as<Let>() || stmt.as<Allocate>(); });
  }

  // Whether some sweep inside `loop` has enough work to pay for a launch on every turn.
  bool is_worth_repeating(const For& loop) {
    if (!is_vm_expression(loop.axis.extent) || may_wrap(loop.axis.extent) || jumps_out(loop.body) ||
        binds_names(loop.body))
      return false;
    Facts::Scope scope(facts_);
    facts_.enter_loop(loop.axis);
    return std::ranges::any_of(loop.body, [&](const Stmt& stmt) {
      if (as_sweep(stmt)) return count_operations({stmt}, known_).as_int().value_or(INT64_MAX) >= kOperationsPerLaunch;
      return stmt.as<For>() && is_worth_repeating(*stmt.as<For>());
    });
  }

  std::vector<Step> schedule_nest(const Body& body) {
    if (binds_names(body)) return {launch({{{}, body}})};
    std::vector<Step> steps;
    Body serial;
    auto flush = [&] {
      if (!serial.empty()) steps.push_back(launch({{{}, std::exchange(serial, {})}}));
    };
    for (const Stmt& stmt : body) {
      if (std::optional<Sweep> sweep = as_sweep(stmt)) {
        flush();
        steps.push_back(launch({*sweep}));
      } else if (const auto* loop = stmt.as<For>(); loop != nullptr && is_worth_repeating(*loop)) {
        flush();
        Facts::Scope scope(facts_);
        facts_.enter_loop(loop->axis);
        steps.push_back({{}, {}, loop->axis, schedule_nest(loop->body)});
      } else {
        serial.push_back(stmt);
      }
    }
    flush();
    return steps;
  }

  // The statements for a block that does tile number `tile` of `sweep`, and how many points a tile has.
  std::pair<Body, int64_t> bind_sweep(const Sweep& sweep, const Expr& tile, const Axis& thread) {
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
    int lanes = kWidestAccessBytes / element_widths(sweep.body, inner.var).second;
    int64_t points = threads * lanes;
    Expr whole_rows = sweep.axes.size() == 1 ? boolean(true) : simplify(eq(floor_mod(inner.extent, lanes), 0));
    // With few points, a thread for each is quicker: it fills more of the GPU.
    bool few = total.as_int().value_or(INT64_MAX) < 16 * points;
    std::optional<VectorBody> vector =
        few || whole_rows.is(0) || contains<For>(sweep.body) ? std::nullopt : vectorize(sweep.body, inner.var, lanes);
    if (vector && vector->gathers) vector.reset();
    add_once<std::string>(rules_, threads == 1 ? "one thread"
                                  : vector     ? "a thread for each 16 bytes"
                                               : "a thread for each point");
    if (!vector) return {one_by_one(threads), threads};

    Expr aligned = align_accesses(vector->body, inner.var, known_, false);
    Body wide = at(tile * points + thread.var * lanes, vector->body);
    return {{If{((tile + 1) * points <= total) & whole_rows & aligned, std::move(wide), one_by_one(points)}}, points};
  }

  Step launch(std::vector<Sweep> sweeps) {
    Cost cost = cost_of(sweeps, known_);
    bool serial = std::ranges::all_of(sweeps, [](const Sweep& sweep) { return sweep.axes.empty(); });
    Axis thread = make_axis("thread", serial ? 1 : kThreads);
    Axis block = make_axis("block", 0);
    std::vector<std::pair<Expr, Body>> parts;
    for (Sweep& sweep : sweeps) {
      Facts::Scope scope(facts_);
      for (const Axis& axis : sweep.axes) facts_.enter_loop(axis);
      make_serial(sweep.body);
      flatten_accesses(sweep.body, facts_);
      merge_axes(sweep);
      Expr tile = size_var("tile");
      auto [body, points] = bind_sweep(sweep, tile, thread);
      body.insert(body.begin(), Let{tile, block.var - block.extent});
      block.extent = block.extent + ceil_div(product(extents_of(sweep.axes)), points);
      parts.emplace_back(block.var < block.extent, std::move(body));
    }
    Body body = std::move(parts.back().second);
    for (size_t i = parts.size() - 1; i-- > 0;)
      body = {If{parts[i].first, std::move(parts[i].second), std::move(body)}};
    return finish({For{block, {For{thread, std::move(body), LoopKind::Threads}}, LoopKind::Blocks}}, cost);
  }

  Step finish(Body body, const Cost& cost) {
    simplify(body, facts_);
    // The VM computes the number of blocks, so that keeps its form.
    Facts::Scope scope(facts_);
    facts_.enter_loop(body[0].as<For>()->axis);
    cheapen_divisions(body[0].as<For>()->body, facts_, true);
    return {std::move(body), cost};
  }

  const Node& node_;
  Exprs known_;
  Facts facts_;
  Schedule schedule_;
  std::vector<std::string> rules_;
};

}  // namespace

Schedule gpu_default(const Node& node) { return GpuScheduler(node).run(); }

}  // namespace weft::passes
