#include "compiler/cuda_launcher.h"

#include <algorithm>

#include "compiler/c_text.h"
#include "ir/print_loops.h"
#include "ir/simplify.h"
#include "passes/place.h"

namespace weft::compiler {

using namespace ir;

namespace {

// Each costs a launch.
constexpr int64_t kMostElementsFromHost = 64;
// nvcc takes about a second for each megabyte of them.
constexpr int64_t kMostConstantBytes = 16 << 20;

using passes::size_bytes;

[[noreturn]] void refuse(Location location, const std::string& reason) {
  fail_at(location, "a CUDA launcher cannot express this: {}. --emit cuda:kernels prints the kernels alone", reason);
}

// Tensors that are not live at the same time take turns in the slots of the workspace.
class Slots {
 public:
  size_t take(const Expr& bytes, size_t now, size_t until) {
    auto fit = [&](const Slot& slot) {
      if (slot.busy_until >= now) return 0;
      return provably_equal(slot.bytes, bytes) ? 3 : Facts().proves(bytes <= slot.bytes) ? 2 : 1;
    };
    auto best = std::ranges::max_element(slots_, {}, fit);
    if (best == slots_.end() || fit(*best) == 0) best = slots_.insert(slots_.end(), {bytes});
    best->bytes = simplify(maximum(best->bytes, bytes));
    best->busy_until = until;
    return best - slots_.begin();
  }

  Exprs sizes() const {
    Exprs sizes;
    for (const Slot& slot : slots_) sizes.push_back(slot.bytes);
    return sizes;
  }

 private:
  struct Slot {
    Expr bytes;
    size_t busy_until = 0;
  };

  std::vector<Slot> slots_;
};

// The memory that a tensor shares with its views and updates.
struct Storage {
  /// The node that first has it, or null for a parameter.
  const Node* maker = nullptr;
  size_t last_use = 0;
  bool is_read_by_host = false;
  /// Empty until it is on the GPU.
  std::string address;
  /// For a parameter that the host reads.
  std::string host_name;
};

class LauncherWriter {
 public:
  LauncherWriter(const Source& source, const GraphFunction& function, const passes::Placed& placed,
                 passes::Assembly& assembly)
      : source_(source), function_(function), nodes_(function.body.nodes), assembly_(assembly) {
    for (const Node& node : nodes_) {
      auto region = placed.regions.find(&node);
      if (region == placed.regions.end()) continue;
      for (const passes::Job& job : region->second.jobs) schedules_[job.node] = job.schedules[DeviceKind::Cuda].get();
    }
  }

  CudaLauncher run() {
    trace_storage();
    declare_inputs();
    std::vector<std::string> size_parameters = declare_sizes();
    for (const Node& node : nodes_) bind_sizes(node);
    declare_results();
    append(launcher_.parameters, size_parameters);
    append(launcher_.parameters, {"void* workspace", "cudaStream_t stream"});
    append(launcher_.size_parameters, size_parameters);
    for (; now_ < nodes_.size(); ++now_) {
      if (is_kernel(nodes_[now_])) write_kernel(nodes_[now_]);
    }
    write_result_copies();

    std::string slots;
    launcher_.size_body = "  size_t bytes = 0;\n";
    size_t slot = 0;
    for (const Expr& bytes : slots_.sizes()) {
      slots += str("  void* slot{} = take(workspace, {});\n", slot++, text(bytes));
      launcher_.size_body += str("  bytes += padded({});\n", text(bytes));
    }
    launcher_.size_body = slot == 0 ? "  return 0;\n" : launcher_.size_body + "  return bytes;\n";
    launcher_.body = "  begin();\n" + checks_ + slots + work_ + "  return outcome();\n";
    return std::move(launcher_);
  }

 private:
  std::string text(const Expr& expr) const { return c_scalar(expr, variables_); }
  // The underscore keeps users' names apart from keywords and from the launcher's own.
  std::string fresh_name(std::string_view hint) { return names_.fresh(hint) + "_"; }
  const Buffer& root(const Buffer& buffer) const { return roots_.at(buffer); }
  Storage& storage(const Buffer& buffer) { return storage_[root(buffer)]; }

