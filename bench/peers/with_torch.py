"""PyTorch, eager and through torch.compile."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from peers import Forms, Job, Prepared
from timing import Timing, time_calls
from workload import Form

CALLS_IN_GRAPH = 10


def device_time(call: Callable[[], object]) -> Timing:
    """Replays the calls as one CUDA graph, which leaves Python's overhead out."""
    # Capture needs a warm-up away from the default stream.
    with torch.cuda.stream(torch.cuda.Stream()):
        call()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(CALLS_IN_GRAPH):
            call()

    def replay() -> None:
        graph.replay()
        torch.cuda.synchronize()

    return time_calls(replay, repeats_inside=CALLS_IN_GRAPH)


def prepare(job: Job, form: Form) -> Prepared:
    # A copy even on the CPU, which gives the inputs PyTorch's own alignment.
    call = partial(form, *(torch.tensor(array, device=job.device) for array in job.inputs))
    if job.device == "cpu":
        return Prepared(call)

    def call_and_wait() -> tuple[Any, ...]:
        results = call()
        torch.cuda.synchronize()
        return results

    return Prepared(call_and_wait, lambda result: result.cpu().numpy(), partial(device_time, call))


def eager_forms(job: Job) -> Forms:
    return {form.__name__: partial(prepare, job, form) for form in job.workload.torch_forms}


def compiled_forms(job: Job) -> Forms:
    return {
        form.__name__: partial(prepare, job, torch.compile(form, dynamic=False)) for form in job.workload.torch_forms
    }
