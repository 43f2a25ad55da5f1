// Reshapes a nest for either device: splits loops whose statements want different schedules, and brings the parallel
// loops outside the serial ones, with the contiguous axis last.
#pragma once

#include "ir/facts.h"

namespace weft::passes {

/// Gives every element of a buffer its first value, which depends on nothing that the nest writes.
struct Fill {
  /// One for each dimension.
  ir::Axes axes;
  ir::Store store;

  const ir::Buffer& buffer() const { return store.target->buffer; }
  ir::Sweep sweep() const { return {axes, {store}}; }
  ir::Expr value_at(const ir::Exprs& indices) const;
};

struct NestPart {
  /// They come before `body`, which is the first to touch their buffers.
  std::vector<Fill> fills;
  /// One statement, unless bindings tie several together.
  ir::Body body;

  /// Null unless the body is one loop.
  const ir::For* loop() const { return body.size() == 1 ? body[0].as<ir::For>() : nullptr; }
};

/// In order, the parts do what `nest` does.
std::vector<NestPart> split_nest(const ir::Body& nest);

/// As `find_parallel_axes`, and also from inside serial loops and from sibling loops of one length.
ir::Sweep parallel_sweep(const ir::For& loop, ir::Facts& facts);

/// Moves into `sweep` the fills of buffers in which each point touches an element of its own or, with `slabs`, a
/// contiguous block of its own.
void absorb_fills(ir::Sweep& sweep, std::vector<Fill>& fills, bool slabs);

/// Whether `var` picks a row of some buffer along which `body` jumps about, as f does in `x[f, index[e]]`.
bool picks_gathered_row(const ir::Body& body, const ir::Expr& var);

/// `sweep` with a guess for the length of each loop that depends on data: that the turns of all its points together
/// read once through the arrays that they index. For estimates only.
ir::Sweep with_typical_lengths(ir::Sweep sweep, const ir::Exprs& known);

/// The largest power of two from `least` to `most` that is no more than `size`, or else `least`. The VM can compute it.
ir::Expr power_of_two_below(const ir::Expr& size, int64_t least, int64_t most);

bool binds_names(const ir::Body& body);

}  // namespace weft::passes
