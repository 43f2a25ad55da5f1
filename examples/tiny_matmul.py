"""Sixteen dot products of 64 elements: any time spent here is overhead.

vmrun examples/tiny_matmul.py --random --check --bench
"""

from tvm.script import ir as I
from tvm.script import relax as R
from tvm.script import tir as T

HEADS = 16
WIDTH = 64


@I.ir_module
class Module:
    @T.prim_func(private=True)
    def scores(
        a: T.Buffer((1, HEADS, 1, WIDTH), "float32"),
        b: T.Buffer((1, HEADS, 1, WIDTH), "float32"),
        c: T.Buffer((1, HEADS, 1, 1), "float32"),
    ):
        for i0, i1 in T.grid(HEADS, WIDTH):
            with T.block("c"):
                head, k = T.axis.remap("SR", [i0, i1])
                with T.init():
                    c[0, head, 0, 0] = T.float32(0)
                c[0, head, 0, 0] = c[0, head, 0, 0] + a[0, head, 0, k] * b[0, head, 0, k]

    @R.function
    def main(a: R.Tensor((1, HEADS, 1, WIDTH), "float32"), b: R.Tensor((1, HEADS, 1, WIDTH), "float32")):
        return R.call_tir(Module.scores, (a, b), R.Tensor((1, HEADS, 1, 1), "float32"))
