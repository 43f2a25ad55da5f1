// The graph language beyond operators: metadata, functions as values, scalars and shapes, and lowered modules.
#include <cstring>

#include "tests/support/scripts.h"

namespace weft::testing {
namespace {

// `V` is the type of two int32s, and `twice` a kernel for any number of them.
std::string relax_module(const std::string& functions, const std::string& host_code = "") {
  return host_code + R"(
V = R.Tensor((2,), "int32")
@I.ir_module
class M:
  @T.prim_func(private=True)
  def twice(a: T.Buffer(("k",), "int32"), b: T.Buffer(("k",), "int32")):
    for i in range(a.shape[0]):
      b[i] = a[i] * 2
  @R.function)" +
         functions;
}

Tensor int64_of(double value) { return make_tensor(DType::Int64, {}, {value}); }

Values all_values(const std::vector<Tensor>& results) {
  Values all;
  for (const Tensor& result : results) {
    for (double value : values_of(result)) all.push_back(value);
  }
  return all;
}

std::string relax_error(const std::string& script) {
  return error_from([&] { parse_program("test.py", script, {})->emit("ir"); });
}

struct Form {
  const char* name;
  /// Its first parameter gets [1, 2], and a second one the int64 3.
  const char* functions;
  Values expected;
  size_t input_count = 1;
};

const std::vector<Form> kForms = {
    {"emit_te takes topi's functions, and lambdas",
     R"(
  def main(x: V):
    square = R.emit_te(topi.multiply, x, x, primfunc_name_hint="square")
    return R.emit_te(lambda a, b: a - b, square, R.emit_te(topi.full, (2,), "int32", 5)))",
     {-4, -1}},
    {"emit_te keeps the triangle that topi.trilu names",
     R"(
  def main(x: V):
    return R.sum(R.emit_te(topi.trilu, R.broadcast_to(x, (2, 2)), 0, upper=False), axis=0))",
     {2, 2}},
    {"a shape heap is followed through its kernel",
     R"(
  def main(x: R.Tensor(("n",), "int32")):
    heap = R.call_builtin_with_ctx("vm.builtin.alloc_shape_heap", [2], ty_args=[R.Tensor(ndim=1, dtype="int64")])
    R.call_packed("vm.builtin.check_tensor_info", x, 1, R.dtype("int32"), "")
    R.call_packed("vm.builtin.match_shape", x, heap, 1, 1, 0, "")
    M.sizes(heap)
    return R.call_packed("vm.builtin.make_shape", heap, 2, 0, 7, 1, 1, ty_args=[R.Shape(ndim=2)])
  @T.prim_func(private=True)
  def sizes(heap: T.Buffer(2, "int64")):
    heap[1] = heap[0] * heap[0] + 1)",
     {7, 5}},
    {"an object opens into the tuple that it is matched to",
     R"(
  def main(both: R.Object):
    pair = R.match_cast(both, R.Tuple(V, R.Prim("int64")))
    return pair[0] + both[0], both[1])",
     {2, 4, 3},
     2},
    {"a tensor of unknown rank tells its rank and extents",
     R"(
  def main(x: R.Tensor, axis: R.Prim("int64")):
    return x.ndim, x.shape[axis - 3], R.shape([5, 6, 7, 8])[axis])",
     {1, 2, 8},
     2},
    {"an index map may take all its indices at once",
     R"(
  def main(x: V):
    grid = R.const(np.arange(4).reshape(-1, 2))
    return R.layout_transform(grid, lambda *i: (i[1], tir.IndexMap.AXIS_SEPARATOR, i[0])) + x)",
     {1, 4, 2, 5}},
    {"a binding follows its value over a wrong annotation",
     R"(
  def main(x: V):
    y: R.Tensor((3,), "int32") = x + x
    return y)",
     {2, 4}},
    {"a negative index of take counts from the end",
     R"(
  def main(x: V):
    return R.take(x, -x, axis=0), R.take(x, R.const(-1), axis=0))",
     {2, 1, 2}},
    {"an old pooling gives its layout straight after ceil_mode",
     R"(
  def main(x: V):
    return R.nn.max_pool1d(R.reshape(x, (1, 2, 1)), 2, 1, 0, 1, False, "NWC"))",
     {2}},
    {"a closure keeps the values at its definition",
     R"(
  def main(x: V):
    @R.function
    def adder(a: V) -> R.Callable((V,), V):
      @R.function
      def add(b: V):
        return a + b + x
      return add
    x = x * x
    first = adder(x)
    second = adder(-x)
    return first(x), second(x))",
     {3, 10, 1, 2}},
    {"a closure's values follow the arguments",
     R"(
  def main(x: V):
    return R.invoke_pure_closure(M.bind(x * x), (x,), sinfo_args=V)
  @R.function
  def bind(y: V) -> R.Object:
    return R.make_closure(M.minus, (y,))
  @R.function(private=True)
  def minus(a: V, b: V):
    R.func_attr({"Primitive": 1})
    return a - b)",
     {0, -2}},
    {"a local loop captures tensors, sizes and scalars",
     R"(
  def main(x: R.Tensor(("n",), "int32"), turns: R.Prim("int64")):
    n = T.int64()
    both = R.concat((x, x))
    @R.function
    def loop(i: R.Prim("int64"), total: R.Tensor((n * 2,), "int32")) -> R.Tensor((n * 2,), "int32"):
      if i < turns + n:
        result = loop(i + 1, total + both)
      else:
        result = total
      return result
    return loop(0, both), loop(4, both))",
     {6, 12, 6, 12, 2, 4, 2, 4},
     2},
    {"tail calls return scalars and shapes",
     R"(
  def main(x: V, turns: R.Prim("int64")):
    return M.even(turns * 50001, R.shape([0]))
  @R.function(private=True)
  def even(i: R.Prim("int64"), s: R.Shape(ndim=1)) -> R.Tuple(R.Prim("bool"), R.Shape(ndim=1)):
    if i == 0:
      return True, s
    return M.odd(i - 1, R.shape([s[0] + 1]))
  @R.function(private=True)
  def odd(i: R.Prim("int64"), s: R.Shape(ndim=1)) -> R.Tuple(R.Prim("bool"), R.Shape(ndim=1)):
    if i == 0:
      result = (False, s)
    else:
      result = M.even(i - 1, s)
    return result)",
     {0, 75002},
     2},
    {"a scalar parameter is a size",
     R"(
  def main[N](x: R.Tensor((N,), "int32"), n: T.int64):
    return M.spread(n, R.broadcast_to(x, (n, N)))
  @R.function(private=True)
  def spread(rows: T.int64, x: R.Tensor((rows, "T"), "int32", "cuda:0")):
    if rows > 2:
      y = R.shape_of(x)
    else:
      y = R.shape([0, 0])
    return y, M.next(rows)
  @T.prim_func(private=True)
  def next(a: T.int64) -> T.int64:
    T.ret(a + 1))",
     {3, 2, 4},
     2},
    {"tuples hold shapes and scalars",
     R"(
  def main(x: R.Object, n: R.Prim(value="m")):
    m, k = T.int64(), T.int64()
    shape = R.shape_of(x)
    all = R.match_cast((x, (shape, n + 1)), R.Tuple(R.Tensor((k,), "int32"), R.Tuple(R.Shape([k]), R.Prim(value=m + 1))))
    return R.call_tir_with_grad(M.twice, all[0], all[0].struct_info, te_grad_name="g"), all[1])",
     {2, 4, 2, 4},
     2},
    {"a kernel or another operand gives a tensor its type",
     R"(
  def main(x: R.Tensor):
    y = R.call_dps_packed("twice", x, out_ty=V)
    return R.to_vdevice(R.add(x, y), tvm.ir.VDevice("cuda", 0))
  @I.pyfunc
  def helper(self, x):
    try: return {k: v for k, v in x if k not in f"{x}"}
    finally: pass)",
     {3, 6}},
    {"kernels write into allocations",
     R"(
  def main(x: V):
    storage = R.vm.alloc_storage(R.shape([8]), R.prim_value(0), R.dtype("uint8"))
    first = R.vm.alloc_tensor(storage, R.prim_value(0), R.shape([2]), R.dtype("int32"))
    second = R.builtin.alloc_tensor(R.shape([2]), "int32", 0)
    held = (second,)
    _: R.Tuple = M.twice(x, first)
    M.twice(first, second)
    third = R.memory.alloc_tensor(storage, 0, R.shape([2]), "int32")
    R.vm.call_tir_dyn(M.twice, (held[0], third))
    _ = R.memory.kill_tensor(first)
    return held, R.call_packed("vm.builtin.reshape", third, R.shape([2, 1]), sinfo_args=R.Tensor(ndim=2)))",
     {4, 8, 8, 16}},
    {"a view changes the width",
     R"(
  def main(x: V):
    bytes = R.memory.view(x * R.const(259), R.shape([6]), "uint8", 1)
    return bytes, R.memory.view(bytes, R.shape([2]), "int16", R.prim_value(2)))",
     {1, 0, 0, 6, 2, 0, 1536, 2}},
};

