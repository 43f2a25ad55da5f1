// Finding the module in a Python file, and saying where a script is wrong.
#include "tests/support/scripts.h"

namespace weft::testing {
namespace {

constexpr const char* kInsideHostCode = R"(#!/usr/bin/env python3
"""A docstring that mentions @I.ir_module."""
import sys
from tvm.script import ir as I, relax as R, tir as T

STEP = 3
raise SystemExit(f"never run: {sys.argv[0]!r:>{STEP}}")


def make(length, *, element="int32"):
    squares = {k: v for k, v in zip("ab", (lambda: [1, 2])())}

    @I.ir_module
    class Module:
        @T.prim_func(private=True)
        def shift(a: T.Buffer(T.int64(width), kind), out: T.Buffer(T.int64(width), kind)):
            T.func_attr({"tir.noalias": T.bool(True)})
            for i in range(T.int64(width)):
                with T.block("shift"):
                    vi = T.axis.spatial(T.int64(1), i)
                    T.reads(a[vi])
                    out[vi] = a[vi] + STEP

        @R.function
        def main(a: R.Tensor((width,), dtype=kind)) -> R.Tensor((width,), dtype=kind):
            cls = Module
            with R.dataflow():
                out = R.call_tir(cls.shift, (a,), out_sinfo=R.Tensor((width,), dtype=kind))
                R.output(out)
            return out

    try:
        return Module
    finally:
        print("done")
)";

std::string error_in(const std::string& script, const CompileOptions& options = {}) {
  return error_from([&] { parse_program("test.py", script, options)->emit("ir"); });
}

TEST(Reader, SkipsHostCodeAndFollowsTheLoopOverItsAxis) {
  Strings warnings;
  Compiled compiled = compile(kInsideHostCode, Backend::Cpu,
                              {.defines = {{"width", "3"}, {"kind", "int32"}},
                               .warn = [&](const std::string& warning) { warnings.push_back(warning); }});
  EXPECT_THAT(values_of(compiled.run({int32s({1, 2, 3})})[0]), ElementsAre(4, 5, 6));
  EXPECT_THAT(warnings, ElementsAre(AllOf(StartsWith("test.py:20:"), HasSubstr("extent 1, but its loop has 3"))));
}

TEST(Reader, ADefineOverridesATopLevelConstant) {
  Compiled compiled =
      compile(kInsideHostCode, Backend::Cpu, {.defines = {{"width", "1"}, {"kind", "float32"}, {"STEP", "0.5"}}});
  EXPECT_TRUE(agrees(compiled.run({float32s({1})})[0], float32s({1.5})));
}

TEST(Reader, AFreeNameAsksForItsDefine) {
  EXPECT_THAT(error_in(kInsideHostCode, {.defines = {{"kind", "int32"}}}), HasSubstr("add --define width=VALUE"));
  EXPECT_THAT(error_in(kInsideHostCode, {.defines = {{"kind", "int32"}, {"width", "wide"}}}),
              HasSubstr("--define width: expected a number or a dtype"));
}

TEST(Reader, AcceptsWindowsLineEndsAndAByteOrderMark) {
  std::string script = "\xef\xbb\xbf";
  for (char c : std::string_view(kFourOps)) script += c == '\n' ? "\r\n" : std::string(1, c);
  EXPECT_EQ(parse_program("test.py", script)->emit("ir"), parse_program("test.py", kFourOps)->emit("ir"));
}

TEST(Reader, SeveralModulesNeedAChoice) {
  std::string second = returning("", {"R.const(7, 'int32')"});
  second.replace(second.find("class Module"), strlen("class Module"), "class Other");
  EXPECT_THAT(error_in(kFourOps + second), HasSubstr("choose one with --module: Module, Other"));
  EXPECT_THAT(values_of(compile(kFourOps + second, Backend::Cpu, {.module = "Other"}).run({})[0]), ElementsAre(7));
}

TEST(Reader, AnErrorShowsItsLineWithACaret) {
  EXPECT_THAT(error_in(returning("x: R.Tensor((2,), 'int32')", {"R.frobnicate(x)"})),
              AllOf(StartsWith("test.py:5:17: "),
                    ::testing::EndsWith("\n        return (R.frobnicate(x),)\n                ^")));
}

TEST(Reader, MistakesInAKernelHaveAPlace) {
  const std::vector<std::pair<std::string, std::string>> rows = {
      {"a[0] = (1 + ]", "expected ')'"},
      {"a[0] = 1 +", "expected"},
      {"a[0] = 'one", "never closed"},
      {"a[0, 0] = 1", "a has 1 axis, found 2 indices"},
      {"a[0] = T.frobnicate(1)", "T.frobnicate"},
      {"a[0] = T.exp(1, 2)", "takes 1 argument, found 2"},
      {"a[0] = missing", "missing is not defined"},
      {"for i in a: a[0] = i", "after 'in'"},
      {"for i in range(0, 4, 0): a[i] = 0", "step cannot be 0"},
      {"break", "inside a loop"},
      {"return a", "cannot return"},
      {"b = T.alloc_buffer((-1,), 'int32')", "-1"},
      {"a[0] = " + std::string(5000, '(') + "1" + std::string(5000, ')'), "nested at most"},
      {"a[0] = " + std::string(50000, '-') + "1", "at most"},
  };
  for (const auto& [line, expected] : rows) {
    std::string error = error_in("@T.prim_func\ndef main(a: T.Buffer((4,), 'int32')):\n    " + line + "\n");
    EXPECT_THAT(error.substr(0, error.find('\n')), AllOf(StartsWith("test.py:3:"), HasSubstr(expected)))
        << line.substr(0, 40);
  }
}

TEST(Reader, ACallMustAgreeWithItsKernel) {
  auto error = [](const std::string& arguments) {
    return error_in(str(R"(@I.ir_module
class Module:
    @T.prim_func(private=True)
    def first(a: T.Buffer((4,), "int32"), out: T.Buffer((), "int32")):
        out[()] = a[0]
    @R.function
    def main(x: R.Tensor((4,), "int32"), long: R.Tensor((5,), "int32")):
        return R.call_tir(Module.first, {})
)",
                        arguments));
  };
  EXPECT_EQ(error("(x,), R.Tensor((), 'int32')"), "no error");
  EXPECT_THAT(error("(long,), R.Tensor((), 'int32')"),
              StartsWith("test.py:8:16: expected int32[4] for parameter a of first, found int32[5]"));
  EXPECT_THAT(error("(x,), R.Tensor((), 'int8')"), HasSubstr("for parameter out of first, found int8"));
  EXPECT_THAT(error("(x, x), R.Tensor((), 'int32')"), HasSubstr("first takes 2 arguments (a, out), found 3"));
}

TEST(Reader, AScriptCutAnywhereIsReadOrRefusedByName) {
  std::string script = kInsideHostCode;
  for (size_t length = 0; length < script.size(); ++length) {
    ASSERT_THAT(error_in(script.substr(0, length), {.defines = {{"width", "3"}, {"kind", "int32"}}}),
                ::testing::AnyOf("no error", StartsWith("test.py:")))
        << length;
  }
}

}  // namespace
}  // namespace weft::testing
