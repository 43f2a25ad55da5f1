// Loops that the CPU's rules share.
#pragma once

#include "passes/schedule/lanes.h"
#include "passes/schedule/schedule.h"

namespace weft::passes {

/// Five to ten microseconds of vector work, against the two that it takes to hand a task to another thread.
constexpr int64_t kTaskOperations = 1 << 17;
/// Enough to keep sixteen cores busy. It is fixed, so that the order of a sum does not depend on the machine.
constexpr int64_t kEnoughTasks = 16;
/// Output past the last-level cache is evicted before it is used. Streaming it saves reading each line first.
constexpr int64_t kStreamingBytes = 32 << 20;

/// The lanes that fill a vector with the widest type in `body`, but no more than there are in a run of `count`.
int lanes_for(const ir::Body& body, int vector_bytes, const ir::Expr& count);

/// `body` at each of `count` points, in vectors. The last vector overlaps the one before it instead of having a mask,
/// so running a point twice must be harmless.
ir::Body run_of(const ir::Expr& count, int lanes, const BodyAt& body);

/// The same, but its stores pass the cache by if they are aligned and `bytes_written`, by the whole kernel, is more
/// than the cache would keep. The task must end with a Barrier.
ir::Body streamed_run_of(const ir::Expr& count, int lanes, const BodyAt& body, const ir::Expr& bytes_written,
                         const ir::Exprs& known);
ir::Expr bytes_of_outputs(const ir::Node& node);

/// Replaces as many vectors as each has lanes by their transposition, whose Lets are added to `out`.
void transpose_square(ir::Exprs& vectors, ir::Body& out);

/// Fills `rows` by `columns` elements of `array`, whose rows are `pitch` apart, with a value that is contiguous from
/// row to row. Squares of it are turned in registers.
ir::Body fill_transposed(const ir::Buffer& array, int64_t pitch, const ir::Expr& rows, const ir::Expr& columns,
                         const ValueAt& value, int vector_bytes);

/// Asks the cache for `count` elements from the one that each of `loads` reads, with `point` put in its index.
ir::Body prefetch_lines(const ir::Exprs& loads, const ir::ExprMap<ir::Expr>& point, int64_t count);

/// Shares `count` items among the threads, several to a task if they are small.
ir::Body in_tasks(const ir::Expr& count, const ir::Expr& operations_each, const BodyAt& item);

/// Turns Vector loops into vectors.
Step finish_for_cpu(ir::Body body, const Cost& cost);

}  // namespace weft::passes
