// The parts of weft/tensor.h that need no device.
#include "weft/tensor.h"

#include "vm/base/tensor_block.h"

namespace weft {
namespace {

constexpr std::array<std::string_view, kDTypeCount> kDTypeNames = {"bool",     "int8",    "int16",  "int32",  "int64",
                                                                   "uint8",    "uint16",  "uint32", "uint64", "float16",
                                                                   "bfloat16", "float32", "float64"};

}  // namespace

std::string_view dtype_name(DType dtype) { return kDTypeNames.at(static_cast<size_t>(dtype)); }

std::optional<DType> parse_dtype(std::string_view name) {
  for (int i = 0; i < kDTypeCount; ++i) {
    if (kDTypeNames[i] == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

int dtype_size(DType dtype) { return bytes_of(dtype); }

Tensor::Tensor(const Tensor& other) noexcept : block_(other.block_ != nullptr ? other.block_->retain() : nullptr) {}

void Tensor::drop() noexcept { block_->release(); }

DType Tensor::dtype() const { return block_->dtype; }
std::span<const int64_t> Tensor::shape() const { return block_->shape(); }
Device Tensor::device() const { return block_->device; }
void* Tensor::data() const { return block_->data; }
int64_t Tensor::size() const { return block_->size_bytes / bytes_of(block_->dtype); }
int64_t Tensor::size_bytes() const { return block_->size_bytes; }

}  // namespace weft
