"""Ten rows against a 16 MiB matrix, as the plain triple loop. Reading the matrix bounds it.

vmrun examples/skinny_matmul.py --random --check --profile
vmrun examples/skinny_matmul.py --random --profile --define ROWS=1024 --define INNER=1024
"""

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
        for i0, i1, i2 in T.grid(ROWS, COLUMNS, INNER):
            with T.block("c"):
                row, column, k = T.axis.remap("SSR", [i0, i1, i2])
                with T.init():
                    c[row, column] = T.float32(0)
                c[row, column] = c[row, column] + a[row, k] * b[k, column]

    @R.function
    def main(a: R.Tensor((ROWS, INNER), "float32"), b: R.Tensor((INNER, COLUMNS), "float32")):
        return R.call_tir(Module.matmul, (a, b), R.Tensor((ROWS, COLUMNS), "float32"))
