// The default schedules at the sizes where they change shape: tails, tasks, wide accesses and 64-bit indices.
#include "tests/support/scripts.h"

namespace weft::testing {
namespace {

Tensor scrambled(const Shape& shape) {
  Tensor tensor = Tensor::empty(DType::Int32, shape);
  auto* data = static_cast<uint32_t*>(tensor.data());
  for (int64_t i = 0, size = tensor.size(); i < size; ++i) data[i] = static_cast<uint32_t>(i + 1) * 2654435761U % 20011;
  return tensor;
}

template <class T, class Expected>
::testing::AssertionResult holds(const Tensor& tensor, int64_t size, const Expected& expected) {
  if (tensor.size() != size) return ::testing::AssertionFailure() << tensor.size() << " elements, not " << size;
  const T* data = static_cast<const T*>(tensor.data());
  for (int64_t i = 0; i < size; ++i) {
    if (data[i] != expected(i))
      return ::testing::AssertionFailure() << "element " << i << " of " << size << " is " << +data[i];
  }
  return ::testing::AssertionSuccess();
}

void expect_four_ops(const std::vector<Tensor>& results, const Tensor& a, const Tensor& b) {
  const auto* as = static_cast<const int32_t*>(a.data());
  const auto* bs = static_cast<const int32_t*>(b.data());
  EXPECT_TRUE(holds<double>(results[0], a.size(), [&](int64_t i) { return as[i]; }));
  EXPECT_TRUE(holds<uint8_t>(results[1], b.size(), [](int64_t) { return 0; }));
  EXPECT_TRUE(holds<int32_t>(results[2], b.size(), [&](int64_t i) { return bs[i] * -as[0]; }));
}

class Schedules : public OnEachBackend {
 protected:
  static bool is_interpreted() { return GetParam() == Backend::InterpretedGpu; }

  // All but the first `skipped` elements, in place on the back end's device.
  Tensor shifted(const Compiled& compiled, const Tensor& whole, int64_t skipped) {
    Device device = GetParam() == Backend::Cpu ? Device::cpu() : Device::cuda(compiled.options.gpu_index);
    kept_.push_back(whole.to(device));
    return Tensor::borrow(static_cast<char*>(kept_.back().data()) + skipped * bytes_of(whole.dtype()), whole.dtype(),
                          Shape{whole.size() - skipped}, device);
  }

