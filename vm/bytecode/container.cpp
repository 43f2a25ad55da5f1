#include "vm/bytecode/container.h"

#define XXH_INLINE_ALL
#include <sys/mman.h>
#include <xxhash.h>

#include <algorithm>
#include <cstring>

#include "vm/base/shape.h"
#include "vm/base/text.h"

namespace weft::bytecode {
namespace {

constexpr uint64_t kAlignment = 64;
constexpr uint64_t kLargeConstantBytes = 16 << 20;

// Little-endian, like the FlatBuffer. The magic and the version keep their places in every later format.
struct Header {
  std::array<char, 8> magic;
  uint64_t format_version;
  uint64_t table_bytes;
  uint64_t table_checksum;
  uint64_t constants_bytes;
  std::array<uint64_t, 2> reserved;
  uint64_t header_checksum;
};
static_assert(sizeof(Header) == kAlignment);

uint64_t aligned(uint64_t offset) { return (offset + kAlignment - 1) / kAlignment * kAlignment; }

uint64_t checksum(std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

uint64_t checksum(const Header& header) { return XXH3_64bits(&header, offsetof(Header, header_checksum)); }

// Kernels stream the constants from here, which is faster through huge pages.
std::shared_ptr<char> zeroed_pages(size_t size) {
  void* start = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) fail("out of host memory: the executable needs {} bytes", size);
  ::madvise(start, size, MADV_HUGEPAGE);
  return {static_cast<char*>(start), [size](char* mapped) { ::munmap(mapped, size); }};
}

uint64_t stored_bytes(const schema::Constant& constant) {
  return aligned(checked_size_bytes(static_cast<DType>(constant.dtype()), as_span(constant.shape())));
}

// One of which a run may read only a few rows, as of an embedding. Weights that a product reads from end to end are
// packed, which gives them more than two axes.
bool is_read_sparsely(const schema::Constant& constant) {
  return stored_bytes(constant) >= kLargeConstantBytes && constant.shape()->size() <= 2;
}

void check_constants(const Container& container, bool is_mapped) {
  uint64_t end = 0;
  size_t index = 0;
  for (const schema::Constant* constant : *container.executable->constants()) {
    if (constant->dtype() >= kDTypeCount) fail("constant {} has the unknown dtype {}", index, constant->dtype());
    uint64_t bytes = stored_bytes(*constant);
    if (constant->offset() != end || bytes > container.constants.size() - end) {
      fail("constant {} lies outside the constants section", index);
    }
    if (checksum(container.constants.substr(end, bytes)) != constant->checksum()) {
      fail("the file is damaged: constant {} does not match its checksum", index);
    }
    if (is_mapped && bytes >= kLargeConstantBytes)
      drop_mapped_pages(container.constants.substr(end, bytes), is_read_sparsely(*constant));
    end += bytes;
    ++index;
  }
}

}  // namespace

SharedBytes write_container(schema::ExecutableT& executable, const std::function<void(size_t, char*)>& write_constant) {
  Header header{};
  std::vector<uint64_t> sizes;
  for (const auto& constant : executable.constants) {
    constant->offset = header.constants_bytes;
    // Any value but the default, so that the tables have their final size.
    constant->checksum = 1;
    sizes.push_back(aligned(checked_size_bytes(static_cast<DType>(constant->dtype), constant->shape)));
    header.constants_bytes += sizes.back();
  }
  flatbuffers::FlatBufferBuilder builder;
  builder.Finish(schema::Executable::Pack(builder, &executable));
  header.table_bytes = aligned(builder.GetSize());

  size_t size = sizeof header + header.table_bytes + header.constants_bytes;
  std::shared_ptr<char> file = zeroed_pages(size);
  char* table = file.get() + sizeof header;
  for (size_t i = 0; i < sizes.size(); ++i) {
    char* bytes = table + header.table_bytes + executable.constants[i]->offset;
    write_constant(i, bytes);
    // Each checksum covers the padding too, so that no byte of the file is unchecked.
    executable.constants[i]->checksum = checksum({bytes, sizes[i]});
  }
  builder.Clear();
  builder.Finish(schema::Executable::Pack(builder, &executable));
  invariant(builder.GetSize() <= header.table_bytes, "the tables grew with their checksums");
  std::memcpy(table, builder.GetBufferPointer(), builder.GetSize());
  std::ranges::copy(kMagic, header.magic.begin());
  header.format_version = kFormatVersion;
  header.table_checksum = checksum({table, header.table_bytes});
  header.header_checksum = checksum(header);
  std::memcpy(file.get(), &header, sizeof header);
  return {{file.get(), size}, file};
}

std::vector<std::string_view> pieces_to_write(std::string_view file) {
  constexpr uint64_t kPieceBytes = 64 << 10;
  Header header{};
  std::memcpy(&header, file.data(), sizeof header);
  std::vector<std::string_view> pieces;
  uint64_t done = 0;
  for (const schema::Constant* constant : *schema::GetExecutable(file.data() + sizeof header)->constants()) {
    if (!is_read_sparsely(*constant)) continue;
    const uint64_t start = sizeof header + header.table_bytes + constant->offset();
    const uint64_t end = start + stored_bytes(*constant);
    for (uint64_t cut = (start / kPieceBytes + 1) * kPieceBytes; cut < end; cut += kPieceBytes) {
      pieces.push_back(file.substr(done, cut - done));
      done = cut;
    }
  }
  pieces.push_back(file.substr(done));
  return pieces;
}

const schema::Executable* well_formed_tables(std::string_view table) {
  flatbuffers::Verifier verifier(reinterpret_cast<const uint8_t*>(table.data()), table.size());
  if (!schema::VerifyExecutableBuffer(verifier)) return nullptr;
  // FlatBuffers checks that a vector's length is aligned, but not elements that are wider than it.
  auto is_aligned = [](const flatbuffers::Vector<int64_t>* wide) {
    return wide->size() == 0 || reinterpret_cast<uintptr_t>(wide->Data()) % alignof(int64_t) == 0;
  };
  const schema::Executable* tables = schema::GetExecutable(table.data());
  for (const schema::Function* function : *tables->functions()) {
    if (!is_aligned(function->scalars())) return nullptr;
  }
  for (const schema::Constant* constant : *tables->constants()) {
    if (!is_aligned(constant->shape())) return nullptr;
  }
  return tables;
}

Container open_container(const SharedBytes& source) {
  const std::string_view file = source.bytes;
  if (!kMagic.starts_with(file.substr(0, kMagic.size()))) fail("not a .weft file: it does not start with \\x89WEFT");
  Header header{};
  if (file.size() < sizeof header) {
    fail("the file is truncated: expected a header of {} bytes, found {}", sizeof header, counted(file.size(), "byte"));
  }
  std::memcpy(&header, file.data(), sizeof header);
  if (header.format_version != kFormatVersion) {
    fail("expected format version {}, found {}; use a newer Weft, or compile the graph again", kFormatVersion,
         header.format_version);
  }
  if (checksum(header) != header.header_checksum || header.table_bytes >= FLATBUFFERS_MAX_BUFFER_SIZE ||
      header.table_bytes % kAlignment != 0 || header.constants_bytes > kMaxTensorBytes) {
    fail("the file is damaged: its header does not match its checksum");
  }
  uint64_t expected = sizeof header + header.table_bytes + header.constants_bytes;
  if (file.size() != expected) {
    fail("the file is {}: expected {} bytes, found {}", file.size() < expected ? "truncated" : "too long", expected,
         file.size());
  }
  std::string_view table = file.substr(sizeof header, header.table_bytes);
  if (checksum(table) != header.table_checksum) fail("the file is damaged: its code does not match its checksum");
  Container container{well_formed_tables(table), file.substr(sizeof header + header.table_bytes)};
  if (container.executable == nullptr) fail("the file is damaged: its tables are malformed");
  check_constants(container, source.is_mapped);
  return container;
}

std::vector<const schema::CpuCode*> cpu_codes(const schema::Executable& executable) {
  if (executable.cpu() == nullptr) return {};
  std::vector codes = {executable.cpu()};
  if (const auto* later = executable.later_cpus()) codes.insert(codes.end(), later->begin(), later->end());
  return codes;
}

}  // namespace weft::bytecode
