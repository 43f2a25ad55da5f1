// The one kind of Program: a graph as read, which each request takes down the pipeline afresh.
#pragma once

#include "compiler/target_list.h"
#include "passes/pipeline.h"
#include "weft/compiler.h"

namespace weft::compiler {

class GraphProgram final : public Program {
 public:
  GraphProgram(ir::Module module, CompileOptions options);

  Executable compile() const override;
  std::string emit(const std::string& form) const override;
  std::vector<Tensor> interpret(const std::string& function, const std::vector<Tensor>& inputs,
                                const VMOptions& options) const override;

  /// The graph after `last_pass`, or after all of them.
  ir::Module optimised(std::string_view last_pass = {}) const;
  passes::Assembly assemble(const TargetList& targets) const;

 private:
  /// Runs `work`, and turns a located error into a diagnostic.
  template <class Work>
  auto with_diagnostics(const Work& work) const {
    try {
      return work();
    } catch (const ir::LocatedError& error) {
      throw Error(module_.source.diagnostic(error.location, error.what()));
    }
  }

  ir::Module module_;
  CompileOptions options_;
};

}  // namespace weft::compiler
