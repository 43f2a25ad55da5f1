"""Operators that pass over one matrix, each as a function."""

from tvm.script import ir as I
from tvm.script import relax as R


@I.ir_module
class Module:
    @R.function
    def softmax(x: R.Tensor(("ROWS", "COLUMNS"), "float32")):
        with R.dataflow():
            y = R.nn.softmax(x, axis=1)
            R.output(y)
        return y

    @R.function
    def layer_norm(
        x: R.Tensor(("ROWS", "COLUMNS"), "float32"),
        scale: R.Tensor(("COLUMNS",), "float32"),
        shift: R.Tensor(("COLUMNS",), "float32"),
    ):
        with R.dataflow():
            y = R.nn.layer_norm(x, scale, shift, axes=[1], epsilon=1e-5)
            R.output(y)
        return y

    @R.function
    def row_sum(x: R.Tensor(("ROWS", "COLUMNS"), "float32")):
        with R.dataflow():
            y = R.sum(x, axis=[1])
            R.output(y)
        return y

    @R.function
    def column_sum(x: R.Tensor(("ROWS", "COLUMNS"), "float32")):
        with R.dataflow():
            y = R.sum(x, axis=[0])
            R.output(y)
        return y

    @R.function
    def full_sum(x: R.Tensor(("ROWS", "COLUMNS"), "float32")):
        with R.dataflow():
            y = R.sum(x)
            R.output(y)
        return y

    @R.function
    def transpose(x: R.Tensor(("ROWS", "COLUMNS"), "float32")):
        with R.dataflow():
            y = R.permute_dims(x)
            R.output(y)
        return y
