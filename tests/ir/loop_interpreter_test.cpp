// The interpreter stands in for a GPU, so it must report what a GPU would silently get wrong.
#include "ir/loop_interpreter.h"

#include "tests/support/scripts.h"

namespace weft::testing {
namespace {

using namespace ir;

class LoopInterpreter : public ::testing::Test {
 protected:
  std::string run(const Body& body) {
    return error_from([&] { interpret(body, {{}, {{out, {memory.data(), std::ssize(memory)}}}}); });
  }

  // Two blocks of four threads.
  std::string launch(const Body& body) {
    return run({For{{block, 2}, {Allocate{shared}, For{{thread, 4}, body, LoopKind::Threads}}, LoopKind::Blocks}});
  }

  alignas(64) std::array<int64_t, 8> memory{};
  Buffer out = make_buffer("out", DType::Int64, {8});
  Buffer shared = make_buffer("shared", DType::Int64, {4}, Scope::Shared);
  Expr block = size_var("block");
  Expr thread = size_var("thread");
  Expr own = load(out, {block * 4 + thread});
  Store publish{load(shared, {thread}), block * 10 + thread};
  Store collect{own, load(shared, {3 - thread})};
};

TEST_F(LoopInterpreter, ABarrierOrdersTheThreadsOfABlock) {
  EXPECT_EQ(launch({publish, Barrier{}, collect}), "no error");
  EXPECT_THAT(memory, ElementsAre(3, 2, 1, 0, 13, 12, 11, 10));
  EXPECT_THAT(launch({publish, collect}), AllOf(HasSubstr("race"), HasSubstr("shared")));
}

TEST_F(LoopInterpreter, AWriteMustWaitForEarlierReads) {
  Axis turn = make_axis("turn", 2);
  EXPECT_THAT(launch({For{turn, {publish, Barrier{}, collect}}}), HasSubstr("race"));
  EXPECT_EQ(launch({For{turn, {publish, Barrier{}, collect, Barrier{}}}}), "no error");
}

TEST_F(LoopInterpreter, ABarrierDoesNotOrderBlocks) {
  EXPECT_THAT(launch({Store{own, 1}, Barrier{}, Store{load(shared, {thread}), load(out, {thread})}}),
              HasSubstr("race for element 0 of out"));
}

TEST_F(LoopInterpreter, EveryThreadMustReachABarrier) {
  EXPECT_THAT(launch({If{thread < 2, {Barrier{}}, {}}}), HasSubstr("not reached by every thread"));
  EXPECT_THAT(launch({For{make_axis("turn", thread), {Barrier{}}}}), HasSubstr("not reached by every thread"));
  EXPECT_EQ(launch({If{block < 1, {Barrier{}}, {}}}), "no error");
}

TEST_F(LoopInterpreter, OnlyParallelLoopsRace) {
  Body shift = {Store{load(out, {thread + 1}), load(out, {thread}) + 1}};
  EXPECT_EQ(run({For{{thread, 7}, shift}}), "no error");
  EXPECT_EQ(memory[7], 7);
  EXPECT_THAT(run({For{{thread, 7}, shift, LoopKind::Parallel}}), HasSubstr("race for element 1 of out"));
}

TEST_F(LoopInterpreter, ReportsMisalignedVectors) {
  auto store_at = [&](int first) {
    ExprNode target = *load(out, {ramp(first, 1, 2)}).get();
    target.access = {.flat = true, .aligned = true};
    return run({Store{Expr(target), broadcast(5, 2)}});
  };
  EXPECT_EQ(store_at(2), "no error");
  EXPECT_THAT(store_at(5), HasSubstr("at element 5 as if that were aligned"));
  EXPECT_THAT(memory, ElementsAre(0, 0, 5, 5, 0, 0, 0, 0));
}

TEST_F(LoopInterpreter, ReportsBadIndicesAndDivisors) {
  EXPECT_THAT(run({Store{load(out, {8}), 0}}), HasSubstr("out is written at index 8 on axis 0, whose extent is 8"));
  EXPECT_THAT(run({Store{load(out, {0}), load(out, {-1})}}), HasSubstr("out is read at index -1"));
  EXPECT_THAT(run({Store{load(out, {0}), floor_div(1, load(out, {1}))}}), HasSubstr("division by zero"));
}

}  // namespace
}  // namespace weft::testing
