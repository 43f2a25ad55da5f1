// Host tensors for tests.
#pragma once

#include <gtest/gtest.h>

#include <vector>

#include "vm/base/compare.h"

namespace weft::testing {

/// `values` converted to `dtype`, in row-major order.
Tensor make_tensor(DType dtype, const std::vector<int64_t>& shape, const std::vector<double>& values);
/// For integers that a double cannot hold.
Tensor make_integers(DType dtype, const std::vector<int64_t>& shape, const std::vector<int64_t>& values);
/// Uniform from `low` to `high`, the same for the same seed. Integers are rounded down.
Tensor random_tensor(DType dtype, const std::vector<int64_t>& shape, double low, double high, uint64_t seed = 1);
std::vector<double> values_of(const Tensor& tensor);

/// Equal in dtype, shape and, by default exactly, in value. NaN equals NaN.
::testing::AssertionResult agrees(const Tensor& found, const Tensor& expected, Tolerance tolerance = {0, 0});

}  // namespace weft::testing
