#include "reports/profile_text.h"

#include <algorithm>

#include "reports/figures.h"
#include "reports/report.h"
#include "vm/base/text.h"

namespace weft::reports {
namespace {

std::string percent(double value) {
  return value >= 9.95 ? str("{:.0f}%", value) : value >= 0.05 ? str("{:.1f}%", value) : "<0.1%";
}

Row figures_of(const RatedRow& row, const std::string& name) {
  auto shown = [&](int64_t count, const std::string& text) {
    return count == 0 ? "-" : (row.is_estimate ? "~" : "") + text;
  };
  return {name,
          std::string(device_name(row.device)),
          std::to_string(row.calls),
          figure(row.total_us),
          percent(row.share_percent),
          shown(row.bytes, prefixed(static_cast<double>(row.bytes), "B")),
          shown(row.flops, prefixed(static_cast<double>(row.flops))),
          shown(row.bytes, figure(row.gb_per_s())),
          shown(row.flops, figure(row.gflop_per_s())),
          roofline_percent_text(row),
          row.bound};
}

std::string roofline_text(const Roofline& roofline) {
  const Roofline::Bandwidth& memory = roofline.bandwidths.back();
  const Roofline::Bandwidth& cache = roofline.bandwidths.front();
  std::string on_tensor_cores = roofline.tensor_core_gflop_per_s > 0
                                    ? str(", {} on the tensor cores", figure(roofline.tensor_core_gflop_per_s))
                                    : "";
  std::string text = str("  Roofline of {} ({}): {} GFLOP/s in float32, {} in float64{}; {} GB/s in memory",
                         device_name(roofline.device), roofline.name, figure(roofline.float32_gflop_per_s),
                         figure(roofline.float64_gflop_per_s), on_tensor_cores, figure(memory.gb_per_s));
  if (cache.gb_per_s > memory.gb_per_s)
    text += str(", {} within {}", figure(cache.gb_per_s), prefixed(static_cast<double>(cache.bytes), "B"));
  if (roofline.to_gpu_gb_per_s > 0) text += str(", {} to the GPU", figure(roofline.to_gpu_gb_per_s));
  if (roofline.to_host_gb_per_s > 0) text += str(", {} to the host", figure(roofline.to_host_gb_per_s));
  text += str("; {} us a launch.\n", figure(roofline.launch_us));
  return roofline.was_disturbed ? text + "  The machine was busy, so these roofs may be too low.\n" : text;
}

}  // namespace

std::string roofline_percent_text(const RatedRow& row) {
  return (row.is_estimate ? "~" : "") + percent(row.roofline_percent());
}

std::string graphs_text(const GraphCounts& counts) {
  if (counts.direct_launches + counts.replayed_launches == 0) return {};
  return str("  GPU kernels in a call: {} replayed in {} ({} patched), {} launched directly.\n",
             counts.replayed_launches, counted(counts.graph_launches, "CUDA graph"), counts.patched_launches,
             counts.direct_launches);
}

std::string profile_text(const ProfileSummary& profile, bool with_predictions) {
  std::vector<Row> rows = {{"kernel", "device", "calls", "us", "share", "bytes", "FLOPs", "GB/s", "GFLOP/s", "roofline",
                            "bound", "source", "rule"}};
  auto add_prediction = [&](const std::string& text) {
    if (with_predictions) rows.back().insert(rows.back().begin() + 4, text);
  };
  auto predicted = [](const RatedRow& row) { return row.predicted_us > 0 ? figure(row.predicted_us) : "-"; };
  add_prediction("predicted");
  std::string notes;
  for (const RatedRow& job : profile.rows) {
    bool fell = !job.fallback_reason.empty();
    rows.push_back(figures_of(job, job.name + (fell ? " !" : "")));
    rows.back().insert(rows.back().end(), {source_lines_text(job), job.rule});
    add_prediction(predicted(job));
    for (const RatedRow& step : job.steps) {
      rows.push_back(
          {"  " + step.name, "", std::to_string(step.calls), figure(step.total_us), percent(step.share_percent)});
      add_prediction(predicted(step));
    }
    if (fell)
      notes += str("  ! {} ({}) fell to the last rule: {}\n", job.name, source_lines_text(job), job.fallback_reason);
  }
  if (std::ranges::any_of(profile.rows, &RatedRow::is_estimate))
    notes += "  ~ marks an estimate: the work depends on the data, or on branches.\n";
  std::string text =
      "profile of one call\n" + (profile.rows.empty() ? "  No kernel ran.\n" : table(rows, 2, 3)) + notes;
  text += str("  The call takes {} us. Kernels and copies: {} us. Host overhead: {} us.\n", figure(profile.call_us),
              figure(profile.busy_us), figure(profile.host_us));
  text += graphs_text(profile.graphs);
  text += "  Peak memory: " + prefixed(static_cast<double>(profile.sample.peak_host_bytes), "B") + " on the host";
  if (profile.sample.peak_gpu_bytes > 0)
    text += str(", {} on the GPU", prefixed(static_cast<double>(profile.sample.peak_gpu_bytes), "B"));
  text += ".\n";
  for (const Roofline& roofline : profile.rooflines) text += roofline_text(roofline);
  return text;
}

}  // namespace weft::reports
