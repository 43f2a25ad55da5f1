#include <algorithm>
#include <map>
#include <utility>

#include "frontend/tvmscript/syntax.h"

namespace weft::tvmscript {

using ir::fail_at;

namespace {

// Every later stage recurses over these trees.
constexpr int kDeepestExpression = 1000;
constexpr int kDeepestStatement = 200;

constexpr int kNotPrecedence = 3;
constexpr int kComparisonPrecedence = 4;
constexpr int kUnaryPrecedence = 11;

int binary_precedence(const Token& token) {
  static const std::map<std::string_view, int> kTable = {
      {"or", 1}, {"and", 2}, {"<", 4},   {"<=", 4}, {">", 4},  {">=", 4}, {"==", 4}, {"!=", 4},
      {"is", 4}, {"|", 5},   {"^", 6},   {"&", 7},  {"<<", 8}, {">>", 8}, {"+", 9},  {"-", 9},
      {"*", 10}, {"/", 10},  {"//", 10}, {"%", 10}, {"@", 10}, {"**", 12}};
  auto found = token.kind == Token::String ? kTable.end() : kTable.find(token.text);
  return found != kTable.end() ? found->second : 0;
}

bool is_keyword(const Token& token) {
  static const std::vector<std::string> kKeywords = split(
      "and as assert async await break class continue def del elif else except finally for from global if import in is "
      "lambda nonlocal not or pass raise return try while with yield",
      ' ');
  return token.kind == Token::Name && std::ranges::binary_search(kKeywords, token.text);
}

template <class... Parts>
Syntax make(Syntax::Kind kind, std::string text, ir::Location location, Parts... parts) {
  Syntax syntax{kind, std::move(text), {}, location};
  (syntax.parts.push_back(std::move(parts)), ...);
  return syntax;
}

class ExpressionParser {
 public:
  void start(const Line& line) { next_ = line.tokens.data(); }
  const Token& peek() const { return *next_; }
  bool at_end() const { return next_->kind == Token::EndOfLine; }
  const Token& take() { return at_end() ? *next_ : *next_++; }

  bool accept(std::string_view spelling) {
    bool found = peek().is(spelling);
    if (found) take();
    return found;
  }

  [[noreturn]] void unexpected(std::string_view expected) const {
    fail_at(peek().location, "expected {}, found {}", expected,
            at_end()                       ? "the end of the line"
            : peek().kind == Token::String ? "a string"
                                           : "'" + peek().text + "'");
  }

  void expect(std::string_view spelling) {
    if (!accept(spelling)) unexpected(str("'{}'", spelling));
  }

  Syntax name() {
    if (peek().kind != Token::Name || is_keyword(peek())) unexpected("a name");
    const Token& token = take();
    return make(Syntax::Name, token.text, token.location);
  }

  // One or more items with commas between them, as a tuple if there is a comma.
  Syntax tuple(Syntax (ExpressionParser::*item)() = &ExpressionParser::expression) {
    Syntax first = (this->*item)();
    if (!peek().is(",")) return first;
    Syntax all = make(Syntax::Tuple, "", first.location);
    all.parts.push_back(std::move(first));
    while (accept(",") && !at_end() && !peek().is("=") && !peek().is("in") && !peek().is("]"))
      all.parts.push_back((this->*item)());
    return all;
  }

  Syntax target() { return binary(kComparisonPrecedence + 1); }

  Syntax expression() {
    Depth depth(*this);
    ir::Location start = peek().location;
    if (accept("*")) return make(Syntax::Starred, "", start, target());
    if (accept("lambda")) {
      Syntax lambda = make(Syntax::Lambda, "", start);
      lambda.parts = items(":", [&] { return accept("*") ? make(Syntax::Starred, "", start, name()) : name(); });
      lambda.parts.push_back(expression());
      return lambda;
    }
    Syntax value = binary(1);
    if (!accept("if")) return value;
    Syntax condition = binary(1);
    expect("else");
    return make(Syntax::Conditional, "", start, std::move(condition), std::move(value), expression());
  }

  // Items up to and including `closing`, which a comma may precede.
  template <class Item>
  auto items(std::string_view closing, const Item& item) -> std::vector<decltype(item())> {
    std::vector<decltype(item())> all;
    while (!accept(closing)) {
      all.push_back(item());
      if (!peek().is(closing) && !accept(",")) unexpected(str("',' or '{}'", closing));
    }
    return all;
  }

