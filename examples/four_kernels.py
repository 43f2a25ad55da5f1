"""The computation of four_ops.py, written as four loop kernels. Weft raises the loops and fuses them like operators.

vmrun examples/four_kernels.py --random --check --explain --define size_0=1000 --define size_1=1000
"""

from tvm.script import ir as I
from tvm.script import relax as R
from tvm.script import tir as T

size_0 = 1
size_1 = 42


@I.ir_module
class Module:
    @T.prim_func(private=True)
    def negate(x: T.Buffer((size_0,), "int32"), out: T.Buffer((size_0,), "int32")):
        for i in range(size_0):
            out[i] = -x[i]

    @T.prim_func(private=True)
    def widen(x: T.Buffer((size_0,), "int32"), out: T.Buffer((size_0,), "float64")):
        for i in range(size_0):
            out[i] = T.Cast("float64", x[i])

    @T.prim_func(private=True)
    def is_below(x: T.Buffer((size_1,), "int32"), y: T.Buffer((size_1,), "int32"), out: T.Buffer((size_1,), "bool")):
        for i in range(size_1):
            out[i] = x[i] < y[i]

    @T.prim_func(private=True)
    def scale_by_first(
        x: T.Buffer((size_1,), "int32"), factors: T.Buffer((size_0,), "int32"), out: T.Buffer((size_1,), "int32")
    ):
        for i in range(size_1):
            out[i] = x[i] * factors[0]

    @R.function
    def main(a: R.Tensor((size_0,), "int32"), b: R.Tensor((size_1,), "int32")):
        with R.dataflow():
            negated = R.call_tir(Module.negate, (a,), R.Tensor((size_0,), "int32"))
            widened = R.call_tir(Module.widen, (a,), R.Tensor((size_0,), "float64"))
            never = R.call_tir(Module.is_below, (b, b), R.Tensor((size_1,), "bool"))
            scaled = R.call_tir(Module.scale_by_first, (b, negated), R.Tensor((size_1,), "int32"))
            out = (widened, never, scaled)
            R.output(out)
        return out
