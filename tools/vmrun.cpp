// Runs a graph, from source or from a .weft file, and says how long it took and why it ran where it did.
#include <algorithm>
#include <cstring>
#include <filesystem>
#include <set>

#include "bindings/compiler_library.h"
#include "bindings/copies.h"
#include "bindings/names.h"
#include "reports/report.h"
#include "tools/parts/command_line.h"
#include "tools/parts/deadline.h"
#include "tools/parts/diagnostics.h"
#include "tools/parts/info.h"
#include "tools/parts/inputs.h"
#include "tools/parts/memory_limits.h"
#include "tools/parts/timer_flags.h"
#include "vm/base/file.h"
#include "vm/base/text.h"
#include "weft/calibration.h"

namespace weft::tools {
namespace {

using namespace reports;

struct Options {
  std::string graph;
  InputOptions inputs;
  CompileOptions compile;
  std::string device = "auto";
  std::optional<int> plan;
  bool no_fallback = false;
  std::optional<int> threads;
  bool no_cuda_graphs = false;
  std::string machine;
  std::vector<std::string> plugins;
  std::vector<std::string> memory_limits;
  std::optional<double> timeout;
  std::string output;
  DiagnosticOptions diagnostics;
  bool info = false;
  bool calibrate = false;
  bool bench = false;
  bool compare = false;
  bool profile = false;
  bool explain = false;
  bool resident = false;
  bool json = false;
  std::string trace;
  std::string roofline;
  TimerFlags timer;

