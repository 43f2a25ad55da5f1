// What `--target` asks for.
#pragma once

#include <string>
#include <vector>

namespace weft::compiler {

struct TargetList {
  /// The x86-64 level, or 0 for no CPU code.
  int cpu_level = 0;
  /// In rising order; none for no CUDA code.
  std::vector<int> sms;
};

/// See CompileOptions::targets.
TargetList parse_targets(std::vector<std::string> names);

}  // namespace weft::compiler
