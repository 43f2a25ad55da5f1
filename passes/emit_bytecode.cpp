#include "passes/emit_bytecode.h"

#include <algorithm>

#include "ir/print_loops.h"
#include "passes/emit_region.h"

namespace weft::passes {

using namespace ir;
using bytecode::kAny;
using bytecode::Opcode;

namespace {

uint32_t word(DType dtype) { return static_cast<uint32_t>(dtype); }

class FunctionEmitter {
 public:
  FunctionEmitter(const Module& module, const GraphFunction& function, const Placed& placed, Assembly& assembly,
                  schema::FunctionT& table)
      : module_(module),
        function_(function),
        placed_(placed),
        assembly_(assembly),
        table_(table),
        code_(table),
        surroundings_{module.source, function.name} {}

  void run() {
    describe_signature();
    code_.tensors(function_.parameters);
    match(function_.parameters, function_.location, "input");
    emit_block(function_.body, true);
  }

 private:
  static schema::ParameterT& describe(const Buffer& buffer, std::vector<std::unique_ptr<schema::ParameterT>>& list) {
    schema::ParameterT& stored = *list.emplace_back(std::make_unique<schema::ParameterT>());
    stored.name = buffer->name;
    stored.dtype = buffer->dtype_known ? static_cast<int>(buffer->dtype) : -1;
    stored.any_rank = !buffer->rank_known;
    for (const Expr& extent : buffer->shape) stored.shape.push_back(size_text(extent));
    return stored;
  }

  void describe_results() {
    Exprs given;
    for (const Buffer& parameter : function_.parameters) append(given, parameter->shape);
    auto formula = [&](const Expr& size) {
      bool is_open = any_node(size, [&](const Expr& part) { return part.is(Op::Var) && !has(given, part); });
      return is_open ? "?" : size_text(size);
    };
    for (const Buffer& buffer : function_.body.results) {
      size_t position = table_.results.size();
      schema::ParameterT& result = describe(buffer, table_.results);
      result.name = position < function_.result_names.size() ? function_.result_names[position] : "";
      std::ranges::transform(buffer->shape, result.shape.begin(), formula);
    }
    if (function_.is_public) table_.working_bytes = formula(working_bytes(function_, placed_));
  }

  void describe_signature() {
    table_.name = function_.name;
    table_.is_public = function_.is_public;
    table_.cpu_code = assembly_.cpu_code;
    table_.input_count = function_.input_count.value_or(function_.parameters.size());
    describe_results();
    std::unordered_map<Buffer, int> readers = count_readers(function_.body);
    std::unordered_set<Buffer> read_in_branches;
    for (const Node& node : function_.body.nodes) {
      if (node.as<Branch>())
        std::ranges::copy(tensors_read(node), std::inserter(read_in_branches, read_in_branches.end()));
    }
    for (const Buffer& buffer : function_.parameters) {
      auto result = std::ranges::find(function_.destinations, std::ssize(table_.parameters));
      schema::ParameterT& parameter = describe(buffer, table_.parameters);
      if (readers[buffer] == 1 && !read_in_branches.contains(buffer)) surroundings_.lone_parameters.insert(buffer);
      parameter.result =
          result != function_.destinations.end() ? static_cast<int>(result - function_.destinations.begin()) : -1;
      parameter.read = parameter.result < 0 || readers[buffer] > 0;
    }
  }

