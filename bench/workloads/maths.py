"""Element-wise maths on the CPU, over an array that stays in the cache."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from goals import faster_than_peers
from results import Sizes
from workload import PROGRAMS, Array, Case, Program, Workload

REFERENCES: dict[str, Callable[[Array], Any]] = {
    "exp": np.exp,
    "log": np.log,
    "tanh": np.tanh,
    "erf": np.vectorize(math.erf),
    "sin": np.sin,
}


def inputs(rng: np.random.Generator, sizes: Sizes) -> list[Array]:
    return [rng.uniform(0.01, 5, sizes["COUNT"]).astype(np.float32)]


def function_workload(name: str) -> Workload:
    def with_numpy(x: Array) -> tuple[Array, ...]:
        return (getattr(np, name)(x),)

    def with_torch(x: Any) -> tuple[Any, ...]:
        return (getattr(x, name)(),)

    def with_jax(x: Any) -> tuple[Any, ...]:
        import jax

        return (getattr(jax.lax, name)(x),)

    program = Program(PROGRAMS / "maths.py", function=name)
    return Workload(
        f"maths_{name}",
        [Case("base", {"COUNT": 1 << 18}, [program], [faster_than_peers("cpu", must=1)])],
        inputs,
        reference=lambda x: (REFERENCES[name](x.astype(np.float64)).astype(np.float32),),
        work=lambda sizes: sizes["COUNT"],
        numpy_forms=[with_numpy] if hasattr(np, name) else [],
        torch_forms=[with_torch],
        jax_forms=[with_jax],
        tvm_program=program,
        rtol=2e-6,
        atol=1e-6,
        devices=["cpu"],
    )


WORKLOADS = [function_workload(name) for name in REFERENCES]
