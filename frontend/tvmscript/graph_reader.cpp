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
  if (last.kind == Statement::With) {
    // R.output comes last.
    auto assignment = std::ranges::find(last.body.rbegin(), last.body.rend(), Statement::Assign, &Statement::kind);
    return assignment != last.body.rend() ? assignment->target.text : "";
  }
  if (last.kind == Statement::Assign && last.target.kind != Syntax::Name)
    fail_at(last.location, "a branch must end by assigning to one name, which may hold a tuple");
  return last.kind == Statement::Assign ? last.target.text : last_assigned(last.body);
}

bool is_same(const Value& a, const Value& b) {
  if (a.as<Sequence>() && b.as<Sequence>()) {
    return a.as<Sequence>()->kind == b.as<Sequence>()->kind &&
           std::ranges::equal(a.as<Sequence>()->items, b.as<Sequence>()->items, is_same);
  }
  if (a.as<Expr>() && b.as<Expr>()) return *a.as<Expr>() == *b.as<Expr>();
  return a.as<Buffer>() && b.as<Buffer>() && *a.as<Buffer>() == *b.as<Buffer>();
}

bool returns(const std::vector<Statement>& statements) {
  return std::ranges::any_of(statements, [](const Statement& statement) {
    return statement.kind == Statement::Return ||
           (statement.kind != Statement::Def && (returns(statement.body) || returns(statement.otherwise)));
  });
}

// What two branches agree on.
Type common_type(const Type& a, const Type& b, const std::function<bool(const Expr&)>& is_known) {
  if (a.kind != b.kind || a.fields.size() != b.fields.size() || (a.kind == Type::Scalar && a.dtype != b.dtype)) {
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
  context_.budget.spend(Budget::kCallSteps);
  follow_operands(node);
  block_->nodes.push_back(std::move(node));
}

// When `value` is just what a call or a branch gave, its tensors are the results as they are. Unpacking and packing
// its scalars again would keep a tail call from being one.
void GraphReader::finish_block(const Value& value, Location location) {
  Received last = std::exchange(received_, {});
  if (last.block != block_ || last.end_of_unpacking != block_->nodes.size() || !is_same(value, last.value))
    return flatten(value, location, block_->results);
  block_->nodes.resize(last.position + 1);
  block_->results = block_->nodes.back().outputs;
}

bool GraphReader::is_ignored(const Syntax& syntax) {
  auto known = builtins().find(builtin_called(syntax));
  return known != builtins().end() && known->second == nullptr;
}

// TVM took no notice of a wrong annotation on a binding until late 2024, so modules of that time have them.
Value GraphReader::annotated(const Value& value, const Statement& statement) {
  Type stated = evaluate_type(statement.annotation);
  try {
    return match(value, stated, statement.location, false);
  } catch (const Error& error) {
    context_.warn(statement.annotation.location, str("{}; following the value", error.what()));
    return value;
  }
}

void GraphReader::read_assignment(const Statement& statement) {
  name_hint_ = statement.target.text;
  if (!statement.value) fail("expected '=' and a value");
  Value value = is_ignored(statement.value) ? Value() : evaluate(statement.value);
  if (!statement.name.empty()) value = operate(statement.name, {evaluate(statement.target), value}, statement.location);
  if (statement.annotation && !value.as<Closure>() && !value.as<UnnamedSize>()) value = annotated(value, statement);
  assign(statement.target, value);
  watch(statement.target, statement.location);
}

void GraphReader::watch(const Syntax& target, Location location) {
  for (const Syntax& part : target.parts) watch(part, location);
  if (target.kind != Syntax::Name || active_.size() != 1 || !has(context_.options.watched, target.text)) return;
  Node call{HostCall{}, watch_function(target.text), location};
  flatten(evaluate(target), location, call.inputs);
  add(std::move(call));
}

Expr GraphReader::to_condition(const Value& value, Location location) {
  const auto* tensor = value.as<Buffer>();
  if (tensor == nullptr) return in_register(resolved(to_scalar(value, DType::Bool)), location);
  if ((*tensor)->rank_known && element_count(*tensor).as_int().value_or(1) != 1)
    fail_expecting("a condition of one element", value);
  return in_register(cast(DType::Bool, read(*tensor, 0, false, location)), location);
}

std::optional<Value> GraphReader::read_if(const Statement& statement, std::span<const Statement> later) {
  Expr condition = to_condition(evaluate(statement.value), statement.location);
  // After an early return, the rest of the function is the other branch's.
  bool ends_function = returns(statement.body) || returns(statement.otherwise);
  std::string name = ends_function ? "" : last_assigned(statement.body);
  std::string other_name = ends_function ? "" : last_assigned(statement.otherwise);
  if (name != other_name) {
    // A value that only one branch gives is dropped, unless it was meant to replace another.
    name += other_name;
    bool is_dropped = (other_name.empty() || name == other_name) && (name == "_" || find_local(name) == nullptr);
    if (!is_dropped) fail("both branches must end by assigning to the same name");
    name.clear();
  }
  Branch branch{condition};
  std::vector<Type> types;
  for (Block* arm : {&branch.then_block, &branch.else_block}) {
    Nested scope(*this);
    ExprMap<Expr> symbols = symbols_;
    TensorVersions versions = versions_;
    if (!ends_function) versions_.protect_existing();
    Block* outer = std::exchange(block_, arm);
    std::optional<Value> value = read_statements(arm == &branch.then_block ? statement.body : statement.otherwise);
    if (ends_function && !value) value = read_statements(later);
    if (ends_function && !value) fail("every path must end by returning a value");
    if (!ends_function) value = name.empty() ? Sequence{} : value_of(*find_local(name));
    types.push_back(type_of(*value));
    finish_block(*value, statement.location);
    versions_ = std::move(versions);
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
        case Statement::Def:
          bind(statement.name, Closure{&statement, nullptr, scope_});
          // Unlike Python's, the function does not see later assignments to the names that it uses.
          scope_ = context_.new_scope(scope_);
          return;
        case Statement::If: result = read_if(statement, statements); return;
        case Statement::Return:
          name_hint_ = "result";
          result = statement.value ? evaluate(statement.value) : Sequence{};
          return;
        case Statement::Expression:
          if (builtin_called(statement.value) == "T.ret") {
            result = arguments_of(statement.value).required(0, "value");
          } else if (!is_ignored(statement.value)) {
            evaluate(statement.value);
          }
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

}  // namespace weft::tvmscript
