// Whether two tensors agree, and where they do not.
#pragma once

#include <string>

#include "weft/compiler.h"

namespace weft {

/// Empty if the host tensors agree.
std::string describe_difference(const Tensor& found, const Tensor& expected, Tolerance tolerance = {});

}  // namespace weft