using RelaxForms = OnEachBackend;
WEFT_ON_EACH_BACKEND(RelaxForms);

TEST_P(RelaxForms, GiveTheirValues) {
  for (const Form& form : kForms) {
    std::vector<Tensor> inputs = {int32s({1, 2}), int64_of(3)};
    inputs.resize(form.input_count);
    Values found;
    EXPECT_EQ(error_from([&] { found = all_values(run(relax_module(form.functions), inputs)); }), "no error")
        << form.name;
    EXPECT_EQ(found, form.expected) << form.name;
  }
}

TEST(RelaxHostCalls, ServeCallableParametersAndFillAllocations) {
  Compiled compiled = compile(relax_module(R"(
  def main(x: V, fetch: R.Callable([R.Prim("int64")], V)):
    filled = R.builtin.alloc_tensor(R.shape([2]), "int32", 0)
    R.call_packed("copy", fetch(7), filled)
    return filled + x, R.call_py_func("fetch", (1,), out_ty=V))"),
                              Backend::Cpu);
  compiled.options.host_functions["fetch"] = [](std::span<const Tensor> in) {
    return std::vector{int32s({values_of(in[0])[0], 0})};
  };
  compiled.options.host_functions["copy"] = [](std::span<const Tensor> in) {
    std::memcpy(in[1].data(), in[0].data(), in[0].size_bytes());
    return std::vector<Tensor>();
  };
  EXPECT_THAT(all_values(compiled.run({int32s({1, 2})})), ElementsAre(8, 2, 1, 0));
}

