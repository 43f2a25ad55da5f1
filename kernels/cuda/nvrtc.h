// Compiles CUDA source with NVRTC, which is opened on first use and needs no GPU. Thread-safe.
#pragma once

#include <string>

namespace weft::kernels {

/// Empty if NVRTC can be loaded; otherwise why not.
std::string nvrtc_problem();
/// Such as "13.0".
std::string nvrtc_version();

struct CudaBinary {
  std::string cubin;
  /// For the same SM version, and so for every later one.
  std::string ptx;
};

/// Without `needs_ptx`, the PTX may be empty.
CudaBinary compile_cuda(std::string_view source, int sm, bool needs_ptx = false);

}  // namespace weft::kernels
