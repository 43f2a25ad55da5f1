"""examples/window_matmul.py in float16, for TVM, which must be told to sum in float32."""

from tvm.script import ir as I
from tvm.script import relax as R
from tvm.script import tir as T

BATCH = 64
LENGTH = 512
HIDDEN = 64
WINDOW = 16


@I.ir_module
class Module:
    @T.prim_func(private=True)
    def window_matmul(
        src: T.Buffer((BATCH, LENGTH, HIDDEN), "float16"),
        other: T.Buffer((BATCH, HIDDEN, LENGTH), "float16"),
        out: T.Buffer((BATCH, LENGTH, 2 * WINDOW + 1), "float32"),
    ):
        for i0, i1, i2, i3 in T.grid(BATCH, LENGTH, 2 * WINDOW + 1, HIDDEN):
            with T.block("out"):
                b, s, w, h = T.axis.remap("SSSR", [i0, i1, i2, i3])
                with T.init():
                    out[b, s, w] = T.float32(0)
                out[b, s, w] = out[b, s, w] + T.Cast("float32", src[b, s, h]) * T.if_then_else(
                    s + w >= WINDOW and s + w < LENGTH + WINDOW,
                    T.Cast("float32", other[b, h, s + w - WINDOW]),
                    T.float32(0),
                )

    @R.function
    def main(src: R.Tensor((BATCH, LENGTH, HIDDEN), "float16"), other: R.Tensor((BATCH, HIDDEN, LENGTH), "float16")):
        wide = R.call_tir(Module.window_matmul, (src, other), R.Tensor((BATCH, LENGTH, 2 * WINDOW + 1), "float32"))
        return R.astype(wide, "float16")
