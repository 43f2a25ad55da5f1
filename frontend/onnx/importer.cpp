#include "frontend/onnx/importer.h"

#include <algorithm>
#include <cstring>

#include "frontend/onnx/expansion.h"
#include "frontend/onnx/model_types.h"
#include "frontend/onnx/site.h"
#include "frontend/onnx/vocabulary.h"

namespace weft::onnx {

using namespace ir;

namespace {

// The values of a graph or of a function's body.
struct Frame {
  const GraphProto& graph;
  /// Null for a function, which sees nothing around it.
  Frame* outer;
  const Opsets& opsets;
  /// Those of the call of the function that this is in, and what goes before the names of its nodes.
  const Attributes& attributes;
  std::string prefix;
  int depth = 0;
  std::unordered_map<std::string_view, Value> values;
  std::unordered_map<std::string_view, const TensorProto*> initializers;
};

const ValueInfo* stated_type(const GraphProto& graph, std::string_view name) {
  for (const std::vector<ValueInfo>* infos : {&graph.value_info, &graph.outputs}) {
    auto found = std::ranges::find(*infos, name, &ValueInfo::name);
    if (found != infos->end() && found->kind == "tensor") return &*found;
  }
  return nullptr;
}

template <class T>
Tensor tensor_holding(DType dtype, const T& items, bool is_scalar) {
  Tensor tensor = is_scalar ? Tensor::empty(dtype, {}) : Tensor::empty(dtype, {std::ssize(items)});
  if (!items.empty()) std::memcpy(tensor.data(), items.data(), tensor.size_bytes());
  return tensor;
}

class Importer {
 public:
  Importer(const ModelFile& file, const ReadOptions& options, Module& module)
      : file_(file), options_(options), module_(module), types_(options) {}

  void run() {
    const ModelProto& model = file_.model();
    check_expansion(model);
    check_vocabulary(model, options_.external_operators);
    Attributes none;
    Frame frame = make_frame({model.graph, nullptr, model.opsets, none});
    GraphFunction entry{"main"};
    for (const ValueInfo& input : model.graph.inputs) {
      // Older files list their weights among their inputs.
      if (frame.initializers.contains(input.name)) continue;
      try {
        assign(frame, input.name, entry.parameters.emplace_back(types_.input(input)));
      } catch (const Error& error) {
        fail("input {}: {}", quote(input.name), error.what());
      }
    }
    for (const std::string& name : types_.unused_defines()) warn(str("--define {} names nothing in the model", name));
    Builder builder(module_, entry);
    graph_ = &builder;
    Buffers results;
    for (const Value& value : read_nodes(frame)) {
      std::string name(model.graph.outputs[results.size()].name);
      if (!value.tensor || value.is_narrow)
        fail("output {}: expected a tensor, of 8 bits or more for each element", quote(name));
      results.push_back(value.tensor);
      entry.result_names.push_back(std::move(name));
    }
    builder.finish(results);
    module_.functions.insert(module_.functions.begin(), std::move(entry));
  }

 private:
  void warn(const std::string& message, Location location = {}) const {
    if (options_.warn) options_.warn(module_.source.diagnostic(location, "warning: " + message));
  }

  static Frame make_frame(Frame frame) {
    if (frame.depth > kDeepestNesting) fail("functions and graphs may be nested at most {} deep", kDeepestNesting);
    for (const TensorProto& initializer : frame.graph.initializers) frame.initializers[initializer.name] = &initializer;
    return frame;
  }

  static void assign(Frame& frame, std::string_view name, Value value) {
    if (!frame.values.emplace(name, std::move(value)).second) fail("the value {} is defined twice", quote(name));
  }

  Value find(Frame& innermost, std::string_view name) {
    for (Frame* frame = &innermost; frame != nullptr; frame = frame->outer) {
      if (auto found = frame->values.find(name); found != frame->values.end()) return found->second;
      auto found = frame->initializers.find(name);
      if (found == frame->initializers.end()) continue;
      // A loop's body may be read several times.
      Value& weight = weights_[found->second];
      if (!weight) weight = graph_->add_constant(file_.tensor(*found->second), std::string(name));
      weight.is_narrow = is_narrow_integer(found->second->element_type);
      return weight;
    }
    fail("{} is not an input, an initializer or the output of an earlier node", quote(name));
  }

