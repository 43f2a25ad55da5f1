// Tells LLVM how often each loop turns, where that is known.
#pragma once

#include <llvm/IR/PassManager.h>

namespace weft::kernels {

/// LLVM takes every loop to turn 32 times. A product's epilogue, two short loops deep, then looks hotter than its long
/// sum, and the registers go to the epilogue's constants while the sums are kept in memory.
struct WeighLoops : llvm::PassInfoMixin<WeighLoops> {
  static llvm::PreservedAnalyses run(llvm::Function& function, llvm::FunctionAnalysisManager& analyses);
};

}  // namespace weft::kernels
