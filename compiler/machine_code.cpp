#include "compiler/machine_code.h"

#include <zstd.h>

#include <algorithm>

#include "ir/tensor_cores.h"
#include "kernels/cuda/cuda_source.h"
#include "kernels/cuda/nvrtc.h"
#include "kernels/llvm/cpu_code.h"

namespace weft::compiler {
namespace {

using Unit = std::vector<const ir::LoopFunction*>;
using Job = std::function<void()>;

// Fixed, so that the file is the same however many cores built it.
constexpr size_t kKernelsPerUnit = 8;

std::vector<Unit> cut_into_units(const Unit& kernels, size_t each = kKernelsPerUnit) {
  std::vector<Unit> units((kernels.size() + each - 1) / each);
  for (size_t i = 0; i < kernels.size(); ++i) units[i / each].push_back(kernels[i]);
  return units;
}

// A kernel for the tensor cores is slow to compile, and for Hopper is compiled twice. So those keep to themselves, in
// units for many cores to share.
std::vector<Unit> cuda_units(const Unit& kernels) {
  constexpr size_t kEnoughUnits = 16;
  Unit slow;
  Unit others;
  for (const ir::LoopFunction* kernel : kernels) (uses_tensor_cores(kernel->body) ? slow : others).push_back(kernel);
  std::vector<Unit> units = cut_into_units(slow, std::min(slow.size() / kEnoughUnits + 1, kKernelsPerUnit));
  ir::append(units, cut_into_units(others));
  return units;
}

void plan_cpu_code(passes::Assembly& assembly, int level, std::vector<Job>& jobs) {
  schema::ExecutableT& tables = assembly.tables;
  schema::CpuCodeT& code =
      *((tables.cpu ? tables.later_cpus.emplace_back() : tables.cpu) = std::make_unique<schema::CpuCodeT>());
  code.level = level;
  code.kernel_interface_version = kKernelInterfaceVersion;
  Unit own = kernels_for(assembly, DeviceKind::Cpu);
  std::erase_if(own, [&](const ir::LoopFunction* kernel) {
    return tables.kernels[kernel - assembly.kernels.data()]->unit != tables.later_cpus.size();
  });
  for (const Unit& unit : cut_into_units(own)) {
    jobs.emplace_back([=, blob = code.objects.emplace_back(std::make_unique<schema::BlobT>()).get()] {
      std::string object = kernels::compile_for_cpu(unit, level, kernels::CpuForm::Object);
      blob->bytes.assign(object.begin(), object.end());
    });
  }
}

// Code for three GPUs can outweigh a small model, and shrinks to a sixth.
std::vector<uint8_t> compressed(std::string_view code) {
  constexpr int kLevel = 12;
  std::vector<uint8_t> bytes(ZSTD_compressBound(code.size()));
  size_t size = ZSTD_compress(bytes.data(), bytes.size(), code.data(), code.size(), kLevel);
  if (ZSTD_isError(size) != 0) fail("cannot compress the CUDA code: {}", ZSTD_getErrorName(size));
  bytes.resize(size);
  return bytes;
}

// PTX is for the GPUs that have no binary. The later its version, the more instructions it may use.
int sm_of_ptx(const std::vector<int>& sms) {
  size_t last = 0;
  while (last + 1 < sms.size() && sms[last + 1] <= sms[last] / 10 * 10 + 10) ++last;
  return sms[last];
}

void plan_cuda_code(passes::Assembly& assembly, const std::vector<int>& sms, bool defer, std::vector<Job>& jobs) {
  for (const Unit& unit : cuda_units(kernels_for(assembly, DeviceKind::Cuda))) {
    for (const ir::LoopFunction* kernel : unit)
      assembly.tables.kernels[kernel - assembly.kernels.data()]->unit = assembly.tables.cuda.size();
    schema::CudaUnitT* stored = assembly.tables.cuda.emplace_back(std::make_unique<schema::CudaUnitT>()).get();
    std::string source = kernels::cuda_source(unit);
    if (defer) {
      stored->source = source;
      continue;
    }
    for (int sm : sms) {
      jobs.emplace_back([=, gives_ptx = sm == sm_of_ptx(sms),
                         cubin = stored->cubins.emplace_back(std::make_unique<schema::CubinT>()).get()] {
        kernels::CudaBinary binary = kernels::compile_cuda(source, sm, gives_ptx);
        cubin->sm = sm;
        cubin->bytes = compressed(binary.cubin);
        cubin->is_compressed = true;
        if (gives_ptx) stored->compressed_ptx = compressed(binary.ptx);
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

vm::CudaBuilder cuda_builder(const std::optional<DiskCache>& cache, bool shows_progress) {
  return [=](const std::vector<std::string_view>& sources, int sm) {
    std::vector<std::string> cubins(sources.size());
    std::string target = str("sm_{} {}", sm, kernels::nvrtc_version());
    passes::Progress progress(shows_progress);
    passes::in_parallel(sources.size(), progress, "building CUDA code", [&](size_t i) {
      auto build = [&] { return kernels::compile_cuda(sources[i], sm).cubin; };
      cubins[i] = cache ? cache->remembered(DiskCache::key_of({sources[i], target}) + ".cubin", build) : build();
    });
    return cubins;
  };
}

Executable build_executable(passes::Assembly& assembly, const TargetList& targets, vm::CudaBuilder build_cuda,
                            passes::Progress& progress) {
  std::vector<Job> jobs;
  for (int level : targets.cpu_levels) plan_cpu_code(assembly, level, jobs);
  plan_cuda_code(assembly, targets.sms, build_cuda != nullptr, jobs);
  passes::in_parallel(jobs.size(), progress, "generating code", [&](size_t i) { jobs[i](); });
  auto write_constant = [&](size_t index, char* bytes) { assembly.constants[index].write_to(bytes); };
  return vm::Image::open(bytecode::write_container(assembly.tables, write_constant), std::move(build_cuda));
}

}  // namespace weft::compiler
