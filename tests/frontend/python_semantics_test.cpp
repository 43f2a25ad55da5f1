// Kernels and host constants mean what the same lines mean in Python.
#include <gmock/gmock.h>

#include "tests/support/backends.h"
#include "tests/support/tensors.h"
#include "vm/base/text.h"

namespace weft::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

// What `body` leaves in four zeros `b`, given `a` = 1, 2, 3, 4.
std::vector<double> result_of(std::string_view body, std::string_view host = "") {
  std::string script =
      str("{}\n@T.prim_func\ndef main(a: T.Buffer((4,), 'int32'), b: T.Buffer((4,), 'int32')):{}", host, body);
  std::vector<Tensor> inputs = {make_tensor(DType::Int32, {4}, {1, 2, 3, 4}),
                                make_tensor(DType::Int32, {4}, {0, 0, 0, 0})};
  return values_of(compile(script, Backend::Cpu).run(inputs).back());
}

auto refused_with(const std::string& text) { return ThrowsMessage<Error>(HasSubstr(text)); }

TEST(PythonSemantics, ATupleIsComputedBeforeItIsAssigned) {
  EXPECT_THAT(result_of(R"(
    x = y = 1
    for i in range(4):
        x, y = y, x + y
        b[i] = x
    b[0], b[3] = b[3], b[0]
)"),
              ElementsAre(5, 2, 3, 1));
}

TEST(PythonSemantics, AMacroInAConditionRunsEachTimeAndOnlyThen) {
  constexpr std::string_view kMacro = "@T.inline\ndef at(buffer, i):\n    value = buffer[i]\n    return value\n";
  EXPECT_THAT(result_of(R"(
    for i in range(4):
        b[i] = at(a, i + 1) if i < 3 else 0
    while at(b, 3) < 7:
        b[3] += 1
)",
                        kMacro),
              ElementsAre(2, 3, 4, 7));
}

TEST(PythonSemantics, AHostConstantHasTheValueThatItHadThen) {
  EXPECT_THAT(result_of("\n    b[0], b[1], b[2], b[3] = M, N, P, Q",
                        "N = 4\nM = N * 2\nN = N + 96\nP, Q = 1, 2\nP, Q = Q, P\nQ += 5"),
              ElementsAre(8, 100, 2, 6));
  EXPECT_THAT([] { result_of("\n    b[0] = S[0]", "S = [1, 2]\nS[0] = 7"); }, refused_with("--define S="));
  EXPECT_THAT([] { result_of("\n    b[0] = N", "N = 4\nfor _ in range(2): N = N + 2"); }, refused_with("--define N="));
}

TEST(PythonSemantics, APredicateMayUseTheBlocksOwnBindings) {
  EXPECT_THAT(result_of(R"(
    for i in range(4):
        with T.block("b"):
            v = T.axis.spatial(4, a[i] - 1)
            T.where(v < 2)
            b[v] = 9
)"),
              ElementsAre(9, 9, 0, 0));
}

TEST(PythonSemantics, WhatCannotBeHonouredIsRefused) {
  EXPECT_THAT([] { result_of("\n    s = T.match_buffer(a[0:4:2], (2,), 'int32')\n    b[0] = s[1]"); },
              refused_with("a step of 1"));
  EXPECT_THAT([] { result_of("\n    s = T.match_buffer(a[0:2], (4,), 'int32')\n    b[0] = s[1]"); },
              refused_with("extent 2"));
  EXPECT_THAT([] { result_of("\n    s: T.let = a[0]\n    for i in range(4):\n        s = s + 1\n    b[0] = s"); },
              refused_with("cannot change"));
}

TEST(ThreadSemantics, SharedMemoryImpliesABarrierAndContinueSkipsTheRest) {
  EXPECT_THAT(result_of(R"(
    for t in T.thread_binding(4, thread="threadIdx.x"):
        shared = T.alloc_buffer((4,), "int32", scope="shared")
        last = T.alloc_buffer((1,), "int32", scope="shared")
        shared[t] = a[t]
        if t == 3:
            last[0] = a[t] * 10
        if t == 1:
            continue
        b[t] = shared[3 - t] + last[0]
)"),
              ElementsAre(44, 0, 42, 41));
}

TEST(ThreadSemantics, ALocalBufferIsEachThreadsOwnUnlessItHoldsAReduction) {
  EXPECT_THAT(result_of(R"(
    own = T.alloc_buffer((1,), "int32", scope="local")
    total = T.alloc_buffer((1,), "int32", scope="local")
    for t in T.thread_binding(4, thread="threadIdx.x"):
        own[0] = a[t]
    for t in T.thread_binding(4, thread="threadIdx.x"):
        with T.block("total"):
            k = T.axis.reduce(4, t)
            with T.init():
                total[0] = 0
            total[0] = total[0] + own[0]
    for t in T.thread_binding(4, thread="threadIdx.x"):
        b[t] = total[0] * 10 + own[0]
)"),
              ElementsAre(101, 102, 103, 104));
}

TEST(Tolerance, IsNotWidenedByAMasksHugeValues) {
  EXPECT_FALSE(agrees(make_tensor(DType::Float32, {4}, {-1e9, 1, 2, 3}),
                      make_tensor(DType::Float32, {4}, {-1e9, 500, -200, 3000}), {}));
}

}  // namespace
}  // namespace weft::testing
