// The scan, sort, compaction and scatter generators, at lengths on both sides of their chunks and runs.
#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "tests/support/backends.h"
#include "tests/support/tensors.h"
#include "vm/base/text.h"

namespace weft::testing {
namespace {

using Values = std::vector<double>;

Tensor vector_of(DType dtype, const Values& values) { return make_tensor(dtype, {std::ssize(values)}, values); }

// Whole numbers, so that there are ties and sums are exact.
Values small_numbers(int64_t length) { return values_of(random_tensor(DType::Int32, {length}, -20, 20, length)); }

// A stable order, with NaN above every number.
Values order_of(const Values& values, bool descending) {
  Values order(values.size());
  std::iota(order.begin(), order.end(), 0);
  auto key = [&](double position) {
    double value = values[static_cast<size_t>(position)];
    return (std::isnan(value) ? HUGE_VAL : value) * (descending ? -1 : 1);
  };
  std::ranges::stable_sort(order, {}, key);
  return order;
}

Values picked(const Values& values, Values positions) {
  for (double& position : positions) position = values[static_cast<size_t>(position)];
  return positions;
}

class TensorOperators : public OnEachBackend {
 protected:
  using Run = std::function<std::vector<Tensor>(const Values& x)>;

  // `result` is an expression of x, a float32 vector. Each length runs as a symbolic size, and the last as a constant
  // too.
  static void for_each_length(std::string_view result, const std::vector<int64_t>& lengths,
                              const std::function<void(Values x, const Run& run)>& check) {
    auto check_with = [&](std::string_view extent, const std::vector<int64_t>& tried) {
      Compiled compiled = compile(
          str("@R.function\ndef main(x: R.Tensor(({},), 'float32')):\n    return {}\n", extent, result), GetParam());
      for (int64_t length : tried) {
        SCOPED_TRACE(str("{} elements, declared as {}", length, extent));
        check(small_numbers(length), [&](const Values& x) { return compiled.run({vector_of(DType::Float32, x)}); });
      }
    };
    check_with("'n'", lengths);
    check_with(std::to_string(lengths.back()), {lengths.back()});
  }
};

TEST_P(TensorOperators, ScansCarryAcrossChunks) {
  for_each_length("(R.cumsum(x), R.cumsum(x, 0, 'int64', exclusive=True))", {0, 1, 127, 128, 129, 16384, 33001},
                  [](Values x, const Run& run) {
                    auto results = run(x);
                    Values totals(x.size());
                    std::inclusive_scan(x.begin(), x.end(), totals.begin());
                    EXPECT_TRUE(agrees(results[0], vector_of(DType::Float32, totals)));
                    std::exclusive_scan(x.begin(), x.end(), totals.begin(), 0.0);
                    EXPECT_TRUE(agrees(results[1], vector_of(DType::Int64, totals)));
                  });
}

TEST_P(TensorOperators, SortsAreStableAndPutNaNHighest) {
  for_each_length("(R.argsort(x), R.topk(x, 40))", {0, 1, 31, 32, 33, 64, 97, 2051}, [](Values x, const Run& run) {
    for (size_t i = 5; i < x.size(); i += 301) x[i] = NAN;
    auto results = run(x);
    EXPECT_TRUE(agrees(results[0], vector_of(DType::Int32, order_of(x, false))));
    Values best = order_of(x, true);
    best.resize(std::min<size_t>(best.size(), 40));
    EXPECT_TRUE(agrees(results[1], vector_of(DType::Float32, picked(x, best))));
    EXPECT_TRUE(agrees(results[2], vector_of(DType::Int32, best)));
  });
}

TEST_P(TensorOperators, ColumnsAreScannedAndSortedApart) {
  constexpr int64_t kRowCount = 301;
  Values x = small_numbers(kRowCount * 3);
  auto results = run(R"(
@R.function
def main(x: R.Tensor(("n", "m"), "float16")):
    return (R.cumsum(x, axis=0), R.sort(x, axis=0))
)",
                     {make_tensor(DType::Float16, {kRowCount, 3}, x)});
  Values totals = x;
  for (size_t i = 3; i < x.size(); ++i) totals[i] += totals[i - 3];
  EXPECT_TRUE(agrees(results[0], make_tensor(DType::Float16, {kRowCount, 3}, totals)));
  for (int64_t column = 0; column < 3; ++column) {
    Values positions;
    for (int64_t row = 0; row < kRowCount; ++row) positions.push_back(static_cast<double>(row * 3 + column));
    Values expected = picked(x, positions);
    std::ranges::sort(expected);
    EXPECT_EQ(picked(values_of(results[1]), positions), expected);
  }
}

TEST_P(TensorOperators, NonzeroKeepsPositionsInOrder) {
  for_each_length("R.nonzero(x)", {0, 1, 129, 5003}, [](Values x, const Run& run) {
    Values positions;
    for (size_t i = 0; i < x.size(); ++i) {
      x[i] = x[i] < 0 ? 0 : x[i] < 2 ? NAN : x[i];
      if (x[i] != 0) positions.push_back(static_cast<double>(i));
    }
    EXPECT_TRUE(agrees(run(x)[0], make_tensor(DType::Int64, {1, std::ssize(positions)}, positions)));
    EXPECT_TRUE(agrees(run(Values(x.size()))[0], make_tensor(DType::Int64, {1, 0}, {})));
  });
}

TEST_P(TensorOperators, UniqueListsValuesByFirstOccurrence) {
  for_each_length("R.unique(x, False, True, True, True)", {0, 1, 33, 1027}, [](const Values& x, const Run& run) {
    Values firsts;
    Values inverse;
    Values counts;
    std::map<double, size_t> places;
    for (double value : x) {
      auto [place, is_new] = places.try_emplace(value, places.size());
      if (is_new) firsts.push_back(static_cast<double>(inverse.size()));
      counts.resize(places.size());
      ++counts[place->second];
      inverse.push_back(static_cast<double>(place->second));
    }
    auto results = run(x);
    EXPECT_TRUE(agrees(results[0], vector_of(DType::Float32, picked(x, firsts))));
    EXPECT_TRUE(agrees(results[1], vector_of(DType::Int64, firsts)));
    EXPECT_TRUE(agrees(results[2], vector_of(DType::Int64, inverse)));
    EXPECT_TRUE(agrees(results[3], vector_of(DType::Int64, counts)));
  });
}

TEST_P(TensorOperators, ScattersApplyTheirUpdatesInOrder) {
  Compiled compiled = compile(R"(
@R.function
def main(x: R.Tensor((20, 3), "int32"), rows: R.Tensor(("n", 1), "int64"), updates: R.Tensor(("n", 3), "int32")):
    each = R.broadcast_to(rows, R.shape_of(updates))
    return (R.scatter_nd(x, rows, updates), R.scatter_elements(x, each, updates, reduction="add"))
)",
                              GetParam());
  auto scatter = [&](const Values& x, const Values& rows, const Values& updates) {
    return compiled.run({make_tensor(DType::Int32, {20, 3}, x), make_tensor(DType::Int64, {std::ssize(rows), 1}, rows),
                         make_tensor(DType::Int32, {std::ssize(rows), 3}, updates)});
  };
  for (int64_t count : {0, 1, 2001}) {
    Values last = small_numbers(60);
    Values sums = last;
    Values rows = small_numbers(count);
    Values updates = small_numbers(count * 3);
    auto results = scatter(last, rows, updates);
    for (size_t i = 0; i < updates.size(); ++i) {
      size_t target = static_cast<size_t>(rows[i / 3] + 20) % 20 * 3 + i % 3;
      sums[target] += last[target] = updates[i];
    }
    EXPECT_TRUE(agrees(results[0], make_tensor(DType::Int32, {20, 3}, last)));
    EXPECT_TRUE(agrees(results[1], make_tensor(DType::Int32, {20, 3}, sums)));
  }
  EXPECT_THROW(scatter(Values(60), {-21}, Values(3)), Error);
}

WEFT_ON_EACH_BACKEND(TensorOperators);

}  // namespace
}  // namespace weft::testing
