// Reading files, and replacing them whole. Errors name the path and the system's reason.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace weft {

/// Bytes, and whatever keeps them alive.
struct SharedBytes {
  std::string_view bytes;
  std::shared_ptr<const void> owner;
  /// They are the pages of a file.
  bool is_mapped = false;
};

/// Lets go of the memory behind part of a mapped file. It is read again if it is needed again: with
/// `piecemeal`, in small pages, so that reading a few rows does not bring back all of it.
void drop_mapped_pages(std::string_view part, bool piecemeal = false);

/// $XDG_CACHE_HOME/weft or ~/.cache/weft, which need not exist. Empty if there is no home.
std::string cache_folder();

/// Reads from start to end, so pipes work too.
class InputFile {
 public:
  explicit InputFile(std::string path);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  /// Reads `size` bytes, or fewer at the end of the file; returns how many.
  int64_t read(void* into, int64_t size);
  std::string read_text(int64_t size);
  /// The length of a regular file, and -1 for anything else.
  int64_t size() const { return size_; }
  /// The whole file, read-only and aligned to a page.
  SharedBytes map();

 private:
  std::string path_;
  int descriptor_;
  int64_t size_ = -1;
};

/// A file written beside its destination, and moved into place by `commit`. Dropped before that, it leaves no trace.
/// A link is followed, and the permissions of a file that it replaces stay.
class StagedFile {
 public:
  StagedFile(std::string path, const std::vector<std::string_view>& pieces);
  StagedFile(StagedFile&& other) noexcept;
  StagedFile& operator=(StagedFile&&) = delete;
  ~StagedFile();

  void commit();

 private:
  std::string path_;
  std::string destination_;
  std::string temporary_;
};

}  // namespace weft
