"""examples/neighborhood_qk.py with its loops and operands in another order."""

from tvm.script import ir as I
from tvm.script import relax as R
from tvm.script import tir as T

BATCH = 4
SIDE = 100
CHANNELS = 768
DILATION = 1


@I.ir_module
class Module:
    @T.prim_func(private=True)
    def neighborhood_qk(
        q: T.Buffer((BATCH, 2, SIDE, SIDE, CHANNELS), "float32"),
        k: T.Buffer((BATCH, 2, SIDE, SIDE, CHANNELS), "float32"),
        scores: T.Buffer((BATCH, 2, SIDE, SIDE, 18), "float32"),
    ):
        for i0, i1, i2, i3, i4, i5 in T.grid(18, BATCH, CHANNELS, SIDE, SIDE, 2):
            with T.block("scores"):
                n, b, c, x, y, t = T.axis.remap("SSRSSS", [i0, i1, i2, i3, i4, i5])
                with T.init():
                    scores[b, t, y, x, n] = T.float32(0)
                scores[b, t, y, x, n] = (
                    T.if_then_else(
                        y + (n // 3 % 3 - 1) * DILATION >= 0
                        and y + (n // 3 % 3 - 1) * DILATION < SIDE
                        and x + (n % 3 - 1) * DILATION >= 0
                        and x + (n % 3 - 1) * DILATION < SIDE,
                        k[b, n // 9, y + (n // 3 % 3 - 1) * DILATION, x + (n % 3 - 1) * DILATION, c],
                        T.float32(0),
                    )
                    * q[b, t, y, x, c]
                    + scores[b, t, y, x, n]
                )

    @R.function
    def main(
        q: R.Tensor((BATCH, 2, SIDE, SIDE, CHANNELS), "float32"),
        k: R.Tensor((BATCH, 2, SIDE, SIDE, CHANNELS), "float32"),
    ):
        return R.call_tir(Module.neighborhood_qk, (q, k), R.Tensor((BATCH, 2, SIDE, SIDE, 18), "float32"))
