// Whether two tensors agree, and where they do not.
#pragma once

#include <string>

#include "weft/tensor.h"

namespace weft {

/// Floats agree if they differ by at most atol + rtol * |expected|, or are both NaN. Other types must be equal.
struct Tolerance {
  /// By default, what a few roundings in the type add up to.
  std::optional<double> rtol;
  /// By default, rtol times the root mean square of the expected values, since sums cancel.
  std::optional<double> atol;
};

/// Empty if the host tensors agree.
std::string describe_difference(const Tensor& found, const Tensor& expected, Tolerance tolerance = {});

}  // namespace weft
