#include <algorithm>

#include "frontend/tvmscript/kernel_reader.h"
#include "frontend/tvmscript/runtime_sorts.h"
#include "ir/print_loops.h"
#include "ir/simplify.h"
#include "kernels/ops/indices.h"

namespace weft::tvmscript {

using namespace ir;

namespace {

Exprs first_element(const KernelBuffer& buffer) { return Exprs(with_lanes(buffer.shape, buffer.lanes).size(), 0); }

Pointer to_pointer(const Value& value) {
  const auto* buffer = value.as<KernelBuffer>();
  if (buffer != nullptr) return address_of(*buffer, first_element(*buffer));
  if (!*expect<Pointer>(value, "a buffer or its data").storage) fail("this handle has no buffer yet");
  return *value.as<Pointer>();
}

// Under a vector dtype, each lane of an index stands for all the lanes of an element.
void add_lane_index(std::vector<Value>& indices, int lanes) {
  size_t elements = 1;
  for (Value& index : indices) {
    if (!index.as<Sequence>()) continue;
    Sequence repeated{{}, Sequence::Vector};
    for (const Value& item : index.as<Sequence>()->items) repeated.items.insert(repeated.items.end(), lanes, item);
    elements = index.as<Sequence>()->items.size();
    index = std::move(repeated);
  }
  Exprs lane;
  while (lane.size() < elements * lanes) lane.emplace_back(std::ssize(lane) % lanes);
  indices.push_back(to_sequence(lane, Sequence::Vector));
}

// `A[0:4]` as a value is a vector.
Value slice_as_vector(const Slice& slice) {
  Expr start = slice.parts[0].is_none() ? 0 : to_index(slice.parts[0]);
  Expr step = slice.parts[2].is_none() ? 1 : to_index(slice.parts[2]);
  Expr lanes = simplify(ceil_div(to_index(slice.parts[1]) - start, step));
  return intrinsics().at("T.Ramp")({"T.Ramp", {}, {start, step, lanes}});
}

}  // namespace

const std::map<std::string_view, KernelReader::Handler>& KernelReader::builtins() {
  static const auto table = [] {
    static const std::vector<std::pair<std::vector<std::string>, Handler>> groups = {
        {split("T.func_attr T.reads T.writes T.block_attr T.sblock_attr T.attr T.assume T.func_name T.realize "
               "T.prefetch T.device_entry T.hint T.func_ret",
               ' '),
         nullptr},
        {{"T.Buffer", "T.buffer_decl", "T.decl_buffer"}, &KernelReader::buffer_type},
        {{"T.match_buffer"}, &KernelReader::match_buffer},
        {{"T.alloc_buffer", "T.sblock_alloc_buffer", "T.alloc_local", "T.alloc_shared"}, &KernelReader::alloc_buffer},
        {{"T.allocate"}, &KernelReader::allocate_pointer},
        {{"T.alloc_scalar", "T.local_scalar", "T.shared_scalar"}, &KernelReader::alloc_scalar},
        {{".view"}, &KernelReader::view},
        {{"T.address_of"}, &KernelReader::address},
        {{"T.tvm_access_ptr", "T.handle_add_byte_offset"}, &KernelReader::offset_pointer},
        {{"T.tvm_stack_make_array"}, &KernelReader::make_array},
        {{"T.tvm_stack_make_shape"}, &KernelReader::make_shape},
        {{"T.call_packed", "T.tvm_call_packed"}, &KernelReader::call_packed},
        {split(".vload .vstore T.BufferLoad T.buffer_store T.masked_load T.masked_store", ' '),
         &KernelReader::vector_access},
        {{"T.handle"}, &KernelReader::handle},
        {{".access"}, &KernelReader::with_access_flags},
        {split("T.axis.spatial T.axis.S T.axis.reduce T.axis.R T.axis.scan T.axis.opaque", ' '), &KernelReader::axis},
        {{"T.axis.remap"}, &KernelReader::remap},
        {{"T.where"}, &KernelReader::where},
        {{"T.evaluate"}, &KernelReader::evaluate_for_effect},
        {{"T.meta_var", "I.meta_var"}, &KernelReader::first_argument},
        {{"T.bind", "T.Bind", "T.LetStmt"}, &KernelReader::let},
        {{"T.allocate_const"}, &KernelReader::allocate_constant},
        {{"T.call_pure_extern", "T.call_extern", "T.call_intrin"}, &KernelReader::call_math_library},
        {{"T.comm_reducer"}, &KernelReader::set_reducer},
        {{"T.tvm_thread_allreduce"}, &KernelReader::all_reduce},
        {{"T.env_thread"}, &KernelReader::env_thread},
        {{"T.tvm_storage_sync"}, &KernelReader::barrier},
        {{"T.break_loop", "T.continue_loop"}, &KernelReader::jump},
    };
    std::map<std::string_view, Handler> all;
    for (const auto& [names, handler] : groups) {
      for (const std::string& name : names) all[name] = handler;
    }
    return all;
  }();
  return table;
}

bool is_kernel_builtin(std::string_view name) {
  static const std::vector<std::string> kStatements = split(
      "T.serial T.parallel T.vectorized T.unroll T.thread_binding T.grid T.launch_thread T.block T.sblock T.init T.let "
      "T.Let T.ret T.thread_return T.Assert T.cta_id T.thread_id",
      ' ');
  return KernelReader::builtins().contains(name) || has(kStatements, std::string(name));
}

Value KernelReader::call_builtin(const Arguments& call) {
  auto found = builtins().find(call.callee);
  if (found == builtins().end()) return Evaluator::call_builtin(call);
  bool declares = found->second == &KernelReader::buffer_type || found->second == &KernelReader::handle ||
                  found->second == &KernelReader::first_argument;
  if (out_ == nullptr && !declares) fail("{} cannot be used here", call.callee);
  return found->second != nullptr ? (this->*found->second)(call) : Value();
}

void KernelReader::prepare_call(const std::string& builtin, const Syntax& call) {
  if ((builtin == "T.match_buffer" || builtin == "T.address_of") && call.parts.size() > 1)
    region_expected_at_ = &call.parts[1];
}

// A load, or with `stored` a store.
Value KernelReader::access(const KernelBuffer& buffer, const Value& index, Location location, const Value* stored) {
  bool is_vector = index.as<Sequence>() && index.as<Sequence>()->kind == Sequence::Vector;
  std::vector<Value> operands = is_vector ? std::vector<Value>(1, index) : to_items(index);
  if (operands.size() != buffer.shape.size()) {
    fail("{} has {}, found {}", buffer.storage->name,
         buffer.shape.size() == 1 ? "1 axis" : str("{} axes", buffer.shape.size()),
         operands.size() == 1 ? "1 index" : str("{} indices", operands.size()));
  }
  for (Value& operand : operands) operand = operand.as<Slice>() ? slice_as_vector(*operand.as<Slice>()) : operand;
  if (buffer.lanes > 1) add_lane_index(operands, buffer.lanes);
  operands.push_back(buffer.mask.empty() ? Value(true) : to_sequence(buffer.mask, Sequence::Vector));
  operands.push_back(stored != nullptr ? *stored : Value());
  Body stores;
  Value loaded = for_each_lane(operands, [&](const std::vector<Value>& in) -> Value {
    Exprs indices = to_indices(Sequence{{in.begin(), in.end() - 2}});
    Expr enabled = to_scalar(in[in.size() - 2], DType::Bool);
    if (stored == nullptr)
      return if_then_else(enabled, load_element(buffer, indices, location), integer(buffer.dtype, 0));
    bool rounds_later =
        is_half(buffer.dtype) && !in.back().is_number() && to_scalar(in.back())->dtype == DType::Float32;
    Expr value = rounds_later ? to_scalar(in.back()) : to_scalar(in.back(), buffer.dtype);
    // Every lane is read before any is written.
    if (std::ranges::any_of(operands, [](const Value& operand) { return operand.as<Sequence>() != nullptr; }))
      value = pinned(value, "lane");
    Body assignment = store_element(buffer, indices, value, location);
    append(stores, enabled.is(1) ? std::move(assignment) : Body{If{enabled, std::move(assignment), {}}});
    return {};
  });
  if (stored != nullptr) append(*out_, std::move(stores));
  return loaded;
}

Value KernelReader::subscript(const Value& object, const Value& index, Location location) {
  const auto* buffer = object.as<KernelBuffer>();
  if (buffer == nullptr) return Evaluator::subscript(object, index, location);
  std::vector<Value> parts = to_items(index);
  bool wants_region = region_expected_at_ != nullptr && region_expected_at_->location.line == location.line &&
                      region_expected_at_->location.column == location.column;
  if (!wants_region || parts.size() != buffer->shape.size()) return access(*buffer, index, location, nullptr);
  BufferRegion region{*buffer};
  for (size_t axis = 0; axis < parts.size(); ++axis) {
    const auto* slice = parts[axis].as<Slice>();
    if (slice != nullptr && !slice->parts[2].is_none() && !to_index(slice->parts[2]).is(1))
      fail_expecting("a step of 1 in a region", slice->parts[2]);
    const Value& first = slice != nullptr ? slice->parts[0] : parts[axis];
    Expr start = first.is_none() ? 0 : to_index(first);
    Expr stop = slice == nullptr            ? start + 1
                : slice->parts[1].is_none() ? buffer->shape[axis]
                                            : to_index(slice->parts[1]);
    region.extents.push_back(simplify(stop - start));
    region.starts.push_back(pinned(start, "start"));
  }
  return region;
}

Value KernelReader::attribute(const Value& object, const std::string& name) {
  const auto* buffer = object.as<KernelBuffer>();
  if (buffer == nullptr) return Evaluator::attribute(object, name);
  if (name == "shape") return to_sequence(buffer->shape);
  if (name == "dtype")
    return str("{}{}", dtype_name(buffer->dtype), buffer->lanes > 1 ? str("x{}", buffer->lanes) : "");
  if (name == "data") return Pointer{std::make_shared<Buffer>(buffer->storage), buffer->origin_bytes};
  auto elements_to = [&](const Exprs& indices) {
    Expr bytes = address_of(*buffer, indices).offset_bytes - buffer->origin_bytes;
    return simplify(floor_div(bytes, bytes_of(buffer->dtype) * buffer->lanes));
  };
  if (name == "elem_offset") return elements_to(first_element(*buffer));
  if (name != "strides") return Evaluator::attribute(object, name);
  Exprs strides;
  for (size_t axis = 0; axis < buffer->shape.size(); ++axis) {
    Exprs next = first_element(*buffer);
    next[axis] = 1;
    strides.push_back(simplify(elements_to(next) - elements_to(first_element(*buffer))));
  }
  return to_sequence(strides);
}

KernelBuffer KernelReader::allocate(const Exprs& shape, ElementType type, const Value& scope) {
  std::string where = scope.is_none() ? "global" : expect<std::string>(scope, "a scope");
  // A warp's threads see each other's part of its memory, as a block's do.
  ir::Scope kind = where.starts_with("shared") || where == "warp" ? ir::Scope::Shared
                   : where.starts_with("local")                   ? ir::Scope::Local
                                                                  : ir::Scope::Global;
  if (kind == ir::Scope::Global && !where.starts_with("global") && !where.empty())
    fail("the memory scope {} is not supported", quote(where));
  Exprs extents;
  for (const Expr& extent : shape) extents.push_back(out_ != nullptr ? pinned(extent, "extent") : extent);
  Buffer storage =
      make_buffer(name_hint_.empty() ? "buffer" : name_hint_, type.dtype, with_lanes(extents, type.lanes), kind);
  check_limits(storage);
  if (!in_signature_) out_->emplace_back(Allocate{storage});
  return whole_buffer(storage, type.lanes);
}

// The call's shape is its argument number `first`. The dtype, the data, the strides and the offset follow.
KernelBuffer KernelReader::alias(const Pointer& data, const Arguments& call, size_t first) {
  ElementType type = to_element_type(call.optional(first + 1, "dtype"));
  Exprs shape = to_shape(call.required(first, "shape"), call.location);
  const Exprs& stored = (*data.storage)->shape;
  for (size_t axis = 0; axis < shape.size() && shape.size() == stored.size(); ++axis) {
    if (shape[axis].is(Op::Var) && sizes_.contains(shape[axis]->text))
      region_sizes_.try_emplace(shape[axis], stored[axis]);
  }
  Value given_strides = call.optional(first + 3, "strides");
  Value offset = call.optional(first + 4, "elem_offset");
  Value bytes = call.optional(SIZE_MAX, "byte_offset");
  Exprs strides = given_strides.is_none() ? Exprs() : to_shape(given_strides, call.location);
  if (!strides.empty() && strides.size() != shape.size())
    fail("expected {}, found {}", counted(shape.size(), "stride"), strides.size());
  if (!bytes.is_none()) offset = simplify(floor_div(to_index(bytes), bytes_of(type.dtype) * type.lanes));
  return view_of(data, shape, type, strides, offset.is_none() ? 0 : pinned(to_index(offset), "offset"));
}

Value KernelReader::buffer_type(const Arguments& call) {
  Value data = call.optional(2, "data");
  if (data.is_none()) {
    Value made = alloc_buffer(call);
    if (in_signature_) match_dense_layout(*made.as<KernelBuffer>(), call, 0);
    return made;
  }
  const Pointer& pointer = expect<Pointer>(data, "a buffer's data");
  if (!*pointer.storage)
    match_buffer({call.callee, call.location, {data, call.required(0, "shape"), call.optional(1, "dtype")}});
  return alias(pointer, call, 0);
}

Value KernelReader::alloc_buffer(const Arguments& call) {
  if (Value data = call.optional(SIZE_MAX, "data"); data.as<Pointer>()) return alias(to_pointer(data), call, 0);
  Value scope = call.callee == "T.alloc_local" || call.callee == "T.alloc_shared" ? Value(call.callee.substr(8))
                                                                                  : call.optional(SIZE_MAX, "scope");
  Exprs shape = to_shape(call.required(0, "shape"), call.location);
  ElementType type = to_element_type(call.optional(1, "dtype"));
  Value given = call.optional(3, "strides");
  Exprs strides = given.is_none() || in_signature_ ? Exprs() : to_shape(given, call.location);
  // Padding between rows shows only through another view of the same data.
  bool is_padded = false;
  Expr count = 0;
  for (size_t axis = 0; strides.size() == shape.size() && axis < shape.size(); ++axis) {
    if (!strides[axis].is(Op::Const)) return allocate(shape, type, scope);
    is_padded |= !provably_equal(strides[axis], product(ops::part_of(shape, axis + 1)));
    count = maximum(count, shape[axis] * strides[axis]);
  }
  if (!is_padded) return allocate(shape, type, scope);
  return view_of(to_pointer(allocate({simplify(count)}, type, scope)), shape, type, strides);
}

// `A.view(4, -1)` or `A.view("uint8")`
Value KernelReader::view(const Arguments& call) {
  const KernelBuffer& buffer = expect<KernelBuffer>(call.positional[0], "a buffer");
  ElementType type{buffer.dtype, buffer.lanes};
  Exprs shape;
  if (call.optional(1, "dtype").as<std::string>() && !buffer.shape.empty()) {
    type = to_element_type(call.optional(1, "dtype"));
    shape = buffer.shape;
    shape.back() =
        simplify(floor_div(shape.back() * (bytes_of(buffer.dtype) * buffer.lanes), bytes_of(type.dtype) * type.lanes));
  } else {
    for (const Value& extents : std::span(call.positional).subspan(1)) append(shape, to_indices(extents));
  }
  if (auto inferred = std::ranges::find(shape, Expr(-1)); inferred != shape.end()) {
    *inferred = 1;
    *inferred = simplify(floor_div(product(buffer.shape), product(shape)));
  }
  return view_of(to_pointer(buffer), shape, type);
}

Value KernelReader::alloc_scalar(const Arguments& call) {
  Value scope = call.callee == "T.alloc_scalar" ? call.optional(1, "scope")
                                                : Value(call.callee.substr(2, call.callee.find('_') - 2));
  DType dtype = to_optional_dtype(call.optional(0, "dtype")).value_or(DType::Float32);
  return MutableScalar{load(allocate({}, {dtype}, scope).storage, {})};
}

Value KernelReader::allocate_pointer(const Arguments& call) {
  Expr count = simplify(product(to_indices(call.required(0, "extents"))));
  return to_pointer(allocate({count}, to_element_type(call.required(1, "dtype")), call.optional(2, "scope")));
}

Value KernelReader::match_buffer(const Arguments& call) {
  Value source = call.required(0, "param");
  if (const auto* pointer = source.as<Pointer>()) {
    if (*pointer->storage) return alias(*pointer, call, 1);
    ElementType type = to_element_type(call.optional(2, "dtype"));
    *pointer->storage =
        make_buffer(name_hint_, type.dtype, with_lanes(to_shape(call.required(1, "shape"), call.location), type.lanes));
    check_limits(*pointer->storage);
    match_dense_layout(whole_buffer(*pointer->storage, type.lanes), call, 1);
    return whole_buffer(*pointer->storage, type.lanes);
  }
  const auto* all = source.as<KernelBuffer>();
  BufferRegion region = all != nullptr ? BufferRegion{*all, Exprs(all->shape.size(), 0), all->shape}
                                       : expect<BufferRegion>(source, "a handle or a region of a buffer");
  if (Value stated = call.optional(2, "dtype");
      !stated.is_none() && to_element_type(stated).dtype != region.buffer.dtype) {
    fail("expected the region's dtype {}, found {}", dtype_name(region.buffer.dtype),
         dtype_name(to_element_type(stated).dtype));
  }
  Value given = call.optional(1, "shape");
  Exprs shape = given.is_none() ? region.extents : to_shape(given, call.location);
  if (shape.size() > region.starts.size())
    fail("cannot match {} axes to a region of {}", shape.size(), region.starts.size());
  size_t skipped = region.starts.size() - shape.size();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    // A size that has no other meaning yet takes the region's extent.
    const Expr& extent = shape[axis];
    if (Facts().proves(ne(extent, region.extents[skipped + axis]))) {
      fail("expected the region's extent {} on axis {}, found {}", size_text(region.extents[skipped + axis]), axis,
           size_text(extent));
    }
    if (extent.is(Op::Var) && sizes_.contains(extent->text))
      region_sizes_.try_emplace(extent, region.extents[skipped + axis]);
  }
  return view_of(region, shape);
}

