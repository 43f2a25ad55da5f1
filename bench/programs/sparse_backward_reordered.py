"""examples/sparse_backward.py with its loops and operands in another order."""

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
        for col, row in T.grid(FEATURES, ROWS):
            grad[row, col] = T.float32(0)
            for e in range(spans[row, 0], spans[row, 1] + 1):
                grad[row, col] = weight[col, index[1, e]] * values[e] + grad[row, col]

    @T.prim_func(private=True)
    def weight_gradient(
        x: T.Buffer((ROWS, FEATURES), "float32"),
        index: T.Buffer((2, ENTRIES), "int32"),
        values: T.Buffer((ENTRIES,), "float32"),
        grad: T.Buffer((FEATURES, CLASSES), "float32"),
    ):
        for c, f in T.grid(CLASSES, FEATURES):
            grad[f, c] = T.float32(0)
        for f, e in T.grid(FEATURES, ENTRIES):
            grad[f, index[1, e]] = x[index[0, e], f] * values[e] + grad[f, index[1, e]]

    @T.prim_func(private=True)
    def bias_gradient(
        index: T.Buffer((2, ENTRIES), "int32"),
        values: T.Buffer((ENTRIES,), "float32"),
        grad: T.Buffer((CLASSES,), "float32"),
    ):
        for c in range(CLASSES):
            grad[c] = T.float32(0)
        for e in range(ENTRIES):
            grad[index[1, e]] = values[e] + grad[index[1, e]]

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
