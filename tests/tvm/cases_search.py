"""Cases for kernels/ops/search.cpp. TVM legalizes only bucketize, and hands the sorts to its runtime."""

from functools import partial

import numpy as np
from case import Case, boolean, f16, f32, f64, i8, i32, i64, u8

Written = partial(Case, forms=("written",))
Sort = partial(Case, forms=("written", "dispatched"))
SPECIAL = f32(values=[1, np.nan, -0.0, np.inf, 0.0, -np.inf, -np.nan, -1, 0.0])
BOUNDARIES = [-5, -1, 0, 0, 2, 7]

CASES = [
    Sort("R.sort(a)", f32(3, 70)),
    Sort("R.sort(a, 0, True)", i64("n=100", 3)),
    Sort("R.sort(a, 1)", f16(2, 5, 3)),
    Sort("R.sort(a)", SPECIAL, reference=np.sort),
    Sort("R.sort(a, descending=True)", u8(50, high=256), reference=lambda a: np.sort(a)[::-1]),
    Sort("R.sort(a)", boolean(40), reference=np.sort),
    Sort("R.argsort(a)", i32(2, 200)),
    Sort("R.argsort(a, 0, True, 'int64')", i32("n=77", "m=2")),
    Sort("R.argsort(a, dtype='int64')", SPECIAL, reference=partial(np.argsort, kind="stable")),
    Sort("R.topk(a, 5)", f32(3, 300)),
    Sort("R.topk(a, 40, 0, 'indices', False, 'int64')", f64(333, 2)),
    Sort("R.topk(a, 2, 1, 'values')", i32("n=2", 9, 3)),
    Sort("R.topk(a, 0)", f32(7)),
    Sort("R.topk(a, 9, ret_type='values')", f32("n=12")),
    Case("R.bucketize(a, b)", i32(3, 20), i32(values=BOUNDARIES)),
    Case("R.bucketize(a, b, True, True)", i64("n=30"), i64("m=6", values=BOUNDARIES)),
    Written("R.bucketize(a, b)", SPECIAL, f32(values=BOUNDARIES), reference=lambda a, b: np.searchsorted(b, a)),
    Written("R.nonzero(a)", i32(3, 4, 5, low=-1, high=2)),
    Written("R.nonzero(a)", boolean("n=30", "m=20")),
    Written("R.nonzero(a)", SPECIAL),
    Written("R.nonzero(a)", f32()),
    Written("R.nonzero(a)", i8(4, low=0, high=1)),
    Written("R.unique(a)", i32(7, 9)),
    Written("R.unique(a)", SPECIAL),
    Written("R.unique(a, False)", i64("n=50")),
    Written("R.unique(a, True, False, False, True)", u8(0)),
    *(
        Written(f"R.unique(a, {is_sorted}, True, True, True, {axis})", tensor)
        for is_sorted in [True, False]
        for axis, tensor in [(None, i8(300)), (0, i32("n=70", 3, low=0, high=3)), (-2, i64(2, 40, 2, low=0, high=2))]
    ),
    Written(
        "R.multinomial_from_uniform(a, b, c)",
        f32(3, 10, low=0, high=0.2),
        f32(20, 1, low=0, high=1),
        i64(20, 1, low=0, high=3),
    ),
    Written(
        "R.multinomial_from_uniform(a, b, c, 'int32')",
        f32("n=2", "m=500", low=0, high=0.004),
        f32("k=9", 1, low=0, high=1),
        i32("k=9", 1, low=0, high=2),
    ),
]
