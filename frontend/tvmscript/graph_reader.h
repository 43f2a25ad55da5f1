// Reads `R.function`s into graphs. A call of another function is read in place, so that it fuses with its caller;
// only recursion makes a Call node.
#pragma once

#include "frontend/tvmscript/kernel_call.h"

namespace weft::tvmscript {

/// What the graph readers of one module share.
struct ModuleState {
  std::map<const Statement*, Kernel> kernels;
  /// A deque, since reading one function may add another.
  std::deque<ir::Function> functions;

  /// A function that is reached by recursion.
  struct Recursive {
    std::string name;
    /// The tensors of enclosing functions that it uses, which become its last parameters.
    std::vector<ir::Buffer> captured;
  };
  std::map<const Statement*, Recursive> recursive;

  const Kernel& kernel(Context& context, const Statement& definition);
};

/// Whether a graph function may use this R.* name, operators aside.
bool is_graph_builtin(std::string_view name);

class GraphReader final : public Evaluator {
 public:
  GraphReader(Context& context, ModuleState& state, const Closure& function, bool is_entry)
      : Evaluator(context, function.scope, is_entry), state_(state), definition_(*function.definition) {}

  ir::Function run();

  using Handler = Value (GraphReader::*)(const Arguments&);
  /// A null handler ignores the call and its arguments, which only annotate.
  static const std::map<std::string_view, Handler>& builtins();

 private:
  // graph_reader.cpp: functions and statements.
  /// The value returned, if the statements end by returning.
  std::optional<Value> read_statements(std::span<const Statement> statements);
  void read_assignment(const Statement& statement);
  std::optional<Value> read_if(const Statement& statement, std::span<const Statement> later);
  Value read_function_body(const Statement& definition);
  Value call_function(const Closure& function, const Arguments& call) override;
  Value call_recursively(const Closure& function, const Arguments& call);
  static std::vector<ir::Buffer> capture_outer_tensors(ir::Function& function);
  ir::Expr to_condition(const Value& value, ir::Location location);
  void add(ir::Node node);

  // graph_types.cpp: annotations, and values on their way across calls and branches.
  Type to_type(const Value& value);
  Type type_of(const Value& value) const;
  Value tensor_type(const Arguments& call);
  Value shape_type(const Arguments& call);
  Value scalar_type(const Arguments& call);
  Value tuple_type(const Arguments& call);
  /// The tensors that carry `value`; shapes and scalars are packed.
  void flatten(const Value& value, ir::Location location, std::vector<ir::Buffer>& tensors);
  /// Appends to `tensors` new ones that can carry a `type`.
  void make_carriers(const Type& type, const std::string& name, std::vector<ir::Buffer>& tensors);
  /// Binds the symbols that `tensors` bring. An extent that cannot be checked yet gets a symbol of its own, and is
  /// returned beside it for `check_late_extents`.
  std::vector<std::pair<ir::Expr, ir::Expr>> settle_shapes(std::vector<ir::Buffer>& tensors);
  void check_late_extents(const std::vector<std::pair<ir::Expr, ir::Expr>>& extents, ir::Location location);
  /// The value that the next of `tensors` carry, after any nodes needed to unpack it.
  Value unflatten(const Type& type, ir::Location location, std::span<const ir::Buffer>& tensors);
  /// Adds `node` with outputs that carry a `type`, and returns their value.
  Value receive(ir::Node node, const Type& type);
  /// `value` under `type`, binding new sizes and checking the rest. With `is_cast`, a doubt is checked at run time.
  Value match(const Value& value, const Type& type, ir::Location location, bool is_cast);
  void bind_bare_symbols(const Value& value, const Type& type);
  ir::Expr match_size(const ir::Expr& found, const ir::Expr& wanted, const std::string& mismatch, ir::Location location,
                      bool is_cast);
  /// `size` with the symbols that R.match_cast has fixed replaced. Fails if one has no value yet.
  ir::Expr resolved(const ir::Expr& size) const;
  bool is_resolvable(const ir::Expr& size) const;
  ir::Buffer resolved_tensor(const Type& type, const std::string& name);
  /// One element of a tensor, in a register of the VM.
  ir::Expr read(const ir::Buffer& tensor, int64_t position, bool is_size, ir::Location location);
  /// The same value in a form that the VM can compute.
  ir::Expr in_register(const ir::Expr& value, ir::Location location);

  // graph_builtins.cpp: operators and the other R.* calls.
  Value call_builtin(const Arguments& call) override;
  Value operate(const std::string& op, const std::vector<Value>& operands, ir::Location location) override;
  Value attribute(const Value& object, const std::string& name) override;
  Value call_operator(const std::string& name, const Arguments& call);
  ir::Argument to_argument(const Value& value, ir::Location location);
  ir::Buffer add_constant(const Tensor& value, ir::Location location);
  std::vector<ir::Buffer> host_arguments(std::span<const Value> values, ir::Location location);
  Value make_outputs(const Value& types, std::vector<ir::Buffer>& outputs);
  Value call_tir(const Arguments& call);
  Value call_packed(const Arguments& call);
  Value call_dps_packed(const Arguments& call);
  Value print(const Arguments& call);
  Value assert_op(const Arguments& call);
  Value constant(const Arguments& call);
  Value match_cast(const Arguments& call);
  Value shape(const Arguments& call);
  Value shape_of(const Arguments& call);
  Value shape_to_tensor(const Arguments& call);
  Value tensor_to_shape(const Arguments& call);
  Value prim_value(const Arguments& call);
  Value tuple(const Arguments& call);
  Value tuple_item(const Arguments& call);
  Value first_argument(const Arguments& call);
  Value view(const Arguments& call);
  Value require(const Arguments& call);
  Value read_element(const Arguments& call);
  Value pack(const Arguments& call);

  ModuleState& state_;
  const Statement& definition_;
  ir::Block* block_ = nullptr;
  /// What each symbol stands for; itself, if a tensor's shape or a Read binds it.
  ir::ExprMap<ir::Expr> symbols_;
  /// The functions being read, outermost first.
  std::vector<const Statement*> active_;
  /// The name that the value being evaluated will get.
  std::string name_hint_;
};

}  // namespace weft::tvmscript
