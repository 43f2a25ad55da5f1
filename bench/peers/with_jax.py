"""JAX under jit."""

from functools import partial
from typing import Any

import jax
import numpy as np

from peers import Compiled, Forms, Job
from workload import Form


def wait(results: Any) -> None:
    for result in results:
        result.block_until_ready()


def compile_form(job: Job, form: Form) -> Compiled:
    # The same arithmetic as everyone else: no silent float32 for float64, and no TF32.
    jax.config.update("jax_enable_x64", val=True)
    jax.config.update("jax_default_matmul_precision", "highest")
    device = jax.devices(job.device)[0]
    return Compiled(jax.jit(form), lambda array: jax.device_put(np.array(array), device), wait=wait)


def forms(job: Job) -> Forms:
    return {form.__name__: partial(compile_form, job, form) for form in job.workload.jax_forms}
