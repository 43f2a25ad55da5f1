// Expressions of the loop IR, and the buffers that they load from. Both are immutable and shared.
// Variables and buffers are told apart by identity, never by name.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "ir/source.h"
#include "vm/base/dtype.h"

namespace weft::ir {

enum class Op : uint8_t {
  Const,
  Var,
  Load,
  Cast,
  Reinterpret,
  Add,
  Sub,
  Mul,
  /// On integers, Div and Rem round toward zero. FloorDiv and FloorMod are for integers only.
  Div,
  Rem,
  FloorDiv,
  FloorMod,
  Min,
  Max,
  Eq,
  Ne,
  Lt,
  Le,
  /// Bitwise, and so logical on bools. Both operands are evaluated.
  And,
  Or,
  Xor,
  Not,
  Shl,
  Shr,
  Neg,
  Abs,
  Popcount,
  LeadingZeros,
  /// A function of the C maths library, named by `text`.
  Math,
  /// (condition, if true, if false). Select evaluates both arms, IfThenElse only one.
  Select,
  IfThenElse,
  /// (condition, value, first detail, second detail): the value, or else the run fails with the message in `text`.
  Check,
  /// Vectors: (first, step) and (value).
  Ramp,
  Broadcast,
  /// Whether `buffer` starts at a multiple of `value` bytes.
  IsAligned,
  /// Lanes picked from two vectors laid end to end. Each byte of `text` is the position of one.
  Shuffle,
  /// The GPU's own, which warp_ops.h and tensor_cores.h describe.
  Exchange,
  CopiesInBackground,
  /// This and all that follow are there for their effect.
  StartProduct,
  FinishProduct,
  /// (position): asks the cache for that element of `buffer`, which on the CPU need not exist.
  /// It is all of an Evaluate.
  Prefetch,
};

enum class VarKind : uint8_t {
  /// An int64 that is never negative: a symbolic extent, or a loop's counter.
  Size,
  /// Anything else. Arithmetic on it may wrap.
  Data,
};

enum class Scope : uint8_t { Global, Shared, Local };

/// How a load or store addresses its buffer. All false until a schedule says otherwise.
struct Access {
  /// One index, counting elements in row-major order.
  bool flat = false;
  /// The last operand is a mask. Lanes where it is false touch nothing, and load 0.
  bool masked = false;
  /// The vector starts at a multiple of `aligned_bytes`.
  bool aligned = false;
  /// The data will not be used again soon, and should pass the cache by. On the GPU, such a load is also made where it
  /// stands, and not put off until its value is needed. Such a store to shared memory lands later: see Barrier.
  bool streaming = false;

  bool operator==(const Access&) const = default;
};

struct ExprNode;
struct BufferNode;
using Buffer = std::shared_ptr<const BufferNode>;

class Expr {
 public:
  Expr() = default;
  /// An int64 constant.
  Expr(int64_t value);                       // NOLINT(google-explicit-constructor): index arithmetic reads as algebra
  Expr(int value) : Expr(int64_t{value}) {}  // NOLINT(google-explicit-constructor)
  Expr(double) = delete;
  explicit Expr(ExprNode node);

  explicit operator bool() const { return node_ != nullptr; }
  const ExprNode* get() const { return node_.get(); }
  const ExprNode* operator->() const { return node_.get(); }
  const Expr& operator[](size_t operand) const;
  bool is(Op op) const;
  /// Whether this is that integer or bool constant.
  bool is(int64_t value) const;
  std::optional<int64_t> as_int() const;

  /// Equal in structure. Use `eq` to build a comparison.
  bool operator==(const Expr& other) const;

 private:
  std::shared_ptr<const ExprNode> node_;
};

using Exprs = std::vector<Expr>;

struct ExprNode {
  Op op = Op::Const;
  DType dtype = DType::Int64;
  int lanes = 1;
  Exprs operands;
  /// A constant's value, or a variable's serial number.
  Scalar value;
  std::string text;
  Buffer buffer;
  Access access;
  VarKind kind = VarKind::Data;
  /// Of a load or a division in the user's file. It plays no part in equality.
  Location location;

