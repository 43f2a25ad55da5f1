"""examples/window_matmul.py with its loops, operands and conditions in another order."""

from tvm.script import ir as I
from tvm.script import relax as R
from tvm.script import tir as T

BATCH = 64
LENGTH = 512
HIDDEN = 64
WINDOW = 16
DTYPE = "float32"


@I.ir_module
class Module:
    @T.prim_func(private=True)
    def window_matmul(
        src: T.Buffer((BATCH, LENGTH, HIDDEN), DTYPE),
        other: T.Buffer((BATCH, HIDDEN, LENGTH), DTYPE),
        out: T.Buffer((BATCH, LENGTH, 2 * WINDOW + 1), DTYPE),
    ):
        for i0, i1, i2, i3 in T.grid(2 * WINDOW + 1, BATCH, HIDDEN, LENGTH):
            with T.block("out"):
                w, b, h, s = T.axis.remap("SSRS", [i0, i1, i2, i3])
                with T.init():
                    out[b, s, w] = T.Cast(DTYPE, 0)
                out[b, s, w] = (
                    T.if_then_else(
                        w - WINDOW + s < LENGTH and w - WINDOW + s >= 0, other[b, h, w - WINDOW + s], T.Cast(DTYPE, 0)
                    )
                    * src[b, s, h]
                    + out[b, s, w]
                )

    @R.function
    def main(src: R.Tensor((BATCH, LENGTH, HIDDEN), DTYPE), other: R.Tensor((BATCH, HIDDEN, LENGTH), DTYPE)):
        return R.call_tir(Module.window_matmul, (src, other), R.Tensor((BATCH, LENGTH, 2 * WINDOW + 1), DTYPE))
