"""Device time for the peers, through the library that weft_bench uses for Weft. See gpu_trace.h."""

import ctypes
import importlib.util
import os
from collections.abc import Callable
from pathlib import Path

from timing import Timing, summarise

# As in weft_bench.cpp.
ROUNDS = 7


class TraceError(Exception):
    pass


def find_cupti() -> str:
    """PyTorch's and JAX's own copy if there is one, since a process must not hold two; otherwise the toolkit's."""
    packages = importlib.util.find_spec("nvidia")
    folders = [Path(folder) for folder in (packages and packages.submodule_search_locations) or []]
    found = [path for folder in folders for path in folder.glob("*/lib/libcupti.so.*")]
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    found = found or [*toolkit.glob("lib64/libcupti.so.*"), *toolkit.glob("extras/CUPTI/lib64/libcupti.so.*")]
    return str(max(found, key=lambda path: path.name)) if found else "libcupti.so"


def device_time(library: Path, cupti: str, calls_and_wait: Callable[[], object], calls: int) -> Timing:
    trace = ctypes.CDLL(str(library))
    trace.gpu_trace_start.restype = ctypes.c_char_p
    trace.gpu_trace_take_us.restype = ctypes.c_double
    if problem := trace.gpu_trace_start(cupti.encode()):
        raise TraceError(problem.decode())
    samples = []
    try:
        for _ in range(ROUNDS + 1):
            calls_and_wait()
            samples.append(trace.gpu_trace_take_us() / calls)
    finally:
        trace.gpu_trace_stop()
    # The first round warms the tracer up.
    timing = summarise(samples[1:])
    if timing.p10_us == 0:
        raise TraceError("CUPTI recorded nothing")
    return timing
