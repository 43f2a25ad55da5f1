// Libraries opened at run time, so that Weft starts without them.
#pragma once

#include <dlfcn.h>

#include <string>
#include <vector>

#include "vm/base/text.h"

namespace weft {

/// Stays loaded until the process ends: its threads and exit handlers may outlive any owner.
class SharedLibrary {
 public:
  /// Opens the first of `paths` that loads.
  SharedLibrary(std::string_view description, const std::vector<std::string>& paths) : description_(description) {
    std::string first_reason;
    for (const std::string& path : paths) {
      handle_ = ::dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL);
      if (handle_ != nullptr) return;
      if (first_reason.empty()) first_reason = ::dlerror();
    }
    fail("cannot load {}: {}", description, first_reason);
  }

  template <class FunctionPointer>
  void bind(FunctionPointer& function, const char* name) const {
    function = reinterpret_cast<FunctionPointer>(::dlsym(handle_, name));
    if (function == nullptr) fail("{} is too old: it lacks {}", description_, name);
  }

 private:
  std::string description_;
  void* handle_ = nullptr;
};

}  // namespace weft