Value KernelReader::address(const Arguments& call) {
  Value element = call.required(0, "obj");
  const auto* region = element.as<BufferRegion>();
  return to_pointer(region != nullptr ? view_of(*region, {}) : element);
}

// T.tvm_access_ptr takes a dtype first, and counts in its elements.
Value KernelReader::offset_pointer(const Arguments& call) {
  bool is_typed = call.callee == "T.tvm_access_ptr";
  Value type = is_typed ? call.required(0, "ptype") : std::string("uint8");
  ElementType element = type.as<Expr>() ? ElementType{to_scalar(type)->dtype} : to_element_type(type);
  Pointer pointer = to_pointer(call.required(is_typed ? 1 : 0, "data"));
  Expr count = pinned(to_index(call.required(is_typed ? 2 : 1, "offset")), "offset");
  pointer.offset_bytes = simplify(pointer.offset_bytes + count * (bytes_of(element.dtype) * element.lanes));
  return pointer;
}

// (data, shape, strides or 0, rank, a value of the dtype, offset)
Value KernelReader::make_array(const Arguments& call) {
  Exprs shape = to_indices(call.required(1, "shape"));
  Value strides = call.required(2, "strides");
  if (strides.as<Sequence>() && to_items(strides).size() != shape.size())
    fail_expecting(counted(shape.size(), "stride"), strides);
  return view_of(to_pointer(call.required(0, "data")), shape, {to_scalar(call.required(4, "arr_dtype"))->dtype},
                 strides.as<Sequence>() ? to_indices(strides) : Exprs(), to_index(call.required(5, "elem_offset")));
}

