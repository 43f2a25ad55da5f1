// Whether loops need the earlier contents of a buffer at all.
#pragma once

#include "ir/stmt.h"

namespace weft::ir {

/// True only if `body` writes every element of `buffer`, and reads none before writing it.
bool overwrites(const Body& body, const Buffer& buffer);

}  // namespace weft::ir
