// A lowered module allocates tensors and has kernels write into them, but a graph defines each tensor once. So every
// write makes a new tensor, and from then on the old one's names stand for it.
#pragma once

#include "frontend/tvmscript/value.h"

namespace weft::tvmscript {

class TensorVersions {
 public:
  /// `value` with each tensor at its latest version. Fails on one that was overwritten through another tensor.
  Value current(const Value& value) const;

  /// A tensor with no contents yet. Those at one offset of one `storage`, which may be null, share their memory.
  void allocate(const ir::Buffer& tensor, const ir::Buffer& storage, const ir::Expr& offset);
  bool is_unwritten(const ir::Buffer& tensor) const;
  void alias(const ir::Buffer& view, const ir::Buffer& source);
  /// The tensor that holds `tensor` after a write.
  ir::Buffer write(const ir::Buffer& tensor);
  /// From now on, the names of `tensor` stand for `value`.
  void replace(const ir::Buffer& tensor, const Value& value) { replacements_[tensor] = value; }
  /// Refuses further writes to the tensors that exist now. For code whose writes would not be seen after it.
  void protect_existing();

 private:
  struct Version {
    /// The first tensor that used the memory.
    ir::Buffer memory;
    /// How often the memory had been written when this version was made.
    int writes = 0;
    bool is_unwritten = false;
    ir::Buffer next;
  };

  Version& version_of(const ir::Buffer& tensor);

  std::unordered_map<ir::Buffer, Version> versions_;
  std::unordered_map<ir::Buffer, Value> replacements_;
  std::unordered_map<ir::Buffer, int> writes_;
  std::unordered_map<ir::Buffer, ir::ExprMap<ir::Buffer>> memory_in_storage_;
  int64_t first_writable_serial_ = 0;
};

}  // namespace weft::tvmscript
