#include "frontend/tvmscript/lexer.h"

#include <array>
#include <charconv>

#include "vm/base/encoding.h"

namespace weft::tvmscript {

using ir::fail_at;
using ir::Location;

namespace {

// As in Python itself.
constexpr size_t kDeepestBrackets = 200;
// Each is held in memory. Large tensors belong in the metadata, which is one token.
constexpr size_t kMostTokens = 4'000'000;
constexpr int kTabStop = 8;
constexpr std::string_view kNoBreakSpace = "\xc2\xa0";

bool is_name_byte(char c) { return (c & 0x80) != 0 || c == '_' || is_digit(c) || is_letter(c); }

class Lexer {
 public:
  Lexer(std::string_view text, Location origin) : text_(text), origin_(origin) {}

  std::vector<Line> run() {
    while (at_ < text_.size()) {
      char c = text_[at_];
      if (c == '\n') {
        if (open_.empty()) end_line();
        advance();
      } else if (c == '#') {
        at_ = std::min(text_.find('\n', at_), text_.size());
      } else if (rest().starts_with("\\\n")) {
        advance();
        advance();
      } else if (c == ' ' || c == '\t' || c == '\f' || rest().starts_with(kNoBreakSpace)) {
        if (line_.tokens.empty())
          line_.indent = c == '\t' ? (line_.indent / kTabStop + 1) * kTabStop : line_.indent + (c == '\f' ? 0 : 1);
        at_ += (c & 0x80) != 0 ? kNoBreakSpace.size() : 1;
      } else {
        add(token());
      }
    }
    if (!open_.empty()) fail_at(open_.back().location, "this '{}' is never closed", open_.back().text);
    end_line();
    return std::move(lines_);
  }

 private:
  std::string_view rest() const { return text_.substr(at_); }
  char peek(size_t ahead = 0) const { return at_ + ahead < text_.size() ? text_[at_ + ahead] : '\0'; }
  Location here() const {
    return origin_.line > 0 ? origin_ : Location{line_number_, static_cast<int>(at_ - line_start_) + 1};
  }

  char advance() {
    if (text_[at_] == '\n') {
      ++line_number_;
      line_start_ = at_ + 1;
    }
    return text_[at_++];
  }

  void add(Token next) {
    if (++token_count_ > kMostTokens) fail_at(next.location, "a script may have at most {} tokens", kMostTokens);
    line_.tokens.push_back(std::move(next));
  }

  void end_line() {
    if (!line_.tokens.empty()) {
      add({Token::EndOfLine, "", here()});
      lines_.push_back(std::move(line_));
    }
    line_ = {};
  }

  Token token() {
    Location start = here();
    size_t first = at_;
    if (peek() == '\0') fail_at(start, "expected text, found a zero byte; this does not look like TVMScript");
    if (is_digit(peek()) || (peek() == '.' && is_digit(peek(1)))) {
      bool hexadecimal = (peek(1) | 0x20) == 'x';
      while (is_name_byte(peek()) || peek() == '.' ||
             ((peek() == '+' || peek() == '-') && !hexadecimal && (text_[at_ - 1] | 0x20) == 'e'))
        ++at_;
      return {Token::Number, std::string(text_.substr(first, at_ - first)), start};
    }
    while (is_name_byte(peek()) && !rest().starts_with(kNoBreakSpace)) ++at_;
    std::string name(text_.substr(first, at_ - first));
    bool is_prefix = name.size() <= 2 && name.find_first_not_of("rRbBuUfF") == std::string::npos;
    if (is_prefix && (peek() == '"' || peek() == '\''))
      return {Token::String, string(name.find_first_of("rR") != std::string::npos, start), start,
              name.find_first_of("fF") != std::string::npos};
    return name.empty() ? symbol(start) : Token{Token::Name, name, start};
  }

  Token symbol(Location start) {
    static constexpr std::array<std::string_view, 23> kLong = {"**=", "//=", ">>=", "<<=", "...", "->", "**", "//",
                                                               "<<",  ">>",  "<=",  ">=",  "==",  "!=", "+=", "-=",
                                                               "*=",  "/=",  "%=",  "&=",  "|=",  "^=", ":="};
    Token token{Token::Symbol, std::string(1, peek()), start};
    for (std::string_view spelling : kLong) {
      if (spelling[0] == peek() && token.text.size() == 1 && rest().starts_with(spelling)) token.text = spelling;
    }
    at_ += token.text.size();
    static constexpr std::string_view kOpening = "([{";
    static constexpr std::string_view kClosing = ")]}";
    if (kOpening.find(token.text[0]) != std::string::npos) {
      if (open_.size() == kDeepestBrackets) fail_at(start, "brackets may be nested at most {} deep", kDeepestBrackets);
      open_.push_back(token);
    } else if (kClosing.find(token.text[0]) != std::string::npos) {
      if (open_.empty()) fail_at(start, "this '{}' closes nothing", token.text);
      char expected = kClosing[kOpening.find(open_.back().text)];
      if (token.text[0] != expected) {
        fail_at(start, "expected '{}' to close the '{}' on line {}, found '{}'", expected, open_.back().text,
                open_.back().location.line, token.text);
      }
      open_.pop_back();
    }
    return token;
  }

  void escape(std::string& value) {
    static constexpr std::string_view kLetters = "ntr0\\'\"";
    static constexpr std::string_view kMeanings{"\n\t\r\0\\'\"", kLetters.size()};
    char letter = advance();
    size_t digits = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    std::string_view number = rest().substr(0, digits);
    uint32_t code = 0;
    if (digits > 0 && std::from_chars(number.begin(), number.end(), code, 16).ptr == number.begin() + digits) {
      append_utf8(value, code & 0x1fffff);
      at_ += digits;
    } else if (size_t known = kLetters.find(letter); known != std::string::npos) {
      value += kMeanings[known];
    } else if (letter != '\n') {
      value += {'\\', letter};
    }
  }

  std::string string(bool raw, Location start) {
    std::string closing(peek(1) == peek() && peek(2) == peek() ? 3 : 1, peek());
    at_ += closing.size();
    std::string value;
    while (!rest().starts_with(closing)) {
      if (at_ == text_.size() || (peek() == '\n' && closing.size() == 1)) fail_at(start, "this string is never closed");
      char c = advance();
      if (c != '\\' || at_ == text_.size()) {
        value += c;
      } else if (raw) {
        value += {c, advance()};
      } else {
        escape(value);
      }
    }
    at_ += closing.size();
    return value;
  }

  std::string_view text_;
  Location origin_;
  size_t at_ = 0;
  size_t token_count_ = 0;
  size_t line_start_ = 0;
  int line_number_ = 1;
  std::vector<Token> open_;
  Line line_;
  std::vector<Line> lines_;
};

}  // namespace

std::vector<Line> split_lines(std::string_view text, Location origin) { return Lexer(text, origin).run(); }

}  // namespace weft::tvmscript
