// Turns the bytes of a text file, as any editor saves it, into UTF-8.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace weft {

/// A file's bytes as UTF-8 with plain line ends, from UTF-8 or UTF-16, with or without a byte-order mark, or
/// from UTF-32 with one, or from Windows-1252.
std::string normalise_text(std::string_view bytes);

/// `text`, with each byte that is not UTF-8 read as Windows-1252.
std::string as_utf8(std::string text);

/// The length of the UTF-8 character that `text` starts with, or 0 if it starts with none.
size_t character_bytes(std::string_view text);

void append_utf8(std::string& out, uint32_t code);

}  // namespace weft
