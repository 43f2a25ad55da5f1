#include "reports/profile_summary.h"

#include <algorithm>
#include <deque>

#include "reports/benchmark.h"
#include "vm/base/text.h"

namespace weft::reports {
namespace {

// Enough for a steady median. The latest are kept, since they are the warmest.
constexpr size_t kMostCallsKept = 255;
// Below this share of its roof, a kernel is not held back by that roof, but by waiting.
constexpr double kFarFromRoof = 0.2;
// A roof this much above main memory's is a cache's.
constexpr double kCacheAdvantage = 1.25;

double median(std::vector<double> values) {
  auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

// The work of a function that updates its inputs may differ from call to call.
bool same_work(const Profile& a, const Profile& b) {
  return std::ranges::equal(a.rows, b.rows, [](const ProfileRow& x, const ProfileRow& y) {
    return x.name == y.name && x.calls == y.calls && x.bytes == y.bytes;
  });
}

void add_step(RatedRow& job, const RatedRow& step) {
  job.calls = job.job_runs += step.job_runs;
  job.total_us += step.total_us;
  job.predicted_us += step.predicted_us;
  job.share_percent += step.share_percent;
  for (auto count : {&ProfileRow::bytes, &ProfileRow::flops, &ProfileRow::operations, &ProfileRow::serial_operations})
    job.*count += std::min(step.*count, INT64_MAX - job.*count);
  job.is_float64 |= step.is_float64;
  job.uses_tensor_cores |= step.uses_tensor_cores;
  job.uses_tf32 |= step.uses_tf32;
  job.is_estimate |= step.is_estimate;
  job.steps.push_back(step);
}

void rate_job(const Roofline& roofline, RatedRow& row) {
  double bandwidth = roofline.gb_per_s(row.bytes / std::max<int64_t>(row.calls, 1));
  const char* medium = bandwidth > kCacheAdvantage * roofline.bandwidths.back().gb_per_s ? "cache" : "memory";
  if (row.activity == Activity::CopyToGpu || row.activity == Activity::CopyToHost) {
    bandwidth = row.activity == Activity::CopyToGpu ? roofline.to_gpu_gb_per_s : roofline.to_host_gb_per_s;
    medium = "link";
  }
  double moving_us = static_cast<double>(row.bytes) / bandwidth / 1e3;
  double computing_us = static_cast<double>(row.flops) / roofline.gflop_per_s(row) / 1e3;
  int64_t launches = row.steps.empty() ? row.calls : 0;
  for (const RatedRow& step : row.steps) launches += step.calls;
  double launching_us = static_cast<double>(launches) * roofline.launch_us;
  row.floor_us = std::max({moving_us, computing_us, launching_us});
  row.bound = row.floor_us == launching_us ? "launch" : row.floor_us == computing_us ? "arithmetic" : medium;
  bool is_one_chain = row.serial_operations > row.operations / 2;
  if (row.floor_us < kFarFromRoof * row.total_us && (is_one_chain || row.floor_us == launching_us))
    row.bound = "latency";
}

// The profiler launches each kernel by itself, where a call left alone launches a whole graph at once.
double share_of_launches_spared(const GraphCounts& counts) {
  return static_cast<double>(counts.replayed_launches - counts.graph_launches) /
         static_cast<double>(std::max<int64_t>(counts.replayed_launches + counts.direct_launches, 1));
}

}  // namespace

const Roofline& ProfileSummary::roofline_of(DeviceKind device) const {
  auto found = std::ranges::find(rooflines, device, &Roofline::device);
  invariant(found != rooflines.end(), "a profile's device was not measured");
  return *found;
}

std::vector<RatedRow> gather_jobs(const std::vector<ProfileRow>& rows) {
  double busy_us = 0;
  for (const ProfileRow& row : rows) busy_us += row.total_us;
  std::vector<RatedRow> jobs;
  std::map<int, size_t> positions;
  for (const ProfileRow& row : rows) {
    auto [position, added] = positions.try_emplace(row.job, jobs.size());
    if (added) {
      jobs.push_back({{row.activity, row.name, row.device, row.source, row.lines, row.nodes, row.rule,
                       row.fallback_reason, row.job}});
    }
    add_step(jobs[position->second], {row, {}, busy_us > 0 ? 100 * row.total_us / busy_us : 0});
  }
  for (RatedRow& job : jobs) {
    if (job.steps.size() == 1 && job.steps[0].calls == job.calls) job.steps.clear();
    std::ranges::sort(job.steps, {}, &ProfileRow::step);
    for (RatedRow& step : job.steps) {
      step.name = str("step {}", step.step + 1);
      step.bytes = step.flops = 0;
    }
  }
  return jobs;
}

ProfileSummary run_profile(const Executable& executable, const std::string& function, const VMOptions& options,
                           const std::vector<Tensor>& inputs, bool resident, const TimerOptions& timer) {
  VM vm(executable, options);
  Function callee = vm.function(function);
  std::vector<Tensor> placed = moved_to(inputs, resident ? Device::cuda(options.gpu_index) : Device::cpu());
  std::vector<Tensor> results(callee.signature().results.size());
  auto call = [&] { callee.call(placed, results, resident ? ResultsOn::Gpu : ResultsOn::Host); };
  // The first call may open the GPU, whose caches the timer has to know of.
  call();

  ProfileSummary summary;
  summary.call_us = time_calls(call, timer).median_us;
  summary.graphs = count_graphs(vm, call);
  std::deque<Profile> profiles;
  auto profile_call = [&] {
    if (!profiles.empty()) profiles.back().events = std::vector<ProfileEvent>();
    if (profiles.size() == kMostCallsKept) profiles.pop_front();
    profiles.push_back(vm.profile(call));
  };
  int64_t timed = time_calls(profile_call, timer).count;
  profiles.erase(profiles.begin(), profiles.end() - std::min(timed, std::ssize(profiles)));
  summary.sample = profiles.back();
  std::erase_if(profiles, [&](const Profile& profile) { return !same_work(profile, summary.sample); });

  auto median_of = [&](const auto& time_in) {
    std::vector<double> times;
    for (const Profile& profile : profiles) times.push_back(time_in(profile));
    return median(std::move(times));
  };
  std::vector<ProfileRow> rows = summary.sample.rows;
  for (size_t i = 0; i < rows.size(); ++i) {
    rows[i].total_us = median_of([&](const Profile& profile) { return profile.rows[i].total_us; });
    summary.busy_us += rows[i].total_us;
  }
  double spared = share_of_launches_spared(summary.graphs);
  double host_us = median_of([&](const Profile& profile) { return profile.host_us - spared * profile.launch_us; });
  // In the shortest calls, reading the clock takes longer than what it times.
  summary.host_us = std::min(host_us, summary.call_us);
  summary.rows = gather_jobs(rows);
  return summary;
}

void rate_against(std::vector<Roofline> rooflines, ProfileSummary& summary) {
  summary.rooflines = std::move(rooflines);
  for (RatedRow& job : summary.rows) rate_job(summary.roofline_of(job.device), job);
}

std::string source_lines_text(const ProfileRow& row) {
  constexpr size_t kMostNodesListed = 2;
  if (row.nodes.size() > kMostNodesListed)
    return str("{} to {} ({} nodes)", quote(row.nodes.front()), quote(row.nodes.back()), row.nodes.size());
  if (!row.nodes.empty()) return join_each(row.nodes, quote);
  if (row.lines.empty()) return row.source;
  // The source ends in ":line:column".
  std::string text = row.source.substr(0, row.source.rfind(':', row.source.rfind(':') - 1));
  for (size_t first = 0, last = 0; first < row.lines.size(); first = ++last) {
    while (last + 1 < row.lines.size() && row.lines[last + 1] - 1 == row.lines[last]) ++last;
    text += str("{}{}", first == 0 ? ':' : ',', row.lines[first]);
    if (last > first) text += str("-{}", row.lines[last]);
  }
  return text;
}

}  // namespace weft::reports