  void trace_storage() {
    for (const Buffer& parameter : function_.parameters) {
      if (!parameter->dtype_known || !parameter->rank_known)
        refuse(function_.location, str("the dtype or rank of {} is not declared", parameter->name));
      roots_[parameter] = parameter;
    }
    for (size_t index = 0; index < nodes_.size(); ++index) {
      const Node& node = nodes_[index];
      if (node.as<Branch>()) refuse(node.location, "it branches");
      if (node.as<Call>()) refuse(node.location, "it calls a recursive function");
      if (node.as<HostCall>()) refuse(node.location, str("it calls the host function {}", quote(node.name)));
      for (const Buffer& input : tensors_read(node)) storage(input).last_use = index;
      if (node.as<Read>()) storage(node.inputs[0]).is_read_by_host = true;
      for (size_t i = 0; i < node.outputs.size(); ++i) {
        // A view or a match has its input's memory, and a nest writes over its inputs.
        bool shares = i < node.inputs.size() && node.inputs[i];
        roots_[node.outputs[i]] = shares ? Buffer(root(node.inputs[i])) : node.outputs[i];
        if (!shares) storage(node.outputs[i]) = {&node, index};
      }
    }
    for (const Buffer& result : function_.body.results) storage(result).last_use = nodes_.size();
  }

  void describe(const std::string& name, const Buffer& buffer, std::string_view role) {
    launcher_.description +=
        c_comment(str("  {}: {}[{}], {}", name, dtype_name(buffer->dtype),
                      join_each(buffer->shape, [&](const Expr& extent) { return text(extent); }), role));
  }

  bool is_destination(const Buffer& parameter) const {
    return std::ranges::any_of(function_.destinations, [&](int i) { return function_.parameters[i] == parameter; });
  }

  void declare_inputs() {
    for (const Buffer& parameter : function_.parameters) {
      Storage& place = storage(parameter);
      std::string name = fresh_name(parameter->name);
      bool by_value = place.is_read_by_host && parameter->shape.empty();
      std::string declaration =
          by_value ? str("{} {}", c_type(parameter->dtype), name)
                   : str("{}{}* {}", is_destination(parameter) ? "" : "const ", c_type(parameter->dtype), name);
      if (place.is_read_by_host && (is_half(parameter->dtype) || is_destination(parameter)))
        refuse(function_.location, str("the host would have to read {}", parameter->name));
      (place.is_read_by_host ? place.host_name : place.address) = name;
      launcher_.parameters.push_back(declaration);
      if (place.is_read_by_host) launcher_.size_parameters.push_back(declaration);
    }
  }

  std::vector<std::string> declare_sizes() {
    std::vector<std::string> declarations;
    for (const Buffer& parameter : function_.parameters) {
      for (const Expr& extent : parameter->shape) {
        if (!extent.is(Op::Var) || variables_.contains(extent)) continue;
        const std::string& name = variables_[extent] = fresh_name(extent->text);
        declarations.push_back("int64_t " + name);
        add_check(name + " < 0", str("{} must not be negative, found {{0}}", extent->text), extent);
      }
    }
    for (const Buffer& parameter : function_.parameters) {
      const Storage& place = storage(parameter);
      describe(place.host_name + place.address, parameter,
               place.is_read_by_host       ? "read on the host"
               : is_destination(parameter) ? "written"
                                           : "read");
    }
    return declarations;
  }

  // A kernel writes straight into the caller's buffer wherever it can.
  void declare_results() {
    std::unordered_map<Buffer, int> readers = count_readers(function_.body);
    for (size_t i = 0; i < function_.body.results.size(); ++i) {
      const Buffer& result = function_.body.results[i];
      bool holds_input = false;
      if (function_.destinations.empty()) {
        result_addresses_.push_back(str("result{}", i));
        launcher_.parameters.push_back(str("{}* result{}", c_type(result->dtype), i));
        describe(result_addresses_[i], result, "written");
      } else {
        const Buffer& parameter = function_.parameters[function_.destinations[i]];
        result_addresses_.push_back(storage(parameter).address);
        holds_input = readers[parameter] > 0;
      }
      Storage& place = storage(result);
      if (place.maker != nullptr && is_kernel(*place.maker) && place.address.empty() && !holds_input)
        place.address = result_addresses_[i];
    }
  }

  void add_check(const std::string& fails, const std::string& message, const Expr& first, const Expr& second = 0) {
    std::string check =
        str("  if ({})\n{};\n", fails, c_call("    return fail", {c_string(message), text(first), text(second)}));
    if (checks_.find(check) == std::string::npos) checks_ += check;
  }

  void require(const Expr& condition, const std::string& message, const Expr& first, const Expr& second = 0) {
    if (Expr simple = simplify(condition); !simple.is(1)) add_check(text(~simple), message, first, second);
  }

  // An element of a tensor whose values the host has without asking the GPU.
  std::string host_element(const Buffer& tensor, int64_t position, Location location) {
    const Storage& place = storage(tensor);
    if (tensor->dtype == root(tensor)->dtype) {
      if (place.maker == nullptr)
        return root(tensor)->shape.empty() ? place.host_name : str("{}[{}]", place.host_name, position);
      if (const auto* pack = place.maker->as<Pack>()) return text(pack->values.at(position));
      if (const auto* stored = place.maker->as<Constant>()) {
        return text(constant(is_float(tensor->dtype) ? DType::Float64 : DType::Int64,
                             read_element(tensor->dtype, stored->given.data(), position)));
      }
    }
    refuse(location, "the host would have to wait for a value that a kernel computes");
  }

