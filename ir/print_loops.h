// Loop IR as TVMScript that the reader takes back.
#pragma once

#include "ir/stmt.h"

namespace weft::ir {

/// Gives each variable and buffer an identifier of its own, close to its name and safe in Python and C.
class Names {
 public:
  /// With `anonymous`, identifiers only count up, so that programs equal but for their names print the same.
  explicit Names(bool anonymous = false) : anonymous_(anonymous) {}

  const std::string& of(const Expr& var) { return of(var->value.bits, var->text); }
  const std::string& of(const Buffer& buffer) { return of(buffer->serial, buffer->name); }
  /// An identifier that nothing else has.
  std::string fresh(std::string_view hint);
  bool anonymous() const { return anonymous_; }

 private:
  const std::string& of(int64_t serial, std::string_view hint);

  bool anonymous_;
  std::unordered_map<int64_t, std::string> assigned_;
  std::unordered_map<std::string, int> uses_;
};

std::string print(const Expr& expr, Names& names);
/// A size as people write it: "n * 2 + 1".
std::string print_size(const Expr& size, Names& names);
/// "(n, 3)".
std::string print_shape(const Exprs& shape, Names& names);
/// A `@T.prim_func`, with every line indented by `indent` levels.
std::string print(const LoopFunction& function, int indent = 0, bool anonymous = false);

/// For messages, under the user's own names: "n + 1", and "float32[n, 3]".
std::string size_text(const Expr& size);
std::string type_text(const Buffer& buffer);

}  // namespace weft::ir
