// Finding a wrong number: comparing with the unoptimised program, and watching values in the middle of a run.
#include <algorithm>
#include <cstring>
#include <deque>

#include "compiler/graph_program.h"
#include "compiler/machine_code.h"
#include "compiler/taps.h"
#include "ir/graph_interpreter.h"
#include "passes/passes.h"
#include "vm/base/compare.h"
#include "vm/base/host_builtins.h"
#include "vm/base/host_cpu.h"
#include "weft/profile.h"

namespace weft::compiler {
namespace {

// A few seconds of the interpreter.
constexpr int64_t kMostInterpretedOperations = 50'000'000;

// On the host, and safe from a function that writes into its inputs.
std::vector<Tensor> copies_of(const std::vector<Tensor>& tensors) {
  std::vector<Tensor> copies;
  for (const Tensor& tensor : tensors) {
    Tensor host = tensor.to(Device::cpu());
    if (copies.emplace_back(Tensor::empty(host.dtype(), host.shape())).size() > 0)
      std::memcpy(copies.back().data(), host.data(), host.size_bytes());
  }
  return copies;
}

// The run that the user asked for has printed already.
VMOptions silenced(VMOptions options) {
  options.host_functions[std::string(kPrintFunction)] = [](std::span<const Tensor>) { return std::vector<Tensor>(); };
  return options;
}

bool is_made_by_kernel(const ir::Node& node, const ir::Buffer& /*output*/) { return is_kernel(node); }

}  // namespace

std::vector<Tensor> GraphProgram::run(ir::Module module, const std::string& function, const std::vector<Tensor>& inputs,
                                      const VMOptions& options, bool plain_loops) const {
  TargetList targets = plain_loops ? TargetList{{host_cpu_level()}} : parse_targets(options_.targets);
  VMOptions settings = silenced(options);
  if (plain_loops) {
    passes::optimise(module, {.has_meaning = true, .only_required = true});
    settings.device = DeviceKind::Cpu;
  } else {
    // Taps cut regions, and a nest may only overwrite what its own region made.
    passes::prepare_updates(module);
  }
  passes::Assembly assembly =
      plain_loops ? passes::assemble(std::move(module), {.cpu_level = host_cpu_level(), .plain_loops = true})
                  : assemble(std::move(module), targets);
  VM vm(build_executable(assembly, targets, cuda_builder()), settings);
  return vm.function(function)(copies_of(inputs));
}

std::string GraphProgram::check(const std::string& function, const std::vector<Tensor>& inputs,
                                const std::vector<Tensor>& results, const VMOptions& options,
                                const Tolerance& asked) const {
  // A last bit before a factor is rounded becomes a step of the half type after it. TF32's steps are float16's.
  Tolerance tolerance = asked;
  if (pipeline_.mixes_precision && !asked.rtol) tolerance.rtol = usual_rtol(pipeline_.half.value_or(DType::Float16));
  return with_diagnostics([&]() -> std::string {
    ir::Module written = optimised(passes::kLastPassOfMeaning);
    ir::Module fused = written;
    passes::PipelineOptions rest = pipeline_as_compiled();
    rest.has_meaning = true;
    passes::optimise(fused, rest);

    // The interpreter has no stream to give a function.
    bool interprets = options.gpu_functions.empty() &&
                      count_operations(fused, function, inputs, options) <= kMostInterpretedOperations;
    std::string reference =
        interprets ? "the unoptimised program on the interpreter" : "the unoptimised program as plain compiled loops";
    auto run_reference = [&](const VMOptions& settings) {
      return interprets ? ir::interpret(written, function, copies_of(inputs), settings)
                        : run(written, function, inputs, settings, true);
    };
    std::vector<Tensor> expected = run_reference(options);
    std::string failure;
    for (size_t i = 0; i < expected.size() && failure.empty(); ++i) {
      std::string difference = describe_difference(results.at(i).to(Device::cpu()), expected[i], tolerance);
      if (!difference.empty())
        failure = str("{}: result {} is not that of {}: {}", source_.path(), i, reference, difference);
    }
    if (failure.empty()) return reference;

    // Both run again, and the outputs of kernels are compared in the order in which the optimised program makes them.
    Taps found(fused, is_made_by_kernel);
    std::unordered_map<ir::Buffer, std::deque<Tensor>> wanted;
    for (const Taps::Tap& tap : found.all()) wanted[tap.tensor];
    Taps known(written, [&](const ir::Node&, const ir::Buffer& output) { return wanted.contains(output); });
    run_reference(known.listening(
        options, [&](const Taps::Tap& tap, const Tensor& value) { wanted[tap.tensor].push_back(value); }));
    auto compare = [&](const Taps::Tap& tap, const Tensor& value) {
      std::deque<Tensor>& values = wanted[tap.tensor];
      if (values.empty()) return;
      std::string difference = describe_difference(value, values.front(), tolerance);
      if (!difference.empty())
        fail("{}\nThe first value to diverge is {}: {}\n{}", failure, tap.tensor->name, difference, tap.origin);
      values.pop_front();
    };
    run(fused, function, inputs, found.listening(options, compare), false);
    fail("{}\nNo kernel diverged when the program was run again, a kernel at a time.", failure);
  });
}

int64_t GraphProgram::count_operations(ir::Module module, const std::string& function,
                                       const std::vector<Tensor>& inputs, VMOptions options) const {
  options.device = DeviceKind::Cpu;
  TargetList targets{{host_cpu_level()}};
  passes::Assembly assembly =
      passes::assemble(std::move(module), {.cpu_level = host_cpu_level(), .last_rule_only = true});
  VM vm(build_executable(assembly, targets, cuda_builder()), silenced(options));
  int64_t operations = 0;
  for (const ProfileRow& row : vm.profile([&] { vm.function(function)(copies_of(inputs)); }).rows)
    operations += row.operations;
  return operations;
}

void GraphProgram::observe(const std::string& function, const std::vector<Tensor>& inputs, const VMOptions& options,
                           const std::vector<std::string>& names,
                           const std::function<void(const Observation&)>& observer) const {
  with_diagnostics([&] {
    // Values are tapped before the passes, which might otherwise fuse them away.
    ir::Module module = names.empty() ? as_read() : read(names, {});
    Taps taps(module, [&](const ir::Node& node, const ir::Buffer&) {
      return names.empty() && (is_kernel(node) || node.as<ir::Operator>());
    });
    VMOptions settings = taps.listening(options, [&](const Taps::Tap& tap, const Tensor& value) {
      observer({tap.tensor->name, tap.item, tap.origin, value});
    });
    for (const std::string& name : names) {
      settings.host_functions[watch_function(name)] = [&](std::span<const Tensor> values) {
        for (int item = 0; const Tensor& value : copies_of({values.begin(), values.end()}))
          observer({name, item++, "", value});
        return std::vector<Tensor>();
      };
    }
    passes::optimise(module, pipeline_as_compiled());
    run(module, function, inputs, settings, false);
  });
}

}  // namespace weft::compiler
