#include "kernels/llvm/loop_weights.h"

#include <llvm/Analysis/LoopInfo.h>
#include <llvm/Analysis/ScalarEvolutionExpressions.h>
#include <llvm/IR/ProfDataUtils.h>

#include <optional>

namespace weft::kernels {
namespace {

// Enough to outweigh any short loops. A bound above it says nothing of the count.
constexpr uint64_t kMostRepeats = 1024;

std::optional<uint32_t> repeats_of(const llvm::Loop& loop, llvm::ScalarEvolution& evolution) {
  const auto* most = llvm::dyn_cast<llvm::SCEVConstant>(
      evolution.getExitCount(&loop, loop.getLoopLatch(), llvm::ScalarEvolution::ConstantMaximum));
  if (most == nullptr) return std::nullopt;
  bool is_exact = evolution.getExitCount(&loop, loop.getLoopLatch()) == most;
  if (!is_exact && most->getAPInt().ugt(kMostRepeats)) return std::nullopt;
  return most->getAPInt().getLimitedValue(kMostRepeats);
}

}  // namespace

llvm::PreservedAnalyses WeighLoops::run(llvm::Function& function, llvm::FunctionAnalysisManager& analyses) {
  llvm::ScalarEvolution& evolution = analyses.getResult<llvm::ScalarEvolutionAnalysis>(function);
  for (const llvm::Loop* loop : analyses.getResult<llvm::LoopAnalysis>(function).getLoopsInPreorder()) {
    if (!loop->isRotatedForm()) continue;
    auto* back = llvm::dyn_cast<llvm::BranchInst>(loop->getLoopLatch()->getTerminator());
    std::optional<uint32_t> repeats = repeats_of(*loop, evolution);
    if (back == nullptr || !repeats) continue;
    auto weight = [&](unsigned side) { return loop->contains(back->getSuccessor(side)) ? *repeats : 1U; };
    llvm::setBranchWeights(*back, {weight(0), weight(1)}, false);
  }
  return llvm::PreservedAnalyses::none();
}

}  // namespace weft::kernels
