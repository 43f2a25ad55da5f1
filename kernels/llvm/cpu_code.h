// Compiles CPU-scheduled kernels with LLVM. Thread-safe.
#pragma once

#include "ir/stmt.h"

namespace weft::kernels {

enum class CpuForm : uint8_t { Object, Assembly, LlvmIr };

/// Each kernel is exported under its name, as a weft::CpuKernel. `cpu_level` is the x86-64 level to build for.
std::string compile_for_cpu(const std::vector<const ir::LoopFunction*>& kernels, int cpu_level, CpuForm form);

}  // namespace weft::kernels