Value KernelReader::make_shape(const Arguments& call) { return Sequence{call.positional}; }

Value KernelReader::call_packed(const Arguments& call) {
  append(*out_, runtime_sort(call));
  return int64_t{0};
}

// Loads and stores that are written as calls, each with its own order of arguments.
Value KernelReader::vector_access(const Arguments& call) {
  const std::string& name = call.callee;
  KernelBuffer buffer = expect<KernelBuffer>(call.required(name == "T.masked_load" ? 1 : 0, "buffer"), "a buffer");
  bool is_store = name.ends_with("store");
  Value stored = is_store ? call.required(name == ".vstore" ? 2 : 1, "value") : Value();
  Value mask = call.optional(name == "T.BufferLoad" ? 2 : 3, "predicate");
  std::vector<Value> indices;
  if (name.starts_with("T.masked_")) {
    mask = call.required(std::max<size_t>(call.positional.size(), 3) - 1, "mask");
    for (size_t i = 2; i + 1 < call.positional.size(); ++i) indices.push_back(call.positional[i]);
  } else {
    Value given = call.required(name == "T.buffer_store" ? 2 : 1, "begin|indices");
    bool is_list = given.as<Sequence>() && given.as<Sequence>()->kind != Sequence::Vector;
    indices = is_list ? to_items(given) : std::vector<Value>(1, given);
  }
  // One index gives the start of as many elements as the dtype, or the value, has lanes.
  int64_t lanes = name == ".vload" ? to_element_type(call.optional(2, "dtype")).lanes : std::ssize(to_items(stored));
  if (name[0] == '.' && lanes > buffer.lanes && !indices.empty() && !indices.back().as<Sequence>())
    indices.back() = Slice{{indices.back(), to_index(indices.back()) + lanes / buffer.lanes, Value()}};
  for (const Value& lane : mask.is_none() ? std::vector<Value>() : to_items(mask))
    buffer.mask.push_back(to_scalar(lane, DType::Bool));
  return access(buffer, Sequence{indices}, call.location, is_store ? &stored : nullptr);
}

