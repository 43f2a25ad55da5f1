#include "passes/schedule/schedule.h"

#include "ir/stage_loops.h"
#include "passes/schedule/flat_loops.h"
#include "passes/schedule/last_rules.h"

namespace weft::passes {

using namespace ir;

Schedule schedule_for_cpu(const Node& node, const Targets& targets) {
  if (!targets.plain_loops) return cpu_default(node, targets);
  Body body = loops_of(node);
  make_serial(body);
  Facts facts;
  flatten_accesses(body, facts);
  return {"plain loops", {{std::move(body)}}, {}};
}

Schedule schedule_for_gpu(const Node& node) { return gpu_default(node); }

}  // namespace weft::passes
