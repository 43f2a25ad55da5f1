// Kernels that their authors bound to threads, against the same sums in plain C++.
#include <gmock/gmock.h>

#include <numeric>

#include "tests/support/backends.h"
#include "tests/support/tensors.h"

namespace weft::testing {
namespace {

using ::testing::HasSubstr;

class ScheduledKernels : public OnEachBackend {};
WEFT_ON_EACH_BACKEND(ScheduledKernels);

// Tiles in shared memory, fetched by all the threads together, with ragged edges.
constexpr std::string_view kTiledMatmul = R"(
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def matmul(a: T.Buffer((21, 19), "int32"), b: T.Buffer((19, 13), "int32"), c: T.Buffer((21, 13), "int32")):
        a_tile = T.alloc_buffer((24, 24), "int32", scope="shared")
        b_tile = T.alloc_buffer((24, 16), "int32", scope="shared")
        total = T.alloc_buffer((1,), "int32", scope="local")
        for by in T.thread_binding(3, thread="blockIdx.y"):
            for bx in T.thread_binding(2, thread="blockIdx.x"):
                for ty in T.thread_binding(8, thread="threadIdx.y"):
                    for tx in T.thread_binding(8, thread="threadIdx.x"):
                        total[0] = 0
                        for step in range(3):
                            for fy in T.thread_binding(8, thread="threadIdx.y"):
                                for fx in T.thread_binding(8, thread="threadIdx.x"):
                                    i, k = by * 8 + fy, step * 8 + fx
                                    a_tile[i, k] = T.if_then_else(i < 21 and k < 19, a[i, k], 0)
                            row, column = step * 8 + ty, bx * 8 + tx
                            b_tile[row, column] = T.if_then_else(row < 19 and column < 13, b[row, column], 0)
                            for inner in range(8):
                                total[0] += a_tile[by * 8 + ty, step * 8 + inner] * b_tile[step * 8 + inner, column]
                        if by * 8 + ty < 21 and bx * 8 + tx < 13:
                            c[by * 8 + ty, bx * 8 + tx] = total[0]

    @R.function
    def main(a: R.Tensor((21, 19), "int32"), b: R.Tensor((19, 13), "int32")):
        return R.call_tir(Module.matmul, (a, b), R.Tensor((21, 13), "int32"))
)";

TEST_P(ScheduledKernels, ShareTilesBetweenThreads) {
  Tensor a = random_tensor(DType::Int32, {21, 19}, -9, 9, 1);
  Tensor b = random_tensor(DType::Int32, {19, 13}, -9, 9, 2);
  std::vector<double> left = values_of(a);
  std::vector<double> right = values_of(b);
  std::vector<double> expected(size_t{21} * 13);
  for (size_t i = 0; i < expected.size(); ++i) {
    for (size_t k = 0; k < 19; ++k) expected[i] += left[i / 13 * 19 + k] * right[k * 13 + i % 13];
  }
  EXPECT_TRUE(agrees(run(kTiledMatmul, {a, b})[0], make_tensor(DType::Int32, {21, 13}, expected)));
}

TEST(ScheduledKernel, GetsABlockForEachTileAndSharedMemoryOfOneTile) {
  std::string kernels = parse_program("test.py", kTiledMatmul, {.targets = {"cuda"}})->emit("kernels");
  EXPECT_THAT(kernels, HasSubstr(R"(T.thread_binding(T.int64(6), thread="blockIdx.x"))"));
  EXPECT_THAT(kernels, HasSubstr(R"(a_tile = T.alloc_buffer((64,), "int32", scope="shared"))"));
}

// Four threads are too few for a block, so each row gets one thread.
constexpr std::string_view kNarrowLookup = R"(
@T.prim_func
def look_up(x: T.Buffer((100, 4), "int32"), y: T.Buffer((100, 4), "int32")):
    table = T.alloc_buffer((4,), "int32", scope="shared")
    for row in T.thread_binding(100, thread="blockIdx.x"):
        for i in T.thread_binding(4, thread="threadIdx.x"):
            table[i] = x[row, i]
            T.tvm_storage_sync("shared")
            y[row, i] = table[x[row, i] % 4]
)";

TEST_P(ScheduledKernels, KeepTheSharedArraysOfNarrowBlocksApart) {
  Tensor x = random_tensor(DType::Int32, {100, 4}, 0, 999);
  std::vector<double> given = values_of(x);
  std::vector<double> expected(given.size());
  for (size_t i = 0; i < given.size(); ++i) expected[i] = given[i / 4 * 4 + static_cast<size_t>(given[i]) % 4];
  EXPECT_TRUE(agrees(run(kNarrowLookup, {x, random_tensor(DType::Int32, {100, 4}, 0, 9)})[0],
                     make_tensor(DType::Int32, {100, 4}, expected)));
  EXPECT_THAT(parse_program("test.py", kNarrowLookup, {.targets = {"cuda"}})->emit("cuda:kernels"),
              ::testing::Not(HasSubstr("__shared__")));
}

