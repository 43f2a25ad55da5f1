"""Repeats a call and summarises its times."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

WARM_UP_SHARE = 0.1
MIN_SAMPLES = 5
MAX_SAMPLES = 20_000
# A slow call gets fewer than MIN_SAMPLES rather than more time than this many budgets.
MAX_OVERRUN = 4


@dataclass(frozen=True)
class Timing:
    median_us: float
    p10_us: float
    p90_us: float
    count: int


def summarise(samples_us: Sequence[float]) -> Timing:
    ordered = sorted(samples_us)
    return Timing(
        statistics.median(ordered), ordered[len(ordered) // 10], ordered[len(ordered) * 9 // 10], len(ordered)
    )


def time_calls(call: Callable[[], object], seconds: float, repeats_inside: int = 1) -> Timing:
    """`repeats_inside` says how many times one `call` does the work."""
    clock = time.perf_counter
    warm = clock() + WARM_UP_SHARE * seconds
    call()
    while clock() < warm:
        call()
    samples: list[float] = []
    first = clock()
    while len(samples) < MAX_SAMPLES:
        start = clock()
        call()
        end = clock()
        samples.append((end - start) * 1e6 / repeats_inside)
        if end - first > (seconds if len(samples) >= MIN_SAMPLES else MAX_OVERRUN * seconds):
            break
    return summarise(samples)
