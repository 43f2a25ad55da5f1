// The parts of weft/tensor.h that allocate and copy.
#include "vm/base/text.h"
#include "vm/devices/gpu.h"

namespace weft {

Tensor Tensor::empty(DType dtype, std::span<const int64_t> shape, Device device) {
  if (device.kind == DeviceKind::Cpu) return TensorBlock::adopt(vm::host_pool().allocate(dtype, shape));
  vm::Gpu& gpu = vm::open_gpu(device.index);
  Tensor tensor = TensorBlock::adopt(gpu.pool().allocate(dtype, shape));
  // The caller may write with a stream of their own, so the memory's earlier work has to be over.
  if (tensor.block_->stream != TensorBlock::kNoStream) gpu.wait_for_all();
  tensor.block_->stream = TensorBlock::kNoStream;
  return tensor;
}

Tensor Tensor::borrow(void* data, DType dtype, std::span<const int64_t> shape, Device device) {
  if (reinterpret_cast<uintptr_t>(data) % bytes_of(dtype) != 0) {
    fail("the memory of a {} tensor must be aligned to {} bytes", dtype_name(dtype), bytes_of(dtype));
  }
  if (data == nullptr && checked_size_bytes(dtype, shape) > 0) {
    fail("expected memory for a tensor of {}, found a null pointer", type_text(dtype, shape));
  }
  return TensorBlock::adopt(vm::wrap_memory(data, device, dtype, shape));
}

Tensor Tensor::to(Device target) const {
  if (device() == target) return *this;
  if (device().kind == DeviceKind::Cuda && target.kind == DeviceKind::Cuda) return to(Device::cpu()).to(target);
  Tensor copy = empty(dtype(), shape(), target);
  if (size_bytes() == 0) return copy;
  if (target.kind == DeviceKind::Cuda) {
    vm::open_gpu(target.index).run_and_wait([&](vm::GpuStream& stream) {
      stream.upload(copy.data(), data(), size_bytes());
    });
  } else {
    vm::Gpu& gpu = vm::open_gpu(device().index);
    if (block_->root()->stream != TensorBlock::kNoStream) gpu.wait_for_all();
    gpu.run_and_wait([&](vm::GpuStream& stream) { stream.download(copy.data(), data(), size_bytes()); });
  }
  return copy;
}

}  // namespace weft
