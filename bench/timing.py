"""Repeats a call and summarises its times."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

WARM_UP_CALLS = 2
MIN_SAMPLES = 5
MAX_SAMPLES = 20_000
BUDGET_NS = 1_000_000_000


@dataclass(frozen=True)
class Timing:
    median_us: float
    p10_us: float
    p90_us: float
    count: int


def time_calls(call: Callable[[], object], repeats_inside: int = 1) -> Timing:
    """`repeats_inside` says how many times one `call` does the work."""
    for _ in range(WARM_UP_CALLS):
        call()
    samples: list[float] = []
    clock = time.perf_counter_ns
    deadline = clock() + BUDGET_NS
    while len(samples) < MIN_SAMPLES or (clock() < deadline and len(samples) < MAX_SAMPLES):
        start = clock()
        call()
        samples.append((clock() - start) / 1e3 / repeats_inside)
    deciles = statistics.quantiles(samples, n=10, method="inclusive")
    return Timing(statistics.median(samples), deciles[0], deciles[-1], len(samples))
