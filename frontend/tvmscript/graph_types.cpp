#include <algorithm>

#include "frontend/tvmscript/graph_reader.h"
#include "ir/print_loops.h"
#include "ir/simplify.h"
#include "vm/base/shape.h"

namespace weft::tvmscript {

using namespace ir;

namespace {

constexpr size_t kAssumedRank = 2;

std::optional<Exprs> unknown_sizes(const Value& count) {
  if (count.is_none() || to_integer(count) < 0) return std::nullopt;
  if (to_integer(count) > kMaxRank) fail("a tensor may have at most {} axes, found {}", kMaxRank, to_integer(count));
  return Exprs(to_integer(count));
}

std::string describe(const Type& type) {
  if (type.kind == Type::Tuple) return "a tuple of " + counted(type.fields.size(), "item");
  std::string sizes =
      type.sizes ? join_each(*type.sizes, [](const Expr& size) { return size ? size_text(size) : "?"; }) : "...";
  if (type.kind == Type::Tensor) return str("a tensor {}[{}]", type.dtype ? dtype_name(*type.dtype) : "tensor", sizes);
  if (type.kind == Type::Function) return "a function";
  return type.kind == Type::Shape ? str("a shape [{}]", sizes) : "a scalar";
}

Tensor text_tensor(const std::string& text) {
  Tensor tensor = Tensor::empty(DType::UInt8, std::array{std::ssize(text)});
  std::ranges::copy(text, static_cast<char*>(tensor.data()));
  return tensor;
}

void collect_tensors(Value& value, std::vector<Value*>& tensors) {
  if (value.as<Buffer>()) tensors.push_back(&value);
  if (auto* sequence = std::get_if<Sequence>(&value)) {
    for (Value& item : sequence->items) collect_tensors(item, tensors);
  }
}

bool is_shape(const Value& value) { return value.as<Sequence>() && value.as<Sequence>()->kind == Sequence::Shape; }

}  // namespace

Value GraphReader::tensor_type(const Arguments& call) {
  Value shape = call.optional(0, "shape");
  Value dtype = call.optional(1, "dtype");
  if (shape.as<std::string>() && dtype.is_none()) std::swap(shape, dtype);
  return Type{
      Type::Tensor, to_optional_dtype(dtype),
      shape.is_none() || shape.as<Buffer>() ? unknown_sizes(call.optional(3, "ndim")) : to_shape(shape, call.location)};
}

Value GraphReader::shape_type(const Arguments& call) {
  Value values = call.optional(0, "values");
  return Type{Type::Shape, DType::Int64,
              values.is_none() ? unknown_sizes(call.optional(1, "ndim")) : to_shape(values, call.location)};
}

Value GraphReader::scalar_type(const Arguments& call) {
  Value value = call.optional(1, "value");
  Value stated = call.optional(0, "dtype");
  if (stated.as<std::string>() && *stated.as<std::string>() == "handle") return Type();
  bool is_typed = value.as<Expr>() || value.as<double>() || value.as<bool>();
  DType dtype = to_optional_dtype(stated).value_or(is_typed ? to_scalar(value)->dtype : DType::Int64);
  return Type{Type::Scalar, dtype,
              Exprs{value.is_none() || !is_integer(dtype) ? Expr() : to_extent(value, call.location)}};
}

Value GraphReader::tuple_type(const Arguments& call) {
  Type type{call.callee == "R.Tuple" ? Type::Tuple : Type::Object};
  if (type.kind == Type::Object) return type;
  for (const Value& field : call.positional.size() == 1 ? to_items(call.positional[0]) : call.positional)
    type.fields.push_back(to_type(field));
  return type;
}

Value GraphReader::function_type(const Arguments& call) {
  Value result = call.optional(1, "ret");
  return Type{.kind = Type::Function, .fields = {result.is_none() ? Type() : to_type(result)}};
}

Type GraphReader::evaluate_type(const Syntax& annotation) {
  return located_at(annotation.location, [&] {
    bool is_quoted = annotation.kind == Syntax::String;
    return to_type(is_quoted ? evaluate(parse_expression(annotation.text, annotation.location)) : evaluate(annotation));
  });
}

Type GraphReader::to_result_type(const Value& value) {
  Type type = to_type(value);
  return value.as<Sequence>() && type.fields.size() == 1 ? type.fields[0] : type;
}

std::vector<Value> GraphReader::with_assumed_types(std::vector<Value> operands, Location location) {
  std::vector<Value*> tensors;
  for (Value& operand : operands) collect_tensors(operand, tensors);
  // That of the other operands, or else a matrix of TVM's default dtype.
  DType dtype = DType::Float32;
  size_t rank = 0;
  for (const Value* operand : tensors) {
    if ((*operand->as<Buffer>())->dtype_known) dtype = (*operand->as<Buffer>())->dtype;
    rank = std::max(rank, (*operand->as<Buffer>())->shape.size());
  }
  for (Value* operand : tensors) {
    Buffer tensor = *operand->as<Buffer>();
    if (is_fully_typed(tensor)) continue;
    Type type = type_of(tensor);
    type = {Type::Tensor, type.dtype.value_or(dtype), type.sizes.value_or(Exprs(rank > 0 ? rank : kAssumedRank))};
    if (state_.assumed.insert(tensor).second) {
      context_.warn(location, str("{} has no stated {}, so it must be {} when this runs", tensor->name,
                                  tensor->rank_known ? "dtype" : "rank", describe(type)));
    }
    *operand = match(tensor, type, location, true);
  }
  return operands;
}

Type GraphReader::to_type(const Value& value) {
  if (value.is_builtin("T.handle")) return {};
  // `x.struct_info`
  if (value.as<Buffer>() || is_shape(value)) return type_of(value);
  if (value.is_none()) return {Type::Tuple};
  if (const auto* size = value.as<UnnamedSize>()) return {Type::Scalar, size->dtype, Exprs(1)};
  if (const auto* builtin = value.as<Builtin>()) return to_type(call_builtin({builtin->name}));
  if (const auto* sequence = value.as<Sequence>()) return to_type(tuple_type({"R.Tuple", {}, {*sequence}}));
  return expect<Type>(value, "a type such as R.Tensor(...)");
}

Type GraphReader::type_of(const Value& value) const {
  if (const auto* found = value.as<Buffer>()) {
    const BufferNode& tensor = **found;
    return {Type::Tensor, tensor.dtype_known ? std::optional(tensor.dtype) : std::nullopt,
            tensor.rank_known ? std::optional(tensor.shape) : std::nullopt};
  }
  if (is_shape(value)) return {Type::Shape, DType::Int64, to_indices(value)};
  if (const auto* text = value.as<std::string>()) return {Type::Tensor, DType::UInt8, Exprs{std::ssize(*text)}};
  if (value.is_number() || value.as<Expr>()) {
    return {Type::Scalar, value.as<int64_t>() ? DType::Int64 : to_scalar(value)->dtype, Exprs(1)};
  }
  Type type{Type::Tuple};
  if (value.is_none()) return type;
  for (const Value& item : expect<Sequence>(value, "a tensor, a shape, a scalar or a tuple of those").items)
    type.fields.push_back(type_of(item));
  return type;
}

bool GraphReader::is_resolvable(const Expr& size) const {
  return !any_node(size, [&](const Expr& node) { return node.is(Op::Var) && !symbols_.contains(node); });
}

Expr GraphReader::resolved(const Expr& size) const {
  visit(size, [&](const Expr& node) {
    if (node.is(Op::Var) && !symbols_.contains(node)) {
      fail("the size {} has no value here: it must be an extent of a parameter, or be bound by R.match_cast",
           node->text);
    }
  });
  return simplify(substitute(size, symbols_));
}

Buffer GraphReader::resolved_tensor(const Type& type, const std::string& name) {
  bool complete = type.kind == Type::Tensor && type.dtype && type.sizes && !has(*type.sizes, Expr());
  if (!complete) fail("expected a tensor type with its dtype and every extent, found {}", describe(type));
  Exprs shape;
  for (const Expr& extent : *type.sizes) shape.push_back(in_register(resolved(extent), {}));
  Buffer tensor = make_buffer(name.empty() ? "value" : name, *type.dtype, shape);
  check_limits(tensor);
  return tensor;
}

Expr GraphReader::read(const Buffer& tensor, int64_t position, bool is_size, Location location) {
  if (!tensor->dtype_known) fail("expected a tensor of known dtype, found {}", type_text(tensor));
  if (is_size && is_float(tensor->dtype)) fail("expected a tensor of integers, found {}", type_text(tensor));
  Expr var = is_size ? size_var(tensor->name)
                     : data_var(tensor->name, is_float(tensor->dtype) ? DType::Float64 : DType::Int64);
  add({Read{var, position}, "read", location, {tensor}});
  symbols_[var] = var;
  if (is_size) {
    // Written so that the simplifier, which takes a size to be at least 0, leaves it alone.
    std::string message = str("{}: expected a size in {}, found {{0}}", context_.source.place(location), tensor->name);
    add({Require{0 <= var, message, var}, "read", location});
  }
  return var;
}

Expr GraphReader::in_register(const Expr& value, Location location) {
  DType wide = is_float(value->dtype) ? DType::Float64 : DType::Int64;
  Expr word = value->dtype == DType::Bool ? value : simplify(is_float(wide) ? cast(wide, value) : to_index(value));
  if (is_vm_expression(word)) return word;
  Buffer holder = make_buffer("scalar", wide, {});
  add(make_stage("scalar", location, holder, [&](const Exprs&) { return cast(wide, value); }));
  return cast(word->dtype, read(holder, 0, false, location));
}

void GraphReader::flatten(const Value& value, Location location, std::vector<Buffer>& tensors) {
  if (const auto* text = value.as<std::string>()) return tensors.push_back(add_constant(text_tensor(*text), location));
  Type type = type_of(value);
  if (type.kind == Type::Tensor) return tensors.push_back(*value.as<Buffer>());
  if (type.kind == Type::Tuple) {
    for (size_t i = 0; i < type.fields.size(); ++i) flatten(value.as<Sequence>()->items[i], location, tensors);
    return;
  }
  Pack packed;
  for (const Value& item : to_items(value))
    packed.values.push_back(in_register(resolved(to_scalar(item, *type.dtype)), location));
  tensors.push_back(
      make_buffer(name_hint_, *type.dtype, type.kind == Type::Shape ? Exprs{std::ssize(packed.values)} : Exprs()));
  add({std::move(packed), "pack", location, {}, {tensors.back()}});
}

void GraphReader::make_carriers(const Type& type, const std::string& name, std::vector<Buffer>& tensors) {
  if (type.kind == Type::Function) fail("a function cannot be passed here: only tensors, shapes, scalars and tuples");
  for (size_t i = 0; i < type.fields.size(); ++i) make_carriers(type.fields[i], str("{}.{}", name, i), tensors);
  if (type.kind == Type::Tuple) return;
  BufferNode tensor{name.empty() ? "value" : name, type.dtype.value_or(DType::Float32)};
  tensor.dtype_known = type.dtype.has_value();
  tensor.rank_known = type.kind == Type::Shape || type.sizes;
  if (type.kind == Type::Shape) tensor.shape = {type.sizes ? Expr(std::ssize(*type.sizes)) : Expr()};
  if (type.kind == Type::Tensor && type.sizes) tensor.shape = *type.sizes;
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    if (!tensor.shape[axis]) tensor.shape[axis] = size_var(str("{}_{}", tensor.name, axis));
  }
  check_limits(tensors.emplace_back(make_buffer(std::move(tensor))));
}

