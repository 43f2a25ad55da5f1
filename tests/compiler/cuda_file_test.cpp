// The .cu file of --emit cuda, built and called as a user would, against the interpreter. Without a GPU, its host part
// is built against a stand-in for the CUDA runtime, which hands the launches to the interpreted GPU.
#include "compiler/cuda_file.h"

#include "compiler/graph_program.h"
#include "tests/support/interpreted_gpu.h"
#include "tests/support/scripts.h"
#include "vm/base/shared_library.h"

namespace weft::testing {
namespace {

constexpr const char* kStandInRuntime = R"(
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <type_traits>
#define __device__
#define __align__(n)
extern "C" {
void (*launch_hook)(const char* kernel, int64_t blocks, int threads, const int64_t* arguments, size_t count);
void* (*upload_hook)(const void* data, size_t bytes);
}
typedef void* cudaStream_t;
enum cudaError_t { cudaSuccess };
enum { cudaMemcpyDeviceToDevice, cudaMemcpyDeviceToHost };
struct FailureRecord { uint64_t claimed; long long* failure; };
const char* cudaGetErrorString(cudaError_t) { return ""; }
cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t n, int, cudaStream_t) { return memcpy(to, from, n), cudaSuccess; }
cudaError_t cudaMemsetAsync(void* to, int byte, size_t n, cudaStream_t) { return memset(to, byte, n), cudaSuccess; }
template <class T> cudaError_t cudaGetSymbolAddress(void** address, T& symbol) {
  return *address = std::is_const_v<T> ? upload_hook(&symbol, sizeof symbol) : (void*)&symbol, cudaSuccess;
}
template <class T> int64_t word(T value) {
  if constexpr (std::is_floating_point_v<T>) { union { double real; int64_t bits; } both{value}; return both.bits; }
  else return (int64_t)value;
}
template <class... A> cudaError_t enqueue(const char* kernel, int64_t blocks, int threads, int, cudaStream_t, A... arguments) {
  int64_t words[] = {word(arguments)...};
  return launch_hook(kernel, blocks, threads, words, sizeof...(A)), cudaSuccess;
}
template <class T> T* set_element;
template <class T, class V> cudaError_t enqueue(T*, int64_t, int, int, cudaStream_t, void* to, int64_t index, V value) {
  return ((T*)to)[index] = value, cudaSuccess;
}
namespace {
)";

// Lets a test write `t[0]` for a tensor of any type.
constexpr const char* kCaller = R"(
struct Any {{
  void* data;
  template <class T> operator T*() const {{ return (T*)data; }}
}};
extern "C" size_t workspace_bytes() {{ return weft_test_{0}_workspace_bytes({1}); }}
extern "C" const char* call(const Any* t, void* workspace) {{
  const char* message = weft_test_{0}({2}, workspace, nullptr);
  return message != nullptr ? message : weft_test_wait(nullptr);
}}
)";

// What the hooks work with.
struct StandIn {
  std::unique_ptr<vm::GpuModule> module;
  std::unique_ptr<vm::GpuStream> stream;
  std::vector<Tensor> constants;
}* stand_in = nullptr;

void launch_hook(const char* kernel, int64_t blocks, int threads, const int64_t* arguments, size_t count) {
  stand_in->stream->launch(stand_in->module->find(kernel), blocks, threads, {arguments, count});
  stand_in->stream->wait();
  if (KernelFailure failure = stand_in->stream->take_failure(); failure.check != KernelFailure::kNone)
    *std::bit_cast<GpuFailureRecord*>(arguments[count - 2])->failure = failure;
}

void* upload_hook(const void* data, size_t bytes) {
  Tensor on_host = Tensor::borrow(const_cast<void*>(data), DType::UInt8, Shape{static_cast<int64_t>(bytes)});
  return stand_in->constants.emplace_back(on_host.to(Device::cuda(InterpretedGpu::kIndex))).data();
}

bool has_program(const std::string& name) { return std::system(str("command -v {} >/dev/null", name).c_str()) == 0; }

compiler::CudaFile file_of(const Program& program) {
  return compiler::write_cuda_file(static_cast<const compiler::GraphProgram&>(program).optimised());
}

std::string refusal(const std::string& script) {
  return error_from([&] { parse_program("test.py", script)->emit("cuda"); });
}