TEST(RelaxHostCalls, ALoweredAssertionShowsItsStringsAndTuples) {
  Compiled compiled = compile(relax_module(R"(
  def main(x: V):
    R.call_packed("relax.run.assert_op", R.const(False), R.str("{} in {}!"), R.str("odd"), (x, 3), ty_args=(R.Tuple,))
    return x)"),
                              Backend::Cpu);
  EXPECT_THAT(error_from([&] { compiled.run({int32s({1, 2})}); }), HasSubstr("odd in ([1, 2], 3)!"));
}

// int32 [10, 20]
const std::string kTensor = "P6G0lvBAXt0AAAAAAAAAAAEAAAAAAAAAAQAAAAAgAQACAAAAAAAAAAgAAAAAAAAACgAAABQAAAA=";

std::string with_metadata(const std::string& json) {
  return relax_module(R"(
  def main(x: V):
    return x + metadata["relax.expr.Constant"][0])",
                      json.empty() ? "" : "metadata = tvm.ir.load_json('''" + json + "''')");
}

std::string old_metadata(const std::string& tensor) {
  return R"({"root": 1, "nodes": [{"type_key": ""}, {"type_key": "Map", "keys": ["relax.expr.Constant"], "data": [2]},
    {"type_key": "Array", "data": [3]}, {"type_key": "relax.expr.Constant", "attrs": {"data": "0"}}],
    "b64ndarrays": [")" +
         tensor + "\"]}";
}

