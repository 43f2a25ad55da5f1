// Gives a kernel that its author bound to GPU threads a sequential meaning, which is all that the passes know.
//
// A block's threads go from one barrier to the next together, so the loops over them are cut at each barrier, whether
// written or implied: by shared memory that passes between threads, or by a loop that binds the same threads again.
#pragma once

#include "ir/stmt.h"

namespace weft::tvmscript {

/// For the counter of each bound loop, its tag, such as "threadIdx.x".
using ThreadTags = ir::ExprMap<std::string>;

inline bool is_block_tag(std::string_view tag) { return tag.starts_with("blockIdx"); }

/// The result has no barriers. What a thread keeps across one gets an axis for the threads.
/// `reducing` are the counters of the loops whose threads a block's reduction axis runs over.
ir::Body split_into_phases(ir::Body body, const ThreadTags& tags, const ir::Exprs& reducing);

/// Moves each shared or local buffer into the innermost loop whose turns pass nothing on through it, and shrinks it to
/// what one turn touches. TVM's schedules declare such buffers at full size, outside every loop.
void localise_buffers(ir::Body& body, const ThreadTags& tags);

}  // namespace weft::tvmscript
