#include "tools/parts/size_formula.h"

#include <algorithm>
#include <charconv>

#include "vm/base/text.h"

namespace weft::tools {
namespace {

constexpr std::string_view kPunctuation = " +-*/%(),<=";
constexpr size_t kLongestFormula = 2000;

class SizeParser {
 public:
  SizeParser(std::string_view formula, const std::function<int64_t(const std::string&)>& value_of)
      : formula_(formula), rest_(formula), value_of_(value_of) {}

  int64_t run() {
    int64_t value = formula_.size() <= kLongestFormula ? sum() : 0;
    if (!rest_.empty()) give_up();
    return value;
  }

 private:
  [[noreturn]] void give_up() const { fail("cannot work out the extent {}; give this input as a file", formula_); }

  bool accept(std::string_view token) {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
    bool found = rest_.starts_with(token);
    if (found) rest_.remove_prefix(token.size());
    return found;
  }

  int64_t closed(int64_t value) {
    if (!accept(")")) give_up();
    return value;
  }

  int64_t atom() {
    if (accept("-")) return -atom();
    if (accept("(")) return closed(sum());
    if (bool least = accept("T.min("); least || accept("T.max(")) {
      int64_t a = sum();
      int64_t b = accept(",") ? sum() : a;
      return closed(least ? std::min(a, b) : std::max(a, b));
    }
    std::string_view word = rest_.substr(0, rest_.find_first_of(kPunctuation));
    rest_.remove_prefix(word.size());
    if (word.empty()) give_up();
    int64_t number = 0;
    return std::from_chars(word.begin(), word.end(), number).ptr == word.end() ? number : value_of_(std::string(word));
  }

  int64_t term() {
    for (int64_t value = atom();;) {
      if (accept("*")) {
        if (__builtin_mul_overflow(value, atom(), &value)) give_up();
      } else if (bool divides = accept("//"); divides || accept("%")) {
        int64_t divisor = atom();
        if (divisor <= 0) give_up();
        int64_t remainder = (value % divisor + divisor) % divisor;
        value = divides ? (value - remainder) / divisor : remainder;
      } else {
        return value;
      }
    }
  }

  int64_t sum() {
    for (int64_t value = term();;) {
      bool adds = accept("+");
      if (!adds && !accept("-")) return value;
      if (__builtin_add_overflow(value, adds ? term() : -term(), &value)) give_up();
    }
  }

  std::string_view formula_;
  std::string_view rest_;
  const std::function<int64_t(const std::string&)>& value_of_;
};

}  // namespace

int64_t evaluate_size(std::string_view formula, const std::function<int64_t(const std::string&)>& value_of) {
  return SizeParser(formula, value_of).run();
}

bool is_symbol(std::string_view formula) {
  return formula.find_first_of(kPunctuation) == std::string::npos &&
         formula.find_first_not_of("0123456789") != std::string::npos;
}

}  // namespace weft::tools
