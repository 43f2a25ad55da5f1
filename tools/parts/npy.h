// NumPy's .npy format, versions 1 to 3. bfloat16 is a 2-byte void type there, as ml_dtypes saves it.
#pragma once

#include <functional>
#include <string>

#include "weft/tensor.h"

namespace weft::tools {

/// Reads up to `size` bytes, and returns how many there were.
using ByteSource = std::function<int64_t(void* into, int64_t size)>;

/// `size` is how many bytes the source holds, or -1 if that is not known. Errors do not name the file.
Tensor read_npy(const ByteSource& source, int64_t size);

/// What comes before the elements.
std::string npy_header(const Tensor& tensor);

}  // namespace weft::tools
