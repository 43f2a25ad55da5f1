"""Element-wise maths, each as a function."""

from tvm.script import ir as I
from tvm.script import relax as R


@I.ir_module
class Module:
    @R.function
    def exp(x: R.Tensor(("COUNT",), "float32")):
        with R.dataflow():
            y = R.exp(x)
            R.output(y)
        return y

    @R.function
    def log(x: R.Tensor(("COUNT",), "float32")):
        with R.dataflow():
            y = R.log(x)
            R.output(y)
        return y

    @R.function
    def tanh(x: R.Tensor(("COUNT",), "float32")):
        with R.dataflow():
            y = R.tanh(x)
            R.output(y)
        return y

    @R.function
    def erf(x: R.Tensor(("COUNT",), "float32")):
        with R.dataflow():
            y = R.erf(x)
            R.output(y)
        return y

    @R.function
    def sin(x: R.Tensor(("COUNT",), "float32")):
        with R.dataflow():
            y = R.sin(x)
            R.output(y)
        return y
