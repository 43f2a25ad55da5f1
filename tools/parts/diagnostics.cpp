#include "tools/parts/diagnostics.h"

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "vm/base/compare.h"
#include "vm/base/shape.h"
#include "vm/base/text.h"

namespace weft::tools {
namespace {

// Empty if there is none.
std::string first_nan(const Tensor& tensor) {
  for (int64_t i = 0, count = is_float(tensor.dtype()) ? tensor.size() : 0; i < count; ++i) {
    if (std::isnan(read_element(tensor.dtype(), tensor.data(), i).as_float())) return index_text(tensor.shape(), i);
  }
  return {};
}

}  // namespace

void stop_on_nan(const Program& program, const std::string& function, const std::vector<Tensor>& inputs,
                 const VMOptions& options) {
  program.observe(function, inputs, options, {}, [&](const Observation& seen) {
    std::string place = first_nan(seen.value);
    if (place.empty()) return;
    auto given = std::ranges::find_if(inputs, [](const Tensor& input) { return !first_nan(input).empty(); });
    fail("{}\nIt is the first to give a NaN, in {}{}.{}", seen.origin, seen.name, place,
         given == inputs.end() ? ""
                               : str(" Input {} holds one already, at {}.", given - inputs.begin(), first_nan(*given)));
  });
}

std::vector<NamedTensor> dump_values(const Program& program, const std::string& function,
                                     const std::vector<Tensor>& inputs, const VMOptions& options,
                                     const std::vector<std::string>& names) {
  std::map<std::string, std::vector<Observation>> latest;
  program.observe(function, inputs, options, names, [&](const Observation& seen) {
    std::vector<Observation>& items = latest[seen.name];
    if (seen.item == 0) items.clear();
    items.push_back(seen);
  });
  std::vector<NamedTensor> values;
  for (const std::string& name : names) {
    const std::vector<Observation>& items = latest[name];
    if (items.empty()) fail("--dump {0}: {1} never assigned to a name {0} in this run", name, function);
    for (size_t i = 0; i < items.size(); ++i)
      values.push_back({items.size() == 1 ? name : str("{}.{}", name, i), items[i].value});
  }
  return values;
}

void expect_results(const std::vector<Tensor>& results, const std::vector<std::string>& paths,
                    const Tolerance& tolerance) {
  std::vector<NamedTensor> expected;
  for (const std::string& path : paths) {
    std::vector<std::string> files = {path};
    if (std::error_code ignored; std::filesystem::is_directory(path, ignored)) {
      files.clear();
      while (files.size() < results.size()) files.push_back(str("{}/{}.npy", path, files.size()));
      if (std::optional<std::string> extra = find_result(path, results.size()))
        fail("{}: this result is expected, but the function has only {}", *extra, counted(results.size(), "result"));
    }
    for (const std::string& file : files) {
      for (const NamedTensor& found : read_tensors(file))
        expected.push_back({found.name.empty() ? file : file + ": " + found.name, found.tensor});
    }
  }
  if (expected.size() != results.size())
    fail("--expect: expected {}, one for each result, found {}", counted(results.size(), "tensor"), expected.size());
  for (size_t i = 0; i < results.size(); ++i) {
    std::string difference = describe_difference(results[i], expected[i].tensor, tolerance);
    if (!difference.empty()) fail("{}: result {} is not as expected: {}", expected[i].name, i, difference);
  }
}

}  // namespace weft::tools
