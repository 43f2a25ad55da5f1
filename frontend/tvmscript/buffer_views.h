// Reads and writes a kernel's buffers, each of which may see its storage under another shape, dtype and origin.
#pragma once

#include "frontend/tvmscript/value.h"

namespace weft::tvmscript {

/// A dtype such as "float32x4".
struct ElementType {
  DType dtype = DType::Float32;
  int lanes = 1;
};

/// None is float32.
ElementType to_element_type(const Value& value);
/// `shape`, with one more axis for the lanes of a vector dtype.
ir::Exprs with_lanes(ir::Exprs shape, int lanes);

/// All of `storage`, whose last axis holds the lanes if there are several.
KernelBuffer whole_buffer(const ir::Buffer& storage, int lanes = 1);
/// A buffer whose first element is `offset` elements after `data`. Without `strides` it is dense.
KernelBuffer view_of(const Pointer& data, const ir::Exprs& shape, ElementType type, const ir::Exprs& strides = {},
                     const ir::Expr& offset = 0);
/// The part of `region.buffer` that starts at `region.starts`. Leading axes that `shape` lacks are dropped.
KernelBuffer view_of(const BufferRegion& region, const ir::Exprs& shape);

/// Here and below, `indices` end with a lane if the dtype is a vector.
Pointer address_of(const KernelBuffer& buffer, const ir::Exprs& indices);
ir::Expr load_element(const KernelBuffer& buffer, const ir::Exprs& indices, ir::Location location);
/// `value` has the buffer's dtype, or is a float32 for a buffer of halves.
ir::Body store_element(const KernelBuffer& buffer, const ir::Exprs& indices, const ir::Expr& value,
                       ir::Location location);

/// The `dtype` value whose bytes start at `first_byte` of `storage`, a multiple of the narrower of the two widths.
ir::Expr load_bytes(const ir::Buffer& storage, const ir::Expr& first_byte, DType dtype, ir::Location location = {});

}  // namespace weft::tvmscript
