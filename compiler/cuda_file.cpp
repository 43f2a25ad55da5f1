#include "compiler/cuda_file.h"

#include <cstring>

#include "compiler/c_text.h"
#include "compiler/cuda_launcher.h"
#include "compiler/machine_code.h"
#include "ir/print_loops.h"
#include "kernels/cuda/cuda_source.h"
#include "vm/base/shape.h"

namespace weft::compiler {
namespace {

constexpr std::string_view kHead = R"(//
// A launcher enqueues its work on `stream`, and neither waits nor allocates, so the stream may be capturing a graph.
// It returns null, or else a message that is valid until this thread's next call into this file.
// Tensors are dense, row-major, and in the GPU's memory unless said otherwise. Those written must overlap no other.
// `workspace` is GPU memory, aligned to 64 bytes, that the call has to itself until its work is done.
#include <cuda_runtime.h>

#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstring>
)";

constexpr std::string_view kDeviceHelpers = R"(
template <class T>
__global__ void set_element(T* tensor, int64_t index, T value) {
  tensor[index] = value;
}

template <class... Parameters, class... Arguments>
cudaError_t enqueue(void (*kernel)(Parameters...), unsigned blocks, int threads, int shared_bytes, cudaStream_t stream,
                    Arguments... arguments) {
  if (shared_bytes > 0) {
    // The kernel makes do with what an older GPU has. If one of these calls fails, so does the launch.
    int device = 0, most_bytes = 0;
    cudaGetDevice(&device);
    cudaDeviceGetAttribute(&most_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device);
    if (most_bytes < shared_bytes) shared_bytes = most_bytes;
    cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes);
  }
  cudaLaunchConfig_t config = {dim3(blocks), dim3(threads), size_t(shared_bytes), stream};
  return cudaLaunchKernelEx(&config, kernel, (Parameters)arguments...);
}
)";

constexpr std::string_view kHostHelpers = R"(
// The first problem of this thread's latest call. Nothing is enqueued after one.
thread_local char problem[1024];

inline void begin() { problem[0] = 0; }
inline const char* outcome() { return problem[0] != 0 ? problem : nullptr; }

// In `message`, {0} and {1} stand for the values.
inline const char* fail(const char* message, long long first = 0, long long second = 0) {
  if (outcome()) return problem;
  char* out = problem;
  while (*message != 0 && out + 24 < problem + sizeof problem) {
    bool is_value = strncmp(message, "{0}", 3) == 0 || strncmp(message, "{1}", 3) == 0;
    out += is_value ? snprintf(out, 24, "%lld", message[1] == '0' ? first : second) : snprintf(out, 2, "%c", *message);
    message += is_value ? 3 : 1;
  }
  return problem;
}

inline void check(cudaError_t status) {
  if (status != cudaSuccess) fail(cudaGetErrorString(status));
}

inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
inline int64_t most(int64_t a, int64_t b) { return a < b ? b : a; }
inline int64_t truncated_div(int64_t a, int64_t b) {
  if (b == 0) fail("a size is divided by zero: {0} // 0", a);
  return b == 0 ? 0 : a / b;
}
inline int64_t truncated_mod(int64_t a, int64_t b) { return a - truncated_div(a, b) * b; }
inline int64_t floor_div(int64_t a, int64_t b) {
  return truncated_div(a, b) - (truncated_mod(a, b) != 0 && (a < 0) != (b < 0));
}
inline int64_t floor_mod(int64_t a, int64_t b) { return a - floor_div(a, b) * b; }

inline size_t padded(int64_t bytes) { return (most(bytes, 0) + 255) / 256 * 256; }

// Takes `bytes` off the front of the workspace.
inline void* take(void*& workspace, int64_t bytes) {
  uintptr_t start = (uintptr_t)workspace;
  if (bytes > 0 && (start == 0 || start % 64 != 0)) fail("expected a workspace aligned to 64 bytes");
  workspace = (void*)(start + padded(bytes));
  return (void*)start;
}

template <class Symbol>
void* address_of(Symbol& symbol) {
  void* address = nullptr;
  check(cudaGetSymbolAddress(&address, symbol));
  return address;
}

inline void copy(void* to, const void* from, int64_t bytes, cudaStream_t stream) {
  if (bytes > 0 && !outcome()) check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream));
}

template <class Kernel, class... Arguments>
void launch(Kernel kernel, int64_t blocks, int threads, int shared_bytes, cudaStream_t stream, Arguments... arguments) {
  if (blocks > INT32_MAX) fail("a GPU kernel may have at most {0} blocks, found {1}", INT32_MAX, blocks);
  if (blocks > 0 && !outcome()) check(enqueue(kernel, blocks, threads, shared_bytes, stream, arguments...));
}
)";

constexpr std::string_view kFailureRecord = R"(
// The first check that fails in a kernel leaves its number, counted from 1, and two values for its message.
__device__ long long failure_values[3];
__device__ FailureRecord failure_record = {0, failure_values};
)";

