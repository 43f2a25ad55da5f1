// docs/operators.md is made from the operators' definitions.
#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>

#include "kernels/ops/operator.h"
#include "vm/base/file.h"

namespace weft::testing {
namespace {

constexpr std::string_view kIntroduction = R"(# Operators

These are the Relax operators that Weft compiles, for both the CPU and the GPU. Write each with `R.` before its name, and
give its arguments by position or by keyword.

This page is generated from the definitions in `kernels/ops/`. To refresh it, run
`WEFT_UPDATE_DOCS=1 build/bin/weft_tests --gtest_filter='OperatorTable.*'`.
)";

std::string render_page() {
  std::map<std::string, std::string> rows_by_family;
  for (const auto& [name, definition] : ops::operators())
    rows_by_family[definition.family] += str("| `{}` | `{}` |\n", name, definition.signature);
  std::string page(kIntroduction);
  for (const auto& [family, rows] : rows_by_family)
    page += str("\n## {}\n\n| Operator | Parameters |\n|---|---|\n{}", family, rows);
  return page;
}

TEST(OperatorTable, MatchesTheDefinitions) {
  if (!std::filesystem::exists(WEFT_SOURCE_DIR "/kernels/ops")) GTEST_SKIP() << "the source tree is not here";
  const std::string path = WEFT_SOURCE_DIR "/docs/operators.md";
  const char* update = std::getenv("WEFT_UPDATE_DOCS");
  if (update != nullptr && std::string_view(update) == "1") StagedFile(path, {render_page()}).commit();
  InputFile page(path);
  EXPECT_EQ(page.read_text(page.size()), render_page()) << "run this test with WEFT_UPDATE_DOCS=1 to refresh the page";
}

}  // namespace
}  // namespace weft::testing
