"""A banded matrix product, in float32 and float16. Every form sums in float32."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from goals import Goal, faster_than_peers, time_within
from results import Sizes
from workload import EXAMPLES, PROGRAMS, Array, Case, Program, Workload, normal_arrays, variant

WINDOW = 16
BAND = 2 * WINDOW + 1
PADDING = ((0, 0), (0, 0), (WINDOW, WINDOW))
SIZES = {"BATCH": 64, "LENGTH": 512, "HIDDEN": 64}


def singles(rng: np.random.Generator, sizes: Sizes) -> list[Array]:
    batch, length, hidden = sizes["BATCH"], sizes["LENGTH"], sizes["HIDDEN"]
    return normal_arrays(rng, (batch, length, hidden), (batch, hidden, length))


def halves(rng: np.random.Generator, sizes: Sizes) -> list[Array]:
    return [array.astype(np.float16) for array in singles(rng, sizes)]


def numpy_windows(src: Array, other: Array, wide: type = np.float32) -> tuple[Array, ...]:
    windows: Array = sliding_window_view(np.pad(other.astype(wide, copy=False), PADDING), BAND, axis=2)
    rows: Array = src.astype(wide, copy=False)[:, :, None, :]
    return ((rows @ windows.transpose(0, 2, 1, 3))[:, :, 0].astype(src.dtype, copy=False),)


def torch_windows(src: Any, other: Any) -> tuple[Any, ...]:
    import torch

    windows = torch.nn.functional.pad(other, (WINDOW, WINDOW)).float().unfold(2, BAND, 1).permute(0, 2, 1, 3)
    return ((src.float()[..., None] * windows).sum(2).to(src.dtype),)


def torch_dense(src: Any, other: Any) -> tuple[Any, ...]:
    import torch

    # Few CPUs multiply float16, while tensor cores do, and sum in float32.
    wide = src.dtype if src.is_cuda else torch.float32
    full = src.to(wide) @ torch.nn.functional.pad(other, (WINDOW, WINDOW)).to(wide)
    batch, length, width = full.shape
    return (full.as_strided((batch, length, BAND), (length * width, width + 1, 1)).to(src.dtype).contiguous(),)


def jax_shifts(src: Any, other: Any) -> tuple[Any, ...]:
    import jax.numpy as jnp

    padded = jnp.pad(other, PADDING).astype(np.float32)
    columns = src.astype(np.float32).swapaxes(1, 2)
    length = src.shape[1]
    return (jnp.stack([(columns * padded[:, :, w : w + length]).sum(1) for w in range(BAND)], -1).astype(src.dtype),)


def jax_dense(src: Any, other: Any) -> tuple[Any, ...]:
    import jax.numpy as jnp

    full = jnp.matmul(src, jnp.pad(other, PADDING), preferred_element_type=np.float32).astype(src.dtype)
    batch, length, width = full.shape
    # With rows one element longer, each starts at its own band.
    skewed = jnp.pad(full.reshape(batch, -1), ((0, 0), (0, length))).reshape(batch, length, width + 1)
    return (skewed[:, :, :BAND],)


def cases(name: str, dtype: str, goals: list[Goal]) -> list[Case]:
    base = f"{name}/base"
    program = Program(EXAMPLES / "window_matmul.py", constants={"DTYPE": dtype})
    return [
        Case("base", SIZES, [program], goals),
        variant("odd", base, SIZES | {"LENGTH": 500, "HIDDEN": 72}, program),
        variant("symbolic", base, SIZES, replace(program, symbolic=True)),
        variant("reordered", base, SIZES, replace(program, path=PROGRAMS / "window_matmul_reordered.py")),
    ]


SINGLE = Workload(
    "window_matmul_f32",
    cases(
        "window_matmul_f32",
        "float32",
        [faster_than_peers("cpu", must=10, aim=25), faster_than_peers("cuda", must=2.5, aim=5)],
    ),
    inputs=singles,
    reference=lambda src, other: numpy_windows(src, other, np.float64),
    work=lambda sizes: math.prod(sizes.values()) * BAND,
    numpy_forms=[numpy_windows],
    torch_forms=[torch_windows, torch_dense],
    jax_forms=[jax_shifts, jax_dense],
    tvm_program=Program(EXAMPLES / "window_matmul.py"),
    rtol=1e-4,
    atol=1e-4,
)

HALF = replace(
    SINGLE,
    name="window_matmul_f16",
    cases=cases(
        "window_matmul_f16",
        "float16",
        [
            faster_than_peers("cpu", must=8, aim=20),
            faster_than_peers("cuda", must=1.5, aim=4),
            *time_within("window_matmul_f32/base", times=1.2),
        ],
    ),
    inputs=halves,
    tvm_program=Program(PROGRAMS / "window_matmul_widened.py"),
    # Tight enough that only a float32 sum passes.
    rtol=2e-3,
    atol=8e-3,
)

WORKLOADS = [SINGLE, HALF]
