// Turns an assembly's kernels into machine code, and the whole into a .weft file.
#pragma once

#include "compiler/target_list.h"
#include "passes/assembler.h"
#include "weft/executable.h"

namespace weft::compiler {

/// The kernels for one device, in the order of the tables.
std::vector<const ir::LoopFunction*> kernels_for(const passes::Assembly& assembly, DeviceKind device);

/// Units of kernels are compiled side by side. With `defer_cuda`, the CUDA ones stay source until they are loaded.
Executable build_executable(passes::Assembly& assembly, const TargetList& targets, bool defer_cuda);

}  // namespace weft::compiler
