// What the bytecode and both emitters must agree on about a scheduled kernel.
#pragma once

#include <algorithm>

#include "ir/tensor_cores.h"

namespace weft::kernels {

/// The distinct messages of a kernel's checks. A failing kernel reports a position in this list.
inline std::vector<std::string> check_messages(const ir::Body& body) {
  std::vector<std::string> messages;
  visit(body, [&](const ir::Expr& node) {
    if (node.is(ir::Op::Check)) ir::add_once(messages, node->text);
  });
  return messages;
}

inline int64_t check_number(const std::vector<std::string>& messages, const ir::Expr& check) {
  return std::ranges::find(messages, check->text) - messages.begin();
}

/// Of a GPU kernel.
inline int threads_in_block(const ir::LoopFunction& kernel) {
  int64_t threads = 1;
  for_each_stmt(kernel.body, [&](const ir::Stmt& stmt) {
    const auto* loop = stmt.as<ir::For>();
    if (loop != nullptr && loop->kind == ir::LoopKind::Threads) threads = loop->axis.extent.as_int().value_or(1);
  });
  return static_cast<int>(threads);
}

/// A kernel that uses the tensor cores has one array in shared memory, which its launch must ask for. 0 for any other.
inline int64_t requested_shared_bytes(const ir::LoopFunction& kernel) {
  if (!uses_tensor_cores(kernel.body)) return 0;
  const ir::Buffer& array = kernel.body[0].as<ir::For>()->body[0].as<ir::Allocate>()->buffer;
  return element_count(array)->value.bits * bytes_of(array->dtype);
}

}  // namespace weft::kernels
