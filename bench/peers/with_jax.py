"""JAX under jit."""

from functools import partial

import jax

from peers import Forms, Job, Prepared
from workload import Form


def prepare(job: Job, form: Form) -> Prepared:
    # The same arithmetic as everyone else: no silent float32 for float64, and no TF32.
    jax.config.update("jax_enable_x64", val=True)
    jax.config.update("jax_default_matmul_precision", "highest")
    inputs = [jax.device_put(array, jax.devices(job.device)[0]) for array in job.inputs]
    compiled = jax.jit(form)
    return Prepared(lambda: [result.block_until_ready() for result in compiled(*inputs)])


def forms(job: Job) -> Forms:
    return {form.__name__: partial(prepare, job, form) for form in job.workload.jax_forms}
