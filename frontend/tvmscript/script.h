// Finds the TVMScript in a Python file. The host code around it is never run: only its imports, and the simple
// assignments that the module refers to, are read.
#pragma once

#include <map>

#include "frontend/tvmscript/syntax.h"

namespace weft::tvmscript {

struct Script {
  /// The module's class. A file of loose functions gets one made up around them.
  Statement module;
  /// Names that imports bind, with what they stand for: "T", "R", "R.nn", "np" and so on.
  std::map<std::string, std::string> imports;
  /// What the host code last assigned to each name, in the scopes around the module. Absent if that cannot be told.
  std::map<std::string, Syntax> constants;
  /// The functions outside the class that it can see: macros, and helpers in plain Python.
  std::vector<Statement> outer_functions;

  /// The usual spelling of a dotted name that starts with an import, such as "T.exp"; otherwise empty.
  std::string resolve(const std::string& dotted) const;
  /// The decorator of TVM's on a function, or empty.
  std::string decoration_of(const Statement& definition) const;
  /// What a function is decorated as: "T.prim_func", "R.function", "T.macro", or empty. A T.prim_func from scalars to
  /// a scalar counts as an R.function.
  std::string role_of(const Statement& definition) const;
};

/// One name for what TVM offers under several: "R.add" for "tvm.relax.op.add".
std::string usual_spelling(std::string path);

/// `module_name` chooses among several; it may be empty if there is only one.
Script find_script(std::string_view text, const std::string& module_name);

}  // namespace weft::tvmscript
