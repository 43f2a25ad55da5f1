// .weft files: they are reproducible, and a damaged or invalid one is refused before anything runs.
#include "kernels/cuda/nvrtc.h"
#include "tests/support/interpreted_gpu.h"
#include "tests/support/scripts.h"
#include "vm/base/shape.h"
#include "vm/bytecode/opcodes.h"
#include "vm/bytecode/verifier.h"
#include "vm/image.h"

namespace weft::testing {
namespace {

using bytecode::Opcode;

Executable build(const std::string& script, const Strings& targets = {"cpu"}) {
  return parse_program("test.py", script, {.targets = targets})->compile();
}

std::string bytes_in(const Executable& executable) { return std::string(vm::Image::of(executable)->bytes()); }

std::string with_constant() { return returning("x: R.Tensor((3,), 'int32')", {"x * R.const([2, 3, 4], 'int32')"}); }

std::string error_opening(const std::string& bytes) {
  return error_from([&] { vm::Image::open({bytes, nullptr}); });
}

using SavedFile = OnEachBackend;
INSTANTIATE_TEST_SUITE_P(On, SavedFile, ::testing::Values(Backend::Cpu, Backend::RealGpu), backend_name);

TEST_P(SavedFile, RunsWithItsConstants) {
  TempFolder folder;
  build(with_constant(), {}).save(folder.path("model.weft"));
  VM vm(Executable::load(folder.path("model.weft")),
        {.device = GetParam() == Backend::Cpu ? DeviceKind::Cpu : DeviceKind::Cuda});
  EXPECT_THAT(values_of(vm.function()({int32s({1, 10, 100})})[0]), ElementsAre(2, 30, 400));
}

// From its PTX, this takes the instructions that GPUs other than Hopper have.
TEST_P(SavedFile, MultipliesHalves) {
  const bool on_cpu = GetParam() == Backend::Cpu;
  const std::string script = returning(
      "a: R.Tensor((70, 200), 'float16'), b: R.Tensor((200, 72), 'float16')",
      {"R.matmul(a, b, out_dtype='float32')", "R.matmul(R.permute_dims(b), R.permute_dims(a), out_dtype='float32')"});
  std::vector<Tensor> inputs;
  for (const Shape& shape : {Shape{70, 200}, Shape{200, 72}})
    inputs.push_back(
        make_tensor(DType::Float16, shape, values_of(random_tensor(DType::Int32, shape, -3, 4, shape[0]))));
  TempFolder folder;
  std::unique_ptr<Program> program = parse_program("test.py", script, {.targets = {on_cpu ? "cpu" : "cuda"}});
  program->compile().save(folder.path("model.weft"));
  VM vm(Executable::load(folder.path("model.weft")), {.device = on_cpu ? DeviceKind::Cpu : DeviceKind::Cuda});
  std::vector<Tensor> found = vm.function()(inputs);
  std::vector<Tensor> expected = program->interpret("main", inputs);
  for (size_t i = 0; i < expected.size(); ++i) EXPECT_TRUE(agrees(found[i], expected[i]));
}

TEST(ExecutableFile, EqualInputGivesEqualBytes) {
  std::string first = bytes_in(build(kFourOps, {}));
  // Compiling something else moves serial numbers and addresses on.
  Executable other = build(with_constant());
  EXPECT_TRUE(bytes_in(build(kFourOps, {})) == first);
}

TEST(ExecutableFile, EveryTruncationIsReported) {
  std::string bytes = bytes_in(build(with_constant()));
  EXPECT_EQ(error_opening(bytes), "no error");
  for (size_t length = 0; length < bytes.size(); ++length)
    ASSERT_THAT(error_opening(bytes.substr(0, length)), HasSubstr("truncated: expected")) << length;
  EXPECT_THAT(error_opening(bytes + '\0'), HasSubstr("too long"));
}

TEST(ExecutableFile, EveryChangedByteIsReported) {
  std::string bytes = bytes_in(build(with_constant()));
  for (size_t at = 0; at < bytes.size(); ++at) {
    std::string damaged = bytes;
    damaged[at] = static_cast<char>(damaged[at] ^ (1 << at % 8));
    const char* expected = at < 8 ? "not a .weft file" : at < 16 ? "expected format version 1" : "damaged";
    ASSERT_THAT(error_opening(damaged), HasSubstr(expected)) << at;
  }
}

TEST(ExecutableFile, VectorsOfWideElementsMustBeAligned) {
  constexpr size_t kHeaderBytes = 64;
  const std::string whole = bytes_in(build(with_constant())).substr(kHeaderBytes);
  const schema::Executable* tables = bytecode::well_formed_tables(whole);
  ASSERT_NE(tables, nullptr);
  auto is_refused_four_bytes_on = [&](const void* table, flatbuffers::voffset_t field) {
    const void* link = static_cast<const flatbuffers::Table*>(table)->GetAddressOf(field);
    std::string moved = whole;
    char* place = moved.data() + (static_cast<const char*>(link) - whole.data());
    uint32_t distance = flatbuffers::ReadScalar<uint32_t>(place) + 4;
    flatbuffers::WriteScalar(place, distance);
    flatbuffers::WriteScalar<uint32_t>(place + distance, 1);
    flatbuffers::Verifier structure(reinterpret_cast<const uint8_t*>(moved.data()), moved.size());
    EXPECT_TRUE(schema::VerifyExecutableBuffer(structure));
    return bytecode::well_formed_tables(moved) == nullptr;
  };
  EXPECT_TRUE(is_refused_four_bytes_on(tables->constants()->Get(0), schema::Constant::VT_SHAPE));
  EXPECT_TRUE(is_refused_four_bytes_on(tables->functions()->Get(0), schema::Function::VT_SCALARS));
}

constexpr std::string_view kSumOfSquares = R"(
@I.ir_module
class Module:
    @R.function(private=True)
    def down(n: R.Tensor((), "int32"), sum: R.Tensor((), "int32")) -> R.Tensor((), "int32"):
        if n > R.const(0, "int32"):
            total = Module.down(n - R.const(1, "int32"), sum + n * n * R.const(2, "int32"))
        else:
            total = sum
        return total

