// Recognises one statement of a kernel as stages, by running it symbolically for a single point of its outputs.
#pragma once

#include "ir/graph.h"

namespace weft::passes {

struct RaisedStatement {
  std::vector<ir::Node> stages;
  /// For each buffer written, the tensor that holds its contents afterwards.
  ir::BufferMap contents;
};

/// `contents` gives the tensor that each writable buffer holds beforehand, or null for zeros. The stages take their
/// name and place from `origin`. Empty unless the statement sets every element of what it writes, each independently.
std::optional<RaisedStatement> loops_to_stages(const ir::Stmt& stmt, const ir::BufferMap& contents,
                                               const ir::Node& origin);

}  // namespace weft::passes