TEST_P(ScheduledKernels, PassAValueBetweenThreadsThroughATensor) {
  constexpr std::string_view kKernel = R"(
@T.prim_func
def lowered(x: T.Buffer((100, 64), "int32"), y: T.Buffer((100, 64), "int32"), peak: T.Buffer((100,), "int32")):
    for row in range(100):
        old = peak[row]
        if x[row, 0] > old:
            peak[row] = x[row, 0]
        for i in range(64):
            y[row, i] = x[row, i] - peak[row] + old
)";
  Tensor x = random_tensor(DType::Int32, {100, 64}, 0, 99);
  std::vector<double> given = values_of(x);
  std::vector<double> expected(given.size());
  for (size_t i = 0; i < given.size(); ++i) expected[i] = given[i] - std::max(given[i / 64 * 64], 50.0) + 50;
  Tensor y = run(kKernel, {x, random_tensor(DType::Int32, {100, 64}, 0, 9),
                           make_tensor(DType::Int32, {100}, std::vector<double>(100, 50))})[0];
  EXPECT_TRUE(agrees(y, make_tensor(DType::Int32, {100, 64}, expected)));
  // NVRTC moves the loads of a restricted pointer past barriers.
  std::string source = parse_program("test.py", kKernel, {.targets = {"cuda"}})->emit("cuda:kernels");
  EXPECT_THAT(source, HasSubstr("__syncthreads"));
  EXPECT_THAT(source, HasSubstr("i32* peak"));
}

TEST(ScheduledKernel, CountsThePaddingBetweenSharedArrays) {
  constexpr std::string_view kKernel = R"(
@T.prim_func
def mix(x: T.Buffer((10, 12284), "int32"), y: T.Buffer((10, 12284), "int32")):
    for row in T.thread_binding(10, thread="blockIdx.x"):
        a = T.alloc_buffer((2,), "int32", scope="shared")
        b = T.alloc_buffer((2,), "int32", scope="shared")
        line = T.alloc_buffer((12284,), "int32", scope="shared")
        for j in range(2):
            a[j] = x[row, j]
            b[j] = x[row, j + 2]
        for i in range(12284):
            line[i] = x[row, i]
        for i in range(12284):
            y[row, i] = line[x[row, i] % 12284] + a[x[row, i] % 2] * b[x[row, i] % 2]
)";
  // They fill 48 KiB exactly without it.
  EXPECT_THAT(parse_program("test.py", kKernel, {.targets = {"cuda"}})->emit("cuda:kernels"),
              ::testing::Not(HasSubstr("__shared__")));
}

TEST_P(ScheduledKernels, KeepEachThreadsValuesAcrossBarriers) {
  constexpr std::string_view kKernel = R"(
@T.prim_func
def rows(a: T.Buffer((3, 64), "int32"), mirrored: T.Buffer((3, 64), "int32"), sums: T.Buffer((3, 2), "int32")):
    row = T.launch_thread("blockIdx.x", 3)
    storage = T.allocate([64], "int32", "shared")
    tx = T.launch_thread("threadIdx.x", 64)
    shared = T.Buffer((64,), "int32", data=storage, scope="shared")
    reduced = T.alloc_buffer((1,), "int32", scope="local")
    own = a[row, tx]
    shared[tx] = own
    T.tvm_storage_sync("shared")
    mirrored[row, tx] = shared[63 - tx] * 100 + own
    for level in range(6):
        T.tvm_storage_sync("shared")
        if tx < 32 >> level:
            shared[tx] = shared[tx] + shared[tx + (32 >> level)]
    with T.attr(T.comm_reducer(lambda x, y: T.max(x, y), [-1]), "reduce_scope", T.reinterpret("handle", T.uint64(0))):
        T.tvm_thread_allreduce(T.uint32(1), own, True, reduced[0], tx)
    if tx == 5:
        sums[row, 0] = shared[0]
        sums[row, 1] = reduced[0]
)";
  Tensor a = random_tensor(DType::Int32, {3, 64}, 0, 99);
  std::vector<double> given = values_of(a);
  std::vector<double> mirrored;
  std::vector<double> sums;
  for (auto row = given.begin(); row != given.end(); row += 64) {
    for (int i = 0; i < 64; ++i) mirrored.push_back(row[63 - i] * 100 + row[i]);
    sums.insert(sums.end(), {std::accumulate(row, row + 64, 0.0), *std::max_element(row, row + 64)});
  }
  std::vector<Tensor> results =
      run(kKernel, {a, random_tensor(DType::Int32, {3, 64}, 0, 9), random_tensor(DType::Int32, {3, 2}, 0, 9)});
  EXPECT_TRUE(agrees(results[0], make_tensor(DType::Int32, {3, 64}, mirrored)));
  EXPECT_TRUE(agrees(results[1], make_tensor(DType::Int32, {3, 2}, sums)));
}

TEST_P(ScheduledKernels, KeepTheSequentialMeaningOfARacyBinding) {
  constexpr std::string_view kKernel = R"(
@T.prim_func
def count(slots: T.Buffer((512,), "int32"), counts: T.Buffer((4,), "int32")):
    for block in T.thread_binding(8, thread="blockIdx.x"):
        for thread in T.thread_binding(64, thread="threadIdx.x"):
            counts[slots[block * 64 + thread]] += 1
)";
  Tensor slots = random_tensor(DType::Int32, {512}, 0, 4);
  std::vector<double> expected(4);
  for (double slot : values_of(slots)) ++expected[static_cast<size_t>(slot)];
  EXPECT_TRUE(agrees(run(kKernel, {slots, make_tensor(DType::Int32, {4}, {0, 0, 0, 0})})[0],
                     make_tensor(DType::Int32, {4}, expected)));
}

}  // namespace
}  // namespace weft::testing