  Values read_nodes(Frame& frame) {
    Builder::Origin outer = graph_->origin;
    for (const NodeProto& node : frame.graph.nodes) {
      // A graph that is passed to a function may be read more often than `check_expansion` could tell.
      check_node_count(module_.source.nodes.size() + 1);
      module_.source.nodes.push_back({frame.prefix + std::string(node_name(node)), operator_name(node)});
      Location location{static_cast<int>(module_.source.nodes.size())};
      graph_->origin = {location, std::string(node.op_type), std::string(node.outputs.empty() ? "" : node.outputs[0])};
      located_at(location, [&] { read_node(frame, node); });
    }
    if (frame.depth > 0) graph_->origin = outer;
    Values outputs;
    for (const ValueInfo& output : frame.graph.outputs) outputs.push_back(find(frame, output.name));
    return outputs;
  }

  Values read_subgraph(Frame& outer, const GraphProto& graph, const Values& arguments) {
    Frame frame = make_frame({graph, &outer, outer.opsets, outer.attributes, outer.prefix, outer.depth + 1});
    if (arguments.size() > graph.inputs.size())
      fail("expected its graph to take {}, found {}", counted(arguments.size(), "input"), graph.inputs.size());
    for (size_t i = 0; i < arguments.size(); ++i) assign(frame, graph.inputs[i].name, arguments[i]);
    return read_nodes(frame);
  }

  Values call_function(const Frame& caller, const FunctionProto& function, Site& site) {
    for (const Attribute& fallback : function.defaults) site.attributes.emplace(fallback.name, &fallback);
    Opsets opsets = function.opsets;
    opsets.insert(caller.opsets.begin(), caller.opsets.end());
    Frame frame = make_frame({function.body, nullptr, opsets, site.attributes,
                              str("{}{}/", caller.prefix, node_name(site.node)), caller.depth + 1});
    check_input_count(site, function.body.inputs.size());
    site.inputs.resize(function.body.inputs.size());
    for (size_t i = 0; i < site.inputs.size(); ++i) assign(frame, function.body.inputs[i].name, site.inputs[i]);
    return read_nodes(frame);
  }

  // Without a stated type, it is taken to be like the first input. The run checks either.
  Buffer external_output(const Frame& frame, const Site& site, std::string_view name) {
    const ValueInfo* stated = stated_type(frame.graph, name);
    if (stated == nullptr || !stated->shape) {
      warn(str("the model states no shape for {}, so it is taken to have the rank of the first input", quote(name)),
           graph_->origin.location);
    }
    Exprs shape =
        stated != nullptr && stated->shape ? types_.stated_shape(*stated->shape) : Exprs(site.input(0)->shape.size());
    for (Expr& extent : shape) {
      if (!extent) extent = graph_->new_size("extent");
    }
    DType dtype = stated != nullptr ? dtype_of(stated->element_type) : site.input(0)->dtype;
    Buffer output = make_buffer(std::string(name), dtype, std::move(shape));
    check_limits(output);
    return output;
  }

  Tensor attribute_tensor(const Attribute& attribute) const {
    if (attribute.tensors.size() == 1) return file_.tensor(attribute.tensors[0]);
    if (attribute.texts.size() == 1) return tensor_holding(DType::UInt8, attribute.texts[0], false);
    if (!attribute.tensors.empty() || !attribute.texts.empty() || !attribute.graphs.empty())
      fail("the attribute {} cannot be passed to a registered function", attribute.name);
    if (!attribute.reals.empty()) return tensor_holding(DType::Float32, attribute.reals, attribute.reals.size() == 1);
    return tensor_holding(DType::Int64, attribute.integers, attribute.integers.size() == 1);
  }

  Buffers call_registered(const Frame& frame, const Site& site) {
    Node call{HostCall{}, operator_name(site.node)};
    for (size_t i = 0; i < site.inputs.size(); ++i)
      call.inputs.push_back(site.has_input(i) ? site.input(i) : graph_->tensor_of(DType::Float32, {0}, {}));
    std::vector<bool>& is_host_value = call.as<HostCall>()->is_host_value;
    is_host_value.resize(call.inputs.size(), false);
    for (const auto& [name, attribute] : site.attributes)
      call.inputs.push_back(graph_->add_constant(attribute_tensor(*attribute), std::string(name)));
    is_host_value.resize(call.inputs.size(), true);
    for (std::string_view name : site.node.outputs) call.outputs.push_back(external_output(frame, site, name));
    Buffers outputs = call.outputs;
    graph_->add(std::move(call));
    return outputs;
  }

