// The CPU rule that always works: tasks of vectors over whatever points are independent.
#include "ir/dependence.h"
#include "ir/stage_loops.h"
#include "passes/schedule/cost.h"
#include "passes/schedule/cpu_points.h"
#include "passes/schedule/cpu_scatter.h"
#include "passes/schedule/flat_loops.h"
#include "passes/schedule/last_rules.h"
#include "passes/schedule/serial_loops.h"

namespace weft::passes {

using namespace ir;

namespace {

class CpuScheduler {
 public:
  CpuScheduler(const Node& node, int cpu_level) : tasks_(node, cpu_level) {}

  Schedule run(const Node& node) {
    Body body;
    if (const auto* nest = node.as<Nest>()) {
      for (NestPart& part : split_nest(nest->body)) append(body, schedule_part(std::move(part)));
    } else {
      priced_ = sweeps_of(node);
      for (const Sweep& sweep : priced_) append(body, tasks_.share(sweep));
    }
    flatten_accesses(body, tasks_.facts);
    if (node.as<Nest>()) check_before_loops(body);
    cheapen_divisions(body, tasks_.facts, false);
    if (tasks_.has_panels) rules_.emplace_back("eight rows at a time, side by side");
    if (tasks_.parallel || rules_.empty()) {
      rules_.push_back(!tasks_.parallel        ? "serial loops"
                       : tasks_.most_lanes > 1 ? str("tasks of {}-lane vectors", tasks_.most_lanes)
                                               : "tasks of scalar loops");
    }
    schedule_.rule = join(rules_, "; ");
    schedule_.steps = {{std::move(body), cost_of(priced_, tasks_.known)}};
    return std::move(schedule_);
  }

 private:
  Body schedule_part(NestPart part) {
    for (const Fill& fill : part.fills) priced_.push_back(fill.sweep());
    Sweep sweep = part.loop() != nullptr ? parallel_sweep(*part.loop(), tasks_.facts) : Sweep{{}, part.body};
    priced_.push_back(with_typical_lengths(sweep, tasks_.known));
    std::optional<Scatter> scatter = part.loop() && contains<For>(sweep.body) ? as_scatter(*part.loop()) : std::nullopt;
    if (!scatter) return in_order(part, sweep);
    CpuScatter scheduled = schedule_cpu_scatter(*scatter, part.fills, sweep.axes, tasks_, [&] {
      std::string reason = schedule_.fallback_reason;
      Body body = in_order(part, sweep);
      // With symbolic sizes, the scatter comes here only when that is the quickest way.
      schedule_.fallback_reason = reason;
      return body;
    });
    append(schedule_.workspace, std::move(scheduled.workspace));
    for (const std::string& rule : scheduled.rules) add_once(rules_, rule);
    return std::move(scheduled.body);
  }

  // Each element changes in the order that the program gives.
  Body in_order(NestPart part, Sweep sweep) {
    absorb_fills(sweep, part.fills, true);
    Body out;
    for (const Fill& fill : part.fills) append(out, tasks_.share(fill.sweep()));
    append(out, sweep.axes.empty() ? schedule_statements(part.body) : share_points(std::move(sweep), tasks_));
    return out;
  }

  Body schedule_statements(const Body& body) {
    Body out;
    for (const Stmt& stmt : body) {
      const auto* loop = stmt.as<For>();
      Sweep sweep = loop != nullptr ? parallel_sweep(*loop, tasks_.facts) : Sweep();
      if (!sweep.axes.empty()) {
        append(out, share_points(std::move(sweep), tasks_));
        continue;
      }
      Body copy = {stmt};
      {
        Facts::Scope scope(tasks_.facts);
        if (loop != nullptr) {
          copy[0].as<For>()->kind = LoopKind::Serial;
          tasks_.facts.enter_loop(loop->axis);
        }
        for (Body* inner : own_bodies(copy[0])) *inner = schedule_statements(*inner);
      }
      if (loop != nullptr && tasks_.facts.loops().empty() && is_long_and_serial(copy, *loop))
        schedule_.fallback_reason = why_serial(*loop, tasks_.facts);
      append(out, std::move(copy));
    }
    return out;
  }

  bool is_long_and_serial(const Body& scheduled, const For& loop) const {
    auto is_parallel = [](const Stmt& stmt) { return stmt.as<For>() && stmt.as<For>()->kind == LoopKind::Parallel; };
    return !any_stmt(scheduled, is_parallel) &&
           count_operations({loop}, tasks_.known).as_int().value_or(INT64_MAX) >= kTaskOperations / 8;
  }

  CpuTasks tasks_;
  Schedule schedule_;
  std::vector<std::string> rules_;
  std::vector<Sweep> priced_;
};

}  // namespace

Schedule cpu_default(const Node& node, const Targets& targets) {
  return CpuScheduler(node, targets.cpu_level).run(node);
}

}  // namespace weft::passes
