#include "frontend/tvmscript/evaluator.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "ir/print_loops.h"
#include "ir/simplify.h"

namespace weft::tvmscript {

using namespace ir;

namespace {

constexpr int kDeepestNesting = 600;

// As `@T.macro(hygienic=False)` asks.
bool sees_callers_names(const Statement& definition) {
  return std::ranges::any_of(definition.decorators, [](const Syntax& decorator) {
    return std::ranges::any_of(decorator.parts, [](const Syntax& option) {
      return option.kind == Syntax::Keyword && option.text == "hygienic" && option.parts[0].text == "False";
    });
  });
}

double past_64_bits(const std::string& literal, int base) {
  if (base >= 10) return parse_float(literal).value_or(HUGE_VAL);
  long double number = 0;
  for (char digit : literal.substr(2)) number = number * base + (digit - '0');
  return static_cast<double>(number);
}

Value parse_number(std::string text) {
  std::erase(text, '_');
  int base = 10;
  if (text.size() > 2 && text[0] == '0')
    base = (text[1] | 0x20) == 'x' ? 16 : (text[1] | 0x20) == 'o' ? 8 : (text[1] | 0x20) == 'b' ? 2 : 10;
  const char* first = text.data() + (base == 10 ? 0 : 2);
  const char* last = text.data() + text.size();
  uint64_t whole = 0;
  if (auto [end, error] = std::from_chars(first, last, whole, base); end == last) {
    if (error != std::errc()) return past_64_bits(text, base);
    return whole <= INT64_MAX ? Value(static_cast<int64_t>(whole))
                              : Value(constant(DType::UInt64, {static_cast<int64_t>(whole)}));
  }
  std::optional<double> number = base == 10 ? parse_float(text) : std::nullopt;
  if (!number) fail("expected a number, found '{}'", text);
  return *number;
}

Value slice_of(const Sequence& sequence, const Slice& slice) {
  int64_t count = std::ssize(sequence.items);
  int64_t step = slice.parts[2].is_none() ? 1 : to_integer(slice.parts[2]);
  if (step == 0) fail("a slice's step cannot be 0");
  int64_t lowest = step < 0 ? -1 : 0;
  auto point = [&](const Value& value, bool is_start) {
    if (value.is_none()) return is_start == (step > 0) ? lowest : count + lowest;
    return std::clamp(to_integer(value) + (to_integer(value) < 0 ? count : 0), lowest, count + lowest);
  };
  Sequence result{{}, sequence.kind};
  step = std::clamp(step, -count - 1, count + 1);
  const int64_t start = point(slice.parts[0], true);
  const int64_t stop = point(slice.parts[1], false);
  result.items.reserve(std::max<int64_t>((stop - start) / step + 1, 0));
  for (int64_t i = start; step > 0 ? i < stop : i > stop; i += step) result.items.push_back(sequence.items[i]);
  return result;
}

const Value& item_at(const Value& sequence, int64_t position) {
  const std::vector<Value>& items = sequence.as<Sequence>()->items;
  int64_t count = std::ssize(items);
  if (position < -count || position >= count) fail("index {} is out of range for {}", position, describe(sequence));
  return items[position < 0 ? position + count : position];
}

bool is_tuple(const Value& value) { return value.as<Sequence>() && value.as<Sequence>()->kind != Sequence::Vector; }

}  // namespace

std::optional<Value> Context::defined(const std::string& name) {
  auto found = options.defines.find(name);
  if (found == options.defines.end()) return std::nullopt;
  defines_used.insert(name);
  const std::string& text = found->second;
  if (parse_dtype(text)) return Value(text);
  if (text == "True" || text == "False") return Value(text == "True");
  try {
    return text.starts_with('-') ? apply_unary("-", parse_number(text.substr(1)))
                                 : parse_number(text.empty() ? " " : text);
  } catch (const Error&) {
    fail("--define {}: expected a number or a dtype, found {}", name, quote(text));
  }
}

void Context::warn(Location location, std::string_view message) const {
  if (options.warn) options.warn(source.diagnostic(location, str("warning: {}", message)));
}

Evaluator::Nested::Nested(Evaluator& evaluator, NameScope* parent) : evaluator_(evaluator), outer_(evaluator.scope_) {
  if (evaluator.context_.call_depth >= kDeepestNesting)
    fail("calls and blocks may be nested at most {} deep", kDeepestNesting);
  evaluator.context_.budget.spend(Budget::kCallSteps);
  ++evaluator.context_.call_depth;
  evaluator.scope_ = evaluator.context_.new_scope(parent != nullptr ? parent : outer_);
}

Evaluator::Nested::~Nested() {
  --evaluator_.context_.call_depth;
  evaluator_.scope_ = outer_;
}

Expr Evaluator::size_named(const std::string& name) {
  auto [entry, added] = sizes_.try_emplace(name);
  if (!added) return entry->second;
  std::optional<Value> fixed = is_entry_ ? context_.defined(name) : std::nullopt;
  if (fixed && (!fixed->as<int64_t>() || to_integer(*fixed) < 0))
    fail("--define {}: expected a size, found {}", name, describe(*fixed));
  return entry->second = fixed ? to_integer(*fixed) : size_var(name);
}

const Value* Evaluator::plain_host_constant(const std::string& name) {
  auto [known, added] = context_.host_constants.try_emplace(name, ThisModule{});
  auto syntax = context_.script.constants.find(name);
  if (added && syntax != context_.script.constants.end() && syntax->second) {
    try {
      Evaluator host(context_, nullptr);
      Nested depth(host);
      known->second = host.evaluate(syntax->second);
    } catch (const Error&) {
      // Otherwise the name is reported as free.
      if (context_.budget.is_spent()) throw;
    }
  }
  return known->second.as<ThisModule>() ? nullptr : &known->second;
}

std::optional<Value> Evaluator::host_constant(const std::string& name) {
  const Value* value = plain_host_constant(name);
  return value != nullptr ? std::optional(*value) : std::nullopt;
}

Value Evaluator::value_of(const Value& local) {
  return local.as<MutableScalar>() ? local.as<MutableScalar>()->cell : local;
}

Value Evaluator::look_up(const Syntax& name) {
  // A size that was declared outside the function is each function's own.
  auto named = [&](const Value& value) {
    return value.as<UnnamedSize>() ? cast(value.as<UnnamedSize>()->dtype, size_named(name.text)) : value;
  };
  const Value* local = find_local(name.text);
  if (local != nullptr && !(in_quoted_extent_ && (local->as<Buffer>() || local->as<KernelBuffer>())))
    return named(value_of(*local));
  if (in_quoted_extent_ && !is_python_function(name.text) && context_.script.resolve(name.text).empty())
    return size_named(name.text);
  if (std::optional<Value> value = context_.defined(name.text)) return *value;
  if (std::optional<Value> value = host_constant(name.text)) return named(*value);
  if (name.text == context_.script.module.name) return ThisModule{};
  if (std::string builtin = context_.script.resolve(name.text); !builtin.empty())
    return python_constant(builtin).value_or(Builtin{builtin});
  if (std::optional<Value> value = python_constant(name.text)) return *value;
  if (is_python_function(name.text) || intrinsics().contains(name.text) || name.text == "metadata")
    return Builtin{name.text};
  if (sizes_.contains(name.text)) return sizes_[name.text];
  if (std::ranges::any_of(context_.scopes.begin() + static_cast<ptrdiff_t>(first_scope_), context_.scopes.end(),
                          [&](const NameScope& scope) { return scope.names.contains(name.text); })) {
    fail("{} was set only inside a block that has ended; give it a value before that block", name.text);
  }
  fail("{0} is not defined here; if it is a size or a constant of the host code, add --define {0}=VALUE", name.text);
}

std::vector<Value> Evaluator::items_of(std::span<const Syntax> parts) {
  std::vector<Value> items;
  for (const Syntax& part : parts) {
    if (part.kind == Syntax::Starred) {
      append(items, expect<Sequence>(evaluate(part.parts[0]), "a sequence after '*'").items);
    } else if (part.kind != Syntax::Keyword) {
      items.push_back(evaluate(part));
    }
  }
  return items;
}

Arguments Evaluator::arguments_of(const Syntax& call) {
  Arguments arguments{builtin_called(call), call.location, items_of(std::span(call.parts).subspan(1))};
  for (const Syntax& part : call.parts) {
    if (part.kind == Syntax::Keyword) arguments.keywords.emplace_back(part.text, evaluate(part.parts[0]));
  }
  return arguments;
}

std::string Evaluator::builtin_called(const Syntax& syntax) {
  std::string name = syntax.kind == Syntax::Call ? dotted_name(syntax.parts[0]) : "";
  if (name.empty() || find_local(name.substr(0, name.find('.'))) != nullptr) return "";
  // The host code may choose one, as in `loop = T.vectorized if wide else T.serial`.
  const Value* chosen = context_.script.constants.contains(name) ? plain_host_constant(name) : nullptr;
  if (chosen != nullptr && chosen->as<Builtin>()) return chosen->as<Builtin>()->name;
  return is_python_function(name) ? name : context_.script.resolve(name);
}

Value Evaluator::call(const Value& callee, Arguments arguments) {
  if (const auto* builtin = callee.as<Builtin>()) {
    arguments.callee = builtin->name;
    return call_builtin(arguments);
  }
  if (!callee.as<Closure>()) return call_external(callee, arguments);
  Closure function = *callee.as<Closure>();
  if (function.definition != nullptr) {
    if (sees_callers_names(*function.definition)) function.scope = scope_;
    return call_function(function, arguments);
  }
  Nested scope(*this, function.scope);
  std::span<const Syntax> parameters(function.lambda->parts.begin(), function.lambda->parts.end() - 1);
  assign({Syntax::Tuple, "", {parameters.begin(), parameters.end()}, arguments.location},
         Sequence{arguments.positional});
  return evaluate(function.lambda->parts.back());
}

Value Evaluator::call_builtin(const Arguments& call) {
  if (auto found = intrinsics().find(call.callee); found != intrinsics().end()) return found->second(call);
  if (std::optional<Value> value = call_python(call, context_.budget)) return *value;
  fail("{} cannot be used here", call.callee);
}

Value Evaluator::call_function(const Closure& function, const Arguments& /*call*/) {
  fail("{} cannot be called here", function.definition->name);
}

Value Evaluator::call_external(const Value& callee, const Arguments& /*call*/) { fail_expecting("a function", callee); }

Value Evaluator::subscript(const Value& object, const Value& index, Location /*location*/) {
  if (const auto* dict = object.as<Dict>()) {
    for (size_t i = 0; i < dict->items.size(); i += 2) {
      if (describe(dict->items[i]) == describe(index)) return dict->items[i + 1];
    }
    fail("the dict has no entry for {}", describe(index));
  }
  const Sequence& sequence = expect<Sequence>(object, "a tuple to index");
  return index.as<Slice>() ? slice_of(sequence, *index.as<Slice>()) : item_at(object, to_integer(index));
}

Value Evaluator::attribute(const Value& object, const std::string& name) {
  if (const auto* builtin = object.as<Builtin>()) {
    std::string path = builtin->name + "." + name;
    path = usual_spelling(path);
    return python_constant(path).value_or(Builtin{path});
  }
  if (object.as<ThisModule>()) {
    auto found = context_.module_scope->names.find(name);
    if (found == context_.module_scope->names.end()) fail("the module has no function named {}", name);
    return found->second;
  }
  if (const auto* expr = object.as<Expr>(); expr != nullptr && name == "dtype")
    return std::string(dtype_name((*expr)->dtype));
  fail("{} has no attribute {}", describe(object), name);
}

Value Evaluator::operate(const std::string& op, const std::vector<Value>& operands, Location location) {
  if (operands.size() == 1) return apply_unary(op, operands[0]);
  const Value& a = operands[0];
  const Value& b = operands[1];
  if (op == "is" || op == "is not") return (a.is_none() && b.is_none()) == (op == "is");
  if (a.as<std::string>() && b.as<std::string>()) {
    if (op == "+") return *a.as<std::string>() + *b.as<std::string>();
    return apply_binary(op, int64_t{a.as<std::string>()->compare(*b.as<std::string>())}, int64_t{0}, location);
  }
  if (!is_tuple(a) || (op != "+" && op != "*")) return apply_binary(op, a, b, location);
  Sequence result = op == "+" ? *a.as<Sequence>() : Sequence();
  const std::vector<Value>& more = expect<Sequence>(op == "+" ? b : a, "a sequence").items;
  int64_t times = more.empty() ? 0 : op == "+" ? 1 : std::clamp<int64_t>(to_integer(b), 0, kLongestSequence + 1);
  int64_t length = std::ssize(result.items) + times * std::ssize(more);
  if (length > kLongestSequence) fail("a sequence may have at most {} items", kLongestSequence);
  // Before the copies are made, since each item may be large.
  for (size_t i = 0; times > 1 && i < more.size(); ++i) context_.budget.spend_on(more[i], times);
  result.items.reserve(length);
  while (times-- > 0) append(result.items, more);
  return result;
}

// A condition that is known while reading leaves the other side unread, as in Python.
Value Evaluator::evaluate_logic(const Syntax& syntax) {
  Value first = evaluate(syntax.parts[0]);
  bool known = first.is_number() || first.is_none();
  bool truth = first.is_number() && to_scalar(first, DType::Bool).is(1);
  if (syntax.kind == Syntax::Conditional) {
    return known ? evaluate(syntax.parts[truth ? 1 : 2])
                 : choose(first, evaluate(syntax.parts[1]), evaluate(syntax.parts[2]));
  }
  if (known) return truth == (syntax.text == "or") ? first : evaluate(syntax.parts[1]);
  return operate(syntax.text, {first, evaluate(syntax.parts[1])}, syntax.location);
}

Value Evaluator::evaluate_comprehension(const Syntax& syntax) {
  Sequence result;
  Value source = evaluate(syntax.parts[2]);
  Nested scope(*this);
  for (const Value& item : expect<Sequence>(source, "a sequence").items) {
    assign(syntax.parts[1], item);
    if (!syntax.parts[3] || to_integer(evaluate(syntax.parts[3])) != 0)
      result.items.push_back(evaluate(syntax.parts[0]));
  }
  return result;
}

const Value& Evaluator::borrow(const Syntax& syntax, Value& spare) {
  if (syntax.kind == Syntax::Subscript)
    return *located_at(syntax.location, [&] { return &borrow_item(syntax, spare); });
  if (syntax.kind == Syntax::Name) {
    const Value* named = find_local(syntax.text);
    if (named == nullptr && !in_quoted_extent_ && !context_.options.defines.contains(syntax.text))
      named = located_at(syntax.location, [&] { return plain_host_constant(syntax.text); });
    if (named != nullptr && is_tuple(*named)) return *named;
  }
  return spare = evaluate(syntax);
}

const Value& Evaluator::borrow_item(const Syntax& syntax, Value& spare) {
  const Value& object = borrow(syntax.parts[0], spare);
  const bool is_borrowed = &object != &spare;
  Value index = evaluate(syntax.parts[1]);
  if (is_borrowed && index.as<int64_t>()) {
    if (const Value& item = item_at(object, *index.as<int64_t>()); is_tuple(item)) return item;
  }
  // The oldest spelling of a type: T.Buffer[(4,), "float32"].
  bool is_type = object.as<Builtin>() && !object.as<Builtin>()->name.starts_with("metadata");
  Value item =
      is_type ? call(object, {"", syntax.location, to_items(index)}) : subscript(object, index, syntax.location);
  context_.budget.spend_on(item);
  return spare = is_borrowed ? value_of(item) : std::move(item);
}

Value Evaluator::evaluate_length(const Syntax& sequence) {
  Value spare;
  return std::ssize(expect<Sequence>(borrow(sequence, spare), "a sequence").items);
}

Value Evaluator::evaluate_call(const Syntax& syntax) {
  const Syntax& function = syntax.parts[0];
  std::string builtin = builtin_called(syntax);
  if (builtin == "T.Let") return evaluate_let(syntax);
  if (builtin == "len" && syntax.parts.size() == 2) return evaluate_length(syntax.parts[1]);
  prepare_call(builtin, syntax);
  if (function.kind != Syntax::Attribute || !builtin.empty()) {
    Value callee = evaluate(function);
    return call(callee, arguments_of(syntax));
  }
  // A method is a builtin named for its attribute, with the object as its first argument.
  Value object = evaluate(function.parts[0]);
  Arguments arguments = arguments_of(syntax);
  if (object.as<ThisModule>() || object.as<Builtin>())
    return call(attribute(object, function.text), std::move(arguments));
  arguments.positional.insert(arguments.positional.begin(), object);
  return call(Builtin{"." + function.text}, std::move(arguments));
}

// `T.Let(body, where={name: value})`. The value is substituted, since the whole may stand under a condition.
Value Evaluator::evaluate_let(const Syntax& call) {
  const Syntax& last = call.parts.back();
  const Syntax& where = last.kind == Syntax::Keyword ? last.parts[0] : last;
  if (call.parts.size() != 3 || where.kind != Syntax::Dict || where.parts.size() != 2 ||
      where.parts[0].kind != Syntax::Name)
    fail("expected T.Let(expression, where={{name: value}})");
  Value value = evaluate(where.parts[1]);
  Nested scope(*this);
  scope_->names[where.parts[0].text] = value.is_number() ? to_scalar(value) : value;
  return evaluate(call.parts[1]);
}

Value Evaluator::evaluate_format(const Syntax& syntax) {
  std::string text;
  for (const Syntax& part : syntax.parts) text += *evaluate(part).as<std::string>();
  for (std::string_view rest = syntax.text; !rest.empty();) {
    size_t end = rest.find('}');
    if (rest[0] != '{' || rest.starts_with("{{") || end == std::string::npos) {
      text += rest[0];
      rest.remove_prefix(rest.starts_with("{{") || rest.starts_with("}}") ? 2 : 1);
      continue;
    }
    Value field = evaluate(parse_expression(rest.substr(1, end - 1), syntax.location));
    text += field.as<std::string>() ? *field.as<std::string>()
            : field.as<Expr>()      ? size_text(*field.as<Expr>())
                                    : describe(field);
    rest.remove_prefix(end + 1);
  }
  return text;
}

Value Evaluator::evaluate_unlocated(const Syntax& syntax) {
  switch (syntax.kind) {
    case Syntax::Absent: return {};
    case Syntax::Name: return look_up(syntax);
    case Syntax::Number: return parse_number(syntax.text);
    case Syntax::String: return syntax.text;
    case Syntax::Format: return evaluate_format(syntax);
    case Syntax::Attribute: return attribute(evaluate(syntax.parts[0]), syntax.text);
    case Syntax::Call: return evaluate_call(syntax);
    case Syntax::Subscript: {
      Value spare;
      const Value& item = borrow_item(syntax, spare);
      return &item == &spare ? item : value_of(item);
    }
    case Syntax::Slice: return Slice{items_of(syntax.parts)};
    case Syntax::Tuple:
    case Syntax::List: return Sequence{items_of(syntax.parts)};
    case Syntax::Dict: return Dict{items_of(syntax.parts)};
    case Syntax::Unary:
      if (syntax.text == "-" && syntax.parts[0].text == "9223372036854775808") return INT64_MIN;
      return operate(syntax.text, items_of(syntax.parts), syntax.location);
    case Syntax::Binary:
      return syntax.text == "and" || syntax.text == "or"
                 ? evaluate_logic(syntax)
                 : operate(syntax.text, items_of(syntax.parts), syntax.location);
    case Syntax::Conditional: return evaluate_logic(syntax);
    case Syntax::Lambda: return Closure{nullptr, &syntax, scope_};
    case Syntax::Comprehension: return evaluate_comprehension(syntax);
    default: fail("'*' and 'name=' belong among the arguments of a call");
  }
}

Value Evaluator::evaluate(const Syntax& syntax) {
  return located_at(syntax.location, [&] {
    context_.budget.spend(Budget::kExpressionSteps);
    Value value = evaluate_unlocated(syntax);
    context_.budget.spend_on(value);
    return value;
  });
}

void Evaluator::bind(const std::string& name, const Value& value) {
  const auto* size = value.as<UnnamedSize>();
  // One that is not an integer is declared ahead of the T.Let that gives it a value.
  scope_->names[name] = size == nullptr           ? value
                        : is_integer(size->dtype) ? cast(size->dtype, size_named(name))
                                                  : data_var(name, size->dtype);
}

void Evaluator::declare_later_sizes(const Statement& definition) {
  for (const Statement& parameter : definition.parameters) {
    std::string type = context_.script.resolve(dotted_name(parameter.annotation));
    const std::string& name = parameter.target.text;
    if ((type == "T.int32" || type == "T.int64") && !context_.script.constants.contains(name))
      scope_->names[name] = UnnamedSize{*parse_dtype(type.substr(2))};
  }
}

void Evaluator::assign(const Syntax& target, const Value& value) {
  if (target.kind == Syntax::Name) return bind(target.text, value);
  if (target.kind != Syntax::Tuple && target.kind != Syntax::List)
    fail_at(target.location, "expected a name to assign to");
  std::vector<Value> items = to_items(value);
  if (!target.parts.empty() && target.parts.back().kind == Syntax::Starred && items.size() + 1 >= target.parts.size()) {
    Value rest = Sequence{{items.begin() + std::ssize(target.parts) - 1, items.end()}};
    items.resize(target.parts.size());
    items.back() = rest;
  }
  if (items.size() != target.parts.size())
    fail_at(target.location, "expected {} to unpack, found {}", counted(target.parts.size(), "value"), describe(value));
  for (size_t i = 0; i < items.size(); ++i)
    assign(target.parts[i].kind == Syntax::Starred ? target.parts[i].parts[0] : target.parts[i], items[i]);
}

void Evaluator::bind_parameters(const Statement& definition, const Arguments& call) {
  Syntax names{Syntax::Tuple, "", {}, call.location};
  Sequence values{call.positional};
  for (const Statement& parameter : definition.parameters) {
    names.parts.push_back(parameter.target);
    if (names.parts.size() <= values.items.size() || parameter.target.kind == Syntax::Starred) continue;
    Value given = call.optional(SIZE_MAX, parameter.target.text);
    if (given.is_none() && !parameter.value) fail("{} needs its argument {}", definition.name, parameter.target.text);
    values.items.push_back(given.is_none() ? evaluate(parameter.value) : given);
  }
  assign(names, values);
}

Expr Evaluator::to_extent(const Value& value, Location location) {
  if (const auto* text = value.as<std::string>()) {
    Syntax syntax = parse_expression(*text, location);
    // Even "T" or "len" is a size when it stands alone.
    if (syntax.kind == Syntax::Name && find_local(syntax.text) == nullptr) return size_named(syntax.text);
    bool outer = std::exchange(in_quoted_extent_, true);
    Value parsed = evaluate(syntax);
    in_quoted_extent_ = outer;
    return simplify(to_index(parsed));
  }
  return simplify(to_index(value));
}

Exprs Evaluator::to_shape(const Value& value, Location location) {
  Exprs shape;
  for (const Value& item : to_items(value)) shape.push_back(to_extent(item, location));
  return shape;
}

}  // namespace weft::tvmscript
