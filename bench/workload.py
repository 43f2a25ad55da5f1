"""What a workload is. Each file in workloads/ lists some in WORKLOADS, and is found without being named anywhere."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from goals import DEVICES, Goal, MeanGoal, keeps_throughput
from results import Sizes

ROOT = Path(__file__).resolve().parent.parent
EXAMPLES = ROOT / "examples"
PROGRAMS = ROOT / "bench" / "programs"

Array = NDArray[Any]
InputMaker = Callable[[np.random.Generator, Sizes], list[Array]]
# The computation in one peer's own terms: its arrays in, a tuple of its arrays out.
Form = Callable[..., tuple[Any, ...]]


@dataclass(frozen=True)
class Program:
    """A script, and what to tell the compiler about it."""

    path: Path
    function: str = "main"
    # Each name given to --define, and the size that it takes. None gives every size under its own name.
    defines: Mapping[str, str] | None = None
    # The script's sizes are left to run time, even those that it sets as top-level constants.
    symbolic: bool = False
    # More for --define, such as a dtype.
    constants: Mapping[str, str] = field(default_factory=dict)
    # Inputs after the arrays, as vmrun takes them.
    arguments: Sequence[str] = ()

    def definitions(self, sizes: Sizes) -> dict[str, int | str]:
        names = {name: name for name in sizes} if self.defines is None else self.defines
        return {**{name: sizes[size] for name, size in names.items() if not self.symbolic}, **self.constants}


@dataclass(frozen=True)
class Case:
    name: str
    sizes: Sizes
    programs: Sequence[Program]
    goals: Sequence[Goal] = ()
    # In place of the workload's.
    inputs: InputMaker | None = None
    # A variant that is judged against Weft's own base case needs none.
    with_peers: bool = True


@dataclass(frozen=True)
class Workload:
    """Forms import their framework inside the function, since any peer may be missing."""

    name: str
    cases: Sequence[Case]
    inputs: InputMaker
    # What every result is checked against: NumPy, in float64 where that matters.
    reference: Form
    # In any unit. Throughput is this over the time.
    work: Callable[[Sizes], int]
    numpy_forms: Sequence[Form] = ()
    torch_forms: Sequence[Form] = ()
    jax_forms: Sequence[Form] = ()
    # TVM compiles it with its sizes fixed.
    tvm_program: Program | None = None
    # Nodes in ONNX's text form, from the inputs x0, x1, ... to the result y.
    onnx_nodes: str = ""
    rtol: float = 0
    # None stands for rtol times the root mean square of the expected result.
    atol: float | None = 0
    # They cover the cases that have peers, in every workload that lists them.
    mean_goals: Sequence[MeanGoal] = ()
    devices: Sequence[str] = DEVICES
    # Also measure what surrounds a call: allocations, launches, copy bandwidth, process start and `--device auto`.
    with_overheads: bool = False


def variant(name: str, base: str, sizes: Sizes, program: Program, inputs: InputMaker | None = None) -> Case:
    """A case that must keep most of the throughput that Weft has on the case `base`, named WORKLOAD/CASE."""
    return Case(name, sizes, [program], keeps_throughput(base), inputs, with_peers=False)


def normal_arrays(rng: np.random.Generator, *shapes: tuple[int, ...]) -> list[Array]:
    return [rng.standard_normal(shape, dtype=np.float32) for shape in shapes]


@cache
def all_workloads() -> dict[str, Workload]:
    files = sorted((ROOT / "bench" / "workloads").glob("[!_]*.py"))
    modules = [importlib.import_module(f"workloads.{file.stem}") for file in files]
    found = [workload for module in modules for workload in module.WORKLOADS]
    # Overheads take longest to measure, and a run may be cut short.
    return {workload.name: workload for workload in sorted(found, key=lambda workload: workload.with_overheads)}
