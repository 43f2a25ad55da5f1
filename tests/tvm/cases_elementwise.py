"""Cases for kernels/ops/elementwise.cpp and kernels/ops/layout.cpp."""

import numpy as np
from case import Case, boolean, f16, f32, f64, i8, i32, i64, u8

SPECIAL = f32(values=[np.nan, np.inf, -np.inf, 0.0, -0.0, 1.5])
DOMAINS = {
    "abs negative square sign exp erf sigmoid sin cos sinh cosh tanh atan asinh ceil floor trunc round": (-3, 3),
    "log sqrt rsqrt acosh": (1.1, 9),
    "tan asin acos atanh": (-0.45, 0.45),
}
WITHOUT_FLOAT16_IN_TVM = ["sinh", "cosh", "asin", "acos", "atan", "asinh", "acosh"]
COMPARISONS = ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]

CASES = [
    *(
        Case(f"R.{name}(a)", tensor(*shape, low=low, high=high), tolerance=tolerance)
        for names, (low, high) in DOMAINS.items()
        for name in names.split()
        for tensor, shape, tolerance in [(f32, (3, 7), None), (f64, ("n=5",), 1e-6), (f16, (2, 1, 9), None)]
        if tensor is not f16 or name not in WITHOUT_FLOAT16_IN_TVM
    ),
    *(Case(f"R.{name}(a)", i32(11)) for name in ["abs", "negative", "square", "sign", "ceil", "floor", "round"]),
    Case("R.round(a)", f32(values=[-2.5, -0.5, 0.5, 1.5, 2.5])),
    *(Case(f"R.{name}(a)", tensor) for name in ["isnan", "isinf", "isfinite"] for tensor in [SPECIAL, f64(2, 3)]),
    Case("R.logical_not(a)", boolean(2, 5)),
    Case("R.bitwise_not(a)", i32(7)),
    Case("R.bitwise_not(a)", u8("n=7")),
    *(
        Case(f"R.{name}(a, b)", *inputs)
        for name in ["add", "subtract", "multiply", "maximum", "minimum", *COMPARISONS]
        for inputs in [(f32(2, 1, 5), f32(3, 1)), (i8("n=9", 3), i8(3)), (f16(7), f16())]
    ),
    Case("R.add(a, R.const(np.arange(3, dtype='float32')))", f32(2, 3)),
    Case("R.multiply(a, b)", f32(2, 3), boolean(3)),
    Case("R.add(a, R.const(-np.inf, 'float32'))", f32(2)),
    Case("R.add(a, b)", f32(0, 3), f32(3)),
    Case("R.multiply(R.add(a, R.const(0.1, 'float64')), R.exp(b))", f64("n=3", "m=2"), f64("m=2")),
    Case("R.maximum(a, b)", SPECIAL, f32(6), reference=np.maximum),
    Case("R.minimum(a, b)", SPECIAL, f32(6), reference=np.minimum),
    Case("R.not_equal(a, a)", SPECIAL, reference=np.isnan),
    *(
        Case(f"R.{name}(a, b)", *inputs)
        for name in ["divide", "mod", "floor_divide", "floor_mod"]
        for inputs in [
            (i32(3, 7), i32(values=[-4, -3, -1, 1, 2, 3, 5])),
            (f32("n=9"), f32(low=0.5)),
            (u8(5), u8(5, low=1)),
        ]
    ),
    Case("R.power(a, b)", f32(2, 5, low=0.1), f32(5)),
    Case("R.power(a, R.const(2, 'float32'))", f32("n=5")),
    Case("R.atan2(a, b)", f32(3, 5), f32(5)),
    Case("R.log_add_exp(a, b)", f32(3, 5), f32(3, 5)),
    *(Case(f"R.logical_{name}(a, b)", boolean(3, 5), boolean(5)) for name in ["and", "or", "xor"]),
    *(
        Case(f"R.bitwise_{name}(a, b)", tensor(3, 5), tensor(5))
        for name in ["and", "or", "xor"]
        for tensor in [i32, u8]
    ),
    *(
        Case(f"R.{name}_shift(a, b)", tensor(3, 5), tensor(5, low=0, high=7))
        for name in ["left", "right"]
        for tensor in [i64, u8]
    ),
    Case("R.clip(a, -0.5, 1.0)", f32(3, 5)),
    Case("R.clip(a, 0, 6)", i32("n=9")),
    Case("R.clip(a, 0, float('inf'))", f16(9)),
    Case("R.ewise_fma(a, b, c)", f32(2, 3), f32(2, 3), f32(2, 3), reference=lambda a, b, c: a * b + c),
    Case("R.where(a, b, c)", boolean(3, 1), f32(3, 4), f32(4)),
    Case("R.where(R.less(a, b), a, b)", i64("n=6"), i64()),
    Case("relax.op.masked_fill(a, b, R.const(-1, 'float32'))", f32(3, 4), boolean(3, 4), name="masked_fill"),
    *(Case(f"R.astype(a, '{dtype}')", f32(9, low=-99, high=99)) for dtype in ["float16", "int8", "bool", "float64"]),
    *(Case(f"R.astype(a, '{dtype}')", i32("n=9")) for dtype in ["uint8", "float32", "int64", "int32"]),
    Case("R.astype(R.astype(a, 'bfloat16'), 'float32')", f32(9), tolerance=1e-2),
    Case(
        "R.wrap_param(R.const(np.arange(3, dtype='float32')), 'float16')",
        reference=lambda: np.arange(3, dtype="float16"),
    ),
    Case("R.reshape(a, (0, -1))", f32(2, 3, 4)),
    Case("R.reshape(a, (n * 2, 3))", i32("n=3", 6)),
    Case("R.reshape(a, ())", f16(1, 1)),
    Case("R.flatten(a)", f32(2, "n=3", 4)),
    Case("R.flatten(a)", i8()),
    Case("R.expand_dims(a, [0, -1, 2])", f32(2, 3)),
    Case("R.expand_dims(a, 1)", boolean("n=3")),
    Case("R.squeeze(a)", f32(1, 3, 1)),
    Case("R.squeeze(a, [-1])", i64(1, "n=3", 1)),
    Case("R.permute_dims(a, [1, -1, 0])", f32(2, 3, 5)),
    Case("R.permute_dims(a)", u8("n=4", "m=7")),
    Case("R.broadcast_to(a, (2, 3, 4))", f32(3, 1)),
    Case("R.broadcast_to(a, (n, n))", i32(1, "n=3")),
    Case("R.strided_slice(a, [0, 2], [1, -1], [9, 0], [2, -2])", f32(6, 2, 7)),
    Case("R.strided_slice(a, [1], [-3], [2**63 - 1])", i32("n=2", 5)),
    Case("R.strided_slice(a, [0], [1], [n], assume_inbound=True)", f32("n=5", 2)),
    Case("R.concat([a, b, a], axis=-1)", f32(2, 3), f32(2, 1)),
    Case("R.concat([a, b])", i64("n=2", 3), i64("m=4", 3)),
    Case("R.concat([a, b, b])", f16(3), f16(2)),
    Case("R.stack([a, b, a], -1)", f32(2, 3), f32(2, 3)),
    Case("R.stack([a, b])", i32("n=3"), i32("n=3")),
    Case("R.split(a, 3, 1)", f32(2, 6)),
    Case("R.split(a, 2)", i32("n=4", 3)),
    Case("R.split(a, 3)", f32(7), reference=lambda a: np.split(a, [3, 6]), forms=("written",)),
    Case("R.split(a, [1, 4], -1)", f16("n=2", 6)),
    Case("R.split(a, [2, 9])", f32("n=5"), reference=lambda a: np.split(a, [2, 9]), forms=("written",)),
    Case("R.split(a, 1)", f32(4)),
    Case("R.repeat(a, 3, 0)", f32("n=2", 3)),
    Case("R.repeat(a, 2)", i8(2, 3)),
    Case("R.tile(a, [2, 1, 3])", f32(2, "n=3")),
    Case("R.tile(a, 2)", boolean(2, 3)),
    Case("R.flip(a, 0)", f32("n=4", 3)),
    Case("R.flip(a, -1)", i64(2, 5)),
    Case("R.reverse_sequence(a, b)", f32(5, 4, 2), i64(values=[0, 1, 3, 4, 9])),
    Case("R.reverse_sequence(a, b, 0, 1)", i32("n=4", 2), i32(values=[2, 4])),
    Case("R.meshgrid((a, b))", f32(2), f32("n=3")),
    Case("R.meshgrid((a, b, c), 'xy')", i32(3), i32(3), i32(4)),
]
