// A verified executable as text for people to read.
#pragma once

#include "vm/bytecode/container.h"

namespace weft::bytecode {

std::string disassemble(const schema::Executable& executable);

}  // namespace weft::bytecode
