// The graph IR: functions whose nodes turn tensors into tensors, each tensor defined once.
//
// A tensor is a Buffer, the same object that loop expressions load from, so fusing is substitution. Tuples are
// flattened by the reader. Sizes and other scalars are variables, int64 or float64, and cross a call inside a tensor.
//
// Parameters, and the outputs of Match, Branch, Call and HostCall, are *matched* against their shapes when they arrive:
// an extent that is a variable not yet bound is bound, and every other one is checked.
#pragma once

#include "ir/constant.h"
#include "ir/stmt.h"

namespace weft::ir {

struct Node;

struct Block {
  std::vector<Node> nodes;
  std::vector<Buffer> results;
};

/// An operator's argument: None, a value, a size, a tensor or a list.
struct Argument
    : std::variant<std::monostate, bool, int64_t, double, std::string, Expr, Buffer, std::vector<Argument>> {
  using variant::variant;

  template <class T>
  const T* as() const {
    return std::get_if<T>(this);
  }
};

/// A Relax operator as the user called it, with the nodes that define it. `legalize` leaves only those.
struct Operator {
  std::vector<std::pair<std::string, Argument>> arguments;
  std::vector<Node> definition;
};

/// Defines each output at every point of `axes`. With `reduction` axes, that is a fold: the accumulators start at
/// `initial`, and `values` replace them at each point of those axes in turn.
struct Stage {
  Axes axes;
  Exprs values;
  Axes reduction;
  Exprs accumulators;
  Exprs initial;
  /// If this is a sum of float32 products, the GPU's tensor cores may round its factors to TF32.
  bool allows_tf32 = false;
};

/// Stages that run as one kernel, in dependence order. Those of their outputs that are not the group's stay inside it.
/// Placement may make a *bundle*, whose members are groups themselves, and which one kernel may or may not cover.
struct Group {
  std::vector<Node> stages;
};

/// Loops with their sequential meaning. Output i starts as a copy of input i, or as zeros if that input is null.
struct Nest {
  Body body;
  /// The loops write every element before they read it, so no zeros are needed.
  bool overwrites = false;
};

/// The input's bytes under the output's shape.
struct View {};

/// The input under a type that has to be checked.
struct Match {};

/// Fails the run unless a condition on sizes holds. In `message`, {0} and {1} stand for the details.
struct Require {
  Expr condition;
  std::string message;
  Expr first = 0;
  Expr second = 0;
};

/// Binds `var` to an element of the input, counted in row-major order.
struct Read {
  Expr var;
  int64_t position = 0;
};

/// Scalars as a tensor of rank 0 or 1 on the host.
struct Pack {
  Exprs values;
};

struct Branch {
  Expr condition;
  Block then_block;
  Block else_block;
};

/// Calls the function of the module that the node is named after.
struct Call {};

/// Calls the host's function that the node is named after.
struct HostCall {
  /// The outputs are allocated first, and passed after the inputs for it to fill.
  bool fills_outputs = false;
  /// For the first inputs, whether each is a number, a shape or a string, which a function on the GPU takes on the
  /// host.
  std::vector<bool> is_host_value;
};

struct Node {
  std::variant<Operator, Stage, Group, Nest, Constant, View, Match, Require, Read, Pack, Branch, Call, HostCall> kind;
  /// Of the operator, kernel or function.
  std::string name;
  Location location;
  /// Beyond these, a kernel reads whatever it loads. A Stage or Group has only those that its outputs are written over.
  std::vector<Buffer> inputs;
  std::vector<Buffer> outputs;
  /// Where the user wants a kernel to run.
  std::optional<DeviceKind> pin;

  template <class T>
  T* as() {
    return std::get_if<T>(&kind);
  }
  template <class T>
  const T* as() const {
    return std::get_if<T>(&kind);
  }
};

struct GraphFunction {
  std::string name;
  Location location;
  bool is_public = true;
  std::vector<Buffer> parameters;
  Block body;
  /// For a kernel called alone, the parameter that each result is written into. Otherwise empty.
  std::vector<int> destinations;
  /// How many parameters come before the weights, if the script says.
  std::optional<size_t> input_count;
  /// Empty unless the source names them, as a model does.
  std::vector<std::string> result_names;
};

struct Module {
  Source source;
  std::vector<GraphFunction> functions;
};

/// Whether the VM can compute `expr` in its registers: arithmetic and logic on int64 and bool, or one float64.
bool is_vm_expression(const Expr& expr);

/// Throws if the tensor's rank or its constant extents are past what a tensor may have.
void check_limits(const Buffer& buffer);

/// Whether the node becomes a kernel.
bool is_kernel(const Node& node);
/// Whether dropping the node could change more than its outputs.
bool has_effect(const Node& node);

/// Whether `node` ends `block` and its outputs are the block's results, so that a call there is a tail call.
bool is_last_word(const Block& block, const Node& node);

/// Whether the node belongs to straight-line code that placement treats as one region. The others bind sizes from
/// data, or hand control elsewhere.
bool stays_in_region(const Node& node);
/// Whether `access` is at the very point of `axes`.
bool reads_own_point(const Expr& access, const Axes& axes);

/// The tensor that a stage copies whole and unchanged, or null.
Buffer copied_tensor(const Node& node);

/// Every expression of a stage but its extents.
std::vector<Expr*> stage_exprs(Stage& stage);
/// The tensors that the node needs, each once; for a Branch, those that its blocks take from outside.
std::vector<Buffer> tensors_read(const Node& node);
/// Makes the node read other tensors.
void replace_inputs(Node& node, const BufferMap& buffers);
void replace_all(std::vector<Buffer>& list, const BufferMap& buffers);

/// Calls `visitor` on `block` and on every block inside it, the inner ones first.
void for_each_block(Block& block, const std::function<void(Block&)>& visitor);
void for_each_block(Module& module, const std::function<void(Block&)>& visitor);

/// How many nodes of `block` read each tensor, with being a result counted as one more.
std::unordered_map<Buffer, int> count_readers(const Block& block);

/// The name of a kernel made of others: "add+relu". It stays short however many there are.
std::string fused_name(const std::vector<std::string>& names);

/// An element-wise stage for `output`, whose value at each point is `value(indices)`.
Node make_stage(std::string name, Location location, const Buffer& output,
                const std::function<Expr(const Exprs&)>& value);

}  // namespace weft::ir
