#include "frontend/tvmscript/kernel_reader.h"

#include <algorithm>

#include "ir/simplify.h"

namespace weft::tvmscript {

using namespace ir;

namespace {

// A larger index expression is bound to a variable rather than copied to each use.
constexpr int64_t kLargestSubstituted = 200;

bool assigns(const Syntax& target, const std::string& name) {
  if (target.kind != Syntax::Tuple) return target.kind == Syntax::Name && target.text == name;
  return std::ranges::any_of(target.parts, [&](const Syntax& part) { return assigns(part, name); });
}

// Block axes often reuse a name, and are not assignments to it.
bool is_reassigned(const std::string& name, std::span<const Statement> statements, const Script& script) {
  return std::ranges::any_of(statements, [&](const Statement& statement) {
    if (statement.kind != Statement::Assign)
      return is_reassigned(name, statement.body, script) || is_reassigned(name, statement.otherwise, script);
    if (!assigns(statement.target, name) || statement.annotation) return false;
    return statement.value.kind != Syntax::Call ||
           !script.resolve(dotted_name(statement.value.parts[0])).starts_with("T.axis.");
  });
}

// A status of 0 only says that all went well.
bool is_success(const Syntax& status) {
  bool is_typed =
      status.kind == Syntax::Call && status.parts.size() == 2 && dotted_name(status.parts[0]).ends_with(".int32");
  return is_typed ? is_success(status.parts[1]) : !status || (status.kind == Syntax::Number && status.text == "0");
}

bool is_scalar(const Value& value) { return value.is_number() || value.as<Expr>(); }

std::vector<std::string> names_in(const Syntax& target, size_t count) {
  if (target.kind == Syntax::Name) {
    std::vector<std::string> names(count, target.text);
    for (size_t i = 0; count > 1 && i < count; ++i) names[i] += str("[{}]", i);
    return names;
  }
  std::vector<std::string> names;
  for (const Syntax& part : target.parts) names.push_back(part.text);
  if (names.size() != count ||
      !std::ranges::all_of(target.parts, [](const Syntax& part) { return part.kind == Syntax::Name; })) {
    fail_at(target.location, "expected {} for the loops, found {}", counted(count, "name"), names.size());
  }
  return names;
}

}  // namespace

void KernelReader::read_parameter(const Statement& parameter) {
  std::string name = name_hint_ = parameter.target.text;
  if (!parameter.annotation || name.empty()) fail("expected a type for the parameter, such as T.Buffer or T.handle");
  Value type = evaluate(parameter.annotation);
  Kernel::Parameter& added = kernel_.parameters.emplace_back(Kernel::Parameter{name});
  if (const auto* buffer = type.as<KernelBuffer>()) {
    added.buffer = buffer->storage;
  } else if (type.is_builtin("T.handle") || type.as<Pointer>()) {
    type = handles_[kernel_.parameters.size() - 1] = Pointer{std::make_shared<Buffer>()};
  } else {
    added.dtype = type.as<UnnamedSize>() ? type.as<UnnamedSize>()->dtype : to_dtype(type);
    // An earlier parameter's shape may have named it already.
    auto [size, fresh] = sizes_.try_emplace(name);
    if (fresh)
      size->second = is_float(added.dtype) ? data_var(name, DType::Float64) : parameter_var(name, parameter.location);
    added.var = size->second;
    type = cast(added.dtype, added.var);
    fixed_names_.insert(name);
  }
  scope_->names[name] = type;
}

Kernel KernelReader::run() {
  kernel_ = {definition_.name, definition_.location};
  for (const std::string& name : definition_.type_parameters) bind(name, UnnamedSize{});
  declare_later_sizes(definition_);
  in_signature_ = true;
  for (const Statement& parameter : definition_.parameters)
    located_at(parameter.location, [&] { read_parameter(parameter); });
  in_signature_ = false;
  out_ = &kernel_.body;
  std::span<const Statement> body = definition_.body;
  // A last `return` ends nothing early.
  const Syntax* status = returned(body.back());
  Nested scope(*this);
  read_until_return(status != nullptr && is_success(*status) ? body.first(body.size() - 1) : body);
  for (const auto& [position, pointer] : handles_) {
    // A handle that is never matched takes any tensor, and ignores it.
    kernel_.parameters[position].buffer =
        *pointer.storage
            ? *pointer.storage
            : make_buffer({.name = kernel_.parameters[position].name, .dtype_known = false, .rank_known = false});
  }
  for (const Kernel::Parameter& parameter : kernel_.parameters) {
    for (const Expr& known : parameter.buffer ? parameter.buffer->shape : Exprs{parameter.var})
      region_sizes_.erase(known);
  }
  kernel_.body = located_at(definition_.location, [&] {
    return split_into_phases(std::move(kernel_.body), thread_tags_, reducing_threads_);
  });
  localise_buffers(kernel_.body, thread_tags_);
  kernel_.body = instantiate(std::move(kernel_.body), region_sizes_, {});
  return std::move(kernel_);
}

Body KernelReader::read_body(std::span<const Statement> statements) {
  Nested scope(*this);
  Body body;
  Body* outer = std::exchange(out_, &body);
  read_statements(statements);
  out_ = outer;
  return body;
}

const Syntax* KernelReader::returned(const Statement& statement) {
  if (statement.kind != Statement::Expression) return statement.kind == Statement::Return ? &statement.value : nullptr;
  const Syntax& call = builtin_called(statement.value) == "T.evaluate" ? statement.value.parts.back() : statement.value;
  std::string callee = builtin_called(call);
  if (callee != "T.ret" && callee != "T.thread_return") return nullptr;
  return call.parts.size() > 1 ? &call.parts[1] : &statement.target;
}

bool KernelReader::may_return(std::span<const Statement> statements) {
  return std::ranges::any_of(statements, [&](const Statement& statement) {
    return returned(statement) != nullptr ||
           (statement.kind != Statement::Def && (may_return(statement.body) || may_return(statement.otherwise)));
  });
}

void KernelReader::read_until_return(std::span<const Statement> statements, const Expr& result) {
  Exit outer = std::exchange(exit_, {{}, result, loop_depth_});
  if (may_return(statements)) {
    name_hint_ = "returned";
    exit_.taken = load(allocate({}, {DType::Bool}, std::string("local")).storage, {});
    out_->emplace_back(Store{exit_.taken, boolean(false)});
  }
  read_statements(statements);
  exit_ = std::move(outer);
}

void KernelReader::read_return(const Syntax& value) {
  if (exit_.result) {
    out_->emplace_back(Store{exit_.result, to_scalar(evaluate(value), exit_.result->dtype)});
  } else if (!is_success(value)) {
    fail("a kernel cannot return a value here: it writes its results into buffers");
  }
  out_->emplace_back(Store{exit_.taken, boolean(true)});
  thread_has_returned_ |= bound_loop_depth_ > 0;
}

void KernelReader::read_statements(std::span<const Statement> statements) {
  while (!statements.empty()) {
    const Statement& statement = statements.front();
    statements = statements.subspan(1);
    bool is_call = statement.kind == Statement::Expression || statement.kind == Statement::Assign;
    std::string callee = is_call ? builtin_called(statement.value) : "";
    if (callee == "T.launch_thread" || callee == "T.cta_id" || callee == "T.thread_id") {
      return located_at(statement.location, [&] { read_thread_launch(statement.value, statement.target, statements); });
    }
    located_at(statement.location, [&] { read_statement(statement, statements); });
    if (!exit_.taken || !may_return({&statement, 1})) continue;
    if (loop_depth_ > exit_.loop_depth) {
      out_->emplace_back(If{exit_.taken, {Break{}}, {}});
    } else if (!statements.empty()) {
      Body rest = read_body(statements);
      out_->emplace_back(If{~exit_.taken, std::move(rest), {}});
      return;
    }
  }
}

Expr KernelReader::pinned(const Expr& value, const std::string& name) {
  bool settled = value.is(Op::Var) || value.is(Op::Const);
  if (settled || out_ == nullptr ||
      (!is_float(value->dtype) && value->size <= kLargestSubstituted && is_vm_expression(to_index(value))))
    return value;
  Expr var = data_var(name, value->dtype);
  out_->emplace_back(Let{var, value});
  return var;
}

void KernelReader::bind(const std::string& name, const Value& value) {
  bool computed = value.as<Expr>() || (value.as<Sequence>() && value.as<Sequence>()->kind == Sequence::Vector);
  if (!computed || out_ == nullptr) return Evaluator::bind(name, value);
  Evaluator::bind(name, for_each_lane({value}, [&](const std::vector<Value>& in) -> Value {
                    return pinned(to_scalar(in[0]), name);
                  }));
}

void KernelReader::read_assignment(const Statement& statement, std::span<const Statement> later) {
  const Syntax& target = statement.target;
  name_hint_ = target.text;
  // An annotation may be a dtype, or say that the name is constant, or be a type that the value has anyway.
  std::string annotation = context_.script.resolve(dotted_name(
      statement.annotation.kind == Syntax::Subscript ? statement.annotation.parts[1] : statement.annotation));
  std::optional<DType> dtype = annotation.starts_with("T.") ? parse_dtype(annotation.substr(2)) : std::nullopt;
  Value value = statement.value ? evaluate(statement.value) : Value(int64_t{0});
  if (!statement.name.empty()) value = operate(statement.name, {evaluate(target), value}, statement.location);
  if (dtype && is_scalar(value)) value = to_scalar(value, *dtype);

  if (annotation == "T.let") fixed_names_.insert(target.text);
  if (builtin_called(statement.value).starts_with("T.axis.") || annotation == "T.let") return assign(target, value);
  // An annotation declares a new name, even if one like it is in scope.
  if (statement.annotation && target.kind == Syntax::Name) scope_->names[target.text] = Value();
  store(target, value, later);
}

void KernelReader::store(const Syntax& target, const Value& value, std::span<const Statement> later) {
  if (target.kind == Syntax::Subscript) {
    Value buffer = evaluate(target.parts[0]);
    access(expect<KernelBuffer>(buffer, "a buffer to store into"), evaluate(target.parts[1]), target.location, &value);
    return;
  }
  if (target.kind == Syntax::Tuple && value.as<Sequence>() && to_items(value).size() == target.parts.size() &&
      target.parts.back().kind != Syntax::Starred) {
    // Every item is computed before any is stored.
    std::vector<Value> items = to_items(value);
    for (size_t i = 0; i < items.size(); ++i) {
      if (items[i].as<Expr>()) items[i] = pinned(to_scalar(items[i]), target.parts[i].text);
    }
    for (size_t i = 0; i < items.size(); ++i) store(target.parts[i], items[i], later);
    return;
  }
  if (target.kind != Syntax::Name || !is_scalar(value)) return assign(target, value);
  const Value* known = find_local(name_hint_ = target.text);
  if (known != nullptr && is_scalar(*known) && fixed_names_.contains(target.text) &&
      !scope_->names.contains(target.text)) {
    fail("{} is a parameter or a T.let, and cannot change; copy it to another name first", target.text);
  }
  if (known == nullptr || !known->as<MutableScalar>()) {
    if (!is_reassigned(target.text, later, context_.script)) return assign(target, value);
    KernelBuffer cell = allocate({}, {to_scalar(value)->dtype}, std::string("local"));
    known = &(scope_->names[target.text] = MutableScalar{load(cell.storage, {})});
  }
  const Expr& cell = known->as<MutableScalar>()->cell;
  if (is_float(to_scalar(value)->dtype) && !is_float(cell->dtype)) {
    fail("{0} is {1}, and cannot take a {2}; declare it as `{0}: T.{2} = ...`", target.text, dtype_name(cell->dtype),
         dtype_name(to_scalar(value)->dtype));
  }
  access({cell->buffer, cell->dtype}, Sequence{}, target.location, &value);
}

std::vector<KernelReader::LoopRange> KernelReader::loop_ranges(const Syntax& iterator) {
  static const std::vector<std::string> kLoops =
      split("range T.serial T.parallel T.vectorized T.unroll T.thread_binding T.grid", ' ');
  if (!has(kLoops, builtin_called(iterator))) fail_at(iterator.location, "expected one of {} after 'in'", join(kLoops));
  Arguments call = arguments_of(iterator);
  auto range = [&](const Value& start, const Value& stop, int64_t step) {
    if (step == 0 || step == INT64_MIN) fail("a loop's step cannot be {}", step);
    Expr first = pinned(to_index(start), "start");
    Expr span = step > 0 ? to_index(stop) - first : first - to_index(stop);
    bool wide = bits_of(to_scalar(start)->dtype) == 64 || bits_of(to_scalar(stop)->dtype) == 64;
    return LoopRange{first, pinned(simplify(ceil_div(span, std::abs(step))), "turns"),
                     wide ? DType::Int64 : DType::Int32, step};
  };
  std::vector<LoopRange> ranges;
  if (call.callee == "T.grid") {
    for (const Value& extent : call.positional.size() == 1 ? to_items(call.positional[0]) : call.positional) {
      std::vector<Value> ends = to_items(extent);
      if (ends.empty() || ends.size() > 2) fail_expecting("an extent", extent);
      ranges.push_back(range(ends.size() == 2 ? ends[0] : int64_t{0}, ends.back(), 1));
    }
    return ranges;
  }
  std::erase_if(call.positional, [](const Value& value) { return value.as<std::string>() != nullptr; });
  Value stop = call.optional(1, "stop");
  Value step = call.optional(2, "step");
  Value first = call.required(0, "start");
  return {
      range(stop.is_none() ? int64_t{0} : first, stop.is_none() ? first : stop, step.is_none() ? 1 : to_integer(step))};
}

void KernelReader::emit_loops(const std::vector<LoopRange>& ranges, const std::vector<std::string>& names,
                              std::span<const Statement> body) {
  Nested scope(*this);
  Axes outer_threads = threads_;
  Axes axes;
  Sequence values;
  for (size_t i = 0; i < ranges.size(); ++i) {
    axes.push_back(make_axis(names[i], ranges[i].extent));
    Expr value = ranges[i].start + axes[i].var * ranges[i].step;
    loops_[value] = ranges[i];
    if (!ranges[i].thread.empty()) thread_tags_[axes[i].var] = ranges[i].thread;
    if (!ranges[i].thread.empty() && !is_block_tag(ranges[i].thread)) threads_.push_back(axes[i]);
    values.items.push_back(scope_->names[names[i]] = cast(ranges[i].dtype, value));
  }
  // `for indices in T.grid(...)` binds them all as one tuple.
  if (!names.empty() && names[0].ends_with(']')) scope_->names[names[0].substr(0, names[0].find('['))] = values;
  ++loop_depth_;
  Body inner = !ranges.empty() && !ranges[0].thread.empty() ? read_thread_body(body) : read_body(body);
  --loop_depth_;
  threads_ = std::move(outer_threads);
  // A `return` leaves every loop of a grid.
  for (bool leaves = axes.size() > 1 && ranges[0].thread.empty() && may_return(body); leaves && axes.size() > 1;
       axes.pop_back())
    inner = {For{axes.back(), std::move(inner)}, If{exit_.taken, {Break{}}, {}}};
  append(*out_, nest_loops(axes, std::move(inner)));
}

// A `return` ends only its own thread's turn.
Body KernelReader::read_thread_body(std::span<const Statement> statements) {
  if (thread_has_returned_) fail("a thread that may have returned cannot be bound again");
  Nested scope(*this);
  Body body;
  Body* outer = std::exchange(out_, &body);
  ++bound_loop_depth_;
  read_until_return(statements);
  if (--bound_loop_depth_ == 0) thread_has_returned_ = false;
  out_ = outer;
  return body;
}

void KernelReader::read_loop(const Statement& statement) {
  std::vector<LoopRange> ranges = loop_ranges(statement.value);
  if (builtin_called(statement.value) == "T.thread_binding") {
    Arguments call = arguments_of(statement.value);
    Value tag = call.optional(SIZE_MAX, "thread");
    ranges[0].thread =
        expect<std::string>(tag.is_none() ? call.positional.back() : tag, "a thread such as \"threadIdx.x\"");
  }
  emit_loops(ranges, names_in(statement.target, ranges.size()), statement.body);
}

void KernelReader::read_thread_launch(const Syntax& call, const Syntax& target, std::span<const Statement> body) {
  Arguments arguments = arguments_of(call);
  if (arguments.callee != "T.launch_thread") {
    std::vector<LoopRange> ranges;
    for (const Value& extent : to_items(arguments.required(0, "extents"))) {
      if (ranges.size() == 3) fail("{} takes at most 3 extents", arguments.callee);
      std::string tag = str("{}.{}", arguments.callee == "T.cta_id" ? "blockIdx" : "threadIdx", "xyz"[ranges.size()]);
      ranges.push_back({0, pinned(to_index(extent), "threads"), DType::Int32, 1, tag});
    }
    return emit_loops(ranges, names_in(target ? target : Syntax{Syntax::Name, "thread"}, ranges.size()), body);
  }
  Value extent = arguments.required(1, "extent");
  Value thread = arguments.required(0, "thread");
  // TVM prints a thread that an attribute names as a plain variable, such as blockIdx_y.
  if (size_t mark = call.parts[1].text.find("Idx_"); thread.as<Expr>() && mark != std::string::npos)
    thread = call.parts[1].text.substr(0, mark + 3) + "." + call.parts[1].text.substr(mark + 4, 1);
  std::string tag = expect<std::string>(thread, "a thread such as \"threadIdx.x\"");
  std::string name = target ? target.text : call.parts[1].kind == Syntax::Name ? call.parts[1].text : "thread";
  emit_loops({{0, pinned(to_index(extent), "threads"), to_scalar(extent)->dtype, 1, tag}}, {name}, body);
}

void KernelReader::read_assertion(const Syntax& condition, const Syntax& message, Location location) {
  std::string reason;
  for (const Value& part : to_items(evaluate(message)))
    reason += part.as<std::string>() ? ": " + *part.as<std::string>() : "";
  std::string text = str("{}: an assertion of {} failed{}", context_.source.place(location), definition_.name, reason);
  out_->emplace_back(Evaluate{check(to_scalar(evaluate(condition), DType::Bool), 0, text)});
}

void KernelReader::read_expression(const Syntax& expression) {
  std::string name = builtin_called(expression);
  if (name == "T.Assert" && expression.parts.size() > 2)
    return read_assertion(expression.parts[1], expression.parts[2], expression.location);
  // T.attr only annotates, except when it names a reducer.
  if (name == "T.attr" && expression.parts.size() > 1 && builtin_called(expression.parts[1]) == "T.comm_reducer")
    evaluate(expression.parts[1]);
  if (auto known = builtins().find(name); known == builtins().end() || known->second != nullptr) evaluate(expression);
}

void KernelReader::read_with(const Statement& statement) {
  std::string construct = builtin_called(statement.value);
  if (construct == "T.launch_thread") return read_thread_launch(statement.value, statement.target, statement.body);
  if (construct == "T.block" || construct == "T.sblock") {
    blocks_.emplace_back();
    Body body = read_body(statement.body);
    Expr predicate = blocks_.back().predicate;
    blocks_.pop_back();
    // The bindings that the predicate needs stay ahead of it.
    auto needed = std::ranges::find_if(body.rbegin(), body.rend(), [&](const Stmt& stmt) {
      return stmt.as<Let>() && uses(predicate, stmt.as<Let>()->var);
    });
    out_->insert(out_->end(), body.begin(), needed.base());
    body.erase(body.begin(), needed.base());
    return append(*out_, predicate.is(1) ? std::move(body) : Body{If{predicate, std::move(body), {}}});
  }
  if (construct == "T.init") {
    Expr first_turn = open_block({construct}).first_turn;
    Body body = read_body(statement.body);
    out_->emplace_back(If{first_turn, std::move(body), {}});
    return;
  }
  Nested scope(*this);
  name_hint_ = statement.target.text;
  if (statement.target) {
    assign(statement.target, evaluate(statement.value));
  } else {
    read_expression(statement.value);
  }
  read_statements(statement.body);
}

void KernelReader::read_if(const Statement& statement) {
  Value condition = evaluate(statement.value);
  if (condition.is_number())
    return read_statements(to_scalar(condition, DType::Bool).is(1) ? statement.body : statement.otherwise);
  Body then_body = read_body(statement.body);
  Body else_body = read_body(statement.otherwise);
  out_->emplace_back(If{to_scalar(condition, DType::Bool), std::move(then_body), std::move(else_body)});
}

void KernelReader::read_statement(const Statement& statement, std::span<const Statement> later) {
  if (const Syntax* value = returned(statement)) return read_return(*value);
  switch (statement.kind) {
    case Statement::Return:
    case Statement::Pass: return;
    case Statement::Assign: return read_assignment(statement, later);
    case Statement::For: return read_loop(statement);
    case Statement::With: return read_with(statement);
    case Statement::If: return read_if(statement);
    case Statement::Def: return bind(statement.name, Closure{&statement, nullptr, scope_});
    case Statement::Break: jump({"T.break_loop"}); return;
    case Statement::Continue: jump({"T.continue_loop"}); return;
    case Statement::Expression: return read_expression(statement.value);
    case Statement::While: {
      // A macro in the condition may bring statements, which every turn must run.
      Body turn;
      Body* outer = std::exchange(out_, &turn);
      Expr condition = to_scalar(evaluate(statement.value), DType::Bool);
      out_ = outer;
      if (!turn.empty()) turn.emplace_back(If{~std::exchange(condition, boolean(true)), {Break{}}, {}});
      ++loop_depth_;
      append(turn, read_body(statement.body));
      --loop_depth_;
      out_->emplace_back(While{condition, std::move(turn)});
      return;
    }
    case Statement::Assert: return read_assertion(statement.value, statement.annotation, statement.location);
    case Statement::Class: fail("a kernel cannot define a class");
  }
}

// The body of a macro, or of another kernel, is read in place. A macro's arguments stand for their expressions, as in
// TVM.
Value KernelReader::call_function(const Closure& function, const Arguments& call) {
  const Statement& callee = *function.definition;
  bool is_kernel = context_.script.decoration_of(callee) == "T.prim_func";
  if (!is_kernel && context_.script.role_of(callee) == "R.function")
    fail("a kernel cannot call the graph function {}", callee.name);
  auto outer_sizes = is_kernel ? std::exchange(sizes_, {}) : sizes_;
  Nested scope(*this, function.scope);
  Body* out = std::exchange(out_, nullptr);
  bind_parameters(callee, call);
  // A function of scalars alone has no effect that could change its arguments.
  if (context_.script.role_of(callee) == "T.prim_func") out_ = out;
  for (const Statement& parameter : is_kernel ? std::span(callee.parameters) : std::span<const Statement>()) {
    // Another kernel takes a buffer as its address, and a scalar as its value.
    Value given = evaluate(parameter.target);
    if (given.as<KernelBuffer>()) given = address({"", call.location, {given}});
    if (builtin_called(parameter.annotation) == "T.Buffer") {
      given = alias(*address({"", call.location, {given}}).as<Pointer>(), arguments_of(parameter.annotation), 0);
    } else if (is_scalar(given)) {
      given = to_scalar(given, to_dtype(evaluate(parameter.annotation)));
    }
    bind(parameter.target.text, given);
  }
  out_ = out;
  Value result = read_called_body(callee);
  sizes_ = std::move(outer_sizes);
  return result;
}

Value KernelReader::read_called_body(const Statement& definition) {
  const Syntax* last = returned(definition.body.back());
  std::span<const Statement> steps =
      std::span(definition.body).first(definition.body.size() - (last != nullptr ? 1 : 0));
  std::string stated = context_.script.resolve(dotted_name(definition.annotation));
  std::optional<DType> dtype = parse_dtype(stated.starts_with("T.") ? stated.substr(2) : "");
  bool is_plain_python = context_.script.decoration_of(definition).empty();
  // A function that only names the parts of its result is one expression, and so can stand under a condition.
  auto only_names = [&](const Statement& step) {
    if (step.kind == Statement::Expression)
      return step.value.kind == Syntax::String || builtin_called(step.value) == "T.func_attr";
    return step.kind == Statement::Assign && step.target.kind == Syntax::Name &&
           !builtins().contains(builtin_called(step.value)) &&
           (is_plain_python ||
            !is_reassigned(step.target.text, steps.subspan(&step - steps.data() + 1), context_.script));
  };
  bool is_expression = last != nullptr && std::ranges::all_of(steps, only_names);
  if (!is_expression && out_ == nullptr) fail("{} has statements, so it cannot be called here", definition.name);
  if (may_return(steps)) {
    name_hint_ = definition.name;
    Expr cell = dtype ? load(allocate({}, {*dtype}, std::string("local")).storage, {}) : Expr();
    if (cell) out_->emplace_back(Store{cell, integer(*dtype, 0)});
    read_until_return(definition.body, cell);
    return cell ? cell : Value();
  }
  Body* out = std::exchange(out_, is_expression ? nullptr : out_);
  if (is_expression && is_plain_python) {
    // Python binds the name anew, whatever it stood for before.
    for (const Statement& step : steps) {
      if (step.kind != Statement::Assign) continue;
      Value value = evaluate(step.value);
      bind(step.target.text,
           step.name.empty() ? value : operate(step.name, {evaluate(step.target), value}, step.location));
    }
  } else {
    read_until_return(steps);
  }
  out_ = out;
  Value result = last != nullptr ? evaluate(*last) : Value();
  return dtype && last != nullptr ? to_scalar(result, *dtype) : result;
}

Kernel read_kernel(Context& context, const Statement& definition) { return KernelReader(context, definition).run(); }

}  // namespace weft::tvmscript
