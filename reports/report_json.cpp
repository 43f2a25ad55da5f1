#include <nlohmann/json.hpp>

#include "reports/report.h"

namespace weft::reports {
namespace {

using Json = nlohmann::ordered_json;

Json to_json(const Timing& timing) {
  return {
      {"median_us", timing.median_us}, {"p10_us", timing.p10_us}, {"p90_us", timing.p90_us}, {"count", timing.count}};
}

Json to_json(const GraphCounts& counts) {
  return {{"graph_launches", counts.graph_launches},
          {"replayed_launches", counts.replayed_launches},
          {"patched_launches", counts.patched_launches},
          {"direct_launches", counts.direct_launches}};
}

Json to_json(const Benchmark& timed) {
  if (!timed.problem.empty()) return {{"error", timed.problem}};
  Json out = {{"device", timed.used_gpu ? "cuda" : "cpu"}, {"first_call_us", timed.first_call_us}};
  for (size_t step = 0; step < timed.steps.size(); ++step)
    out["steps"][std::string(Benchmark::kSteps[step])] = to_json(timed.steps[step]);
  if (timed.split) {
    out["cuda_graphs"] = to_json(timed.graphs);
    out["compute_split"] = {{"host", to_json(timed.split->host)},
                            {"device", to_json(timed.split->device)},
                            {"replay", to_json(timed.split->replay)}};
  }
  return out;
}

Json to_json(const Plan& plan) {
  Json out = {
      {"device", devices_name(plan)},         {"breaks_pins", plan.breaks_pins}, {"predicted_us", plan.total_us},
      {"compute_us", plan.compute_us},        {"launch_us", plan.launch_us},     {"transfer_us", plan.transfer_us},
      {"transfer_bytes", bytes_copied(plan)}, {"startup_us", plan.startup_us},   {"copies", Json::array()}};
  for (const PlacedKernel& kernel : plan.kernels) {
    Json row = {{"name", kernel.name}, {"source", kernel.source},     {"device", device_name(kernel.device)},
                {"rule", kernel.rule}, {"launches", kernel.launches}, {"predicted_us", kernel.predicted_us}};
    if (!kernel.reason.empty()) row["reason"] = kernel.reason;
    if (!kernel.fallback_reason.empty()) row["fallback_reason"] = kernel.fallback_reason;
    out["kernels"].push_back(row);
  }
  for (const PlannedCopy& copy : plan.copies) {
    out["copies"].push_back({{"tensor", copy.tensor},
                             {"to", device_name(copy.to)},
                             {"bytes", copy.bytes},
                             {"is_argument", copy.is_argument},
                             {"is_later", copy.is_later},
                             {"predicted_us", copy.predicted_us}});
  }
  return out;
}

Json to_json(const PlannedMemory& memory) {
  return {{"peak_bytes", memory.peak_bytes()},
          {"arena_bytes", memory.arena_bytes},
          {"tensor_bytes", memory.tensor_bytes},
          {"constant_bytes", memory.constant_bytes}};
}

Json to_json(const Placement& placement) {
  Json out = {{"region", placement.region},
              {"chosen", devices_name(placement.plans[placement.chosen])},
              {"plan", placement.chosen},
              {"reason", placement.reason},
              {"machine", placement.machine},
              {"memory", {{"cpu", to_json(placement.host_memory)}, {"cuda", to_json(placement.gpu_memory)}}}};
  for (const Plan& plan : placement.plans) out["plans"].push_back(to_json(plan));
  return out;
}

Json to_json(const RatedRow& row) {
  Json out = {{"name", row.name},
              {"source", row.source},
              {"lines", row.lines},
              {"device", device_name(row.device)},
              {"rule", row.rule},
              {"calls", row.calls},
              {"total_us", row.total_us},
              {"predicted_us", row.predicted_us},
              {"share_percent", row.share_percent},
              {"bytes", row.bytes},
              {"flops", row.flops},
              {"operations", row.operations},
              {"is_estimate", row.is_estimate},
              {"gb_per_s", row.gb_per_s()},
              {"gflop_per_s", row.gflop_per_s()},
              {"roofline_percent", row.roofline_percent()},
              {"bound", row.bound}};
  if (!row.nodes.empty()) out["nodes"] = row.nodes;
  if (!row.fallback_reason.empty()) out["fallback_reason"] = row.fallback_reason;
  for (const RatedRow& step : row.steps) {
    out["steps"].push_back({{"step", step.step + 1},
                            {"calls", step.calls},
                            {"total_us", step.total_us},
                            {"share_percent", step.share_percent}});
  }
  return out;
}

Json to_json(const Roofline& roofline) {
  Json out = {{"name", roofline.name},
              {"launch_us", roofline.launch_us},
              {"float32_gflop_per_s", roofline.float32_gflop_per_s},
              {"float64_gflop_per_s", roofline.float64_gflop_per_s},
              {"tensor_core_gflop_per_s", roofline.tensor_core_gflop_per_s},
              {"was_disturbed", roofline.was_disturbed}};
  for (const Roofline::Bandwidth& bandwidth : roofline.bandwidths)
    out["bandwidths"].push_back({{"bytes", bandwidth.bytes}, {"gb_per_s", bandwidth.gb_per_s}});
  if (roofline.to_gpu_gb_per_s > 0) out["to_gpu_gb_per_s"] = roofline.to_gpu_gb_per_s;
  if (roofline.to_host_gb_per_s > 0) out["to_host_gb_per_s"] = roofline.to_host_gb_per_s;
  return out;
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
  for (size_t i = 0; i < report.result_names.size(); ++i) {
    if (!report.result_names[i].empty()) out["results"][i]["name"] = report.result_names[i];
  }
  for (const NamedTensor& dump : report.dumps) out["dumps"][dump.name] = to_json(dump.tensor);
  if (!report.checks.empty()) out["checks"] = report.checks;
  if (report.placements) out["explain"] = to_json(*report.placements);
  if (const std::optional<ProfileSummary>& profile = report.profile) {
    out["profile"] = to_json(profile->rows);
    out["profile_totals"] = {{"call_us", profile->call_us},
                             {"busy_us", profile->busy_us},
                             {"host_overhead_us", profile->host_us},
                             {"cuda_graphs", to_json(profile->graphs)},
                             {"peak_host_bytes", profile->sample.peak_host_bytes},
                             {"peak_gpu_bytes", profile->sample.peak_gpu_bytes}};
    for (const Roofline& roofline : profile->rooflines)
      out["rooflines"][std::string(device_name(roofline.device))] = to_json(roofline);
  }
  if (report.benchmark) out.update(to_json(*report.benchmark));
  for (const Benchmark& timed : report.comparison) out["compare"][timed.device] = to_json(timed);
  // Names from a user's file need not be valid UTF-8.
  return out.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace weft::reports
