// Every example's docstring gives commands, which must work as they are written but for the sizes.
#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>

#include "tests/support/scripts.h"

namespace weft::testing {
namespace {

// Small enough for the interpreter, and more than any index that --random makes.
constexpr int kMaxSize = 21;

// NAME=VALUE with the value cut down, if the text is NAME, `equals` and a whole number; otherwise empty.
std::string small_definition(const std::string& text, const std::string& equals) {
  size_t at = text.find(equals);
  if (at == std::string::npos || text.find(' ') < at) return {};
  std::string value = text.substr(at + equals.size());
  if (value.empty() || value.find_first_not_of("0123456789") != std::string::npos) return {};
  return str("{}={}", text.substr(0, at), std::min(std::stoi(value), kMaxSize));
}

std::vector<std::string> small_commands(const std::filesystem::path& example) {
  std::vector<std::string> commands;
  std::ifstream file(example);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with("vmrun ")) {
      commands.emplace_back();
      for (const std::string& word : split(line, ' ')) {
        std::string smaller = small_definition(word, "=");
        commands.back() += (smaller.empty() ? word : smaller) + " ";
      }
    } else if (std::string constant = small_definition(line, " = "); !constant.empty()) {
      std::string name = " " + constant.substr(0, constant.find('=') + 1);
      for (std::string& command : commands) {
        if (command.find(name) == std::string::npos) command += str("--define {} ", constant);
      }
    }
  }
  return commands;
}

TEST(Examples, RunWithTheirOwnCommandsAndAgreeWithTheInterpreter) {
  std::string tools = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  TempFolder folder;
  int examples = 0;
  for (const auto& entry : std::filesystem::directory_iterator(WEFT_SOURCE_DIR "/examples")) {
    if (entry.path().extension() != ".py") continue;
    ++examples;
    int checked = 0;
    for (const std::string& command : small_commands(entry.path())) {
      EXPECT_THAT(command, HasSubstr(entry.path().filename().string()));
      std::string line = str("cd '{}' && '{}'/{} >'{}' 2>&1", WEFT_SOURCE_DIR, tools, command, folder.path("log"));
      EXPECT_EQ(std::system(line.c_str()), 0) << command << "\n" << folder.read("log");
      checked += folder.read("log").find("check passed") != std::string::npos ? 1 : 0;
    }
    EXPECT_GT(checked, 0) << entry.path() << " has no command with --check that passes";
  }
  EXPECT_GT(examples, 0);
}

}  // namespace
}  // namespace weft::testing
