#include "kernels/ops/loop_nests.h"

namespace weft::ops {

using namespace ir;

Body parallel_loops(const Exprs& shape, const std::function<Body(const Exprs&)>& body) {
  Axes axes = make_axes("i", shape);
  Body loops = body(vars_of(axes));
  for (size_t axis = axes.size(); axis-- > 0;) loops = {For{axes[axis], std::move(loops), LoopKind::Parallel}};
  return loops;
}

Expr bind_value(Body& body, std::string name, const Expr& value) {
  Expr var = data_var(std::move(name), value->dtype);
  body.emplace_back(Let{var, value});
  return var;
}

Expr make_cell(Body& body, std::string name, const Expr& initial) {
  Buffer cell = make_buffer(std::move(name), initial->dtype, {}, Scope::Local);
  body.emplace_back(Allocate{cell});
  body.emplace_back(Store{load(cell, {}), initial});
  return load(cell, {});
}

void add_loops(OpCall& op, Body body, const std::vector<Buffer>& outputs) {
  op.add({Nest{std::move(body), true}, {}, {}, std::vector<Buffer>(outputs.size()), outputs});
}

Buffer updated(OpCall& op, const Buffer& tensor, const Axes& axes, const std::function<Store(const Buffer&)>& update) {
  Buffer copy = make_buffer(tensor->name, tensor->dtype, tensor->shape);
  op.add({Nest{nest_loops(axes, {update(copy)})}, {}, {}, {tensor}, {copy}});
  return copy;
}

}  // namespace weft::ops
