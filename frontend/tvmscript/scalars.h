// TVMScript's scalar expressions: how literals get their types, how operands are promoted, and the T.* intrinsics.
// A vector is handled lane by lane.
#pragma once

#include "frontend/tvmscript/value.h"

namespace weft::tvmscript {

/// A bare integer is int32, or int64 if it must be; a bare float is float32.
ir::Expr to_scalar(const Value& value);
/// A bare number goes straight to `dtype`, losing nothing on the way.
ir::Expr to_scalar(const Value& value, DType dtype);
/// The int64 variable of a scalar parameter. It counts as a size in `to_index`, though it may be negative.
ir::Expr parameter_var(const std::string& name, ir::Location location);
/// An index, an extent or a bound, as int64. Arithmetic on counters and sizes is done in 64 bits whatever its type.
ir::Expr to_index(const Value& value);
ir::Exprs to_indices(const Value& value);

/// Applies `function` to each lane if any operand is a vector, and otherwise once.
Value for_each_lane(const std::vector<Value>& operands,
                    const std::function<Value(const std::vector<Value>&)>& function);

/// A Python operator, on bare numbers by Python's rules and otherwise by TVM's.
Value apply_binary(const std::string& op, const Value& a, const Value& b, ir::Location location);
Value apply_unary(const std::string& op, const Value& value);
/// Evaluates only the arm that is chosen.
Value choose(const Value& condition, const Value& if_true, const Value& if_false);

using Intrinsic = std::function<Value(const Arguments&)>;
/// By dotted name. They are valid in kernels and graph functions alike.
const std::map<std::string, Intrinsic, std::less<>>& intrinsics();

}  // namespace weft::tvmscript
