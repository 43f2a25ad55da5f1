"""examples/skinny_matmul.py with the sum outermost and the operands exchanged."""

from tvm.script import ir as I
from tvm.script import relax as R
from tvm.script import tir as T

ROWS = 10
INNER = 4096
COLUMNS = 1024


@I.ir_module
class Module:
    @T.prim_func(private=True)
    def matmul(
        a: T.Buffer((ROWS, INNER), "float32"),
        b: T.Buffer((INNER, COLUMNS), "float32"),
        c: T.Buffer((ROWS, COLUMNS), "float32"),
    ):
        for i0, i1, i2 in T.grid(INNER, COLUMNS, ROWS):
            with T.block("c"):
                k, column, row = T.axis.remap("RSS", [i0, i1, i2])
                with T.init():
                    c[row, column] = T.float32(0)
                c[row, column] = b[k, column] * a[row, k] + c[row, column]

    @R.function
    def main(a: R.Tensor((ROWS, INNER), "float32"), b: R.Tensor((INNER, COLUMNS), "float32")):
        return R.call_tir(Module.matmul, (a, b), R.Tensor((ROWS, COLUMNS), "float32"))
