#include "frontend/tvmscript/budget.h"

#include "vm/base/shape.h"

namespace weft::tvmscript {
namespace {

constexpr int64_t kFreeSteps = 3'000'000;
constexpr int64_t kStepsForEachByte = 16;
constexpr int64_t kArrayMebibytes = 256;
constexpr int64_t kTextBytesInStep = 16;
// Above what the deepest expression that can be written becomes, with its casts.
constexpr int kDeepestExpansion = 5000;
// The analysis of indices walks a shared operand each time that it is used.
constexpr int64_t kLargestFormula = 1 << 16;

int64_t steps_to_copy(const Value& value) {
  if (const auto* text = value.as<std::string>()) return 1 + std::ssize(*text) / kTextBytesInStep;
  if (const auto* expr = value.as<ir::Expr>()) check_expression(*expr);
  const std::vector<Value>* items = value.as<Sequence>()  ? &value.as<Sequence>()->items
                                    : value.as<Dict>()    ? &value.as<Dict>()->items
                                    : value.as<Closure>() ? &value.as<Closure>()->last_arguments
                                                          : nullptr;
  int64_t steps = 1;
  for (size_t i = 0; items != nullptr && i < items->size(); ++i) steps += steps_to_copy((*items)[i]);
  return steps;
}

}  // namespace

Budget::Budget(size_t source_bytes)
    : steps_left_(kFreeSteps + kStepsForEachByte * static_cast<int64_t>(source_bytes)),
      array_bytes_left_(kArrayMebibytes << 20) {}

void Budget::spend(int64_t steps) {
  steps_left_ = std::max<int64_t>(steps_left_ - steps, -1);
  if (steps_left_ < 0) {
    fail("the script expands too far: calls, macros and constants may add at most {} steps to what is written",
         kFreeSteps);
  }
}

void Budget::spend_on(const Value& value, int64_t copies) {
  int64_t steps = 0;
  spend(__builtin_mul_overflow(steps_to_copy(value), copies, &steps) ? INT64_MAX : steps);
}

Tensor Budget::new_array(DType dtype, std::span<const int64_t> shape) {
  // Narrow elements take as long to write.
  array_bytes_left_ -= checked_size_bytes(bytes_of(dtype) < 4 ? DType::Int32 : dtype, shape);
  if (array_bytes_left_ < 0)
    fail("a script's arrays may take at most {} MiB in all; make the largest parameters", kArrayMebibytes);
  return Tensor::empty(dtype, shape);
}

void check_expression(const ir::Expr& expr) {
  if (expr->depth > kDeepestExpansion) fail("an expression may expand to at most {} deep", kDeepestExpansion);
  if (expr->size > kLargestFormula && !expr->loads && !is_float(expr->dtype))
    fail("a formula of sizes and counters may expand to at most {} terms; in a kernel, give its parts names",
         kLargestFormula);
}

}  // namespace weft::tvmscript
