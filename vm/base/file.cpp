#include "vm/base/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "vm/base/text.h"

namespace weft {
namespace {

// Returns 0, or the error number.
int write_all(int descriptor, const std::vector<std::string_view>& pieces) {
  for (std::string_view piece : pieces) {
    while (!piece.empty()) {
      ssize_t written = ::write(descriptor, piece.data(), piece.size());
      if (written < 0 && errno != EINTR) return errno;
      if (written > 0) piece.remove_prefix(written);
    }
  }
  return 0;
}

int close_after(int descriptor, int error) { return ::close(descriptor) != 0 && error == 0 ? errno : error; }

bool is_standard_output(const struct stat& file) {
  struct stat output{};
  return ::fstat(STDOUT_FILENO, &output) == 0 && output.st_dev == file.st_dev && output.st_ino == file.st_ino;
}

// With its last slash.
std::string folder_part(const std::string& path) {
  return path.find('/') == std::string::npos ? "./" : path.substr(0, path.rfind('/') + 1);
}

std::string without_links(std::string path) {
  constexpr int kMostLinks = 40;
  std::array<char, PATH_MAX> target{};
  for (int links = 0; links < kMostLinks; ++links) {
    ssize_t length = ::readlink(path.c_str(), target.data(), target.size());
    if (length <= 0) break;
    path = (target[0] == '/' ? "" : folder_part(path)) + std::string(target.data(), length);
  }
  return path;
}

// Where the system allows it, the file has no name until it is whole, so that a kill leaves nothing behind.
int write_new_file(const std::string& path, const std::vector<std::string_view>& pieces, const struct stat* like) {
  auto fill = [&](int descriptor) {
    if (like != nullptr) ::fchmod(descriptor, like->st_mode & 0777);
    return write_all(descriptor, pieces);
  };
  int error = 0;
  bool has_name = false;
  if (int nameless = ::open(folder_part(path).c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666); nameless >= 0) {
    error = fill(nameless);
    std::array<char, 32> own{};
    std::snprintf(own.data(), own.size(), "/proc/self/fd/%d", nameless);
    has_name = error == 0 && ::linkat(AT_FDCWD, own.data(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW) == 0;
    error = close_after(nameless, error);
  }
  if (error == 0 && !has_name) {
    int named = ::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (named < 0) return errno;
    error = close_after(named, fill(named));
  }
  if (error != 0) ::unlink(path.c_str());
  return error;
}

}  // namespace

void drop_mapped_pages(std::string_view part, bool piecemeal) {
  constexpr size_t kPageBytes = 4096;
  size_t skipped = -reinterpret_cast<uintptr_t>(part.data()) % kPageBytes;
  if (part.size() <= skipped) return;
  char* start = const_cast<char*>(part.data()) + skipped;
  size_t size = (part.size() - skipped) / kPageBytes * kPageBytes;
  ::madvise(start, size, MADV_DONTNEED);
  if (piecemeal) ::madvise(start, size, MADV_NOHUGEPAGE);
}

std::string cache_folder() {
  for (const auto& [variable, rest] : {std::pair("XDG_CACHE_HOME", "/weft"), std::pair("HOME", "/.cache/weft")}) {
    const char* root = ::secure_getenv(variable);
    if (root != nullptr && root[0] == '/') return std::string(root) + rest;
  }
  return {};
}

InputFile::InputFile(std::string path)
    : path_(std::move(path)), descriptor_(::open(path_.c_str(), O_RDONLY | O_CLOEXEC)) {
  if (descriptor_ < 0) fail("{}: cannot open: {}", path_, std::strerror(errno));
  struct stat status{};
  if (::fstat(descriptor_, &status) == 0 && S_ISREG(status.st_mode)) size_ = status.st_size;
}

InputFile::~InputFile() { ::close(descriptor_); }

int64_t InputFile::read(void* into, int64_t size) {
  int64_t done = 0;
  while (done < size) {
    ssize_t got = ::read(descriptor_, static_cast<char*>(into) + done, size - done);
    if (got == 0) break;
    if (got < 0 && errno != EINTR) fail("{}: cannot read: {}", path_, std::strerror(errno));
    if (got > 0) done += got;
  }
  return done;
}

std::string InputFile::read_text(int64_t size) {
  constexpr int64_t kChunkBytes = 1 << 16;
  std::string text;
  for (int64_t got = 1; got > 0 && std::ssize(text) < size;) {
    int64_t before = std::ssize(text);
    text.resize(std::min(size, before + kChunkBytes));
    got = read(text.data() + before, std::ssize(text) - before);
    text.resize(before + got);
  }
  return text;
}

SharedBytes InputFile::map() {
  if (size_ < 0) fail("{}: expected a regular file", path_);
  if (size_ == 0) return {};
  size_t size = size_;
  void* start = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor_, 0);
  if (start == MAP_FAILED) fail("{}: cannot map: {}", path_, std::strerror(errno));
  return {{static_cast<const char*>(start), size}, {start, [size](void* mapped) { ::munmap(mapped, size); }}, true};
}

StagedFile::StagedFile(std::string path, const std::vector<std::string_view>& pieces) : path_(std::move(path)) {
  struct stat old{};
  bool exists = ::stat(path_.c_str(), &old) == 0;
  int error = 0;
  if (exists && (!S_ISREG(old.st_mode) || is_standard_output(old))) {
    // A device or a pipe must be written to and not replaced.
    int descriptor = ::open(path_.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
    error = descriptor < 0 ? errno : close_after(descriptor, write_all(descriptor, pieces));
  } else {
    destination_ = without_links(path_);
    uint64_t unique = 0;
    if (::getentropy(&unique, sizeof unique) != 0) unique = ::gettid();
    temporary_ = str("{}weft-{:x}.partial", folder_part(destination_), unique);
    error = write_new_file(temporary_, pieces, exists ? &old : nullptr);
  }
  if (error != 0) fail("{}: cannot write: {}", path_, std::strerror(error));
}

StagedFile::StagedFile(StagedFile&& other) noexcept
    : path_(std::move(other.path_)),
      destination_(std::move(other.destination_)),
      temporary_(std::exchange(other.temporary_, {})) {}

StagedFile::~StagedFile() {
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

void StagedFile::commit() {
  if (!temporary_.empty() && std::rename(temporary_.c_str(), destination_.c_str()) != 0) {
    fail("{}: cannot write: {}", path_, std::strerror(errno));
  }
  temporary_.clear();
}

}  // namespace weft
