// Evaluates an extent as a signature spells it, such as "n * 2 + 1".
#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace weft::tools {

int64_t evaluate_size(std::string_view formula, const std::function<int64_t(const std::string& name)>& value_of);

/// Whether the formula is one symbol and nothing more.
bool is_symbol(std::string_view formula);

}  // namespace weft::tools
