// Made-up profiles under a made-up roofline: their percentages, and the table, trace and plot that show them.
#include <nlohmann/json.hpp>

#include "reports/figures.h"
#include "reports/report.h"
#include "tests/support/scripts.h"

namespace weft::testing {
namespace {

using Json = nlohmann::json;
using reports::ProfileSummary;
using reports::RatedRow;

constexpr int64_t kMillion = 1000000;

ProfileRow kernel(double total_us, int64_t bytes, int64_t flops, int job = 0, int step = 0) {
  return {.name = "k",
          .device = DeviceKind::Cuda,
          .source = "m.py:7:3",
          .lines = {3, 4, 5, 7},
          .rule = "a rule",
          .job = job,
          .step = step,
          .calls = 1,
          .total_us = total_us,
          .job_runs = step == 0 ? 1 : 0,
          .bytes = bytes,
          .flops = flops,
          .operations = 1000,
          .serial_operations = 1};
}

ProfileSummary summary_of(const std::vector<ProfileRow>& rows) {
  ProfileSummary summary{.sample = {.rows = rows}, .rows = reports::gather_jobs(rows)};
  reports::rate_against({{.device = DeviceKind::Cuda,
                          .name = "a GPU",
                          .launch_us = 2,
                          .float32_gflop_per_s = 4000,
                          .float64_gflop_per_s = 1000,
                          .tensor_core_gflop_per_s = 40000,
                          .bandwidths = {{kMillion, 1000}, {100 * kMillion, 100}},
                          .to_gpu_gb_per_s = 10}},
                        summary);
  return summary;
}

std::string standing(const ProfileRow& row) {
  RatedRow rated = summary_of({row}).rows.at(0);
  return str("{:.0f} {}", rated.roofline_percent(), rated.bound);
}

TEST(ProfileReport, EachRowStandsUnderItsLowestRoof) {
  EXPECT_EQ(standing(kernel(4000, 200 * kMillion, kMillion)), "50 memory");
  EXPECT_EQ(standing(kernel(40, 10 * kMillion, kMillion)), "25 cache");
  EXPECT_EQ(standing(kernel(125, kMillion, 400 * kMillion)), "80 arithmetic");
  EXPECT_EQ(standing(kernel(4, 100, 100)), "50 launch");
  EXPECT_EQ(standing(kernel(200, 100, 100)), "1 latency");
  EXPECT_EQ(standing(kernel(1000, 200 * kMillion, 0)), "100 memory");

  ProfileRow row = kernel(800, kMillion, 400 * kMillion);
  row.is_float64 = true;
  EXPECT_EQ(standing(row), "50 arithmetic");
  row = kernel(40, kMillion, 400 * kMillion);
  row.uses_tensor_cores = true;
  EXPECT_EQ(standing(row), "25 arithmetic");
  row = kernel(1000, 10 * kMillion, kMillion);
  row.serial_operations = row.operations;
  EXPECT_EQ(standing(row), "1 latency");
  row = kernel(500, kMillion, 0);
  row.activity = Activity::CopyToGpu;
  EXPECT_EQ(standing(row), "20 link");
}

TEST(ProfileReport, AJobIsJudgedWithAllItsSteps) {
  ProfileSummary summary =
      summary_of({kernel(100, kMillion, 400 * kMillion), kernel(25, 0, 0, 0, 1), kernel(375, 8, 0, 1)});
  ASSERT_EQ(summary.rows.size(), 2);
  const RatedRow& job = summary.rows[0];
  EXPECT_EQ(job.calls, 1);
  EXPECT_DOUBLE_EQ(job.share_percent, 25);
  EXPECT_DOUBLE_EQ(job.roofline_percent(), 80);
  EXPECT_DOUBLE_EQ(job.gflop_per_s(), 3200);
  EXPECT_EQ(job.bound, "arithmetic");
  ASSERT_EQ(job.steps.size(), 2);
  EXPECT_EQ(job.steps[1].name, "step 2");
  EXPECT_DOUBLE_EQ(job.steps[1].share_percent, 5);
  EXPECT_TRUE(summary.rows[1].steps.empty());
}

TEST(ProfileReport, TheTableFlagsFallbacksAndEstimates) {
  ProfileRow row = kernel(125, kMillion, 400 * kMillion);
  row.fallback_reason = "no rule fits";
  row.is_estimate = true;
  reports::Report report{.profile = summary_of({row})};
  std::string text = reports::report_text(report);
  EXPECT_THAT(text,
              ::testing::ContainsRegex(
                  "k ! +cuda +1 +125 +100% +~1.00 MB +~400 M +~8.00 +~3200 +~80% +arithmetic +m.py:3-5,7 +a rule\n"));
  EXPECT_THAT(text,
              AllOf(HasSubstr("! k (m.py:3-5,7) fell to the last rule: no rule fits"), HasSubstr("~ marks an estimate"),
                    HasSubstr("4000 GFLOP/s in float32"), HasSubstr("100 GB/s in memory, 1000 within 1.00 MB")));
  EXPECT_EQ(Json::parse(reports::report_json(report))["profile"][0]["fallback_reason"], "no rule fits");
}

TEST(ProfileReport, FiguresTakePrefixes) {
  EXPECT_EQ(reports::prefixed(999, "B"), "999 B");
  EXPECT_EQ(reports::prefixed(12345, "B"), "12.3 kB");
  EXPECT_EQ(reports::prefixed(2147483648), "2.15 G");
}

TEST(ProfileReport, TheTracePutsLaunchesOnTheHostAndKernelsOnTheGpu) {
  ProfileSummary summary = summary_of({kernel(10, 8, 4)});
  summary.sample.rows[0].name = "\"\n\xff";
  summary.sample.events = {{.row = 0, .start_us = 5, .duration_us = 10, .launch_us = 3}};
  summary.sample.host_us = 6;
  Json trace = Json::parse(reports::trace_json("main", summary));
  Strings slices;
  for (const Json& event : trace["traceEvents"]) {
    if (event["ph"] == "X")
      slices.push_back(Json::array({event["cat"], event["tid"], event["ts"], event["dur"]}).dump());
  }
  EXPECT_THAT(slices, ElementsAre(R"(["call",1,0.0,16.0])", R"(["launch",1,2.0,3.0])", R"(["kernel",2,5.0,10.0])"));
}

double attribute_after(const std::string& svg, const std::string& mark, const std::string& name) {
  return std::stod(svg.substr(svg.find(name + "=\"", svg.rfind('<', svg.find(mark))) + name.size() + 2));
}

TEST(ProfileReport, ThePlotPutsAKernelAtItsIntensityAndRate) {
  // 100 FLOPs for each byte, at 1000 GFLOP/s. The axes run from 0.1 to 1000, and from 10 to 10000.
  std::string svg = reports::roofline_svg("main", summary_of({kernel(100, kMillion, 100 * kMillion)}));
  EXPECT_EQ(attribute_after(svg, "<circle", "cx"), attribute_after(svg, R"("middle">100<)", "x"));
  EXPECT_NEAR(attribute_after(svg, "<circle", "cy"), attribute_after(svg, R"("end">1000<)", "y"), 5);
  EXPECT_THAT(svg, AllOf(HasSubstr("memory: 100 GB/s"), HasSubstr("1.00 MB in cache: 1000 GB/s"),
                         HasSubstr("float32: 4000 GFLOP/s")));
}

TEST(ProfileReport, NamesStayTextInThePlot) {
  ProfileRow row = kernel(100, kMillion, kMillion);
  row.name = "<b>&\x01\xff\xed\xa0\x80\xc3\xa9";
  std::string svg = reports::roofline_svg("</svg>", summary_of({row, kernel(0, 0, 0, 1)}));
  EXPECT_THAT(svg, AllOf(HasSubstr("&#60;b&#62;&#38;?????\xc3\xa9"), Not(HasSubstr("nan")), Not(HasSubstr("inf"))));
  EXPECT_EQ(count_of(svg, "</svg>"), 1);
  EXPECT_THAT(reports::roofline_svg("main", {}), HasSubstr("main ran no kernel"));
}

}  // namespace
}  // namespace weft::testing
