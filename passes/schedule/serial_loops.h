// Rewrites for the loops that one thread runs in order. Each keeps the order of the arithmetic.
#pragma once

#include "ir/facts.h"
#include "passes/schedule/lanes.h"

namespace weft::passes {

/// Appends a local scalar that starts as `initial`, and returns the load that reads it.
ir::Expr add_cell(ir::Body& body, std::string name, const ir::Expr& initial);
/// Appends a binding, unless `value` is a constant or a variable already, and returns what stands for it.
ir::Expr add_binding(ir::Body& body, std::string name, const ir::Expr& value);

/// Holds in a local scalar each element that a point has to itself and changes in a loop. `facts` are from outside.
void keep_elements_local(ir::Sweep& sweep, ir::Facts& facts);

/// Hands on in a local scalar what one turn stores and the next loads.
void carry_values(ir::Body& body);

/// A counter between two int32 bounds is an int32 itself, but passing it through that type hides how it steps.
void drop_counter_casts(ir::For& loop);
/// Checks an index that steps by one before its loop, instead of on every turn.
void check_before_loops(ir::Body& body);
/// The checks that this takes out of `loop`, as statements to run before it.
ir::Body take_checks(ir::For& loop);

/// Loads first what straight-line `body` only reads, each element once, so that the loads are in flight together.
ir::Body with_loads_first(ir::Body body);
/// `loop`, whose body is straight-line, with `turns` turns at a time sharing such a start.
ir::Body in_batches(const ir::For& loop, int turns);
/// Does so wherever a loop could load ahead, with batches of no more than `most_nodes`.
void batch_innermost_loops(ir::Body& body, int most_turns, int64_t most_nodes);
/// The distinct nodes of its expressions, as a measure of the code that it becomes.
int64_t count_nodes(const ir::Body& body);

/// Does `body` at `var`, `var + 1` and so on, `copies` independent points that share their loops where they can.
ir::Body jam(const ir::Body& body, const ir::Expr& var, int copies);

}  // namespace weft::passes