  // Checks tensors that come from elsewhere against their types, and binds the sizes that they bring.
  void match(const std::vector<Buffer>& buffers, Location location, std::string_view role) {
    auto mismatch = [&](const Buffer& buffer, const Expr& extent) {
      std::string size = !extent || extent.is(Op::Const) ? "" : str(" with {} = {{1}}", size_text(extent));
      return assembly_.add_string(str("{}: {} {} of {}: expected {}{}, found {{0}}", module_.source.place(location),
                                      role, buffer->name, function_.name, type_text(buffer), size));
    };
    std::vector<std::pair<Buffer, uint32_t>> to_check;
    for (const Buffer& buffer : buffers) {
      uint32_t rank = buffer->rank_known ? buffer->shape.size() : kAny;
      code_.emit(
          Opcode::CheckType,
          {{code_.tensor(buffer)}, {buffer->dtype_known ? word(buffer->dtype) : kAny}, {rank}, {mismatch(buffer, {})}});
      for (uint32_t axis = 0; axis < buffer->shape.size(); ++axis) {
        const Expr& extent = buffer->shape[axis];
        if (extent.is(Op::Var) && !code_.is_bound(extent)) {
          code_.emit(Opcode::Extent, {{code_.bind(extent)}, {code_.tensor(buffer)}, {axis}});
        } else {
          to_check.emplace_back(buffer, axis);
        }
      }
    }
    for (const auto& [buffer, axis] : to_check) {
      const Expr& extent = buffer->shape[axis];
      code_.emit(Opcode::CheckExtent,
                 {{code_.tensor(buffer)}, {axis}, {code_.scalar(extent)}, {mismatch(buffer, extent)}});
    }
  }

  void emit_constant(const Buffer& buffer, const Constant& value) {
    code_.emit(Opcode::Constant, {{code_.tensor(buffer)}, {assembly_.add_constant(value)}});
  }

  void emit_branch(const Node& node, const Branch& branch, bool returns) {
    auto emit_arm = [&](const Block& block) {
      FunctionAssembler::Scope scope(code_);
      emit_block(block, returns);
      if (returns) return;
      for (size_t i = 0; i < node.outputs.size(); ++i)
        code_.emit(Opcode::Share, {{code_.tensor(node.outputs[i])}, {code_.tensor(block.results[i])}});
      for (const Node& inner : block.nodes) {
        for (const Buffer& output : inner.outputs) {
          if (has(block.results, output)) code_.emit(Opcode::Release, {{code_.tensor(output)}});
        }
      }
    };
    size_t to_else = code_.jump_ahead(branch.condition);
    emit_arm(branch.then_block);
    size_t to_end = returns ? 0 : code_.jump_ahead();
    code_.land(to_else);
    emit_arm(branch.else_block);
    if (returns) return;
    code_.land(to_end);
    match(node.outputs, node.location, "value");
  }

  void emit_host_call(const Node& node, const HostCall& call) {
    using bytecode::Passing;
    uint32_t name = assembly_.add_string(node.name);
    std::vector<Buffer> arguments = node.inputs;
    FunctionAssembler::Words passing;
    for (size_t i = 0; i < arguments.size(); ++i) {
      bool is_host_value = i < call.is_host_value.size() && call.is_host_value[i];
      passing.push_back(static_cast<uint32_t>(is_host_value ? Passing::OnHost : Passing::Reads));
    }
    for (const Buffer& output : call.fills_outputs ? node.outputs : std::vector<Buffer>()) {
      code_.emit(Opcode::AllocateFor,
                 {{code_.tensor(output)}, {name}, {word(output->dtype)}, code_.scalars(output->shape)});
      arguments.push_back(output);
      passing.push_back(static_cast<uint32_t>(Passing::Fills));
    }
    code_.emit(Opcode::CallHost, {{name},
                                  {assembly_.add_string(module_.source.place(node.location))},
                                  passing,
                                  code_.tensors(arguments),
                                  code_.tensors(call.fills_outputs ? std::vector<Buffer>() : node.outputs)});
    if (!call.fills_outputs) match(node.outputs, node.location, "value");
  }

