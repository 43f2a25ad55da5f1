#include "kernels/ops/families.h"

namespace weft::ops {

const OperatorTable& operators() {
  static const OperatorTable all = [] {
    OperatorTable table;
    define_activations({table, "Activations"});
    define_attention({table, "Attention"});
    define_convolution({table, "Convolution"});
    define_image({table, "Image"});
    define_losses({table, "Losses"});
    define_normalization({table, "Normalization"});
    define_pooling({table, "Pooling and padding"});
    define_elementwise({table, "Element-wise"});
    define_layout({table, "Layout"});
    define_layout_transform({table, "Layout"});
    define_creation({table, "Creation"});
    define_quantization({table, "Quantization"});
    define_indexing({table, "Indexing"});
    define_search({table, "Search"});
    define_linear_algebra({table, "Linear algebra"});
    define_reductions({table, "Reductions"});
    return table;
  }();
  return all;
}

}  // namespace weft::ops
