// The simplifier, the prover and dependence analysis: what they must find, and that they never claim too much.
#include <random>

#include "ir/dependence.h"
#include "ir/loop_interpreter.h"
#include "ir/print_loops.h"
#include "ir/simplify.h"
#include "tests/support/scripts.h"

namespace weft::testing {
namespace {

using namespace ir;

class Analysis : public ::testing::Test {
 protected:
  ::testing::AssertionResult simplifies_to(const Expr& expr, const Expr& expected) {
    Expr found = simplify(expr, facts);
    if (found == simplify(expected)) return ::testing::AssertionSuccess();
    return ::testing::AssertionFailure() << size_text(expr) << " gave " << size_text(found);
  }

  // The names of the axes, of `i` and `j`, that may run in parallel.
  std::string parallel_axes(const Body& body) const {
    Facts outside;
    Sweep sweep = find_parallel_axes(*nest_loops({{i, n}, {j, 8}}, body)[0].as<For>(), outside);
    return join_each(sweep.axes, [](const Axis& axis) { return axis.var->text; });
  }

  Expr n = size_var("n");
  Expr i = size_var("i");
  Expr j = size_var("j");
  Expr x = data_var("x", DType::Int8);
  Facts facts{{{i, n}, {j, 8}}};
};

TEST_F(Analysis, SimplifiesIndexArithmetic) {
  EXPECT_TRUE(simplifies_to((n + 1) * (n - 1) - n * n, -1));
  EXPECT_TRUE(simplifies_to(floor_div(i * 8 + j, 8), i));
  EXPECT_TRUE(simplifies_to(floor_mod(i * 8 + j, 8), j));
  EXPECT_TRUE(simplifies_to(floor_div(i, 4) * 4 + floor_mod(i, 4), i));
  EXPECT_TRUE(simplifies_to(floor_div(j * n + i, n), j));
  EXPECT_TRUE(simplifies_to(minimum(i, n), i));
  EXPECT_TRUE(simplifies_to(select(j < 8, i, n), i));
  EXPECT_TRUE(provably_equal(2 * (n + i), i + n * 2 + i));
  EXPECT_FALSE(provably_equal(floor_div(n, 2) * 2, n));
}

TEST_F(Analysis, ABoundOnAProductHoldsForItsFactorsOnlyIfNoneIsZero) {
  Expr m = size_var("m");
  Expr both = simplify(m * n);
  Facts sizes;
  sizes.assume(both <= 100);
  EXPECT_EQ(sizes.range(both).high, 100);
  EXPECT_GT(sizes.range(m).high, 100);
  Facts nonzero;
  nonzero.assume((17 <= both) & (both <= 100));
  EXPECT_EQ(nonzero.range(m).high, 100);
}

TEST_F(Analysis, AHashOfAFixedIndexAndASizeMayWrap) {
  EXPECT_TRUE(facts.proves(0 <= i * j * (int64_t{1} << 30)));
  EXPECT_FALSE(facts.proves(0 <= i * j * (int64_t{1} << 40)));
}

TEST_F(Analysis, LeavesFloatIdentitiesAlone) {
  Expr f = data_var("f", DType::Float32);
  for (const Expr& expr : {f + 0, f * 0, binary(Op::Sub, f, f), eq(f, f), (f + 1) + 2})
    EXPECT_EQ(simplify(expr)->size, expr->size) << size_text(expr);
}

TEST_F(Analysis, ProvesBoundsFromLoopsAndConditions) {
  EXPECT_TRUE(facts.proves(i * 8 + j < n * 8));
  EXPECT_TRUE(facts.proves(0 <= n - 1 - i));
  EXPECT_FALSE(facts.proves(i + 1 < n));
  EXPECT_FALSE(facts.proves(x < x + 1));
  EXPECT_EQ(facts.range(j * 3 - 2).low, -2);
  EXPECT_EQ(facts.range(j * 3 - 2).high, 19);
  {
    Facts::Scope scope(facts);
    facts.assume(i < 1, false);
    EXPECT_TRUE(facts.proves(0 <= i - 1));
  }
  EXPECT_FALSE(facts.proves(0 <= i - 1));
}

TEST_F(Analysis, FindsTheLoopsThatTouchSeparateElements) {
  Buffer grid = make_buffer("grid", DType::Int64, {n + 1, 9});
  Buffer line = make_buffer("line", DType::Int64, {n * 8});
  Buffer keys = make_buffer("keys", DType::Int64, {n});
  auto increment = [](const Expr& element) { return Body{Store{element, element + 1}}; };
  EXPECT_EQ(parallel_axes(increment(load(grid, {i, j}))), "i, j");
  EXPECT_EQ(parallel_axes(increment(load(line, {i * 8 + j}))), "i, j");
  EXPECT_EQ(parallel_axes(increment(load(line, {i}))), "i");
  EXPECT_EQ(parallel_axes(increment(load(line, {i * 7 + j}))), "");
  EXPECT_EQ(parallel_axes(increment(load(grid, {load(keys, {i}), j}))), "j");
  EXPECT_EQ(parallel_axes({Store{load(grid, {i + 1, j}), load(grid, {i, j})}}), "j");
  EXPECT_EQ(parallel_axes({Store{load(grid, {i + 1, j}), load(grid, {i, j + 1})}}), "");
  EXPECT_EQ(parallel_axes({If{load(keys, {i}) < j, {Break{}}, {}}, Store{load(grid, {i, j}), 0}}), "i");
}

class Soundness : public Analysis {
 protected:
  int pick(int count) { return static_cast<int>(generator_() % count); }

