#include "compiler/graph_program.h"

#include <algorithm>
#include <charconv>

#include "compiler/cuda_file.h"
#include "compiler/dot_graph.h"
#include "compiler/machine_code.h"
#include "compiler/source_lines.h"
#include "compiler/weight_parameters.h"
#include "ir/graph_interpreter.h"
#include "ir/print_graph.h"
#include "ir/print_loops.h"
#include "kernels/cuda/cuda_source.h"
#include "kernels/cuda/nvrtc.h"
#include "kernels/llvm/cpu_code.h"
#include "vm/bytecode/container.h"

namespace weft {
namespace compiler {
namespace {

passes::PipelineOptions pipeline_for(const CompileOptions& options) {
  passes::PipelineOptions pipeline{.disabled = options.disabled_passes, .kept_in_float32 = options.kept_in_float32};
  for (DType half : {DType::Float16, DType::BFloat16}) {
    if (options.precision == dtype_name(half)) pipeline.half = half;
  }
  pipeline.mixes_precision = pipeline.half || options.precision == "tf32";
  if (!pipeline.mixes_precision && !options.precision.empty() && options.precision != "float32")
    fail("expected the precision float32, tf32, float16 or bfloat16; found {}", quote(options.precision));
  return pipeline;
}

}  // namespace

GraphProgram::GraphProgram(ProgramSource source, CompileOptions options)
    : source_(std::move(source)), options_(std::move(options)), pipeline_(pipeline_for(options_)) {
  if (!options_.use_cache) as_read();
}

ir::Module GraphProgram::read(const std::vector<std::string>& watched,
                              std::function<void(const std::string&)> warn) const {
  ir::Module module =
      source_.read({options_.defines, options_.module, std::move(warn), watched, options_.external_operators});
  std::vector<std::string> names;
  for (const ir::GraphFunction& function : module.functions) {
    if (function.is_public) names.push_back(function.name);
  }
  if (names.empty()) fail("{}: the module has no public function", source_.path());
  if (options_.function.empty() || (options_.function == "main" && names.size() == 1)) return module;
  if (!ir::has(names, options_.function)) {
    fail("{}: there is no public function named {}; choose one with --function: {}", source_.path(), options_.function,
         join(names));
  }
  // Only recursion calls a function, and it has a private copy.
  std::erase_if(module.functions, [&](const ir::GraphFunction& function) {
    return function.is_public && function.name != options_.function;
  });
  return module;
}

const ir::Module& GraphProgram::as_read() const {
  std::lock_guard guard(reading_);
  if (module_) return *module_;
  return module_.emplace(read({}, [&](const std::string& warning) {
    has_warned_ = true;
    if (options_.warn) options_.warn(warning);
  }));
}

ir::Module GraphProgram::optimised(std::string_view last_pass, int layout_level, passes::Progress& progress) const {
  ir::Module module = as_read();
  mark_source_lines(module);
  passes::PipelineOptions pipeline = pipeline_;
  pipeline.last_pass = last_pass;
  pipeline.layout_level = layout_level;
  with_diagnostics([&] { passes::optimise(module, pipeline, progress); });
  return module;
}

passes::Assembly GraphProgram::assemble(ir::Module module, const TargetList& targets,
                                        passes::Progress& progress) const {
  return with_diagnostics([&] {
    bool cuda = !targets.sms.empty();
    passes::Assembly assembly;
    for (int level : targets.cpu_levels) {
      if (level < targets.highest_cpu_level())
        assembly = passes::assemble(module, {level, cuda}, progress, std::move(assembly));
    }
    return passes::assemble(std::move(module), {targets.highest_cpu_level(), cuda}, progress, std::move(assembly));
  });
}

passes::PipelineOptions GraphProgram::pipeline_as_compiled() const {
  passes::PipelineOptions pipeline = pipeline_;
  pipeline.layout_level = parse_targets(options_.targets).layout_level();
  return pipeline;
}

std::string GraphProgram::cache_key(const TargetList& targets) const {
  bool builds_cuda = !targets.sms.empty() && !options_.build_cuda_on_first_use;
  auto define = [](const auto& entry) { return quote(entry.first) + quote(entry.second); };
  auto number = [](int value) { return std::to_string(value); };
  // Messages hold the file's name.
  std::string settings =
      str("{} {} {} [{}] [{}] [{}] [{}] [{}] {}", quote(ir::Source{source_.path()}.place({})), quote(options_.module),
          quote(options_.function), join_each(options_.defines, define), join_each(options_.disabled_passes, quote),
          join_each(options_.external_operators, quote), join_each(targets.cpu_levels, number),
          join_each(targets.sms, number), builds_cuda ? kernels::nvrtc_version() : "");
  std::vector<std::string_view> parts = source_.contents();
  settings += str(" {} [{}]", options_.precision, join_each(options_.kept_in_float32, quote));
  parts.emplace_back(settings);
  return DiskCache::key_of(parts);
}

Executable GraphProgram::compile() const {
  TargetList targets = parse_targets(options_.targets);
  std::optional<DiskCache> cache = options_.use_cache ? DiskCache::of_user() : std::nullopt;
  vm::CudaBuilder build_cuda;
  if (options_.build_cuda_on_first_use) build_cuda = cuda_builder(cache, options_.show_progress);
  std::string entry = cache ? cache_key(targets) + ".weft" : "";
  if (SharedBytes found = cache ? cache->find(entry) : SharedBytes(); found.owner) {
    try {
      return vm::Image::open(std::move(found), build_cuda);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a damaged entry is a miss, and is replaced below
    }
  }
  as_read();
  passes::Progress progress(options_.show_progress);
  passes::Assembly assembly = assemble(optimised({}, targets.layout_level(), progress), targets, progress);
  Executable executable = build_executable(assembly, targets, build_cuda, progress);
  // A hit would not repeat the warnings.
  if (cache && !has_warned_) cache->store(entry, bytecode::pieces_to_write(executable.bytes()));
  return executable;
}

std::string GraphProgram::emit(const std::string& form) const {
  if (form == "ir" || form.starts_with("ir:")) {
    ir::Module module = optimised(form == "ir" ? "" : form.substr(3),
                                  options_.targets.empty() ? 0 : parse_targets(options_.targets).layout_level());
    if (source_.is_model()) make_weights_parameters(module);
    return print(module);
  }
  // Printing needs no NVRTC.
  TargetList targets = parse_targets(options_.targets.empty() ? split("cpu,cuda", ',') : options_.targets);
  if (form != "bytecode" && !targets.cpu_levels.empty()) targets.cpu_levels = {targets.highest_cpu_level()};
  bool is_cuda = form == "cuda" || form == "cuda:kernels";
  if (is_cuda ? targets.sms.empty() : (form == "llvm" || form == "asm") && targets.cpu_levels.empty())
    fail("there is no {} code for the targets {}", form, join(options_.targets));
  if (form == "cuda") return with_diagnostics([&] { return write_cuda_file(optimised()).text(); });
  if (form == "dot" || form.starts_with("dot:")) {
    std::optional<size_t> plan;
    if (const char* end = form.data() + form.size(); form != "dot") {
      auto [stop, error] = std::from_chars(form.data() + 4, end, plan.emplace());
      if (stop != end || error != std::errc())
        fail("expected a plan's number after dot:, found {}", quote(form.substr(4)));
    }
    return with_diagnostics([&] {
      return dot_graph(optimised({}, targets.layout_level()), {targets.highest_cpu_level(), !targets.sms.empty()},
                       plan);
    });
  }
  passes::Assembly assembly = assemble(optimised({}, targets.layout_level()), targets);
  if (form == "bytecode") return build_executable(assembly, targets, cuda_builder()).disassemble();
  if (form == "kernels") {
    return "@I.ir_module\nclass Module:\n" +
           join_each(assembly.kernels, [](const ir::LoopFunction& kernel) { return print(kernel, 1); }, "\n");
  }
  if (is_cuda) return kernels::cuda_source(kernels_for(assembly, DeviceKind::Cuda));
  if (form != "llvm" && form != "asm")
    fail("expected a form ir, ir:PASS, dot, dot:PLAN, kernels, bytecode, llvm, asm, cuda or cuda:kernels; found {}",
         quote(form));
  return kernels::compile_for_cpu(kernels_for(assembly, DeviceKind::Cpu), targets.highest_cpu_level(),
                                  form == "asm" ? kernels::CpuForm::Assembly : kernels::CpuForm::LlvmIr);
}

std::vector<Tensor> GraphProgram::interpret(const std::string& function, const std::vector<Tensor>& inputs,
                                            const VMOptions& options) const {
  std::vector<Tensor> on_host;
  for (const Tensor& input : inputs) on_host.push_back(input.to(Device::cpu()));
  return with_diagnostics(
      [&] { return ir::interpret(optimised(passes::kLastPassOfMeaning), function, on_host, options); });
}

}  // namespace compiler

std::unique_ptr<Program> parse_program(const std::string& path, std::string_view text, const CompileOptions& options) {
  return std::make_unique<compiler::GraphProgram>(compiler::ProgramSource::from_text(path, std::string(text)), options);
}

std::unique_ptr<Program> read_program(const std::string& path, const CompileOptions& options) {
  return std::make_unique<compiler::GraphProgram>(compiler::ProgramSource::from_file(path), options);
}

}  // namespace weft

decltype(&weft::read_program) weft_read_program_address() { return &weft::read_program; }
decltype(&weft::parse_program) weft_parse_program_address() { return &weft::parse_program; }
