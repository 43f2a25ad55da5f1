// The roofline plot: a panel for each device, with a numbered dot for each kernel and a key beneath.
#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "reports/figures.h"
#include "reports/profile_text.h"
#include "reports/report.h"
#include "vm/base/encoding.h"
#include "vm/base/text.h"

namespace weft::reports {
namespace {

constexpr double kWidth = 860;
constexpr double kLeft = 80;
constexpr double kRight = kWidth - 30;
constexpr double kTop = 66;
constexpr double kBottom = 446;
constexpr double kKeyTop = kBottom + 70;
constexpr double kLineHeight = 21;
constexpr double kDotRadius = 9;
// The kernels with the most time. More would hide each other.
constexpr size_t kMostDots = 20;
// Caches get a roof of their own when it is this far from the last one drawn.
constexpr double kRoofSpacing = 1.4;

constexpr const char* kInk = "#1f2933";
constexpr const char* kFaintInk = "#66727f";
constexpr const char* kKernelColour = "#1864ab";
constexpr const char* kFallbackColour = "#c2410c";

bool xml_can_hold(std::string_view character) {
  return !character.empty() && (character[0] & 0xe0) != 0 && character != "\uFFFE" && character != "\uFFFF";
}

std::string escaped(std::string_view text, size_t most_characters = 200) {
  std::string out;
  for (size_t count = 1; !text.empty(); ++count) {
    size_t length = character_bytes(text);
    if (count == most_characters && text.size() > length) return out + "&#8230;";
    if (!xml_can_hold(text.substr(0, length))) {
      out += '?';
    } else if (text[0] == '<' || text[0] == '>' || text[0] == '&') {
      out += str("&#{};", static_cast<int>(text[0]));
    } else {
      out += text.substr(0, length);
    }
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return out;
}

std::string text_at(double x, double y, const std::string& markup, std::string_view attributes = {}) {
  return str("<text x=\"{:.1f}\" y=\"{:.1f}\" {}>{}</text>\n", x, y, attributes, markup);
}

std::string line_between(double x1, double y1, double x2, double y2, std::string_view attributes) {
  return str("<line x1=\"{:.1f}\" y1=\"{:.1f}\" x2=\"{:.1f}\" y2=\"{:.1f}\" {}/>\n", x1, y1, x2, y2, attributes);
}

std::string dot_at(double x, double y, size_t number, const RatedRow& row) {
  return str("<circle cx=\"{:.1f}\" cy=\"{:.1f}\" r=\"{}\" fill=\"{}\" stroke=\"white\"><title>{}</title></circle>\n",
             x, y, kDotRadius, row.fallback_reason.empty() ? kKernelColour : kFallbackColour, escaped(row.name)) +
         text_at(x, y + 4, std::to_string(number), R"(text-anchor="middle" font-size="11" fill="white")");
}

// Whole decades, from one end of the plot to the other.
struct LogAxis {
  int first_decade = 0;
  int last_decade = 0;
  double start = 0;
  double end = 0;

  LogAxis(double lowest, double highest, double start_at, double end_at)
      : first_decade(static_cast<int>(std::floor(std::log10(lowest / 1.5)))),
        last_decade(static_cast<int>(std::ceil(std::log10(highest * 1.5)))),
        start(start_at),
        end(end_at) {}

  double lowest() const { return std::pow(10.0, first_decade); }
  double per_decade() const { return (end - start) / (last_decade - first_decade); }
  double at(double value) const { return start + (std::log10(value) - first_decade) * per_decade(); }
  static std::string label(int decade) { return str("{:.{}f}", std::pow(10.0, decade), std::max(-decade, 0)); }
};

double intensity(const RatedRow& row) { return static_cast<double>(row.flops) / static_cast<double>(row.bytes); }
bool has_dot(const RatedRow& row) { return row.flops > 0 && row.bytes > 0 && row.total_us > 0; }

class Panel {
 public:
  Panel(const Roofline& roofline, std::vector<RatedRow> rows)
      : roofline_(roofline), rows_(std::move(rows)), left_out_(std::max(rows_.size(), kMostDots) - kMostDots) {
    std::ranges::stable_sort(rows_, std::greater(), &RatedRow::total_us);
    rows_.resize(rows_.size() - left_out_);
    double ridge = peak() / roofline.bandwidths.back().gb_per_s;
    double least_intensity = std::min(ridge, peak() / roofline.bandwidths.front().gb_per_s) / 10;
    double most_intensity = ridge * 3;
    double slowest = peak() / 30;
    double fastest = peak();
    for (const RatedRow& row : rows_) {
      if (!has_dot(row)) continue;
      least_intensity = std::min(least_intensity, intensity(row));
      most_intensity = std::max(most_intensity, intensity(row));
      slowest = std::min(slowest, row.gflop_per_s());
      fastest = std::max(fastest, row.gflop_per_s());
    }
    x_ = {least_intensity, most_intensity, kLeft, kRight};
    y_ = {slowest, fastest, kBottom, kTop};
  }

  double height() const { return kKeyTop + kLineHeight * static_cast<double>(rows_.size() + 2); }

  std::string draw(const std::string& function) const {
    return text_at(kLeft, 30, escaped(str("{} on {}", function, roofline_.name), 80),
                   R"(font-size="17" font-weight="bold")") +
           text_at(kLeft, 50,
                   "Roofs are measured. A dotted line leads from each kernel up to the roof for the size of its data.",
                   str(R"(fill="{}")", kFaintInk)) +
           axes() + roofs() + dots() + key();
  }

 private:
  double peak() const { return std::max(roofline_.float32_gflop_per_s, roofline_.tensor_core_gflop_per_s); }

  std::string axes() const {
    constexpr const char* kGrid = R"(stroke="#e4e7eb")";
    std::string out;
    for (int decade = x_.first_decade; decade <= x_.last_decade; ++decade) {
      double x = x_.at(std::pow(10.0, decade));
      out += line_between(x, kTop, x, kBottom, kGrid);
      out += text_at(x, kBottom + 18, LogAxis::label(decade), R"(text-anchor="middle")");
    }
    for (int decade = y_.first_decade; decade <= y_.last_decade; ++decade) {
      double y = y_.at(std::pow(10.0, decade));
      out += line_between(kLeft, y, kRight, y, kGrid);
      out += text_at(kLeft - 8, y + 4, LogAxis::label(decade), R"(text-anchor="end")");
    }
    return out + text_at((kLeft + kRight) / 2, kBottom + 40, "FLOPs for each byte", R"(text-anchor="middle")") +
           text_at(-(kTop + kBottom) / 2, 20, "GFLOP/s", R"svg(text-anchor="middle" transform="rotate(-90)")svg");
  }

  // The label lies along the slope, ending short of the ridge.
  std::string slope(double gb_per_s, const std::string& label, std::string_view stroke, const char* ink) const {
    double first = std::max(x_.lowest(), y_.lowest() / gb_per_s);
    double x = x_.at(peak() / gb_per_s);
    double y = y_.at(peak());
    double degrees = std::atan2(y_.per_decade(), x_.per_decade()) * 180 / std::numbers::pi;
    return line_between(x_.at(first), y_.at(first * gb_per_s), x, y, stroke) +
           text_at(
               -36, -5, label,
               str(R"svg(text-anchor="end" font-size="11" fill="{}" transform="translate({:.1f} {:.1f}) rotate({:.1f})")svg",
                   ink, x, y, degrees));
  }

  std::string ceiling(double gflop_per_s, std::string_view type, double label_offset, std::string_view stroke) const {
    double y = y_.at(gflop_per_s);
    return line_between(std::max(kLeft, x_.at(gflop_per_s / roofline_.bandwidths.front().gb_per_s)), y, kRight, y,
                        stroke) +
           text_at(kRight - 4, y + label_offset, str("{}: {} GFLOP/s", type, figure(gflop_per_s)),
                   R"(text-anchor="end")");
  }

  std::string roofs() const {
    std::string strong = str(R"(stroke="{}" stroke-width="2" stroke-linecap="round")", kInk);
    std::string faint = str(R"(stroke="{}" stroke-dasharray="6 4")", kFaintInk);
    double drawn = roofline_.bandwidths.back().gb_per_s;
    std::string out = slope(drawn, str("memory: {} GB/s", figure(drawn)), strong, kInk);
    for (size_t i = roofline_.bandwidths.size(); i-- > 0;) {
      const Roofline::Bandwidth& roof = roofline_.bandwidths[i];
      if (roof.gb_per_s < kRoofSpacing * drawn) continue;
      drawn = roof.gb_per_s;
      out += slope(drawn, str("{} in cache: {} GB/s", prefixed(static_cast<double>(roof.bytes), "B"), figure(drawn)),
                   faint, kFaintInk);
    }
    if (std::ranges::any_of(rows_, &RatedRow::is_float64))
      out += ceiling(std::max(roofline_.float64_gflop_per_s, y_.lowest()), "float64", 15, faint);
    if (auto row = std::ranges::find_if(rows_, &RatedRow::uses_tf32); row != rows_.end())
      out += ceiling(roofline_.gflop_per_s(*row), "TF32", 15, faint);
    if (roofline_.tensor_core_gflop_per_s > 0)
      out += ceiling(roofline_.tensor_core_gflop_per_s, "tensor cores", -7, strong);
    return out + ceiling(roofline_.float32_gflop_per_s, "float32", -7, strong);
  }

  std::string dots() const {
    std::string stems;
    std::string marks;
    std::vector<std::pair<double, double>> taken;
    for (size_t i = 0; i < rows_.size(); ++i) {
      const RatedRow& row = rows_[i];
      if (!has_dot(row)) continue;
      double true_x = x_.at(intensity(row));
      double y = y_.at(row.gflop_per_s());
      double roof = std::min(intensity(row) * roofline_.gb_per_s(row.bytes / row.calls), roofline_.gflop_per_s(row));
      stems +=
          line_between(true_x, y, true_x, std::min(y, y_.at(roof)), R"(stroke="#66727f" stroke-dasharray="1.5 3")");
      stems += line_between(true_x - 4, y_.at(roof), true_x + 4, y_.at(roof), R"(stroke="#66727f")");
      // A dot that would hide another steps aside, on a lead.
      double x = true_x;
      auto is_under = [&](std::pair<double, double> dot) {
        return std::hypot(dot.first - x, dot.second - y) < 2 * kDotRadius;
      };
      while (std::ranges::any_of(taken, is_under)) x += true_x < kWidth / 2 ? 2 : -2;
      if (x != true_x) stems += line_between(true_x, y, x, y, R"(stroke="#66727f")");
      taken.emplace_back(x, y);
      marks += dot_at(x, y, i + 1, row);
    }
    return stems + marks;
  }

  std::string key() const {
    auto cells = [](double y, const std::array<std::string, 7>& texts, const char* ink) {
      constexpr std::array<double, 7> kColumns = {kLeft, 290, 530, 600, 670, 740, 752};
      std::string out;
      for (size_t i = 0; i < texts.size(); ++i) {
        out += text_at(kColumns[i], y, escaped(texts[i], 26),
                       str(R"(text-anchor="{}" fill="{}")", i >= 2 && i <= 5 ? "end" : "start", ink));
      }
      return out;
    };
    std::string out = cells(kKeyTop, {"kernel", "source", "share", "GB/s", "GFLOP/s", "roofline", "bound"}, kFaintInk);
    double y = kKeyTop + kLineHeight;
    for (size_t i = 0; i < rows_.size(); ++i, y += kLineHeight) {
      const RatedRow& row = rows_[i];
      if (has_dot(row)) out += dot_at(kLeft - 18, y - 4, i + 1, row);
      out += cells(y,
                   {row.name, source_lines_text(row), str("{:.0f}%", row.share_percent), figure(row.gb_per_s()),
                    row.flops > 0 ? figure(row.gflop_per_s()) : "-", roofline_percent_text(row), row.bound},
                   row.fallback_reason.empty() ? kInk : kFallbackColour);
    }
    std::vector<std::string> notes;
    if (!std::ranges::all_of(rows_, has_dot)) notes.emplace_back("Rows with no arithmetic have no dot.");
    if (std::ranges::any_of(rows_, [](const RatedRow& row) { return !row.fallback_reason.empty(); }))
      notes.emplace_back("Those in orange fell to the last rule.");
    if (left_out_ > 0) notes.push_back(str("Left out: {}.", counted(left_out_, "shorter row")));
    return out + text_at(kLeft, y, join(notes, " "), str(R"(fill="{}")", kFaintInk));
  }

  const Roofline& roofline_;
  std::vector<RatedRow> rows_;
  size_t left_out_;
  LogAxis x_{1, 1, 0, 1};
  LogAxis y_{1, 1, 0, 1};
};

}  // namespace

std::string roofline_svg(const std::string& function, const ProfileSummary& profile) {
  std::string body;
  double height = 0;
  for (const Roofline& roofline : profile.rooflines) {
    std::vector<RatedRow> rows;
    std::ranges::copy_if(profile.rows, std::back_inserter(rows),
                         [&](const RatedRow& row) { return row.device == roofline.device; });
    Panel panel(roofline, std::move(rows));
    body += str("<g transform=\"translate(0 {})\">\n{}</g>\n", height, panel.draw(function));
    height += panel.height();
  }
  if (body.empty()) {
    body = text_at(kLeft, 30, escaped(function) + " ran no kernel.");
    height = 50;
  }
  return str(
      "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{0}\" height=\"{1}\" viewBox=\"0 0 {0} {1}\" "
      "font-family=\"sans-serif\" font-size=\"13\" fill=\"{2}\">\n"
      "<rect width=\"{0}\" height=\"{1}\" fill=\"white\"/>\n{3}</svg>\n",
      kWidth, height, kInk, body);
}

}  // namespace weft::reports
