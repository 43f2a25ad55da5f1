// Pieces of C++ source. Whatever comes from a user's file stays text in them.
#pragma once

#include "ir/expr.h"

namespace weft::compiler {

/// The type of an element in memory. Halves are their bits.
std::string_view c_type(DType dtype);
std::string c_string(std::string_view text);
/// One line, with its end.
std::string c_comment(std::string_view text);
/// An expression that the VM could compute, with `variables` as given. Divisions, `least` and `most` are calls.
std::string c_scalar(const ir::Expr& expr, const ir::ExprMap<std::string>& variables);
/// `head(items)`, with lines broken between the items where it would be too long.
std::string c_call(std::string_view head, const std::vector<std::string>& items);

}  // namespace weft::compiler