 private:
  std::vector<Tensor> kept_;
};
WEFT_ON_EACH_BACKEND(Schedules);

TEST_P(Schedules, OneExecutableServesEveryLength) {
  Compiled compiled = compile(kFourOps, GetParam());
  compiled.options.threads = 3;
  VM vm(compiled.executable, compiled.options);
  std::vector<std::pair<int64_t, int64_t>> lengths = {{1, 0},     {1, 1},       {1, 42},      {15, 17},
                                                      {257, 255}, {1024, 2048}, {4099, 1023}, {3, 8193}};
  // Several tasks, and then more output than the cache holds.
  if (!is_interpreted()) lengths.insert(lengths.end(), {{300007, 200003}, {4200001, 8400003}});
  for (auto [n, m] : lengths) {
    Tensor a = scrambled({n});
    Tensor b = scrambled({m});
    expect_four_ops(vm.function()({a, b}), a, b);
  }
}

TEST_P(Schedules, FixedLengths) {
  for (int64_t n : {1, 67, 40001}) {
    Tensor a = scrambled({n});
    Tensor b = scrambled({n - 1});
    CompileOptions options{.defines = {{"n", std::to_string(n)}, {"m", std::to_string(n - 1)}}};
    expect_four_ops(compile(kFourOps, GetParam(), options).run({a, b}), a, b);
  }
}

TEST_P(Schedules, InputsNeedOnlyBeAlignedToAnElement) {
  Compiled compiled = compile(kFourOps, GetParam());
  Tensor whole = scrambled({5003});
  for (int64_t skipped : {1, 2, 3}) {
    Tensor input = shifted(compiled, whole, skipped);
    expect_four_ops(compiled.run({input, input}), input.to(Device::cpu()), input.to(Device::cpu()));
  }
}

TEST_P(Schedules, OutputsNeedOnlyBeAlignedToAnElement) {
  Compiled compiled = compile(R"(
@T.prim_func
def main(out: T.handle):
    n = T.int64()
    Out = T.match_buffer(out, (n,), "int32")
    for i in range(n):
        Out[i] = T.Cast("int32", i)
)",
                              GetParam());
  int64_t length = is_interpreted() ? 5003 : 8400003;
  Tensor out = shifted(compiled, scrambled({length + 1}), 1);
  compiled.run({out});
  EXPECT_TRUE(holds<int32_t>(out.to(Device::cpu()), length, [](int64_t i) { return i; }));
}

TEST_P(Schedules, RowsOfEveryLength) {
  Compiled compiled =
      compile(returning("x: R.Tensor(('m', 'n'), 'int32'), row: R.Tensor(('n',), 'int32')",
                        {"R.add(x, row)", "R.permute_dims(x)", "R.strided_slice(x, [1], [1], [9999999])"}),
              GetParam());
  compiled.options.threads = 3;
  std::vector<Shape> shapes = {{0, 5}, {5, 0}, {0, 0}, {1, 1}, {3, 67}, {67, 3}, {5, 1024}, {5, 1025}};
  if (!is_interpreted()) shapes.insert(shapes.end(), {{100003, 3}, {3, 100003}, {2100, 4100}});
  for (const Shape& shape : shapes) {
    int64_t m = shape[0];
    int64_t n = shape[1];
    SCOPED_TRACE(str("{} by {}", m, n));
    Tensor x = scrambled(shape);
    const auto* xs = static_cast<const int32_t*>(x.data());
    std::vector<Tensor> results = compiled.run({x, counting(DType::Int32, {n})});
    EXPECT_TRUE(holds<int32_t>(results[0], m * n, [&](int64_t i) { return xs[i] + i % n; }));
    EXPECT_TRUE(holds<int32_t>(results[1], m * n, [&](int64_t i) { return xs[i % m * n + i / m]; }));
    EXPECT_TRUE(holds<int32_t>(results[2], m * std::max<int64_t>(n - 1, 0),
                               [&](int64_t i) { return xs[i + i / (n - 1) + 1]; }));
  }
}

TEST_P(Schedules, EmptyKernelsLeaveTheOthersWorking) {
  std::vector<Tensor> results = run(returning("hollow: R.Tensor((3, 0, 2), 'float32'), v: R.Tensor((2,), 'float32')",
                                              {"R.permute_dims(hollow * v, [1, 2, 0])", "R.flatten(hollow)", "v + v"}),
                                    {counting(DType::Float32, {3, 0, 2}), float32s({1, 2})});
  EXPECT_TRUE(agrees(results[0], counting(DType::Float32, {0, 2, 3})));
  EXPECT_TRUE(agrees(results[1], float32s({})));
  EXPECT_THAT(values_of(results[2]), ElementsAre(2, 4));
}

using HugeTensors = OnEachBackend;
INSTANTIATE_TEST_SUITE_P(On, HugeTensors, ::testing::Values(Backend::Cpu, Backend::RealGpu), backend_name);

TEST_P(HugeTensors, IndicesPassTwoToThe31) {
  constexpr int64_t kRowCount = 32771;
  constexpr int64_t kColumns = 65537;
  static_assert(kRowCount * kColumns > INT32_MAX);
  Tensor column = random_tensor(DType::UInt8, {kRowCount, 1}, 0, 256, 1);
  Tensor row = random_tensor(DType::UInt8, {kColumns}, 0, 256, 2);
  Tensor sum = run(returning("column: R.Tensor(('m', 1), 'uint8'), row: R.Tensor(('n',), 'uint8')", {"column + row"}),
                   {column, row})[0];
  const auto* columns = static_cast<const uint8_t*>(column.data());
  const auto* rows = static_cast<const uint8_t*>(row.data());
  for (int64_t i : {int64_t{0}, kRowCount / 2, kRowCount - 4, kRowCount - 3, kRowCount - 2, kRowCount - 1}) {
    Tensor line = Tensor::borrow(static_cast<uint8_t*>(sum.data()) + i * kColumns, DType::UInt8, row.shape());
    EXPECT_TRUE(holds<uint8_t>(line, kColumns, [&](int64_t j) { return (columns[i] + rows[j]) % 256; })) << "row " << i;
  }
  Tensor last =
      run(returning("x: R.Tensor(('m', 'n'), 'uint8')", {"R.strided_slice(R.flatten(x), [0], [-1], [-3], [-1])"}),
          {sum})[0];
  EXPECT_TRUE(
      holds<uint8_t>(last, 2, [&](int64_t j) { return (columns[kRowCount - 1] + rows[kColumns - 1 - j]) % 256; }));
}

}  // namespace
}  // namespace weft::testing
