#include "compiler/machine_code.h"

#include <future>

#include "kernels/cuda/cuda_source.h"
#include "kernels/cuda/nvrtc.h"
#include "kernels/llvm/cpu_code.h"
#include "vm/base/host_cpu.h"
#include "vm/image.h"

namespace weft::compiler {
namespace {

using Unit = std::vector<const ir::LoopFunction*>;
using Job = std::function<void()>;

// Fixed, so that the file is the same however many cores built it. NVRTC pays more for each unit that it starts.
constexpr size_t kCpuKernelsPerUnit = 8;
constexpr size_t kCudaKernelsPerUnit = 32;

std::vector<Unit> cut_into_units(const Unit& kernels, size_t per_unit) {
  std::vector<Unit> units((kernels.size() + per_unit - 1) / per_unit);
  for (size_t i = 0; i < kernels.size(); ++i) units[i / per_unit].push_back(kernels[i]);
  return units;
}

void run_all(const std::vector<Job>& jobs) {
  std::atomic<size_t> next = 0;
  auto work = [&] {
    for (size_t i = next++; i < jobs.size(); i = next++) jobs[i]();
  };
  std::vector<std::future<void>> helpers;
  while (helpers.size() + 1 < std::min<size_t>(jobs.size(), usable_cores()))
    helpers.push_back(std::async(std::launch::async, work));
  work();
  for (std::future<void>& helper : helpers) helper.get();
}

void plan_cpu_code(passes::Assembly& assembly, int level, std::vector<Job>& jobs) {
  schema::CpuCodeT& code = *(assembly.tables.cpu = std::make_unique<schema::CpuCodeT>());
  code.level = level;
  code.kernel_interface_version = kKernelInterfaceVersion;
  for (const Unit& unit : cut_into_units(kernels_for(assembly, DeviceKind::Cpu), kCpuKernelsPerUnit)) {
    jobs.emplace_back([=, blob = code.objects.emplace_back(std::make_unique<schema::BlobT>()).get()] {
      std::string object = kernels::compile_for_cpu(unit, level, kernels::CpuForm::Object);
      blob->bytes.assign(object.begin(), object.end());
    });
  }
}

void plan_cuda_code(passes::Assembly& assembly, const std::vector<int>& sms, bool defer, std::vector<Job>& jobs) {
  for (const Unit& unit : cut_into_units(kernels_for(assembly, DeviceKind::Cuda), kCudaKernelsPerUnit)) {
    for (const ir::LoopFunction* kernel : unit)
      assembly.tables.kernels[kernel - assembly.kernels.data()]->unit = assembly.tables.cuda.size();
    schema::CudaUnitT* stored = assembly.tables.cuda.emplace_back(std::make_unique<schema::CudaUnitT>()).get();
    std::string source = kernels::cuda_source(unit);
    if (defer) {
      stored->source = source;
      continue;
    }
    for (int sm : sms) {
      jobs.emplace_back(
          [=, is_oldest = sm == sms[0], cubin = stored->cubins.emplace_back(std::make_unique<schema::CubinT>()).get()] {
            kernels::CudaBinary binary = kernels::compile_cuda(source, sm);
            cubin->sm = sm;
            cubin->bytes.assign(binary.cubin.begin(), binary.cubin.end());
            if (is_oldest) stored->ptx = binary.ptx;
          });
    }
  }
}

}  // namespace

std::vector<const ir::LoopFunction*> kernels_for(const passes::Assembly& assembly, DeviceKind device) {
  Unit kernels;
  for (size_t i = 0; i < assembly.kernels.size(); ++i) {
    if (assembly.tables.kernels[i]->device == static_cast<uint8_t>(device)) kernels.push_back(&assembly.kernels[i]);
  }
  return kernels;
}

Executable build_executable(passes::Assembly& assembly, const TargetList& targets, bool defer_cuda) {
  std::vector<Job> jobs;
  if (targets.cpu_level > 0) plan_cpu_code(assembly, targets.cpu_level, jobs);
  plan_cuda_code(assembly, targets.sms, defer_cuda, jobs);
  run_all(jobs);
  std::vector<std::string_view> constants;
  for (const Tensor& constant : assembly.constants)
    constants.emplace_back(static_cast<const char*>(constant.data()), constant.size_bytes());
  vm::CudaBuilder build_cuda;
  if (defer_cuda) build_cuda = [](std::string_view source, int sm) { return kernels::compile_cuda(source, sm).cubin; };
  return vm::Image::open(bytecode::write_container(assembly.tables, constants), std::move(build_cuda));
}

}  // namespace weft::compiler
