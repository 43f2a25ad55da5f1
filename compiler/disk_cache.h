// Compiled code on disk, by a digest of all that it depends on. Any number of processes may share it: an entry appears
// whole, by renaming, and one that is deleted stays mapped in those that use it. A cache that fails is only slower.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <vector>

#include "vm/base/file.h"

namespace weft::compiler {

class DiskCache {
 public:
  /// The user's own, as large as WEFT_CACHE_MB allows. Empty if that is 0, or if there is no safe folder for it.
  static std::optional<DiskCache> of_user();
  DiskCache(std::filesystem::path folder, int64_t limit_bytes)
      : folder_(std::move(folder)), limit_bytes_(limit_bytes) {}

  /// A digest of `parts`, and of this build of the compiler.
  static std::string key_of(const std::vector<std::string_view>& parts);

  /// Mapped, and empty for a miss. The caller checks it for damage.
  SharedBytes find(const std::string& name) const;
  /// Makes room by deleting what was used least recently.
  void store(const std::string& name, const std::vector<std::string_view>& pieces) const;
  /// For bytes that have no checksum of their own.
  std::string remembered(const std::string& name, const std::function<std::string()>& make) const;

 private:
  void make_room(int64_t bytes) const;

  std::filesystem::path folder_;
  int64_t limit_bytes_;
};

}  // namespace weft::compiler
