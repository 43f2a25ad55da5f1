"""Softmax, layer norm, sums and transpose, on a square matrix, a tall one and a wide one."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from goals import MeanGoal, faster_than_peers
from results import Sizes
from workload import PROGRAMS, Array, Case, Form, Program, Workload, normal_arrays, variant

SHAPES = {"square": (4096, 4096), "tall": (262144, 64), "wide": (64, 262144)}
GOALS = [faster_than_peers("cpu", must=1), faster_than_peers("cuda", must=0.95)]
MEAN = "Softmax, layer norm, sums and transpose: geometric mean against the best peers"
EPSILON = 1e-5


def matrix(rng: np.random.Generator, sizes: Sizes) -> list[Array]:
    return normal_arrays(rng, (sizes["ROWS"], sizes["COLUMNS"]))


def matrix_scale_and_shift(rng: np.random.Generator, sizes: Sizes) -> list[Array]:
    return [*matrix(rng, sizes), *normal_arrays(rng, (sizes["COLUMNS"],), (sizes["COLUMNS"],))]


def numpy_softmax(x: Array) -> tuple[Array, ...]:
    y = x - x.max(1, keepdims=True)
    np.exp(y, out=y)
    y /= y.sum(1, keepdims=True)
    return (y,)


def torch_softmax(x: Any) -> tuple[Any, ...]:
    return (x.softmax(1),)


def jax_softmax(x: Any) -> tuple[Any, ...]:
    import jax

    return (jax.nn.softmax(x, axis=1),)


def layer_norm(x: Any, scale: Any, shift: Any) -> tuple[Any, ...]:
    """For NumPy, which works in place, and JAX."""
    y = x - x.mean(1, keepdims=True)
    y *= ((y * y).mean(1, keepdims=True) + EPSILON) ** -0.5
    y *= scale
    y += shift
    return (y,)


def torch_layer_norm(x: Any, scale: Any, shift: Any) -> tuple[Any, ...]:
    import torch

    return (torch.nn.functional.layer_norm(x, x.shape[1:], scale, shift, EPSILON),)


def row_sum(x: Any) -> tuple[Any, ...]:
    return (x.sum(1),)


def column_sum(x: Any) -> tuple[Any, ...]:
    return (x.sum(0),)


def full_sum(x: Any) -> tuple[Any, ...]:
    return (x.sum(),)


def numpy_transpose(x: Array) -> tuple[Array, ...]:
    return (x.T.copy(),)


def torch_transpose(x: Any) -> tuple[Any, ...]:
    return (x.T.contiguous(),)


def jax_transpose(x: Any) -> tuple[Any, ...]:
    """JAX has no views, so this moves the elements."""
    return (x.T,)


def in_float64(form: Form) -> Callable[..., tuple[Array, ...]]:
    return lambda *arrays: (np.asarray(form(*(array.astype(np.float64) for array in arrays))[0], np.float32),)


def matrix_pass(name: str, with_numpy: Form, with_torch: Form, with_jax: Form) -> Workload:
    program = Program(PROGRAMS / "matrix_passes.py", function=name)
    cases = [
        Case(case, {"ROWS": rows, "COLUMNS": columns}, [program], GOALS) for case, (rows, columns) in SHAPES.items()
    ]
    return Workload(
        name,
        [*cases, variant("symbolic", f"{name}/square", cases[0].sizes, replace(program, symbolic=True))],
        inputs=matrix,
        reference=in_float64(with_numpy),
        work=lambda sizes: sizes["ROWS"] * sizes["COLUMNS"],
        numpy_forms=[with_numpy],
        torch_forms=[with_torch],
        jax_forms=[with_jax],
        tvm_program=program,
        rtol=1e-4,
        atol=None,
        mean_goals=[MeanGoal("cpu", MEAN, aim=2), MeanGoal("cuda", MEAN, aim=1.2)],
    )


WORKLOADS = [
    replace(matrix_pass("softmax", numpy_softmax, torch_softmax, jax_softmax), onnx_nodes="y = Softmax(x0)"),
    replace(
        matrix_pass("layer_norm", layer_norm, torch_layer_norm, layer_norm),
        inputs=matrix_scale_and_shift,
        onnx_nodes=f"y = LayerNormalization<epsilon = {EPSILON:f}>(x0, x1, x2)",
    ),
    *(matrix_pass(form.__name__, form, form, form) for form in (row_sum, column_sum, full_sum)),
    replace(matrix_pass("transpose", numpy_transpose, torch_transpose, jax_transpose), rtol=0),
]
