// The C interface: its own conversions, and that every failure is a status.
#include "weft/c_api.h"

#include <thread>

#include "tests/support/scripts.h"

namespace weft::testing {
namespace {

constexpr DLDataType kFloat = {kDLFloat, 32, 1};
constexpr DLDevice kHost = {kDLCPU, 0};

class CInterface : public ::testing::Test {
 protected:
  void SetUp() override {
    ASSERT_EQ(weft_options_create(&options), 0);
    ASSERT_EQ(weft_options_set(options, "device", "cpu"), 0);
  }

  void TearDown() override {
    weft_options_free(options);
    weft_executable_free(executable);
    weft_vm_free(vm);
  }

  void start(const std::string& script) {
    std::string bytes(compile(script, Backend::Cpu).executable.bytes());
    ASSERT_EQ(weft_load_bytes(bytes.data(), bytes.size(), &executable), 0) << weft_last_error();
    ASSERT_EQ(weft_vm_create(executable, options, &vm), 0) << weft_last_error();
    ASSERT_EQ(weft_vm_function(vm, nullptr, &function), 0) << weft_last_error();
  }

  static std::string failure(int status) { return status != 0 ? weft_last_error() : "no error"; }

  // The one result, or nothing.
  Values call(const DLTensor& input) const {
    WeftTensor* result = nullptr;
    if (weft_call(function, &input, 1, &result, 1, 0, nullptr) != 0) return {};
    const DLTensor& made = result->dl_tensor;
    Values values = values_of(Tensor::borrow(made.data, DType::Float32, {made.shape, static_cast<size_t>(made.ndim)}));
    result->deleter(result);
    return values;
  }

