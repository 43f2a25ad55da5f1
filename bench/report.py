"""A run as Markdown."""

from collections.abc import Iterator, Sequence

from results import CaseResult, Run, WeftCalls
from timing import Timing
from units import megabytes, number

LEGEND = """\
Times are medians after warm-up, with the 10th to 90th percentile in brackets. Every timed result agreed with NumPy's.
Weft is called from C++ and the peers from Python. GB/s counts each input and output once."""

GPU_LEGEND = """\
Inputs start and results stay on the GPU, except with `auto`, where both are on the host. Device time is a tenth of
ten calls and one wait: queued for Weft, and as a CUDA graph for PyTorch."""


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def spread(timing: Timing | None, unit_us: float = 1) -> str:
    if not timing:
        return ""
    median, low, high = (number(time / unit_us) for time in (timing.median_us, timing.p10_us, timing.p90_us))
    return f"{median} ({low} to {high})"


def call_table(case: CaseResult) -> str:
    on_gpu = case.device == "cuda"
    rows = []

    def add(label: str, call: Timing, device: Timing | None) -> None:
        times = [spread(call), spread(device)] if on_gpu else [spread(call)]
        rows.append([label, *times, number(case.gb_per_s(device or call)), f"{call.count:,}"])

    for weft in case.weft:
        if weft.calls:
            add(f"Weft, `{weft.program}`", weft.calls.call, weft.calls.device)
        if weft.auto:
            add(f"Weft, `{weft.program}`, `auto` chose {weft.auto.ran_on}", weft.auto.call, None)
    for peer in case.peers:
        if peer.call:
            add(peer.label, peer.call, peer.device)
    times = ["Call and wait, µs", "Device time, µs"] if on_gpu else ["One call, µs"]
    return table(["System", *times, "GB/s", "Samples"], rows)


def floors(calls: WeftCalls) -> str:
    launch = f" A bare launch and wait: {spread(calls.bare_launch)} µs." if calls.bare_launch else ""
    return f"Copy bandwidth in this run, read plus write: {number(calls.copy_gb_per_s)} GB/s.{launch}"


def case_blocks(case: CaseResult) -> Iterator[str]:
    sizes = ", ".join(f"{name} = {size:,}" for name, size in case.sizes.items())
    yield f"### {case.name} on {case.device}" + (f": {sizes}" if sizes else "")
    yield call_table(case)
    if calls := next((weft.calls for weft in case.weft if weft.calls), None):
        yield floors(calls)
    processes = [
        [f"`{weft.program}`, {form}", spread(process.wall, unit_us=1e3), megabytes(process.peak_bytes)]
        for weft in case.weft
        for form, process in (("from source", weft.from_source), ("compiled", weft.from_compiled))
        if process
    ]
    if processes:
        yield table(["`vmrun`", "Process start to result, ms", "Peak memory, MB"], processes)
    problems = [f"- Weft failed on `{weft.program}`: {weft.problem}" for weft in case.weft if weft.problem]
    problems += [f"- {peer.label} failed: {peer.problem}" for peer in case.peers if peer.problem]
    if problems:
        yield "\n".join(problems)


def goal_rows(cases: Sequence[CaseResult]) -> list[list[str]]:
    words = {True: "yes", False: "**no**", None: ""}
    return [
        [f"{case.name}, {case.device}", row.goal, row.limit, f"`{row.program}`", row.measured, words[row.met]]
        for case in cases
        for row in case.verdicts
    ]


def markdown(run: Run) -> str:
    blocks = ["### Machine", table(["Part", "Version"], list(run.machine.items())), LEGEND]
    if any(case.device == "cuda" for case in run.cases):
        blocks.append(GPU_LEGEND)
    if rows := goal_rows(run.cases):
        blocks += ["### Goals", table(["Case", "Goal", "Limit", "Program", "Measured", "Met"], rows)]
    for case in run.cases:
        blocks += case_blocks(case)
    return "\n\n".join(blocks)
