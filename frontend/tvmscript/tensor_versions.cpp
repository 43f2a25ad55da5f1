#include "frontend/tvmscript/tensor_versions.h"

namespace weft::tvmscript {

using namespace ir;

TensorVersions::Version& TensorVersions::version_of(const Buffer& tensor) {
  return versions_.try_emplace(tensor, Version{tensor}).first->second;
}

Value TensorVersions::current(const Value& value) const {
  if (writes_.empty() && replacements_.empty()) return value;
  if (value.as<Buffer>() && replacements_.contains(*value.as<Buffer>()))
    return current(replacements_.at(*value.as<Buffer>()));
  if (const auto* sequence = value.as<Sequence>()) {
    Sequence updated{{}, sequence->kind};
    for (const Value& item : sequence->items) updated.items.push_back(current(item));
    return updated;
  }
  auto found = value.as<Buffer>() ? versions_.find(*value.as<Buffer>()) : versions_.end();
  if (found == versions_.end()) return value;
  while (found->second.next) found = versions_.find(found->second.next);
  auto writes = writes_.find(found->second.memory);
  if (writes != writes_.end() && writes->second != found->second.writes)
    fail("reading {} is not supported here: its memory has been written through another tensor", found->first->name);
  return found->first;
}

void TensorVersions::allocate(const Buffer& tensor, const Buffer& storage, const Expr& offset) {
  Buffer memory = storage ? memory_in_storage_[storage].try_emplace(offset, tensor).first->second : tensor;
  versions_[tensor] = {memory, writes_[memory], true};
}

bool TensorVersions::is_unwritten(const Buffer& tensor) const {
  return versions_.contains(tensor) && versions_.at(tensor).is_unwritten;
}

void TensorVersions::alias(const Buffer& view, const Buffer& source) {
  if (view != source) versions_[view] = Version(version_of(source));
}

Buffer TensorVersions::write(const Buffer& tensor) {
  if (tensor->serial < first_writable_serial_) {
    fail("writing into {} is not supported here: it was made outside this branch or recursive function", tensor->name);
  }
  Version& old = version_of(tensor);
  old.next = make_buffer(*tensor);
  versions_[old.next] = {old.memory, ++writes_[old.memory]};
  return old.next;
}

void TensorVersions::protect_existing() { first_writable_serial_ = make_buffer(BufferNode{})->serial; }

}  // namespace weft::tvmscript
