// Evaluates the expressions of one function. The readers of kernels and of graph functions add their own builtins.
#pragma once

#include <deque>
#include <set>

#include "frontend/tvmscript/budget.h"
#include "frontend/tvmscript/reader.h"
#include "frontend/tvmscript/scalars.h"
#include "frontend/tvmscript/script.h"

namespace weft::tvmscript {

/// What the readers of one file share.
struct Context {
  const ir::Source& source;
  const Script& script;
  const ReadOptions& options;
  /// Owns every scope, since closures may outlive the block that made them.
  std::deque<NameScope> scopes;
  /// The class's own names.
  NameScope* module_scope = nullptr;
  std::map<std::string, Value> host_constants;
  std::set<std::string> defines_used;
  Budget budget{source.text.size()};
  int call_depth = 0;

  NameScope* new_scope(NameScope* parent) { return &scopes.emplace_back(NameScope{parent, {}}); }
  /// The value that --define gives `name`, if it does.
  std::optional<Value> defined(const std::string& name);
  void warn(ir::Location location, std::string_view message) const;
};

class Evaluator {
 public:
  /// With `is_entry`, --define may fix this function's symbolic sizes.
  Evaluator(Context& context, NameScope* outer, bool is_entry = false)
      : context_(context), scope_(context.new_scope(outer)), is_entry_(is_entry) {}
  Evaluator(const Evaluator&) = delete;
  Evaluator& operator=(const Evaluator&) = delete;
  virtual ~Evaluator() = default;

  Value evaluate(const Syntax& syntax);

 protected:
  /// Opens a scope for as long as it lives.
  class Nested {
   public:
    explicit Nested(Evaluator& evaluator, NameScope* parent = nullptr);
    Nested(const Nested&) = delete;
    Nested& operator=(const Nested&) = delete;
    ~Nested();

   private:
    Evaluator& evaluator_;
    NameScope* outer_;
  };

  virtual Value call_builtin(const Arguments& call);
  /// Sees each call before its arguments are evaluated.
  virtual void prepare_call(const std::string& /*builtin*/, const Syntax& /*call*/) {}
  /// Calls a function that was defined with `def`.
  virtual Value call_function(const Closure& function, const Arguments& call);
  /// Calls what is neither a builtin nor a function of the script.
  virtual Value call_external(const Value& callee, const Arguments& call);
  virtual Value subscript(const Value& object, const Value& index, ir::Location location);
  virtual Value attribute(const Value& object, const std::string& name);
  virtual Value operate(const std::string& op, const std::vector<Value>& operands, ir::Location location);
  /// Gives `name` a value in the innermost scope.
  virtual void bind(const std::string& name, const Value& value);
  /// What a name that was bound to `local` stands for now.
  virtual Value value_of(const Value& local);
  /// Empty if the host code's value for `name` is more than constants put together.
  virtual std::optional<Value> host_constant(const std::string& name);

  Value call(const Value& callee, Arguments arguments);
  Arguments arguments_of(const Syntax& call);
  /// The usual name of the builtin that `syntax` calls, or empty.
  std::string builtin_called(const Syntax& syntax);
  /// Binds a name, or each name of a tuple to its item.
  void assign(const Syntax& target, const Value& value);
  void bind_parameters(const Statement& definition, const Arguments& call);
  Value* find_local(const std::string& name) const { return scope_->find(name); }

  /// Lets a shape name an integer parameter that comes after it.
  void declare_later_sizes(const Statement& definition);
  /// The function's symbolic size of that name, made on first use.
  ir::Expr size_named(const std::string& name);
  /// An extent: an integer expression, or one in quotes, where unknown names are symbolic sizes.
  ir::Expr to_extent(const Value& value, ir::Location location);
  ir::Exprs to_shape(const Value& value, ir::Location location);

  Context& context_;
  NameScope* scope_;
  std::map<std::string, ir::Expr> sizes_;
  bool is_entry_;

 private:
  Value evaluate_unlocated(const Syntax& syntax);
  Value look_up(const Syntax& name);
  const Value* plain_host_constant(const std::string& name);
  /// Like `evaluate`, but a named tuple, or one within it, is not copied. Any other value is put in `spare`.
  const Value& borrow(const Syntax& syntax, Value& spare);
  const Value& borrow_item(const Syntax& syntax, Value& spare);
  Value evaluate_length(const Syntax& sequence);
  std::vector<Value> items_of(std::span<const Syntax> parts);
  Value evaluate_call(const Syntax& syntax);
  Value evaluate_let(const Syntax& call);
  Value evaluate_format(const Syntax& syntax);
  Value evaluate_logic(const Syntax& syntax);
  Value evaluate_comprehension(const Syntax& syntax);

  bool in_quoted_extent_ = false;
  size_t first_scope_ = context_.scopes.size() - 1;
};

/// Python's own functions and constants, and those of `math` and NumPy that scripts use. Empty if there is no such one.
std::optional<Value> call_python(const Arguments& call, Budget& budget);
std::optional<Value> python_constant(const std::string& name);
bool is_python_function(const std::string& name);
/// Nested sequences of numbers as a tensor. Without a dtype, integers become `integers` and floats `floats`.
Tensor to_array(const Value& value, std::optional<DType> dtype, DType integers, DType floats, Budget& budget);

}  // namespace weft::tvmscript
