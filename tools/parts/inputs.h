// Gathers a function's inputs from the command line.
#pragma once

#include <map>

#include "weft/executable.h"

namespace weft::tools {

struct InputOptions {
  /// FILE, NAME=FILE or NAME=NUMBER.
  std::vector<std::string> words;
  /// Make seeded values for the inputs not given.
  bool random = false;
  /// Convert an input of another dtype.
  bool cast = false;
};

/// On the host. `defines` give symbolic sizes to the inputs that are made up.
std::vector<Tensor> gather_inputs(const Signature& signature, const InputOptions& options,
                                  const std::map<std::string, std::string>& defines);

}  // namespace weft::tools