constexpr std::string_view kWaitDescription = R"(
// Waits for `stream`, and returns null or a message. A kernel that meets a bad index or the like stops, leaving its
// results undefined, and this tells of the first such failure on this GPU since it was last asked.
)";

constexpr std::string_view kWaitBody = R"(  begin();
  check(cudaStreamSynchronize(stream));
  return outcome();
)";

constexpr std::string_view kWaitBodyWithChecks = R"(  begin();
  long long values[3] = {};
  check(cudaMemcpyAsync(values, address_of(failure_values), sizeof values, cudaMemcpyDeviceToHost, stream));
  check(cudaStreamSynchronize(stream));
  if (outcome() || values[0] == 0) return outcome();
  check(cudaMemsetAsync(address_of(failure_values), 0, sizeof values, stream));
  check(cudaMemsetAsync(address_of(failure_record), 0, sizeof(FailureRecord::claimed), stream));
  check(cudaStreamSynchronize(stream));
  return fail(messages[values[0] - 1], values[1], values[2]);
)";

// With C linkage, the kernels of two such files in one program would clash.
std::string with_internal_linkage(std::string source) {
  constexpr std::string_view kLinkage = "extern \"C\" ";
  for (size_t at = 0; (at = source.find(kLinkage, at)) != std::string::npos;) source.erase(at, kLinkage.size());
  return source;
}

// As bits, which keep every value exactly.
std::string constant_definition(const Tensor& value, size_t number) {
  constexpr int64_t kDigitsInLine = 64;
  int64_t width = dtype_size(value.dtype());
  std::string out = "\n" + c_comment(type_text(value.dtype(), value.shape()));
  out += str("__device__ __align__(64) const {} constant{}[{}] = {{", c_type(unsigned_type(value.dtype())), number,
             std::max<int64_t>(value.size(), 1));
  for (int64_t i = 0; i < value.size(); ++i) {
    uint64_t bits = 0;
    std::memcpy(&bits, static_cast<const char*>(value.data()) + i * width, width);
    out += str("{}0x{:0{}x},", i % (kDigitsInLine / 2 / std::max<int64_t>(width, 2)) == 0 ? "\n    " : " ", bits,
               2 * width);
  }
  return out + "\n};\n";
}

// The file's name without its folders and its ending.
std::string stem_of(const ir::Source& source) {
  std::string name = source.place({});
  return name.substr(0, name.rfind('.'));
}

}  // namespace

CudaFile write_cuda_file(ir::Module module) {
  passes::Placed placed = passes::place(module, {.cuda = true});
  passes::Assembly assembly;
  std::vector<std::pair<std::string, CudaLauncher>> launchers;
  for (const ir::GraphFunction& function : module.functions) {
    if (function.is_public)
      launchers.emplace_back(function.name, write_cuda_launcher(module.source, function, placed, assembly));
  }

  CudaFile file;
  file.head = c_comment(
      str("{}, compiled by Weft. Build it with: nvcc -std=c++17 -arch=native -c FILE.cu", module.source.place({})));
  file.head += kHead;
  ir::Names names;
  for (const ir::LoopFunction& kernel : assembly.kernels) names.fresh(kernel.name);
  std::string definitions;
  auto define = [&](std::string_view type, const std::string& name, const std::vector<std::string>& parameters,
                    std::string_view body) {
    std::string symbol = names.fresh(str("weft_{}_{}", stem_of(module.source), name));
    std::string signature = c_call(str("extern \"C\" {} {}", type, symbol), parameters);
    file.head += signature + ";\n";
    definitions += str("\n{} {{\n{}}}\n", signature, body);
  };
  for (const auto& [name, launcher] : launchers) {
    file.head += "\n" + c_comment(str("The function {}, and the size of its workspace.", name)) + launcher.description;
    define("const char*", name, launcher.parameters, launcher.body);
    define("size_t", name + "_workspace_bytes", launcher.size_parameters, launcher.size_body);
  }
  const std::vector<std::string>& messages = assembly.tables.strings;
  file.head += kWaitDescription;
  define("const char*", "wait", {"cudaStream_t stream"}, messages.empty() ? kWaitBody : kWaitBodyWithChecks);

  file.device_part =
      "\n// Helpers and values that this program does not use.\n#pragma nv_diag_suppress 177, 550\n\nnamespace {\n\n" +
      with_internal_linkage(kernels::cuda_source(kernels_for(assembly, DeviceKind::Cuda)));
  file.device_part += kDeviceHelpers;
  file.host_part = kHostHelpers;
  for (size_t i = 0; i < assembly.constants.size(); ++i)
    file.host_part += constant_definition(assembly.constants[i].value(), i);
  if (!messages.empty()) {
    file.host_part += str("{}const char* const messages[] = {{\n    {},\n}};\n", kFailureRecord,
                          join_each(messages, c_string, ",\n    "));
  }
  file.host_part += "\n}  // namespace\n" + definitions;
  file.kernels = std::move(assembly.kernels);
  return file;
}

}  // namespace weft::compiler
