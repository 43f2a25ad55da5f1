"""Cases for kernels/ops/reductions.cpp and kernels/ops/linear_algebra.cpp."""

import numpy as np
from case import Case, f16, f32, f64, i8, i32, i64, u8

WITH_NAN = f32(2, 4, values=[1, np.nan, 3, np.nan, -np.inf, -np.inf, -np.inf, -np.inf])
WRITTEN = ("written",)

CASES = [
    *(
        Case(f"R.{name}(a, {arguments})", tensor)
        for name in ["sum", "prod", "max", "min", "mean", "variance", "std"]
        for arguments, tensor in [
            ("axis=[1]", f32(3, 7, 2)),
            ("axis=[-1, 0], keepdims=True", f64("n=3", 4, "m=2")),
            ("axis=None", f16(2, 3)),
            ("axis=None", f32()),
        ]
    ),
    *(Case(f"R.{name}(a, 0)", tensor(5, 3)) for name in ["sum", "prod", "max", "min"] for tensor in [i64, u8]),
    Case("R.mean(a, 1)", i64(3, 5)),
    Case("R.sum(a, [])", f32(2, 3), reference=lambda a: a, forms=WRITTEN),
    Case("R.sum(a, 1)", f32(2, 0)),
    Case("R.sum(a)", f16(5000, low=0), reference=lambda a: a.sum(dtype="float32").astype("float16")),
    Case("R.max(a, 1)", WITH_NAN, reference=lambda a: a.max(1), forms=WRITTEN),
    Case("R.variance(a)", f32(999, low=1000, high=1001), reference=np.var, tolerance=1e-3),
    *(
        Case(f"R.{name}(a, {arguments})", tensor)
        for name in ["argmax", "argmin"]
        for arguments, tensor in [("1", i32(3, 40)), ("0, True", f16("n=5", 3)), ("None", f32(3, 4, 2))]
    ),
    Case("R.argmax(a, 1)", WITH_NAN, reference=lambda a: a.argmax(1), forms=WRITTEN),
    Case("R.argmin(a, 1)", WITH_NAN, reference=lambda a: a.argmin(1), forms=WRITTEN),
    Case("R.median(a, [1])", f32(3, 8)),
    Case("R.median(a, [0], True)", i32(41, 2)),
    Case("R.median(a)", f32(5, 9)),
    Case("R.median(a, [0, 2])", f32(3, 2, "n=5"), reference=lambda a: np.median(a, (0, 2)), forms=WRITTEN),
    Case("R.median(a)", WITH_NAN, reference=np.median, forms=WRITTEN),
    Case("R.collapse_sum_to(a, (3, 1))", f32(2, 3, 4)),
    Case("R.collapse_sum_to(a, (2, 3))", i32(2, 3)),
    Case("R.collapse_sum_like(a, b)", f32(2, 3, 4), f32(1, 4)),
    *(
        Case(f"R.{name}(a, {arguments})", tensor)
        for name in ["cumsum", "cumprod"]
        for arguments, tensor in [
            ("axis=1", f32(2, 7, 3)),
            ("axis=None, dtype='int64'", i8(3, 4)),
            ("axis=0, exclusive=True", f64("n=300", 2, low=0.9, high=1.1)),
            ("axis=-1", i32(2, 700)),
        ]
    ),
    Case("R.cumsum(a)", f16(3000, low=0), reference=lambda a: a.cumsum(dtype="float32").astype("float16")),
    Case("R.matmul(a, b)", f32(5, 7), f32(7, 3)),
    Case("R.matmul(a, b)", f32(2, 1, "n=5", "k=7"), f32(3, "k=7", 4)),
    Case("R.matmul(a, b)", f64(7), f64(2, 7, 3)),
    Case("R.matmul(a, b)", i32(2, 3, 7), i32(7)),
    Case("R.matmul(a, b)", f16(7), f16(7)),
    Case("R.matmul(a, b)", f32(3, 1), f32(1, 4)),
    Case("R.matmul(a, b)", f32(3, 0), f32(0, 4)),
    Case("R.matmul(a, b, out_dtype='float32')", f16(3, 33), f16(33, 4)),
    Case("R.matmul(a, b, out_dtype='float16')", f32(3, 5), f32(5, 4)),
    Case("R.matmul(a, b, out_dtype='int32')", u8(3, 33, high=256), i8(33, 4, low=-128, high=128)),
    Case("R.linear(a, b, c)", f32(2, 3, 7), f32(5, 7), f32(5)),
    Case("R.linear(a, b, out_dtype='float32')", f16("n=3", 7), f16(7)),
    Case("R.outer(a, b)", f32(3), f32("n=5")),
    Case("R.outer(a, b)", i32(1), i32(4)),
    Case("R.einsum((a, b), 'bij,bkj->bik')", f32(2, 3, 5), f32(2, 4, 5)),
    Case("R.einsum((a,), 'ii')", i32(4, 4)),
    Case("R.einsum((a,), 'ii->i')", f32(4, 4)),
    Case("R.einsum((a,), 'ji')", f16(2, 3)),
    Case("R.einsum((a, b), '...ij, ...jk')", f32(2, 1, 3, 5), f32(4, 5, 2)),
    Case("R.einsum((a, b), 'i,j')", f32("n=3"), f32(4)),
    Case("R.einsum((a, b, c), 'ij,jk,kl->li')", f64(2, 3), f64(3, 4), f64(4, 5)),
    Case("R.einsum((a, b), 'ij,ij->i')", f32(3, 1), f32(3, 4)),
]
