#include "tests/support/tensors.h"

#include <cmath>
#include <random>

#include "vm/base/dtype.h"
#include "vm/base/text.h"

namespace weft::testing {

Tensor make_tensor(DType dtype, const std::vector<int64_t>& shape, const std::vector<double>& values) {
  Tensor tensor = Tensor::empty(dtype, shape);
  invariant(tensor.size() == std::ssize(values), "a test tensor has the wrong number of values");
  for (int64_t i = 0; i < tensor.size(); ++i)
    write_element(dtype, tensor.data(), i, convert(Scalar::of_float(values[i]), DType::Float64, dtype));
  return tensor;
}

Tensor make_integers(DType dtype, const std::vector<int64_t>& shape, const std::vector<int64_t>& values) {
  Tensor tensor = Tensor::empty(dtype, shape);
  invariant(tensor.size() == std::ssize(values), "a test tensor has the wrong number of values");
  for (int64_t i = 0; i < tensor.size(); ++i)
    write_element(dtype, tensor.data(), i, convert({values[i]}, DType::Int64, dtype));
  return tensor;
}

Tensor random_tensor(DType dtype, const std::vector<int64_t>& shape, double low, double high, uint64_t seed) {
  std::mt19937_64 generator(seed);
  std::vector<double> values(Tensor::empty(dtype, shape).size());
  for (double& value : values) {
    value = low + (high - low) * std::ldexp(static_cast<double>(generator() >> 11), -53);
    if (!is_float(dtype)) value = std::floor(value);
  }
  return make_tensor(dtype, shape, values);
}

std::vector<double> values_of(const Tensor& tensor) {
  Tensor host = tensor.to(Device::cpu());
  std::vector<double> values(host.size());
  for (int64_t i = 0; i < host.size(); ++i)
    values[i] = convert(read_element(host.dtype(), host.data(), i), host.dtype(), DType::Float64).as_float();
  return values;
}

::testing::AssertionResult agrees(const Tensor& found, const Tensor& expected, Tolerance tolerance) {
  std::string difference = describe_difference(found.to(Device::cpu()), expected.to(Device::cpu()), tolerance);
  return difference.empty() ? ::testing::AssertionSuccess() : ::testing::AssertionFailure() << difference;
}

}  // namespace weft::testing