 private:
  // Counts the levels of the tree, which a long chain of operators deepens just as brackets do.
  class Depth {
   public:
    explicit Depth(ExpressionParser& parser) : parser_(parser), before_(parser.depth_) { deepen(); }
    Depth(const Depth&) = delete;
    Depth& operator=(const Depth&) = delete;
    ~Depth() { parser_.depth_ = before_; }

    void deepen() {
      if (++parser_.depth_ > kDeepestExpression)
        fail_at(parser_.peek().location, "an expression may be at most {} deep", kDeepestExpression);
    }

   private:
    ExpressionParser& parser_;
    int before_;
  };

  Syntax binary(int loosest) {
    Depth depth(*this);
    Syntax left = unary();
    Syntax compared;
    while (binary_precedence(peek()) >= loosest) {
      depth.deepen();
      const Token& op = take();
      int precedence = binary_precedence(op);
      std::string spelling = op.is("is") && accept("not") ? "is not" : op.text;
      Syntax right = binary(op.is("**") ? kUnaryPrecedence : precedence + 1);
      Syntax middle = std::exchange(
          compared, precedence == kComparisonPrecedence && binary_precedence(peek()) == precedence ? right : Syntax());
      if (middle) {
        // a < b < c
        left = make(Syntax::Binary, "and", op.location, std::move(left),
                    make(Syntax::Binary, spelling, op.location, std::move(middle), std::move(right)));
      } else {
        left = make(Syntax::Binary, spelling, op.location, std::move(left), std::move(right));
      }
    }
    return left;
  }

  Syntax unary() {
    if (!peek().is("not") && !peek().is("-") && !peek().is("+") && !peek().is("~")) return postfix();
    const Token& op = take();
    return make(Syntax::Unary, op.text, op.location, binary(op.is("not") ? kNotPrecedence : kUnaryPrecedence));
  }

  Syntax argument() {
    if (peek().kind != Token::Name || !next_[1].is("=")) return comprehension(expression());
    const Token& key = take();
    take();
    return make(Syntax::Keyword, key.text, key.location, expression());
  }

  Syntax index() {
    auto optional = [&] { return peek().is(":") || peek().is(",") || peek().is("]") ? Syntax() : expression(); };
    ir::Location start = peek().location;
    Syntax first = peek().is(":") ? Syntax() : expression();
    if (!accept(":")) return first;
    Syntax stop = optional();
    return make(Syntax::Slice, "", start, std::move(first), std::move(stop), accept(":") ? optional() : Syntax());
  }

  Syntax postfix() {
    Depth depth(*this);
    ir::Location start = peek().location;
    for (Syntax value = atom();; depth.deepen()) {
      if (accept(".")) {
        if (peek().kind != Token::Name) unexpected("a name");
        value = make(Syntax::Attribute, take().text, start, std::move(value));
      } else if (accept("(")) {
        value = make(Syntax::Call, "", start, std::move(value));
        for (Syntax& item : items(")", [&] { return argument(); })) value.parts.push_back(std::move(item));
      } else if (accept("[")) {
        value = make(Syntax::Subscript, "", start, std::move(value), tuple(&ExpressionParser::index));
        expect("]");
      } else {
        return value;
      }
    }
  }

  Syntax comprehension(Syntax element) {
    ir::Location start = element.location;
    if (!accept("for")) return element;
    Syntax names = tuple(&ExpressionParser::target);
    expect("in");
    Syntax source = binary(1);
    return make(Syntax::Comprehension, "", start, std::move(element), std::move(names), std::move(source),
                accept("if") ? binary(1) : Syntax());
  }

  Syntax bracketed(Syntax::Kind kind, std::string_view closing, ir::Location start) {
    Syntax all = make(kind, "", start);
    all.parts = items(closing, [&] { return comprehension(expression()); });
    bool lone = all.parts.size() == 1 && !next_[-2].is(",");
    return lone && (kind == Syntax::Tuple || all.parts[0].kind == Syntax::Comprehension) ? std::move(all.parts[0])
                                                                                         : std::move(all);
  }

  Syntax atom() {
    ir::Location start = peek().location;
    if (accept("(")) return bracketed(Syntax::Tuple, ")", start);
    if (accept("[")) return bracketed(Syntax::List, "]", start);
    if (accept("...")) return make(Syntax::Name, "None", start);
    if (accept("{")) {
      Syntax dict = make(Syntax::Dict, "", start);
      items("}", [&] {
        dict.parts.push_back(expression());
        expect(":");
        dict.parts.push_back(expression());
        return 0;
      });
      return dict;
    }
    if (peek().kind == Token::Number) return make(Syntax::Number, take().text, start);
    if (peek().kind == Token::Name && !is_keyword(peek())) return name();
    if (peek().kind != Token::String) unexpected("a value");
    Syntax string = make(Syntax::String, "", start);
    Syntax format = make(Syntax::Format, "", start);
    bool has_fields = false;
    while (peek().kind == Token::String) {
      has_fields |= peek().is_format;
      format.parts.push_back(make(peek().is_format ? Syntax::Format : Syntax::String, peek().text, start));
      string.text += take().text;
    }
    return has_fields ? format : string;
  }

