"""Cases for kernels/ops/creation.cpp and kernels/ops/quantization.cpp."""

import numpy as np
from case import Case, boolean, f16, f32, i8, i32, i64, u8

CASES = [
    Case("R.full((2, 3), R.const(1.5))"),
    Case("R.full((n, 2), a, 'int32')", f32(), f32("n=3")),
    Case("R.full_like(a, R.const(7, 'int32'))", f16(2, "n=3")),
    Case("R.full_like(a, b, 'float64')", i32(4), f32()),
    *(
        case
        for name in ["zeros", "ones"]
        for case in [
            Case(f"R.{name}((2, 3), 'float32')"),
            Case(f"R.{name}((n + 1,), 'bool')", f32("n=3")),
            Case(f"R.{name}((), 'int8')"),
            Case(f"R.{name}_like(a)", f16("n=3", 2)),
            Case(f"R.{name}_like(a, 'int64')", f32(0, 2)),
        ]
    ),
    Case("R.eye(3)"),
    Case("R.eye(3, 5, 1, 'int32')"),
    Case("R.eye(n, k=-2, dtype='float16')", f32("n=4")),
    Case("R.eye_like(a, -1)", i64(4, 3)),
    Case("R.eye_like(a, 0, 'int32')", f32(2, 3), reference=lambda _: np.eye(2, 3, dtype="int32"), forms=("written",)),
    *(
        Case(f"R.{name}(a, {k})", tensor)
        for name in ["tril", "triu"]
        for k, tensor in [(0, f32(4, 5)), (-1, i8(2, 5, 3)), ("n - 2", boolean("n=3", 4))]
    ),
    Case("R.arange(7)"),
    Case("R.arange(10, -3, -4, 'int32')"),
    Case("R.arange(0.5, 3, 0.1)"),
    Case("R.arange(1, 6, 2, 'float16')"),
    Case("R.arange(n)", f32("n=5")),
    Case("R.arange(2, n * 2, 3, 'float32')", f32("n=6")),
    Case("R.hamming_window(9, True, 0.54, 0.46, 'float32')"),
    Case("R.hamming_window(8, False, 0.5, 0.5, 'float64')", tolerance=1e-6),
    Case("R.size(a)", f32(2, "n=3")),
    Case("R.quantize(a, b, c, 0)", f32(3, 9), f32(3, low=0.005, high=0.05), i8(3)),
    Case("R.quantize(a, R.const(0.5), R.const(3, 'int8'), out_dtype='uint8')", f32(values=[-9, 0.25, 0.75, 1.25, 999])),
    Case("R.quantize(a, b, c, out_dtype='int16')", f16("n=4", 5), f16(5, low=0.05, high=0.5), i8(1)),
    Case("R.dequantize(a, b, c, 1)", i8(2, 3, 4, low=-128, high=128), f32(3), i8(3)),
    Case("R.dequantize(a, R.const(0.25), R.const(100, 'int8'))", u8("n=9", high=256)),
    Case("R.dequantize(a, b, c, out_dtype='float16')", i32(values=[-99999, 5, 99999]), f16(low=1), i8()),
]
