// Kernels as TVM's lowering leaves them: pointers, views, vectors, early returns and calls of its runtime.
#include "tests/support/scripts.h"

namespace weft::testing {
namespace {

struct Row {
  const char* name;
  /// Of a kernel whose `a` holds 3, 1, 4, 1, 5, 9, 2, 6, and whose `b` starts as eight times -1.
  const char* body;
  Values expected;
  /// Comes before the module.
  const char* host_code = "";
};

const std::vector<Row> kRows = {
    {"a return leaves every loop, and skips what follows",
     R"(
    for i, j in T.grid(4, 2):
      while b[7] < j:
        b[7] += 1
        if a[i * 2 + j] == 1:
          return
      b[i * 2 + j] = 0
    b[6] = 0)",
     {0, -1, -1, -1, -1, -1, -1, 1}},
    {"a return that is not taken changes nothing",
     R"(
    if a[0] == 0:
      T.evaluate(T.ret(0))
    b[0] = 7)",
     {7, -1, -1, -1, -1, -1, -1, -1}},
    {"a thread's return ends only its own turn",
     R"(
    block = T.cta_id([2])
    thread = T.thread_id([4])
    if a[block * 4 + thread] % 2 == 1:
      T.thread_return()
    b[block * 4 + thread] = block)",
     {-1, -1, 0, -1, -1, -1, 1, 1}},
    {"a function of scalars gives a value, early or last",
     R"(
    for i in range(8):
      b[i] = M.smallest_factor(a[i]) * 10 + T.if_then_else(i < 7, M.half(a[i + 1]), 0)
  @T.prim_func(private=True)
  def smallest_factor(n: T.int32) -> T.int32:
    for k in range(2, n):
      if n % k == 0:
        return k
    return n
  @T.prim_func(private=True)
  def half(n: T.int32) -> T.int32:
    T.ret(n // 2))",
     {30, 12, 20, 12, 54, 31, 23, 20}},
    {"an address keeps its offset through calls and further views",
     R"(
    for i in range(2):
      M.swapped(T.address_of(a[i * 4 + 1]), T.tvm_access_ptr(T.int32, b.data, i * 4, 2, 2))
  @T.prim_func(private=True)
  def swapped(source: T.handle("int32"), target: T.handle("int32")):
    pair = T.decl_buffer(2, "int32", source)
    out = T.decl_buffer(2, "int32", target)
    second = T.decl_buffer(1, "int32", pair.data, None, 1)
    out[0], out[1] = second[0], pair[0])",
     {4, 1, -1, -1, 2, 9, -1, -1}},
    {"views of other widths share their bytes",
     R"(
    bytes = b.view("uint8")
    bytes[0], bytes[1], bytes[2], bytes[3] = 2, 1, 0, 0
    wide = T.decl_buffer(4, "int64", data=b.data)
    wide[1] = T.decl_buffer(4, "int64", data=a.data)[2] + 1
    b[4] = a.view("int16")[4])",
     {258, -1, 6, 9, 4, -1, -1, -1}},
    {"padding between rows shows through a flat view",
     R"(
    rows = T.alloc_buffer((2, 2), "int32", strides=(3, 1))
    for i, j in T.grid(2, 2):
      rows[i, j] = a.view(-1, 4)[i, j]
    flat = T.decl_buffer(6, "int32", data=rows.data)
    b[0], b[1], b[2] = flat[3], flat[4], rows.strides[0])",
     {5, 9, 3, -1, -1, -1, -1, -1}},
    {"a vector dtype is its lanes side by side",
     R"(
    quads = T.decl_buffer(2, f"{element}x4", data=a.data)
    pairs = T.alloc_tensor((2,), "int32x2")
    pairs[0:2] = quads[1] + T.int32x4(10)
    b[0:2] = pairs[1]
    b[2:4] = T.vectorlow("int32x2", quads[0])
    b[4] = T.reinterpret("int32", T.Cast("uint8x4", quads[0])) >> 16)",
     {12, 16, 3, 1, 260, -1, -1, -1},
     "element = 'int32'"},
    {"masked lanes touch nothing",
     R"(
    inside = T.get_active_lane_mask("uint1x4", 6, 8)
    b.vstore([T.Ramp(0, 1, 4)], a.vload([T.Ramp(6, 1, 4)], predicate=inside), predicate=inside)
    b.vstore([4], a.vload([1], "int32x2")))",
     {2, 6, -1, -1, 1, 4, -1, -1}},
    {"a let stays under its condition",
     R"(
    next = T.float32()
    for i in range(8):
      b[i] = T.if_then_else(i < 7, T.Let(next * next, where={next: T.float32(a[i + 1])}), 0))",
     {1, 16, 1, 25, 81, 4, 36, 0}},
    {"the host code chooses the loop and lends a helper",
     R"(
    for i in loop(8):
      b[mirrored(i)] = a[i])",
     {6, 2, 9, 5, 1, 4, 1, 3},
     "loop = T.unroll if 2 > 1 else T.serial\ndef mirrored(i, last=7):\n  return last - i"},
    {"each thread reduces its own part before they all combine",
     R"(
    own = T.alloc_buffer(1, "int32", scope="local")
    total = T.alloc_buffer(1, "int32", scope="local")
    for thread in T.thread_binding(4, "threadIdx.x"):
      own[0] = 0
      for turn in range(2):
        with T.block():
          k = T.axis.reduce(8, turn * 4 + thread)
          own[0] += a[k]
      with T.attr(T.comm_reducer(lambda x, y: x + y, [0]), "reduce_scope", 0):
        T.tvm_thread_allreduce(1, own[0], True, total.data, thread)
      b[thread] = total[0] - own[0])",
     {23, 21, 25, 24, -1, -1, -1, -1}},
    {"the runtime's argsort is stable",
     R"(
    T.call_packed("tvm.contrib.sort.argsort", array(a, 8), array(b, 8), -1, False))",
     {5, 7, 4, 2, 0, 6, 1, 3},
     "def array(x, *shape):\n  return T.tvm_stack_make_array(x.data, T.tvm_stack_make_shape(*shape), 0, 1, 0, 0)"},
    {"the runtime's top-k gives values and positions",
     R"(
    T.call_packed("tvm.contrib.sort.topk", array(a, 0, 4, 2), array(b, 0, 2, 2), array(b, 4, 2, 2), 2, 0, "both", True))",
     {2, 1, 3, 1, 3, 0, 0, 1},
     "def array(x, first, *shape):\n"
     "  return T.tvm_stack_make_array(x.data, T.tvm_stack_make_shape(*shape), 0, 2, 0, first)"},
    {"plain Python gives a name a new value, and a new dtype",
     R"(
    for i in range(8):
      b[i] = widened(widened(a[i])))",
     {11300, 11100, 11400, 11100, 11500, 11900, 11200, 11600},
     "def widened(x):\n  y = T.int8(100)\n  y = y.astype('int32') * 10\n  y += x * 10\n  x = y\n  return x"},
    {"a macro sees its caller's names only if it asks to",
     R"(
    for step in range(1, 3):
      b[step] = hygienic(a)
      b[step + 4] = open_to_caller(a))",
     {-1, 9, 9, -1, -1, 1, 4, -1},
     "step = 5\n@T.macro\ndef hygienic(x):\n  return x[step]\n"
     "@T.macro(hygienic=False)\ndef open_to_caller(x):\n  return x[step]"},
};

