#include "frontend/tvmscript/buffer_views.h"

#include <charconv>

#include "ir/simplify.h"

namespace weft::tvmscript {

using namespace ir;

namespace {

bool changes_width(const KernelBuffer& buffer) { return bytes_of(buffer.dtype) != bytes_of(buffer.storage->dtype); }

Exprs located(const KernelBuffer& buffer, const Exprs& indices) {
  return buffer.locate ? buffer.locate(indices) : indices;
}

Expr element_holding(const Buffer& storage, const Expr& byte, Location location) {
  return load(storage, unflatten_index(simplify(floor_div(byte, bytes_of(storage->dtype))), storage->shape), location);
}

Body store_bytes(const Buffer& storage, const Expr& first_byte, const Expr& value, Location location) {
  int width = bytes_of(value->dtype);
  int room = bytes_of(storage->dtype);
  DType word = unsigned_type(storage->dtype);
  Expr bits = data_var("bits", unsigned_type(value->dtype));
  Body body = {Let{bits, reinterpret(bits->dtype, value)}};
  for (int byte = 0; byte < width; byte += room) {
    Expr target = element_holding(storage, first_byte + byte, location);
    Expr part = cast(word, binary(Op::Shr, bits, byte * 8));
    if (width < room) {
      Expr shift = cast(word, floor_mod(first_byte, room) * 8);
      Expr mask = binary(Op::Shl, cast(word, ~integer(bits->dtype, 0)), shift);
      part = (reinterpret(word, target) & ~mask) | binary(Op::Shl, part, shift);
    }
    body.emplace_back(Store{target, reinterpret(storage->dtype, part)});
  }
  return body;
}

}  // namespace

ElementType to_element_type(const Value& value) {
  const auto* builtin = value.as<Builtin>();
  std::string name = builtin != nullptr ? builtin->name.substr(builtin->name.rfind('.') + 1)
                     : value.is_none()  ? ""
                                        : expect<std::string>(value, "a dtype");
  size_t mark = name.rfind('x');
  int lanes = 0;
  const char* end = name.data() + name.size();
  if (mark == std::string::npos || std::from_chars(name.data() + mark + 1, end, lanes).ptr != end || lanes < 1)
    return {to_optional_dtype(name).value_or(DType::Float32)};
  if (lanes > kMostLanes) fail("expected from 1 to {} lanes, found {}", kMostLanes, lanes);
  return {to_dtype(name.substr(0, mark)), lanes};
}

Exprs with_lanes(Exprs shape, int lanes) {
  if (lanes > 1) shape.emplace_back(lanes);
  return shape;
}

KernelBuffer whole_buffer(const Buffer& storage, int lanes) {
  return {storage, storage->dtype, {storage->shape.begin(), storage->shape.end() - (lanes > 1 ? 1 : 0)}, lanes};
}

KernelBuffer view_of(const Pointer& data, const Exprs& shape, ElementType type, const Exprs& strides,
                     const Expr& offset) {
  const Buffer& storage = *data.storage;
  KernelBuffer buffer{storage, type.dtype, shape, type.lanes, data.offset_bytes};
  bool by_bytes = changes_width(buffer);
  if (!by_bytes && strides.empty() && offset.is(0) && data.offset_bytes.is(0) &&
      provably_equal(with_lanes(shape, type.lanes), storage->shape))
    return buffer;
  buffer.locate = [=, origin = data.offset_bytes](const Exprs& indices) {
    Exprs outer(indices.begin(), indices.begin() + std::ssize(shape));
    Expr position = offset + (strides.empty() ? flatten_index(outer, shape) : 0);
    for (size_t axis = 0; axis < strides.size(); ++axis) position = position + outer[axis] * strides[axis];
    if (type.lanes > 1) position = position * type.lanes + indices.back();
    if (by_bytes) return Exprs{origin + position * bytes_of(type.dtype)};
    return unflatten_index(position + simplify(floor_div(origin, bytes_of(type.dtype))), storage->shape);
  };
  return buffer;
}

KernelBuffer view_of(const BufferRegion& region, const Exprs& shape) {
  KernelBuffer part = region.buffer;
  part.shape = shape;
  part.locate = [=, skipped = region.starts.size() - shape.size()](const Exprs& indices) {
    Exprs outer = region.starts;
    outer.resize(skipped + indices.size(), 0);
    for (size_t axis = 0; axis < indices.size(); ++axis) outer[skipped + axis] = outer[skipped + axis] + indices[axis];
    return located(region.buffer, outer);
  };
  return part;
}

Pointer address_of(const KernelBuffer& buffer, const Exprs& indices) {
  Exprs place = located(buffer, indices);
  Expr byte = changes_width(buffer) ? place[0] : flatten_index(place, buffer.storage->shape) * bytes_of(buffer.dtype);
  return {std::make_shared<Buffer>(buffer.storage), simplify(byte)};
}

Expr load_element(const KernelBuffer& buffer, const Exprs& indices, Location location) {
  Exprs place = located(buffer, indices);
  return changes_width(buffer) ? load_bytes(buffer.storage, place[0], buffer.dtype, location)
                               : reinterpret(buffer.dtype, load(buffer.storage, place, location));
}

Body store_element(const KernelBuffer& buffer, const Exprs& indices, const Expr& value, Location location) {
  Exprs place = located(buffer, indices);
  if (changes_width(buffer)) return store_bytes(buffer.storage, place[0], cast(buffer.dtype, value), location);
  Expr target = load(buffer.storage, place, location);
  // A float32 on its way into a half is left for widen_halves to round, or not to.
  return {Store{target, buffer.dtype == target->dtype ? value : reinterpret(target->dtype, cast(buffer.dtype, value))}};
}

Expr load_bytes(const Buffer& storage, const Expr& first_byte, DType dtype, Location location) {
  int from = bytes_of(storage->dtype);
  int to = bytes_of(dtype);
  if (from == to) return reinterpret(dtype, element_holding(storage, first_byte, location));
  DType narrow = unsigned_type(storage->dtype);
  DType word = unsigned_type(dtype);
  Expr bits = integer(word, 0);
  for (int byte = 0; byte < to; byte += from) {
    Expr part = reinterpret(narrow, element_holding(storage, first_byte + byte, location));
    if (from > to) part = binary(Op::Shr, part, cast(narrow, floor_mod(first_byte, from) * 8));
    bits = bits | binary(Op::Shl, cast(word, part), byte * 8);
  }
  return reinterpret(dtype, bits);
}

}  // namespace weft::tvmscript
