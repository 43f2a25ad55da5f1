"""The gradients of an output layer from a sparse gradient: a gather and two scatter-adds."""

from dataclasses import replace
from typing import Any

import numpy as np

from goals import DEVICES, faster_than_peers
from results import Sizes
from workload import EXAMPLES, PROGRAMS, Array, Case, Program, Workload, normal_arrays, variant

BASE = "sparse_backward/base"
SIZES = {"ROWS": 256, "FEATURES": 512, "CLASSES": 32768, "ENTRIES": 16384}
ODD_SIZES = {"ROWS": 250, "FEATURES": 500, "CLASSES": 32003, "ENTRIES": 16001}
PROGRAM = Program(EXAMPLES / "sparse_backward.py")
ZIPF_EXPONENT = 1.1


def inputs_at(columns: Array, rng: np.random.Generator, sizes: Sizes) -> list[Array]:
    rows = np.sort(rng.integers(0, sizes["ROWS"], sizes["ENTRIES"]))
    starts = np.searchsorted(rows, np.arange(sizes["ROWS"] + 1))
    spans = np.stack([starts[:-1], starts[1:] - 1], axis=1)
    x, values, weight = normal_arrays(
        rng, (sizes["ROWS"], sizes["FEATURES"]), (sizes["ENTRIES"],), (sizes["FEATURES"], sizes["CLASSES"])
    )
    return [x, np.stack([rows, columns]).astype(np.int32), values, spans.astype(np.int32), weight]


def skewed(rng: np.random.Generator, sizes: Sizes) -> list[Array]:
    return inputs_at((sizes["CLASSES"] * rng.random(sizes["ENTRIES"]) ** 3).astype(np.int64), rng, sizes)


def zipf(rng: np.random.Generator, sizes: Sizes) -> list[Array]:
    weights = np.arange(1, sizes["CLASSES"] + 1) ** -ZIPF_EXPONENT
    return inputs_at(rng.choice(sizes["CLASSES"], sizes["ENTRIES"], p=weights / weights.sum()), rng, sizes)


def all_equal(rng: np.random.Generator, sizes: Sizes) -> list[Array]:
    return inputs_at(np.full(sizes["ENTRIES"], sizes["CLASSES"] // 3), rng, sizes)


def numpy_dense(x: Array, index: Array, values: Array, _spans: Array, weight: Array) -> tuple[Array, ...]:
    dense = np.zeros((x.shape[0], weight.shape[1]), x.dtype)
    np.add.at(dense, (index[0], index[1]), values)
    return dense @ weight.T, x.T @ dense, dense.sum(0)


def reference(x: Array, index: Array, values: Array, spans: Array, weight: Array) -> tuple[Array, ...]:
    gradients = numpy_dense(x.astype(np.float64), index, values, spans, weight.astype(np.float64))
    return tuple(gradient.astype(np.float32) for gradient in gradients)


def torch_scatter(x: Any, index: Any, values: Any, _spans: Any, weight: Any) -> tuple[Any, ...]:
    rows, columns = index[0].long(), index[1].long()
    return (
        x.new_zeros(x.shape).index_add_(0, rows, (weight[:, columns] * values).T),
        x.new_zeros(weight.shape).index_add_(1, columns, (x[rows] * values[:, None]).T),
        x.new_zeros(weight.shape[1]).index_add_(0, columns, values),
    )


def torch_dense(x: Any, index: Any, values: Any, _spans: Any, weight: Any) -> tuple[Any, ...]:
    classes = weight.shape[1]
    positions = index[0].long() * classes + index[1]
    dense = x.new_zeros(x.shape[0] * classes).index_add_(0, positions, values).view(-1, classes)
    return dense @ weight.T, x.T @ dense, dense.sum(0)


def jax_scatter(x: Any, index: Any, values: Any, _spans: Any, weight: Any) -> tuple[Any, ...]:
    import jax.numpy as jnp

    rows, columns = index
    return (
        jnp.zeros_like(x).at[rows].add((weight[:, columns] * values).T),
        jnp.zeros_like(weight).at[:, columns].add((x[rows] * values[:, None]).T),
        jnp.zeros(weight.shape[1], x.dtype).at[columns].add(values),
    )


def jax_dense(x: Any, index: Any, values: Any, _spans: Any, weight: Any) -> tuple[Any, ...]:
    import jax.numpy as jnp

    dense = jnp.zeros((x.shape[0], weight.shape[1]), x.dtype).at[index[0], index[1]].add(values)
    return dense @ weight.T, x.T @ dense, dense.sum(0)


WORKLOADS = [
    Workload(
        "sparse_backward",
        cases=[
            Case(
                "base",
                SIZES,
                [PROGRAM],
                [faster_than_peers("cpu", must=4, aim=10), faster_than_peers("cuda", must=1.5, aim=3)],
            ),
            variant("odd", BASE, ODD_SIZES, PROGRAM),
            variant("symbolic", BASE, SIZES, replace(PROGRAM, symbolic=True)),
            variant("reordered", BASE, SIZES, Program(PROGRAMS / "sparse_backward_reordered.py")),
            variant("zipf", BASE, SIZES, PROGRAM, zipf),
            Case("all_equal", SIZES, [PROGRAM], [faster_than_peers(device, must=1) for device in DEVICES], all_equal),
        ],
        inputs=skewed,
        reference=reference,
        work=lambda sizes: sizes["ENTRIES"] * sizes["FEATURES"],
        numpy_forms=[numpy_dense],
        torch_forms=[torch_scatter, torch_dense],
        jax_forms=[jax_scatter, jax_dense],
        tvm_program=PROGRAM,
        rtol=1e-4,
        atol=1e-3,
    )
]