std::vector<std::pair<Expr, Expr>> GraphReader::settle_shapes(std::vector<Buffer>& tensors) {
  for (const Buffer& tensor : tensors) {
    for (const Expr& extent : tensor->shape) {
      if (extent.is(Op::Var)) symbols_.try_emplace(extent, extent);
    }
  }
  std::vector<std::pair<Expr, Expr>> late;
  for (Buffer& tensor : tensors) {
    BufferNode settled = *tensor;
    for (Expr& extent : settled.shape) {
      if (!is_resolvable(extent)) {
        Expr own = size_var(size_text(extent));
        late.emplace_back(symbols_[own] = own, extent);
        extent = own;
      }
      extent = resolved(extent);
    }
    tensor = make_buffer(std::move(settled));
  }
  return late;
}

void GraphReader::check_late_extents(const std::vector<std::pair<Expr, Expr>>& extents, Location location) {
  for (const auto& [found, wanted] : extents)
    match_size(found, wanted, "an extent is not as its type says", location, true);
}

Value GraphReader::unflatten(const Type& type, Location location, std::span<const Buffer>& tensors) {
  Sequence items{{}, type.kind == Type::Shape ? Sequence::Shape : Sequence::Tuple};
  for (const Type& field : type.fields) items.items.push_back(unflatten(field, location, tensors));
  if (type.kind == Type::Tuple) return items;
  Buffer carrier = tensors.front();
  tensors = tensors.subspan(1);
  // A shape of unknown length stays the vector that carries it.
  if (type.kind == Type::Shape && !type.sizes) state_.shape_carriers.insert(carrier);
  if (type.kind == Type::Tensor || !type.sizes) return carrier;
  for (const Expr& stated : *type.sizes) {
    bool is_size = type.kind == Type::Shape || (stated && stated.is(Op::Var));
    Expr value = read(carrier, std::ssize(items.items), is_size, location);
    if (stated) value = match_size(value, stated, str("{} is not as its type says", carrier->name), location, true);
    items.items.emplace_back(cast(*type.dtype, value));
  }
  return type.kind == Type::Shape ? items : items.items[0];
}