Value KernelReader::handle(const Arguments& /*call*/) { return Pointer{std::make_shared<Buffer>()}; }

// How Weft prints the accesses of scheduled kernels. Only a mask changes their meaning.
Value KernelReader::with_access_flags(const Arguments& call) {
  KernelBuffer buffer = expect<KernelBuffer>(call.positional[0], "a buffer");
  if (Value mask = call.optional(1, "mask"); !mask.is_none()) {
    for (const Value& lane : to_items(mask)) buffer.mask.push_back(to_scalar(lane, DType::Bool));
  }
  return buffer;
}

KernelReader::OpenBlock& KernelReader::open_block(const Arguments& call) {
  if (blocks_.empty()) fail("{} belongs inside `with T.block(...)`", call.callee);
  return blocks_.back();
}

void KernelReader::add_reduction_axis(OpenBlock& block, const Expr& value, const Expr& start) {
  block.first_turn = block.first_turn & eq(simplify(value - start), 0);
  for (const Axis& thread : threads_) {
    if (uses(value, thread.var)) add_once(reducing_threads_, thread.var);
  }
}

Value KernelReader::axis(const Arguments& call) {
  OpenBlock& block = open_block(call);
  Exprs domain = to_indices(call.required(0, "dom"));
  if (domain.empty() || domain.size() > 2) fail_expecting("an extent, or a start and a stop", call.required(0, "dom"));
  Expr start = domain.size() == 2 ? domain[0] : 0;
  Expr value = pinned(to_scalar(call.required(1, "binding")), name_hint_);
  if (auto loop = loops_.find(to_index(value)); loop != loops_.end() && provably_equal(loop->second.start, start)) {
    Expr stated = simplify(domain.back() - start);
    if (Facts().proves(ne(stated, loop->second.extent))) {
      context_.warn(call.location, str("this axis has extent {}, but its loop has {}; following the loop",
                                       size_text(stated), size_text(loop->second.extent)));
    }
  }
  if (call.callee == "T.axis.reduce" || call.callee == "T.axis.R") add_reduction_axis(block, to_index(value), start);
  return value;
}

