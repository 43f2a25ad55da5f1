"""examples/neighborhood_qk.py with the dilation given at run time."""

from tvm.script import ir as I
from tvm.script import relax as R
from tvm.script import tir as T

BATCH = 4
SIDE = 100
CHANNELS = 768


@I.ir_module
class Module:
    @T.prim_func(private=True)
    def neighborhood_qk(
        q: T.Buffer((BATCH, 2, SIDE, SIDE, CHANNELS), "float32"),
        k: T.Buffer((BATCH, 2, SIDE, SIDE, CHANNELS), "float32"),
        scores: T.Buffer((BATCH, 2, SIDE, SIDE, 18), "float32"),
        dilation: T.int64,
    ):
        for i0, i1, i2, i3, i4, i5 in T.grid(BATCH, 2, SIDE, SIDE, 18, CHANNELS):
            with T.block("scores"):
                b, t, y, x, n, c = T.axis.remap("SSSSSR", [i0, i1, i2, i3, i4, i5])
                with T.init():
                    scores[b, t, y, x, n] = T.float32(0)
                scores[b, t, y, x, n] = scores[b, t, y, x, n] + q[b, t, y, x, c] * T.if_then_else(
                    y + (n // 3 % 3 - 1) * dilation >= 0
                    and y + (n // 3 % 3 - 1) * dilation < SIDE
                    and x + (n % 3 - 1) * dilation >= 0
                    and x + (n % 3 - 1) * dilation < SIDE,
                    k[b, n // 9, y + (n // 3 % 3 - 1) * dilation, x + (n % 3 - 1) * dilation, c],
                    T.float32(0),
                )

    @R.function
    def main(
        q: R.Tensor((BATCH, 2, SIDE, SIDE, CHANNELS), "float32"),
        k: R.Tensor((BATCH, 2, SIDE, SIDE, CHANNELS), "float32"),
        step: R.Shape(["dilation"]),
    ):
        dilation = T.int64()
        return R.call_tir(
            Module.neighborhood_qk,
            (q, k),
            R.Tensor((BATCH, 2, SIDE, SIDE, 18), "float32"),
            tir_vars=R.shape([dilation]),
        )
