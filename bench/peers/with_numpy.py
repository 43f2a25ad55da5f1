"""NumPy."""

from functools import partial

from peers import Compiled, Forms, Job


def forms(job: Job) -> Forms:
    return {form.__name__: partial(Compiled, form) for form in job.workload.numpy_forms}