Value KernelReader::remap(const Arguments& call) {
  OpenBlock& block = open_block(call);
  std::string kinds = expect<std::string>(call.required(0, "kinds"), "a string of S and R");
  std::vector<Value> values = to_items(call.required(1, "bindings"));
  if (kinds.size() != values.size() || kinds.find_first_not_of("SR") != std::string::npos) {
    fail("expected an S or an R for each of {}, found {}", counted(values.size(), "loop variable"), quote(kinds));
  }
  for (size_t i = 0; i < values.size(); ++i) {
    Expr index = to_index(values[i]);
    auto loop = loops_.find(index);
    if (kinds[i] == 'R') add_reduction_axis(block, index, loop != loops_.end() ? loop->second.start : 0);
  }
  return values.size() == 1 ? values[0] : Sequence{values};
}

Value KernelReader::where(const Arguments& call) {
  OpenBlock& block = open_block(call);
  block.predicate = block.predicate & to_scalar(call.required(0, "predicate"), DType::Bool);
  return {};
}

Value KernelReader::evaluate_for_effect(const Arguments& call) {
  Value value = call.optional(0, "value");
  if (value.as<Expr>() && to_scalar(value)->checks) out_->emplace_back(Evaluate{to_scalar(value)});
  return {};
}

Value KernelReader::first_argument(const Arguments& call) { return call.required(0, "value"); }

