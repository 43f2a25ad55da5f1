// TVM's VMShapeLower keeps sizes in a heap, which builtins and small kernels fill. The reader follows those steps on
// expressions, so the heap never exists at run time and the sizes stay symbolic.
#include <algorithm>

#include "frontend/tvmscript/graph_reader.h"
#include "ir/simplify.h"
#include "vm/base/shape.h"

namespace weft::tvmscript {

using namespace ir;

namespace {

enum MatchCode : uint8_t { kEqualsConstant, kStore, kSkip, kEqualsSlot };
constexpr int64_t kUseConstant = 0;

std::map<int64_t, Expr>& slots_of(const Value& heap) { return *expect<ShapeHeap>(heap, "a shape heap").slots; }

Expr slot_value(const Value& heap, int64_t slot) {
  auto found = slots_of(heap).find(slot);
  if (found == slots_of(heap).end()) fail("slot {} of the shape heap has no value yet", slot);
  return found->second;
}

// A code, and a constant or a slot, for each size.
std::pair<int64_t, int64_t> instruction(const Arguments& call, size_t first, size_t index) {
  return {to_integer(call.required(first + 2 * index, "code")),
          to_integer(call.required(first + 2 * index + 1, "slot"))};
}

size_t size_count(const Value& value) {
  if (to_integer(value) < 0 || to_integer(value) > kMaxRank) fail_expecting("a rank", value);
  return to_integer(value);
}

}  // namespace

std::optional<Value> GraphReader::call_shape_builtin(const std::string& name, const Arguments& call) {
  if (name == "vm.builtin.alloc_shape_heap") return ShapeHeap{};
  if (name == "vm.builtin.make_shape" || name == "vm.builtin.make_prim_value") {
    bool is_shape = name == "vm.builtin.make_shape";
    Exprs sizes(is_shape ? size_count(call.required(1, "ndim")) : 1);
    for (size_t i = 0; i < sizes.size(); ++i) {
      auto [code, operand] = instruction(call, is_shape ? 2 : 1, i);
      sizes[i] = code == kUseConstant ? operand : slot_value(call.optional(0, "heap"), operand);
    }
    return is_shape ? to_sequence(sizes, Sequence::Shape) : sizes[0];
  }
  if (name == "vm.builtin.match_shape" || name == "vm.builtin.match_prim_value") {
    match_against_heap(call, name == "vm.builtin.match_shape");
  } else if (name == "vm.builtin.check_tuple_info") {
    auto count = static_cast<size_t>(std::clamp<int64_t>(to_integer(call.required(1, "size")), 0, kLongestSequence));
    match(call.required(0, "value"), {.kind = Type::Tuple, .fields = std::vector<Type>(count)}, call.location, true);
  } else if (!name.starts_with("vm.builtin.check_") || !name.ends_with("_info")) {
    return std::nullopt;
  }
  // The other checks repeat a signature or an R.match_cast, which lowering leaves in place.
  return Sequence{};
}

void GraphReader::match_against_heap(const Arguments& call, bool is_shape) {
  Value value = call.required(0, "value");
  Exprs sizes;
  if (is_shape) {
    Type type{value.as<Buffer>() && !state_.shape_carriers.contains(*value.as<Buffer>()) ? Type::Tensor : Type::Shape};
    if (type.kind == Type::Shape) type.dtype = DType::Int64;
    type.sizes = Exprs(size_count(call.required(2, "ndim")));
    sizes = *type_of(match(value, type, call.location, true)).sizes;
  } else {
    sizes = {to_index(value)};
  }
  Value heap = call.optional(1, "heap");
  for (size_t i = 0; i < sizes.size(); ++i) {
    auto [code, operand] = instruction(call, is_shape ? 3 : 2, i);
    if (code == kStore) slots_of(heap)[operand] = sizes[i];
    if (code != kEqualsConstant && code != kEqualsSlot) continue;
    match_size(resolved(sizes[i]), code == kEqualsSlot ? slot_value(heap, operand) : operand,
               "an extent is not as its type says", call.location, true);
  }
}

void GraphReader::run_on_heap(const Kernel& kernel, const Value& heap) {
  auto slot_of = [&](const Expr& access) {
    if (access->operands.size() != 1 || !access[0].is(Op::Const) || access->dtype != DType::Int64)
      fail("{} may use only fixed slots of the shape heap", kernel.name);
    return *access[0].as_int();
  };
  for (const Stmt& stmt : kernel.body) {
    const auto* store = stmt.as<Store>();
    if (store == nullptr) fail("{} may only assign to slots of the shape heap", kernel.name);
    Expr value = rewrite(store->value,
                         [&](const Expr& node) { return node.is(Op::Load) ? slot_value(heap, slot_of(node)) : node; });
    slots_of(heap)[slot_of(store->target)] = in_register(resolved(value), kernel.location);
  }
}

}  // namespace weft::tvmscript
