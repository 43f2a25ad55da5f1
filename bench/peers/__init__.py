"""The systems that Weft is compared with."""

import importlib.util
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from timing import Timing
from workload import Array, Case, Workload


@dataclass(frozen=True)
class Peer:
    name: str
    package: str
    # "module:function" in this folder, a FormFinder. It is imported only in the peer's own process.
    finder: str
    devices: Sequence[str] = ("cpu", "cuda")

    @property
    def installed(self) -> bool:
        return importlib.util.find_spec(self.package) is not None


PEERS = (
    Peer("TVM", "tvm", "with_tvm:forms"),
    Peer("PyTorch", "torch", "with_torch:eager_forms"),
    Peer("torch.compile", "torch", "with_torch:compiled_forms"),
    Peer("JAX", "jax", "with_jax:forms"),
    Peer("NumPy", "numpy", "with_numpy:forms", devices=("cpu",)),
)


@dataclass(frozen=True)
class Job:
    workload: Workload
    case: Case
    inputs: Sequence[Array]
    device: str


@dataclass(frozen=True)
class Prepared:
    """A form ready to run, with its inputs already on the device."""

    call_and_wait: Callable[[], Iterable[Any]]
    to_numpy: Callable[[Any], Array] = np.asarray
    device_time: Callable[[], Timing] | None = None


# Each form's name and how to prepare it. Preparing is left until later, so that one form's failure spares the rest.
Forms = dict[str, Callable[[], Prepared]]
FormFinder = Callable[[Job], Forms]