Value KernelReader::env_thread(const Arguments& call) { return call.required(0, "thread_tag"); }

Value KernelReader::barrier(const Arguments& /*call*/) {
  out_->emplace_back(Barrier{});
  return {};
}

Value KernelReader::set_reducer(const Arguments& call) {
  reducer_ = to_items(call.required(1, "identity"));
  reducer_.insert(reducer_.begin(), call.required(0, "combiner"));
  return {};
}

// (count, values..., condition, results..., threads...): the threads take turns at a total in shared memory.
Value KernelReader::all_reduce(const Arguments& arguments) {
  const std::vector<Value>& given = arguments.positional;
  size_t count = to_integer(arguments.required(0, "count"));
  if (reducer_.size() != count + 1 || given.size() < 2 * count + 2)
    fail("expected {} to stand under a T.comm_reducer of as many values", arguments.callee);
  Axes apart = threads_;
  for (const Value& thread : std::span(given).subspan(2 * count + 2)) {
    std::erase_if(apart, [&](const Axis& axis) { return uses(to_index(thread), axis.var); });
    // The blocks before this one reduced within each thread, whatever their axes say.
    std::erase_if(reducing_threads_, [&](const Expr& var) { return uses(to_index(thread), var); });
  }
  Arguments operands{"", arguments.location};
  std::array<Body, 3> phases;
  for (size_t i = 0; i < count; ++i) {
    const Value& target = given[count + 2 + i];
    Buffer storage = target.as<Pointer>() ? *to_pointer(target).storage : nullptr;
    Expr result = storage ? load_bytes(storage, target.as<Pointer>()->offset_bytes, storage->dtype) : to_scalar(target);
    if (!result.is(Op::Load)) fail_expecting("an element of a buffer for the result", target);
    Expr total = load(allocate(extents_of(apart), {result->dtype}, std::string("shared")).storage, vars_of(apart));
    operands.positional.emplace_back(total);
    phases[0].emplace_back(Store{total, to_scalar(reducer_[1 + i], total->dtype)});
    phases[2].emplace_back(Store{result, total});
  }
  for (size_t i = 0; i < count; ++i) operands.positional.push_back(given[1 + i]);
  Body* outer = std::exchange(out_, &phases[1]);
  Exprs next;
  for (const Value& value : to_items(call(reducer_[0], operands))) next.push_back(pinned(to_scalar(value), "next"));
  out_ = outer;
  if (next.size() != count) fail("expected the reducer to give {}, found {}", counted(count, "value"), next.size());
  for (size_t i = 0; i < count; ++i) {
    Expr total = to_scalar(operands.positional[i]);
    phases[1].emplace_back(Store{total, cast(total->dtype, next[i])});
  }
  phases[1] = {If{to_scalar(given[count + 1], DType::Bool), std::move(phases[1]), {}}};
  for (Body& phase : phases) {
    out_->emplace_back(Barrier{});
    append(*out_, std::move(phase));
  }
  return barrier(arguments);
}

