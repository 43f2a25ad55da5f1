"""Four element-wise operations on two vectors whose lengths are known only at run time.

At 1 and 42 elements the cost is all overhead; at 64 Mi elements it is all memory traffic.

vmrun examples/four_ops.py --random --check --explain --define n=1 --define m=42
"""

from tvm.script import ir as I
from tvm.script import relax as R


@I.ir_module
class Module:
    @R.function
    def main(a: R.Tensor(("n",), "int32"), b: R.Tensor(("m",), "int32")):
        with R.dataflow():
            negated = R.negative(a)
            widened = R.astype(a, "float64")
            never = R.less(b, b)
            first = R.strided_slice(negated, axes=[0], begin=[0], end=[1], assume_inbound=True)
            scaled = R.multiply(b, first)
            out = (widened, never, scaled)
            R.output(out)
        return out