  // Derived from the above when the node is made.
  size_t hash = 0;
  /// Nodes in the tree, shared ones counted each time. It saturates.
  int64_t size = 1;
  int depth = 1;
  bool loads = false;
  bool checks = false;
  /// Made only of sizes and constants, by integer operations that the VM has.
  bool is_index = false;
};

inline const Expr& Expr::operator[](size_t operand) const { return node_->operands[operand]; }
inline bool Expr::is(Op op) const { return node_->op == op; }

struct ExprHash {
  size_t operator()(const Expr& expr) const { return expr->hash; }
};
template <class T>
using ExprMap = std::unordered_map<Expr, T, ExprHash>;

/// A total order that is the same on every run.
int compare(const Expr& a, const Expr& b);

/// A dense row-major array. In a graph it is a value: written by one node, and never again.
struct BufferNode {
  std::string name;
  DType dtype = DType::Float32;
  Exprs shape;
  Scope scope = Scope::Global;
  /// A tensor whose dtype or rank is unknown can only be passed along, or matched against a full type.
  bool dtype_known = true;
  bool rank_known = true;
  int64_t serial = 0;
};

Buffer make_buffer(BufferNode node);
Buffer make_buffer(std::string name, DType dtype, Exprs shape, Scope scope = Scope::Global);
Expr element_count(const Buffer& buffer);

Expr constant(DType dtype, Scalar value);
/// `value` converted to `dtype`.
Expr integer(DType dtype, int64_t value);
Expr real(DType dtype, double value);
Expr boolean(bool value);
Expr size_var(std::string name);
Expr data_var(std::string name, DType dtype, int lanes = 1);
/// A new variable like `var`.
Expr fresh_var(const Expr& var);

Expr load(Buffer buffer, Exprs indices, Location location = {});
Expr cast(DType dtype, const Expr& value);
Expr reinterpret(DType dtype, const Expr& value);
/// Constants are folded. An int64 constant takes the type of the other operand; otherwise types must agree.
Expr binary(Op op, Expr a, Expr b, Location location = {});
Expr unary(Op op, const Expr& value);
Expr math(std::string function, Exprs operands);
Expr select(const Expr& condition, Expr if_true, Expr if_false);
Expr if_then_else(const Expr& condition, Expr if_true, Expr if_false);
/// In `message`, {0} and {1} stand for the details, which are int64.
Expr check(const Expr& condition, const Expr& value, std::string message, const Expr& first = 0,
           const Expr& second = 0);
Expr ramp(const Expr& first, const Expr& step, int lanes);
Expr broadcast(const Expr& value, int lanes);
Expr is_aligned(Buffer buffer, int64_t bytes);
Expr shuffle(const Expr& first, const Expr& second, const std::vector<int>& positions);
/// `count` lanes of `vector`, from lane `first` on.
Expr some_lanes(const Expr& vector, int first, int count);
Expr prefetch(Buffer buffer, const Expr& position);

inline Expr operator+(const Expr& a, const Expr& b) { return binary(Op::Add, a, b); }
inline Expr operator-(const Expr& a, const Expr& b) { return binary(Op::Sub, a, b); }
inline Expr operator*(const Expr& a, const Expr& b) { return binary(Op::Mul, a, b); }
inline Expr operator/(const Expr& a, const Expr& b) { return binary(Op::Div, a, b); }
inline Expr operator<(const Expr& a, const Expr& b) { return binary(Op::Lt, a, b); }
inline Expr operator<=(const Expr& a, const Expr& b) { return binary(Op::Le, a, b); }
inline Expr operator>(const Expr& a, const Expr& b) { return b < a; }
inline Expr operator>=(const Expr& a, const Expr& b) { return b <= a; }
inline Expr operator&(const Expr& a, const Expr& b) { return binary(Op::And, a, b); }
inline Expr operator|(const Expr& a, const Expr& b) { return binary(Op::Or, a, b); }
inline Expr operator-(const Expr& a) { return unary(Op::Neg, a); }
inline Expr operator~(const Expr& a) { return unary(Op::Not, a); }
inline Expr eq(const Expr& a, const Expr& b) { return binary(Op::Eq, a, b); }
inline Expr ne(const Expr& a, const Expr& b) { return binary(Op::Ne, a, b); }
inline Expr minimum(const Expr& a, const Expr& b) { return binary(Op::Min, a, b); }
inline Expr maximum(const Expr& a, const Expr& b) { return binary(Op::Max, a, b); }
inline Expr floor_div(const Expr& a, const Expr& b) { return binary(Op::FloorDiv, a, b); }
inline Expr floor_mod(const Expr& a, const Expr& b) { return binary(Op::FloorMod, a, b); }
/// For a positive `b`.
inline Expr ceil_div(const Expr& a, const Expr& b) { return floor_div(a + b - 1, b); }

Expr product(const Exprs& factors);
/// The row-major position of `indices` in an array of `shape`, and its inverse.
Expr flatten_index(const Exprs& indices, const Exprs& shape);
Exprs unflatten_index(const Expr& position, const Exprs& shape);

/// The size of a vector access, up to that of a cache line.
inline int aligned_bytes(const Expr& access) { return std::min(access->lanes * bytes_of(access->dtype), 64); }

constexpr bool is_comparison(Op op) { return op >= Op::Eq && op <= Op::Le; }
constexpr bool is_division(Op op) { return op >= Op::Div && op <= Op::FloorMod; }

/// `expr` with other operands, folded if they allow it. Its lanes follow theirs.
Expr with_operands(const Expr& expr, Exprs operands);
/// The same load from another buffer.
Expr with_buffer(const Expr& access, Buffer buffer);

/// Rebuilds from the leaves up, replacing each node by what `rule` returns for it. Shared nodes are visited once.
Expr rewrite(const Expr& expr, const std::function<Expr(const Expr&)>& rule);
/// Replaces variables, all at once.
Expr substitute(const Expr& expr, const ExprMap<Expr>& values);
Exprs substitute(Exprs exprs, const ExprMap<Expr>& values);
/// Visits every node, operands first.
void visit(const Expr& expr, const std::function<void(const Expr&)>& visitor);
bool any_node(const Expr& expr, const std::function<bool(const Expr&)>& predicate);
bool uses(const Expr& expr, const Expr& var);

}  // namespace weft::ir