    @R.function
    def main(n: R.Tensor((), "int32")):
        return Module.down(n, n - n)
)";

Executable with_edited_tables(const Executable& executable, const std::function<void(schema::ExecutableT&)>& edit) {
  schema::ExecutableT tables;
  vm::Image::of(executable)->tables().UnPackTo(&tables);
  edit(tables);
  std::string_view bytes = executable.bytes();
  auto write_constant = [&](size_t index, char* to) {
    const schema::Constant& constant = *vm::Image::of(executable)->tables().constants()->Get(index);
    bytes.substr(bytes.size() - executable.constant_bytes() + constant.offset())
        .copy(to, checked_size_bytes(static_cast<DType>(constant.dtype()), bytecode::as_span(constant.shape())));
  };
  return vm::Image::open(bytecode::write_container(tables, write_constant));
}

TEST(SeveralCpuLevels, TheHighestThatTheProcessorHasIsTheOneLinked) {
  Executable both = build(std::string(kSumOfSquares), {"cpu:x86-64-v2", "cpu:x86-64", "cpu:x86-64-v2"});
  EXPECT_THAT(both.targets(), ElementsAre("cpu:x86-64", "cpu:x86-64-v2"));
  EXPECT_EQ(both.functions().size(), 1);
  auto run_on_three = [](const Executable& executable) {
    VM vm(executable);
    return values_of(vm.function()({make_tensor(DType::Int32, {}, {3})})[0]);
  };
  EXPECT_THAT(run_on_three(with_edited_tables(both, [](schema::ExecutableT& tables) { tables.cpu->objects.clear(); })),
              ElementsAre(28));
  Executable only_the_first = with_edited_tables(both, [](schema::ExecutableT& tables) {
    tables.later_cpus[0]->level = 9;
    tables.later_cpus[0]->objects.clear();
  });
  EXPECT_THAT(run_on_three(only_the_first), ElementsAre(28));
  Executable neither = with_edited_tables(only_the_first, [](schema::ExecutableT& tables) { tables.cpu->level = 8; });
  EXPECT_THAT(error_from([&] { run_on_three(neither); }),
              AllOf(HasSubstr("needs x86-64-v8"), HasSubstr("compile again with --target cpu:x86-64")));
}

TEST(SeveralCpuLevels, CodeOfOneMayNotUseThatOfAnother) {
  Executable both = build(std::string(kSumOfSquares), {"cpu:x86-64", "cpu:x86-64-v2"});
  auto verdict = [&](const std::function<void(schema::ExecutableT&)>& edit) {
    return error_from([&] { with_edited_tables(both, edit); });
  };
  EXPECT_THAT(verdict([](schema::ExecutableT& tables) { tables.kernels[0]->unit = 1; }),
              HasSubstr("the kernel is for another processor"));
  EXPECT_THAT(verdict([](schema::ExecutableT& tables) { tables.kernels[0]->unit = 2; }),
              HasSubstr("CPU code 2 is out of range"));
  EXPECT_THAT(verdict([](schema::ExecutableT& tables) { tables.functions.back()->cpu_code = 0; }),
              HasSubstr("is for another processor"));
}

TEST(ExecutableFile, TheDriverGetsWhatNvrtcMadeAndPtxForEveryGpuWithoutABinary) {
  if (!kernels::nvrtc_problem().empty()) GTEST_SKIP() << kernels::nvrtc_problem();
  const std::map<std::vector<int>, int> ptx_for = {{{75, 80, 90}, 90}, {{75, 86}, 75}};
  for (const auto& [sms, ptx_sm] : ptx_for) {
    Strings targets;
    for (int sm : sms) targets.push_back(str("cuda:sm_{}", sm));
    std::unique_ptr<Program> program = parse_program("test.py", with_constant(), {.targets = targets});
    std::string source = program->emit("cuda:kernels");
    std::vector<int> loaded;
    auto before = std::exchange(InterpretedGpu::get().on_load, [&, of_ptx = ptx_sm](const vm::GpuCode& code) {
      EXPECT_TRUE(code.ptx == kernels::compile_cuda(source, of_ptx, true).ptx);
      for (const vm::GpuCode::Binary& binary : code.binaries)
        EXPECT_TRUE(binary.bytes == kernels::compile_cuda(source, loaded.emplace_back(binary.sm)).cubin);
      fail("that is all");
    });
    EXPECT_EQ(error_from([&] { vm::Image::of(program->compile())->load_on(InterpretedGpu::kIndex); }), "that is all");
    InterpretedGpu::get().on_load = before;
    EXPECT_EQ(loaded, sms);
  }
}

TEST(Disassembler, ShowsBothPlans) {
  std::string text = compile(kFourOps, Backend::Cpu).executable.disassemble();
  EXPECT_THAT(text, AllOf(HasSubstr("function main(t0 a, t1 b)"), HasSubstr("check_type    t0, int32, 1"),
                          HasSubstr("plan 0 of main"), HasSubstr("plan 1 of main")));
  EXPECT_EQ(count_of(text, "run_on_cpu"), 1);
  EXPECT_EQ(count_of(text, "run_on_gpu"), 1);
}

struct Line {
  Opcode opcode;
  std::vector<std::vector<uint32_t>> operands;
};

class Verifier : public ::testing::Test {
 protected:
  void SetUp() override { vm::Image::of(build(kFourOps))->tables().UnPackTo(&tables); }

