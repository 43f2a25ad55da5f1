#include "vm/base/encoding.h"

#include <array>
#include <bit>

namespace weft {
namespace {

std::string from_utf16(std::string_view bytes, bool big_endian) {
  auto unit = [&](size_t at) -> uint32_t {
    return static_cast<uint8_t>(bytes[at + (big_endian ? 0 : 1)]) << 8 |
           static_cast<uint8_t>(bytes[at + (big_endian ? 1 : 0)]);
  };
  std::string out;
  for (size_t at = 0; at + 1 < bytes.size(); at += 2) {
    uint32_t code = unit(at);
    if (code >> 10 == 0x36 && at + 3 < bytes.size()) code = 0x10000 + ((code & 0x3ff) << 10 | (unit(at += 2) & 0x3ff));
    append_utf8(out, code);
  }
  return out;
}

std::string from_utf32(std::string_view bytes, bool big_endian) {
  std::string out;
  for (size_t at = 0; at + 3 < bytes.size(); at += 4) {
    uint32_t code = 0;
    for (size_t i = 0; i < 3; ++i) code = code << 8 | static_cast<uint8_t>(bytes[at + (big_endian ? 1 + i : 2 - i)]);
    append_utf8(out, code);
  }
  return out;
}

// Windows-1252 is Latin-1 but for the bytes from 0x80 to 0x9f.
uint32_t from_windows(uint8_t byte) {
  static constexpr std::u16string_view kOwn = u"€\u0081‚ƒ„…†‡ˆ‰Š‹Œ\u008dŽ\u008f\u0090‘’“”•–—˜™š›œ\u009džŸ";
  return byte < 0xa0 ? kOwn[byte - 0x80] : byte;
}

}  // namespace

size_t character_bytes(std::string_view text) {
  auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return 1;
  auto length = static_cast<size_t>(std::countl_one(lead));
  if (length < 2 || length > 4 || length > text.size()) return 0;
  uint32_t code = lead & (0x7fU >> length);
  for (char byte : text.substr(1, length - 1)) {
    if ((byte & 0xc0) != 0x80) return 0;
    code = code << 6 | (byte & 0x3f);
  }
  constexpr std::array<uint32_t, 5> kLowest = {0, 0, 0x80, 0x800, 0x10000};
  return code >= kLowest[length] && (code < 0xd800 || code >= 0xe000) && code < 0x110000 ? length : 0;
}

std::string as_utf8(std::string text) {
  std::string mended;
  size_t copied = 0;
  for (size_t at = 0; at < text.size();) {
    size_t length = character_bytes(std::string_view(text).substr(at));
    if (length == 0) {
      mended.append(text, copied, at - copied);
      append_utf8(mended, from_windows(text[at]));
      copied = ++at;
    }
    at += length;
  }
  return copied == 0 ? std::move(text) : mended.append(text, copied);
}

void append_utf8(std::string& out, uint32_t code) {
  int more = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  out += static_cast<char>(more == 0 ? code : (0xff80 >> more | code >> 6 * more));
  while (more-- > 0) out += static_cast<char>(0x80 | (code >> 6 * more & 0x3f));
}

std::string normalise_text(std::string_view bytes) {
  using namespace std::string_view_literals;
  bool big_endian =
      bytes.starts_with("\xfe\xff") || (bytes.size() > 3 && bytes[0] == 0 && bytes[1] != 0 && bytes[2] == 0);
  bool little_endian =
      bytes.starts_with("\xff\xfe") || (bytes.size() > 3 && bytes[0] != 0 && bytes[1] == 0 && bytes[3] == 0);
  std::string converted;
  if (bytes.starts_with("\xff\xfe\0\0"sv) || bytes.starts_with("\0\0\xfe\xff"sv)) {
    bytes = converted = from_utf32(bytes, bytes[0] == 0);
  } else if (big_endian || little_endian) {
    bytes = converted = from_utf16(bytes, big_endian);
  }
  while (bytes.starts_with("\xef\xbb\xbf")) bytes.remove_prefix(3);
  // The end-of-file mark of some Windows tools.
  if (bytes.ends_with('\x1a')) bytes.remove_suffix(1);
  std::string text;
  text.reserve(bytes.size());
  for (size_t i = 0; i < bytes.size(); ++i) {
    if (bytes[i] != '\r') {
      text += bytes[i];
    } else if (!bytes.substr(i).starts_with("\r\n")) {
      text += '\n';
    }
  }
  return as_utf8(std::move(text));
}

}  // namespace weft