  const Token* next_ = nullptr;
  int depth_ = 0;
};

class StatementParser {
 public:
  StatementParser(const std::vector<Line>& lines, size_t& next) : lines_(lines), next_(next) {}

  // A line can hold several, with semicolons between them.
  void statements(std::vector<Statement>& out) {
    int indent = start_line();
    std::vector<Syntax> decorators;
    while (in_.accept("@")) {
      decorators.push_back(in_.expression());
      end_line();
      if (!continues_at(indent)) in_.unexpected("a function or a class after the decorator");
      start_line();
    }
    Statement statement{Statement::Pass, in_.peek().location};
    statement.decorators = std::move(decorators);
    if (!compound(statement, indent)) return simple_statements(out);
    out.push_back(std::move(statement));
  }

 private:
  int start_line() {
    in_.start(lines_[next_]);
    return lines_[next_++].indent;
  }

  void end_line() {
    if (!in_.at_end()) in_.unexpected("the end of the line");
  }

  bool continues_at(int indent) const { return next_ < lines_.size() && lines_[next_].indent == indent; }

  std::vector<Statement> suite(int indent) {
    in_.expect(":");
    std::vector<Statement> body;
    if (!in_.at_end()) {
      simple_statements(body);
      return body;
    }
    if (next_ == lines_.size() || lines_[next_].indent <= indent) in_.unexpected("an indented block");
    if (++depth_ > kDeepestStatement)
      fail_at(in_.peek().location, "blocks may be nested at most {} deep", kDeepestStatement);
    int inner = lines_[next_].indent;
    while (continues_at(inner)) statements(body);
    --depth_;
    if (next_ < lines_.size() && lines_[next_].indent > indent) {
      fail_at(lines_[next_].tokens[0].location, "expected an indent of {} as on the lines before, found {}", inner,
              lines_[next_].indent);
    }
    return body;
  }

  void branch(Statement& statement, int indent) {
    statement.kind = Statement::If;
    statement.value = in_.expression();
    statement.body = suite(indent);
    if (!continues_at(indent) || (!lines_[next_].tokens[0].is("elif") && !lines_[next_].tokens[0].is("else"))) return;
    start_line();
    ir::Location start = in_.peek().location;
    if (in_.take().is("else")) {
      statement.otherwise = suite(indent);
      return;
    }
    if (++depth_ > kDeepestStatement) fail_at(start, "blocks may be nested at most {} deep", kDeepestStatement);
    branch(statement.otherwise.emplace_back(Statement{Statement::If, start}), indent);
    --depth_;
  }

  void with(Statement& statement, int indent) {
    statement.kind = Statement::With;
    statement.value = in_.expression();
    if (in_.accept("as")) statement.target = in_.target();
    if (!in_.accept(",")) {
      statement.body = suite(indent);
      return;
    }
    if (++depth_ > kDeepestStatement)
      fail_at(statement.location, "blocks may be nested at most {} deep", kDeepestStatement);
    with(statement.body.emplace_back(Statement{Statement::With, in_.peek().location}), indent);
    --depth_;
  }

  Statement parameter() {
    Statement parameter{Statement::Assign, in_.peek().location};
    parameter.target = in_.accept("*") ? make(Syntax::Starred, "", parameter.location, in_.name()) : in_.name();
    if (in_.accept(":")) parameter.annotation = in_.expression();
    if (in_.accept("=")) parameter.value = in_.expression();
    return parameter;
  }

  void definition(Statement& statement) {
    statement.location = in_.peek().location;
    statement.name = in_.name().text;
    if (statement.kind == Statement::Class) {
      if (in_.accept("(")) in_.items(")", [&] { return in_.expression(); });
      return;
    }
    if (in_.accept("[")) statement.type_parameters = in_.items("]", [&] { return parameter().target.text; });
    in_.expect("(");
    statement.parameters = in_.items(")", [&] { return parameter(); });
    if (in_.accept("->")) statement.annotation = in_.expression();
  }

