// This file alone holds fmt's implementation, so that no binary needs libfmt.
#define FMT_HEADER_ONLY
#include "vm/base/text.h"

#include <fmt/format.h>

#include <clocale>
#include <cstdlib>

namespace weft {

std::string format_arguments(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

void broken_invariant(std::string_view what, std::source_location where) {
  std::string_view file = where.file_name();
  throw InternalError(str("internal error at {}:{}: {}", file.substr(file.rfind('/') + 1), where.line(), what));
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  return fmt::to_string(fmt::join(parts, separator));
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> pieces;
  for (size_t start = 0; !text.empty() && start <= text.size();) {
    size_t end = std::min(text.find(separator, start), text.size());
    std::string_view piece = text.substr(start, end - start);
    while (piece.starts_with(' ')) piece.remove_prefix(1);
    while (piece.ends_with(' ')) piece.remove_suffix(1);
    pieces.emplace_back(piece);
    start = end + 1;
  }
  return pieces;
}

std::optional<double> parse_float(const std::string& text) {
  static const locale_t plain = ::newlocale(LC_ALL_MASK, "C", nullptr);
  char* end = nullptr;
  double number = ::strtod_l(text.c_str(), &end, plain);
  return !text.empty() && end == text.c_str() + text.size() ? std::optional(number) : std::nullopt;
}

std::string counted(size_t count, std::string_view noun) { return str("{} {}{}", count, noun, count == 1 ? "" : "s"); }

std::string fill_values(std::string_view message, std::string_view first, std::string_view second) {
  std::string text;
  while (!message.empty()) {
    bool is_value = message.starts_with("{0}") || message.starts_with("{1}");
    text += is_value ? (message[1] == '0' ? first : second) : message.substr(0, 1);
    message.remove_prefix(is_value ? 3 : 1);
  }
  return text;
}

std::string quote(std::string_view text) {
  std::string out = "\"";
  for (char c : text) {
    if (c == '"' || c == '\\') {
      out += {'\\', c};
    } else if (c == '\n') {
      out += "\\n";
    } else if (static_cast<unsigned char>(c) < 0x20) {
      out += str("\\u{:04x}", static_cast<int>(c));
    } else {
      out += c;
    }
  }
  return out + '"';
}

}  // namespace weft
