// NVTX ranges, by which Nsight and other tools name what runs. A tool announces its library in NVTX_INJECTION64_PATH,
// and Weft speaks to that directly, so that it needs neither NVTX's headers nor its library.
#pragma once

namespace weft::vm {

/// Attaches the tool on the first call, if there is one. Thread-safe.
bool nvtx_tool_is_attached();

/// Lasts for a scope. Without a tool it does nothing.
class NvtxRange {
 public:
  explicit NvtxRange(const char* name);
  NvtxRange(const NvtxRange&) = delete;
  NvtxRange& operator=(const NvtxRange&) = delete;
  ~NvtxRange();
};

}  // namespace weft::vm
