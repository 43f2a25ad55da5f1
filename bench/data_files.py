"""Inputs and expected results on disk. Each is made once, however many cases and devices share it."""

import threading
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path

import numpy as np

from arrays import load_arrays, save_arrays
from trial import Trial
from workload import Array, Case, Workload


class DataFiles:
    """For use from several threads."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._lock = threading.Lock()
        self._folders: dict[Hashable, tuple[Path, threading.Lock]] = {}

    def trial(self, workload: Workload, case: Case) -> Trial:
        make = case.inputs or workload.inputs
        inputs = self._folder((make, *case.sizes.items()), lambda: make(np.random.default_rng(0), case.sizes))
        expected = self._folder((workload.reference, inputs), lambda: workload.reference(*load_arrays(inputs)))
        return Trial(f"{workload.name}/{case.name}", case.sizes, inputs, expected)

    def _folder(self, key: Hashable, make: Callable[[], Sequence[Array]]) -> Path:
        with self._lock:
            folder, lock = self._folders.setdefault(key, (self._root / f"data{len(self._folders)}", threading.Lock()))
        with lock:
            if not folder.exists():
                save_arrays(folder, make())
        return folder