// `T.LetStmt(value, var=x)` gives a value to a variable that was declared earlier.
Value KernelReader::let(const Arguments& call) {
  Value var = call.optional(SIZE_MAX, "var");
  if (var.is_none()) return call.required(0, "value");
  Expr declared = is_integer(to_scalar(var)->dtype) ? to_index(var) : to_scalar(var);
  if (!declared.is(Op::Var)) fail_expecting("a variable", var);
  bind(declared->text, to_scalar(call.required(0, "value"), to_scalar(var)->dtype));
  return {};
}

Value KernelReader::allocate_constant(const Arguments& call) {
  Tensor values = to_array(call.required(0, "data"), to_dtype(call.required(1, "dtype")), DType::Int32, DType::Float32,
                           context_.budget);
  Buffer storage = allocate({values.size()}, {values.dtype()}, {}).storage;
  for (int64_t i = 0; i < values.size(); ++i) {
    out_->emplace_back(
        Store{load(storage, {i}), constant(values.dtype(), read_element(values.dtype(), values.data(), i))});
  }
  return Pointer{std::make_shared<Buffer>(storage)};
}

// (dtype, name, operands...), where the name is an intrinsic's or one of the C maths library's. Older scripts give the
// dtype by keyword.
Value KernelReader::call_math_library(const Arguments& call) {
  Value dtype = call.optional(SIZE_MAX, "dtype");
  size_t first = dtype.is_none() ? 1 : 0;
  std::string name = expect<std::string>(call.required(first, "func_name"), "a function's name");
  if (dtype.is_none()) dtype = call.required(0, "dtype");
  Arguments inner{"", call.location};
  for (size_t i = first + 1; i < call.positional.size(); ++i) inner.positional.push_back(call.positional[i]);
  bool is_intrinsic = call.callee == "T.call_intrin";
  std::string base = name.substr(is_intrinsic ? name.find('.') + 1 : name.starts_with("__") ? 2 : 0);
  if (base.ends_with('f') && !intrinsics().contains("T." + base)) base.pop_back();
  inner.callee = "T." + base;
  if (is_intrinsic && base.starts_with("masked_")) {
    if (base == "masked_load") inner.positional.insert(inner.positional.begin(), dtype);
    return call_builtin(inner);
  }
  auto found = intrinsics().find(inner.callee);
  if (found == intrinsics().end() || (!is_intrinsic && !is_float(to_element_type(dtype).dtype)))
    fail("{} is not supported for {}: only for functions of the C maths library", call.callee, quote(name));
  return intrinsics().at("T.Cast")({"T.Cast", call.location, {dtype, found->second(inner)}});
}

