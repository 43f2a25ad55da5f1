#include "ir/constant.h"

#include <algorithm>
#include <cstring>

#include "vm/base/dtype.h"
#include "vm/base/shape.h"

namespace weft::ir {
namespace {

// The distances between neighbours along each of the axes in `order`, counted in elements.
std::vector<int64_t> strides_in(std::span<const int64_t> shape, const std::vector<size_t>& order) {
  std::vector<int64_t> strides;
  for (size_t axis : order) {
    strides.push_back(1);
    for (int64_t extent : shape.subspan(axis + 1)) strides.back() *= extent;
  }
  return strides;
}

template <size_t kBytes>
void gather_row(char* to, const char* from, int64_t count, int64_t stride) {
  for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * kBytes, from + i * stride * kBytes, kBytes);
}

}  // namespace

std::vector<int64_t> Constant::shape() const {
  if (order.empty()) return {given.shape().begin(), given.shape().end()};
  std::vector<int64_t> extents = {(given.shape()[order.back()] + panel_width - 1) / panel_width};
  for (size_t axis : order) extents.push_back(given.shape()[axis]);
  extents.back() = panel_width;
  return extents;
}

int64_t Constant::size_bytes() const { return checked_size_bytes(dtype(), shape()); }

void Constant::write_to(char* bytes) const {
  if (rounded_to) {
    Tensor rounded = Tensor::empty(*rounded_to, given.shape());
    round_to_halves(*rounded_to, {static_cast<const float*>(given.data()), static_cast<size_t>(given.size())},
                    static_cast<uint16_t*>(rounded.data()));
    return Constant{rounded, order, panel_width}.write_to(bytes);
  }
  const auto* source = static_cast<const char*>(given.data());
  if (order.empty()) {
    std::copy_n(source, given.size_bytes(), bytes);
    return;
  }
  const int64_t size = bytes_of(given.dtype());
  auto gather = size == 1 ? gather_row<1> : size == 2 ? gather_row<2> : size == 4 ? gather_row<4> : gather_row<8>;
  const std::vector<int64_t> extents = shape();
  const std::vector<int64_t> strides = strides_in(given.shape(), order);
  const int64_t columns = given.shape()[order.back()];
  for (int64_t first = 0; first < columns; first += panel_width) {
    const int64_t count = std::min(panel_width, columns - first);
    for (int64_t row = 0, rows = given.size() / columns; row < rows; ++row, bytes += panel_width * size) {
      int64_t position = first * strides.back();
      int64_t rest = row;
      for (size_t axis = order.size() - 1; axis > 0; rest /= extents[axis--])
        position += rest % extents[axis] * strides[axis - 1];
      gather(bytes, source + position * size, count, strides.back());
      std::fill(bytes + count * size, bytes + panel_width * size, 0);
    }
  }
}

Tensor Constant::value() const {
  if (order.empty() && !rounded_to) return given;
  Tensor moved = Tensor::empty(dtype(), shape());
  write_to(static_cast<char*>(moved.data()));
  return moved;
}

}  // namespace weft::ir
