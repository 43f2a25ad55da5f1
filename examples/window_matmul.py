"""Each row of src meets the 2 * WINDOW + 1 nearest columns of other; outside the sequence it gets 0.

vmrun examples/window_matmul.py --random --check --profile
vmrun examples/window_matmul.py --random --check --profile --define DTYPE=float16
"""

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
        for i0, i1, i2, i3 in T.grid(BATCH, LENGTH, 2 * WINDOW + 1, HIDDEN):
            with T.block("out"):
                b, s, w, h = T.axis.remap("SSSR", [i0, i1, i2, i3])
                with T.init():
                    out[b, s, w] = T.Cast(DTYPE, 0)
                out[b, s, w] = out[b, s, w] + src[b, s, h] * T.if_then_else(
                    s + w >= WINDOW and s + w < LENGTH + WINDOW, other[b, h, s + w - WINDOW], T.Cast(DTYPE, 0)
                )

    @R.function
    def main(src: R.Tensor((BATCH, LENGTH, HIDDEN), DTYPE), other: R.Tensor((BATCH, HIDDEN, LENGTH), DTYPE)):
        return R.call_tir(Module.window_matmul, (src, other), R.Tensor((BATCH, LENGTH, 2 * WINDOW + 1), DTYPE))
