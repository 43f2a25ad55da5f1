"""Control flow, closures, shapes and scalars, followed through TVM's lowering down to planned memory."""

from functools import partial

import tvm
from case import FORMS, LOWERED_FORMS, Case, boolean, f32, i32

Lowered = partial(Case, forms=FORMS + LOWERED_FORMS)

PROGRAMS = {
    "branch": """
    def main(flag: R.Tensor((), "bool"), x: R.Tensor(("n", 3), "float32")):
        n = T.int64()
        y = R.exp(x)
        if flag:
            z = R.add(y, R.negative(x))
        else:
            z = R.multiply(y, y)
        return (R.reshape(z, (n * 3,)), (R.shape([n + 1, 2]), R.prim_value(n * 5)))
""",
    "closure": """
    def main(x: R.Tensor((2, 3), "float32")):
        @R.function
        def loop(i: R.Tensor((), "int32"), total: R.Tensor((2, 3), "float32")) -> R.Tensor((2, 3), "float32"):
            if R.less(i, R.const(4)):
                result = loop(R.add(i, R.const(1)), R.subtract(R.multiply(total, x), x))
            else:
                result = total
            return result
        return loop(R.const(0), x)
""",
    "match_cast": """
    def main(x: R.Tensor(ndim=2, dtype="float32"), sizes: R.Tensor((2,), "int32")):
        m, n, p, q = T.int64(), T.int64(), T.int64(), T.int64()
        y = R.match_cast(x, R.Tensor((m, n), "float32"))
        shape = R.match_cast(R.tensor_to_shape(R.astype(sizes, "int64")), R.Shape([p, q]))
        return (R.sum(R.reshape(y, (p, q)), axis=0), R.shape_of(y))
""",
}


def written(name: str, *inputs, **options) -> Case:
    source = f"@I.ir_module\nclass Module:\n    @R.function{PROGRAMS[name]}"
    return Lowered(partial(tvm.script.from_source, source), *inputs, name=name, **options)


CASES = [
    written("branch", boolean(values=True), f32(2, 3)),
    written("branch", boolean(values=False), f32(1, 3)),
    written("closure", f32(2, 3)),
    written("match_cast", f32(2, 6), i32(values=[3, 4])),
    Lowered(
        "R.nn.softmax(R.reshape(R.nn.relu(R.matmul(R.exp(a), b)), (n * 2, 2)))",
        f32("n=3", 4),
        f32(4, 4),
        name="lowered",
    ),
    Lowered(
        "R.exp(R.sum(R.tanh(R.add(R.flatten(R.sin(a)), R.const(np.ones(6, 'float32'))))))", f32(2, 3), name="lowered"
    ),
]