Value GraphReader::receive(Node node, const Type& type) {
  make_carriers(type, name_hint_, node.outputs);
  std::vector<std::pair<Expr, Expr>> late = settle_shapes(node.outputs);
  std::vector<Buffer> outputs = node.outputs;
  Location location = node.location;
  bool may_be_tail = node.as<Call>() || node.as<Branch>();
  add(std::move(node));
  size_t position = block_->nodes.size() - 1;
  std::span<const Buffer> carriers = outputs;
  Value value = unflatten(type, location, carriers);
  check_late_extents(late, location);
  if (may_be_tail) received_ = {block_, position, block_->nodes.size(), value};
  return value;
}

Expr GraphReader::match_size(const Expr& found, const Expr& wanted, const std::string& mismatch, Location location,
                             bool is_cast) {
  if (wanted.is(Op::Var) && symbols_.try_emplace(wanted, found).second) return found;
  if (!is_resolvable(wanted)) {
    // `n * 2` can give `n` its value.
    Exprs unknown = free_names({Evaluate{wanted}}).vars;
    std::erase_if(unknown, [&](const Expr& var) { return symbols_.contains(var); });
    std::optional<Polynomial> slope = Polynomial::of(wanted).slope(unknown[0]);
    if (unknown.size() == 1 && slope && slope->as_int().value_or(0) > 0) {
      symbols_[unknown[0]] =
          simplify(floor_div(found - resolved(substitute(wanted, {{unknown[0], 0}})), slope->expr()));
    } else if (!is_cast) {
      return found;
    }
  }
  Expr expected = resolved(wanted);
  Expr same = simplify(eq(found, expected));
  if (same.is(0)) throw Error(mismatch);
  if (same.is(1) || !is_cast) return found;
  std::string message =
      str("{}: {}: {} is {{0}}, not {{1}}", context_.source.place(location), mismatch, size_text(wanted));
  add({Require{same, message, expected, found}, "match_cast", location});
  return expected;
}

