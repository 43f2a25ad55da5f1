// Kernels keep their sequential meaning on every device, and a bad index is an error.
#include <cmath>

#include "tests/support/scripts.h"

namespace weft::testing {
namespace {

Tensor number(DType dtype, double value) { return make_tensor(dtype, {}, {value}); }
Tensor filled(int64_t length, double value = -1) { return int32s(Values(length, value)); }

class KernelLanguage : public OnEachBackend {
 protected:
  static Tensor on_device(const Compiled& compiled, const Tensor& tensor) {
    return GetParam() == Backend::Cpu ? tensor : tensor.to(Device::cuda(compiled.options.gpu_index));
  }
};
WEFT_ON_EACH_BACKEND(KernelLanguage);

TEST_P(KernelLanguage, BlocksWithInitReduce) {
  std::vector<Tensor> results =
      run(R"(
@T.prim_func
def main(a: T.Buffer((2, 3), "float32"), b: T.Buffer((3, 2), "float32"), product: T.Buffer((2, 2), "float32"),
         largest: T.Buffer((3,), "float32")):
    for k, i, j in T.grid(3, 2, 2):
        with T.block("product"):
            vk, vi, vj = T.axis.remap("RSS", [k, i, j])
            with T.init():
                product[vi, vj] = T.float32(100)
            product[vi, vj] += a[vi, vk] * b[vk, vj]
    for i, k in T.grid(3, 2):
        with T.block("largest"):
            vi, vk = T.axis.remap("SR", [i, k])
            with T.init():
                largest[vi] = T.min_value("float32")
            largest[vi] = T.max(largest[vi], b[vi, vk])
)",
          {counting(DType::Float32, {2, 3}), make_tensor(DType::Float32, {3, 2}, {-1, -2, -4, -3, -5, NAN}),
           counting(DType::Float32, {2, 2}), float32s({9, 9, 9})});
  EXPECT_TRUE(agrees(results[0], make_tensor(DType::Float32, {2, 2}, {86, NAN, 56, NAN})));
  EXPECT_TRUE(agrees(results[1], float32s({-1, -3, NAN})));
}

TEST_P(KernelLanguage, InitDoesNotRunWhenTheReductionIsEmpty) {
  Compiled compiled = compile(R"(
@T.prim_func
def main(a: T.handle, total: T.Buffer((2,), "int32")):
    n = T.int64()
    A = T.match_buffer(a, (2, n), "int32")
    for i, k in T.grid(2, n):
        with T.block("total"):
            vi, vk = T.axis.remap("SR", [i, k])
            with T.init():
                total[vi] = 0
            total[vi] += A[vi, vk]
)",
                              GetParam());
  EXPECT_THAT(values_of(compiled.run({counting(DType::Int32, {2, 4}), filled(2)})[0]), ElementsAre(6, 22));
  EXPECT_THAT(values_of(compiled.run({counting(DType::Int32, {2, 0}), filled(2)})[0]), ElementsAre(-1, -1));
}

TEST_P(KernelLanguage, WhereMasksTheTailOfASplitLoop) {
  std::vector<Tensor> results = run(R"(
@T.prim_func
def main(a: T.Buffer((7,), "int32"), out: T.Buffer((7,), "int32")):
    for outer in T.thread_binding(2, thread="blockIdx.x"):
        for inner in T.thread_binding(4, thread="threadIdx.x"):
            with T.block("double"):
                i = T.axis.spatial(7, outer * 4 + inner)
                T.where(outer * 4 + inner < 7)
                out[i] = a[i] * 2
)",
                                    {counting(DType::Int32, {7}), filled(7)});
  EXPECT_THAT(values_of(results[0]), ElementsAre(0, 2, 4, 6, 8, 10, 12));
}