std::string module_of(const std::string& body, const std::string& host_code = "") {
  return host_code + R"(
@I.ir_module
class M:
  @T.prim_func
  def main(a: T.Buffer(8, "int32"), b: T.Buffer(8, "int32")):)" +
         body;
}

class LoweredKernels : public OnEachBackend {};
WEFT_ON_EACH_BACKEND(LoweredKernels);

TEST_P(LoweredKernels, GiveTheirValues) {
  for (const Row& row : kRows) {
    SCOPED_TRACE(row.name);
    std::vector<Tensor> results =
        run(module_of(row.body, row.host_code), {int32s({3, 1, 4, 1, 5, 9, 2, 6}), int32s(Values(8, -1))});
    EXPECT_EQ(values_of(results.at(0)), row.expected);
  }
}

TEST_P(LoweredKernels, AShapeMayNameALaterParameter) {
  std::vector<Tensor> results = run(R"(
@T.prim_func
def main(pairs: T.Buffer((n,), "float32x2"), n: T.int32):
  for i in range(n):
    pairs[i] = pairs[i] * T.float32(n))",
                                    {counting(DType::Float32, {3, 2}), make_tensor(DType::Int32, {}, {3})});
  EXPECT_THAT(values_of(results.at(0)), ElementsAre(0, 3, 6, 9, 12, 15));
}

TEST(LoweredKernelErrors, NameTheirCause) {
  const std::vector<std::pair<std::string, std::string>> mistakes = {
      {R"(T.call_packed("launch", a.data))", "T.call_packed is not supported"},
      {R"(T.call_packed("tvm.contrib.sort.sort", a, b, 1, True))", "axis 1 is out of range"},
      {R"(T.call_packed("tvm.contrib.sort.topk", a, b, 1, 0, "both", True))", "cannot give \"both\" in 1 array"},
      {"b[0] = T.Let(1, 2)", "expected T.Let("},
      {"b[0:2] = T.alloc_buffer(1, 'int32x4')[0]", "vectors of one length"},
      {"for k in T.thread_binding(2, 'blockIdx.x'):\n"
       "      for i in T.thread_binding(2, 'threadIdx.x'):\n"
       "        if a[i] > 0: return\n"
       "      for i in T.thread_binding(2, 'threadIdx.x'): b[i] = 0",
       "cannot be bound again"},
  };
  for (const auto& mistake : mistakes) {
    EXPECT_THAT(error_from([&] { parse_program("test.py", module_of("\n    " + mistake.first), {})->emit("ir"); }),
                HasSubstr(mistake.second));
  }
}

}  // namespace
}  // namespace weft::testing
