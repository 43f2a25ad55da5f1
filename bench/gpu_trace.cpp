#include "bench/gpu_trace.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <mutex>
#include <string>
#include <vector>

namespace {

// CUPTI_ACTIVITY_KIND_MEMCPY, _MEMSET and _CONCURRENT_KERNEL.
constexpr std::array<int, 3> kKinds = {1, 2, 10};
constexpr uint32_t kFlushForced = 1;
constexpr size_t kBufferBytes = size_t{1} << 20;

// How the records of those kinds begin, in every version of them.
struct Record {
  int32_t kind;
  std::array<int32_t, 3> other;
  uint64_t start_ns;
  uint64_t end_ns;
};

using Status = int;
using BufferRequested = void (*)(uint8_t** buffer, size_t* bytes, size_t* max_records);
using BufferCompleted = void (*)(void* context, uint32_t stream, uint8_t* buffer, size_t bytes, size_t valid_bytes);

struct Tracer {
  Status (*register_callbacks)(BufferRequested, BufferCompleted) = nullptr;
  Status (*enable)(int kind) = nullptr;
  Status (*disable)(int kind) = nullptr;
  Status (*flush)(uint32_t flags) = nullptr;
  Status (*next_record)(uint8_t* buffer, size_t valid_bytes, Record** record) = nullptr;
  bool loaded = false;
  std::string problem;
  // Buffers may also come back on a thread of CUPTI's.
  std::mutex mutex;
  std::vector<Record> records;
};

// Never destroyed, since CUPTI may return a buffer while the process exits.
Tracer& tracer() {
  static auto* const instance = new Tracer;
  return *instance;
}

void give_buffer(uint8_t** buffer, size_t* bytes, size_t* max_records) {
  *buffer = static_cast<uint8_t*>(std::calloc(kBufferBytes, 1));
  *bytes = *buffer != nullptr ? kBufferBytes : 0;
  *max_records = 0;
}

void take_buffer(void* /*context*/, uint32_t /*stream*/, uint8_t* buffer, size_t /*bytes*/, size_t valid_bytes) {
  std::scoped_lock lock(tracer().mutex);
  for (Record* record = nullptr; valid_bytes > 0 && tracer().next_record(buffer, valid_bytes, &record) == 0;) {
    // A record that is not complete has times of 0.
    if (std::ranges::count(kKinds, record->kind) > 0 && record->start_ns != 0) tracer().records.push_back(*record);
  }
  std::free(buffer);
}

template <class Function>
bool bind(void* library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(::dlsym(library, name));
  return function != nullptr;
}

std::string load(const char* path) {
  Tracer& cupti = tracer();
  void* library = ::dlopen(path, RTLD_NOW);
  if (library == nullptr || !bind(library, "cuptiActivityRegisterCallbacks", cupti.register_callbacks) ||
      !bind(library, "cuptiActivityEnable", cupti.enable) || !bind(library, "cuptiActivityDisable", cupti.disable) ||
      !bind(library, "cuptiActivityFlushAll", cupti.flush) ||
      !bind(library, "cuptiActivityGetNextRecord", cupti.next_record)) {
    return ::dlerror();
  }
  Status status = cupti.register_callbacks(give_buffer, take_buffer);
  cupti.loaded = status == 0;
  return cupti.loaded ? "" : "cuptiActivityRegisterCallbacks failed with status " + std::to_string(status);
}

}  // namespace

const char* gpu_trace_start(const char* cupti) {
  std::string& problem = tracer().problem;
  problem = tracer().loaded ? "" : load(cupti);
  for (int kind : kKinds) {
    if (!problem.empty()) break;
    Status status = tracer().enable(kind);
    if (status != 0) problem = "cuptiActivityEnable failed with status " + std::to_string(status);
  }
  if (problem.empty()) return nullptr;
  gpu_trace_stop();
  return problem.c_str();
}

double gpu_trace_take_us() {
  if (!tracer().loaded) return 0;
  tracer().flush(kFlushForced);
  std::scoped_lock lock(tracer().mutex);
  std::vector<Record>& records = tracer().records;
  std::ranges::sort(records, {}, &Record::start_ns);
  // Work that overlaps, on several streams, counts once.
  uint64_t busy_ns = 0;
  uint64_t counted_until = 0;
  for (const Record& record : records) {
    uint64_t from = std::max(record.start_ns, counted_until);
    if (record.end_ns <= from) continue;
    busy_ns += record.end_ns - from;
    counted_until = record.end_ns;
  }
  records.clear();
  return static_cast<double>(busy_ns) / 1e3;
}

void gpu_trace_stop() {
  if (!tracer().loaded) return;
  for (int kind : kKinds) tracer().disable(kind);
  gpu_trace_take_us();
}
