#include "kernels/ops/families.h"

namespace weft::ops {

const OperatorTable& operators() {
  static const OperatorTable all = [] {
    OperatorTable table;
    define_elementwise({table, "Element-wise"});
    define_layout({table, "Layout"});
    return table;
  }();
  return all;
}

}  // namespace weft::ops
