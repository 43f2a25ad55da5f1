"""The backward pass of an output layer whose gradient is sparse.

Entry e has the value values[e] at (index[0, e], index[1, e]), and row r owns the entries from spans[r, 0] to
spans[r, 1], both included. Columns repeat, so a thread for each entry would race. Weft keeps the meaning that the loops
have when run in order.

vmrun examples/sparse_backward.py --random --check --profile
"""

from tvm.script import ir as I
from tvm.script import relax as R
from tvm.script import tir as T

ROWS = 256
FEATURES = 512
CLASSES = 32768
ENTRIES = 16384


@I.ir_module
class Module:
    @T.prim_func(private=True)
    def input_gradient(
        index: T.Buffer((2, ENTRIES), "int32"),
        values: T.Buffer((ENTRIES,), "float32"),
        spans: T.Buffer((ROWS, 2), "int32"),
        weight: T.Buffer((FEATURES, CLASSES), "float32"),
        grad: T.Buffer((ROWS, FEATURES), "float32"),
    ):
        for row, col in T.grid(ROWS, FEATURES):
            grad[row, col] = T.float32(0)
            for e in range(spans[row, 0], spans[row, 1] + 1):
                grad[row, col] = grad[row, col] + values[e] * weight[col, index[1, e]]

    @T.prim_func(private=True)
    def weight_gradient(
        x: T.Buffer((ROWS, FEATURES), "float32"),
        index: T.Buffer((2, ENTRIES), "int32"),
        values: T.Buffer((ENTRIES,), "float32"),
        grad: T.Buffer((FEATURES, CLASSES), "float32"),
    ):
        for f, c in T.grid(FEATURES, CLASSES):
            grad[f, c] = T.float32(0)
        for e, f in T.grid(ENTRIES, FEATURES):
            grad[f, index[1, e]] = grad[f, index[1, e]] + values[e] * x[index[0, e], f]

    @T.prim_func(private=True)
    def bias_gradient(
        index: T.Buffer((2, ENTRIES), "int32"),
        values: T.Buffer((ENTRIES,), "float32"),
        grad: T.Buffer((CLASSES,), "float32"),
    ):
        for c in range(CLASSES):
            grad[c] = T.float32(0)
        for e in range(ENTRIES):
            grad[index[1, e]] = grad[index[1, e]] + values[e]

    @R.function
    def main(
        x: R.Tensor((ROWS, FEATURES), "float32"),
        index: R.Tensor((2, ENTRIES), "int32"),
        values: R.Tensor((ENTRIES,), "float32"),
        spans: R.Tensor((ROWS, 2), "int32"),
        weight: R.Tensor((FEATURES, CLASSES), "float32"),
    ):
        with R.dataflow():
            grad_x = R.call_tir(
                Module.input_gradient, (index, values, spans, weight), R.Tensor((ROWS, FEATURES), "float32")
            )
            grad_weight = R.call_tir(
                Module.weight_gradient, (x, index, values), R.Tensor((FEATURES, CLASSES), "float32")
            )
            grad_bias = R.call_tir(Module.bias_gradient, (index, values), R.Tensor((CLASSES,), "float32"))
            out = (grad_x, grad_weight, grad_bias)
            R.output(out)
        return out
