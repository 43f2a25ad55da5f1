"""examples/tiny_matmul.py as operators."""

from tvm.script import ir as I
from tvm.script import relax as R

HEADS = 16
WIDTH = 64


@I.ir_module
class Module:
    @R.function
    def main(a: R.Tensor((1, HEADS, 1, WIDTH), "float32"), b: R.Tensor((1, HEADS, 1, WIDTH), "float32")):
        with R.dataflow():
            c = R.matmul(a, R.permute_dims(b, axes=[0, 1, 3, 2]))
            R.output(c)
        return c
