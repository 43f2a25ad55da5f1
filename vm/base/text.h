// Formatting, and the two ways to fail. Only fmt's light header is seen from here.
#pragma once

#include <fmt/core.h>

#include <optional>
#include <source_location>
#include <string>
#include <string_view>
#include <vector>

#include "weft/error.h"

namespace weft {

std::string format_arguments(fmt::string_view pattern, fmt::format_args arguments);

template <class... Args>
std::string str(fmt::format_string<Args...> pattern, Args&&... args) {
  return format_arguments(pattern, fmt::make_format_args(args...));
}

/// Reports bad input or a failed run.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> pattern, Args&&... args) {
  throw Error(format_arguments(pattern, fmt::make_format_args(args...)));
}

[[noreturn]] void broken_invariant(std::string_view what, std::source_location where = std::source_location::current());

inline void invariant(bool holds, std::string_view what, std::source_location where = std::source_location::current()) {
  if (!holds) broken_invariant(what, where);
}

std::string join(const std::vector<std::string>& parts, std::string_view separator = ", ");

template <class Range, class Describe>
std::string join_each(const Range& items, const Describe& describe, std::string_view separator = ", ") {
  std::vector<std::string> parts;
  parts.reserve(std::size(items));
  for (const auto& item : items) parts.emplace_back(describe(item));
  return join(parts, separator);
}

/// Pieces between separators, trimmed of spaces; none for an empty text.
std::vector<std::string> split(std::string_view text, char separator);

/// These know ASCII alone. Those of <cctype> and <cstdlib> follow the locale that the host program has set.
constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }
constexpr bool is_letter(char c) { return (c | 0x20) >= 'a' && (c | 0x20) <= 'z'; }
constexpr char lower_case(char c) { return is_letter(c) ? static_cast<char>(c | 0x20) : c; }
constexpr char upper_case(char c) { return is_letter(c) ? static_cast<char>(c & ~0x20) : c; }
/// All of `text` as `strtod` reads it in the C locale.
std::optional<double> parse_float(const std::string& text);

/// "1 input", "2 inputs".
std::string counted(size_t count, std::string_view noun);

/// A check's message with {0} and {1} replaced by the values.
std::string fill_values(std::string_view message, std::string_view first, std::string_view second);

/// A string literal that Python and JSON both read back as `text`.
std::string quote(std::string_view text);

}  // namespace weft
