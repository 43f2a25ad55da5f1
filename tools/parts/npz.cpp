// A .npz file is a zip archive of .npy files, stored or deflated, with or without the 64-bit extensions.
#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <utility>

#include "tools/parts/npy.h"
#include "tools/parts/tensor_files.h"
#include "vm/base/text.h"

namespace weft::tools {
namespace {

constexpr uint64_t kSeeExtension = UINT32_MAX;
constexpr uint64_t kStored = 0;
constexpr uint64_t kDeflated = 8;
constexpr uint64_t kLargestDeflateRatio = 1100;
constexpr int64_t kLargestPiece = 1 << 30;

std::string_view part(std::string_view bytes, uint64_t offset, uint64_t size) {
  if (offset > bytes.size() || size > bytes.size() - offset)
    fail("the archive is damaged: an entry points past its end");
  return bytes.substr(offset, size);
}

uint64_t number(std::string_view bytes, uint64_t offset, uint64_t size) {
  uint64_t value = 0;
  std::memcpy(&value, part(bytes, offset, size).data(), size);
  return value;
}

struct Entry {
  uint64_t method;
  uint64_t checksum;
  uint64_t size;
  uint64_t packed_size;
  uint64_t offset;
};

void apply_extensions(std::string_view extras, Entry& entry) {
  for (uint64_t at = 0; at + 4 <= extras.size(); at += 4 + number(extras, at + 2, 2)) {
    if (number(extras, at, 2) != 1) continue;
    uint64_t next = at + 4;
    for (uint64_t* field : {&entry.size, &entry.packed_size, &entry.offset}) {
      if (*field == kSeeExtension) *field = number(extras, std::exchange(next, next + 8), 8);
    }
  }
}

Tensor read_entry(std::string_view file, const Entry& entry) {
  uint64_t start = entry.offset + 30 + number(file, entry.offset + 26, 2) + number(file, entry.offset + 28, 2);
  std::string_view packed = part(file, start, entry.packed_size);
  if (entry.method != kStored && entry.method != kDeflated)
    fail("expected a stored or deflated entry, found method {}", entry.method);
  z_stream stream{};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) fail("out of host memory");
  std::unique_ptr<z_stream, int (*)(z_stream*)> owner(&stream, inflateEnd);
  uLong checksum = 0;
  auto read = [&](void* into, int64_t size) {
    int64_t done = entry.method == kStored ? static_cast<int64_t>(packed.copy(static_cast<char*>(into), size)) : 0;
    packed.remove_prefix(done);
    for (int status = Z_OK; entry.method == kDeflated && status == Z_OK && done < size;) {
      stream.next_in = reinterpret_cast<const Bytef*>(packed.data());
      stream.avail_in = std::min<size_t>(packed.size(), kLargestPiece);
      stream.next_out = static_cast<Bytef*>(into) + done;
      stream.avail_out = std::min(size - done, kLargestPiece);
      status = inflate(&stream, Z_NO_FLUSH);
      packed.remove_prefix(reinterpret_cast<const char*>(stream.next_in) - packed.data());
      done = stream.next_out - static_cast<Bytef*>(into);
    }
    checksum = crc32_z(checksum, static_cast<const Bytef*>(into), done);
    return done;
  };
  Tensor tensor = read_npy(read, static_cast<int64_t>(std::min(entry.size, entry.packed_size * kLargestDeflateRatio)));
  if (checksum != entry.checksum) fail("it is damaged: its checksum does not match");
  return tensor;
}

}  // namespace

std::vector<NamedTensor> read_npz(std::string_view file) {
  constexpr size_t kShortestTrailer = 22;
  constexpr size_t kLongestTrailer = kShortestTrailer + 65535;
  size_t end = file.rfind("PK\5\6");
  if (end == std::string::npos || file.size() - end < kShortestTrailer || file.size() - end > kLongestTrailer)
    fail("the file is truncated: expected the zip directory at its end");
  uint64_t count = number(file, end + 10, 2);
  uint64_t next = number(file, end + 16, 4);
  if (end >= 20 && file.substr(end - 20).starts_with("PK\6\7")) {
    uint64_t long_end = number(file, end - 12, 8);
    count = number(file, long_end + 32, 8);
    next = number(file, long_end + 48, 8);
  }
  std::vector<NamedTensor> tensors;
  for (; count > 0; --count) {
    if (part(file, next, 4) != "PK\1\2") fail("the archive is damaged: expected a directory entry at byte {}", next);
    Entry entry{number(file, next + 10, 2), number(file, next + 16, 4), number(file, next + 24, 4),
                number(file, next + 20, 4), number(file, next + 42, 4)};
    std::string_view name = part(file, next + 46, number(file, next + 28, 2));
    std::string_view extras = part(file, next + 46 + name.size(), number(file, next + 30, 2));
    apply_extensions(extras, entry);
    next += 46 + name.size() + extras.size() + number(file, next + 32, 2);
    if (!name.ends_with(".npy")) fail("expected only .npy files in the archive, found {}", quote(name));
    try {
      tensors.push_back({std::string(name.substr(0, name.size() - 4)), read_entry(file, entry)});
    } catch (const Error& error) {
      fail("{}: {}", name, error.what());
    }
  }
  return tensors;
}

}  // namespace weft::tools
