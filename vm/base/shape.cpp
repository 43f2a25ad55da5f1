#include "vm/base/shape.h"

#include <algorithm>

#include "vm/base/text.h"

namespace weft {
namespace {

constexpr int64_t kShownAtEachEnd = 3;
constexpr int64_t kShownWhole = 16;

std::string list_text(std::span<const int64_t> values) {
  return "[" + join_each(values, [](int64_t value) { return std::to_string(value); }) + "]";
}

std::string slice_text(const Tensor& tensor, size_t axis, int64_t offset) {
  if (axis == tensor.shape().size()) {
    return scalar_text(tensor.dtype(), read_element(tensor.dtype(), tensor.data(), offset));
  }
  int64_t extent = tensor.shape()[axis];
  int64_t shown = axis + 1 == tensor.shape().size() ? kShownAtEachEnd : 1;
  std::vector<std::string> parts;
  for (int64_t i = 0; i < extent; ++i) {
    if (i == shown && extent > 2 * shown && tensor.size() > kShownWhole) {
      parts.emplace_back("...");
      i = extent - shown;
    }
    parts.push_back(slice_text(tensor, axis + 1, offset * extent + i));
  }
  return "[" + join(parts) + "]";
}

}  // namespace

std::string type_text(DType dtype, std::span<const int64_t> shape) {
  return std::string(dtype_name(dtype)) + list_text(shape);
}

void fail_on_shape(DType dtype, std::span<const int64_t> shape) {
  if (shape.size() > kMaxRank) fail("a tensor may have at most {} axes, found {}", kMaxRank, shape.size());
  if (std::ranges::any_of(shape, [](int64_t extent) { return extent < 0; })) {
    fail("a tensor's extents cannot be negative, found {}", type_text(dtype, shape));
  }
  fail("a tensor may hold at most 2^48 bytes, found {}", type_text(dtype, shape));
}

std::string index_text(std::span<const int64_t> shape, int64_t offset) {
  std::vector<int64_t> indices(shape.size());
  for (size_t axis = shape.size(); axis-- > 0;) {
    indices[axis] = offset % shape[axis];
    offset /= shape[axis];
  }
  return list_text(indices);
}

std::string elements_text(const Tensor& tensor) { return tensor.size() == 0 ? "[]" : slice_text(tensor, 0, 0); }

}  // namespace weft
