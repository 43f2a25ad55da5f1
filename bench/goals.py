"""The limits that Weft is held to. A workload lists those that apply to each of its cases."""

from collections.abc import Callable
from dataclasses import dataclass

from results import CaseResult, Verdict, WeftResult
from units import megabytes, number

# What was measured and whether that meets the goal; None if a figure is missing.
Finding = tuple[str, bool] | None


@dataclass(frozen=True)
class Goal:
    device: str
    name: str
    limit: str
    find: Callable[[CaseResult, WeftResult], Finding]

    def judge(self, case: CaseResult, weft: WeftResult) -> Verdict:
        finding = ("failed", False) if weft.problem else self.find(case, weft)
        measured, met = finding or ("not measured", None)
        return Verdict(weft.program, self.name, self.limit, measured, met)


def cpu_call(limit_us: float) -> Goal:
    def find(_: CaseResult, weft: WeftResult) -> Finding:
        if not weft.calls:
            return None
        time, mallocs = weft.calls.call.median_us, weft.calls.mallocs_per_call
        return f"{number(time)} µs, {mallocs:g} `malloc`", time <= limit_us and mallocs == 0

    return Goal("cpu", "One call from C++", f"{limit_us:g} µs, no `malloc`", find)


def start_to_result(source_ms: float, compiled_ms: float) -> Goal:
    def find(_: CaseResult, weft: WeftResult) -> Finding:
        if not weft.from_source or not weft.from_compiled:
            return None
        source, compiled = weft.from_source.wall.median_us / 1e3, weft.from_compiled.wall.median_us / 1e3
        return f"{number(source)} ms; {number(compiled)} ms", source <= source_ms and compiled <= compiled_ms

    return Goal("cpu", "Process start to result", f"{source_ms:g} ms from source; {compiled_ms:g} ms compiled", find)


def cpu_bandwidth(share: float) -> Goal:
    def find(case: CaseResult, weft: WeftResult) -> Finding:
        if not weft.calls:
            return None
        rate, copy = case.gb_per_s(weft.calls.call), weft.calls.copy_gb_per_s
        return f"{rate / copy:.0%} ({number(rate)} of {number(copy)} GB/s)", rate >= share * copy

    return Goal("cpu", "Share of copy bandwidth", f"{share:.0%}", find)


def ahead_of_peers(device: str) -> Goal:
    def find(case: CaseResult, weft: WeftResult) -> Finding:
        times = [(peer.call.median_us, peer.label) for peer in case.peers if peer.call]
        if not weft.calls or not times:
            return None
        best, label = min(times)
        speed = best / weft.calls.call.median_us
        return f"{speed:.2f}× as fast as {label}", speed > 1

    return Goal(device, "Against the best peer", "ahead", find)


def peak_memory(extra_mb: int) -> Goal:
    def find(case: CaseResult, weft: WeftResult) -> Finding:
        if not weft.from_source or not weft.from_compiled:
            return None
        extra = max(weft.from_source.peak_bytes, weft.from_compiled.peak_bytes) - case.data_bytes
        return f"{megabytes(case.data_bytes)} + {megabytes(extra)} MB", extra <= extra_mb * 1e6

    return Goal("cpu", "Peak memory", f"inputs + outputs + {extra_mb} MB", find)


def auto_stays_on_cpu() -> Goal:
    def find(_: CaseResult, weft: WeftResult) -> Finding:
        if not weft.auto:
            return None
        opened = "CUDA opened" if weft.auto.gpu_opened else "CUDA never opened"
        return f"{weft.auto.ran_on}; {opened}", weft.auto.ran_on == "cpu" and not weft.auto.gpu_opened

    return Goal("cuda", "`--device auto`", "cpu; CUDA never opened", find)


def one_launch(times_bare: float) -> Goal:
    def find(_: CaseResult, weft: WeftResult) -> Finding:
        if not weft.calls or not weft.calls.bare_launch:
            return None
        launches = weft.calls.launches_per_call
        ratio = weft.calls.call.median_us / weft.calls.bare_launch.median_us
        return f"{launches}; {ratio:.2f}×", launches == 1 and ratio <= times_bare

    return Goal("cuda", "Launches; time against a bare launch and wait", f"1; {times_bare:g}×", find)


def gpu_time_near(peer_name: str, margin: float) -> Goal:
    def find(case: CaseResult, weft: WeftResult) -> Finding:
        times = [peer.device.median_us for peer in case.peers if peer.peer == peer_name and peer.device]
        if not weft.calls or not weft.calls.device or not times:
            return None
        ours, theirs = weft.calls.device.median_us, min(times)
        return f"{ours / theirs:.3f}× ({number(ours)} and {number(theirs)} µs)", ours <= (1 + margin) * theirs

    return Goal("cuda", f"Device time against {peer_name}", f"{1 + margin:g}×", find)
