#include "tools/parts/npy.h"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "vm/base/shape.h"
#include "vm/base/text.h"

namespace weft::tools {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr int64_t kLongestHeader = 1 << 20;
constexpr size_t kHeaderAlignment = 64;
constexpr std::array<std::string_view, kDTypeCount> kCodes = {"b1", "i1", "i2", "i4", "i8", "u1", "u2",
                                                              "u4", "u8", "f2", "V2", "f4", "f8"};

std::string read_exactly(const ByteSource& source, int64_t size, std::string_view what) {
  std::string bytes(size, '\0');
  if (int64_t got = source(bytes.data(), size); got != size)
    fail("the file is truncated: expected {} bytes of {}, found {}", size, what, got);
  return bytes;
}

// The header is a Python dict. This is the text after `key` in it.
std::string_view after_key(std::string_view header, std::string_view key) {
  size_t start = header.find(key);
  if (start != std::string::npos) start = header.find_first_not_of("'\": ", start + key.size());
  if (start == std::string::npos) fail("the header is damaged: expected '{}' in it", key);
  return header.substr(start);
}

std::vector<int64_t> parse_shape(std::string_view text) {
  size_t end = text.find(')');
  if (!text.starts_with('(') || end == std::string::npos) fail("the header is damaged: expected a shape in brackets");
  std::vector<std::string> items = split(text.substr(1, end - 1), ',');
  if (!items.empty() && items.back().empty()) items.pop_back();
  std::vector<int64_t> shape;
  for (std::string_view item : items) {
    // Python 2 marked long integers.
    if (item.ends_with('L')) item.remove_suffix(1);
    auto [stop, error] = std::from_chars(item.begin(), item.end(), shape.emplace_back());
    if (error != std::errc() || stop != item.end())
      fail("the header is damaged: expected an extent, found {}", quote(item));
  }
  return shape;
}

Tensor from_fortran_order(const Tensor& stored) {
  Tensor result = Tensor::empty(stored.dtype(), stored.shape());
  std::span<const int64_t> shape = stored.shape();
  int width = bytes_of(stored.dtype());
  for (int64_t i = 0; i < stored.size(); ++i) {
    int64_t position = 0;
    int64_t rest = i;
    for (int64_t extent : shape) {
      position = position * extent + rest % extent;
      rest /= extent;
    }
    std::memcpy(static_cast<char*>(result.data()) + position * width, static_cast<char*>(stored.data()) + i * width,
                width);
  }
  return result;
}

}  // namespace

Tensor read_npy(const ByteSource& source, int64_t size) {
  std::string start(kMagic.size() + 2, '\0');
  int64_t got = source(start.data(), std::ssize(start));
  if (!kMagic.starts_with(start.substr(0, std::min<size_t>(got, kMagic.size()))))
    fail("not a .npy file: it does not start with \\x93NUMPY");
  if (got < std::ssize(start)) fail("the file is truncated: expected a .npy header, found {}", counted(got, "byte"));
  int version = static_cast<uint8_t>(start[kMagic.size()]);
  if (version < 1 || version > 3) fail("expected .npy version 1, 2 or 3, found {}", version);
  std::string length = read_exactly(source, version == 1 ? 2 : 4, "header length");
  int64_t header_bytes = 0;
  std::memcpy(&header_bytes, length.data(), length.size());
  if (header_bytes > kLongestHeader) fail("the header is damaged: it claims {} bytes", header_bytes);
  std::string header = read_exactly(source, header_bytes, "header");

  std::string_view descr = after_key(header, "descr");
  descr = descr.substr(0, descr.find_first_of("'\""));
  const auto* code = std::ranges::find(kCodes, descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0));
  if (code == kCodes.end()) fail("expected an array of bools, integers or floats, found the dtype {}", quote(descr));
  auto dtype = static_cast<DType>(code - kCodes.begin());
  std::vector<int64_t> shape = parse_shape(after_key(header, "shape"));

  int64_t bytes = checked_size_bytes(dtype, shape);
  auto truncated = [&](int64_t found) {
    fail("the file is truncated: expected {} bytes for {}, found {}", bytes, type_text(dtype, shape), found);
  };
  if (int64_t left = size - got - std::ssize(length) - header_bytes; size >= 0 && left < bytes) truncated(left);
  Tensor tensor = Tensor::empty(dtype, shape);
  char* data = static_cast<char*>(tensor.data());
  if (got = source(data, bytes); got != bytes) truncated(got);
  for (int64_t at = 0; descr.starts_with('>') && at < bytes; at += bytes_of(dtype))
    std::reverse(data + at, data + at + bytes_of(dtype));
  return after_key(header, "fortran_order").starts_with("True") ? from_fortran_order(tensor) : tensor;
}

std::string npy_header(const Tensor& tensor) {
  std::string extents = join_each(tensor.shape(), [](int64_t extent) { return std::to_string(extent); });
  std::string dict =
      str("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}", bytes_of(tensor.dtype()) == 1 ? '|' : '<',
          kCodes[static_cast<size_t>(tensor.dtype())], extents, tensor.shape().size() == 1 ? "," : "");
  dict.append(kHeaderAlignment - 1 - (kMagic.size() + 4 + dict.size()) % kHeaderAlignment, ' ') += '\n';
  return std::string(kMagic) + std::string{1, 0, static_cast<char>(dict.size()), static_cast<char>(dict.size() >> 8)} +
         dict;
}

}  // namespace weft::tools
