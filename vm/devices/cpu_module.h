// Links object code into this process with LLVM ORC. No code generator is involved.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "vm/base/kernel_interface.h"

namespace weft::vm {

class CpuModule {
 public:
  explicit CpuModule(const std::vector<std::string_view>& objects);
  CpuModule(const CpuModule&) = delete;
  CpuModule& operator=(const CpuModule&) = delete;
  ~CpuModule();

  /// Valid as long as the module.
  CpuKernel find(const std::string& symbol);

 private:
  struct Session;
  std::unique_ptr<Session> session_;
};

}  // namespace weft::vm