class Launcher : public OnEachBackend {
 protected:
  void SetUp() override {
    OnEachBackend::SetUp();
    const char* compiler = GetParam() == Backend::RealGpu ? "nvcc" : "c++";
    if (!has_program(compiler)) GTEST_SKIP() << "no " << compiler;
  }

  // `arguments` are those before the workspace, and `sizes` those that its size depends on.
  void build(const std::string& script, const std::string& arguments, const std::string& sizes = {}) {
    program = parse_program("test.py", script, {.targets = {"cpu"}});
    signature = program->compile().function();
    compiler::CudaFile file = file_of(*program);
    std::string caller = str(fmt::runtime(kCaller), signature.name, sizes, arguments);
    std::string command = "nvcc -std=c++17 -arch=native -shared -Xcompiler -fPIC test.cu";
    if (GetParam() == Backend::RealGpu) {
      folder.write("test.cu", file.text() + caller);
    } else {
      std::string kernels;
      for (const ir::LoopFunction& kernel : file.kernels) kernels += str("const char* {0} = \"{0}\";\n", kernel.name);
      folder.write("test.cpp", kStandInRuntime + kernels + file.host_part + caller);
      command = "c++ -std=c++17 -shared -fPIC test.cpp";
    }
    ASSERT_EQ(std::system(str("cd '{}' && {} -o test.so", folder.path(""), command).c_str()), 0) << file.host_part;
    SharedLibrary library("the launcher", {folder.path("test.so")});
    library.bind(workspace_bytes, "workspace_bytes");
    library.bind(launch, "call");
    if (GetParam() == Backend::RealGpu) return;
    InterpretedGpu::get().offer(file.kernels);
    hooks = {InterpretedGpu::get().load({}), InterpretedGpu::get().create_stream()};
    stand_in = &hooks;
    std::pair<decltype(&launch_hook)*, decltype(&upload_hook)*> slots;
    library.bind(slots.first, "launch_hook");
    library.bind(slots.second, "upload_hook");
    *slots.first = launch_hook;
    *slots.second = upload_hook;
  }

  Device gpu() const { return Device::cuda(GetParam() == Backend::RealGpu ? 0 : InterpretedGpu::kIndex); }

  // `tensors` are the caller's `t`, and come back as the call left them.
  std::string call(std::vector<Tensor>& tensors, int64_t misalignment = 0) {
    std::vector<void*> addresses;
    for (Tensor& tensor : tensors) addresses.push_back((tensor = tensor.to(gpu())).data());
    Tensor workspace =
        Tensor::empty(DType::UInt8, Shape{static_cast<int64_t>(workspace_bytes()) + misalignment}, gpu());
    const char* message = launch(addresses.data(), static_cast<char*>(workspace.data()) + misalignment);
    for (Tensor& tensor : tensors) tensor = tensor.to(Device::cpu());
    return message != nullptr ? message : "no error";
  }

  // `t` holds the inputs, and then room for the results that are not written into those.
  void expect_agreement(const std::vector<Tensor>& inputs) {
    ASSERT_NE(launch, nullptr);
    std::vector<Tensor> expected = program->interpret(signature.name, inputs);
    std::vector<Tensor> tensors = inputs;
    std::vector<size_t> places;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (signature.parameters[i].written) places.push_back(i);
    }
    for (size_t i = places.size(); i < expected.size(); ++i) {
      places.push_back(tensors.size());
      tensors.push_back(counting(expected[i].dtype(), Shape(expected[i].shape().begin(), expected[i].shape().end())));
    }
    ASSERT_EQ(call(tensors), "no error");
    for (size_t i = 0; i < expected.size(); ++i) EXPECT_TRUE(agrees(tensors[places[i]], expected[i])) << "result " << i;
  }

  TempFolder folder;
  std::unique_ptr<Program> program;
  Signature signature;
  StandIn hooks;
  size_t (*workspace_bytes)() = nullptr;
  const char* (*launch)(void* const* tensors, void* workspace) = nullptr;
};
INSTANTIATE_TEST_SUITE_P(On, Launcher, ::testing::Values(Backend::InterpretedGpu, Backend::RealGpu), backend_name);

