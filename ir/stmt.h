// Statements of the loop IR. They are plain values: a pass copies a body, or changes its own in place.
#pragma once

#include <variant>

#include "ir/expr.h"

namespace weft::ir {

struct Stmt;
using Body = std::vector<Stmt>;

/// A counter that runs from 0 to just below `extent`, which is evaluated once and may be negative.
struct Axis {
  Expr var;
  Expr extent;
};
using Axes = std::vector<Axis>;

enum class LoopKind : uint8_t {
  Serial,
  Unrolled,
  /// A constant number of independent iterations, which a schedule will turn into lanes if it can.
  Vector,
  /// The iterations are independent, and may be shared among CPU threads.
  Parallel,
  /// A GPU kernel is a loop over blocks that holds a loop over threads.
  Blocks,
  Threads,
};

struct For {
  Axis axis;
  Body body;
  LoopKind kind = LoopKind::Serial;
};

struct While {
  Expr condition;
  Body body;
};

struct If {
  Expr condition;
  Body then_body;
  Body else_body;
};

/// Binds `var` for the rest of the enclosing body.
struct Let {
  Expr var;
  Expr value;
};

/// `target` is the load that would read the value back. Until `widen_halves` has run, a float32 value may be stored
/// in a buffer of a half type.
struct Store {
  Expr target;
  Expr value;
};

/// Makes `buffer` for the rest of the enclosing body. Its contents are undefined.
struct Allocate {
  Buffer buffer;
};

/// Evaluates a Check, or the like, for its effect.
struct Evaluate {
  Expr value;
};

struct Break {};
struct Continue {};

/// On the GPU, the block's threads wait for each other. On the CPU, streaming stores complete.
struct Barrier {
  /// If set, the streaming stores to shared memory since the last such barrier become a batch, and all but this many of
  /// the latest batches land.
  std::optional<int> batches_in_flight;
};

struct Stmt : std::variant<For, While, If, Let, Store, Allocate, Evaluate, Break, Continue, Barrier> {
  using variant::variant;

  template <class T>
  T* as() {
    return std::get_if<T>(this);
  }
  template <class T>
  const T* as() const {
    return std::get_if<T>(this);
  }
};

Axis make_axis(std::string name, Expr extent);
Exprs vars_of(const Axes& axes);
Exprs extents_of(const Axes& axes);
/// `body` inside serial loops over `axes`, the first outermost.
Body nest_loops(const Axes& axes, Body body);

template <class T>
void append(std::vector<T>& to, std::vector<T> more) {
  to.insert(to.end(), std::make_move_iterator(more.begin()), std::make_move_iterator(more.end()));
}

/// The expressions and the bodies that a statement holds directly. Variables that it binds are not among them.
std::vector<Expr*> own_exprs(Stmt& stmt);
std::vector<const Expr*> own_exprs(const Stmt& stmt);
std::vector<Body*> own_bodies(Stmt& stmt);
std::vector<const Body*> own_bodies(const Stmt& stmt);

/// At every depth, a statement before those inside it.
void for_each_stmt(Body& body, const std::function<void(Stmt&)>& visitor);
void for_each_stmt(const Body& body, const std::function<void(const Stmt&)>& visitor);
bool any_stmt(const Body& body, const std::function<bool(const Stmt&)>& predicate);
/// Every node of every expression, the targets of stores included.
void visit(const Body& body, const std::function<void(const Expr&)>& visitor);
/// `rewrite` on every expression. The rule sees the target of a store as a load.
void rewrite(Body& body, const std::function<Expr(const Expr&)>& rule);
void substitute(Body& body, const ExprMap<Expr>& values);

template <class T>
bool contains(const Body& body) {
  return any_stmt(body, [](const Stmt& stmt) { return stmt.as<T>() != nullptr; });
}
/// Whether a `break` or `continue` in `body` belongs to the loop around it.
bool jumps_out(const Body& body);

using BufferMap = std::unordered_map<Buffer, Buffer>;

/// Replaces variables and buffers, and makes new ones for all that `body` binds.
Body instantiate(Body body, ExprMap<Expr> values, BufferMap buffers);
Expr replace_buffers(const Expr& expr, const BufferMap& buffers);
void replace_buffers(Body& body, const BufferMap& buffers);

/// What a body uses but does not bind, each in order of first use.
struct FreeNames {
  std::vector<Buffer> buffers;
  std::vector<Buffer> read;
  std::vector<Buffer> written;
  Exprs vars;
};
FreeNames free_names(const Body& body);

template <class T>
bool has(const std::vector<T>& items, const T& item) {
  for (const T& candidate : items) {
    if (candidate == item) return true;
  }
  return false;
}

template <class T>
void add_once(std::vector<T>& items, const T& item) {
  if (!has(items, item)) items.push_back(item);
}

/// Work whose points are independent: `body` for each point of `axes`, in any order.
struct Sweep {
  Axes axes;
  Body body;
};

/// A kernel: its arguments are the buffers and then the scalars, which are int64 or float64.
struct LoopFunction {
  std::string name;
  std::vector<Buffer> buffers;
  Exprs scalars;
  Body body;
};

}  // namespace weft::ir
