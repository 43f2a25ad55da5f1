#include <algorithm>
#include <cmath>

#include "tools/parts/report.h"
#include "vm/base/shape.h"
#include "vm/base/text.h"

namespace weft::tools {
namespace {

using Row = std::vector<std::string>;

// The first `text_columns` are set to the left, and the figures to the right.
std::string table(const std::vector<Row>& rows, size_t text_columns = 1) {
  std::vector<size_t> widths(rows[0].size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string out;
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i)
      out += i < text_columns ? str("  {:<{}}", row[i], widths[i]) : str("  {:>{}}", row[i], widths[i]);
    out += '\n';
  }
  return out;
}

// Three significant figures, and never an exponent.
std::string figure(double value) {
  return value == 0 ? "0"
                    : str("{:.{}f}", value, std::clamp(2 - static_cast<int>(std::floor(std::log10(value))), 0, 4));
}

std::string placement_text(const Placement& placement) {
  std::vector<Row> rows = {
      {"plan", "predicted us", "compute", "launch and wait", "copies", "bytes copied", "opening the GPU"}};
  std::string kernels;
  for (const PlanPrice& plan : placement.plans) {
    rows.push_back({std::string(device_name(plan.device)), figure(plan.total_us()), figure(plan.compute_us),
                    figure(plan.launch_us), figure(plan.transfer_us), std::to_string(plan.transfer_bytes),
                    figure(plan.startup_us)});
    for (const std::string& kernel : plan.device == placement.chosen ? plan.kernels : Row())
      kernels += str("  kernel {}\n", kernel);
  }
  return str("{} ran on {}: {}\n{}{}", placement.region, device_name(placement.chosen), placement.reason, table(rows),
             kernels);
}

std::string profile_text(const std::vector<ProfileRow>& profile) {
  double total_us = 0;
  for (const ProfileRow& row : profile) total_us += row.total_us;
  std::vector<Row> rows = {{"kernel", "source", "device", "rule", "calls", "us a call", "share", "GB/s"}};
  for (const ProfileRow& row : profile) {
    rows.push_back({row.name, row.source, std::string(device_name(row.device)), row.rule, std::to_string(row.calls),
                    figure(row.total_us / static_cast<double>(row.calls)),
                    str("{:.0f}%", 100 * row.total_us / total_us),
                    figure(static_cast<double>(row.bytes) / std::max(row.total_us, 1e-3) / 1e3)});
  }
  return "profile\n" + table(rows, 4);
}

std::string step_name(size_t step) {
  std::string name(Benchmark::kSteps[step]);
  std::ranges::replace(name, '_', ' ');
  return name;
}

std::string benchmark_text(const Benchmark& timed) {
  std::vector<Row> rows = {{"step", "median us", "10th to 90th percentile", "calls"}};
  for (size_t step = 0; step < timed.steps.size(); ++step) {
    const Timing& timing = timed.steps[step];
    rows.push_back(
        {step_name(step), figure(timing.median_us),
         timing.count == 0 ? "nothing to copy" : str("{} to {}", figure(timing.p10_us), figure(timing.p90_us)),
         std::to_string(timing.count)});
  }
  return str("timed on {} (--device {})\n{}  The first call, left out above, took {} us.\n",
             timed.used_gpu ? "cuda" : "cpu", timed.device, table(rows), figure(timed.first_call_us));
}

std::string comparison_text(const std::vector<Benchmark>& comparison) {
  std::vector<Row> rows = {{"median us"}, {"ran on"}, {"first call"}};
  for (size_t step = 0; step < Benchmark::kSteps.size(); ++step) rows.push_back({step_name(step)});
  std::string notes;
  for (const Benchmark& timed : comparison) {
    bool ran = timed.problem.empty();
    rows[0].push_back(timed.device);
    rows[1].emplace_back(!ran ? "-" : timed.used_gpu ? "cuda" : "cpu");
    rows[2].push_back(ran ? figure(timed.first_call_us) : "-");
    for (size_t step = 0; step < timed.steps.size(); ++step)
      rows[3 + step].push_back(ran ? figure(timed.steps[step].median_us) : "-");
    if (!ran) notes += str("  {}: {}\n", timed.device, timed.problem);
  }
  if (notes.empty()) {
    for (size_t step : {1, 3}) {
      double ratio = comparison[1].steps[step].median_us / comparison[0].steps[step].median_us;
      notes += str("  {}: the {} is {} times faster.\n", step_name(step), ratio > 1 ? "CPU" : "GPU",
                   figure(std::max(ratio, 1 / ratio)));
    }
  }
  return "devices compared\n" + table(rows) + notes;
}

}  // namespace

std::string report_text(const Report& report) {
  std::vector<std::string> sections(1);
  for (size_t i = 0; report.show_results && i < report.results.size(); ++i) {
    const Tensor& result = report.results[i];
    sections[0] += str("result {}: {} = {}\n", i, type_text(result.dtype(), result.shape()), elements_text(result));
  }
  for (const auto& [name, value] : report.dumps) {
    sections[0] += str("{}: {} = {}\n", name, type_text(value.dtype(), value.shape()), elements_text(value));
  }
  for (const std::string& check : report.checks) sections[0] += check + "\n";
  if (sections[0].empty()) sections.clear();
  if (report.placements && report.placements->empty())
    sections.emplace_back("No kernel ran, so there was nothing to place.\n");
  for (const Placement& placement : report.placements.value_or(std::vector<Placement>()))
    sections.push_back(placement_text(placement));
  if (report.profile) sections.push_back(profile_text(*report.profile));
  if (report.benchmark) sections.push_back(benchmark_text(*report.benchmark));
  if (!report.comparison.empty()) sections.push_back(comparison_text(report.comparison));
  return join(sections, "\n");
}

}  // namespace weft::tools