  std::string verdict() const {
    flatbuffers::FlatBufferBuilder builder;
    builder.Finish(schema::Executable::Pack(builder, &tables));
    return error_from([&] { bytecode::verify(*schema::GetExecutable(builder.GetBufferPointer())); });
  }

  // With these instructions for main, which takes t0 and t1 and has three results.
  std::string verdict_on(const std::vector<Line>& lines) {
    main().regions.clear();
    main().code.clear();
    for (const Line& line : lines) bytecode::encode(main().code, line.opcode, line.operands);
    return verdict();
  }

  schema::FunctionT& main() { return *tables.functions[0]; }

  schema::ExecutableT tables;
};

TEST_F(Verifier, ChecksOperands) {
  Line finish{Opcode::Return, {{0, 1, 0}}};
  EXPECT_EQ(verdict_on({finish}), "no error");
  EXPECT_THAT(verdict_on({{Opcode::Add, {{0}, {999}, {0}}}, finish}),
              StartsWith("invalid bytecode in main: at 0, add: scalar register 999 is out of range"));
  EXPECT_THAT(verdict_on({{Opcode::Share, {{999}, {0}}}, finish}), HasSubstr("tensor register 999"));
  EXPECT_THAT(verdict_on({{Opcode::Constant, {{0}, {0}}}, finish}), HasSubstr("constant 0 is out of range"));
  EXPECT_THAT(verdict_on({{Opcode::EnsureOn, {{0}, {2}}}, finish}), HasSubstr("device 2"));
  EXPECT_THAT(verdict_on({{Opcode::Jump, {{1}}}, finish}), HasSubstr("not the start of an instruction"));
  EXPECT_THAT(verdict_on({{Opcode::Return, {{0}}}}), HasSubstr("expected 3 results, found 1"));
  EXPECT_THAT(verdict_on({{Opcode::TailCall, {{0}, {0}}}}), HasSubstr("expected 2 arguments, found 1"));
  EXPECT_THAT(verdict_on({{Opcode::RunOnCpu, {{0}, {}}}, finish}), HasSubstr("arguments, found 0"));
  EXPECT_THAT(verdict_on({{Opcode::RunOnGpu, {{0}, {0}, {}}}, finish}), HasSubstr("for the other device"));
}

TEST_F(Verifier, FollowsEveryPath) {
  Line fill{Opcode::Share, {{2}, {0}}};
  Line finish{Opcode::Return, {{0, 1, 2}}};
  EXPECT_EQ(verdict_on({fill, finish}), "no error");
  EXPECT_THAT(verdict_on({{Opcode::JumpUnless, {{0}, {6}}}, fill, finish}), HasSubstr("register 2 may be empty"));
  EXPECT_THAT(verdict_on({fill, {Opcode::Release, {{0}}}, {Opcode::Jump, {{0}}}}),
              HasSubstr("register 0 may be empty"));
  EXPECT_THAT(verdict_on({fill}), HasSubstr("ends without a return"));
  EXPECT_THAT(verdict_on({}), HasSubstr("there is no code"));
}

TEST_F(Verifier, RefusesCodeCutShort) {
  EXPECT_EQ(verdict(), "no error");
  while (!main().code.empty()) {
    main().code.pop_back();
    ASSERT_THAT(verdict(), StartsWith("invalid bytecode in main")) << main().code.size();
  }
  main().code = {999};
  EXPECT_THAT(verdict(), HasSubstr("999"));
}

TEST_F(Verifier, ChecksPlansAndKernels) {
  main().regions[0]->plans[0]->steps[0] = {1, static_cast<uint8_t>(DeviceKind::Cpu)};
  EXPECT_THAT(verdict(), HasSubstr("job 1 is out of range"));
  main().regions[0]->plans[0]->steps[0] = {0, static_cast<uint8_t>(DeviceKind::Cuda)};
  EXPECT_THAT(verdict(), HasSubstr("only run inside a plan for its device"));
  tables.launches[0]->kernel = 5;
  EXPECT_THAT(verdict(), HasSubstr("kernel 5 is out of range"));
  tables.cpu.reset();
  EXPECT_THAT(verdict(), HasSubstr("no CPU code"));
}

}  // namespace
}  // namespace weft::testing