  Expr random_condition(int depth) {
    if (depth > 1 && pick(4) == 0) {
      Expr a = random_condition(depth - 1);
      return pick(3) == 0 ? ~a : binary(pick(2) == 0 ? Op::And : Op::Or, a, random_condition(depth - 1));
    }
    Op op = std::array{Op::Lt, Op::Le, Op::Eq, Op::Ne}[pick(4)];
    Expr a = random_integer(depth);
    return binary(op, a, random_integer(depth - 1));
  }

  Expr random_integer(int depth) {
    if (depth <= 0) return std::array{n, i, j, i, j, cast(DType::Int64, x), Expr(pick(12) - 3)}[pick(7)];
    Expr a = random_integer(depth - 1);
    Expr b = random_integer(depth - 1 - pick(2));
    Op division = std::array{Op::FloorDiv, Op::FloorMod, Op::Div, Op::Rem}[pick(4)];
    DType narrow = pick(2) == 0 ? DType::Int8 : DType::UInt8;
    switch (pick(10)) {
      case 0: return a + b;
      case 1: return a - b;
      case 2: return a * b;
      case 3: return a * (pick(9) - 2) + b;
      case 4: return binary(pick(2) == 0 ? Op::Min : Op::Max, a, b);
      case 5: return binary(division, a, std::array{2, 4, 8, 3, -2, -1}[pick(6)]);
      case 6: return binary(division, a, pick(2) == 0 ? n : j + 1);
      case 7: return select(random_condition(depth - 1), a, b);
      case 8: return binary(std::array{Op::And, Op::Or, Op::Xor, Op::Shr, Op::Shl}[pick(5)], a, pick(8));
      default: return cast(DType::Int64, cast(narrow, a) * 50 + cast(narrow, b));
    }
  }

