// Reads a `T.prim_func` into plain loops. Blocks dissolve: their axes are substituted, and `T.init` and `T.where`
// become conditions.
#pragma once

#include "frontend/tvmscript/buffer_views.h"
#include "frontend/tvmscript/evaluator.h"
#include "frontend/tvmscript/thread_phases.h"

namespace weft::tvmscript {

struct Kernel {
  struct Parameter {
    std::string name;
    /// Either a buffer, or a variable that is int64 or float64 whatever `dtype` is.
    ir::Buffer buffer;
    ir::Expr var;
    DType dtype = DType::Int64;
  };

  std::string name;
  ir::Location location;
  std::vector<Parameter> parameters;
  ir::Body body;
};

Kernel read_kernel(Context& context, const Statement& definition);

/// Whether a kernel may use this T.* name, intrinsics aside.
bool is_kernel_builtin(std::string_view name);

class KernelReader final : public Evaluator {
 public:
  KernelReader(Context& context, const Statement& definition)
      : Evaluator(context, context.module_scope), definition_(definition) {}

  Kernel run();

  using Handler = Value (KernelReader::*)(const Arguments&);
  /// A null handler ignores the call and its arguments, which only annotate.
  static const std::map<std::string_view, Handler>& builtins();

 private:
  struct LoopRange {
    ir::Expr start;
    ir::Expr extent;
    DType dtype = DType::Int32;
    int64_t step = 1;
    /// Such as "threadIdx.x", if the loop is bound.
    std::string thread;
  };

  struct OpenBlock {
    ir::Expr predicate = ir::boolean(true);
    ir::Expr first_turn = ir::boolean(true);
  };

  /// What a `return` ends: the kernel, a function read in place, or the turn of one thread.
  struct Exit {
    /// A cell that says whether it has happened.
    ir::Expr taken;
    /// A cell for the value, if the function gives one.
    ir::Expr result;
    int loop_depth = 0;
  };

  // kernel_reader.cpp: statements.
  void read_parameter(const Statement& parameter);
  ir::Body read_body(std::span<const Statement> statements);
  ir::Body read_thread_body(std::span<const Statement> statements);
  /// Null unless the statement returns. The syntax is absent if it gives no value.
  const Syntax* returned(const Statement& statement);
  bool may_return(std::span<const Statement> statements);
  /// `statements`, which a `return` among them ends.
  void read_until_return(std::span<const Statement> statements, const ir::Expr& result = {});
  void read_return(const Syntax& value);
  void read_statements(std::span<const Statement> statements);
  void read_statement(const Statement& statement, std::span<const Statement> later);
  void read_assignment(const Statement& statement, std::span<const Statement> later);
  /// Assigns to an element, a variable or a new name, or to a tuple of those.
  void store(const Syntax& target, const Value& value, std::span<const Statement> later);
  void read_loop(const Statement& statement);
  void read_with(const Statement& statement);
  void read_if(const Statement& statement);
  void read_expression(const Syntax& expression);
  void read_assertion(const Syntax& condition, const Syntax& message, ir::Location location);
  void read_thread_launch(const Syntax& call, const Syntax& target, std::span<const Statement> body);
  std::vector<LoopRange> loop_ranges(const Syntax& iterator);
  void emit_loops(const std::vector<LoopRange>& ranges, const std::vector<std::string>& names,
                  std::span<const Statement> body);
  /// `value` as it is now, whatever is stored later.
  ir::Expr pinned(const ir::Expr& value, const std::string& name);
  void bind(const std::string& name, const Value& value) override;
  Value call_function(const Closure& function, const Arguments& call) override;
  Value read_called_body(const Statement& definition);

  // kernel_builtins.cpp: buffers, axes and the other T.* calls that are not intrinsics.
  Value call_builtin(const Arguments& call) override;
  void prepare_call(const std::string& builtin, const Syntax& call) override;
  Value subscript(const Value& object, const Value& index, ir::Location location) override;
  Value attribute(const Value& object, const std::string& name) override;
  Value access(const KernelBuffer& buffer, const Value& index, ir::Location location, const Value* stored);
  KernelBuffer allocate(const ir::Exprs& shape, ElementType type, const Value& scope);
  KernelBuffer alias(const Pointer& data, const Arguments& call, size_t first);
  Value buffer_type(const Arguments& call);
  Value match_buffer(const Arguments& call);
  Value alloc_buffer(const Arguments& call);
  Value allocate_pointer(const Arguments& call);
  Value alloc_scalar(const Arguments& call);
  Value view(const Arguments& call);
  Value address(const Arguments& call);
  Value offset_pointer(const Arguments& call);
  Value make_array(const Arguments& call);
  Value make_shape(const Arguments& call);
  Value call_packed(const Arguments& call);
  Value vector_access(const Arguments& call);
  Value handle(const Arguments& call);
  Value with_access_flags(const Arguments& call);
  Value axis(const Arguments& call);
  Value remap(const Arguments& call);
  Value where(const Arguments& call);
  Value evaluate_for_effect(const Arguments& call);
  Value first_argument(const Arguments& call);
  Value env_thread(const Arguments& call);
  Value barrier(const Arguments& call);
  Value set_reducer(const Arguments& call);
  Value all_reduce(const Arguments& call);
  Value let(const Arguments& call);
  Value allocate_constant(const Arguments& call);
  Value call_math_library(const Arguments& call);
  /// A parameter's buffer is dense, so strides and an offset may only name what they are, or say the same.
  void match_dense_layout(const KernelBuffer& buffer, const Arguments& call, size_t first);
  Value jump(const Arguments& call);
  OpenBlock& open_block(const Arguments& call);
  void add_reduction_axis(OpenBlock& block, const ir::Expr& value, const ir::Expr& start);

  const Statement& definition_;
  Kernel kernel_;
  /// What each handle parameter has been matched to, by position.
  std::map<size_t, Pointer> handles_;
  ir::Body* out_ = nullptr;
  std::vector<OpenBlock> blocks_;
  /// By the value that the loop's variable has in the script.
  ir::ExprMap<LoopRange> loops_;
  /// The first argument of the T.match_buffer or T.address_of being read, where indices mean a region and not an
  /// element.
  const Syntax* region_expected_at_ = nullptr;
  /// Sizes that T.match_buffer took from regions.
  ir::ExprMap<ir::Expr> region_sizes_;
  int loop_depth_ = 0;
  Exit exit_;
  /// How many bound loops are open, and whether a thread has returned inside them.
  int bound_loop_depth_ = 0;
  bool thread_has_returned_ = false;
  /// Scalar parameters, and names declared with T.let.
  std::set<std::string> fixed_names_;
  ThreadTags thread_tags_;
  ir::Exprs reducing_threads_;
  /// The loops over a block's threads that are open, outermost first.
  ir::Axes threads_;
  /// The function and the identities of the T.comm_reducer in force.
  std::vector<Value> reducer_;
  bool in_signature_ = false;
  /// The name that the value being evaluated will get.
  std::string name_hint_;
};

}  // namespace weft::tvmscript
