// The syntax tree of the Python that TVMScript is written in, and its parser.
#pragma once

#include <functional>
#include <span>

#include "frontend/tvmscript/lexer.h"

namespace weft::tvmscript {

/// An expression.
struct Syntax {
  enum Kind : uint8_t {
    /// A part that was left out.
    Absent,
    Name,
    Number,
    String,
    /// Strings written side by side, one of which is an f-string. Each of those is a Format with no parts.
    Format,
    /// parts[0].text
    Attribute,
    /// parts[0](parts[1], ...)
    Call,
    /// text=parts[0], among a call's arguments.
    Keyword,
    Starred,
    /// parts[0][parts[1]]
    Subscript,
    /// parts[0]:parts[1]:parts[2]
    Slice,
    Tuple,
    List,
    /// Keys and values in turn.
    Dict,
    /// The operator is `text`.
    Unary,
    Binary,
    /// parts[1] if parts[0] else parts[2]
    Conditional,
    /// The parameters, then the body.
    Lambda,
    /// [parts[0] for parts[1] in parts[2] if parts[3]]
    Comprehension,
  };

  Kind kind = Absent;
  std::string text;
  std::vector<Syntax> parts;
  ir::Location location;

  explicit operator bool() const { return kind != Absent; }
};

struct Statement {
  enum Kind : uint8_t {
    Pass,
    Expression,
    /// target: annotation = value. With `name`, it is an update such as +=, and that is the operator.
    Assign,
    /// for target in value
    For,
    While,
    If,
    /// with value as target
    With,
    /// `annotation` is the result's. Each of `parameters` is an Assign, whose value is its default.
    Def,
    Class,
    Return,
    Break,
    Continue,
    /// assert value, annotation
    Assert,
  };

  Kind kind = Pass;
  ir::Location location;
  std::string name;
  Syntax target;
  Syntax annotation;
  Syntax value;
  std::vector<Statement> body;
  std::vector<Statement> otherwise;
  std::vector<Statement> parameters;
  /// The names in `def f[M, N]`.
  std::vector<std::string> type_parameters;
  std::vector<Syntax> decorators;
};

/// Parses the statement that starts at `lines[next]`, with its decorators and body, and moves `next` past it.
/// Several on one line come back as the body of a Pass.
Statement parse_statement(const std::vector<Line>& lines, size_t& next);
/// Errors point at `origin`.
Syntax parse_expression(std::string_view text, ir::Location origin);

/// "a.b.c" for a chain of attributes on a name, and empty for anything else.
std::string dotted_name(const Syntax& syntax);

/// Visits the expressions of a statement at every depth, each before its parts, which are skipped on `false`.
void walk(const Statement& statement, const std::function<bool(const Syntax&)>& visitor);

}  // namespace weft::tvmscript
