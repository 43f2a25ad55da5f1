// Makes a module hand values to the host as they are computed, wherever in its control flow that is.
#pragma once

#include "ir/graph.h"
#include "weft/compiler.h"

namespace weft::compiler {

class Taps {
 public:
  struct Tap {
    ir::Buffer tensor;
    /// As in an Observation.
    int item = 0;
    std::string origin;
  };

  /// Taps each output that `wanted` accepts, just after the node that makes it.
  Taps(ir::Module& module, const std::function<bool(const ir::Node&, const ir::Buffer&)>& wanted);

  const std::vector<Tap>& all() const { return taps_; }
  /// `options`, with the host functions that show each tapped value to `listener`.
  VMOptions listening(VMOptions options, const std::function<void(const Tap&, const Tensor&)>& listener) const;

 private:
  std::vector<Tap> taps_;
};

}  // namespace weft::compiler