  WeftOptions* options = nullptr;
  WeftExecutable* executable = nullptr;
  WeftVm* vm = nullptr;
  WeftFunction* function = nullptr;
  std::array<float, 6> data = {1, 2, 3, 4, 5, 6};
  std::array<int64_t, 2> shape = {2, 3};
  DLTensor x = {data.data(), kHost, 2, kFloat, shape.data(), nullptr, 0};
  const std::string doubling = returning("x: R.Tensor(('n', 3), 'float32')", {"x + x"});
};

TEST_F(CInterface, DescribesAndCallsAFunction) {
  start(doubling);
  // The VM holds what it needs.
  weft_executable_free(std::exchange(executable, nullptr));
  const WeftSignature& signature = *weft_function_signature(function);
  ASSERT_EQ(signature.parameter_count, 1);
  EXPECT_STREQ(signature.parameters[0]->name, "x");
  ASSERT_EQ(signature.results[0]->ndim, 2);
  EXPECT_STREQ(signature.results[0]->shape[0], "n");
  EXPECT_THAT(call(x), ElementsAre(2, 4, 6, 8, 10, 12));
  EXPECT_EQ(weft_call_into(function, &x, 1, &x, 1, 0, nullptr), 0);
  EXPECT_THAT(data, ElementsAre(2, 4, 6, 8, 10, 12));
  int64_t calls = 0;
  EXPECT_EQ(weft_vm_counter(vm, "calls", &calls), 0);
  EXPECT_EQ(calls, 2);
  EXPECT_EQ(weft_prepare(function, &x, 1, 0), 0);
  const char* table = nullptr;
  const char* json = nullptr;
  ASSERT_EQ(weft_report(function, WEFT_EXPLAIN, &x, 1, &table, &json), 0);
  EXPECT_THAT(table, HasSubstr("predicted us"));
  EXPECT_THAT(json, HasSubstr("\"chosen\": \"cpu\""));
}

TEST_F(CInterface, ReadsStridesAndOffsetsButWritesOnlyDenseBuffers) {
  start(doubling);
  std::array<int64_t, 2> strides = {-1, -2};
  DLTensor backwards = x;
  backwards.strides = strides.data();
  backwards.byte_offset = 5 * sizeof(float);
  EXPECT_THAT(call(backwards), ElementsAre(12, 8, 4, 10, 6, 2));
  EXPECT_EQ(failure(weft_call_into(function, &x, 1, &backwards, 1, 0, nullptr)),
            "main: result 0: a tensor to write into must be dense and row-major");
}

TEST_F(CInterface, EveryFailureIsAStatusAndLeavesTheVmUsable) {
  start(doubling);
  WeftExecutable* other = executable;
  EXPECT_THAT(failure(weft_load("/no/such.weft", &other)), HasSubstr("/no/such.weft"));
  EXPECT_EQ(other, nullptr);
  EXPECT_THAT(failure(weft_load_bytes("junk", 4, &other)), Not("no error"));
  EXPECT_THAT(failure(weft_load(nullptr, &other)), HasSubstr("null pointer"));
  EXPECT_THAT(failure(weft_options_set(options, "colour", "red")), HasSubstr("there is no option"));
  EXPECT_THAT(failure(weft_options_set(options, "threads", "two")), HasSubstr("threads: expected a number"));
  EXPECT_THAT(failure(weft_options_set(options, "plugin", "/no/such.so")), HasSubstr("/no/such.so"));
  EXPECT_THAT(failure(weft_memory_trim("disk")), HasSubstr("disk"));
  WeftFunction* missing = nullptr;
  EXPECT_THAT(failure(weft_vm_function(vm, "other", &missing)), HasSubstr("other"));
  WeftTensor* result = nullptr;
  EXPECT_THAT(failure(weft_call(nullptr, &x, 1, &result, 1, 0, nullptr)), HasSubstr("null pointer"));
  EXPECT_THAT(failure(weft_call(function, &x, 1, &result, 1, 64, nullptr)), HasSubstr("flags"));
  EXPECT_THAT(failure(weft_call(function, &x, 0, &result, 1, 0, nullptr)), HasSubstr("takes 1 input, found 0"));
  auto error_with = [&](const std::function<void(DLTensor&)>& spoil) {
    DLTensor spoiled = x;
    spoil(spoiled);
    return failure(weft_call(function, &spoiled, 1, &result, 1, 0, nullptr));
  };
  EXPECT_THAT(error_with([](DLTensor& bad) { bad.dtype.lanes = 4; }), HasSubstr("4 lanes"));
  EXPECT_THAT(error_with([](DLTensor& bad) { bad.dtype.code = kDLInt; }), HasSubstr("int32"));
  EXPECT_THAT(error_with([](DLTensor& bad) { bad.ndim = 99; }), HasSubstr("99"));
  EXPECT_THAT(error_with([](DLTensor& bad) { bad.data = nullptr; }), HasSubstr("null pointer"));
  EXPECT_EQ(result, nullptr);
  EXPECT_EQ(call(x).size(), 6);
}

TEST_F(CInterface, CallsTheUsersFunctionsAndCallbacks) {
  auto last = [](void* state, WeftInvocation* invocation, const DLTensor* arguments, size_t, void*) {
    if (*static_cast<bool*>(state)) return weft_invocation_fail(invocation, "told to");
    void* result = nullptr;
    int status = weft_invocation_add_result(invocation, kFloat, nullptr, 0, &result);
    *static_cast<float*>(result) = static_cast<const float*>(arguments[0].data)[5];
    return status;
  };
  auto watch = [](void* state, const char* name, const char*, DLDeviceType, double) {
    static_cast<Strings*>(state)->emplace_back(name);
  };
  bool fails = false;
  Strings kernels;
  ASSERT_EQ(weft_options_add_function(options, "last", 0, last, &fails), 0);
  ASSERT_EQ(weft_options_set_watcher(options, watch, &kernels), 0);
  start(returning("x: R.Tensor((2, 3), 'float32')",
                  {"R.call_pure_packed('last', x * x, sinfo_args=R.Tensor((), 'float32'))"}));
  EXPECT_THAT(call(x), ElementsAre(36));
  EXPECT_THAT(kernels, ElementsAre("multiply"));
  fails = true;
  EXPECT_THAT(call(x), ElementsAre());
  EXPECT_THAT(weft_last_error(), HasSubstr("failed: told to"));
}

TEST_F(CInterface, WeightsTakeTheirTensorsOver) {
  start(returning("x: R.Tensor((2, 3), 'float32'), w: R.Tensor((2, 3), 'float32')", {"x * w"}));
  int64_t before = -1;
  ASSERT_EQ(weft_memory_use("cpu", "in_use", &before), 0);
  WeftTensor* tensor = nullptr;
  ASSERT_EQ(weft_tensor_copy(&x, kHost, &tensor), 0);
  const char* name = "w";
  WeftWeights* weights = nullptr;
  ASSERT_EQ(weft_weights_create(&name, &tensor, 1, &weights), 0);
  ASSERT_EQ(weft_vm_bind(vm, weights), 0);
  weft_weights_free(weights);
  EXPECT_THAT(call(x), ElementsAre(1, 4, 9, 16, 25, 36));
  weft_vm_free(std::exchange(vm, nullptr));
  int64_t after = -2;
  ASSERT_EQ(weft_memory_use("cpu", "in_use", &after), 0);
  EXPECT_EQ(after, before);
}

TEST_F(CInterface, SavesWhatItLoadedAndListsItsFunctions) {
  start(doubling);
  TempFolder folder;
  ASSERT_EQ(weft_save(executable, folder.path("m.weft").c_str()), 0);
  weft_executable_free(executable);
  ASSERT_EQ(weft_load(folder.path("m.weft").c_str(), &executable), 0);
  const WeftSignature* const* signatures = nullptr;
  size_t count = 0;
  ASSERT_EQ(weft_signatures(executable, &signatures, &count), 0);
  ASSERT_EQ(count, 1);
  EXPECT_STREQ(signatures[0]->name, "main");
  EXPECT_STREQ(weft_version(), WEFT_VERSION);
}

TEST_F(CInterface, ALimitHoldsUntilItIsLifted) {
  const int64_t count = 1 << 24;
  int64_t limit = 0;
  WeftTensor* tensor = nullptr;
  ASSERT_EQ(weft_memory_set_limit("cpu", count), 0);
  EXPECT_EQ(weft_memory_use("cpu", "limit", &limit), 0);
  EXPECT_EQ(limit, count);
  EXPECT_THAT(failure(weft_tensor_create(kFloat, &count, 1, kHost, &tensor)), HasSubstr("out of host memory"));
  ASSERT_EQ(weft_memory_set_limit("cpu", -1), 0);
  ASSERT_EQ(weft_tensor_create(kFloat, &count, 1, kHost, &tensor), 0);
  tensor->deleter(tensor);
  EXPECT_THAT(failure(weft_memory_use("cpu", "size", &limit)), HasSubstr("there are in_use, "));
}

TEST_F(CInterface, APrintedLineIsNoWarningWhateverItSays) {
  using Lines = std::vector<std::pair<WeftLogKind, std::string>>;
  Lines lines;
  auto log = [](void* state, WeftLogKind kind, const char* line) {
    static_cast<Lines*>(state)->emplace_back(kind, line);
  };
  ASSERT_EQ(weft_options_set_log(options, log, &lines), 0);
  start(
      "@R.function(pure=False)\ndef main(x: R.Tensor((2, 3), 'float32')):\n    R.print(format='warning: hot')\n    "
      "return x\n");
  call(x);
  EXPECT_THAT(lines, ElementsAre(std::pair(WEFT_LOG_PRINT, std::string("warning: hot"))));
}

TEST_F(CInterface, AReportLeavesTheInputsAsTheyAre) {
  start(R"(
@T.prim_func
def main(x: T.Buffer((2, 3), "float32")):
    for i, j in T.grid(2, 3):
        x[i, j] += T.float32(1)
)");
  EXPECT_EQ(weft_report(function, WEFT_EXPLAIN, &x, 1, nullptr, nullptr), 0) << weft_last_error();
  EXPECT_THAT(data, ElementsAre(1, 2, 3, 4, 5, 6));
  EXPECT_THAT(call(x), ElementsAre(2, 3, 4, 5, 6, 7));
}

class Cancelling : public CInterface, public ::testing::WithParamInterface<const char*> {};

INSTANTIATE_TEST_SUITE_P(
    Of, Cancelling,
    ::testing::Values(R"(i in range(T.Cast("int64", x[1, 2]) << 57): x[0, 0] = T.sin(x[0, 0]))",
                      R"(i in range(T.Cast("int64", x[1, 2]) << 57): x[0, i % 3] = T.sin(x[0, 0]))",
                      R"(i, j in T.grid(T.Cast("int64", x[1, 2]) << 57, T.min(T.Cast("int64", x[1, 1]), 2)): )"
                      R"(x[0, j] = T.sin(x[0, T.min(i, 2)] + x[0, 1 - j]))",
                      R"(i in range(T.Cast("int64", x[1, 2]) << 57): x[0, 0] = T.sin(x[0, 0] + x[1, i >> 59]))",
                      R"(i, j, k, l, m in T.grid(2, 4000, 4000, 4000, 4000): x[0, 0] = T.sin(x[0, 0]))"));

TEST_P(Cancelling, StopsACountedLoop) {
  start(std::string(R"(
@T.prim_func
def main(x: T.Buffer((2, 3), "float32")):
    if x[1, 2] > 0:
        for )") +
        GetParam() + "\n");
  std::jthread canceller([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(std::chrono::milliseconds(20))) weft_vm_cancel(vm);
  });
  EXPECT_THAT(call(x), ElementsAre());
  EXPECT_THAT(weft_last_error(), HasSubstr("cancelled"));
  canceller = {};
  data[5] = 0;
  EXPECT_EQ(weft_vm_wait(vm), 0);
  EXPECT_EQ(weft_vm_trim(vm), 0);
  EXPECT_EQ(call(x).size(), 6);
}

}  // namespace
}  // namespace weft::testing
