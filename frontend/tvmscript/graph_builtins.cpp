#include <algorithm>

#include "frontend/tvmscript/graph_reader.h"
#include "ir/print_loops.h"
#include "ir/simplify.h"
#include "kernels/ops/operator.h"
#include "vm/base/host_builtins.h"
#include "vm/base/shape.h"

namespace weft::tvmscript {

using namespace ir;

namespace {

constexpr std::string_view kOutputTypes = "out_sinfo|out_ty";

Tensor text_tensor(const std::string& text) {
  Tensor tensor = Tensor::empty(DType::UInt8, std::array{std::ssize(text)});
  std::ranges::copy(text, static_cast<char*>(tensor.data()));
  return tensor;
}

}  // namespace

const std::map<std::string_view, GraphReader::Handler>& GraphReader::builtins() {
  static const auto table = [] {
    static const std::vector<std::pair<std::vector<std::string>, Handler>> groups = {
        {{"R.func_attr", "R.output", "R.dataflow", "R.func_name", "R.null_value", "R.device", "I.vdevice"}, nullptr},
        {{"R.Tensor"}, &GraphReader::tensor_type},
        {{"R.Shape"}, &GraphReader::shape_type},
        {{"R.Prim"}, &GraphReader::scalar_type},
        {{"R.Tuple", "R.Object", "R.Any", "R.Callable"}, &GraphReader::tuple_type},
        {{"R.call_tir", "R.call_tir_inplace"}, &GraphReader::call_tir},
        {{"R.call_packed", "R.call_pure_packed"}, &GraphReader::call_packed},
        {{"R.call_dps_packed"}, &GraphReader::call_dps_packed},
        {{"R.print"}, &GraphReader::print},
        {{"R.assert_op"}, &GraphReader::assert_op},
        {{"R.const"}, &GraphReader::constant},
        {{"R.match_cast"}, &GraphReader::match_cast},
        {{"R.shape", "R.ShapeExpr"}, &GraphReader::shape},
        {{"R.shape_of"}, &GraphReader::shape_of},
        {{"R.shape_to_tensor"}, &GraphReader::shape_to_tensor},
        {{"R.tensor_to_shape"}, &GraphReader::tensor_to_shape},
        {{"R.prim_value", "R.PrimValue"}, &GraphReader::prim_value},
        {{"R.tuple"}, &GraphReader::tuple},
        {{"R.TupleGetItem"}, &GraphReader::tuple_item},
        {split("R.str R.dtype R.ExternFunc R.emit R.to_vdevice R.hint_on_device R.builtin.stop_lift_params", ' '),
         &GraphReader::first_argument},
        {{"R.memory.view"}, &GraphReader::view},
        {{"R.require"}, &GraphReader::require},
        {{"R.read"}, &GraphReader::read_element},
        {{"R.pack"}, &GraphReader::pack},
    };
    std::map<std::string_view, Handler> all;
    for (const auto& [names, handler] : groups) {
      for (const std::string& name : names) all[name] = handler;
    }
    return all;
  }();
  return table;
}

bool is_graph_builtin(std::string_view name) { return GraphReader::builtins().contains(name); }

Value GraphReader::call_builtin(const Arguments& call) {
  if (auto found = builtins().find(call.callee); found != builtins().end())
    return found->second != nullptr ? (this->*found->second)(call) : Value();
  if (call.callee.starts_with("R.") && ops::operators().contains(call.callee.substr(2)))
    return call_operator(call.callee.substr(2), call);
  if (call.callee == ".astype" && call.positional[0].as<Buffer>()) return call_operator("astype", call);
  return Evaluator::call_builtin(call);
}

Value GraphReader::operate(const std::string& op, const std::vector<Value>& operands, Location location) {
  if (std::ranges::none_of(operands, [](const Value& operand) { return operand.as<Buffer>() != nullptr; }))
    return Evaluator::operate(op, operands, location);
  static const std::map<std::string, std::string> kBinary = {
      {"+", "add"},           {"-", "subtract"},     {"*", "multiply"},       {"/", "divide"},
      {"//", "floor_divide"}, {"%", "mod"},          {"**", "power"},         {"<", "less"},
      {"<=", "less_equal"},   {">", "greater"},      {">=", "greater_equal"}, {"==", "equal"},
      {"!=", "not_equal"},    {"&", "bitwise_and"},  {"|", "bitwise_or"},     {"^", "bitwise_xor"},
      {"<<", "left_shift"},   {">>", "right_shift"}, {"and", "logical_and"},  {"or", "logical_or"},
      {"@", "matmul"}};
  static const std::map<std::string, std::string> kUnary = {
      {"-", "negative"}, {"~", "bitwise_not"}, {"not", "logical_not"}};
  const auto& table = operands.size() == 1 ? kUnary : kBinary;
  if (!table.contains(op)) fail("'{}' is not an operator on tensors", op);
  return call_builtin({"R." + table.at(op), location, operands});
}

Value GraphReader::attribute(const Value& object, const std::string& name) {
  const auto* tensor = object.as<Buffer>();
  if ((tensor != nullptr && (name == "struct_info" || name == "ty")) || (object.as<Sequence>() && name == "values"))
    return object;
  if (tensor != nullptr && name == "shape") return shape_of({"R.shape_of", {}, {object}});
  if (tensor != nullptr && name == "ndim" && (*tensor)->rank_known) return std::ssize((*tensor)->shape);
  if (tensor != nullptr && name == "dtype" && (*tensor)->dtype_known) return std::string(dtype_name((*tensor)->dtype));
  return Evaluator::attribute(object, name);
}

Argument GraphReader::to_argument(const Value& value, Location location) {
  if (value.is_none()) return {};
  if (const auto* flag = value.as<bool>()) return *flag;
  if (const auto* number = value.as<int64_t>()) return *number;
  if (const auto* number = value.as<double>()) return *number;
  if (const auto* text = value.as<std::string>()) return *text;
  if (const auto* tensor = value.as<Buffer>()) return *tensor;
  if (const auto* array = value.as<Tensor>()) return add_constant(*array, location);
  if (value.as<Builtin>()) return std::string(dtype_name(to_dtype(value)));
  if (const auto* scalar = value.as<Expr>())
    return is_integer((*scalar)->dtype) ? in_register(resolved(*scalar), location) : resolved(*scalar);
  std::vector<Argument> items;
  for (const Value& item : expect<Sequence>(value, "a tensor, a number, a string or a list").items)
    items.push_back(to_argument(item, location));
  return items;
}

Value GraphReader::call_operator(const std::string& name, const Arguments& call) {
  const ops::OperatorDefinition& definition = ops::operators().at(name);
  Syntax signature = parse_expression("f(" + definition.signature + ")", call.location);
  std::vector<std::string> names;
  Operator op;
  for (const Syntax& parameter : std::span(signature.parts).subspan(1)) {
    auto keyword = std::ranges::find(call.keywords, parameter.text, &std::pair<std::string, Value>::first);
    bool by_position = names.size() < call.positional.size();
    if (by_position && keyword != call.keywords.end()) fail("R.{} was given {} twice", name, parameter.text);
    if (!by_position && keyword == call.keywords.end() && parameter.kind != Syntax::Keyword)
      fail("R.{} needs its argument {}", name, parameter.text);
    Value value = by_position                      ? call.positional[names.size()]
                  : keyword != call.keywords.end() ? keyword->second
                                                   : evaluate(parameter.parts[0]);
    op.arguments.emplace_back(names.emplace_back(parameter.text), to_argument(value, call.location));
  }
  if (call.positional.size() > names.size())
    fail("R.{}({}) takes {}, found {}", name, join(names), counted(names.size(), "argument"), call.positional.size());
  for (const auto& [keyword, value] : call.keywords) {
    if (!has(names, keyword)) fail("R.{}({}) has no argument named {}", name, join(names), keyword);
  }

  Node node{std::move(op), name, call.location};
  ops::OpCall builder(context_.source, node, name_hint_.empty() ? name : name_hint_);
  std::optional<ops::Results> results;
  try {
    results = definition.define(builder);
  } catch (const Error& error) {
    fail("R.{}: {}", name, error.what());
  }
  for (const Node& part : node.as<Operator>()->definition) {
    if (const auto* size = part.as<Read>()) symbols_[size->var] = size->var;
  }
  node.outputs = results->tensors;
  add(std::move(node));
  return results->is_tuple ? Sequence{{results->tensors.begin(), results->tensors.end()}} : Value(results->tensors[0]);
}

Value GraphReader::make_outputs(const Value& types, std::vector<Buffer>& outputs) {
  Type type = to_type(types);
  if (types.as<Sequence>() && type.fields.size() == 1) type = Type(type.fields[0]);
  if (type.kind != Type::Tuple) return outputs.emplace_back(resolved_tensor(type, name_hint_));
  Sequence results;
  for (const Type& field : type.fields) results.items.push_back(make_outputs(field, outputs));
  return results;
}

Value GraphReader::call_tir(const Arguments& call) {
  Value callee = call.required(0, "gvar|func");
  const Statement* definition = callee.as<Closure>() ? callee.as<Closure>()->definition : nullptr;
  if (definition == nullptr || context_.script.role_of(*definition) != "T.prim_func")
    fail_expecting("a kernel of the module, such as cls.add", callee);
  bool in_place = call.callee == "R.call_tir_inplace";
  KernelCall kernel_call{call.location};
  auto add_arguments = [&](const Value& values) {
    for (const Value& value : to_items(values))
      kernel_call.arguments.push_back(value.as<Expr>() ? Value(resolved(*value.as<Expr>())) : value);
  };
  add_arguments(call.required(1, "args"));
  auto input_count = std::ssize(kernel_call.arguments);

  std::vector<Buffer> outputs;
  Value results = make_outputs(call.required(in_place ? 3 : 2, kOutputTypes), outputs);
  std::vector<Value> updated =
      in_place ? to_items(call.required(2, "inplace_indices")) : std::vector<Value>(outputs.size(), int64_t{-1});
  if (updated.size() != outputs.size())
    fail("expected an in-place index for each of {}, found {}", counted(outputs.size(), "output"), updated.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    int64_t position = to_integer(updated[i]);
    if (position < -1 || position >= input_count || kernel_call.outputs.contains(position)) {
      fail("expected each in-place index to be -1 or a different one of the {}, found {}",
           counted(input_count, "input"), position);
    }
    if (position >= 0) match(kernel_call.arguments[position], type_of(outputs[i]), call.location, true);
    kernel_call.outputs[position >= 0 ? position : kernel_call.arguments.size()] = outputs[i];
    if (position < 0) kernel_call.arguments.emplace_back(outputs[i]);
  }
  if (Value scalars = call.optional(in_place ? 4 : 3, "tir_vars"); !scalars.is_none()) add_arguments(scalars);
  for (Node& node : call_kernel(state_.kernel(context_, *definition), kernel_call, context_.source))
    add(std::move(node));
  return results;
}

std::vector<Buffer> GraphReader::host_arguments(std::span<const Value> values, Location location) {
  std::vector<Buffer> tensors;
  for (const Value& value : values) {
    flatten(value.as<std::string>() ? Value(add_constant(text_tensor(*value.as<std::string>()), location)) : value,
            location, tensors);
  }
  return tensors;
}

Value GraphReader::call_packed(const Arguments& call) {
  std::string name = expect<std::string>(call.required(0, "func"), "the name of a host function");
  Value types = call.optional(SIZE_MAX, "sinfo_args|ty_args");
  Type type = to_type(types);
  if (types.as<Sequence>() && type.fields.size() == 1) type = Type(type.fields[0]);
  return receive({HostCall{}, name, call.location,
                  host_arguments(std::span(call.positional).subspan(call.positional.empty() ? 0 : 1), call.location)},
                 type);
}

Value GraphReader::call_dps_packed(const Arguments& call) {
  Node node{HostCall{true}, expect<std::string>(call.required(0, "func"), "the name of a host function"),
            call.location};
  node.inputs = host_arguments(to_items(call.required(1, "args")), call.location);
  Value results = make_outputs(call.required(2, kOutputTypes), node.outputs);
  add(std::move(node));
  return results;
}

Value GraphReader::print(const Arguments& call) {
  Value format = call.optional(SIZE_MAX, "format");
  std::vector<Value> values = call.positional;
  values.insert(values.begin(), format.is_none() ? std::string() : format);
  add({HostCall{}, std::string(kPrintFunction), call.location, host_arguments(values, call.location)});
  return Sequence{};
}

Value GraphReader::assert_op(const Arguments& call) {
  Branch branch{to_condition(call.required(0, "condition"), call.location)};
  // TVM prints the format second, before its values.
  std::vector<Value> values;
  for (size_t i = 1; i < std::max<size_t>(call.positional.size(), 2); ++i)
    append(values, to_items(call.optional(i, "format_args")));
  std::erase_if(values, [](const Value& value) { return value.is_none(); });
  Value format = call.optional(SIZE_MAX, "format");
  if (auto text = std::ranges::find_if(values, [](const Value& value) { return value.as<std::string>() != nullptr; });
      format.is_none() && text != values.end()) {
    format = *text;
    values.erase(text);
  }
  std::string reason = format.is_none() ? "" : expect<std::string>(format, "a format");
  values.insert(values.begin(), "R.assert_op failed" + (reason.empty() ? "" : ": " + reason));
  Block* outer = std::exchange(block_, &branch.else_block);
  add({HostCall{}, std::string(kFailFunction), call.location, host_arguments(values, call.location)});
  block_ = outer;
  add({std::move(branch), "assert", call.location});
  return Sequence{};
}

Buffer GraphReader::add_constant(const Tensor& value, Location location) {
  Buffer tensor = make_buffer(name_hint_.empty() ? "constant" : name_hint_, value.dtype(),
                              {value.shape().begin(), value.shape().end()});
  add({Constant{value}, "constant", location, {}, {tensor}});
  return tensor;
}

Value GraphReader::constant(const Arguments& call) {
  return add_constant(
      to_array(call.required(0, "value"), to_optional_dtype(call.optional(1, "dtype")), DType::Int32, DType::Float32),
      call.location);
}

Value GraphReader::match_cast(const Arguments& call) {
  return match(call.required(0, "value"), to_type(call.required(1, "struct_info|ty")), call.location, true);
}

Value GraphReader::shape(const Arguments& call) {
  return to_sequence(to_shape(call.required(0, "value"), call.location), Sequence::Shape);
}

Value GraphReader::shape_of(const Arguments& call) {
  Value tensor = call.required(0, "expr");
  if (!expect<Buffer>(tensor, "a tensor")->rank_known) fail_expecting("a tensor of known rank", tensor);
  return to_sequence((*tensor.as<Buffer>())->shape, Sequence::Shape);
}

Value GraphReader::shape_to_tensor(const Arguments& call) {
  Value sizes = call.required(0, "expr");
  return sizes.as<Buffer>() ? sizes
                            : pack({call.callee, call.location, {Sequence{to_items(sizes)}, std::string("int64")}});
}

Value GraphReader::tensor_to_shape(const Arguments& call) {
  Value value = call.required(0, "expr");
  const Buffer& tensor = expect<Buffer>(value, "a tensor");
  if (tensor->shape.size() != 1) fail_expecting("a vector", value);
  if (!tensor->shape[0].is(Op::Const)) return tensor;
  if (to_integer(tensor->shape[0]) > kMaxRank)
    fail("a shape may have at most {} extents, found {}", kMaxRank, describe(value));
  Exprs sizes;
  while (!tensor->shape[0].is(std::ssize(sizes))) sizes.push_back(read(tensor, std::ssize(sizes), true, call.location));
  return to_sequence(sizes, Sequence::Shape);
}

Value GraphReader::prim_value(const Arguments& call) {
  Value value = call.required(0, "value");
  return value.as<int64_t>()  ? to_scalar(value, DType::Int64)
         : value.as<double>() ? to_scalar(value, DType::Float64)
                              : to_scalar(value);
}

Value GraphReader::tuple(const Arguments& call) { return Sequence{call.positional}; }

Value GraphReader::tuple_item(const Arguments& call) {
  return subscript(call.required(0, "tuple_value"), call.required(1, "index"), call.location);
}

Value GraphReader::first_argument(const Arguments& call) { return call.required(0, "data|value"); }

Value GraphReader::view(const Arguments& call) {
  Value value = call.required(0, "data");
  const Buffer& source = expect<Buffer>(value, "a tensor");
  Value extents = call.optional(1, "shape");
  auto is_void = [](const Value& given) {
    return given.is_none() ||
           (given.as<Sequence>() && given.as<Sequence>()->kind == Sequence::Tuple && to_items(given).empty());
  };
  Value dtype = call.optional(2, "dtype");
  Value offset = call.optional(3, "relative_byte_offset");
  Buffer result = resolved_tensor({Type::Tensor, is_void(dtype) ? source->dtype : to_dtype(dtype),
                                   is_void(extents) ? source->shape : to_indices(extents)},
                                  name_hint_);
  int width = bytes_of(source->dtype);
  Expr skipped = is_void(offset) ? 0 : resolved(to_index(offset));
  if (!source->rank_known || !source->dtype_known || bytes_of(result->dtype) != width ||
      !simplify(floor_mod(skipped, width)).is(0)) {
    fail(
        "R.memory.view can change a tensor's dtype only to one of the same width, and its start only by whole "
        "elements");
  }
  add(make_stage("view", call.location, result, [&](const Exprs& at) {
    return reinterpret(
        result->dtype,
        load(source, unflatten_index(flatten_index(at, result->shape) + floor_div(skipped, width), source->shape)));
  }));
  return result;
}

Value GraphReader::require(const Arguments& call) {
  auto size = [&](size_t position) {
    return in_register(substitute(to_scalar(call.required(position, "value")), symbols_), call.location);
  };
  add({Require{size(0), expect<std::string>(call.required(1, "message"), "a message"), size(2), size(3)}, "require",
       call.location});
  return Sequence{};
}

Value GraphReader::read_element(const Arguments& call) {
  return read(expect<Buffer>(call.required(0, "data"), "a tensor"), to_integer(call.required(1, "position")),
              !call.optional(2, "is_size").is_none(), call.location);
}

Value GraphReader::pack(const Arguments& call) {
  Value values = call.required(0, "values");
  std::vector<Buffer> tensors;
  flatten(values.as<Sequence>() ? to_sequence(to_indices(values), Sequence::Shape)
                                : to_scalar(values, to_dtype(call.required(1, "dtype"))),
          call.location, tensors);
  return tensors[0];
}

}  // namespace weft::tvmscript
