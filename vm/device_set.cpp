#include "vm/device_set.h"

#include <cstring>

#include "vm/base/host_cpu.h"
#include "vm/base/text.h"
#include "vm/devices/cpu_context.h"

namespace weft::vm {
namespace {

constexpr int kMaxThreads = 1024;

}  // namespace

DeviceSet::DeviceSet(const Image& image, const VMOptions& options) : image_(image), gpu_index_(options.gpu_index) {
  if (options.threads < 0 || options.threads > kMaxThreads) {
    fail("expected from 1 to {} threads, found {}", kMaxThreads, options.threads);
  }
  if (gpu_index_ < 0 || gpu_index_ >= kMaxGpus) fail("there is no cuda:{}", gpu_index_);
  prepare_context(context_, options.threads > 0 ? options.threads : usable_cores());
  static const std::vector<CpuKernel> kNoKernels;
  const std::vector<CpuKernel>& cpu_kernels = options.device == DeviceKind::Cuda ? kNoKernels : image.cpu_kernels();
  for (const schema::Launch* launch : *image.tables().launches()) {
    const schema::Kernel& kernel = *image.tables().kernels()->Get(launch->kernel());
    launches_.push_back({cpu_kernels.empty() ? nullptr : cpu_kernels[launch->kernel()], launch->kernel(),
                         launch->first_check(), static_cast<int>(kernel.threads()), kernel.check_count() > 0});
  }
}

void DeviceSet::prepare_gpu() {
  if (residents_ == nullptr) residents_ = &image_.load_on(gpu_index_);
}

char* DeviceSet::arena(DeviceKind device, int64_t bytes) {
  Tensor& arena = arenas_[static_cast<size_t>(device)];
  if (!arena || arena.size_bytes() < bytes) {
    arena = {};
    arena = TensorBlock::adopt(allocate(device, DType::UInt8, {&bytes, 1}));
  }
  return static_cast<char*>(arena.data());
}

void DeviceSet::switch_device(TensorRegister& tensor, DeviceKind device) {
  if (tensor.other.block == nullptr && tensor.constant >= 0) {
    prepare_gpu();
    tensor.other = HeldBlock::borrowed(TensorBlock::of(residents_->constants[tensor.constant]));
  } else if (tensor.other.block == nullptr) {
    tensor.other = HeldBlock::fresh(allocate(device, tensor->dtype, tensor->shape()));
    copy(tensor.other.block, tensor.current.block);
  }
  std::swap(tensor.current, tensor.other);
}

void DeviceSet::copy(TensorBlock* to, TensorBlock* from) {
  int64_t bytes = from->size_bytes;
  if (bytes == 0) return;
  bool to_gpu = to->device.kind == DeviceKind::Cuda;
  bool from_gpu = from->device.kind == DeviceKind::Cuda;
  if (!to_gpu && !from_gpu) {
    std::memmove(to->data, from->data, bytes);
    return;
  }
  GpuStream& gpu = stream();
  if (to_gpu) gpu.use(to);
  if (from_gpu) gpu.use(from);
  auto enqueue = [&] {
    if (to_gpu && from_gpu) return gpu.copy(to->data, from->data, bytes);
    return to_gpu ? gpu.upload(to->data, from->data, bytes) : gpu.download(to->data, from->data, bytes);
  };
  if (profiler_ == nullptr) {
    enqueue();
  } else {
    profiler_->add_copy(from->device.kind, to->device.kind, bytes, gpu.time(enqueue));
  }
  if (!to_gpu) {
    // The download waited for every kernel before it; what a failed one left must not be used.
    gpu_busy_ = false;
    raise_gpu_failure();
  }
}

void DeviceSet::run_on_cpu_timed(uint32_t launch, const int64_t* arguments) {
  int32_t status = 0;
  profiler_->add_launch(launch, host_time_us([&] { status = launches_[launch].cpu_kernel(arguments, &context_); }));
  if (status != 0) fail_on(std::exchange(context_.failure, {}));
}

void DeviceSet::run_on_gpu(uint32_t launch, int64_t blocks, int64_t* arguments, size_t count) {
  if (blocks <= 0) return;
  const Launch& site = launches_[launch];
  GpuStream& gpu = stream();
  if (site.can_fail) {
    arguments[count++] = reinterpret_cast<int64_t>(gpu.failure_record());
    arguments[count++] = site.first_check;
  }
  auto enqueue = [&] { gpu.launch(residents_->kernels[site.kernel], blocks, site.threads, {arguments, count}); };
  if (profiler_ == nullptr) return enqueue();
  profiler_->add_launch(launch, gpu.time(enqueue));
}

void DeviceSet::wait_for_gpu() {
  gpu_busy_ = false;
  stream_->wait();
  raise_gpu_failure();
}

void DeviceSet::raise_gpu_failure() {
  KernelFailure failure = stream_->take_failure();
  if (failure.check != KernelFailure::kNone) fail_on(failure);
}

void DeviceSet::abandon() noexcept {
  try {
    wait();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the caller is told of the first error
  }
}

void DeviceSet::fail_on(KernelFailure failure) const {
  if (failure.check == KernelFailure::kCancelled) fail("the call was cancelled");
  if (failure.check == KernelFailure::kOutOfMemory) {
    fail("out of host memory: a kernel's own buffer needs {} bytes", failure.first_value);
  }
  invariant(failure.check > 0 && failure.check <= image_.tables().strings()->size(), "a kernel named an unknown check");
  throw Error(fill_values(image_.string(failure.check - 1), std::to_string(failure.first_value),
                          std::to_string(failure.second_value)));
}

}  // namespace weft::vm