// The tensor may also be what carries a shape of unknown length, or an R.Object.
Value GraphReader::match_untyped(const Buffer& tensor, Type type, Location location) {
  if (type.kind == Type::Tensor) {
    if (tensor->dtype_known && type.dtype && type.dtype != tensor->dtype)
      fail("expected {}, found {}", describe(type), describe(tensor));
    bool adds_dtype = type.dtype && !tensor->dtype_known;
    bool adds_sizes = type.sizes && !(tensor->rank_known && *type.sizes == tensor->shape);
    if (!adds_dtype && !adds_sizes) return tensor;
    if (tensor->dtype_known) type.dtype = tensor->dtype;
    if (tensor->rank_known && !type.sizes) type.sizes = tensor->shape;
    for (size_t axis = 0; type.sizes && axis < std::min(type.sizes->size(), tensor->shape.size()); ++axis) {
      if (!(*type.sizes)[axis]) (*type.sizes)[axis] = tensor->shape[axis];
    }
  }
  std::string outer_hint = std::exchange(name_hint_, tensor->name);
  Value matched = receive({Match{}, "match_cast", location, {tensor}}, type);
  name_hint_ = outer_hint;
  if (matched.as<Buffer>()) versions_.alias(*matched.as<Buffer>(), tensor);
  return matched;
}

Value GraphReader::open_object(const Buffer& object, const Type& type, Location location) {
  std::vector<Buffer>* arrivals = entry_ != nullptr && block_ == &entry_->body ? &entry_->parameters : nullptr;
  for (Node& node : block_->nodes) {
    if (node.as<HostCall>() && has(node.outputs, object)) arrivals = &node.outputs;
  }
  if (arrivals == nullptr || !has(*arrivals, object) || count_readers(*block_).contains(object))
    fail("{} is used as {} and as one value; state its type as R.Tuple", object->name, describe(type));
  Type arriving = without_symbols(type);
  std::vector<Buffer> tensors;
  make_carriers(arriving, object->name, tensors);
  settle_shapes(tensors);
  arrivals->insert(arrivals->erase(std::ranges::find(*arrivals, object)), tensors.begin(), tensors.end());
  std::span<const Buffer> carriers = tensors;
  Value tuple = unflatten(arriving, location, carriers);
  versions_.replace(object, tuple);
  return tuple;
}

