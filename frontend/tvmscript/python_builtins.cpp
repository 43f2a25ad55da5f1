// The little of Python, `math` and NumPy that scripts use to spell their constants.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "frontend/tvmscript/evaluator.h"
#include "vm/base/shape.h"

namespace weft::tvmscript {

using namespace ir;

namespace {

constexpr int64_t kLongestRange = 1 << 20;

double to_double(const Value& value) {
  Arguments conversion{"T.float64", {}, {value}};
  Expr number = to_scalar(intrinsics().at(conversion.callee)(conversion));
  if (!number.is(Op::Const)) fail_expecting("a constant number", value);
  return number->value.as_float();
}

Value range(const Arguments& call) {
  int64_t start = call.positional.size() > 1 ? to_integer(call.positional[0]) : 0;
  int64_t stop = to_integer(call.required(call.positional.size() > 1 ? 1 : 0, "stop"));
  int64_t step = call.positional.size() > 2 ? to_integer(call.positional[2]) : 1;
  long double count = step == 0 ? HUGE_VALL : std::ceil((static_cast<long double>(stop) - start) / step);
  if (count > kLongestRange) fail("a range outside a kernel's loop may have at most {} items", kLongestRange);
  Sequence items;
  for (int64_t i = 0; i < count; ++i) items.items.emplace_back(start + i * step);
  return items;
}

Value fold(const std::string& op, const Arguments& call) {
  std::vector<Value> items = call.positional.size() == 1 ? to_items(call.positional[0]) : call.positional;
  if (items.empty()) fail("{} needs at least one value", call.callee);
  Value result = items[0];
  for (size_t i = 1; i < items.size(); ++i) {
    result = apply_binary(op, result, items[i], call.location);
    for (const Value& lane : to_items(result)) {
      if (lane.as<Expr>()) check_expression(*lane.as<Expr>());
    }
  }
  return result;
}

Value filled(const Arguments& call, const Value& value, size_t dtype_position, Budget& budget) {
  std::vector<int64_t> shape;
  for (const Value& extent : to_items(call.required(0, "shape"))) shape.push_back(to_integer(extent));
  DType dtype = to_optional_dtype(call.optional(dtype_position, "dtype"))
                    .value_or(value.as<double>() ? DType::Float64 : DType::Int64);
  Tensor array = budget.new_array(dtype, shape);
  Scalar element = to_scalar(value, dtype)->value;
  if (array.size() > 0) write_element(dtype, array.data(), 0, element);
  char* bytes = static_cast<char*>(array.data());
  for (int64_t done = bytes_of(dtype); done < array.size_bytes(); done *= 2)
    std::copy_n(bytes, std::min(done, array.size_bytes() - done), bytes + done);
  return array;
}

Value array(const Value& value, const Value& dtype, Budget& budget) {
  return to_array(value, to_optional_dtype(dtype), DType::Int64, DType::Float64, budget);
}

Value reshape(const Arguments& call, Budget& budget) {
  const Tensor& source = expect<Tensor>(call.positional[0], "an array");
  std::vector<int64_t> shape;
  for (const Value& given : std::span(call.positional).subspan(1)) {
    for (const Value& extent : to_items(given)) shape.push_back(to_integer(extent));
  }
  if (auto inferred = std::ranges::find(shape, -1); inferred != shape.end()) {
    *inferred = 1;
    *inferred = source.size() / std::max<int64_t>(checked_size_bytes(DType::UInt8, shape), 1);
  }
  if (checked_size_bytes(source.dtype(), shape) != source.size_bytes())
    fail("cannot reshape {} elements to {}", source.size(), type_text(source.dtype(), shape));
  Tensor result = budget.new_array(source.dtype(), shape);
  std::copy_n(static_cast<const char*>(source.data()), source.size_bytes(), static_cast<char*>(result.data()));
  return result;
}

Value astype(const Arguments& call, Budget& budget) {
  if (call.positional[0].as<Tensor>()) return array(call.positional[0], call.required(1, "dtype"), budget);
  return intrinsics().at("T.cast")(call);
}

const std::map<std::string, Intrinsic, std::less<>>& python_functions() {
  static const std::map<std::string, Intrinsic, std::less<>> functions = {
      {"range", range},
      {"min", [](const Arguments& call) { return fold("min", call); }},
      {"max", [](const Arguments& call) { return fold("max", call); }},
      {"sum", [](const Arguments& call) { return fold("+", call); }},
      {"abs",
       [](const Arguments& call) {
         return apply_binary("max", call.required(0, "x"), apply_unary("-", call.required(0, "x")), {});
       }},
      {"len",
       [](const Arguments& call) -> Value {
         return std::ssize(expect<Sequence>(call.required(0, "x"), "a sequence").items);
       }},
      {"list", [](const Arguments& call) -> Value { return Sequence{to_items(call.required(0, "x"))}; }},
      {"tuple", [](const Arguments& call) -> Value { return Sequence{to_items(call.required(0, "x"))}; }},
      {"int",
       [](const Arguments& call) -> Value { return to_integer(to_scalar(call.required(0, "x"), DType::Int64)); }},
      {"float", [](const Arguments& call) -> Value { return to_double(call.required(0, "x")); }},
      {"math.sqrt", [](const Arguments& call) -> Value { return std::sqrt(to_double(call.required(0, "x"))); }},
      {"math.log", [](const Arguments& call) -> Value { return std::log(to_double(call.required(0, "x"))); }},
      {"math.prod", [](const Arguments& call) { return fold("*", call); }},
      {"tvm.nd.array", [](const Arguments& call) { return call.required(0, "arr"); }},
      {"tvm.runtime.tensor", [](const Arguments& call) { return call.required(0, "arr"); }},
  };
  return functions;
}

using ArrayFunction = Value (*)(const Arguments&, Budget&);

const std::map<std::string, ArrayFunction, std::less<>>& array_functions() {
  static const std::map<std::string, ArrayFunction, std::less<>> functions = {
      {"np.array", [](const Arguments& call,
                      Budget& budget) { return array(call.required(0, "object"), call.optional(1, "dtype"), budget); }},
      {"np.zeros", [](const Arguments& call, Budget& budget) { return filled(call, 0.0, 1, budget); }},
      {"np.ones", [](const Arguments& call, Budget& budget) { return filled(call, 1.0, 1, budget); }},
      {"np.full",
       [](const Arguments& call, Budget& budget) { return filled(call, call.required(1, "fill_value"), 2, budget); }},
      {"np.arange",
       [](const Arguments& call, Budget& budget) { return array(range(call), call.optional(3, "dtype"), budget); }},
      {".reshape", reshape},
      {".astype", astype},
  };
  return functions;
}

void collect_elements(const Value& value, std::span<const int64_t> shape, std::vector<Value>& elements) {
  const auto* sequence = value.as<Sequence>();
  if (shape.empty() ? sequence != nullptr : sequence == nullptr || std::ssize(sequence->items) != shape[0]) {
    fail("expected every row of the array to have the same length");
  }
  // TVM prints infinities and NaN in quotes.
  if (shape.empty()) return elements.push_back(value.as<std::string>() ? to_double(value) : value);
  for (const Value& item : sequence->items) collect_elements(item, shape.subspan(1), elements);
}

}  // namespace

bool is_python_function(const std::string& name) {
  return python_functions().contains(name) || array_functions().contains(name);
}

std::optional<Value> call_python(const Arguments& call, Budget& budget) {
  if (call.callee.starts_with("np.") && parse_dtype(call.callee.substr(3)))
    return array(call.required(0, "value"), call.callee.substr(3), budget);
  if (auto maker = array_functions().find(call.callee); maker != array_functions().end())
    return maker->second(call, budget);
  auto found = python_functions().find(call.callee);
  return found != python_functions().end() ? std::optional(found->second(call)) : std::nullopt;
}

std::optional<Value> python_constant(const std::string& name) {
  if (name == "True" || name == "False") return Value(name == "True");
  if (name == "None") return Value();
  static const std::map<std::string, int64_t> kShapeCodes = {
      {"MatchShapeCode.ASSERT_EQUAL_TO_IMM", 0},  {"MatchShapeCode.STORE_TO_HEAP", 1}, {"MatchShapeCode.NO_OP", 2},
      {"MatchShapeCode.ASSERT_EQUAL_TO_LOAD", 3}, {"MakeShapeCode.USE_IMM", 0},        {"MakeShapeCode.LOAD_SHAPE", 1}};
  for (const auto& [code, number] : kShapeCodes) {
    if (name.ends_with(code)) return Value(number);
  }
  // TVM prints inf and nan bare among an operator's attributes.
  std::string bare = name.starts_with("np.") || name.starts_with("math.") ? name.substr(name.find('.') + 1) : name;
  if (bare == "inf") return Value(HUGE_VAL);
  if (bare == "nan") return Value(std::nan(""));
  if (bare != name && (bare == "pi" || bare == "e")) return Value(bare == "pi" ? std::numbers::pi : std::numbers::e);
  return std::nullopt;
}

Tensor to_array(const Value& value, std::optional<DType> dtype, DType integers, DType floats, Budget& budget) {
  if (const auto* given = value.as<Tensor>()) {
    if (!dtype || dtype == given->dtype()) return *given;
    Tensor result = budget.new_array(*dtype, given->shape());
    for (int64_t i = 0; i < result.size(); ++i) {
      write_element(*dtype, result.data(), i,
                    convert(read_element(given->dtype(), given->data(), i), given->dtype(), *dtype));
    }
    return result;
  }
  std::vector<int64_t> shape;
  for (const Sequence* row = value.as<Sequence>(); row != nullptr;
       row = row->items.empty() ? nullptr : row->items[0].as<Sequence>()) {
    shape.push_back(std::ssize(row->items));
  }
  std::vector<Value> elements;
  collect_elements(value, shape, elements);
  DType natural = elements.empty() ? floats : DType::Bool;
  for (const Value& element : elements) {
    if (element.as<double>() || (element.as<int64_t>() && natural == DType::Bool))
      natural = element.as<double>() ? floats : integers;
    if (element.as<Expr>()) natural = to_scalar(element)->dtype;
  }
  Tensor result = budget.new_array(dtype.value_or(natural), shape);
  for (int64_t i = 0; i < result.size(); ++i) {
    Expr element = to_scalar(elements[i], result.dtype());
    if (!element.is(Op::Const)) fail_expecting("a constant", elements[i]);
    write_element(result.dtype(), result.data(), i, element->value);
  }
  return result;
}

}  // namespace weft::tvmscript
