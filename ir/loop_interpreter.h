// The oracle: runs loop IR at any level, vectors, blocks, threads and barriers included. It throws on an access out of
// range, a misaligned one, a division by zero, a race between parallel iterations, and a barrier that not every thread
// reaches.
#pragma once

#include "ir/stmt.h"

namespace weft::ir {

struct BufferMemory {
  void* data = nullptr;
  int64_t elements = 0;
};

struct Bindings {
  ExprMap<Scalar> scalars;
  std::unordered_map<Buffer, BufferMemory> buffers;
  /// False for an older GPU, whose stores to shared memory land at once.
  bool copies_in_background = true;
};

/// A Check whose condition was false.
class FailedCheck : public Error {
 public:
  FailedCheck(Expr node, int64_t first_value, int64_t second_value);

  Expr check;
  int64_t first;
  int64_t second;
};

void interpret(const Body& body, const Bindings& bindings);
Scalar evaluate(const Expr& expr, const Bindings& bindings);

}  // namespace weft::ir
