#include <nlohmann/json.hpp>

#include "tools/parts/report.h"

namespace weft::tools {
namespace {

using Json = nlohmann::ordered_json;

Json to_json(const Benchmark& timed) {
  if (!timed.problem.empty()) return {{"error", timed.problem}};
  Json out = {{"device", timed.used_gpu ? "cuda" : "cpu"}, {"first_call_us", timed.first_call_us}};
  for (size_t step = 0; step < timed.steps.size(); ++step) {
    const Timing& timing = timed.steps[step];
    out["steps"][std::string(Benchmark::kSteps[step])] = {
        {"median_us", timing.median_us}, {"p10_us", timing.p10_us}, {"p90_us", timing.p90_us}, {"count", timing.count}};
  }
  return out;
}

Json to_json(const Placement& placement) {
  Json out = {{"region", placement.region}, {"chosen", device_name(placement.chosen)}, {"reason", placement.reason}};
  for (const PlanPrice& plan : placement.plans) {
    out["plans"].push_back({{"device", device_name(plan.device)},
                            {"predicted_us", plan.total_us()},
                            {"compute_us", plan.compute_us},
                            {"launch_us", plan.launch_us},
                            {"transfer_us", plan.transfer_us},
                            {"transfer_bytes", plan.transfer_bytes},
                            {"startup_us", plan.startup_us},
                            {"kernels", plan.kernels}});
  }
  return out;
}

Json to_json(const ProfileRow& row) {
  return {{"name", row.name},   {"source", row.source},        {"device", device_name(row.device)},
          {"rule", row.rule},   {"calls", row.calls},          {"total_us", row.total_us},
          {"bytes", row.bytes}, {"operations", row.operations}};
}

Json to_json(const Tensor& tensor) {
  return {{"dtype", dtype_name(tensor.dtype())}, {"shape", std::vector(tensor.shape().begin(), tensor.shape().end())}};
}

template <class T>
Json to_json(const std::vector<T>& items) {
  Json out = Json::array();
  for (const T& item : items) out.push_back(to_json(item));
  return out;
}

}  // namespace

std::string report_json(const Report& report) {
  Json out = {{"function", report.function}, {"results", to_json(report.results)}};
  for (const NamedTensor& dump : report.dumps) out["dumps"][dump.name] = to_json(dump.tensor);
  if (!report.checks.empty()) out["checks"] = report.checks;
  if (report.placements) out["explain"] = to_json(*report.placements);
  if (report.profile) out["profile"] = to_json(*report.profile);
  if (report.benchmark) out.update(to_json(*report.benchmark));
  for (const Benchmark& timed : report.comparison) out["compare"][timed.device] = to_json(timed);
  // Names from a user's file need not be valid UTF-8.
  return out.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace weft::tools
