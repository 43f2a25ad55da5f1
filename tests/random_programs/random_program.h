// Seeded random TVMScript programs, and the pieces that their generators share.
//
// Every float is a whole number small enough for its type to hold exactly, or else NaN or infinite. Fusing a multiply
// with an add, reordering a sum or widening a half then changes nothing, and results can be compared exactly.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <random>

#include "vm/base/dtype.h"
#include "vm/base/text.h"

namespace weft::testing {

using Texts = std::vector<std::string>;

/// A program runs twice, with different values for its symbolic sizes.
constexpr int kRuns = 2;

struct RandomProgram {
  std::string script;
  std::array<std::vector<Tensor>, kRuns> inputs;
  /// For each result, whether it is exact. The others come straight from an operator that has to round.
  std::vector<bool> exact;
  /// Some indices and divisors were left unchecked.
  bool may_fail = false;
};

RandomProgram random_program(uint64_t seed);
/// One scatter, fold of segments or recurrence.
RandomProgram random_nest(uint64_t seed);
/// One product or a few passes over rows, with thousands of points.
RandomProgram random_fold(uint64_t seed);

class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  uint64_t bits() { return engine_(); }
  /// Both ends included.
  int64_t between(int64_t low, int64_t high) { return low + static_cast<int64_t>(engine_() % (high - low + 1)); }
  size_t below(size_t count) { return engine_() % count; }
  bool one_in(size_t count) { return below(count) == 0; }
  template <class T>
  T pick(const std::vector<T>& items) {
    return items[below(items.size())];
  }
  /// One of the space-separated words.
  std::string word(std::string_view words) { return pick(split(words, ' ')); }
  DType dtype() { return one_in(3) ? DType::Float32 : static_cast<DType>(below(kDTypeCount)); }
  template <class T>
  std::vector<T> shuffled(std::vector<T> items) {
    for (size_t i = items.size(); i > 1; --i) std::swap(items[i - 1], items[below(i)]);
    return items;
  }

 private:
  std::mt19937_64 engine_;
};

/// A size as the program spells it, and its value in each run.
struct Extent {
  std::string text;
  std::array<int64_t, kRuns> values;

  static Extent of(int64_t value) { return {std::to_string(value), {value, value}}; }
  bool is_constant() const { return text == std::to_string(values[0]); }
  int64_t least() const { return std::min(values[0], values[1]); }
  int64_t most() const { return std::max(values[0], values[1]); }
  bool operator==(const Extent&) const = default;
};
using Extents = std::vector<Extent>;

/// At least the number of points in any run, with an empty axis counted as 1.
inline int64_t most_points(const Extents& shape) {
  int64_t count = 1;
  for (const Extent& extent : shape) count *= std::max<int64_t>(extent.most(), 1);
  return count;
}

inline bool has_elements(const Extents& shape) {
  return std::ranges::all_of(shape, [](const Extent& extent) { return extent.least() > 0; });
}

/// A tensor of the graph, a buffer of a kernel or a scalar expression.
struct Term {
  std::string text;
  DType dtype = DType::Float32;
  /// No finite float in it is larger in magnitude.
  double bound = 0;
  Extents shape;
};

/// Up to here a type holds every whole number. An integer type has no such limit, since it wraps in any order.
inline double exact_limit(DType dtype) {
  return !is_float(dtype) ? HUGE_VAL : dtype == DType::BFloat16 ? 256 : dtype == DType::Float16 ? 2048 : 1 << 24;
}

inline std::string python_tuple(const Texts& items) { return "(" + join(items) + (items.size() == 1 ? ",)" : ")"); }

struct RandomKernel {
  std::string definition;
  /// What follows the input tensors among the call's arguments.
  std::vector<std::string> scalars;
  std::vector<Term> outputs;
};

struct KernelOrder {
  std::string name;
  std::vector<Term> inputs;
  /// The first output is the first input.
  bool in_place = false;
  bool may_fail = false;
  /// Roughly, for each loop nest.
  int64_t most_turns = 0;
};

RandomKernel random_kernel(Random& random, const KernelOrder& order);

}  // namespace weft::testing
