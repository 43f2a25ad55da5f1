// A .cu file that needs nothing but the CUDA runtime: the kernels, and a launcher for each public function.
#pragma once

#include "ir/graph.h"

namespace weft::compiler {

/// The file is its three parts in turn.
struct CudaFile {
  /// What a caller needs to know, with the declarations.
  std::string head;
  /// The kernels and how to launch one: all that only nvcc can build.
  std::string device_part;
  std::string host_part;
  std::vector<ir::LoopFunction> kernels;

  std::string text() const { return head + device_part + host_part; }
};

/// `module` has been optimised. Throws a LocatedError at whatever a launcher cannot express.
CudaFile write_cuda_file(ir::Module module);

}  // namespace weft::compiler
