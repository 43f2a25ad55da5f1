// The T.* functions that build scalar expressions.
#include <cmath>

#include "frontend/tvmscript/buffer_views.h"
#include "frontend/tvmscript/scalars.h"
#include "kernels/ops/scalar_functions.h"
#include "vm/base/runtime_imports.h"

namespace weft::tvmscript {

using namespace ir;

namespace {

using Table = std::map<std::string, Intrinsic, std::less<>>;
using Values = std::vector<Value>;

// Adds `T.name` for each of the space-separated names. Old scripts pass a dtype keyword, which says nothing new.
void add(Table& table, std::string_view names, size_t arity,
         const std::function<Value(const Values&, Location)>& function) {
  for (const std::string& name : split(names, ' ')) {
    table["T." + name] = [=](const Arguments& call) {
      if (call.positional.size() != arity)
        fail("{} takes {}, found {}", call.callee, counted(arity, "argument"), call.positional.size());
      return for_each_lane(call.positional, [&](const Values& in) { return function(in, call.location); });
    };
  }
}

void add_unary(Table& table, std::string_view names, const std::function<Expr(const Expr&)>& function) {
  add(table, names, 1, [=](const Values& in, Location) -> Value { return function(to_scalar(in[0])); });
}

void add_operator(Table& table, std::string_view names, const std::string& op) {
  add(table, names, 2, [=](const Values& in, Location location) {
    return apply_binary(op, in[0].is_number() && in[1].is_number() ? Value(to_scalar(in[0])) : in[0], in[1], location);
  });
}

Expr as_float(const Expr& x) { return is_float(x->dtype) ? x : cast(DType::Float32, x); }

void add_float_pair(Table& table, std::string_view names,
                    const std::function<Expr(const Expr&, const Expr&)>& function) {
  add(table, names, 2, [=](const Values& in, Location) -> Value {
    DType dtype = as_float(to_scalar(choose(true, in[0], in[1])))->dtype;
    return function(to_scalar(in[0], dtype), to_scalar(in[1], dtype));
  });
}

Value typed(DType dtype, const Value& value) {
  if (const auto* text = value.as<std::string>()) {
    std::optional<double> number = parse_float(*text);
    if (!number) fail_expecting("a number", value);
    return real(dtype, *number);
  }
  return for_each_lane({value}, [&](const Values& in) -> Value { return to_scalar(in[0], dtype); });
}

Value vector_of(const Value& lanes, const std::function<Value(int64_t)>& lane) {
  int64_t count = to_integer(lanes);
  if (count < 1 || count > kMostLanes) fail("expected from 1 to {} lanes, found {}", kMostLanes, count);
  Sequence vector{{}, Sequence::Vector};
  for (int64_t i = 0; i < count; ++i) vector.items.push_back(lane(i));
  return count == 1 ? vector.items[0] : vector;
}

// A scalar is repeated to fill the lanes of a vector dtype.
Value converted(const Value& dtype, const Value& value) {
  ElementType type = to_element_type(dtype);
  Value result = typed(type.dtype, value);
  return result.as<Sequence>() ? result : vector_of(int64_t{type.lanes}, [&](int64_t) { return result; });
}

// The lanes may be cut or joined, lowest bytes first.
Value reinterpreted(ElementType type, const Value& value) {
  Values lanes = to_items(value);
  int from = bytes_of(to_scalar(lanes.at(0))->dtype);
  int to = bytes_of(type.dtype);
  if (from == to || std::ssize(lanes) * from != int64_t{type.lanes} * to)
    return for_each_lane({value}, [&](const Values& in) -> Value { return reinterpret(type.dtype, to_scalar(in[0])); });
  return vector_of(int64_t{type.lanes}, [&](int64_t lane) -> Value {
    Expr bits = integer(unsigned_type(type.dtype), 0);
    for (int byte = 0; byte < to; byte += from) {
      Expr source = to_scalar(lanes[(lane * to + byte) / from]);
      Expr part = binary(Op::Shr, reinterpret(unsigned_type(source->dtype), source), lane * to % from * 8);
      bits = bits | binary(Op::Shl, cast(bits->dtype, part), byte * 8);
    }
    return reinterpret(type.dtype, bits);
  });
}

void add_types(Table& table) {
  for (int i = 0; i < kDTypeCount; ++i) {
    auto dtype = static_cast<DType>(i);
    table[str("T.{}", dtype_name(dtype))] = [=](const Arguments& call) {
      Value value = call.optional(0, "expr");
      return value.is_none() ? UnnamedSize{dtype} : typed(dtype, value);
    };
    for (int lanes = 2; lanes <= 64; lanes *= 2) {
      std::string name = str("{}x{}", dtype_name(dtype), lanes);
      table["T." + name] = [=](const Arguments& call) { return converted(name, call.required(0, "expr")); };
    }
  }
  table["T.boolean"] = table["T.bool"];
  table["T.Cast"] = [](const Arguments& call) {
    return converted(call.required(0, "dtype"), call.required(1, "value"));
  };
  table["T.IntImm"] = table["T.FloatImm"] = table["T.Cast"];
  table["T.cast"] = [](const Arguments& call) {
    return converted(call.required(1, "dtype"), call.required(0, "value"));
  };
  table["T.const"] = [](const Arguments& call) {
    Value dtype = call.optional(1, "dtype");
    return dtype.is_none() ? to_scalar(call.required(0, "value")) : converted(dtype, call.required(0, "value"));
  };
  table["T.reinterpret"] = [](const Arguments& call) {
    bool dtype_first = call.optional(0, "dtype").as<std::string>() != nullptr;
    Value value = call.required(dtype_first ? 1 : 0, "value");
    if (to_items(value).empty()) fail_expecting("a scalar or a vector", value);
    return reinterpreted(to_element_type(call.required(dtype_first ? 0 : 1, "dtype")), value);
  };
  // Any value will do.
  table["T.undef"] = [](const Arguments& call) {
    Value dtype = call.optional(0, "dtype");
    return converted(dtype.is_none() ? std::string("int32") : dtype, int64_t{0});
  };
  for (const std::string& name : split("T.var T.Var T.SizeVar T.dynamic I.dynamic TypeVar typing.TypeVar", ' ')) {
    table[name] = [](const Arguments& call) {
      return UnnamedSize{call.callee == "T.var" ? to_dtype(call.required(0, "dtype")) : DType::Int64};
    };
  }
  add(table, "min_value", 1,
      [](const Values& in, Location) -> Value { return constant(to_dtype(in[0]), lowest_value(to_dtype(in[0]))); });
  add(table, "max_value", 1,
      [](const Values& in, Location) -> Value { return constant(to_dtype(in[0]), highest_value(to_dtype(in[0]))); });
  add(table, "infinity", 1, [](const Values& in, Location) -> Value { return real(to_dtype(in[0]), HUGE_VAL); });
}

void add_maths(Table& table) {
#define WEFT_NAME(name) #name,
  for (std::string name : {WEFT_UNARY_MATH_IMPORTS(WEFT_NAME)})
    add_unary(table, name, [=](const Expr& x) { return math(name, {as_float(x)}); });
  for (std::string name : {WEFT_BINARY_MATH_IMPORTS(WEFT_NAME)})
    add_float_pair(table, name, [=](const Expr& a, const Expr& b) { return math(name, {a, b}); });
  for (std::string name : {"floor", "ceil", "trunc"})
    add_unary(table, name, [=](const Expr& x) { return ops::round_with(name, x); });
  add_unary(table, "round nearbyint", [](const Expr& x) { return ops::round_with("roundeven", x); });
  add_unary(table, "rsqrt", [](const Expr& x) { return ops::rsqrt(as_float(x)); });
  add_unary(table, "sigmoid", [](const Expr& x) { return ops::sigmoid(as_float(x)); });
  add_unary(table, "abs fabs", [](const Expr& x) { return unary(Op::Abs, x); });
  add_unary(table, "isnan", ops::is_nan);
  add_unary(table, "isinf", ops::is_inf);
  add_unary(table, "isfinite", ops::is_finite);
  add_unary(table, "popcount", [](const Expr& x) { return unary(Op::Popcount, x); });
  add_unary(table, "leading_zeros", [](const Expr& x) { return unary(Op::LeadingZeros, x); });
  add_unary(table, "clz", [](const Expr& x) { return cast(DType::Int32, unary(Op::LeadingZeros, x)); });
  add_float_pair(table, "logaddexp", ops::log_add_exp);
  add_float_pair(table, "ldexp", [](const Expr& a, const Expr& b) { return a * math("exp2", {b}); });
  add_float_pair(table, "copysign", [](const Expr& a, const Expr& b) {
    Expr negative = reinterpret(DType::Int64, cast(DType::Float64, b)) < 0;
    return select(negative, -unary(Op::Abs, a), unary(Op::Abs, a));
  });
  add_operator(table, "pow power", "**");
  add(table, "fma", 3,
      [](const Values& in, Location at) { return apply_binary("+", apply_binary("*", in[0], in[1], at), in[2], at); });
}

void add_operators(Table& table) {
  const std::map<std::string, std::string> spellings = {{"+", "Add add"},
                                                        {"-", "Sub subtract"},
                                                        {"*", "Mul multiply"},
                                                        {"//", "FloorDiv floordiv indexdiv"},
                                                        {"%", "FloorMod floormod indexmod"},
                                                        {"truncdiv", "Div div truncdiv"},
                                                        {"truncmod", "Mod truncmod"},
                                                        {"min", "Min min"},
                                                        {"max", "Max max"},
                                                        {"==", "EQ"},
                                                        {"!=", "NE"},
                                                        {"<", "LT"},
                                                        {"<=", "LE"},
                                                        {">", "GT"},
                                                        {">=", "GE"},
                                                        {"&", "bitwise_and BitwiseAnd"},
                                                        {"|", "bitwise_or BitwiseOr"},
                                                        {"^", "bitwise_xor BitwiseXor"},
                                                        {"<<", "shift_left LShift"},
                                                        {">>", "shift_right RShift"}};
  for (const auto& [op, names] : spellings) add_operator(table, names, op);
  add(table, "ceildiv", 2, [](const Values& in, Location at) {
    // Rounding the quotient up, rather than adding to the dividend first, cannot overflow.
    auto [a, b] = std::pair(to_scalar(choose(true, in[0], in[1])), to_scalar(choose(false, in[0], in[1])));
    if (to_index(a)->is_index && to_index(b)->is_index) return Value(binary(Op::FloorDiv, a + b - 1, b, at));
    return Value(binary(Op::FloorDiv, a, b, at) + cast(a->dtype, ne(binary(Op::FloorMod, a, b, at), 0)));
  });
  add_unary(table, "bitwise_not BitwiseNot", [](const Expr& x) { return ~x; });
  add_unary(table, "Not", [](const Expr& x) { return ~cast(DType::Bool, x); });
  add_unary(table, "likely tvm_thread_invariant ignore_loop_partition", [](const Expr& x) { return x; });
  add(table, "Select if_then_else", 3, [](const Values& in, Location) { return choose(in[0], in[1], in[2]); });
  for (const std::string& name : split("T.And T.all T.Or T.any", ' ')) {
    table[name] = [is_and = name == "T.And" || name == "T.all"](const Arguments& call) {
      Value result = boolean(is_and);
      for (const Value& operand : call.positional)
        result = apply_binary(is_and ? "and" : "or", result, operand, call.location);
      return result;
    };
  }
  table["T.checked"] = [](const Arguments& call) {
    std::string message = expect<std::string>(call.required(4, "message"), "a message");
    return for_each_lane(call.positional, [&](const Values& in) -> Value {
      return check(to_scalar(in[0], DType::Bool), to_scalar(in[1]), message, to_index(in[2]), to_index(in[3]));
    });
  };
}

// round(x * y * 2^(left - right - q)), with halves rounded up, as TVM's quantised kernels have it.
Expr multiply_and_shift(const Value& x, const Value& y, const Value& q, const Expr& left, const Expr& right) {
  Expr total = right + to_scalar(q, DType::Int64);
  Expr scaled = binary(Op::Shl, to_scalar(x, DType::Int64), left) * to_scalar(y, DType::Int64);
  return cast(DType::Int32, binary(Op::Shr, scaled + binary(Op::Shl, 1, total - 1), total));
}

void add_fixed_point(Table& table) {
  add(table, "q_multiply_shift", 4, [](const Values& in, Location) -> Value {
    Expr shift = to_scalar(in[3], DType::Int64);
    return multiply_and_shift(in[0], in[1], in[2], maximum(shift, 0), maximum(-shift, 0));
  });
  add(table, "q_multiply_shift_per_axis", 7, [](const Values& in, Location) -> Value {
    Expr left = select(to_scalar(in[5], DType::Bool), to_scalar(in[2], DType::Int64), 0);
    return multiply_and_shift(in[0], in[1], in[4], left, to_scalar(in[3], DType::Int64));
  });
}

void add_vectors(Table& table) {
  table["T.Ramp"] = table["T.ramp"] = [](const Arguments& call) {
    return vector_of(call.required(2, "lanes"), [&](int64_t lane) {
      return apply_binary("+", to_scalar(call.required(0, "base")),
                          apply_binary("*", call.required(1, "stride"), lane, {}), {});
    });
  };
  table["T.Broadcast"] = table["T.broadcast"] = [](const Arguments& call) {
    return vector_of(call.required(1, "lanes"), [&](int64_t) -> Value { return to_scalar(call.required(0, "value")); });
  };
  table["T.Shuffle"] = [](const Arguments& call) {
    Values all;
    for (const Value& vector : to_items(call.required(0, "vectors"))) append(all, to_items(vector));
    Values picks = to_items(call.required(1, "indices"));
    return vector_of(std::ssize(picks), [&](int64_t lane) {
      int64_t pick = to_integer(picks[lane]);
      if (pick < 0 || pick >= std::ssize(all)) fail("lane {} is out of range: there are {}", pick, all.size());
      return all[pick];
    });
  };
  for (const std::string& name : split("T.vectorlow T.vectorhigh T.vectorcombine", ' ')) {
    table[name] = [](const Arguments& call) {
      Values all = to_items(call.required(1, "vec"));
      if (call.callee == "T.vectorcombine") append(all, to_items(call.required(2, "vec2")));
      int64_t count = std::ssize(all) / (call.callee == "T.vectorcombine" ? 1 : 2);
      return vector_of(count, [&](int64_t lane) { return all[lane + (call.callee == "T.vectorhigh" ? count : 0)]; });
    };
  }
  table["T.get_active_lane_mask"] = [](const Arguments& call) {
    return vector_of(int64_t{to_element_type(call.required(0, "dtype")).lanes}, [&](int64_t lane) -> Value {
      return to_index(call.required(1, "base")) + lane < to_index(call.required(2, "limit"));
    });
  };
  // Whether wide accesses may be used makes no difference to a kernel's meaning.
  table["T.is_aligned"] = [](const Arguments&) -> Value { return boolean(true); };
}

}  // namespace

const Table& intrinsics() {
  static const Table all = [] {
    Table table;
    add_types(table);
    add_maths(table);
    add_operators(table);
    add_fixed_point(table);
    add_vectors(table);
    return table;
  }();
  return all;
}

}  // namespace weft::tvmscript