TEST_P(KernelLanguage, WhileBreakAndContinue) {
  std::vector<Tensor> results = run(R"(
@T.prim_func
def main(a: T.Buffer((5,), "int32"), steps: T.Buffer((5,), "int32"), odd: T.Buffer((5,), "int32")):
    for i in range(5):
        value = T.alloc_buffer((), "int32", scope="local")
        value[()] = a[i]
        steps[i] = 0
        while value[()] != 1:
            if value[()] % 2 == 0:
                value[()] = value[()] // 2
            else:
                value[()] = value[()] * 3 + 1
            steps[i] += 1
    for i in range(5):
        if a[i] % 2 == 0:
            continue
        if a[i] > 20:
            break
        odd[i] = a[i]
)",
                                    {int32s({1, 6, 7, 27, 3}), filled(5), filled(5)});
  EXPECT_THAT(values_of(results[0]), ElementsAre(0, 8, 16, 111, 7));
  EXPECT_THAT(values_of(results[1]), ElementsAre(1, -1, 7, -1, -1));
}

TEST_P(KernelLanguage, AScatterKeepsItsOrder) {
  Tensor slots = random_tensor(DType::Int32, {4000}, 0, 29);
  std::vector<Tensor> results = run(R"(
@T.prim_func
def main(slot: T.Buffer((4000,), "int32"), count: T.Buffer((29,), "int32"), latest: T.Buffer((29,), "int32")):
    for k in range(4000):
        count[slot[k]] += 1
        latest[slot[k]] = k
)",
                                    {slots, filled(29, 5), filled(29)});
  Values count(29, 5);
  Values latest(29, -1);
  for (int k = 0; double slot : values_of(slots)) {
    ++count[static_cast<size_t>(slot)];
    latest[static_cast<size_t>(slot)] = k++;
  }
  EXPECT_EQ(values_of(results[0]), count);
  EXPECT_EQ(values_of(results[1]), latest);
}

TEST_P(KernelLanguage, RecurrencesSeeEarlierTurns) {
  constexpr int kWidth = 701;
  std::vector<Tensor> results = run(
      R"(
@T.prim_func
def main(down: T.Buffer((6, 701), "int32"), along: T.Buffer((6, 701), "int32"), slant: T.Buffer((6, 701), "int32")):
    for t, i in T.grid(5, 701):
        down[t + 1, i] += down[t, i]
    for t in range(6):
        for i in range(1, 701):
            along[t, i] += along[t, i - 1]
    for t, i in T.grid(5, 700):
        slant[t + 1, i] += slant[t, i + 1]
)",
      {counting(DType::Int32, {6, kWidth}), counting(DType::Int32, {6, kWidth}), counting(DType::Int32, {6, kWidth})});
  Values down = values_of(counting(DType::Int32, {6, kWidth}));
  Values along = down;
  Values slant = down;
  for (int at = 0; at < 6 * kWidth; ++at) {
    if (at >= kWidth) down[at] += down[at - kWidth];
    if (at % kWidth > 0) along[at] += along[at - 1];
    if (at >= kWidth && at % kWidth < kWidth - 1) slant[at] += slant[at - kWidth + 1];
  }
  EXPECT_EQ(values_of(results[0]), down);
  EXPECT_EQ(values_of(results[1]), along);
  EXPECT_EQ(values_of(results[2]), slant);
}

TEST_P(KernelLanguage, LoopsMayStepAndDependOnEachOther) {
  std::vector<Tensor> results = run(R"(
@T.prim_func
def main(starts: T.Buffer((4,), "int32"), back: T.Buffer((6,), "int32"), triangle: T.Buffer((4,), "int32"),
         ragged: T.Buffer((3,), "int32")):
    for i in range(5, 0, -2):
        back[i] = i
    for i in range(4):
        for j in range(i):
            triangle[i] += j + 1
    for row in range(3):
        for k in range(starts[row], starts[row + 1]):
            ragged[row] += k
)",
                                    {int32s({0, 3, 2, 5}), filled(6), filled(4, 0), filled(3, 0)});
  EXPECT_THAT(values_of(results[0]), ElementsAre(-1, 1, -1, 3, -1, 5));
  EXPECT_THAT(values_of(results[1]), ElementsAre(0, 1, 3, 6));
  EXPECT_THAT(values_of(results[2]), ElementsAre(3, 0, 9));
}