  // Returns whether the node also returned from the function, as `is_tail` allows.
  bool emit_node(const Node& node, bool is_tail) {
    if (const auto* constant = node.as<Constant>()) {
      emit_constant(node.outputs[0], *constant);
    } else if (node.as<View>()) {
      const Buffer& view = node.outputs[0];
      code_.emit(
          Opcode::View,
          {{code_.tensor(view)}, {code_.tensor(node.inputs[0])}, {word(view->dtype)}, code_.scalars(view->shape)});
    } else if (node.as<Match>()) {
      code_.emit(Opcode::Share, {{code_.tensor(node.outputs[0])}, {code_.tensor(node.inputs[0])}});
      match(node.outputs, node.location, "value");
    } else if (const auto* require = node.as<Require>()) {
      code_.emit(Opcode::Require, {{code_.scalar(require->condition)},
                                   {assembly_.add_string(require->message)},
                                   {code_.scalar(require->first)},
                                   {code_.scalar(require->second)}});
    } else if (const auto* read = node.as<Read>()) {
      code_.emit(Opcode::Read,
                 {{code_.bind(read->var)}, {code_.tensor(node.inputs[0])}, {static_cast<uint32_t>(read->position)}});
    } else if (const auto* pack = node.as<Pack>()) {
      const Buffer& packed = node.outputs[0];
      code_.emit(Opcode::Pack, {{code_.tensor(packed)},
                                {word(packed->dtype)},
                                {packed->shape.empty() ? 0U : 1U},
                                code_.scalars(pack->values)});
    } else if (const auto* branch = node.as<Branch>()) {
      emit_branch(node, *branch, is_tail);
      return is_tail;
    } else if (const auto* host = node.as<HostCall>()) {
      emit_host_call(node, *host);
    } else {
      uint32_t callee =
          std::ranges::find(module_.functions, node.name, &GraphFunction::name) - module_.functions.begin();
      callee += assembly_.cpu_code * module_.functions.size();
      if (is_tail) {
        code_.emit(Opcode::TailCall, {{callee}, code_.tensors(node.inputs)});
        return true;
      }
      code_.emit(Opcode::Call, {{callee}, code_.tensors(node.inputs), code_.tensors(node.outputs)});
      match(node.outputs, node.location, "value");
    }
    return false;
  }

  std::vector<Buffer> registers_read(const Node& node) const {
    std::vector<Buffer> tensors = tensors_read(node);
    const BufferMap& viewed = placed_.viewed.at(&function_);
    for (size_t i = 0; i < tensors.size(); ++i) {
      if (auto found = viewed.find(tensors[i]); found != viewed.end()) tensors.push_back(found->second);
    }
    return tensors;
  }

  void emit_block(const Block& block, bool returns) {
    for (uint32_t i = 0; returns && i < block.results.size(); ++i) surroundings_.results.emplace(block.results[i], i);
    std::unordered_map<Buffer, int> readers;
    for (const Buffer& result : block.results) ++readers[result];
    for (const Node& node : block.nodes) {
      for (const Buffer& input : registers_read(node)) ++readers[input];
    }
    std::unordered_set<Buffer> held;
    for (size_t next = 0; next < block.nodes.size();) {
      std::vector<const Node*> done = {&block.nodes[next]};
      if (auto region = placed_.regions.find(done[0]); region != placed_.regions.end()) {
        // After a block that does not return, the one around it may read anything.
        surroundings_.is_read_once_more = [&](const Buffer& tensor) { return returns && readers[tensor] == 1; };
        emit_region(region->second, surroundings_, assembly_, table_, code_);
        done = region->second.nodes;
        held.insert(region->second.outputs.begin(), region->second.outputs.end());
      } else {
        if (emit_node(*done[0], returns && is_last_word(block, *done[0]))) return;
        held.insert(done[0]->outputs.begin(), done[0]->outputs.end());
      }
      next += done.size();
      // Returning releases everything at once.
      if (returns && next == block.nodes.size()) break;
      for (const Node* node : done) {
        for (const Buffer& input : registers_read(*node)) {
          if (--readers[input] == 0 && held.contains(input)) code_.emit(Opcode::Release, {{code_.tensor(input)}});
        }
      }
    }
    if (returns) code_.emit(Opcode::Return, {code_.tensors(block.results)});
  }

  const Module& module_;
  const GraphFunction& function_;
  const Placed& placed_;
  Assembly& assembly_;
  schema::FunctionT& table_;
  FunctionAssembler code_;
  RegionSurroundings surroundings_;
};

}  // namespace

void emit_bytecode(const Module& module, const Placed& placed, Assembly& assembly) {
  if (!assembly.tables.functions.empty()) ++assembly.cpu_code;
  for (const GraphFunction& function : module.functions) {
    auto table = std::make_unique<schema::FunctionT>();
    FunctionEmitter(module, function, placed, assembly, *table).run();
    assembly.tables.functions.push_back(std::move(table));
  }
}

}  // namespace weft::passes
