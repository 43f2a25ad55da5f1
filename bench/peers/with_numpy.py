"""NumPy."""

from functools import partial

from peers import Forms, Job, Prepared


def forms(job: Job) -> Forms:
    return {"": lambda: Prepared(partial(job.workload.numpy_form, *job.inputs))}