TEST_P(KernelLanguage, ScalarParameters) {
  Compiled compiled = compile(R"(
@T.prim_func
def main(scale: T.float32, count: T.int32, y: T.Buffer((4,), "float32")):
    for i in range(count):
        y[i] = y[i] * scale
)",
                              GetParam());
  auto call = [&](int count) {
    return values_of(
        compiled.run({number(DType::Float32, 0.5), number(DType::Int32, count), float32s({2, 4, 6, 8})})[0]);
  };
  EXPECT_THAT(call(3), ElementsAre(1, 2, 3, 8));
  EXPECT_THAT(call(-2), ElementsAre(2, 4, 6, 8));
  EXPECT_THAT(error_from([&] { call(5); }), HasSubstr("y at index 4 on axis 0, whose extent is 4"));
}

TEST_P(KernelLanguage, CallsPassSizesAndLeaveTheirInputsAlone) {
  Tensor x = int32s({1, 2, 3});
  std::vector<Tensor> results = run(R"(
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def pad(a: T.handle, out: T.handle, margin: T.int64):
        n = T.int64()
        A = T.match_buffer(a, (n,), "int32")
        Out = T.match_buffer(out, (n + 2 * margin,), "int32")
        for i in range(n + 2 * margin):
            Out[i] = T.if_then_else(margin <= i and i < n + margin, A[i - margin], 0)

    @T.prim_func(private=True)
    def mark(a: T.handle):
        n = T.int64()
        A = T.match_buffer(a, (n,), "int32")
        A[1] = 99

    @R.function
    def main(x: R.Tensor(("n",), "int32")):
        n = T.int64()
        padded = R.call_tir(Module.pad, (x,), out_sinfo=R.Tensor((n + 4,), "int32"), tir_vars=R.shape([2]))
        marked = R.call_tir_inplace(Module.mark, (x,), inplace_indices=[0], out_sinfo=R.Tensor((n,), "int32"))
        return (padded, marked, x + x)
)",
                                    {x});
  EXPECT_THAT(values_of(results[0]), ElementsAre(0, 0, 1, 2, 3, 0, 0));
  EXPECT_THAT(values_of(results[1]), ElementsAre(1, 99, 3));
  EXPECT_THAT(values_of(results[2]), ElementsAre(2, 4, 6));
  EXPECT_THAT(values_of(x), ElementsAre(1, 2, 3));
}

constexpr const char* kReverse = R"(
@T.prim_func
def reverse(a: T.Buffer((600,), "int32"), out: T.Buffer((600,), "int32")):
    for i in range(600):
        out[i] = a[599 - i]
)";

TEST_P(KernelLanguage, APublicKernelWritesTheCallersBuffer) {
  Compiled compiled = compile(kReverse, GetParam());
  for (const Tensor& out : {filled(600), on_device(compiled, filled(600))}) {
    Values returned = values_of(compiled.run({counting(DType::Int32, {600}), out})[0]);
    EXPECT_EQ(values_of(out), returned);
    EXPECT_EQ(returned.front(), 599);
    EXPECT_EQ(returned.back(), 0);
  }
}

TEST_P(KernelLanguage, OverlappingBuffersAreReadAsTheyWereOnEntry) {
  Compiled compiled = compile(kReverse, GetParam());
  for (int offset : {0, 7}) {
    Tensor memory = on_device(compiled, counting(DType::Int32, {607}));
    auto window = [&](int first) {
      return Tensor::borrow(static_cast<int32_t*>(memory.data()) + first, DType::Int32, Shape{600}, memory.device());
    };
    compiled.run({window(0), window(offset)});
    Values expected = values_of(counting(DType::Int32, {600}));
    std::ranges::reverse(expected);
    EXPECT_EQ(values_of(window(offset)), expected) << "offset " << offset;
  }
}

