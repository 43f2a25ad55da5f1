// Loss functions.
#include "kernels/ops/families.h"
#include "kernels/ops/nn_support.h"

namespace weft::ops {

using namespace ir;

namespace {

Expr sum_all(OpCall& op, const Exprs& shape, const Formula& element) {
  return load(op.reduce(Op::Add, {}, shape, [&](const Exprs&, const Exprs& at) { return element(at); }), {});
}

Results cross_entropy_with_logits(OpCall& op) {
  Buffer predictions = float_tensor(op, "predictions");
  const Exprs& shape = predictions->shape;
  Buffer labels = shaped_tensor(op, "labels", shape);
  DType dtype = accumulator_type(predictions->dtype);
  Expr total =
      sum_all(op, shape, [&](const Exprs& at) { return load_wide(predictions, at) * cast(dtype, load(labels, at)); });
  Expr batch = cast(dtype, shape.size() > 1 ? shape[0] : 1);
  return op.compute({}, [&](const Exprs&) { return cast(predictions->dtype, -total / batch); });
}

Results nll_loss(OpCall& op) {
  Buffer predictions = float_tensor(op, "predictions");
  if (predictions->shape.empty()) fail("expected predictions with an axis of classes, found rank 0");
  size_t class_axis = predictions->shape.size() > 1 ? 1 : 0;
  Exprs shape = removed(predictions->shape, class_axis);
  Buffer targets = index_argument(op, "targets");
  shaped_tensor(op, "targets", shape);
  Buffer weights = op.has("weights") ? shaped_tensor(op, "weights", {predictions->shape[class_axis]}) : nullptr;
  DType dtype = accumulator_type(predictions->dtype);

  auto target = [&](const Exprs& at) { return cast(DType::Int64, load(targets, at)); };
  auto weighted = [&](const Exprs& at, const Expr& value) {
    return if_then_else(ne(target(at), op.integer("ignore_index")),
                        weights ? value * cast(dtype, load(weights, {target(at)})) : value, 0);
  };
  auto loss = [&](const Exprs& at) {
    return weighted(at, -load_wide(predictions, inserted(at, class_axis, target(at))));
  };

  std::string reduction = one_of(op, "reduction", {"mean", "sum", "none"});
  if (reduction == "none")
    return op.compute(shape, [&](const Exprs& at) { return cast(predictions->dtype, loss(at)); });
  Expr total = sum_all(op, shape, loss);
  if (reduction == "mean")
    total = total / sum_all(op, shape, [&](const Exprs& at) { return weighted(at, real(dtype, 1)); });
  return op.compute({}, [&](const Exprs&) { return cast(predictions->dtype, total); });
}

}  // namespace

void define_losses(const Family& family) {
  family.add("nn.cross_entropy_with_logits", "predictions, labels", cross_entropy_with_logits);
  family.add("nn.nll_loss", "predictions, targets, weights=None, reduction='mean', ignore_index=-100", nll_loss);
}

}  // namespace weft::ops
