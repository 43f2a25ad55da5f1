// Activation functions, softmax and dropout.
#include <algorithm>

#include "frontend/onnx/ops/families.h"
#include "kernels/ops/scalar_functions.h"

namespace weft::onnx {

using namespace ir;

namespace {

struct Curve {
  /// The names of its numbers, with their defaults.
  std::vector<std::pair<std::string, double>> parameters;
  Expr (*formula)(const Expr& x, const Exprs& numbers);
};

Expr unit_clipped(const Expr& x) { return minimum(maximum(x, 0), 1); }
Expr soft_plus(const Expr& x) { return maximum(x, 0) + math("log1p", {math("exp", {-unary(Op::Abs, x)})}); }

const std::map<std::string, Curve>& curves() {
  using X = const Expr&;
  using P = const Exprs&;
  static const std::map<std::string, Curve> all = {
      {"Celu", {{{"alpha", 1}}, [](X x, P p) { return select(0 < x, x, p[0] * math("expm1", {x / p[0]})); }}},
      {"Elu", {{{"alpha", 1}}, [](X x, P p) { return select(x < 0, p[0] * math("expm1", {x}), x); }}},
      {"HardSigmoid", {{{"alpha", 0.2F}, {"beta", 0.5}}, [](X x, P p) { return unit_clipped(p[0] * x + p[1]); }}},
      {"HardSwish", {{}, [](X x, P) { return x * unit_clipped(x * real(x->dtype, 1.0 / 6) + real(x->dtype, 0.5)); }}},
      {"LeakyRelu", {{{"alpha", 0.01F}}, [](X x, P p) { return select(x < 0, p[0] * x, x); }}},
      {"Mish", {{}, [](X x, P) { return x * math("tanh", {soft_plus(x)}); }}},
      {"Selu",
       {{{"alpha", 1.6732632F}, {"gamma", 1.050701F}},
        [](X x, P p) { return p[1] * select(0 < x, x, p[0] * math("expm1", {x})); }}},
      {"Shrink",
       {{{"bias", 0}, {"lambd", 0.5}},
        [](X x, P p) { return select(x < -p[1], x + p[0], select(p[1] < x, x - p[0], 0)); }}},
      {"Softplus", {{}, [](X x, P) { return soft_plus(x); }}},
      {"Softsign", {{}, [](X x, P) { return x / (1 + unary(Op::Abs, x)); }}},
      {"Swish", {{{"alpha", 1}}, [](X x, P p) { return x * ops::sigmoid(p[0] * x); }}},
      {"ThresholdedRelu", {{{"alpha", 1}}, [](X x, P p) { return select(p[0] < x, x, 0); }}},
  };
  return all;
}

// Recurrent layers may name these as well.
const std::map<std::string, Curve>& gate_curves() {
  using X = const Expr&;
  using P = const Exprs&;
  static const std::map<std::string, Curve> all = {
      {"Affine", {{{"alpha", 1}, {"beta", 0}}, [](X x, P p) { return p[0] * x + p[1]; }}},
      {"Relu", {{}, [](X x, P) { return maximum(x, 0); }}},
      {"ScaledTanh", {{{"alpha", 1}, {"beta", 1}}, [](X x, P p) { return p[0] * math("tanh", {p[1] * x}); }}},
      {"Sigmoid", {{}, [](X x, P) { return ops::sigmoid(x); }}},
      {"Tanh", {{}, [](X x, P) { return math("tanh", {x}); }}},
  };
  return all;
}

Expr on_curve(const Curve& curve, const Expr& x, const std::vector<double>& numbers) {
  DType dtype = is_float(x->dtype) ? x->dtype : DType::Float64;
  Exprs constants;
  for (double number : numbers) constants.push_back(real(dtype, number));
  return curve.formula(cast(dtype, x), constants);
}

Buffer follow_curve(Site& site, const Curve& curve, const Buffer& x) {
  std::vector<double> numbers;
  for (const auto& [name, fallback] : curve.parameters) numbers.push_back(site.real(name, fallback));
  return map_wide(site.graph, x, [&](const Expr& value) { return on_curve(curve, value, numbers); });
}

Buffer gaussian_unit(Site& site, const Buffer& x) {
  return site.graph.call(site.choice("approximate", "none tanh") == "none" ? "nn.gelu" : "nn.gelu_tanh", {x});
}

// `gate` of the first input, times the second.
Buffer gated(Site& site, const std::function<Buffer(const Buffer&)>& gate) {
  DType dtype = site.input(0)->dtype;
  auto wide = [&](size_t index) { return site.graph.convert(site.input(index), accumulator_type(dtype)); };
  return site.graph.convert(combine(site.graph, "multiply", {gate(wide(0)), wide(1)}), dtype);
}

Outputs parametric_relu(Site& site) {
  if (site.opset < 7) fail("its slopes had another layout before opset 7; convert the model");
  Buffer x = site.input(0);
  return site.graph.map({x, site.graph.fitted(site.input(1), x->shape)},
                        [](const Exprs& in) { return select(in[0] < 0, in[0] * cast(in[0]->dtype, in[1]), in[0]); });
}

// Before opset 13, a row runs over the axis and all that follow it.
Buffer along_rows(Site& site, const std::function<Buffer(const Buffer& x, int64_t axis)>& function) {
  Buffer x = site.input(0);
  int64_t axis = site.axis(x->shape.size(), site.opset < 13 ? 1 : -1);
  if (site.opset >= 13) return function(x, axis);
  Buffer rows = site.graph.reshape(x, joined(part_of(x->shape, 0, axis), {product(part_of(x->shape, axis))}));
  return site.graph.reshape(function(rows, axis), x->shape);
}

Outputs hard_maximum(Site& site) {
  return along_rows(site, [&](const Buffer& x, int64_t axis) {
    Buffer best = site.graph.call("argmax", {x, axis});
    return site.graph.compute(
        x->shape, [&](const Exprs& at) { return cast(x->dtype, eq(load(best, removed(at, axis)), at[axis])); });
  });
}

Outputs drop_nothing(Site& site) {
  Buffer x = site.input(0);
  if (site.has_input(2)) {
    Expr drops = site.has_input(1) ? ne(site.scalar_input(1, DType::Float32), 0) : boolean(true);
    site.graph.require(eq(site.graph.in_register(site.scalar_input(2, DType::Bool) & drops), 0),
                       "training mode is not supported, since Weft draws no random numbers");
  }
  DType mask = site.opset < 10 ? x->dtype : DType::Bool;
  return Buffers{x, site.graph.compute(x->shape, [&](const Exprs&) { return integer(mask, 1); })};
}

}  // namespace

std::function<Expr(const Expr&)> activation_named(std::string name, std::span<const float>& alphas,
                                                  std::span<const float>& betas) {
  for (const auto* table : {&gate_curves(), &curves()}) {
    for (const auto& [known, curve] : *table) {
      if (!std::ranges::equal(known, name, {}, lower_case, lower_case)) continue;
      std::vector<double> numbers;
      for (const auto& [parameter, fallback] : curve.parameters) {
        std::span<const float>& given = numbers.empty() ? alphas : betas;
        numbers.push_back(given.empty() ? fallback : given[0]);
        given = given.subspan(given.empty() ? 0 : 1);
      }
      return [&found = curve, numbers](const Expr& x) { return on_curve(found, x, numbers); };
    }
  }
  fail("the activation {} is not supported", quote(name));
}

void add_activations(Translations& table) {
  for (const auto& [name, curve] : curves()) {
    table.add(name, 1,
              join_each(
                  curve.parameters, [](const auto& parameter) { return parameter.first; }, " "),
              [&found = curve](Site& site) { return follow_curve(site, found, site.input(0)); });
  }
  table.add("Gelu", 1, "approximate", [](Site& site) { return gaussian_unit(site, site.input(0)); });
  table.add("GeGLU", 2, "approximate",
            [](Site& site) { return gated(site, [&](const Buffer& x) { return gaussian_unit(site, x); }); });
  table.add("SwiGLU", 2, "alpha", [](Site& site) {
    return gated(site, [&](const Buffer& x) { return follow_curve(site, curves().at("Swish"), x); });
  });
  table.add("PRelu", 2, "", parametric_relu);
  for (const auto& entry : {std::pair("Softmax", "nn.softmax"), std::pair("LogSoftmax", "nn.log_softmax")}) {
    table.add(entry.first, 1, "axis", [=](Site& site) {
      return along_rows(site, [&](const Buffer& x, int64_t axis) { return site.graph.call(entry.second, {x, axis}); });
    });
  }
  table.add("Hardmax", 1, "axis", hard_maximum);
  table.add("Dropout", 3, "ratio seed", drop_nothing);
}

}  // namespace weft::onnx
