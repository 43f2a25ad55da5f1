#include "ir/print_loops.h"

#include <algorithm>
#include <cmath>

#include "ir/atomics.h"

namespace weft::ir {
namespace {

constexpr size_t kLongestIdentifier = 60;

// Python's keywords, and the names that printed modules rely on.
bool is_reserved(std::string_view word) {
  static const std::vector<std::string> words = split(
      "and as assert async await break class continue def del elif else except finally for from global if import in is "
      "lambda nonlocal not or pass raise return try while with yield None True False T R I Module cls range float "
      "metadata",
      ' ');
  return has(words, std::string(word));
}

// Python's precedence, loosest first.
enum Precedence : uint8_t { kLoosest, kComparison, kSum, kProduct, kTightest };

struct Spelling {
  std::string_view text;
  Precedence precedence = kTightest;
};

Spelling spelling(const Expr& expr) {
  switch (expr->op) {
    case Op::Add: return {"+", kSum};
    case Op::Sub: return {"-", kSum};
    case Op::Mul: return {"*", kProduct};
    case Op::Div: return is_float(expr->dtype) ? Spelling{"/", kProduct} : Spelling{"T.truncdiv"};
    case Op::Rem: return {"T.truncmod"};
    case Op::FloorDiv: return {"//", kProduct};
    case Op::FloorMod: return {"%", kProduct};
    case Op::Min: return {"T.min"};
    case Op::Max: return {"T.max"};
    case Op::Eq: return {"==", kComparison};
    case Op::Ne: return {"!=", kComparison};
    case Op::Lt: return {"<", kComparison};
    case Op::Le: return {"<=", kComparison};
    case Op::And: return {"T.bitwise_and"};
    case Op::Or: return {"T.bitwise_or"};
    case Op::Xor: return {"T.bitwise_xor"};
    case Op::Not: return {"T.bitwise_not"};
    case Op::Shl: return {"T.shift_left"};
    case Op::Shr: return {"T.shift_right"};
    case Op::Neg: return {"-"};
    case Op::Abs: return {"T.abs"};
    case Op::Popcount: return {"T.popcount"};
    case Op::LeadingZeros: return {"T.leading_zeros"};
    case Op::Select: return {"T.Select"};
    case Op::IfThenElse: return {"T.if_then_else"};
    default: return {};
  }
}

class ExprPrinter {
 public:
  // Without `names`, variables keep the user's own.
  ExprPrinter(Names* names, bool bare_integers) : names_(names), bare_integers_(bare_integers) {}

  // `typed` says that the context gives an int64 literal its type.
  std::string print(const Expr& expr, bool typed = false, Precedence context = kLoosest) {
    auto [text, precedence] = spelling(expr);
    if (precedence != kTightest) {
      auto tighter = static_cast<Precedence>(precedence + 1);
      std::string both =
          str("{} {} {}", print(expr[0], !expr[1].is(Op::Const), precedence == kComparison ? tighter : precedence),
              text, print(expr[1], !expr[0].is(Op::Const), tighter));
      return precedence < context ? "(" + both + ")" : both;
    }
    auto operands = [&] { return join_each(expr->operands, [&](const Expr& operand) { return print(operand); }); };
    switch (expr->op) {
      case Op::Const: return literal(expr, typed);
      case Op::Var: return names_ != nullptr ? names_->of(expr) : expr->text;
      case Op::Load: return access(expr);
      case Op::Cast: return str("T.Cast({}, {})", quote(dtype_name(expr->dtype)), operands());
      case Op::Reinterpret: return str("T.reinterpret({}, {})", quote(dtype_name(expr->dtype)), operands());
      case Op::Math: return str("T.{}({})", expr->text == "roundeven" ? "round" : expr->text, operands());
      case Op::Check:
        return str("T.checked({}, {})", operands(),
                   names_ != nullptr && names_->anonymous() ? "\"\"" : quote(expr->text));
      case Op::Ramp: return str("T.Ramp({}, {})", operands(), expr->lanes);
      case Op::Broadcast: return str("T.Broadcast({}, {})", operands(), expr->lanes);
      case Op::IsAligned: return str("T.is_aligned({}, {})", name(expr->buffer), expr->value.bits);
      case Op::Shuffle:
        return str("T.Shuffle([{}], [{}])", operands(),
                   join_each(expr->text, [](char position) { return std::to_string(static_cast<uint8_t>(position)); }));
      case Op::Prefetch: return str("T.prefetch({}, {})", name(expr->buffer), operands());
      case Op::Exchange: return str("T.warp_exchange({})", operands());
      case Op::CopiesInBackground: return "T.copies_in_background()";
      case Op::StartProduct: return str("T.start_product({}, {})", name(expr->buffer), operands());
      case Op::FinishProduct: return str("T.finish_product({})", name(expr->buffer));
      default: return str("{}({})", text, operands());
    }
  }

