// Proves that the VM can run an executable's bytecode without checking as it goes: every index is in range, every
// jump lands on an instruction, calls and launches match their signatures, and no tensor register is read while empty.
// It cannot vouch for machine code, nor that buffers are as large as their kernels expect.
#pragma once

#include "vm/bytecode/container.h"

namespace weft::bytecode {

/// Errors name the function and the position.
void verify(const schema::Executable& executable);

}  // namespace weft::bytecode
