// Reads TVMScript into a graph. None of the file's code is run.
#pragma once

#include <map>

#include "ir/graph.h"

namespace weft::tvmscript {

struct ReadOptions {
  /// Values for free names, top-level constants and symbolic sizes: numbers or dtypes.
  std::map<std::string, std::string> defines;
  /// Which module, if the file holds several.
  std::string module;
  std::function<void(const std::string&)> warn;
  /// Whenever a public function assigns to one of these names, it calls the host's `watch_function` with the value.
  std::vector<std::string> watched;
};

inline std::string watch_function(const std::string& name) { return "weft.watch." + name; }

/// `bytes` are the file's, as saved. Errors have the form "path:line:column: message", with the line and a caret.
ir::Module read_module(const std::string& path, std::string_view bytes, const ReadOptions& options);

}  // namespace weft::tvmscript
