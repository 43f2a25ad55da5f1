#include "kernels/llvm/cpu_code.h"

#include <llvm-c/Target.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Object/ObjectFile.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/Transforms/IPO/AlwaysInliner.h>
#include <llvm/Transforms/InstCombine/InstCombine.h>
#include <llvm/Transforms/Scalar/EarlyCSE.h>
#include <llvm/Transforms/Scalar/GVN.h>
#include <llvm/Transforms/Scalar/IndVarSimplify.h>
#include <llvm/Transforms/Scalar/LICM.h>
#include <llvm/Transforms/Scalar/LoopRotation.h>
#include <llvm/Transforms/Scalar/LoopUnrollPass.h>
#include <llvm/Transforms/Scalar/SROA.h>
#include <llvm/Transforms/Scalar/SimpleLoopUnswitch.h>
#include <llvm/Transforms/Scalar/SimplifyCFG.h>

#include <set>

#include "kernels/llvm/kernel_builder.h"
#include "kernels/llvm/loop_weights.h"
#include "vm/base/host_cpu.h"
#include "vm/base/runtime_imports.h"

namespace weft::kernels {
namespace {

constexpr const char* kTriple = "x86_64-unknown-linux-gnu";

std::unique_ptr<llvm::TargetMachine> make_machine(int cpu_level) {
  static const llvm::Target* const target = [] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    std::string error;
    return llvm::TargetRegistry::lookupTarget(kTriple, error);
  }();
  return std::unique_ptr<llvm::TargetMachine>(target->createTargetMachine(kTriple, cpu_level_name(cpu_level), "", {},
                                                                          llvm::Reloc::PIC_, llvm::CodeModel::Small));
}

// The schedule has already chosen loops and vectors, so a few cleaning passes do what -O2 would, in a third of the
// time.
void optimise(llvm::Module& module, llvm::TargetMachine& machine) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager call_graphs;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(call_graphs);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, call_graphs, modules);

  llvm::LoopPassManager hoisting;
  hoisting.addPass(llvm::LoopRotatePass());
  hoisting.addPass(llvm::LICMPass(llvm::LICMOptions()));
  hoisting.addPass(llvm::SimpleLoopUnswitchPass());
  llvm::LoopPassManager unrolling;
  unrolling.addPass(llvm::IndVarSimplifyPass());
  unrolling.addPass(llvm::LoopFullUnrollPass());

  llvm::FunctionPassManager passes;
  passes.addPass(llvm::SROAPass(llvm::SROAOptions::ModifyCFG));
  passes.addPass(llvm::EarlyCSEPass(true));
  passes.addPass(llvm::SimplifyCFGPass());
  passes.addPass(llvm::InstCombinePass());
  passes.addPass(llvm::createFunctionToLoopPassAdaptor(std::move(hoisting), true));
  passes.addPass(llvm::createFunctionToLoopPassAdaptor(std::move(unrolling)));
  passes.addPass(llvm::SROAPass(llvm::SROAOptions::ModifyCFG));
  passes.addPass(llvm::GVNPass());
  passes.addPass(llvm::InstCombinePass());
  passes.addPass(llvm::SimplifyCFGPass());
  passes.addPass(WeighLoops());

  llvm::ModulePassManager all;
  all.addPass(llvm::AlwaysInlinerPass());
  all.addPass(llvm::createModuleToFunctionPassAdaptor(std::move(passes)));
  all.run(module, modules);
}

void check_imports(llvm::StringRef bytes) {
#define WEFT_NAME(name) #name,
#define WEFT_BOTH_NAMES(name) WEFT_NAME(name) WEFT_NAME(name##f)
  static const std::set<llvm::StringRef> allowed = {
      WEFT_UNARY_MATH_IMPORTS(WEFT_BOTH_NAMES) WEFT_BINARY_MATH_IMPORTS(WEFT_BOTH_NAMES) WEFT_OTHER_IMPORTS(WEFT_NAME)};
  auto object = llvm::cantFail(llvm::object::ObjectFile::createObjectFile({bytes, "kernels"}));
  for (const llvm::object::SymbolRef& symbol : object->symbols()) {
    llvm::StringRef name = llvm::cantFail(symbol.getName());
    bool imported = (llvm::cantFail(symbol.getFlags()) & llvm::object::SymbolRef::SF_Undefined) != 0;
    if (imported && !name.empty() && !allowed.contains(name))
      broken_invariant(str("the runtime does not define {}", name.str()));
  }
}

}  // namespace

std::string compile_for_cpu(const std::vector<const ir::LoopFunction*>& kernels, int cpu_level, CpuForm form) {
  std::unique_ptr<llvm::TargetMachine> machine = make_machine(cpu_level);
  llvm::LLVMContext context;
  context.setDiscardValueNames(form != CpuForm::LlvmIr);
  llvm::Module module("kernels", context);
  module.setTargetTriple(kTriple);
  module.setDataLayout(machine->createDataLayout());
  for (const ir::LoopFunction* kernel : kernels) build_kernel(*kernel, module);

  llvm::SmallString<0> output;
  llvm::raw_svector_ostream stream(output);
  if (llvm::verifyModule(module, &stream)) broken_invariant(output.str());
  optimise(module, *machine);
  if (form == CpuForm::LlvmIr) {
    module.print(stream, nullptr);
  } else {
    llvm::legacy::PassManager passes;
    machine->addPassesToEmitFile(
        passes, stream, nullptr,
        form == CpuForm::Object ? llvm::CodeGenFileType::ObjectFile : llvm::CodeGenFileType::AssemblyFile);
    passes.run(module);
  }
  if (form == CpuForm::Object) check_imports(output);
  return std::string(output);
}

}  // namespace weft::kernels
