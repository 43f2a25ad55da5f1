#include "kernels/ops/families.h"

namespace weft::ops {

const OperatorTable& operators() {
  static const OperatorTable all = [] {
    OperatorTable table;
    define_elementwise({table, "Element-wise"});
    define_layout({table, "Layout"});
    define_linear_algebra({table, "Linear algebra"});
    define_reductions({table, "Reductions"});
    return table;
  }();
  return all;
}

}  // namespace weft::ops
