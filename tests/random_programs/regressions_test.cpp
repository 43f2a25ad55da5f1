// The bugs that random programs have found, each cut down to a few lines.
#include "tests/support/backends.h"
#include "tests/support/tensors.h"

namespace weft::testing {
namespace {

class Regressions : public OnEachBackend {};

TEST_P(Regressions, KernelSeesTheTensorThatItUpdatesInPlace) {
  auto results = run(R"(
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def increment(A: T.Buffer((3,), "int32")):
        for i in range(3):
            A[i] = A[i] + 1

    @R.function
    def main(x: R.Tensor((3,), "int32")):
        return R.call_tir_inplace(Module.increment, (x + x,), [0], R.Tensor((3,), "int32"))
)",
                     {make_integers(DType::Int32, {3}, {1, 2, 3})});
  EXPECT_TRUE(agrees(results[0], make_integers(DType::Int32, {3}, {3, 5, 7})));
}

TEST_P(Regressions, HalvesAreComparedWithoutALibraryCall) {
  auto results = run(R"(
@R.function
def main(x: R.Tensor((3,), "float16")):
    return R.clip(R.astype(R.astype(x, "int8"), "float16"), 0, 3)
)",
                     {make_tensor(DType::Float16, {3}, {-2.5, 0.5, 7})});
  EXPECT_TRUE(agrees(results[0], make_tensor(DType::Float16, {3}, {0, 0, 3})));
}

WEFT_ON_EACH_BACKEND(Regressions);

}  // namespace
}  // namespace weft::testing
