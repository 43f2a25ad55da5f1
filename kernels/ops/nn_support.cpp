#include "kernels/ops/nn_support.h"

namespace weft::ops {

using namespace ir;

Expr load_wide(const Buffer& tensor, const Exprs& at) {
  return cast(accumulator_type(tensor->dtype), load(tensor, at));
}

Exprs pick(const Exprs& items, const std::vector<size_t>& positions) {
  Exprs picked;
  for (size_t position : positions) picked.push_back(items[position]);
  return picked;
}

}  // namespace weft::ops