  static void check_input_count(const Site& site, size_t most) {
    if (site.inputs.size() > most) fail("expected at most {}, found {}", counted(most, "input"), site.inputs.size());
  }

  static Values translate(Site& site) {
    const Translation& translation = translations().at(operator_name(site.node));
    if (site.node.domain.empty() && site.opset < 1) fail("the model does not say which opset it uses");
    if (site.node.domain.empty() && site.opset > kNewestOpset)
      fail("opset {} is newer than {}, the newest that Weft knows; export to an older one", site.opset, kNewestOpset);
    check_input_count(site, translation.most_inputs);
    for (const auto& [name, attribute] : site.attributes) {
      if (!has(translation.attributes, std::string(name)))
        fail("the attribute {} is not supported{}", name,
             site.opset < 7 ? "; convert the model to opset 7 or later" : "");
    }
    bool widens = site.node.op_type == "DequantizeLinear" || site.node.op_type == "Cast";
    if (!widens && std::ranges::any_of(site.inputs, &Value::is_narrow))
      fail("integers of 2 and 4 bits are supported only as the weights of DequantizeLinear and Cast");
    return translation.translate(site);
  }

  // What follows can count on a known rank, and on extents that are formulas over sizes.
  Buffer settled(const Frame& frame, std::string_view name, const Buffer& tensor) {
    if (!tensor->rank_known) {
      const ValueInfo* stated = stated_type(frame.graph, name);
      return stated != nullptr && stated->shape ? graph_->match(tensor, Exprs(stated->shape->size())) : tensor;
    }
    Exprs shape = tensor->shape;
    std::ranges::replace_if(shape, [](const Expr& extent) { return !extent->is_index; }, Expr());
    return has(shape, Expr()) ? graph_->match(tensor, shape) : tensor;
  }

  void read_node(Frame& frame, const NodeProto& node) {
    auto opset = frame.opsets.find(node.domain);
    Site site{*graph_, file_, node, opset != frame.opsets.end() ? opset->second : 0};
    for (std::string_view name : node.inputs) site.inputs.push_back(name.empty() ? Value() : find(frame, name));
    for (const Attribute& attribute : node.attributes) {
      if (attribute.reference.empty()) site.attributes[attribute.name] = &attribute;
      if (!attribute.reference.empty() && frame.attributes.contains(attribute.reference))
        site.attributes[attribute.name] = frame.attributes.at(attribute.reference);
    }
    site.read_graph = [&](const GraphProto& graph, const Values& given) { return read_subgraph(frame, graph, given); };

    const FunctionProto* function = function_for(file_.model(), node);
    Values outputs = function != nullptr                            ? call_function(frame, *function, site)
                     : translations().contains(operator_name(node)) ? translate(site)
                                                                    : Outputs(call_registered(frame, site));
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (!site.wants_output(i)) continue;
      if (i >= outputs.size()) fail("expected at most {}, found {}", counted(outputs.size(), "output"), i + 1);
      Buffer& tensor = outputs[i].tensor;
      if (tensor) tensor = settled(frame, node.outputs[i], tensor);
      assign(frame, node.outputs[i], outputs[i]);
      if (std::string name(node.outputs[i]); tensor && has(options_.watched, name))
        graph_->add({HostCall{}, watch_function(name), {}, {tensor}});
    }
  }

  const ModelFile& file_;
  const ReadOptions& options_;
  Module& module_;
  ModelTypes types_;
  Builder* graph_ = nullptr;
  std::unordered_map<const TensorProto*, Value> weights_;
};

}  // namespace

Module import_model(const ModelFile& file, const ReadOptions& options) {
  Module module{{file.path()}};
  try {
    located_at({}, [&] { Importer(file, options, module).run(); });
  } catch (const LocatedError& error) {
    throw Error(module.source.diagnostic(error.location, error.what()));
  }
  return module;
}

}  // namespace weft::onnx
