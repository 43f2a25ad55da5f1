"""Passes arrays between processes as DIR/0.npy, DIR/1.npy, ..., and checks results."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from workload import Array, Workload

# Comparing in pieces keeps the temporaries in the cache.
PIECE = 1 << 16


def save_arrays(folder: Path, arrays: Sequence[Array]) -> None:
    folder.mkdir()
    for index, array in enumerate(arrays):
        np.save(folder / f"{index}.npy", np.asarray(array, order="C"))


def array_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.npy"), key=lambda path: int(path.stem))


def load_arrays(folder: Path) -> list[Array]:
    return [np.load(path, mmap_mode="r") for path in array_files(folder)]


def count_differing(found: Array, expected: Array, rtol: float, atol: float | None) -> int:
    if atol is None:
        atol = rtol * float(np.sqrt(np.mean(np.square(expected, dtype=np.float64))))
    found, expected = np.ravel(found), np.ravel(expected)
    count = 0
    for start in range(0, expected.size, PIECE):
        got, want = found[start : start + PIECE], expected[start : start + PIECE]
        agree = got == want
        if want.dtype.kind == "f" and not agree.all():
            wide = np.promote_types(want.dtype, np.float32)
            agree = np.isclose(got.astype(wide), want.astype(wide), rtol=rtol, atol=atol, equal_nan=True)
        count += want.size - int(np.count_nonzero(agree))
    return count


def difference(workload: Workload, found: Sequence[Array], expected: Sequence[Array]) -> str:
    """Says how the results differ from NumPy's; empty if they agree."""
    if len(found) != len(expected):
        return f"expected {len(expected)} results, found {len(found)}"
    for index, (got, want) in enumerate(zip(found, expected, strict=True)):
        if (got.dtype, got.shape) != (want.dtype, want.shape):
            return f"result {index}: expected {want.dtype}{list(want.shape)}, found {got.dtype}{list(got.shape)}"
        if count := count_differing(got, want, workload.rtol, workload.atol):
            return f"result {index}: {count} of {want.size} elements differ from NumPy's"
    return ""
