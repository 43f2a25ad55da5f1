"""What a workload is. Each file in workloads/ defines one, named WORKLOAD, and is found without being listed."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from goals import Goal

ROOT = Path(__file__).resolve().parent.parent
EXAMPLES = ROOT / "examples"

Array = NDArray[Any]
Sizes = Mapping[str, int]
# The computation in one peer's own terms: its arrays in, a tuple of its arrays out.
Form = Callable[..., tuple[Any, ...]]


@dataclass(frozen=True)
class Program:
    """A script for Weft. `defines` maps each name given to --define to the size that it takes."""

    path: Path
    defines: Mapping[str, str]


@dataclass(frozen=True)
class Case:
    name: str
    sizes: Sizes
    goals: Sequence[Goal] = ()


@dataclass(frozen=True)
class Workload:
    """Forms import their framework inside the function, since any peer may be missing."""

    programs: Sequence[Program]
    cases: Sequence[Case]
    inputs: Callable[[np.random.Generator, Sizes], list[Array]]
    # The reference for every check, and a peer too.
    numpy_form: Form
    torch_forms: Sequence[Form] = ()
    jax_forms: Sequence[Form] = ()
    # TVM compiles it with its symbolic sizes fixed.
    tvm_script: Path | None = None
    rtol: float = 0
    atol: float = 0

    def case(self, name: str) -> Case:
        return next(case for case in self.cases if case.name == name)


def workload_names() -> list[str]:
    return sorted(path.stem for path in (ROOT / "bench" / "workloads").glob("[!_]*.py"))


def load_workload(name: str) -> Workload:
    workload: Workload = importlib.import_module(f"workloads.{name}").WORKLOAD
    return workload