  void bind_match(const Node& node) {
    const Buffer& found = node.inputs[0];
    const Buffer& wanted = node.outputs[0];
    if (!wanted->dtype_known || !wanted->rank_known || found->dtype != wanted->dtype ||
        found->shape.size() != wanted->shape.size())
      refuse(node.location, str("it matches {} against {}", type_text(found), type_text(wanted)));
    for (size_t axis = 0; axis < wanted->shape.size(); ++axis) {
      const Expr& extent = found->shape[axis];
      if (wanted->shape[axis].is(Op::Var))
        variables_.try_emplace(wanted->shape[axis],
                               extent.is(Op::Var) ? text(extent) : str("int64_t({})", text(extent)));
    }
    for (size_t axis = 0; axis < wanted->shape.size(); ++axis) {
      if (text(wanted->shape[axis]) == text(found->shape[axis])) continue;
      require(eq(wanted->shape[axis], found->shape[axis]),
              str("{}: axis {} of {}: expected {{0}}, found {{1}}", source_.place(node.location), axis, wanted->name),
              wanted->shape[axis], found->shape[axis]);
    }
  }

  // Every size follows from the parameters, so all are checked before anything is launched.
  void bind_sizes(const Node& node) {
    std::string place = source_.place(node.location);
    if (node.as<Match>()) return bind_match(node);
    if (const auto* needed = node.as<Require>())
      require(needed->condition, needed->message, needed->first, needed->second);
    if (const auto* read = node.as<Read>()) {
      const Buffer& tensor = node.inputs[0];
      require(read->position < element_count(tensor), str("{}: cannot read element {{0}} of {{1}}", place),
              read->position, element_count(tensor));
      std::string element = host_element(tensor, read->position, node.location);
      bool is_plain = tensor->dtype == read->var->dtype && storage(tensor).maker == nullptr;
      variables_[read->var] = is_plain ? element : str("{}({})", c_type(read->var->dtype), element);
    }
    for (const Buffer& output : node.outputs) {
      for (const Expr& extent : output->shape)
        require(0 <= extent, str("{}: an extent of {} is negative: {{0}}", place, output->name), extent);
    }
    if (node.as<View>()) {
      Exprs bytes = {size_bytes(node.inputs[0]), size_bytes(node.outputs[0])};
      require(eq(bytes[0], bytes[1]), str("{}: cannot view {{0}} bytes as {{1}}", place), bytes[0], bytes[1]);
    }
  }

  std::string take_slot(const Buffer& buffer, size_t until) {
    return str("slot{}", slots_.take(size_bytes(buffer), now_, until));
  }

  std::string add_constant(const Node& node) {
    const Constant& value = *node.as<Constant>();
    int64_t total_bytes = value.size_bytes();
    for (const Constant& other : assembly_.constants) total_bytes += other.size_bytes();
    if (total_bytes > kMostConstantBytes)
      refuse(node.location, str("its constants pass {} MiB, so they should be parameters", kMostConstantBytes >> 20));
    std::string name = fresh_name(node.outputs[0]->name);
    work_ += str("  const void* {} = address_of(constant{});\n", name, assembly_.constants.size());
    assembly_.constants.push_back(value);
    return name;
  }

  // Values go as kernel arguments, which a stream that is being captured keeps, unlike the source of a copy.
  std::string upload(const Buffer& tensor) {
    const Storage& place = storage(tensor);
    Location location = place.maker != nullptr ? place.maker->location : function_.location;
    int64_t count = simplify(element_count(tensor)).as_int().value_or(INT64_MAX);
    if (count > kMostElementsFromHost || is_half(tensor->dtype))
      refuse(location, str("both the host and a kernel read {}", tensor->name));
    std::string slot = take_slot(tensor, place.last_use);
    for (int64_t i = 0; i < count; ++i) {
      work_ += str("  launch(set_element<{}>, 1, 1, 0, stream, {}, {}, {});\n", c_type(tensor->dtype), slot, i,
                   host_element(tensor, i, location));
    }
    return slot;
  }

  // Writes the code that puts the tensor on the GPU, or finds it room there, if that is still to do.
  const std::string& address(const Buffer& buffer) {
    Storage& place = storage(buffer);
    if (!place.address.empty()) return place.address;
    if (place.maker == nullptr || place.maker->as<Pack>()) return place.address = upload(root(buffer));
    if (place.maker->as<Constant>()) return place.address = add_constant(*place.maker);
    return place.address = take_slot(root(buffer), place.last_use);
  }