TEST_P(KernelLanguage, ABadIndexNamesItselfAndLeavesTheVmUsable) {
  Compiled compiled = compile(R"(
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def lookup(table: T.Buffer((3,), "int32"), keys: T.handle, out: T.handle):
        n = T.int64()
        Keys = T.match_buffer(keys, (n,), "int32")
        Out = T.match_buffer(out, (n,), "int32")
        for i in range(n):
            Out[i] = table[Keys[i]]

    @R.function
    def main(table: R.Tensor((3,), "int32"), keys: R.Tensor(("n",), "int32")):
        n = T.int64()
        return R.call_tir(Module.lookup, (table, keys), out_sinfo=R.Tensor((n,), "int32"))
)",
                              GetParam());
  compiled.options.threads = 3;
  VM vm(compiled.executable, compiled.options);
  Tensor table = int32s({10, 20, 30});
  for (int length : {1, 100, GetParam() == Backend::InterpretedGpu ? 3000 : 300000}) {
    for (int bad : {3, -1, INT32_MAX}) {
      Values keys(length, 1);
      keys[length * 2 / 3] = bad;
      EXPECT_EQ(
          error_from([&] { vm.function()({table, int32s(keys)}); }),
          str("test.py:10:22: lookup, called by main on line 15, reads table at index {} on axis 0, whose extent is 3",
              bad));
      EXPECT_THAT(values_of(vm.function()({table, int32s({2, 0})})[0]), ElementsAre(30, 10));
    }
  }
}

TEST_P(KernelLanguage, ABadStoreTouchesNothingOutsideItsBuffer) {
  Compiled compiled = compile(R"(
@T.prim_func
def put(at: T.Buffer((2,), "int32"), grid: T.Buffer((2, 3), "int32")):
    grid[at[0], at[1]] = 7
)",
                              GetParam());
  Tensor memory = on_device(compiled, filled(12));
  Tensor grid = Tensor::borrow(memory.data(), DType::Int32, Shape{2, 3}, memory.device());
  EXPECT_THAT(error_from([&] { compiled.run({int32s({2, 0}), grid}); }), HasSubstr("writes grid at index 2 on axis 0"));
  // Its flat position would be in range.
  EXPECT_THAT(error_from([&] { compiled.run({int32s({0, 3}), grid}); }), HasSubstr("writes grid at index 3 on axis 1"));
  EXPECT_EQ(values_of(memory), Values(12, -1));
}

TEST_P(KernelLanguage, AnAccessThatIsNeverMadeIsNoError) {
  std::vector<Tensor> results = run(R"(
@T.prim_func
def main(a: T.Buffer((3,), "int32"), keys: T.Buffer((40,), "int32"), out: T.Buffer((40,), "int32")):
    for i in range(40):
        out[i] = T.if_then_else(keys[i] < 3, a[keys[i]], T.if_then_else(keys[i] == 5, 0, 70 // (keys[i] - 5)))
)",
                                    {int32s({7, 8, 9}), counting(DType::Int32, {40}), filled(40)});
  Values found = values_of(results[0]);
  found.resize(8);
  EXPECT_THAT(found, ElementsAre(7, 8, 9, -35, -70, 0, 70, 35));
}

TEST_P(KernelLanguage, BitIntrinsics) {
  std::vector<Tensor> results = run(R"(
@T.prim_func
def main(a: T.Buffer((3,), "int32"), out: T.Buffer((4, 3), "float64")):
    for i in range(3):
        out[0, i] = T.popcount(a[i])
        out[1, i] = T.clz(a[i])
        out[2, i] = T.popcount(T.Cast("int8", a[i]))
        out[3, i] = T.reinterpret("float32", a[i])
)",
                                    {int32s({0, -1, 0x3fc00000}), counting(DType::Float64, {4, 3})});
  EXPECT_TRUE(agrees(results[0], make_tensor(DType::Float64, {4, 3}, {0, 32, 8, 32, 0, 2, 0, 8, 0, 0, NAN, 1.5})));
}

}  // namespace
}  // namespace weft::testing