 private:
  std::string name(const Buffer& buffer) { return names_ != nullptr ? names_->of(buffer) : buffer->name; }

  std::string literal(const Expr& expr, bool typed) const {
    std::string value = scalar_text(expr->dtype, convert(expr->value, expr->dtype, expr->dtype));
    if (expr->dtype == DType::Int64 && (typed || bare_integers_)) return value;
    if (is_float(expr->dtype) && !std::isfinite(expr->value.as_float())) value = quote(value);
    return str("T.{}({})", dtype_name(expr->dtype), value);
  }

  std::string access(const Expr& expr) {
    const Access& how = expr->access;
    std::vector<std::string> indices;
    for (const Expr& operand : expr->operands) indices.push_back(print(operand, true));
    if (!how.masked && !how.aligned && !how.streaming)
      return str("{}[{}]", name(expr->buffer), indices.empty() ? "()" : join(indices));
    return str("{}.access({}{}{})[{}]", name(expr->buffer), how.masked ? "mask=" + indices[1] + ", " : "",
               how.streaming ? "streaming=True, " : "", how.aligned ? "aligned=True" : "aligned=False", indices[0]);
  }

  Names* names_;
  bool bare_integers_;
};

class KernelPrinter {
 public:
  KernelPrinter(const LoopFunction& function, int indent, bool anonymous)
      : function_(function), names_(anonymous), indent_(indent) {
    visit(function.body, [&](const Expr& node) {
      if (node->access.flat) add_once(flat_, node->buffer);
    });
  }

  std::string run() {
    std::vector<std::string> parameters;
    std::vector<std::string> matches;
    Exprs declared = function_.scalars;
    std::vector<std::string> declarations;
    for (const Buffer& buffer : function_.buffers) {
      // A scheduled kernel is not told the length of its buffers.
      Exprs shape = has(flat_, buffer) ? Exprs{size_var(buffer->name + "_length")} : buffer->shape;
      bool symbolic = false;
      for (const Expr& extent : shape) {
        visit(extent, [&](const Expr& node) {
          symbolic |= node.is(Op::Var);
          if (!node.is(Op::Var) || has(declared, node)) return;
          declared.push_back(node);
          declarations.push_back(names_.of(node) + " = T.int64()");
        });
      }
      std::string type = str("{}, {}", print_shape(shape, names_), quote(dtype_name(buffer->dtype)));
      std::string handle = symbolic ? names_.fresh(buffer->name + "_handle") : "";
      parameters.push_back(symbolic ? handle + ": T.handle" : str("{}: T.Buffer({})", names_.of(buffer), type));
      if (symbolic) matches.push_back(str("{} = T.match_buffer({}, {})", names_.of(buffer), handle, type));
    }
    for (const Expr& scalar : function_.scalars)
      parameters.push_back(str("{}: T.{}", names_.of(scalar), dtype_name(scalar->dtype)));
    line("@T.prim_func(private=True)");
    line(str("def {}({}):", names_.anonymous() ? "kernel" : function_.name, join(parameters)));
    ++indent_;
    append(declarations, matches);
    for (const std::string& declaration : declarations) line(declaration);
    --indent_;
    print_body(function_.body);
    return out_;
  }

 private:
  void line(std::string_view text) { out_ += str("{:{}}{}\n", "", 4 * indent_, text); }
  std::string text(const Expr& expr) { return print(expr, names_); }

