"""One row of a case table. Each `cases_*.py` beside this file holds a list of rows named CASES.

    Case("R.add(a, b)", f32(2, "n=3"), f32("n=3", low=0))

The expression may use R, T, relax, np, the inputs (a, b, c, ... in order) and the symbolic sizes.
"""

import importlib
import re
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

FORMS = ("written", "legalized", "fused")
LOWERED_FORMS = ("grouped", "lifted", "allocated", "planned", "sized")
DLIGHT_FORMS = ("dlight", "reduced", "compacted", "flattened", "synchronised")
SCHEDULED_FORMS = (*DLIGHT_FORMS, "default_gpu")


class Input:
    """Seeded values from `low` up to `high`, or of `values`. The extent "n=3" is symbolic: 3 when run."""

    def __init__(self, dtype: str, *shape: int | str, low=None, high=None, values=None):
        self.dtype = np.dtype(dtype)
        self.values = None if values is None else np.asarray(values, self.dtype)
        self.shape = shape or np.shape(values)
        default_low, default_high = {"f": (-2, 2), "i": (-9, 10), "u": (0, 20), "b": (0, 2)}[self.dtype.kind]
        self.low = default_low if low is None else low
        self.high = default_high if high is None else high

    def make(self, rng: np.random.Generator) -> np.ndarray:
        shape = [int(extent.split("=")[1]) if isinstance(extent, str) else extent for extent in self.shape]
        if self.values is not None:
            return self.values.reshape(shape)
        draw = rng.uniform if self.dtype.kind == "f" else rng.integers
        return np.asarray(draw(self.low, self.high, shape)).astype(self.dtype)


f16, f32, f64 = (partial(Input, f"float{bits}") for bits in (16, 32, 64))
i8, i16, i32, i64 = (partial(Input, f"int{bits}") for bits in (8, 16, 32, 64))
u8, u16, u32, u64 = (partial(Input, f"uint{bits}") for bits in (8, 16, 32, 64))
boolean = partial(Input, "bool")


class Case:
    """A program and its inputs.

    program: a Relax expression, or a function without parameters that returns an IRModule.
    tolerance: relative and absolute, for floats. The default depends on the result's dtype.
    reference: a NumPy function of the inputs that replaces TVM's result, where Weft departs or TVM cannot run.
    forms: those to run, where TVM cannot produce all three or they differ in meaning.
    name: the operator under test. The default is the expression's first, or the function's name.
    quick: whether the quick subset may take it.
    """

    def __init__(
        self,
        program: str | Callable,
        *inputs: Input,
        tolerance: float | None = None,
        reference: Callable | None = None,
        forms: tuple[str, ...] = FORMS,
        name: str | None = None,
        quick: bool = True,
    ):
        self.program = program
        self.inputs = inputs
        self.tolerance = tolerance
        self.reference = reference
        self.forms = forms
        self.quick = quick
        self.name = name or (program.__name__ if callable(program) else re.search(r"R\.([\w.]+)", program)[1])

    def arrays(self) -> list[np.ndarray]:
        rng = np.random.default_rng(0)
        return [tensor.make(rng) for tensor in self.inputs]


def all_cases(quick: bool = False) -> dict[str, Case]:
    """Every table's rows, keyed like "nn.relu-0". The quick subset has the first row of each name."""
    cases = {}
    seen = Counter()
    for table in sorted(Path(__file__).parent.glob("cases_*.py")):
        for case in importlib.import_module(table.stem).CASES:
            if not quick or (case.quick and not seen[case.name]):
                cases[f"{case.name}-{seen[case.name]}"] = case
            seen[case.name] += 1
    return cases
