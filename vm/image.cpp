#include "vm/image.h"

#include <zstd.h>

#include <deque>

#include "vm/base/host_cpu.h"
#include "vm/base/text.h"
#include "vm/bytecode/verifier.h"

namespace weft::vm {
namespace {

TensorType type_of(const schema::Parameter& stored) {
  TensorType type{stored.name()->str()};
  if (stored.dtype() >= 0) type.dtype = static_cast<DType>(stored.dtype());
  if (stored.any_rank()) return type;
  type.shape.emplace();
  for (const flatbuffers::String* extent : *stored.shape()) type.shape->push_back(extent->str());
  return type;
}

Signature signature_of(const schema::Function& function) {
  Signature signature{function.name()->str(), {}, static_cast<int>(function.input_count())};
  for (const schema::Parameter* stored : *function.parameters())
    signature.parameters.push_back({type_of(*stored), stored->result() >= 0, stored->read()});
  for (const schema::Parameter* stored : *function.results()) signature.results.push_back(type_of(*stored));
  signature.working_bytes = flatbuffers::GetString(function.working_bytes());
  return signature;
}

std::vector<NamedTensor> constants_in(const bytecode::Container& container) {
  std::vector<NamedTensor> constants;
  for (const schema::Constant* constant : *container.executable->constants()) {
    constants.push_back(
        {"", Tensor::borrow(const_cast<char*>(container.constants.data() + constant->offset()),
                            static_cast<DType>(constant->dtype()), bytecode::as_span(constant->shape()))});
  }
  return constants;
}

bool runs_on(const schema::Kernel& kernel, DeviceKind device) {
  return kernel.device() == static_cast<uint8_t>(device);
}

std::string decompressed(std::string_view frame) {
  constexpr uint64_t kLargestUnpackedBytes = 1 << 30;
  uint64_t size = ZSTD_getFrameContentSize(frame.data(), frame.size());
  std::string bytes(size <= kLargestUnpackedBytes ? size : 0, '\0');
  if (size > kLargestUnpackedBytes || ZSTD_decompress(bytes.data(), bytes.size(), frame.data(), frame.size()) != size)
    fail("the file is damaged: its CUDA code cannot be decompressed");
  return bytes;
}

// The highest level that this processor has. Failing any, the lowest: its functions can still use the GPU.
uint32_t best_cpu_code(const schema::Executable& tables) {
  std::vector<const schema::CpuCode*> codes = bytecode::cpu_codes(tables);
  uint32_t best = 0;
  while (best + 1 < codes.size() && codes[best + 1]->level() <= static_cast<uint32_t>(host_cpu_level())) ++best;
  return best;
}

}  // namespace

Executable Image::open(SharedBytes file, CudaBuilder build_cuda) {
  return Executable(std::make_shared<Image>(std::move(file), std::move(build_cuda)));
}

Image::Image(SharedBytes file, CudaBuilder build_cuda)
    : file_(std::move(file)),
      container_(bytecode::open_container(file_)),
      build_cuda_(std::move(build_cuda)),
      cpu_code_(best_cpu_code(tables())),
      constants_(constants_in(container_)) {
  bytecode::verify(tables());
  for (uint32_t i = 0; i < tables().functions()->size(); ++i) {
    const schema::Function& function = *tables().functions()->Get(i);
    if (!function.is_public() || function.cpu_code() != cpu_code_) continue;
    signatures_.push_back(signature_of(function));
    public_functions_.push_back(static_cast<int>(i));
  }
}

Image::~Image() {
  delete linked_;
  // The cache is full of this executable's sizes, which no other is likely to ask for.
  host_pool().trim();
  for (const auto& [gpu_index, residents] : residents_) {
    gpu_pool(gpu_index).trim();
    pinned_pool(gpu_index).trim();
  }
}

const std::vector<CpuKernel>& Image::cpu_kernels() const {
  static const std::vector<CpuKernel> kNone;
  if (tables().cpu() == nullptr) return kNone;
  const LinkedCode* first = linked_;
  if (first != nullptr) return first->kernels;
  const schema::CpuCode* code = bytecode::cpu_codes(tables())[cpu_code_];
  if (code->kernel_interface_version() > kKernelInterfaceVersion) fail("the CPU code needs a newer Weft");
  if (code->level() > static_cast<uint32_t>(host_cpu_level())) {
    fail("the CPU code needs {0}, but this processor is {1}; compile again with --target cpu:{1}",
         cpu_level_name(static_cast<int>(code->level())), cpu_level_name(host_cpu_level()));
  }
  std::vector<std::string_view> objects;
  for (const schema::Blob* object : *code->objects()) objects.push_back(bytecode::as_bytes(object->bytes()));
  std::unique_ptr<LinkedCode> code_here(new LinkedCode{CpuModule(objects)});
  for (const schema::Kernel* kernel : *tables().kernels()) {
    bool is_linked = runs_on(*kernel, DeviceKind::Cpu) && kernel->unit() == cpu_code_;
    code_here->kernels.push_back(is_linked ? code_here->module.find(kernel->symbol()->str()) : nullptr);
  }
  return (linked_.compare_exchange_strong(first, code_here.get()) ? code_here.release() : first)->kernels;
}

bool Image::is_loaded_on(int gpu_index) const {
  if (!gpu_is_open(gpu_index)) return false;
  std::lock_guard guard(gpu_mutex_);
  return residents_.contains(gpu_index);
}

const GpuResidents& Image::load_on(int gpu_index) const {
  Gpu& gpu = open_gpu(gpu_index);
  std::lock_guard guard(gpu_mutex_);
  if (auto found = residents_.find(gpu_index); found != residents_.end()) return found->second;
  GpuResidents residents;
  std::vector<std::string_view> sources;
  for (const schema::CudaUnit* unit : *tables().cuda()) sources.push_back(flatbuffers::GetStringView(unit->source()));
  std::vector<std::string> built;
  for (const schema::CudaUnit* unit : *tables().cuda()) {
    GpuCode code;
    std::deque<std::string> expanded;
    for (const schema::Cubin* cubin : *unit->cubins()) {
      std::string_view bytes = bytecode::as_bytes(cubin->bytes());
      if (cubin->is_compressed()) bytes = expanded.emplace_back(decompressed(bytes));
      code.binaries.push_back({static_cast<int>(cubin->sm()), bytes});
    }
    if (unit->compressed_ptx() != nullptr) {
      code.ptx = expanded.emplace_back(decompressed(bytecode::as_bytes(unit->compressed_ptx())));
    } else if (unit->ptx() != nullptr) {
      code.ptx = unit->ptx()->string_view();
    } else {
      if (!build_cuda_) fail("the file's CUDA code was never built; compile it again with vmcompile");
      code.build = [&](int sm) {
        if (built.empty()) built = build_cuda_(sources, sm);
        return built[residents.modules.size()];
      };
    }
    residents.modules.push_back(gpu.load(code));
  }
  for (const schema::Kernel* kernel : *tables().kernels()) {
    bool on_gpu = runs_on(*kernel, DeviceKind::Cuda);
    KernelTraits traits{kernel->shared_bytes(), kernel->awaits_earlier()};
    residents.kernels.push_back(on_gpu ? residents.modules[kernel->unit()]->find(kernel->symbol()->str(), traits)
                                       : nullptr);
  }
  return residents_[gpu_index] = std::move(residents);
}

}  // namespace weft::vm