  bool needs_profile() const { return profile || !trace.empty() || !roofline.empty(); }
  bool needs_timer() const { return bench || compare || needs_profile(); }
};

VMOptions vm_options(const Options& options) {
  VMOptions vm;
  try {
    bindings::set_device(vm, options.device);
  } catch (const Error& error) {
    throw UsageError(str("--device: {}", error.what()));
  }
  if (options.plan && (vm.device || options.compare))
    throw UsageError("--plan cannot go with a fixed --device or --compare");
  vm.plan = options.plan;
  vm.fall_back_to_cpu = !options.no_fallback;
  // One run makes several VMs.
  vm.log = [warn = options.compile.warn, said = std::make_shared<std::set<std::string>>()](LogKind kind,
                                                                                           const std::string& line) {
    if (kind != LogKind::Warning) return warn(line);
    if (said->insert(line).second) warn("vmrun: " + line);
  };
  if (options.threads.value_or(1) < 1)
    throw UsageError(str("--threads: expected at least 1, found {}", *options.threads));
  vm.threads = options.threads.value_or(0);
  for (const std::string& plugin : options.plugins) load_plugin(plugin, vm);
  vm.cuda_graphs = !options.no_cuda_graphs;
  vm.machine_file = options.machine;
  // Timings are of a long-lived VM. A single run has to pay for opening the GPU all by itself.
  vm.expected_calls = options.needs_timer() ? 0 : 1;
  return vm;
}

// Null for a compiled file.
std::unique_ptr<Program> read_source(const Options& options, const VMOptions& vm) {
  if (Executable::is_executable_file(options.graph) || options.graph.ends_with(".weft")) {
    if (options.diagnostics.need_source())
      fail("{}: --check, --dump and --stop-on-nan need the source, which a .weft file does not hold", options.graph);
    if (!options.compile.module.empty() || !options.compile.disabled_passes.empty() ||
        !options.compile.precision.empty() || !options.compile.kept_in_float32.empty()) {
      throw UsageError(
          "--module, --precision, --keep-float32 and --disable-pass apply to source; this file is compiled already");
    }
    return nullptr;
  }
  CompileOptions compile = options.compile;
  if (compile.function.empty() && !options.info) compile.function = "main";
  compile.external_operators = bindings::registered_names(vm);
  bool needs_both = !vm.device || options.compare || options.explain;
  if (needs_both || vm.device == DeviceKind::Cpu) compile.targets.emplace_back("cpu:native");
  if (needs_both || vm.device == DeviceKind::Cuda) compile.targets.emplace_back("cuda");
  compile.build_cuda_on_first_use = true;
  return bindings::read_with_compiler(options.graph, compile);
}

std::vector<Benchmark> compare_devices(const Executable& executable, const Options& options, VMOptions vm,
                                       const std::vector<Tensor>& inputs) {
  std::vector<Benchmark> comparison;
  for (std::optional<DeviceKind> device :
       std::initializer_list<std::optional<DeviceKind>>{DeviceKind::Cpu, DeviceKind::Cuda, std::nullopt}) {
    vm.device = device;
    try {
      comparison.push_back(
          run_benchmark(executable, options.compile.function, vm, inputs, options.resident, options.timer.options()));
    } catch (const Error& error) {
      if (!device) throw;
      comparison.push_back({std::string(device_name(*device)), error.what()});
    }
  }
  return comparison;
}

void run_once(const Executable& executable, const Options& options, const VMOptions& settings,
              const std::vector<Tensor>& inputs, Report& report) {
  VM vm(executable, settings);
  Function function = vm.function(options.compile.function);
  std::vector<Tensor> placed = moved_to(inputs, options.resident ? Device::cuda(settings.gpu_index) : Device::cpu());
  report.results.resize(function.signature().results.size());
  function.call(placed, report.results, options.resident ? ResultsOn::Gpu : ResultsOn::Host);
  if (options.explain) report.placements = vm.explain();
  report.results = moved_to(report.results, Device::cpu());
}

bool is_size_of(const Signature& signature, const std::string& name) {
  return std::ranges::any_of(signature.parameters, [&](const Parameter& parameter) {
    return parameter.shape && std::ranges::count(*parameter.shape, name) > 0;
  });
}

void check_outputs(const Options& options) {
  if (!options.trace.empty() && options.trace == options.roofline)
    throw UsageError("--trace and --roofline name the same file");
  std::vector<std::string> sources = {options.graph};
  for (const std::string& word : options.inputs.words)
    sources.insert(sources.end(), {word, word.substr(word.find('=') + 1)});
  for (const std::string& output : {options.trace, options.roofline}) {
    for (const std::string& source : sources) {
      std::error_code ignored;
      if (std::filesystem::equivalent(source, output, ignored)) fail("{}: the output would replace an input", output);
    }
  }
}

std::vector<StagedFile> stage_profile_files(const Options& options, const std::string& function,
                                            const ProfileSummary& profile) {
  std::vector<StagedFile> files;
  if (!options.trace.empty()) {
    files.push_back(StagedFile(options.trace, {trace_json(function, profile)}));
    if (profile.sample.events.size() == Profile::kMostEvents)
      options.compile.warn(str("{}: warning: the trace stops after {} events", options.trace, Profile::kMostEvents));
  }
  if (!options.roofline.empty()) files.push_back(StagedFile(options.roofline, {roofline_svg(function, profile)}));
  return files;
}

void run_calibration(const Options& options) {
  if (!options.graph.empty() || options.threads || !options.machine.empty() || options.device == "cpu")
    throw UsageError(
        "--calibrate measures the whole machine, and takes no GRAPH, --threads, --machine or --device cpu");
  VMOptions vm = vm_options(options);
  Calibration calibration = calibrate(vm.gpu_index, /*needs_gpu=*/vm.device.has_value());
  for (const std::string& warning : calibration.warnings) options.compile.warn("warning: " + warning);
  write_to_stdout(calibration.profile);
  options.compile.warn("stored in " + calibration.path);
}

void run(const Options& options) {
  if (options.calibrate) return run_calibration(options);
  if (options.graph.empty()) throw UsageError("expected a GRAPH");
  if ((options.resident || options.timer.any_given()) && !options.needs_timer())
    throw UsageError("--resident and the timer's options go with --bench, --compare, --profile, --trace or --roofline");
  TimerOptions timer = options.timer.options();
  check_outputs(options);
  const Tolerance& tolerance = options.diagnostics.tolerance;
  if (!(tolerance.rtol.value_or(0) >= 0 && tolerance.atol.value_or(0) >= 0))
    throw UsageError("--rtol and --atol: expected a number that is not negative");
  Deadline deadline(options.timeout);
  VMOptions vm = vm_options(options);
  std::vector<MemoryLimit> limits = parse_memory_limits(options.memory_limits, vm.gpu_index);
  std::unique_ptr<Program> program = read_source(options, vm);
  Executable executable = program ? program->compile() : Executable::load(options.graph);
  if (options.info) return write_to_stdout(describe_executable(executable, options.compile.defines, options.json));
  const Signature& signature = executable.function(options.compile.function);
  for (const auto& define : options.compile.defines) {
    if (!program && !is_size_of(signature, define.first)) {
      options.compile.warn(
          str("{}: warning: --define {} has no effect: only symbolic sizes are left in a compiled file", options.graph,
              define.first));
    }
  }
  // Only now, so that a limit cannot change what the compiler folds.
  for (const MemoryLimit& limit : limits) limit.pool.set_limit(limit.bytes);
  std::vector<Tensor> inputs = gather_inputs(signature, options.inputs, options.compile.defines);

  const DiagnosticOptions& diagnostics = options.diagnostics;
  if (diagnostics.stop_on_nan) stop_on_nan(*program, signature.name, inputs, vm);

  // Timing comes first, so that its first call is really the first.
  Report report{signature.name};
  for (const TensorType& result : signature.results) report.result_names.push_back(result.name);
  if (options.bench)
    report.benchmark = run_benchmark(executable, options.compile.function, vm,
                                     bindings::fresh_inputs(signature, inputs), options.resident, timer);
  if (options.compare)
    report.comparison = compare_devices(executable, options, vm, bindings::fresh_inputs(signature, inputs));
  std::optional<ProfileSummary> profile;
  if (options.needs_profile()) {
    profile = run_profile(executable, options.compile.function, vm, bindings::fresh_inputs(signature, inputs),
                          options.resident, timer);
    if (options.profile || !options.roofline.empty()) rate_against(measure_rooflines(profile->sample, vm), *profile);
    if (options.profile) report.profile = profile;
  }
  run_once(executable, options, vm, bindings::fresh_inputs(signature, inputs), report);
  if (diagnostics.check) {
    std::string reference = program->check(signature.name, inputs, report.results, vm, diagnostics.tolerance);
    report.checks.push_back("check passed: the results agree with " + reference);
  }
  if (!diagnostics.dumps.empty()) report.dumps = dump_values(*program, signature.name, inputs, vm, diagnostics.dumps);
  deadline.lift();
  std::vector<StagedFile> files =
      profile ? stage_profile_files(options, signature.name, *profile) : std::vector<StagedFile>();
  if (!options.output.empty()) {
    write_results(options.output, report.results, report.dumps);
    // It may be an input, or somebody's only copy, so it stays.
    if (std::optional<std::string> stale = find_result(options.output, report.results.size()))
      options.compile.warn(str("{}: warning: this is not a result of this run, and was left as it is", *stale));
  }
  for (StagedFile& file : files) file.commit();
  if (!diagnostics.expected.empty()) {
    expect_results(report.results, diagnostics.expected, diagnostics.tolerance);
    report.checks.push_back("the results agree with " + join(diagnostics.expected));
  }
  report.show_results = options.output.empty();
  write_to_stdout(options.json ? report_json(report) : report_text(report));
}

}  // namespace
}  // namespace weft::tools

