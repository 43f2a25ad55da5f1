"""Cases for kernels/ops/indexing.cpp and kernels/ops/layout_transform.cpp."""

import numpy as np
from case import Case, f16, f32, f64, i8, i32, i64, u8

WRITTEN = ("written",)
REDUCTIONS = ["update", "add", "mul", "min", "max"]


def below(limit, *shape):
    return i64(*shape, low=0, high=limit)


CASES = [
    Case("R.take(a, b, 1)", f32(2, 5, 3), below(5, 4, 2)),
    Case("R.take(a, b)", i8("n=5"), i32("m=7", low=0, high=5)),
    Case("R.take(a, b, -1)", f16(2, 5), below(5)),
    Case("R.take(a, R.prim_value(n - 1), 0)", f32("n=3", 2)),
    *(Case(f"R.take(a, b, 0, '{mode}')", f32("n=4", 2), i64(19)) for mode in ["wrap", "clip", "nan"]),
    Case("R.gather_elements(a, b, 1)", f32(3, 5), below(5, 2, 7)),
    Case("R.gather_elements(a, b)", i32("n=4", 2, 3), i32(5, 2, 3, low=0, high=4)),
    Case(
        "R.gather_elements(a, b, -1)",
        f32(2, 9),
        i64(2, 20, high=9),
        reference=lambda a, b: np.take_along_axis(a, b, 1),
        forms=WRITTEN,
    ),
    Case("R.gather_nd(a, b)", f32(3, 4, 5), below(3, 6, 2)),
    Case("R.gather_nd(a, b, 1)", i32(2, 3, 4), below(3, 2, "n=5", 1)),
    Case("R.gather_nd(a, b)", f16(3, 4), below(3, 2)),
    Case("R.index_tensor(a, (b, c))", f32(4, 5, 2), below(4, 3, 1), below(5, 6)),
    Case("R.index_tensor(a, (b,))", i32(9, "n=2"), i64(7, high=9), reference=lambda a, b: a[b], forms=WRITTEN),
    *(
        Case(f"R.scatter_elements(a, b, c, {axis}, '{reduction}')", f32(4, 4), i64(4, 4, low=-4, high=4), f32(4, 4))
        for axis, reduction in zip([0, 1, -1] * 2, [*REDUCTIONS, "mean"], strict=True)
    ),
    Case("R.scatter_elements(a, b, c, 1, 'add')", i32("n=3", 5), below(5, 2, "m=9"), i32(2, "m=9")),
    *(
        Case(f"R.scatter_nd(a, b, c, '{reduction}')", f32(3, 4, 2), below(3, 9, 2), f32(9, 2))
        for reduction in REDUCTIONS
    ),
    Case("R.scatter_nd(a, b, c)", i8(8), below(8, 2, 2, 1), i8(2, 2)),
    Case("R.index_put(a, (b, c), d)", f32(4, 5), i64(values=[0, -1, 2]), i32(values=[4, 1, -2]), f32(3)),
    Case("R.index_put(a, (b, c), d, True)", i32(4, 5), i64(values=[[3], [0]]), i64(values=[4, 1, 2]), i32(2, 3)),
    Case(
        "R.index_put(a, (b,), c, True)",
        f64("n=4"),
        below(4, 30),
        f64(30),
        reference=lambda a, b, c: a + np.bincount(b, c, 4),
    ),
    Case("R.slice_scatter(a, b, 2, 5, 1)", i32(5, "n=3"), i32(3, "n=3")),
    # TVM's kernel reads past the end of a source that stops early.
    Case("R.slice_scatter(a, b, 1, 8, 3, 1)", f32(2, 9), f32(2, 3), forms=WRITTEN),
    Case("R.dynamic_strided_slice(a, b, c, d)", f32(6, 7), *(i64(values=v) for v in [[1, -1], [99, 0], [2, -3]])),
    Case("R.dynamic_strided_slice(a, b, c, d)", i32("n=6"), *(i64(values=[v]) for v in [-4, -1, 1])),
    Case("R.one_hot(a, T.float32(1), T.float32(0), 5)", i32(2, 3, low=-1, high=7)),
    Case("R.one_hot(a, 5, -1, 3, 0)", below(3, "n=4")),
    Case("R.one_hot(a, 0.9, 0.1, 4)", u8(high=4)),
    Case("R.layout_transform(a, lambda n, c, h, w: (n, h, w, c))", f32(2, 3, 4, 5)),
    Case("R.layout_transform(a, lambda i, j: (j // 4, i, j % 4))", i32("n=3", 8)),
    Case("R.layout_transform(a, lambda i, j: (j // 4, i, j % 4), pad_value=7)", f32(3, 6)),
    Case("R.layout_transform(a, lambda i: (i // 8, i % 8), pad_value=1)", f16("n=3")),
    Case("R.layout_transform(a, lambda i, j, k: (j, i * 4 + k))", f32(2, 3, 4)),
    Case("R.layout_transform(a, lambda i, j: ((i * 6 + j) // 5, (i * 6 + j) % 5), pad_value=0)", f32(4, 6)),
    Case(
        "R.layout_transform(a, lambda i, j: (i, (i + j) % 3))",
        f32(3, 3),
        reference=lambda a: np.stack([np.roll(row, i) for i, row in enumerate(a)]),
        forms=WRITTEN,
    ),
]
