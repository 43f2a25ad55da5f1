"""What a run measures. --json prints these records as they are."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from timing import Timing


@dataclass(frozen=True)
class WeftCalls:
    """The answer of weft_bench."""

    ran_on: str
    gpu_opened: bool
    call: Timing
    mallocs_per_call: float
    launches_per_call: int
    copy_gb_per_s: float
    device: Timing | None = None
    bare_launch: Timing | None = None


@dataclass(frozen=True)
class Process:
    """One whole run of vmrun."""

    wall: Timing
    peak_bytes: int


@dataclass
class WeftResult:
    program: str
    calls: WeftCalls | None = None
    # Only in a run for CUDA.
    auto: WeftCalls | None = None
    # Only in a run for the CPU.
    from_source: Process | None = None
    from_compiled: Process | None = None
    problem: str = ""


@dataclass(frozen=True)
class PeerResult:
    """One form of one peer. A form that failed or gave a wrong result has a problem and no times."""

    peer: str
    form: str = ""
    call: Timing | None = None
    device: Timing | None = None
    problem: str = ""

    @property
    def label(self) -> str:
        return f"{self.peer}, {self.form}" if self.form else self.peer


@dataclass(frozen=True)
class Verdict:
    program: str
    goal: str
    limit: str
    measured: str
    # None when there is nothing to judge by, such as a peer that is not installed.
    met: bool | None


@dataclass
class CaseResult:
    name: str
    sizes: Mapping[str, int]
    device: str
    # Inputs plus outputs: the least that a call must move.
    data_bytes: int
    weft: list[WeftResult] = field(default_factory=list)
    peers: list[PeerResult] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)

    def gb_per_s(self, timing: Timing) -> float:
        return self.data_bytes / timing.median_us / 1e3


@dataclass(frozen=True)
class Run:
    machine: Mapping[str, str]
    cases: list[CaseResult]