void KernelReader::match_dense_layout(const KernelBuffer& buffer, const Arguments& call, size_t first) {
  auto match = [&](const Expr& stated, const Expr& dense) {
    if (stated.is(Op::Var) && !has(buffer.shape, stated)) {
      region_sizes_.try_emplace(stated, dense);
    } else if (!provably_equal(stated, dense)) {
      fail("a parameter is dense and row-major: expected {} among its strides and offset, found {}",
           size_text(simplify(dense)), size_text(stated));
    }
  };
  if (Value offset = call.optional(first + 4, "elem_offset"); !offset.is_none())
    match(to_extent(offset, call.location), 0);
  Value given = call.optional(first + 3, "strides");
  Exprs strides = given.is_none() ? Exprs() : to_shape(given, call.location);
  for (size_t axis = 0; axis < std::min(strides.size(), buffer.shape.size()); ++axis)
    match(strides[axis], product(ops::part_of(buffer.shape, axis + 1)));
}

Value KernelReader::jump(const Arguments& call) {
  bool leaves = call.callee == "T.break_loop";
  if (loop_depth_ == 0) fail("'{}' belongs inside a loop", leaves ? "break" : "continue");
  out_->push_back(leaves ? Stmt(Break{}) : Stmt(Continue{}));
  return {};
}

}  // namespace weft::tvmscript