const std::string kLayers = R"(
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor(("n", 3), "float32"), rows: R.Tensor(("m",), "int32")):
        w = R.const([[1, 0, 2], [0, -1, 1], [3, 1, 0]], "float32")
        h = R.matmul(R.matmul(R.matmul(R.matmul(x, w), w), w), w)
        picked = R.take(h, rows, axis=0)
        return picked, R.sum(h, axis=[0]), R.flatten(picked), x, w
)";

TEST_P(Launcher, RunsKernelsOfSymbolicSizeWithConstantsAndCopies) {
  build(kLayers, "t[0], t[1], t[2], t[3], t[4], t[5], t[6], 37, 3", "37, 3");
  expect_agreement({counting(DType::Float32, {37, 3}), int32s({36, 0, 5})});
}

TEST_P(Launcher, TemporariesTakeTurnsInTheWorkspace) {
  std::string product = "x";
  for (int i = 0; i < 6; ++i) product = str("R.matmul({}, w)", product);
  build(returning("x: R.Tensor(('n', 4), 'int32'), w: R.Tensor((4, 4), 'int32')", {product}), "t[0], t[1], t[2], 64",
        "64");
  expect_agreement({counting(DType::Int32, {64, 4}), counting(DType::Int32, {4, 4})});
  EXPECT_EQ(workspace_bytes(), 2 * 64 * 4 * 4);
  std::vector<Tensor> tensors = {counting(DType::Int32, {64, 4}), counting(DType::Int32, {4, 4}),
                                 counting(DType::Int32, {64, 4})};
  EXPECT_THAT(call(tensors, 4), HasSubstr("expected a workspace aligned to 64 bytes"));
}

TEST_P(Launcher, ChoosesAVariantByTheSizes) {
  std::string script = returning("x: R.Tensor(('n', 'm'), 'int32')", {"R.sum(x, axis=[1])"});
  build(script, "t[0], t[1], (int64_t)t[2].data, (int64_t)t[3].data", "1, 40000");
  for (const Shape& shape : {Shape{1, 40000}, {3, 7}, {2, 700}, {1, 3000}, {1, 9000}, {0, 5}}) {
    Tensor x = counting(DType::Int32, shape);
    Tensor on_gpu = x.to(gpu());
    Tensor sums = counting(DType::Int32, {shape[0]}).to(gpu());
    Tensor workspace = Tensor::empty(DType::UInt8, Shape{static_cast<int64_t>(workspace_bytes())}, gpu());
    std::array words = {on_gpu.data(), sums.data(), std::bit_cast<void*>(shape[0]), std::bit_cast<void*>(shape[1])};
    ASSERT_EQ(launch(words.data(), workspace.data()), nullptr);
    EXPECT_TRUE(agrees(sums.to(Device::cpu()), program->interpret("main", {x})[0])) << shape[1];
  }
}

const std::string kSmoothing = R"(
@T.prim_func
def smooth(x: T.Buffer((1024,), "float32"), turns: T.int32, gain: T.float32, out: T.Buffer((1024,), "float32")):
    for turn in range(turns):
        for i in range(1024):
            out[i] = x[1023 - i] * gain
        for i in range(1024):
            x[i] = out[(i + 1) % 1024] + T.Cast("float32", turn)
)";

TEST_P(Launcher, RepeatsStepsAndUpdatesInPlaceWithScalarsByValue) {
  build(kSmoothing, "t[0], 3, 0.5f, t[3]", "3, 0.5f");
  expect_agreement({counting(DType::Float32, {1024}), make_tensor(DType::Int32, {}, {3}),
                    make_tensor(DType::Float32, {}, {0.5}), counting(DType::Float32, {1024})});
}

TEST_P(Launcher, SwapsTwoBuffersAsTheVmDoes) {
  std::string script = R"(
@T.prim_func
def swap(a: T.Buffer((2,), "int32"), b: T.Buffer((2,), "int32")):
    old = T.alloc_buffer((2,), "int32")
    for i in range(2):
        old[i] = a[i]
    for i in range(2):
        a[i] = b[i]
    for i in range(2):
        b[i] = old[i]
)";
  build(script, "t[0], t[1]");
  expect_agreement({int32s({1, 2}), int32s({3, 4})});
  for (Backend backend : {Backend::Cpu, GetParam()}) {
    std::vector<Tensor> results = compile(script, backend).run({int32s({1, 2}), int32s({3, 4})});
    EXPECT_THAT(values_of(results[0]), ElementsAre(3, 4));
    EXPECT_THAT(values_of(results[1]), ElementsAre(1, 2));
  }
}

