// Reads a graph and compiles it. This header's symbols are in libweft_compiler; all the others' are in libweft_runtime.
#pragma once

#include <set>

#include "weft/vm.h"

namespace weft {

struct CompileOptions {
  /// Values for free names, top-level constants and symbolic sizes: numbers or dtypes.
  std::map<std::string, std::string> defines;
  /// Which module, if the file holds several.
  std::string module;
  /// Compile only this public function; "main" also stands for the only one. Empty: all of them.
  std::string function;
  /// "cpu", "cpu:ARCH", "cuda" or "cuda:sm_NN". Empty: "cpu", and "cuda" if NVRTC is there.
  std::vector<std::string> targets;
  /// Leave CUDA code as source until a plan needs it. Such an executable is for running, not for saving.
  bool build_cuda_on_first_use = false;
  std::vector<std::string> disabled_passes;
  std::function<void(const std::string& warning)> warn;
  /// The functions that VMOptions will register for a model's operators that Weft lacks: "DOMAIN.TYPE", or "TYPE".
  std::set<std::string> external_operators;
  /// Keep the result in the user's cache on disk, and take it from there if it can. The source is then read only when
  /// it is needed, so its errors come from the Program's functions.
  bool use_cache = false;
  /// Tell how far a long compile has come, if stderr is a terminal.
  bool show_progress = false;
  /// "float16" or "bfloat16" rounds the factors of float32 products and convolutions to that type. Their sums, and all
  /// other operators, stay in float32. "tf32" lets a GPU's tensor cores round them. Empty, or "float32", rounds
  /// nothing.
  std::string precision;
  /// The nodes of a model, or the values of a script, whose factors are not rounded.
  std::vector<std::string> kept_in_float32;
};

/// Floats agree if they differ by at most atol + rtol * |expected|, or are both NaN. Other types must be equal.
struct Tolerance {
  /// By default, what a few roundings in the type add up to.
  std::optional<double> rtol;
  /// By default, rtol times the typical size of the expected values, since sums cancel.
  std::optional<double> atol;
};

/// A value seen in the middle of a run.
struct Observation {
  /// As the script has it.
  std::string name;
  /// Its position among the outputs of the call that made it.
  int item = 0;
  /// Unless it was asked for by name, what made it: "path:line:column: kernel NAME (line N)", then that line.
  std::string origin;
  /// On the host.
  Tensor value;
};

/// A graph that has been read. Errors have the form "path:line:column: message", or name a model's node.
class Program {
 public:
  virtual ~Program() = default;

  virtual Executable compile() const = 0;
  /// `form` is "ir", "ir:PASS", "dot", "dot:PLAN", "kernels", "bytecode", "llvm", "asm", "cuda" or "cuda:kernels".
  virtual std::string emit(const std::string& form) const = 0;
  /// Runs a function of the unoptimised program on the interpreter: slow, and the definition of the right answer.
  /// The inputs are left as they are.
  virtual std::vector<Tensor> interpret(const std::string& function, const std::vector<Tensor>& inputs,
                                        const VMOptions& options = {}) const = 0;
  /// Compares `results`, which the compiled program gave for `inputs`, with those of the unoptimised program. If they
  /// differ, it throws and names the first kernel that diverges. Returns what it compared with.
  virtual std::string check(const std::string& function, const std::vector<Tensor>& inputs,
                            const std::vector<Tensor>& results, const VMOptions& options,
                            const Tolerance& tolerance) const = 0;
  /// Runs a function, showing `observer` the values of the given names or, with none, those of every operator and
  /// kernel.
  virtual void observe(const std::string& function, const std::vector<Tensor>& inputs, const VMOptions& options,
                       const std::vector<std::string>& names,
                       const std::function<void(const Observation&)>& observer) const = 0;
};

/// Both take TVMScript or an ONNX model. Here `path` only names `text` in messages, and a model cannot have external
/// data.
WEFT_API std::unique_ptr<Program> parse_program(const std::string& path, std::string_view text,
                                                const CompileOptions& options = {});
WEFT_API std::unique_ptr<Program> read_program(const std::string& path, const CompileOptions& options = {});

}  // namespace weft

/// For a process that opens the compiler with dlopen: the addresses of those two functions.
extern "C" WEFT_API decltype(&weft::parse_program) weft_parse_program_address();
extern "C" WEFT_API decltype(&weft::read_program) weft_read_program_address();