Value GraphReader::assumed_shape(const Buffer& sizes, Location location) {
  if (!state_.shape_carriers.contains(sizes)) return sizes;
  Type type{Type::Shape, DType::Int64, Exprs(kAssumedRank)};
  if (state_.assumed.insert(sizes).second)
    context_.warn(location,
                  str("{} has no stated length, so it must be {} when this runs", sizes->name, describe(type)));
  return match(sizes, type, location, true);
}

Value GraphReader::match(const Value& value, const Type& type, Location location, bool is_cast) {
  if (type.kind == Type::Object || type.kind == Type::Function || value.as<ShapeHeap>()) return value;
  std::string mismatch = str("expected {}, found {}", describe(type), describe(value));
  const auto* tensor = value.as<Buffer>();
  if (tensor != nullptr && type.kind != Type::Tuple && (!is_fully_typed(*tensor) || type.kind == Type::Shape))
    return match_untyped(*tensor, type, location);
  if (tensor != nullptr && type.kind == Type::Tuple && !(*tensor)->dtype_known && !(*tensor)->rank_known)
    return match(open_object(*tensor, type, location), type, location, true);
  if (type.kind == Type::Tuple) {
    Sequence matched = value.is_none() ? Sequence{} : expect<Sequence>(value, describe(type));
    if (matched.items.size() != type.fields.size()) throw Error(mismatch);
    // Bare symbols first, since `n + 1` may come before `n`.
    for (size_t i = 0; i < type.fields.size(); ++i) bind_bare_symbols(matched.items[i], type.fields[i]);
    for (size_t i = 0; i < type.fields.size(); ++i)
      matched.items[i] = match(matched.items[i], type.fields[i], location, is_cast);
    return matched;
  }
  Type found =
      type_of(type.kind == Type::Shape && value.as<Sequence>() ? Sequence{to_items(value), Sequence::Shape} : value);
  if (found.kind != type.kind ||
      (type.kind == Type::Tensor && (tensor == nullptr || (type.dtype && type.dtype != found.dtype))))
    throw Error(mismatch);
  if (!type.sizes) return value;
  if (type.kind == Type::Scalar) {
    if ((*type.sizes)[0]) match_size(resolved(to_index(value)), (*type.sizes)[0], mismatch, location, is_cast);
    return to_scalar(value, *type.dtype);
  }
  if (type.sizes->size() != found.sizes->size()) throw Error(mismatch);
  bind_bare_symbols(value, type);
  Exprs sizes = *found.sizes;
  for (size_t i = 0; i < sizes.size(); ++i) {
    if ((*type.sizes)[i]) sizes[i] = match_size(resolved(sizes[i]), (*type.sizes)[i], mismatch, location, is_cast);
  }
  if (type.kind == Type::Shape) return to_sequence(sizes, Sequence::Shape);
  if (sizes == (*tensor)->shape) return value;
  // What the checks have established becomes part of the tensor's type.
  Buffer narrowed = make_buffer((*tensor)->name, (*tensor)->dtype, sizes);
  add({View{}, "match_cast", location, {*tensor}, {narrowed}});
  versions_.alias(narrowed, *tensor);
  return narrowed;
}

void GraphReader::bind_bare_symbols(const Value& value, const Type& type) {
  if (type.kind == Type::Scalar && (*type.sizes)[0] && (*type.sizes)[0].is(Op::Var) &&
      (value.as<int64_t>() || value.as<Expr>())) {
    symbols_.try_emplace((*type.sizes)[0], in_register(resolved(to_index(value)), {}));
  }
  bool comparable = type.sizes && ((value.as<Buffer>() && type.kind == Type::Tensor) ||
                                   (is_shape(value) && type.kind == Type::Shape));
  std::optional<Exprs> found = comparable ? type_of(value).sizes : std::nullopt;
  for (size_t i = 0; found && i < std::min(found->size(), type.sizes->size()); ++i) {
    const Expr& wanted = (*type.sizes)[i];
    if (wanted && wanted.is(Op::Var)) symbols_.try_emplace(wanted, resolved((*found)[i]));
  }
}

}  // namespace weft::tvmscript