const std::string kShapes = R"(
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor(("n", 2), "int32")):
        k = T.int64()
        flat = R.match_cast(R.flatten(x), R.Tensor((k,), "int32"))
        return R.reshape(flat, (k // 4, 4)) * R.const(2, "int32"), R.shape_to_tensor(R.shape([k, 7]))
)";

TEST_P(Launcher, ComputesSizesOnTheHost) {
  build(kShapes, "t[0], t[1], t[2], 6", "6");
  expect_agreement({counting(DType::Int32, {6, 2})});
}

TEST_P(Launcher, RefusesSizesThatTheVmWould) {
  build(kShapes, "t[0], t[1], t[2], 3", "3");
  std::vector<Tensor> tensors = {counting(DType::Int32, {3, 2}), counting(DType::Int32, {1, 4}),
                                 counting(DType::Int64, {2})};
  std::string expected = error_from([&] { compile(kShapes, Backend::Cpu).run({tensors[0]}); });
  EXPECT_THAT(expected, HasSubstr("R.reshape"));
  EXPECT_EQ(call(tensors), expected);
}

TEST_P(Launcher, ReportsABadIndexOnceInTheVmsWords) {
  std::string script = returning("x: R.Tensor((4,), 'float32'), at: R.Tensor((2,), 'int32')", {"R.take(x, at)"});
  build(script, "t[0], t[1], t[2]");
  std::vector<Tensor> tensors = {float32s({1, 2, 3, 4}), int32s({1, 99}), float32s({0, 0})};
  std::string expected = error_from([&] { compile(script, Backend::Cpu).run({tensors[0], tensors[1]}); });
  EXPECT_THAT(expected, HasSubstr("99"));
  EXPECT_EQ(call(tensors), expected);
  expect_agreement({tensors[0], int32s({3, 0})});
}

TEST(CudaFile, NvccBuildsTwoIntoOneLibraryWithoutWarnings) {
  if (!has_program("nvcc")) GTEST_SKIP() << "no nvcc";
  TempFolder folder;
  // Each has kernels of the same names, and the second a name that would break out of a comment or a string.
  folder.write("a.cu", parse_program("a.py", kLayers)->emit("cuda"));
  folder.write("b.cu", parse_program("b\"\\\n#error*/?\?/.py",
                                     kLayers + kShapes.substr(kShapes.find("    @R.function")).replace(24, 4, "wait"))
                           ->emit("cuda"));
  std::string command =
      "nvcc -std=c++17 -arch=sm_80 -Werror all-warnings -Xcompiler -fPIC,-Wall,-Werror -shared a.cu b.cu -o both.so";
  EXPECT_EQ(std::system(str("cd '{}' && {}", folder.path(""), command).c_str()), 0);
}

TEST(CudaFile, SaysWhatItCannotExpress) {
  std::string vector = "x: R.Tensor((4,), 'int32')";
  EXPECT_THAT(refusal(returning(vector, {"R.unique(x)"})),
              AllOf(StartsWith("test.py:5:"), HasSubstr("wait for a value that a kernel computes"),
                    HasSubstr("--emit cuda:kernels")));
  EXPECT_THAT(refusal(returning(vector, {"R.call_pure_packed('log', x, sinfo_args=R.Tensor((4,), 'int32'))"})),
              HasSubstr("it calls the host function \"log\""));
  EXPECT_THAT(refusal(returning("x: R.Tensor", {"x"})), HasSubstr("the dtype or rank of x is not declared"));
  std::string branching = R"(@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((4,), "int32"), flip: R.Tensor((), "bool")):
        if flip:
            y = R.negative(x)
        else:
            y = x + x
        return y
)";
  EXPECT_THAT(refusal(branching), AllOf(StartsWith("test.py:5:"), HasSubstr("it branches")));
  EXPECT_THAT(parse_program("test.py", branching)->emit("cuda:kernels"), HasSubstr("__global__"));
}

}  // namespace
}  // namespace weft::testing
