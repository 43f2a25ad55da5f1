// The services that CPU kernels call back for.
#pragma once

#include "vm/base/kernel_interface.h"

namespace weft::vm {

void prepare_context(KernelContext& context, int threads);

}  // namespace weft::vm
