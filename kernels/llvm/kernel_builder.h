// Translates a CPU-scheduled kernel to LLVM IR.
#pragma once

#include "ir/stmt.h"

namespace llvm {
class Module;
}

namespace weft::kernels {

void build_kernel(const ir::LoopFunction& kernel, llvm::Module& module);

}  // namespace weft::kernels
