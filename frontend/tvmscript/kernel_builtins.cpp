#include <algorithm>

#include "frontend/tvmscript/kernel_reader.h"
#include "ir/print_loops.h"
#include "ir/simplify.h"

namespace weft::tvmscript {

using namespace ir;

namespace {

KernelBuffer whole(const Buffer& storage) { return {storage, storage->dtype, storage->shape}; }

DType dtype_or_default(const Value& value) { return to_optional_dtype(value).value_or(DType::Float32); }

Exprs storage_indices(const KernelBuffer& buffer, const Exprs& indices) {
  return buffer.locate ? buffer.locate(indices) : indices;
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
        {split(
             "T.func_attr T.reads T.writes T.block_attr T.sblock_attr T.attr T.assume T.func_name T.realize T.prefetch",
             ' '),
         nullptr},
        {{"T.Buffer", "T.buffer_decl", "T.decl_buffer"}, &KernelReader::buffer_type},
        {{"T.match_buffer"}, &KernelReader::match_buffer},
        {{"T.alloc_buffer", "T.sblock_alloc_buffer", "T.alloc_local", "T.alloc_shared"}, &KernelReader::alloc_buffer},
        {{"T.allocate"}, &KernelReader::allocate_pointer},
        {{"T.handle"}, &KernelReader::handle},
        {{".access"}, &KernelReader::with_access_flags},
        {split("T.axis.spatial T.axis.S T.axis.reduce T.axis.R T.axis.scan T.axis.opaque", ' '), &KernelReader::axis},
        {{"T.axis.remap"}, &KernelReader::remap},
        {{"T.where"}, &KernelReader::where},
        {{"T.evaluate"}, &KernelReader::evaluate_for_effect},
        {{"T.meta_var", "I.meta_var"}, &KernelReader::first_argument},
        {{"T.bind", "T.Bind", "T.LetStmt"}, &KernelReader::let},
        {{"T.allocate_const"}, &KernelReader::allocate_constant},
        {{"T.call_pure_extern", "T.call_extern"}, &KernelReader::call_math_library},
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
      "T.ret",
      ' ');
  return KernelReader::builtins().contains(name) || has(kStatements, std::string(name));
}

Value KernelReader::call_builtin(const Arguments& call) {
  auto found = builtins().find(call.callee);
  if (found == builtins().end()) return Evaluator::call_builtin(call);
  bool declares = found->second == &KernelReader::buffer_type || found->second == &KernelReader::handle;
  if (out_ == nullptr && !declares) fail("{} cannot be used here", call.callee);
  return found->second != nullptr ? (this->*found->second)(call) : Value();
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
  operands.push_back(buffer.mask.empty() ? Value(true) : to_sequence(buffer.mask, Sequence::Vector));
  operands.push_back(stored != nullptr ? *stored : Value());
  Body stores;
  Value loaded = for_each_lane(operands, [&](const std::vector<Value>& in) -> Value {
    Exprs indices = to_indices(Sequence{{in.begin(), in.end() - 2}});
    Expr element = load(buffer.storage, storage_indices(buffer, indices), location);
    Expr enabled = to_scalar(in[in.size() - 2], DType::Bool);
    if (stored == nullptr) return if_then_else(enabled, reinterpret(buffer.dtype, element), integer(buffer.dtype, 0));
    // A float32 on its way into a half is left for widen_halves to round, or not to.
    bool rounds_later = is_half(buffer.dtype) && buffer.dtype == element->dtype && !in.back().is_number() &&
                        to_scalar(in.back())->dtype == DType::Float32;
    Expr value = rounds_later ? to_scalar(in.back()) : reinterpret(element->dtype, to_scalar(in.back(), buffer.dtype));
    // Every lane is read before any is written.
    bool has_lanes =
        std::ranges::any_of(operands, [](const Value& operand) { return operand.as<Sequence>() != nullptr; });
    Store assignment{element, has_lanes ? pinned(value, "lane") : value};
    stores.push_back(enabled.is(1) ? Stmt(assignment) : Stmt(If{enabled, {assignment}, {}}));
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
  if (const auto* buffer = object.as<KernelBuffer>()) {
    if (name == "shape") return to_sequence(buffer->shape);
    if (name == "dtype") return std::string(dtype_name(buffer->dtype));
    if (name == "data") return Pointer{std::make_shared<Buffer>(buffer->storage)};
    if (name == "elem_offset")
      return flatten_index(storage_indices(*buffer, Exprs(buffer->shape.size(), 0)), buffer->storage->shape);
  }
  return Evaluator::attribute(object, name);
}

KernelBuffer KernelReader::allocate(const Exprs& shape, DType dtype, const Value& scope) {
  std::string where = scope.is_none() ? "global" : expect<std::string>(scope, "a scope");
  ir::Scope kind = where.starts_with("shared")  ? ir::Scope::Shared
                   : where.starts_with("local") ? ir::Scope::Local
                                                : ir::Scope::Global;
  if (kind == ir::Scope::Global && !where.starts_with("global") && !where.empty())
    fail("the memory scope {} is not supported", quote(where));
  Exprs extents;
  for (const Expr& extent : shape) extents.push_back(out_ != nullptr ? pinned(extent, "extent") : extent);
  Buffer storage = make_buffer(name_hint_.empty() ? "buffer" : name_hint_, dtype, extents, kind);
  check_limits(storage);
  if (!in_signature_) out_->emplace_back(Allocate{storage});
  return whole(storage);
}

// Another shape over `storage`. The call's shape is its argument number `first`, and the dtype follows.
KernelBuffer KernelReader::alias(const Buffer& storage, const Arguments& call, size_t first) {
  KernelBuffer buffer{storage, dtype_or_default(call.optional(first + 1, "dtype")),
                      to_shape(call.required(first, "shape"), call.location)};
  for (size_t axis = 0; axis < buffer.shape.size() && buffer.shape.size() == storage->shape.size(); ++axis) {
    const Expr& extent = buffer.shape[axis];
    if (extent.is(Op::Var) && sizes_.contains(extent->text)) region_sizes_.try_emplace(extent, storage->shape[axis]);
  }
  if (bytes_of(buffer.dtype) != bytes_of(storage->dtype)) {
    fail("cannot view {}, which holds {}, as {}: their widths differ", storage->name, dtype_name(storage->dtype),
         dtype_name(buffer.dtype));
  }
  Value given_strides = call.optional(SIZE_MAX, "strides");
  Value given_offset = call.optional(SIZE_MAX, "elem_offset");
  Exprs strides = given_strides.is_none() ? Exprs() : to_shape(given_strides, call.location);
  Expr offset = given_offset.is_none() ? 0 : to_index(given_offset);
  if (!strides.empty() && strides.size() != buffer.shape.size())
    fail("expected {}, found {}", counted(buffer.shape.size(), "stride"), strides.size());
  if (strides.empty() && offset.is(0) && provably_equal(buffer.shape, storage->shape)) return buffer;
  buffer.locate = [=, shape = buffer.shape](const Exprs& indices) {
    Expr position = offset + (strides.empty() ? flatten_index(indices, shape) : 0);
    for (size_t axis = 0; axis < strides.size(); ++axis) position = position + indices[axis] * strides[axis];
    return unflatten_index(position, storage->shape);
  };
  return buffer;
}

Value KernelReader::buffer_type(const Arguments& call) {
  Value data = call.optional(2, "data");
  if (data.is_none()) {
    Value made = alloc_buffer(call);
    if (in_signature_) match_dense_layout(made.as<KernelBuffer>()->storage, call);
    return made;
  }
  const Pointer& pointer = expect<Pointer>(data, "a buffer's data");
  if (*pointer.storage) return alias(*pointer.storage, call, 0);
  return match_buffer({call.callee, call.location, {data, call.required(0, "shape"), call.optional(1, "dtype")}});
}

Value KernelReader::alloc_buffer(const Arguments& call) {
  Value scope = call.callee == "T.alloc_local" || call.callee == "T.alloc_shared" ? Value(call.callee.substr(8))
                                                                                  : call.optional(SIZE_MAX, "scope");
  return allocate(to_shape(call.required(0, "shape"), call.location), dtype_or_default(call.optional(1, "dtype")),
                  scope);
}

Value KernelReader::allocate_pointer(const Arguments& call) {
  Expr count = simplify(product(to_indices(call.required(0, "extents"))));
  return Pointer{std::make_shared<Buffer>(
      allocate({count}, to_dtype(call.required(1, "dtype")), call.optional(2, "scope")).storage)};
}

Value KernelReader::match_buffer(const Arguments& call) {
  Value source = call.required(0, "param");
  if (const auto* pointer = source.as<Pointer>()) {
    if (*pointer->storage) return alias(*pointer->storage, call, 1);
    *pointer->storage = make_buffer(name_hint_, dtype_or_default(call.optional(2, "dtype")),
                                    to_shape(call.required(1, "shape"), call.location));
    check_limits(*pointer->storage);
    match_dense_layout(*pointer->storage, call);
    return whole(*pointer->storage);
  }
  const auto* all = source.as<KernelBuffer>();
  BufferRegion region = all != nullptr ? BufferRegion{*all, Exprs(all->shape.size(), 0), all->shape}
                                       : expect<BufferRegion>(source, "a handle or a region of a buffer");
  Value shape = call.optional(1, "shape");
  KernelBuffer matched = region.buffer;
  if (DType stated = to_optional_dtype(call.optional(2, "dtype")).value_or(matched.dtype); stated != matched.dtype) {
    fail("expected the region's dtype {}, found {}", dtype_name(matched.dtype), dtype_name(stated));
  }
  matched.shape = shape.is_none() ? region.extents : to_shape(shape, call.location);
  if (matched.shape.size() > region.starts.size())
    fail("cannot match {} axes to a region of {}", matched.shape.size(), region.starts.size());
  size_t skipped = region.starts.size() - matched.shape.size();
  for (size_t axis = 0; axis < matched.shape.size(); ++axis) {
    // A size that has no other meaning yet takes the region's extent.
    Expr& extent = matched.shape[axis];
    if (Facts().proves(ne(extent, region.extents[skipped + axis]))) {
      fail("expected the region's extent {} on axis {}, found {}", size_text(region.extents[skipped + axis]), axis,
           size_text(extent));
    }
    if (extent.is(Op::Var) && sizes_.contains(extent->text))
      region_sizes_.try_emplace(extent, region.extents[skipped + axis]);
  }
  matched.locate = [=](const Exprs& indices) {
    Exprs outer = region.starts;
    for (size_t axis = 0; axis < indices.size(); ++axis) outer[skipped + axis] = outer[skipped + axis] + indices[axis];
    return storage_indices(region.buffer, outer);
  };
  return matched;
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
  }
  Arguments operands{"", arguments.location};
  std::array<Body, 3> phases;
  for (size_t i = 0; i < count; ++i) {
    Expr result = to_scalar(given[count + 2 + i]);
    if (!result.is(Op::Load)) fail_expecting("an element of a buffer for the result", given[count + 2 + i]);
    Expr total = load(allocate(extents_of(apart), result->dtype, std::string("shared")).storage, vars_of(apart));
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
  Expr declared = to_index(var);
  if (!declared.is(Op::Var)) fail_expecting("a variable", var);
  bind(declared->text, to_scalar(call.required(0, "value"), to_scalar(var)->dtype));
  return {};
}

Value KernelReader::allocate_constant(const Arguments& call) {
  Tensor values = to_array(call.required(0, "data"), to_dtype(call.required(1, "dtype")), DType::Int32, DType::Float32);
  Buffer storage = allocate({values.size()}, values.dtype(), {}).storage;
  for (int64_t i = 0; i < values.size(); ++i) {
    out_->emplace_back(
        Store{load(storage, {i}), constant(values.dtype(), read_element(values.dtype(), values.data(), i))});
  }
  return Pointer{std::make_shared<Buffer>(storage)};
}

// (dtype, name, operands...), where the name is one of the C maths library's.
Value KernelReader::call_math_library(const Arguments& call) {
  std::string name = expect<std::string>(call.required(1, "func_name"), "a function's name");
  std::string base = name.substr(name.starts_with("__") ? 2 : 0);
  if (base.ends_with('f') && !intrinsics().contains("T." + base)) base.pop_back();
  auto found = intrinsics().find("T." + base);
  if (found == intrinsics().end() || !is_float(to_dtype(call.positional[0]))) {
    fail("{} is not supported for {}: only for functions of the C maths library", call.callee, quote(name));
  }
  return to_scalar(found->second({name, call.location, {call.positional.begin() + 2, call.positional.end()}}),
                   to_dtype(call.positional[0]));
}

void KernelReader::match_dense_layout(const Buffer& buffer, const Arguments& call) {
  auto match = [&](const Expr& stated, const Expr& dense) {
    if (stated.is(Op::Var) && !has(buffer->shape, stated)) {
      region_sizes_.try_emplace(stated, dense);
    } else if (!provably_equal(stated, dense)) {
      fail("a parameter is dense and row-major: expected {} among its strides and offset, found {}",
           size_text(simplify(dense)), size_text(stated));
    }
  };
  if (Value offset = call.optional(SIZE_MAX, "elem_offset"); !offset.is_none())
    match(to_extent(offset, call.location), 0);
  Value given = call.optional(SIZE_MAX, "strides");
  Exprs strides = given.is_none() ? Exprs() : to_shape(given, call.location);
  for (size_t axis = 0; axis < std::min(strides.size(), buffer->shape.size()); ++axis) {
    match(strides[axis], product({buffer->shape.begin() + static_cast<ptrdiff_t>(axis) + 1, buffer->shape.end()}));
  }
}

Value KernelReader::jump(const Arguments& call) {
  bool leaves = call.callee == "T.break_loop";
  if (loop_depth_ == 0) fail("'{}' belongs inside a loop", leaves ? "break" : "continue");
  out_->push_back(leaves ? Stmt(Break{}) : Stmt(Continue{}));
  return {};
}

}  // namespace weft::tvmscript
