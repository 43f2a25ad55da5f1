// The constants that `mod.script(show_meta=True)` prints ahead of a module, as JSON with tensors in base64.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "weft/tensor.h"

namespace weft::tvmscript {

/// What `metadata[kind][index]` stands for. An entry that is not a tensor is null.
using Metadata = std::map<std::string, std::vector<Tensor>>;

/// Reads the object graph of any TVM from v0.15 on.
Metadata read_metadata(std::string_view json);

}  // namespace weft::tvmscript
