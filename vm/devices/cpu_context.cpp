#include "vm/devices/cpu_context.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "vm/devices/memory_pool.h"
#include "vm/devices/thread_pool.h"
#include "weft/tensor.h"

namespace weft::vm {
namespace {

constexpr int64_t kChancesToCancel = 64;

void record(KernelContext* context, KernelFailure failure) {
  int64_t none = KernelFailure::kNone;
  if (std::atomic_ref(context->failure.check).compare_exchange_strong(none, failure.check)) {
    context->failure.first_value = failure.first_value;
    context->failure.second_value = failure.second_value;
  }
}

void report(KernelContext* context, int64_t check, int64_t first_value, int64_t second_value) {
  record(context,
         {check == KernelFailure::kCancelled ? check : 1 + context->first_check + check, first_value, second_value});
}

bool has_failed(KernelContext* context) {
  return std::atomic_ref(context->failure.check).load() != KernelFailure::kNone;
}

int32_t parallel_for(KernelContext* context, ParallelBody body, const void* captures, int64_t count) {
  struct Loop {
    KernelContext* context;
    ParallelBody body;
    const void* captures;
    int64_t stride;
  } loop{context, body, captures, count / kChancesToCancel + 1};
  auto run_range = [](void* state, int64_t begin, int64_t end) {
    auto* running = static_cast<Loop*>(state);
    for (; begin < end && !has_failed(running->context); begin += running->stride) {
      if (running->context->cancelled.load(std::memory_order_relaxed) != 0)
        return record(running->context, {KernelFailure::kCancelled});
      running->body(running->captures, running->context, begin, std::min(begin + running->stride, end));
    }
  };
  run_in_parallel(static_cast<int>(context->threads), count, run_range, &loop);
  return has_failed(context) ? 1 : 0;
}

std::vector<Tensor>& this_threads_slots() {
  thread_local std::vector<Tensor> slots;
  return slots;
}

void* workspace(KernelContext* context, int64_t slot, int64_t bytes) {
  std::vector<Tensor>& slots = this_threads_slots();
  try {
    if (slot >= std::ssize(slots)) slots.resize(slot + 1);
    if (!slots[slot] || slots[slot].size_bytes() < bytes) {
      host_pool().discard(std::exchange(slots[slot], {}));
      slots[slot] = Tensor::empty(DType::UInt8, {&bytes, 1});
    }
    return slots[slot].data();
  } catch (const std::exception&) {
    // Generated code has no unwind tables.
    record(context, {KernelFailure::kOutOfMemory, bytes, 0});
    return nullptr;
  }
}

}  // namespace

void prepare_context(KernelContext& context, int threads) {
  context.parallel_for = parallel_for;
  context.workspace = workspace;
  context.report = report;
  context.threads = threads;
}

void drop_workspaces() {
  auto drop = [] { this_threads_slots().clear(); };
  drop();
  run_on_each_worker(drop);
}

}  // namespace weft::vm