  // The value at each point of a small box that `facts` describe.
  std::vector<int64_t> tabulate(const Expr& expr) const {
    constexpr int64_t kSide = 5;
    std::vector<int64_t> values(kSide * kSide * 8 * 4, kUnvisited);
    Buffer out = make_buffer("out", DType::Int64, {kSide, kSide, 8, 4});
    Axis size = make_axis("size", kSide);
    Axis which = make_axis("which", 4);
    Body body = {Let{x, cast(DType::Int8, which.var * 85 - 128)},
                 Store{load(out, {size.var, i, j, which.var}), cast(DType::Int64, expr)}};
    body = nest_loops({{i, n}, {j, 8}, which}, body);
    body.insert(body.begin(), Let{n, size.var + 1});
    interpret({For{size, body}}, {{}, {{out, {values.data(), std::ssize(values)}}}});
    std::erase(values, kUnvisited);
    return values;
  }

 private:
  static constexpr int64_t kUnvisited = INT64_MIN;

  std::mt19937 generator_{1};
};

TEST_F(Soundness, SimplifyAndRangeAgreeWithTheInterpreter) {
  int shortened = 0;
  for (int round = 0; round < 3000; ++round) {
    Expr expr = random_integer(1 + round % 3);
    Expr simple = simplify(expr, facts);
    std::vector<int64_t> values = tabulate(expr);
    ASSERT_TRUE(tabulate(simple) == values) << size_text(expr) << " is not " << size_text(simple);
    ASSERT_LE(facts.range(expr).low, std::ranges::min(values)) << size_text(expr);
    ASSERT_GE(facts.range(expr).high, std::ranges::max(values)) << size_text(expr);
    shortened += simple->size < expr->size ? 1 : 0;
  }
  EXPECT_GT(shortened, 300);
}

TEST_F(Soundness, WhatIsProvenHoldsAtEveryPoint) {
  int proofs = 0;
  for (int round = 0; round < 6000; ++round) {
    Expr premise = round % 2 == 0 ? boolean(true) : random_condition(1);
    Expr claim = random_condition(1 + round % 3);
    Facts::Scope scope(facts);
    facts.assume(premise);
    for (bool truth : {false, true}) {
      if (!facts.proves(claim, truth)) continue;
      ++proofs;
      ASSERT_EQ(std::ranges::max(tabulate(premise & ne(claim, boolean(truth)))), 0)
          << size_text(claim) << " is not always " << truth << " given " << size_text(premise);
    }
  }
  EXPECT_GT(proofs, 300);
}

TEST_F(Soundness, LoopsFoundParallelDoNotRace) {
  std::vector<int64_t> memory(40000);
  Buffer grid = make_buffer("grid", DType::Int64, {200, 200});
  auto index = [&] {
    Expr outer = i * std::array{0, 0, 1, -1, 2, 7, 8}[pick(7)];
    Expr inner = std::array{Expr(0), Expr(0), j, -j, j * 5, floor_div(j, 2), floor_mod(j, 4)}[pick(7)];
    return outer + inner + 50;
  };
  int found = 0;
  for (int round = 0; round < 2000; ++round) {
    Exprs written = {index(), index()};
    Exprs read = written;
    for (Expr& at : read) at = std::array{at, at, at + 1, index()}[pick(4)];
    Facts outside;
    Sweep sweep = find_parallel_axes(
        *nest_loops({{i, n}, {j, 8}}, {Store{load(grid, written), load(grid, read)}})[0].as<For>(), outside);
    if (sweep.axes.empty()) continue;
    ++found;
    Axis point = make_axis("point", product(extents_of(sweep.axes)));
    Exprs at = unflatten_index(point.var, extents_of(sweep.axes));
    for (size_t axis = 0; axis < at.size(); ++axis) substitute(sweep.body, {{sweep.axes[axis].var, at[axis]}});
    Bindings bindings{{{n, {6}}}, {{grid, {memory.data(), std::ssize(memory)}}}};
    ASSERT_EQ(error_from([&] { interpret({For{point, sweep.body, LoopKind::Parallel}}, bindings); }), "no error")
        << join_each(written, size_text) << " from " << join_each(read, size_text);
  }
  EXPECT_GT(found, 200);
}

}  // namespace
}  // namespace weft::testing
