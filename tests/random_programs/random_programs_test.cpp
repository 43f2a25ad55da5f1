// Compiled random programs must agree with the interpreter. WEFT_RANDOM_SEEDS=first:count chooses other seeds.
#include <unistd.h>

#include <cinttypes>
#include <csignal>

#include "tests/random_programs/random_program.h"
#include "tests/support/backends.h"
#include "tests/support/tensors.h"

namespace weft::testing {
namespace {

constexpr uint64_t kChunks = 6;
// NVRTC takes several times as long as all the rest.
constexpr uint64_t kSeedsPerNvrtcRun = 50;

using Runner = std::function<std::vector<Tensor>(const std::vector<Tensor>&)>;

std::vector<uint64_t> seeds_of(uint64_t chunk) {
  uint64_t first = 0;
  uint64_t count = 300;
  const char* chosen = std::getenv("WEFT_RANDOM_SEEDS");
  if (chosen != nullptr && std::sscanf(chosen, "%" SCNu64 ":%" SCNu64, &first, &count) != 2)
    fail("expected WEFT_RANDOM_SEEDS=first:count, found {}", chosen);
  std::vector<uint64_t> seeds;
  for (uint64_t i = count * chunk / kChunks; i < count * (chunk + 1) / kChunks; ++i) seeds.push_back(first + i);
  return seeds;
}

// Throws at the first result that is not the interpreter's.
void compare(const RandomProgram& random, const Program& program, const Runner& runner) {
  for (int run = 0; run < kRuns; ++run) {
    std::vector<Tensor> expected = program.interpret("main", random.inputs[run]);
    std::vector<Tensor> found = runner(random.inputs[run]);
    if (found.size() != expected.size()) fail("expected {} results, found {}", expected.size(), found.size());
    for (size_t i = 0; i < found.size(); ++i) {
      auto verdict = agrees(found[i], expected[i], random.exact[i] ? Tolerance{0, 0} : Tolerance{});
      if (!verdict) fail("run {}, result {}: {}", run, i, verdict.message());
    }
  }
}

// Wrong machine code takes the process down, and should name its seed first.
class CrashReport {
 public:
  explicit CrashReport(std::string text) {
    text_ = std::move(text);
    for (size_t i = 0; i < kSignals.size(); ++i) earlier_[i] = std::signal(kSignals[i], report);
  }
  ~CrashReport() {
    for (size_t i = 0; i < kSignals.size(); ++i) std::signal(kSignals[i], earlier_[i]);
  }

 private:
  static void report(int signal) {
    std::ignore = write(STDERR_FILENO, text_.data(), text_.size());
    std::signal(signal, SIG_DFL);
    std::raise(signal);
  }

  static constexpr std::array kSignals = {SIGSEGV, SIGABRT, SIGFPE, SIGILL, SIGBUS};
  static inline std::string text_;
  std::array<void (*)(int), kSignals.size()> earlier_;
};

void for_each_program(uint64_t chunk, const std::function<void(uint64_t, const RandomProgram&)>& check) {
  for (uint64_t seed : seeds_of(chunk)) {
    RandomProgram random = random_program(seed);
    CrashReport report(str("seed {}: crashed\n{}", seed, random.script));
    try {
      check(seed, random);
    } catch (const std::exception& error) {
      ADD_FAILURE() << "seed " << seed << ": " << error.what() << "\n" << random.script;
    }
  }
}

void check_compiled(uint64_t chunk, Backend backend) {
  for_each_program(chunk, [&](uint64_t seed, const RandomProgram& random) {
    CompileOptions options;
    if (backend == Backend::Cpu) options.targets = {seed % 4 == 0 ? "cpu" : "cpu:native"};
    if (backend == Backend::InterpretedGpu) options.targets = {"cuda:sm_80"};
    Compiled compiled = compile(random.script, backend, options, seed % kSeedsPerNvrtcRun == 0);
    compare(random, *compiled.program, [&](const std::vector<Tensor>& inputs) { return compiled.run(inputs); });
  });
}

class RandomPrograms : public ::testing::TestWithParam<uint64_t> {};

TEST_P(RandomPrograms, Cpu) { check_compiled(GetParam(), Backend::Cpu); }

TEST_P(RandomPrograms, InterpretedGpu) { check_compiled(GetParam(), Backend::InterpretedGpu); }

TEST_P(RandomPrograms, RealGpu) {
  if (!real_gpu_problem().empty()) {
    if (std::getenv("WEFT_REQUIRE_GPU") != nullptr) FAIL() << real_gpu_problem();
    GTEST_SKIP() << "no GPU: " << real_gpu_problem();
  }
  check_compiled(GetParam(), Backend::RealGpu);
}

TEST_P(RandomPrograms, PrintedIrReadsBack) {
  for_each_program(GetParam(), [](uint64_t, const RandomProgram& random) {
    std::unique_ptr<Program> program = parse_program("test.py", random.script);
    std::unique_ptr<Program> printed = parse_program("printed.py", program->emit("ir"));
    compare(random, *program, [&](const std::vector<Tensor>& inputs) { return printed->interpret("main", inputs); });
  });
}

INSTANTIATE_TEST_SUITE_P(Chunk, RandomPrograms, ::testing::Range<uint64_t>(0, kChunks));

}  // namespace
}  // namespace weft::testing