  void print_loop(const For& loop) {
    static constexpr std::array kKinds = {"range({})",
                                          "T.unroll({})",
                                          "T.vectorized({})",
                                          "T.parallel({})",
                                          "T.thread_binding({}, thread=\"blockIdx.x\")",
                                          "T.thread_binding({}, thread=\"threadIdx.x\")"};
    std::string range = str(fmt::runtime(kKinds[static_cast<size_t>(loop.kind)]), text(loop.axis.extent));
    line(str("for {} in {}:", names_.of(loop.axis.var), range));
    print_body(loop.body);
  }

  void print_stmt(const Stmt& stmt) {
    if (const auto* loop = stmt.as<For>()) return print_loop(*loop);
    if (const auto* loop = stmt.as<While>()) {
      line(str("while {}:", text(loop->condition)));
      return print_body(loop->body);
    }
    if (const auto* branch = stmt.as<If>()) {
      line(str("if {}:", text(branch->condition)));
      print_body(branch->then_body);
      if (branch->else_body.empty()) return;
      line("else:");
      return print_body(branch->else_body);
    }
    if (const auto* let = stmt.as<Let>()) return line(str("{} = {}", names_.of(let->var), text(let->value)));
    if (const auto* store = stmt.as<Store>()) {
      std::string target = text(store->target);
      return line(atomic_combiner(store->target)
                      ? str("T.atomic_{}({}, {})", store->target->text, target, text(store->value))
                      : str("{} = {}", target, text(store->value)));
    }
    if (const auto* evaluate = stmt.as<Evaluate>()) return line(str("T.evaluate({})", text(evaluate->value)));
    if (const auto* allocate = stmt.as<Allocate>()) {
      static constexpr std::array kScopes = {"", ", scope=\"shared\"", ", scope=\"local\""};
      const Buffer& buffer = allocate->buffer;
      return line(str("{} = T.alloc_buffer({}, {}{})", names_.of(buffer),
                      print_shape(has(flat_, buffer) ? Exprs{element_count(buffer)} : buffer->shape, names_),
                      quote(dtype_name(buffer->dtype)), kScopes[static_cast<size_t>(buffer->scope)]));
    }
    if (const auto* barrier = stmt.as<Barrier>(); barrier != nullptr && barrier->batches_in_flight)
      line(str("T.wait_for_copies({})", *barrier->batches_in_flight));
    line(stmt.as<Break>() ? "break" : stmt.as<Continue>() ? "continue" : "T.tvm_storage_sync(\"shared\")");
  }

  void print_body(const Body& body) {
    ++indent_;
    if (body.empty()) line("pass");
    for (const Stmt& stmt : body) print_stmt(stmt);
    --indent_;
  }

  const LoopFunction& function_;
  Names names_;
  int indent_;
  std::vector<Buffer> flat_;
  std::string out_;
};

}  // namespace

std::string Names::fresh(std::string_view hint) {
  std::string base;
  for (char c : anonymous_ ? "v" : hint.substr(0, kLongestIdentifier)) {
    bool plain = is_letter(c) || is_digit(c);
    if (plain || (!base.empty() && base.back() != '_')) base += plain ? c : '_';
  }
  if (base.empty() || is_digit(base[0]) || is_reserved(base)) base = "v_" + base;
  std::string name = base;
  while (uses_.contains(name)) name = str("{}_{}", base, ++uses_[base]);
  uses_[name] = 0;
  return name;
}

const std::string& Names::of(int64_t serial, std::string_view hint) {
  auto [entry, added] = assigned_.try_emplace(serial);
  if (added) entry->second = fresh(hint);
  return entry->second;
}

std::string print(const Expr& expr, Names& names) { return ExprPrinter(&names, false).print(expr); }

std::string print_size(const Expr& size, Names& names) { return ExprPrinter(&names, true).print(size); }

std::string print_shape(const Exprs& shape, Names& names) {
  return str("({}{})", join_each(shape, [&](const Expr& extent) { return print_size(extent, names); }),
             shape.size() == 1 ? "," : "");
}

std::string print(const LoopFunction& function, int indent, bool anonymous) {
  return KernelPrinter(function, indent, anonymous).run();
}

std::string size_text(const Expr& size) { return ExprPrinter(nullptr, true).print(size); }

std::string type_text(const Buffer& buffer) {
  return str("{}[{}]", buffer->dtype_known ? dtype_name(buffer->dtype) : "tensor",
             buffer->rank_known ? join_each(buffer->shape, size_text) : "...");
}

}  // namespace weft::ir
