// A graph, at any point of the pipeline, as a TVMScript module that the reader takes back.
#pragma once

#include "ir/graph.h"

namespace weft::ir {

std::string print(const Module& module);

}  // namespace weft::ir
