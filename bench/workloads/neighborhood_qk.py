"""Dot products of each query with the keys around it, in two frames."""

from dataclasses import replace
from typing import Any

import numpy as np

from goals import faster_than_peers
from results import Sizes
from workload import EXAMPLES, PROGRAMS, Array, Case, Program, Workload, normal_arrays, variant

BASE = "neighborhood_qk/base"
SIZES = {"BATCH": 4, "SIDE": 100, "CHANNELS": 768}
PROGRAM = Program(EXAMPLES / "neighborhood_qk.py")
PADDING = ((0, 0), (0, 0), (1, 1), (1, 1), (0, 0))


def inputs(rng: np.random.Generator, sizes: Sizes) -> list[Array]:
    shape = (sizes["BATCH"], 2, sizes["SIDE"], sizes["SIDE"], sizes["CHANNELS"])
    return normal_arrays(rng, shape, shape)


def neighbours(padded: Any) -> list[Any]:
    side = padded.shape[2] - 2
    return [padded[:, t : t + 1, y : y + side, x : x + side] for t in range(2) for y in range(3) for x in range(3)]


def with_numpy(q: Array, k: Array) -> tuple[Array, ...]:
    return (np.stack([np.vecdot(q, keys) for keys in neighbours(np.pad(k, PADDING))], -1),)


def reference(q: Array, k: Array) -> tuple[Array, ...]:
    # One image at a time, to save memory.
    images = [with_numpy(q[[b]].astype(np.float64), k[[b]].astype(np.float64))[0] for b in range(len(q))]
    return (np.concatenate(images).astype(np.float32),)


def with_torch(q: Any, k: Any) -> tuple[Any, ...]:
    import torch

    padded = torch.nn.functional.pad(k, (0, 0, 1, 1, 1, 1))
    return (torch.stack([(q * keys).sum(-1) for keys in neighbours(padded)], -1),)


def with_jax(q: Any, k: Any) -> tuple[Any, ...]:
    import jax.numpy as jnp

    return (jnp.stack([(q * keys).sum(-1) for keys in neighbours(jnp.pad(k, PADDING))], -1),)


WORKLOADS = [
    Workload(
        "neighborhood_qk",
        cases=[
            Case(
                "base",
                SIZES,
                [PROGRAM],
                [faster_than_peers("cpu", must=3, aim=6), faster_than_peers("cuda", must=2.5, aim=5)],
            ),
            variant("odd", BASE, SIZES | {"SIDE": 57}, PROGRAM),
            variant("symbolic", BASE, SIZES, replace(PROGRAM, symbolic=True)),
            variant("dilation", BASE, SIZES, Program(PROGRAMS / "neighborhood_qk_dilated.py", arguments=["step=1"])),
            variant("reordered", BASE, SIZES, Program(PROGRAMS / "neighborhood_qk_reordered.py")),
        ],
        inputs=inputs,
        reference=reference,
        work=lambda sizes: sizes["BATCH"] * 2 * sizes["SIDE"] * sizes["SIDE"] * 18 * sizes["CHANNELS"],
        numpy_forms=[with_numpy],
        torch_forms=[with_torch],
        jax_forms=[with_jax],
        tvm_program=PROGRAM,
        rtol=1e-4,
        atol=1e-3,
    )
]
