// The sorts of TVM's runtime, which its legalized kernels call with `T.call_packed("tvm.contrib.sort...")`, as loops.
#pragma once

#include "frontend/tvmscript/value.h"

namespace weft::tvmscript {

bool is_runtime_sort(std::string_view name);

/// The first argument of `call` is the sort's name. The order is that of R.sort, and each row is sorted serially.
ir::Body runtime_sort(const Arguments& call);

}  // namespace weft::tvmscript
