#include "frontend/tvmscript/graph_reader.h"

#include <algorithm>

#include "ir/simplify.h"

namespace weft::tvmscript {

using namespace ir;

namespace {

// The name that a branch leaves its value in.
std::string last_assigned(const std::vector<Statement>& statements) {
  if (statements.empty()) return "";
  const Statement& last = statements.back();
  return last.kind == Statement::Assign ? last.target.text : last_assigned(last.body);
}

bool returns(const std::vector<Statement>& statements) {
  return std::ranges::any_of(statements, [](const Statement& statement) {
    return statement.kind == Statement::Return ||
           (statement.kind != Statement::Def && (returns(statement.body) || returns(statement.otherwise)));
  });
}

// What two branches agree on.
Type common_type(const Type& a, const Type& b, const std::function<bool(const Expr&)>& is_known) {
  if (a.kind != b.kind || a.fields.size() != b.fields.size() ||
      (a.kind == Type::Shape && a.sizes->size() != b.sizes->size())) {
    fail("the two branches must give values of the same kind");
  }
  Type common{a.kind, a.dtype == b.dtype ? a.dtype : std::nullopt};
  for (size_t i = 0; i < a.fields.size(); ++i) common.fields.push_back(common_type(a.fields[i], b.fields[i], is_known));
  if (!a.sizes || !b.sizes || a.sizes->size() != b.sizes->size()) return common;
  common.sizes.emplace();
  for (size_t i = 0; i < a.sizes->size(); ++i) {
    const Expr& size = (*a.sizes)[i];
    bool agreed =
        size && (*b.sizes)[i] && is_known(size) && size->dtype == DType::Int64 && provably_equal(size, (*b.sizes)[i]);
    common.sizes->push_back(agreed ? size : Expr());
  }
  return common;
}

}  // namespace

const Kernel& ModuleState::kernel(Context& context, const Statement& definition) {
  auto found = kernels.find(&definition);
  return found != kernels.end() ? found->second : kernels[&definition] = read_kernel(context, definition);
}

void GraphReader::add(Node node) {
  if (block_ == nullptr) fail("a signature cannot compute anything");
  block_->nodes.push_back(std::move(node));
}

Function GraphReader::run() {
  Function function{definition_.name, definition_.location};
  for (const std::string& name : definition_.type_parameters) bind(name, UnnamedSize{});
  block_ = &function.body;
  // Every symbol is bound before any is checked, since `n + 1` may come before `n`.
  std::vector<Type> types;
  for (const Statement& parameter : definition_.parameters) {
    located_at(parameter.location, [&] {
      if (!parameter.annotation) fail("expected a type for the parameter, such as R.Tensor((3, 4), \"float32\")");
      make_carriers(types.emplace_back(to_type(evaluate(parameter.annotation))), parameter.target.text,
                    function.parameters);
    });
  }
  std::vector<std::pair<Expr, Expr>> late = settle_shapes(function.parameters);
  std::span<const Buffer> carriers = function.parameters;
  for (size_t i = 0; i < types.size(); ++i) {
    const Statement& parameter = definition_.parameters[i];
    located_at(parameter.location,
               [&] { bind(parameter.target.text, unflatten(types[i], parameter.location, carriers)); });
  }
  located_at(definition_.location, [&] {
    check_late_extents(late, definition_.location);
    Value result = read_function_body(definition_);
    std::vector<Buffer> results;
    flatten(result, definition_.location, results);
    function.body.results = results;
  });
  return function;
}

Value GraphReader::read_function_body(const Statement& definition) {
  active_.push_back(&definition);
  std::optional<Value> result = read_statements(definition.body);
  active_.pop_back();
  if (!result) fail_at(definition.location, "{} must end by returning a value", definition.name);
  if (!definition.annotation) return *result;
  return located_at(definition.annotation.location, [&] {
    return match(*result, to_type(evaluate(definition.annotation)), definition.location, false);
  });
}

void GraphReader::read_assignment(const Statement& statement) {
  name_hint_ = statement.target.text;
  if (!statement.value) fail("expected '=' and a value");
  Value value = evaluate(statement.value);
  if (!statement.name.empty()) value = operate(statement.name, {evaluate(statement.target), value}, statement.location);
  if (statement.annotation && !value.as<Closure>() && !value.as<UnnamedSize>()) {
    located_at(statement.annotation.location,
               [&] { value = match(value, to_type(evaluate(statement.annotation)), statement.location, false); });
  }
  assign(statement.target, value);
}

Expr GraphReader::to_condition(const Value& value, Location location) {
  const auto* tensor = value.as<Buffer>();
  if (tensor == nullptr) return in_register(to_scalar(value, DType::Bool), location);
  if ((*tensor)->rank_known && element_count(*tensor).as_int().value_or(1) != 1)
    fail_expecting("a condition of one element", value);
  return in_register(cast(DType::Bool, read(*tensor, 0, false, location)), location);
}

std::optional<Value> GraphReader::read_if(const Statement& statement, std::span<const Statement> later) {
  Expr condition = to_condition(evaluate(statement.value), statement.location);
  // After an early return, the rest of the function is the other branch's.
  bool ends_function = returns(statement.body) || returns(statement.otherwise);
  std::string name = statement.otherwise.empty() ? "" : last_assigned(statement.body);
  if (!ends_function && name != last_assigned(statement.otherwise))
    fail("both branches must end by assigning to the same name");
  Branch branch{condition};
  std::vector<Type> types;
  for (Block* arm : {&branch.then_block, &branch.else_block}) {
    Nested scope(*this);
    ExprMap<Expr> symbols = symbols_;
    Block* outer = std::exchange(block_, arm);
    std::optional<Value> value = read_statements(arm == &branch.then_block ? statement.body : statement.otherwise);
    if (ends_function && !value) value = read_statements(later);
    if (ends_function && !value) fail("every path must end by returning a value");
    if (!ends_function) value = name.empty() ? Sequence{} : scope_->names.at(name);
    types.push_back(type_of(*value));
    flatten(*value, statement.location, arm->results);
    block_ = outer;
    symbols_ = std::move(symbols);
  }
  name_hint_ = name;
  Type type = common_type(types[0], types[1], [&](const Expr& size) { return is_resolvable(size); });
  Value value = receive({std::move(branch), "if", statement.location}, type);
  if (ends_function) return value;
  if (!name.empty()) bind(name, value);
  return std::nullopt;
}

std::optional<Value> GraphReader::read_statements(std::span<const Statement> statements) {
  std::optional<Value> result;
  while (!statements.empty() && !result) {
    const Statement& statement = statements.front();
    statements = statements.subspan(1);
    located_at(statement.location, [&] {
      switch (statement.kind) {
        case Statement::Pass: return;
        case Statement::Assign: return read_assignment(statement);
        case Statement::Def: return bind(statement.name, Closure{&statement, nullptr, scope_});
        case Statement::If: result = read_if(statement, statements); return;
        case Statement::Return:
          name_hint_ = "result";
          result = statement.value ? evaluate(statement.value) : Sequence{};
          return;
        case Statement::Expression:
          if (auto known = builtins().find(builtin_called(statement.value));
              known == builtins().end() || known->second != nullptr)
            evaluate(statement.value);
          return;
        case Statement::With:
          if (builtin_called(statement.value) != "R.dataflow")
            fail_at(statement.value.location, "expected R.dataflow() after 'with'");
          result = read_statements(statement.body);
          return;
        default:
          fail("a graph function cannot use this statement; it loops by calling itself, and checks with R.assert_op");
      }
    });
  }
  return result;
}

Value GraphReader::call_function(const Closure& function, const Arguments& call) {
  const Statement& definition = *function.definition;
  std::string role = context_.script.role_of(definition);
  if (role == "T.prim_func") fail("{} is a kernel: call it with R.call_tir", definition.name);
  if (role != "T.macro" && call.positional.size() + call.keywords.size() != definition.parameters.size()) {
    fail("{} takes {}, found {}", definition.name, counted(definition.parameters.size(), "argument"),
         call.positional.size() + call.keywords.size());
  }
  if (has(active_, &definition)) return call_recursively(function, call);
  // A function of the module has symbols of its own; a local one shares those of the function around it.
  bool is_local = function.scope != context_.module_scope;
  auto outer_sizes = is_local ? sizes_ : std::exchange(sizes_, {});
  bool was_entry = std::exchange(is_entry_, is_entry_ && is_local);
  Nested scope(*this, function.scope);
  for (const std::string& name : definition.type_parameters) bind(name, UnnamedSize{});
  bind_parameters(definition, call);
  Type wanted{Type::Tuple};
  Sequence given;
  Syntax names{Syntax::Tuple};
  for (const Statement& parameter : definition.parameters) {
    if (!parameter.annotation) continue;
    wanted.fields.push_back(to_type(evaluate(parameter.annotation)));
    given.items.push_back(evaluate(parameter.target));
    names.parts.push_back(parameter.target);
  }
  assign(names, match(given, wanted, call.location, true));
  Value result = read_function_body(definition);
  sizes_ = std::move(outer_sizes);
  is_entry_ = was_entry;
  return result;
}

Value GraphReader::call_recursively(const Closure& function, const Arguments& call) {
  const Statement& definition = *function.definition;
  if (!definition.annotation)
    fail("{} calls itself, so it needs a result type: add `-> R.Tensor(...)`", definition.name);
  auto [entry, is_new] = state_.recursive.try_emplace(&definition);
  if (is_new) {
    entry->second.name = str("{}@{}", definition.name, definition.location.line);
    GraphReader reader(context_, state_, function, false);
    if (function.scope != context_.module_scope) reader.sizes_ = sizes_;
    Function standalone = reader.run();
    standalone.name = entry->second.name;
    standalone.is_public = false;
    entry->second.captured = capture_outer_tensors(standalone);
    state_.functions.push_back(std::move(standalone));
  }
  Node node{Call{}, entry->second.name, call.location};
  flatten(Sequence{call.positional}, call.location, node.inputs);
  append(node.inputs, entry->second.captured);

  // The result's type speaks of the callee's symbols, which the arguments fix.
  auto outer_sizes = std::exchange(sizes_, {});
  Type result;
  {
    Nested scope(*this, function.scope);
    bool was_entry = std::exchange(is_entry_, false);
    for (const std::string& name : definition.type_parameters) bind(name, UnnamedSize{});
    Type wanted{Type::Tuple};
    for (const Statement& parameter : definition.parameters)
      wanted.fields.push_back(to_type(evaluate(parameter.annotation)));
    match(Sequence{call.positional}, wanted, call.location, false);
    result = to_type(evaluate(definition.annotation));
    is_entry_ = was_entry;
  }
  sizes_ = std::move(outer_sizes);
  return receive(std::move(node), result);
}

// Appends to a function's parameters the tensors that it takes from the functions around it, and returns them.
std::vector<Buffer> GraphReader::capture_outer_tensors(Function& function) {
  Node whole{Branch{{}, function.body, {}}};
  std::vector<Buffer> captured = tensors_read(whole);
  std::erase_if(captured, [&](const Buffer& tensor) { return has(function.parameters, tensor); });
  append(function.parameters, captured);
  for_each_block(function.body, [&](Block& block) {
    for (Node& node : block.nodes) {
      if (node.as<Call>() && node.name == function.name) append(node.inputs, captured);
    }
  });
  return captured;
}

}  // namespace weft::tvmscript