  bool compound(Statement& statement, int indent) {
    if (in_.peek().is("def") || in_.peek().is("class")) {
      statement.kind = in_.take().is("def") ? Statement::Def : Statement::Class;
      definition(statement);
    } else if (!statement.decorators.empty()) {
      in_.unexpected("a function or a class after the decorator");
    } else if (in_.accept("for")) {
      statement.kind = Statement::For;
      statement.target = in_.tuple(&ExpressionParser::target);
      in_.expect("in");
      statement.value = in_.tuple();
    } else if (in_.accept("while")) {
      statement.kind = Statement::While;
      statement.value = in_.expression();
    } else if (in_.accept("if")) {
      branch(statement, indent);
      return true;
    } else if (in_.accept("with")) {
      with(statement, indent);
      return true;
    } else {
      return false;
    }
    statement.body = suite(indent);
    return true;
  }

  Statement simple() {
    static const std::map<std::string_view, Statement::Kind> kKeywords = {{"pass", Statement::Pass},
                                                                          {"break", Statement::Break},
                                                                          {"continue", Statement::Continue},
                                                                          {"return", Statement::Return},
                                                                          {"assert", Statement::Assert}};
    Statement statement{Statement::Expression, in_.peek().location};
    if (auto found = kKeywords.find(in_.peek().text); found != kKeywords.end() && in_.accept(found->first)) {
      statement.kind = found->second;
      if (statement.kind == Statement::Return && !in_.at_end()) statement.value = in_.tuple();
      if (statement.kind == Statement::Assert) statement.value = in_.expression();
      if (statement.kind == Statement::Assert && in_.accept(",")) statement.annotation = in_.expression();
      return statement;
    }
    statement.value = in_.tuple();
    if (in_.peek().kind != Token::Symbol || (!in_.peek().is(":") && !in_.peek().text.ends_with('='))) return statement;
    statement.kind = Statement::Assign;
    statement.target = std::exchange(statement.value, {});
    if (in_.accept(":")) statement.annotation = in_.expression();
    if (in_.at_end()) return statement;
    if (in_.peek().kind != Token::Symbol || !in_.peek().text.ends_with('=')) in_.unexpected("'='");
    statement.name = in_.take().text;
    statement.name.pop_back();
    statement.value = in_.tuple();
    // `a = b = c` is `a, b = c, c`.
    std::vector<Syntax> targets;
    while (statement.name.empty() && in_.accept("=")) targets.push_back(std::exchange(statement.value, in_.tuple()));
    if (targets.empty()) return statement;
    targets.insert(targets.begin(), std::move(statement.target));
    statement.value = {Syntax::Tuple, "", std::vector(targets.size(), statement.value), statement.location};
    statement.target = {Syntax::Tuple, "", std::move(targets), statement.location};
    return statement;
  }

  void simple_statements(std::vector<Statement>& out) {
    do {
      out.push_back(simple());
    } while (in_.accept(";") && !in_.at_end());
    end_line();
  }

  const std::vector<Line>& lines_;
  size_t& next_;
  ExpressionParser in_;
  int depth_ = 0;
};

void walk(const Syntax& syntax, const std::function<bool(const Syntax&)>& visitor) {
  if (!visitor(syntax)) return;
  for (const Syntax& part : syntax.parts) walk(part, visitor);
}

}  // namespace

Statement parse_statement(const std::vector<Line>& lines, size_t& next) {
  std::vector<Statement> statements;
  StatementParser(lines, next).statements(statements);
  if (statements.size() == 1) return std::move(statements[0]);
  Statement several{Statement::Pass, statements[0].location};
  several.body = std::move(statements);
  return several;
}

Syntax parse_expression(std::string_view text, ir::Location origin) {
  std::vector<Line> lines = split_lines(text, origin);
  if (lines.size() != 1) fail_at(origin, "expected one expression, found {}", quote(text));
  ExpressionParser parser;
  parser.start(lines[0]);
  Syntax syntax = parser.tuple();
  if (!parser.at_end()) parser.unexpected("the end of the expression");
  return syntax;
}

std::string dotted_name(const Syntax& syntax) {
  if (syntax.kind != Syntax::Attribute) return syntax.kind == Syntax::Name ? syntax.text : "";
  std::string owner = dotted_name(syntax.parts[0]);
  return owner.empty() ? "" : owner + "." + syntax.text;
}

void walk(const Statement& statement, const std::function<bool(const Syntax&)>& visitor) {
  for (const Statement& parameter : statement.parameters) walk(parameter, visitor);
  for (const Syntax* part : {&statement.target, &statement.annotation, &statement.value}) walk(*part, visitor);
  for (const Statement& inner : statement.body) walk(inner, visitor);
  for (const Statement& inner : statement.otherwise) walk(inner, visitor);
}

}  // namespace weft::tvmscript