int main(int argc, char** argv) {
  weft::tools::Options options;
  weft::tools::CommandLine line("vmrun", "Runs a graph on the CPU or the GPU, whichever is predicted to be faster.");
  line.option("graph", options.graph, "GRAPH", "A TVMScript, ONNX or .weft file");
  line.option("inputs", options.inputs.words, "INPUT",
              "FILE.npy in parameter order, NAME=FILE.npy, NAME=NUMBER, or an .npz or .safetensors file");
  line.flag("--random", options.inputs.random, "Make seeded values for the inputs not given");
  line.flag("--cast", options.inputs.cast, "Convert inputs of another dtype");
  line.flag("--info", options.info, "List the functions, inputs, outputs, targets and memory needs, and run nothing");
  line.compile_options(options.compile);
  line.option("--device", options.device, "DEVICE", "auto (the default), cpu, cuda or cuda:N");
  line.option("--plan", options.plan, "N", "Run the plan that --explain lists under this number");
  line.flag("--no-fallback", options.no_fallback, "Fail, rather than use the CPU, if auto cannot use the GPU");
  line.option("--threads", options.threads, "N", "CPU threads; by default, all that the process may use");
  line.flag("--calibrate", options.calibrate,
            "Measure this machine, and print and store the profile that prices plans");
  line.option("--machine", options.machine, "FILE", "Price plans with this machine profile, and not the stored one");
  line.option("--memory-limit", options.memory_limits, "POOL=SIZE", "Bound the cpu, cuda or pinned pool: cuda=2GiB");
  line.option("--timeout", options.timeout, "SECONDS", "Fail if compiling and running take longer");
  line.flag("--no-cuda-graphs", options.no_cuda_graphs, "Launch each GPU kernel by itself, however often it repeats");
  line.option("--plugin", options.plugins, "LIB.so", "Load functions for R.call_packed and R.call_dps_packed");
  line.option("--output", options.output, "DIR", "Write the results as DIR/0.npy, DIR/1.npy, ...");
  line.flag("--check", options.diagnostics.check,
            "Compare with the unoptimised program, and name the first kernel that diverges");
  line.option("--expect", options.diagnostics.expected, "FILE",
              "Compare with the tensors in a file, or in a folder that --output wrote");
  line.option("--dump", options.diagnostics.dumps, "NAME",
              "Show an intermediate value; with --output, write DIR/NAME.npy");
  line.flag("--stop-on-nan", options.diagnostics.stop_on_nan, "Fail at the first kernel that gives a NaN");
  line.option("--rtol", options.diagnostics.tolerance.rtol, "X", "Relative tolerance of a comparison");
  line.option("--atol", options.diagnostics.tolerance.atol, "X", "Absolute tolerance of a comparison");
  line.flag("--bench", options.bench, "Time copying in, computing, copying out, and all three");
  line.flag("--compare", options.compare, "Time cpu, cuda and auto side by side");
  line.flag("--resident", options.resident, "While timing, inputs start and results stay on the GPU");
  line.flag("--profile", options.profile, "Time each kernel and copy, and compare it with this machine's roofline");
  line.option("--trace", options.trace, "FILE.json", "Write the timeline of one call, for Perfetto");
  line.option("--roofline", options.roofline, "FILE.svg", "Draw the kernels under this machine's roofline");
  options.timer.add_to(line);
  line.flag("--explain", options.explain, "Show each plan's predicted time, and where each kernel went and why");
  line.flag("--json", options.json, "Print one JSON object");
  return line.run(argc, argv, [&] { weft::tools::run(options); });
}