TEST(Metadata, IsReadInOldAndNewFormats) {
  std::string current = R"({"root_index": 4, "nodes": [{"type": "ffi.String", "data": "relax.expr.Constant"},
    {"type": "ffi.Tensor", "data": ")" +
                        kTensor + R"("}, {"type": "relax.expr.Constant", "data": {"data": 1}},
    {"type": "ffi.Array", "data": [2]}, {"type": "ffi.Map", "data": [0, 3]}]})";
  for (const std::string& json : {old_metadata(kTensor), current})
    EXPECT_THAT(all_values(compile(with_metadata(json), Backend::Cpu).run({int32s({1, 2})})), ElementsAre(11, 22));
}

TEST(Metadata, MissingOrDamagedIsAnError) {
  EXPECT_THAT(relax_error(with_metadata("")), HasSubstr("show_meta=True"));
  EXPECT_THAT(relax_error(with_metadata(R"({"root": 9, "nodes": []})")), HasSubstr("damaged"));
  for (const char* root : {"1.5", "1e30"})
    EXPECT_THAT(relax_error(with_metadata(old_metadata(kTensor).replace(9, 1, root))), HasSubstr("damaged"));
  for (size_t length = 0; length + 4 < kTensor.size(); ++length)
    EXPECT_THAT(relax_error(with_metadata(old_metadata(kTensor.substr(0, length)))), HasSubstr("damaged"));
}

TEST_P(RelaxForms, AResultIsCheckedAgainstItsStatedType) {
  std::string script = relax_module(R"(
  def main(x: R.Tensor(("n",), "int32")) -> R.Tensor((2,), "int32"):
    return x + x)");
  EXPECT_THAT(values_of(run(script, {int32s({1, 2})})[0]), ElementsAre(2, 4));
  EXPECT_THAT(error_from([&] { run(script, {int32s({1, 2, 3})}); }), HasSubstr("expected a tensor int32[2]"));
}

TEST(RelaxErrors, OneNamesAllThatIsUnsupported) {
  EXPECT_THAT(relax_error(relax_module(R"(
  def main(x: R.Tensor((2,), "float8_e4m3fn"), y: R.DTensor((2,), "int32")):
    return R.grad.no_grad(R.ccl.allreduce(R.vision.roi_align(x)))
  @T.prim_func
  def mma(): T.ptx_commit_group())")),
              AllOf(HasSubstr("float8_e4m3fn is not"), HasSubstr("R.DTensor is not"),
                    HasSubstr("R.grad.no_grad is not"), HasSubstr("R.ccl.allreduce is not"),
                    HasSubstr("R.vision.roi_align is not"), HasSubstr("T.ptx_commit_group is not")));
}

TEST(RelaxErrors, WritesThatWouldBeLostAreRefused) {
  EXPECT_THAT(relax_error(relax_module(R"(
  def main(x: V, y: V):
    flat = R.reshape(y, (1, 2))
    M.twice(x, y)
    return flat)")),
              HasSubstr("written through another tensor"));
  EXPECT_THAT(relax_error(relax_module(R"(
  def main(x: V, y: V, wanted: R.Prim("bool")):
    if wanted:
      M.twice(x, y)
    return y)")),
              HasSubstr("outside this branch"));
  EXPECT_THAT(relax_error(relax_module(R"(
  def main(x: V, wanted: R.Prim("bool")):
    if wanted:
      x = x + x
    return x)")),
              HasSubstr("both branches"));
}

}  // namespace
}  // namespace weft::testing
