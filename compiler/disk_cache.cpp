#include "compiler/disk_cache.h"

#include <link.h>
#include <sys/stat.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <span>

#include "passes/progress.h"
#include "vm/base/text.h"

namespace weft::compiler {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kDefaultMegabytes = 8192;
// Storing looks at every entry.
constexpr size_t kMostEntries = 1000;

// The linker's digest of the library that holds this code. Two builds of one version may differ.
std::string_view build_id() {
  static const std::string_view found = [] {
    std::string_view id;
    auto search = [](dl_phdr_info* library, size_t, void* result) {
      std::span segments(library->dlpi_phdr, library->dlpi_phnum);
      uintptr_t own = reinterpret_cast<uintptr_t>(&build_id) - library->dlpi_addr;
      if (std::ranges::none_of(segments, [&](const Elf64_Phdr& one) { return own - one.p_vaddr < one.p_memsz; }))
        return 0;
      for (const Elf64_Phdr& segment : segments) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as numbers
        const char* next = reinterpret_cast<const char*>(library->dlpi_addr + segment.p_vaddr);
        for (const char* end = next + (segment.p_type == PT_NOTE ? segment.p_memsz : 0); next < end;) {
          const auto* note = reinterpret_cast<const Elf64_Nhdr*>(next);
          const char* content = next + sizeof *note + (note->n_namesz + 3) / 4 * size_t{4};
          if (note->n_type == NT_GNU_BUILD_ID) *static_cast<std::string_view*>(result) = {content, note->n_descsz};
          next = content + (note->n_descsz + 3) / 4 * size_t{4};
        }
      }
      return 1;
    };
    ::dl_iterate_phdr(search, &id);
    return id;
  }();
  return found;
}

int64_t size_limit() {
  const char* given = ::secure_getenv("WEFT_CACHE_MB");
  if (given == nullptr || *given == 0) return kDefaultMegabytes << 20;
  std::string_view text = given;
  uint32_t megabytes = 0;
  auto [end, error] = std::from_chars(text.begin(), text.end(), megabytes);
  if (error != std::errc() || end != text.end())
    fail("WEFT_CACHE_MB: expected a number of megabytes, found {}", quote(text));
  return int64_t{megabytes} << 20;
}

std::string digest_of(std::string_view bytes) {
  XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return str("{:016x}{:016x}", hash.high64, hash.low64);
}

}  // namespace

std::optional<DiskCache> DiskCache::of_user() {
  int64_t limit = size_limit();
  if (limit == 0 || cache_folder().empty() || build_id().empty()) return std::nullopt;
  fs::path folder = fs::path(cache_folder()) / "compiled";
  std::error_code ignored;
  fs::create_directories(folder.parent_path(), ignored);
  ::mkdir(folder.c_str(), S_IRWXU);
  // Entries are machine code, so nobody else may be able to put one there.
  struct stat status{};
  if (::stat(folder.c_str(), &status) != 0 || status.st_uid != ::geteuid() ||
      (status.st_mode & (S_IWGRP | S_IWOTH)) != 0)
    return std::nullopt;
  return DiskCache(folder, limit);
}

std::string DiskCache::key_of(const std::vector<std::string_view>& parts) {
  constexpr size_t kPieceBytes = 16 << 20;
  std::vector<std::string_view> pieces;
  std::string all = str("{} {}", WEFT_VERSION, build_id());
  for (std::string_view part : parts) {
    all += str(" {}", part.size());
    for (size_t start = 0; start < part.size(); start += kPieceBytes) pieces.push_back(part.substr(start, kPieceBytes));
  }
  std::vector<std::string> digests(pieces.size());
  passes::in_parallel(pieces.size(), passes::Progress::none(), {},
                      [&](size_t i) { digests[i] = digest_of(pieces[i]); });
  return digest_of(all + join(digests));
}

SharedBytes DiskCache::find(const std::string& name) const {
  std::error_code ignored;
  if (!fs::is_regular_file(folder_ / name, ignored)) return {};
  fs::last_write_time(folder_ / name, fs::file_time_type::clock::now(), ignored);
  try {
    return InputFile(folder_ / name).map();
  } catch (const Error&) {
    return {};
  }
}

// What a killed process left half written counts too, and goes in its turn.
void DiskCache::make_room(int64_t bytes) const {
  std::vector<std::tuple<fs::file_time_type, fs::path, int64_t>> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder_, error), end; !error && entry != end; entry.increment(error)) {
    std::error_code gone;
    uintmax_t size = entry->file_size(gone);
    if (!gone) entries.emplace_back(entry->last_write_time(gone), entry->path(), size);
  }
  std::ranges::sort(entries, std::greater());
  size_t count = 1;
  for (const auto& [time, path, size] : entries) {
    bytes += size;
    if (++count > kMostEntries || bytes > limit_bytes_) fs::remove(path, error);
  }
}

void DiskCache::store(const std::string& name, const std::vector<std::string_view>& pieces) const {
  int64_t bytes = 0;
  for (std::string_view piece : pieces) bytes += std::ssize(piece);
  if (bytes > limit_bytes_) return;
  std::error_code ignored;
  fs::remove(folder_ / name, ignored);
  make_room(bytes);
  try {
    StagedFile(folder_ / name, pieces).commit();
  } catch (const Error&) {
    return;
  }
}

std::string DiskCache::remembered(const std::string& name, const std::function<std::string()>& make) const {
  constexpr size_t kDigestLength = 32;
  SharedBytes entry = find(name);
  std::string_view content = entry.bytes.substr(std::min(kDigestLength, entry.bytes.size()));
  if (entry.bytes.starts_with(digest_of(content))) return std::string(content);
  std::string made = make();
  store(name, {digest_of(made), made});
  return made;
}

}  // namespace weft::compiler
