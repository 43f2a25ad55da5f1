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

// By Python's symbol.
const std::map<std::string, std::string> kBinaryOperators = {
    {"+", "add"},           {"-", "subtract"},     {"*", "multiply"},       {"/", "divide"},
    {"//", "floor_divide"}, {"%", "mod"},          {"**", "power"},         {"<", "less"},
    {"<=", "less_equal"},   {">", "greater"},      {">=", "greater_equal"}, {"==", "equal"},
    {"!=", "not_equal"},    {"&", "bitwise_and"},  {"|", "bitwise_or"},     {"^", "bitwise_xor"},
    {"<<", "left_shift"},   {">>", "right_shift"}, {"and", "logical_and"},  {"or", "logical_or"},
    {"@", "matmul"}};

// The functions of TVM's operator library that an operator matches, argument for argument.
std::optional<std::string> operator_for_topi(const std::string& name) {
  static const std::vector<std::string> kSame = split(
      "abs add bitwise_and bitwise_not bitwise_or bitwise_xor broadcast_to ceil clip cos cosh divide equal erf exp "
      "expand_dims flip floor floor_divide floor_mod greater greater_equal left_shift less less_equal log logical_and "
      "logical_not logical_or matmul max maximum min minimum mod multiply negative nn.conv2d nn.log_softmax nn.relu "
      "nn.softmax not_equal power prod reshape right_shift rsqrt sigmoid sign sin sinh split sqrt squeeze subtract sum "
      "take tan tanh tile trunc where",
      ' ');
  static const std::map<std::string, std::string> kRenamed = {{"cast", "astype"},      {"concatenate", "concat"},
                                                              {"identity", "emit"},    {"nn.dense", "linear"},
                                                              {"nn.matmul", "matmul"}, {"transpose", "permute_dims"}};
  if (has(kSame, name)) return name;
  return kRenamed.contains(name) ? std::optional(kRenamed.at(name)) : std::nullopt;
}

// An operator given two scalars gives a scalar.
std::optional<Value> on_scalars(const std::string& name, const Arguments& call) {
  const std::vector<Value>& in = call.positional;
  if (in.size() != 2 || !in[0].as<Expr>() || !in[1].as<Expr>()) return std::nullopt;
  for (const auto& [symbol, known] : kBinaryOperators) {
    if (known == name)
      return apply_binary(symbol == "/"   ? "truncdiv"
                          : symbol == "%" ? "truncmod"
                                          : symbol,
                          in[0], in[1], call.location);
  }
  return std::nullopt;
}

}  // namespace