  void write_kernel(const Node& node) {
    const passes::Schedule& schedule = *schedules_.at(&node);
    work_ += "\n  " + c_comment(str("{} at {}: {}", node.name, source_.place(node.location), schedule.rule));
    for (const Buffer& buffer : schedule.workspace) {
      roots_[buffer] = buffer;
      storage(buffer) = {&node, now_};
    }
    // Ahead of any loop over steps.
    for (const std::vector<Buffer>& buffers : {tensors_read(node), node.outputs, schedule.workspace}) {
      for (const Buffer& buffer : buffers) address(buffer);
    }
    write_steps(node, schedule.steps, "  ");
  }

  void write_steps(const Node& node, const std::vector<passes::Step>& steps, const std::string& indent) {
    Expr untaken = boolean(true);
    for (const passes::Step& step : steps) {
      if (!step.repeat) {
        write_launch(node, step.body, indent);
        untaken = boolean(true);
        continue;
      }
      std::string head = head_of(*step.repeat, untaken);
      if (head.starts_with("else")) work_.back() = ' ';
      work_ += (head.starts_with("else") ? "" : indent) + head + " {\n";
      write_steps(node, step.steps, indent + "  ");
      work_ += indent + "}\n";
    }
  }

  // A loop of one turn or none is a branch. `untaken` holds if none of the branches just before it was taken.
  std::string head_of(const Axis& repeat, Expr& untaken) {
    const Expr& turns = repeat.extent;
    if (!turns.is(Op::Select) || !turns[1].is(1) || !turns[2].is(0)) {
      untaken = boolean(true);
      std::string turn = variables_[repeat.var] = fresh_name(repeat.var->text);
      return str("for (int64_t {0} = 0; {1}; ++{0})", turn, text(repeat.var < turns));
    }
    variables_[repeat.var] = "0";
    if (turns[0] == untaken) {
      untaken = boolean(true);
      return "else";
    }
    bool follows = turns[0].is(Op::And) && turns[0][0] == untaken;
    Expr condition = follows ? turns[0][1] : turns[0];
    untaken = follows ? untaken & ~condition : ~condition;
    return str("{}if ({})", follows ? "else " : "", text(condition));
  }

  void write_launch(const Node& node, const Body& body, const std::string& indent) {
    FreeNames names = free_names(body);
    uint32_t index = assembly_.add_launch({node.name, names.buffers, names.vars, body}, DeviceKind::Cuda);
    const schema::LaunchT& launch = *assembly_.tables.launches[index];
    const schema::KernelT& kernel = *assembly_.tables.kernels[launch.kernel];
    std::vector<std::string> items = {kernel.symbol, text(body[0].as<For>()->axis.extent),
                                      std::to_string(kernel.threads), std::to_string(kernel.shared_bytes), "stream"};
    for (const Buffer& buffer : names.buffers) items.push_back(address(buffer));
    for (const Expr& var : names.vars) items.push_back(text(var));
    if (kernel.check_count > 0) append(items, {"address_of(failure_record)", std::to_string(launch.first_check)});
    work_ += c_call(indent + "launch", items) + ";\n";
  }

  void write_copy(const std::string& to, const std::string& from, const Buffer& tensor) {
    if (to != from) work_ += str("  copy({}, {}, {}, stream);\n", to, from, text(size_bytes(tensor)));
  }

  void write_result_copies() {
    const std::vector<Buffer>& results = function_.body.results;
    std::vector<std::string> sources;
    for (size_t i = 0; i < results.size(); ++i) {
      sources.push_back(address(results[i]));
      // An input that is another result's buffer is saved before that is written.
      if (sources[i] == result_addresses_[i] || !is_destination(root(results[i]))) continue;
      std::string slot = take_slot(results[i], now_);
      write_copy(slot, std::exchange(sources[i], slot), results[i]);
    }
    for (size_t i = 0; i < results.size(); ++i) write_copy(result_addresses_[i], sources[i], results[i]);
  }

  const Source& source_;
  const GraphFunction& function_;
  const std::vector<Node>& nodes_;
  passes::Assembly& assembly_;
  std::unordered_map<const Node*, const passes::Schedule*> schedules_;
  BufferMap roots_;
  std::unordered_map<Buffer, Storage> storage_;
  Names names_;
  ExprMap<std::string> variables_;
  std::vector<std::string> result_addresses_;
  Slots slots_;
  /// The index of the node that is being written.
  size_t now_ = 0;
  std::string checks_;
  std::string work_;
  CudaLauncher launcher_;
};

}  // namespace

CudaLauncher write_cuda_launcher(const Source& source, const GraphFunction& function, const passes::Placed& placed,
                                 passes::Assembly& assembly) {
  return LauncherWriter(source, function, placed, assembly).run();
}

}  // namespace weft::compiler
