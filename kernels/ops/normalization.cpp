// Normalisation layers. As in TVM's own code for them, only batch_norm heeds `center` and `scale`.
#include <algorithm>

#include "ir/simplify.h"
#include "kernels/ops/families.h"
#include "kernels/ops/nn_support.h"
#include "kernels/ops/rows.h"
#include "kernels/ops/scalar_functions.h"

namespace weft::ops {

using namespace ir;

namespace {

/// One value of each for every row.
struct Moments {
  Buffer mean;
  Buffer variance;
};

Moments moments_of(OpCall& op, const Buffer& x, const Rows& rows) {
  Buffer mean = rows.mean(op, [&](const Exprs& at) { return load(x, at); });
  return {mean, rows.variance(op, x, mean)};
}

Buffer inverse_deviation(OpCall& op, const Buffer& variance) {
  return op.compute(variance->shape, [&](const Exprs& row) {
    return rsqrt(load(variance, row) + op.scalar("epsilon", variance->dtype));
  });
}

Formula standardized(OpCall& op, const Buffer& x, const Rows& rows, const Moments& moments) {
  Buffer scale = inverse_deviation(op, moments.variance);
  return [=](const Exprs& at) {
    return (load_wide(x, at) - load(moments.mean, rows.row_of(at))) * load(scale, rows.row_of(at));
  };
}

Formula standardized(OpCall& op, const Buffer& x, const std::vector<size_t>& axes) {
  Rows rows(x->shape, axes);
  return standardized(op, x, rows, moments_of(op, x, rows));
}

// The element, for a point of `x`, of a parameter that spans `axes`.
Formula parameter(OpCall& op, std::string_view name, const Buffer& x, const std::vector<size_t>& axes) {
  Buffer values = shaped_tensor(op, name, pick(x->shape, axes));
  return [=](const Exprs& at) { return cast(accumulator_type(x->dtype), load(values, pick(at, axes))); };
}

Buffer scale_and_shift(OpCall& op, const Buffer& x, const Formula& standard, const std::vector<size_t>& axes,
                       bool scales = true, bool shifts = true) {
  Formula gamma = parameter(op, "gamma", x, axes);
  Formula beta = parameter(op, "beta", x, axes);
  return op.compute(x->shape, [&](const Exprs& at) {
    Expr scaled = scales ? standard(at) * gamma(at) : standard(at);
    return cast(x->dtype, shifts ? scaled + beta(at) : scaled);
  });
}

// TVM checks a parameter's shape against the axes as given, but reads it in ascending order of axis.
std::vector<size_t> parameter_axes(const OpCall& op, std::string_view name, const Buffer& x) {
  std::vector<size_t> given = op.axes("axes", x->shape.size());
  std::vector<size_t> ascending = given;
  std::ranges::sort(ascending);
  return provably_equal(op.tensor(name)->shape, pick(x->shape, ascending)) ? ascending : given;
}

Results batch_norm(OpCall& op) {
  Buffer x = float_tensor(op, "data");
  size_t channels = op.axis("axis", x->shape.size());
  std::vector<size_t> others;
  for (size_t axis = 0; axis < x->shape.size(); ++axis) {
    if (axis != channels) others.push_back(axis);
  }
  Rows rows(x->shape, others);
  DType dtype = accumulator_type(x->dtype);
  Moments moving = {shaped_tensor(op, "moving_mean", {x->shape[channels]}),
                    shaped_tensor(op, "moving_var", {x->shape[channels]})};
  Moments used = op.flag("training") ? moments_of(op, x, rows)
                                     : Moments{op.convert(moving.mean, dtype), op.convert(moving.variance, dtype)};
  auto updated = [&](const Buffer& old, const Buffer& latest) {
    if (!op.flag("training")) return old;
    Expr momentum = op.scalar("momentum", dtype);
    return op.compute(old->shape, [&](const Exprs& at) {
      return cast(old->dtype, (1 - momentum) * cast(dtype, load(old, at)) + momentum * load(latest, at));
    });
  };
  Buffer result =
      scale_and_shift(op, x, standardized(op, x, rows, used), {channels}, op.flag("scale"), op.flag("center"));
  return std::vector{result, updated(moving.mean, used.mean), updated(moving.variance, used.variance)};
}

Results layer_norm(OpCall& op) {
  Buffer x = float_tensor(op, "data");
  std::vector<size_t> axes = parameter_axes(op, "gamma", x);
  return scale_and_shift(op, x, standardized(op, x, axes), axes);
}

Results instance_norm(OpCall& op) {
  Buffer x = float_tensor(op, "data");
  size_t rank = x->shape.size();
  return scale_and_shift(op, x, standardized(op, x, op.axes("axes", rank)), {op.axis("channel_axis", rank)});
}

Results group_norm(OpCall& op) {
  Buffer x = float_tensor(op, "data");
  size_t channels = op.axis("channel_axis", x->shape.size());
  int64_t groups = op.integer("num_groups");
  if (groups < 1) fail("expected at least 1 for num_groups, found {}", groups);
  op.require(eq(floor_mod(x->shape[channels], groups), 0), "cannot divide {0} channels into {1} groups",
             x->shape[channels], groups);
  Expr members = simplify(floor_div(x->shape[channels], groups));

  // The channel axis becomes two: the group, and the member of it.
  auto split_channels = [&](const Exprs& items, const Expr& group, const Expr& member) {
    return inserted(replaced(items, channels, member), channels, group);
  };
  Buffer grouped = op.compute(split_channels(x->shape, groups, members), [&](const Exprs& at) {
    return load(x, replaced(removed(at, channels), channels, at[channels] * members + at[channels + 1]));
  });
  std::vector<size_t> axes = {channels + 1};
  for (size_t axis : op.axes("axes", x->shape.size())) {
    if (axis == channels) fail("expected axes without the channel axis, {}", channels);
    axes.push_back(axis < channels ? axis : axis + 1);
  }
  Formula standard = standardized(op, grouped, axes);
  auto by_channel = [&](const Exprs& at) {
    return standard(split_channels(at, floor_div(at[channels], members), floor_mod(at[channels], members)));
  };
  return scale_and_shift(op, x, by_channel, {channels});
}

Results rms_norm(OpCall& op) {
  Buffer x = float_tensor(op, "data");
  std::vector<size_t> axes = parameter_axes(op, "weight", x);
  Formula weight = parameter(op, "weight", x, axes);
  Rows rows(x->shape, axes);
  Buffer scale =
      inverse_deviation(op, rows.mean(op, [&](const Exprs& at) { return load_wide(x, at) * load_wide(x, at); }));
  return op.compute(x->shape, [&](const Exprs& at) {
    return cast(x->dtype, load_wide(x, at) * load(scale, rows.row_of(at)) * weight(at));
  });
}

// Weft runs inference, where nothing is dropped.
Results dropout(OpCall& op) {
  Buffer x = op.tensor("data");
  return std::vector{x, op.compute(x->shape, [&](const Exprs&) { return integer(x->dtype, 1); })};
}

}  // namespace

void define_normalization(const Family& family) {
  const std::string options = "epsilon=1e-5, center=True, scale=True";
  family.add("nn.batch_norm",
             "data, gamma, beta, moving_mean, moving_var, axis, " + options + ", momentum=0.1, training=True",
             batch_norm);
  family.add("nn.layer_norm", "data, gamma, beta, axes, " + options, layer_norm);
  family.add("nn.group_norm", "data, gamma, beta, num_groups, channel_axis, axes, " + options, group_norm);
  family.add("nn.instance_norm", "data, gamma, beta, channel_axis, axes, " + options, instance_norm);
  family.add("nn.rms_norm", "data, weight, axes=-1, epsilon=1e-5", rms_norm);
  family.add("nn.dropout", "data, rate=0.5", dropout);
}

}  // namespace weft::ops
