"""Passes arrays between processes as DIR/0.npy, DIR/1.npy, ..., and checks results."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from workload import Array, Workload


def save_arrays(folder: Path, arrays: Sequence[Array]) -> None:
    folder.mkdir()
    for index, array in enumerate(arrays):
        np.save(folder / f"{index}.npy", array)


def array_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.npy"), key=lambda path: int(path.stem))


def load_arrays(folder: Path) -> list[Array]:
    return [np.load(path) for path in array_files(folder)]


def difference(workload: Workload, found: Sequence[Array], expected: Sequence[Array]) -> str:
    """Says how the results differ from NumPy's; empty if they agree."""
    if len(found) != len(expected):
        return f"expected {len(expected)} results, found {len(found)}"
    for index, (got, want) in enumerate(zip(found, expected, strict=True)):
        if (got.dtype, got.shape) != (want.dtype, want.shape):
            return f"result {index}: expected {want.dtype}{list(want.shape)}, found {got.dtype}{list(got.shape)}"
        agree = got == want
        if want.dtype.kind == "f" and not agree.all():
            agree = np.isclose(got, want, rtol=workload.rtol, atol=workload.atol, equal_nan=True)
        if not agree.all():
            return f"result {index}: {want.size - np.count_nonzero(agree)} of {want.size} elements differ from NumPy's"
    return ""