const std::map<std::string_view, GraphReader::Handler>& GraphReader::builtins() {
  static const auto table = [] {
    static const std::vector<std::pair<std::vector<std::string>, Handler>> groups = {
        {split("R.func_attr T.func_attr R.output R.dataflow R.func_name R.null_value R.memory.kill_tensor "
               "R.memory.kill_storage R.vm.kill_object",
               ' '),
         nullptr},
        {split("R.device R.cpu R.cuda R.gpu R.rocm R.metal R.vulkan R.opencl R.webgpu R.VDevice R.vdevice I.vdevice "
               "I.lookup_vdevice tvm.cpu tvm.cuda tvm.device tvm.ir.VDevice tvm.target.Target",
               ' '),
         &GraphReader::device},
        {{"R.to_vdevice", "R.hint_on_device"}, &GraphReader::pin},
        {{"R.Tensor", "R.TensorStructInfo", "R.TensorType"}, &GraphReader::tensor_type},
        {{"R.Shape"}, &GraphReader::shape_type},
        {{"R.Prim"}, &GraphReader::scalar_type},
        {{"R.Tuple", "R.Object", "R.Any"}, &GraphReader::tuple_type},
        {{"R.Callable"}, &GraphReader::function_type},
        {{"R.call_tir", "R.call_tir_inplace", "R.call_tir_with_grad", "R.call_dps_packed"}, &GraphReader::call_tir},
        {{"R.vm.call_tir_dyn"}, &GraphReader::call_tir_dyn},
        {{"R.call_packed", "R.call_pure_packed", "R.call_inplace_packed"}, &GraphReader::call_packed},
        {{"R.invoke_closure", "R.invoke_pure_closure", "R.call_builtin_with_ctx", "R.call_py_func"},
         &GraphReader::call_with_tuple},
        {{"R.make_closure"}, &GraphReader::make_closure},
        {{"R.memory.alloc_storage", "R.vm.alloc_storage"}, &GraphReader::alloc_storage},
        {{"R.builtin.alloc_tensor", "R.memory.alloc_tensor", "R.vm.alloc_tensor"}, &GraphReader::alloc_tensor},
        {{"R.print"}, &GraphReader::print},
        {{"R.assert_op"}, &GraphReader::assert_op},
        {{"R.const"}, &GraphReader::constant},
        {{"R.match_cast", "R.emit_match_cast"}, &GraphReader::match_cast},
        {{"R.shape", "R.ShapeExpr"}, &GraphReader::shape},
        {{"R.shape_of"}, &GraphReader::shape_of},
        {{"R.shape_to_tensor"}, &GraphReader::shape_to_tensor},
        {{"R.tensor_to_shape"}, &GraphReader::tensor_to_shape},
        {{"R.prim_value", "R.PrimValue"}, &GraphReader::prim_value},
        {{"R.tuple"}, &GraphReader::tuple},
        {{"R.TupleGetItem"}, &GraphReader::tuple_item},
        {split("R.str R.StringImm R.dtype R.DataTypeImm R.ExternFunc R.emit "
               "R.stop_lift_params R.builtin.stop_lift_params R.memory.ensure_zero_offset I.meta_var T.meta_var",
               ' '),
         &GraphReader::first_argument},
        {{"R.emit_te"}, &GraphReader::emit_te},
        {{"R.emit_with_sinfo", "R.emit_with_ty", "R.emit_with_type"}, &GraphReader::emit_by_name},
        {{"T.index_map", "T.evaluate"}, &GraphReader::first_argument},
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
  static const std::map<std::string, std::string> kUnary = {
      {"-", "negative"}, {"~", "bitwise_not"}, {"not", "logical_not"}};
  const auto& table = operands.size() == 1 ? kUnary : kBinaryOperators;
  if (!table.contains(op)) fail("'{}' is not an operator on tensors", op);
  return call_builtin({"R." + table.at(op), location, operands});
}

// The host code's R.const and R.Tensor have a meaning only inside a graph function.
std::optional<Value> GraphReader::host_constant(const std::string& name) {
  if (std::optional<Value> value = Evaluator::host_constant(name)) return value;
  auto assigned = context_.script.constants.find(name);
  if (assigned == context_.script.constants.end()) return std::nullopt;
  const Syntax& syntax = assigned->second;
  Nested scope(*this, context_.new_scope(nullptr));
  auto is_builtin = [&](const Syntax& part) {
    return part.kind == Syntax::Call && is_graph_builtin(builtin_called(part));
  };
  bool lists_builtins = syntax.kind == Syntax::List && std::ranges::all_of(syntax.parts, is_builtin);
  if (syntax.kind != Syntax::Dict && !is_builtin(syntax) && !lists_builtins) return std::nullopt;
  return evaluate(syntax);
}

Value GraphReader::value_of(const Value& local) { return versions_.current(local); }

Value GraphReader::attribute(const Value& object, const std::string& name) {
  const auto* tensor = object.as<Buffer>();
  if ((tensor != nullptr && (name == "struct_info" || name == "ty")) || (object.as<Sequence>() && name == "values"))
    return object;
  if (tensor != nullptr && name == "shape") return shape_of({"R.shape_of", {}, {object}});
  if (tensor != nullptr && name == "ndim") {
    Value sizes = attribute(object, "shape");
    return sizes.as<Buffer>() ? Value((*sizes.as<Buffer>())->shape[0]) : std::ssize((*tensor)->shape);
  }
  if (tensor != nullptr && name == "dtype" && (*tensor)->dtype_known) return std::string(dtype_name((*tensor)->dtype));
  return Evaluator::attribute(object, name);
}

Argument GraphReader::to_argument(const Value& value, Location location, size_t rank) {
  if (value.is_none()) return {};
  if (const auto* flag = value.as<bool>()) return *flag;
  if (const auto* number = value.as<int64_t>()) return *number;
  if (const auto* number = value.as<double>()) return *number;
  if (const auto* text = value.as<std::string>()) return *text;
  if (const auto* tensor = value.as<Buffer>()) return *tensor;
  if (const auto* array = value.as<Tensor>()) return add_constant(*array, location);
  if (value.as<Builtin>()) return std::string(dtype_name(to_dtype(value)));
  if (const auto* scalar = value.as<Expr>()) {
    bool keeps_dtype = scalar->is(Op::Const) || !is_integer((*scalar)->dtype);
    return keeps_dtype ? resolved(*scalar) : in_register(resolved(*scalar), location);
  }
  if (value.as<Closure>() && value.as<Closure>()->lambda != nullptr) return to_index_map(value, location, rank);
  std::vector<Argument> items;
  for (const Value& item : expect<Sequence>(value, "a tensor, a number, a string or a list").items)
    items.push_back(to_argument(item, location));
  return items;
}

Argument GraphReader::to_index_map(const Value& lambda, Location location, size_t rank) {
  const std::vector<Syntax>& parts = lambda.as<Closure>()->lambda->parts;
  if (parts.size() < 2 || parts[parts.size() - 2].kind != Syntax::Starred) rank = parts.size() - 1;
  Exprs vars;
  while (vars.size() < rank) vars.push_back(size_var(str("i{}", vars.size())));
  for (const Expr& var : vars) symbols_[var] = var;
  std::vector<Argument> targets;
  for (const Value& target : to_items(call(lambda, {"", location, {vars.begin(), vars.end()}}))) {
    // A separator only says how the axes are flattened on some targets.
    if (!target.as<Builtin>() || !target.as<Builtin>()->name.ends_with("AXIS_SEPARATOR"))
      targets.emplace_back(resolved(to_index(target)));
  }
  for (const Expr& var : vars) symbols_.erase(var);
  return std::vector<Argument>{std::vector<Argument>(vars.begin(), vars.end()), targets};
}

Value GraphReader::call_operator(const std::string& name, Arguments call) {
  if (std::optional<Value> scalar = on_scalars(name, call)) return *scalar;
  call.positional = with_assumed_types(std::move(call.positional), call.location);
  const ops::OperatorDefinition& definition = ops::operators().at(name);
  auto parse = [&](const std::string& parameters) { return parse_expression("f(" + parameters + ")", call.location); };
  Syntax signature = parse(definition.signature);
  for (size_t i = 1; i <= call.positional.size() && i < signature.parts.size(); ++i) {
    bool clashes =
        std::ranges::count(call.keywords, signature.parts[i].text, &std::pair<std::string, Value>::first) > 0;
    if (clashes && !definition.printed_signature.empty()) signature = parse(definition.printed_signature);
  }
  // Pooling had no count_include_pad before its layout until v0.16.
  constexpr size_t kOldLayoutPosition = 6;
  if (name.find("_pool") != std::string::npos && call.optional(kOldLayoutPosition, "").as<std::string>() &&
      signature.parts.size() > kOldLayoutPosition + 1)
    call.positional.insert(call.positional.begin() + kOldLayoutPosition, false);
  std::vector<std::string> names;
  Operator op;
  size_t rank = 0;
  for (const Syntax& parameter : std::span(signature.parts).subspan(1)) {
    auto keyword = std::ranges::find(call.keywords, parameter.text, &std::pair<std::string, Value>::first);
    bool by_position = names.size() < call.positional.size();
    if (by_position && keyword != call.keywords.end()) fail("R.{} was given {} twice", name, parameter.text);
    if (!by_position && keyword == call.keywords.end() && parameter.kind != Syntax::Keyword)
      fail("R.{} needs its argument {}", name, parameter.text);
    Value value = by_position                      ? call.positional[names.size()]
                  : keyword != call.keywords.end() ? keyword->second
                                                   : evaluate(parameter.parts[0]);
    if (parameter.text == "shape" && value.as<Buffer>()) value = assumed_shape(*value.as<Buffer>(), call.location);
    if (names.empty() && value.as<Buffer>()) rank = (*value.as<Buffer>())->shape.size();
    op.arguments.emplace_back(names.emplace_back(parameter.text), to_argument(value, call.location, rank));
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
  // TVM's reshape shares its operand's memory.
  if (name == "reshape") versions_.alias(node.outputs[0], builder.tensor("x"));
  add(std::move(node));
  return results->is_tuple ? Sequence{{results->tensors.begin(), results->tensors.end()}} : Value(results->tensors[0]);
}

Value GraphReader::emit_te(const Arguments& given) {
  Value function = given.required(0, "func");
  Arguments inner = given;
  if (!inner.positional.empty()) inner.positional.erase(inner.positional.begin());
  std::erase_if(inner.keywords, [](const auto& keyword) { return keyword.first.starts_with("primfunc_"); });
  // Arithmetic on whole tensors means the same in a helper as it does here.
  if (function.as<Closure>()) return call(function, inner);
  const std::string& name = expect<Builtin>(function, "a function of topi").name;
  if (name == "topi.full") {
    return call_operator("full",
                         {"R.full",
                          given.location,
                          {inner.required(0, "shape"), inner.required(2, "fill_value"), inner.required(1, "dtype")}});
  }
  if (name == "topi.trilu") {
    std::string part = expect<bool>(inner.required(2, "upper"), "True or False") ? "triu" : "tril";
    return call_operator(part, {"R." + part, given.location, {inner.required(0, "data"), inner.required(1, "k")}});
  }
  std::optional<std::string> known = name.starts_with("topi.") ? operator_for_topi(name.substr(5)) : std::nullopt;
  if (!known) fail("R.emit_te is not supported for {}; write it as an operator or a T.prim_func", name);
  return call(Builtin{"R." + *known}, inner);
}

Value GraphReader::emit_by_name(const Arguments& call) {
  std::string name = usual_spelling("tvm." + expect<std::string>(call.required(0, "op"), "an operator's name"));
  return call_builtin({name, call.location, to_items(call.required(1, "args"))});
}

// `x.shape[axis]`, where the axis or the rank is known only at run time.
Value GraphReader::size_at(const Value& shape, const Value& axis, Location location) {
  Value size = call_operator("take", {"R.take", location, {shape_to_tensor({"", location, {shape}}), axis}});
  return read(expect<Buffer>(size, "one size"), 0, true, location);
}

Buffer GraphReader::add_constant(const Tensor& value, Location location) {
  Buffer tensor = make_buffer(name_hint_.empty() ? "constant" : name_hint_, value.dtype(),
                              {value.shape().begin(), value.shape().end()});
  add({Constant{value}, "constant", location, {}, {tensor}});
  return tensor;
}

Value GraphReader::constant(const Arguments& call) {
  Value value = call.required(0, "value");
  std::optional<DType> dtype = to_optional_dtype(call.optional(1, "dtype"));
  // As in TVM, NumPy's default types are narrowed.
  if (const auto* array = value.as<Tensor>(); array != nullptr && !dtype) {
    if (array->dtype() == DType::Int64) dtype = DType::Int32;
    if (array->dtype() == DType::Float64) dtype = DType::Float32;
  }
  return add_constant(to_array(value, dtype, DType::Int32, DType::Float32, context_.budget), call.location);
}

const Metadata& ModuleState::constants(const Script& script) {
  if (metadata) return *metadata;
  auto assigned = script.constants.find("metadata");
  if (assigned == script.constants.end())
    fail("the module's constants are not in the file; print it with mod.script(show_meta=True)");
  const Syntax& call = assigned->second;
  if (call.kind != Syntax::Call || call.parts.back().kind != Syntax::String)
    fail("expected `metadata = tvm.ir.load_json(\"...\")`, as mod.script(show_meta=True) prints it");
  return metadata.emplace(read_metadata(call.parts.back().text));
}

Value GraphReader::subscript(const Value& object, const Value& index, Location location) {
  if (object.is_builtin("metadata")) return Builtin{"metadata." + expect<std::string>(index, "a kind of constant")};
  bool is_shape = object.as<Sequence>() && object.as<Sequence>()->kind == Sequence::Shape;
  if ((is_shape && index.as<Expr>() && !index.as<Expr>()->is(Op::Const)) ||
      (object.as<Buffer>() && state_.shape_carriers.contains(*object.as<Buffer>())))
    return size_at(object, to_index(index), location);
  if (!object.as<Builtin>()) return Evaluator::subscript(object, index, location);
  std::string kind = object.as<Builtin>()->name.substr(object.as<Builtin>()->name.find('.') + 1);
  const Metadata& metadata = state_.constants(context_.script);
  auto tensors = metadata.find(kind);
  auto position = static_cast<size_t>(to_integer(index));
  if (tensors == metadata.end() || position >= tensors->second.size() || !tensors->second[position])
    fail("the metadata has no tensor {} among its {}", to_integer(index), quote(kind));
  return add_constant(tensors->second[position], location);
}

Value GraphReader::match_cast(const Arguments& call) {
  return match(call.required(0, "value"), to_type(call.required(1, "struct_info|ty")), call.location, true);
}

Value GraphReader::shape(const Arguments& call) {
  return to_sequence(to_shape(call.required(0, "value"), call.location), Sequence::Shape);
}

Value GraphReader::shape_of(const Arguments& call) {
  Value tensor = call.required(0, "expr");
  if (!expect<Buffer>(tensor, "a tensor")->rank_known) {
    return receive({HostCall{}, std::string(kShapeFunction), call.location, {*tensor.as<Buffer>()}},
                   {Type::Shape, DType::Int64});
  }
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
  if (!tensor->shape[0].is(Op::Const))
    return receive({Match{}, "tensor_to_shape", call.location, {tensor}}, {Type::Shape, DType::Int64});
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

Value GraphReader::first_argument(const Arguments& call) { return call.required(0, "data|value|global_symbol"); }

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
