"""Plain matrix products: tiny, skinny and square."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from goals import Goal, faster_than_peers
from results import Sizes
from workload import EXAMPLES, PROGRAMS, Array, Case, Program, Workload, normal_arrays, variant

TRIPLE_LOOP = Program(EXAMPLES / "skinny_matmul.py")
TINY = Program(EXAMPLES / "tiny_matmul.py")


def matrices(rng: np.random.Generator, sizes: Sizes) -> list[Array]:
    return normal_arrays(rng, (sizes["ROWS"], sizes["INNER"]), (sizes["INNER"], sizes["COLUMNS"]))


def heads(rng: np.random.Generator, sizes: Sizes) -> list[Array]:
    shape = (1, sizes["HEADS"], 1, sizes["WIDTH"])
    return normal_arrays(rng, shape, shape)


def product(a: Any, b: Any) -> tuple[Any, ...]:
    return (a @ b,)


def product_with_transpose(a: Any, b: Any) -> tuple[Any, ...]:
    return (a @ b.swapaxes(2, 3),)


def multiply_and_sum(a: Any, b: Any) -> tuple[Any, ...]:
    return ((a * b).sum(3)[..., None],)


def exact_product(a: Array, b: Array) -> tuple[Array, ...]:
    return ((a.astype(np.float64) @ b.astype(np.float64)).astype(np.float32),)


def multiplications(sizes: Sizes) -> int:
    return math.prod(sizes.values())


def matmul(name: str, sizes: Sizes, odd_sizes: Sizes, goals: list[Goal]) -> Workload:
    base = f"{name}/base"
    return Workload(
        name,
        cases=[
            Case("base", sizes, [TRIPLE_LOOP], goals),
            variant("odd", base, odd_sizes, TRIPLE_LOOP),
            variant("symbolic", base, sizes, replace(TRIPLE_LOOP, symbolic=True)),
            variant("reordered", base, sizes, Program(PROGRAMS / "matmul_reordered.py")),
        ],
        inputs=matrices,
        reference=exact_product,
        work=multiplications,
        numpy_forms=[product],
        torch_forms=[product],
        jax_forms=[product],
        tvm_program=TRIPLE_LOOP,
        onnx_nodes="y = MatMul(x0, x1)",
        rtol=1e-4,
        atol=2e-3,
    )


WORKLOADS = [
    Workload(
        "tiny_matmul",
        cases=[
            Case(
                "base",
                {"HEADS": 16, "WIDTH": 64},
                [TINY, Program(PROGRAMS / "tiny_matmul_operators.py")],
                [faster_than_peers("cpu", must=10, aim=25), faster_than_peers("cuda", must=1)],
            )
        ],
        inputs=heads,
        reference=lambda a, b: exact_product(a, b.swapaxes(2, 3)),
        work=multiplications,
        numpy_forms=[product_with_transpose],
        torch_forms=[product_with_transpose, multiply_and_sum],
        jax_forms=[product_with_transpose],
        tvm_program=TINY,
        onnx_nodes="t = Transpose<perm = [0, 1, 3, 2]>(x1) y = MatMul(x0, t)",
        rtol=1e-4,
        atol=1e-4,
    ),
    matmul(
        "skinny_matmul",
        {"ROWS": 10, "INNER": 4096, "COLUMNS": 1024},
        {"ROWS": 10, "INNER": 4001, "COLUMNS": 1003},
        [faster_than_peers("cpu", must=0.9, aim=1.1), faster_than_peers("cuda", must=1.5, aim=2.5)],
    ),
    matmul(
        "square_matmul",
        {"ROWS": 1024, "INNER": 1024, "COLUMNS": 1024},
        {"ROWS": 1001, "INNER": 999, "COLUMNS": 1003},
        [faster_than_peers("cpu", must=0.9, aim=1.1), faster_than_peers("cuda", must=0.9, aim=1)],
    ),
]
