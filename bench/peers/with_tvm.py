"""Apache TVM, untuned, with fusion on and sizes fixed."""

import math
import runpy
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tvm
from tvm import relax, s_tir
from tvm.s_tir import dlight

from peers import Compiled, Forms, Job
from results import Sizes
from script_text import with_fixed_sizes
from workload import Program

LANES = 64
# Below this, waking the thread pool costs more than it saves.
MIN_PARALLEL_ELEMENTS = 1 << 16
# What TVM 0.27 renamed.
SPELLINGS = {"import tir as": "import tirx as", "T.block(": "T.sblock(", "T.prim_func(": "T.prim_func(s_tir=True, "}


def read_module(program: Program, sizes: Sizes) -> Any:
    text = with_fixed_sizes(program, sizes)
    for old, new in SPELLINGS.items():
        text = text.replace(old, new)
    # The parser reads a class's source back from its file.
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / program.path.name
        path.write_text(text)
        module = runpy.run_path(str(path))["Module"]
    for name, function in list(module.functions_items()):
        if isinstance(function, relax.Function) and name.name_hint != program.function:
            del module[name]
    return module


def inlined(function: Any) -> Any:
    """TVM's fusion puts loops into one function but keeps the arrays between them; this removes those."""
    schedule = s_tir.Schedule(function)
    dlight.try_inline(schedule, dlight.normalize_prim_func(schedule) or [])
    return schedule


def schedule_block(schedule: Any, block: Any, *, across_sums: bool) -> None:
    pairs = list(zip(schedule.get_loops(block), schedule.get(block).iter_vars, strict=True))
    spatial = [loop for loop, axis in pairs if axis.iter_type == axis.DataPar]
    summed = [loop for loop, axis in pairs if axis.iter_type != axis.DataPar]
    if not spatial:
        return
    steps = math.prod(int(schedule.get(loop).extent) for loop, _ in pairs)
    schedule.reorder(*spatial, *summed)
    if not summed:
        spatial = [schedule.fuse(*spatial)]
    width = int(schedule.get(spatial[-1]).extent)
    if (across_sums or not summed) and (width % LANES == 0 or 1 < width < LANES):
        spatial[-1], lanes = schedule.split(spatial[-1], [None, min(width, LANES)])
        schedule.reorder(*summed, lanes)
        schedule.vectorize(lanes)
    if steps >= MIN_PARALLEL_ELEMENTS:
        schedule.parallel(schedule.fuse(*spatial))


def parallel_and_vectorized(function: Any, *, across_sums: bool = False) -> Any:
    """TVM's CPU pipeline leaves every loop serial, so this does what a user of it would do first."""
    schedule = inlined(function)
    for block in schedule.get_child_blocks(schedule.get_sblock("root")):
        schedule_block(schedule, block, across_sums=across_sums)
    return schedule.mod["main"]


def build_for_cpu(module: Any, schedule: Callable[[Any], Any] | None) -> Any:
    target = tvm.target.Target({"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu()})
    if schedule:
        with target:
            module = tvm.transform.Sequential(relax.pipeline.legalize_passes(target))(module)
        for name, function in list(module.functions_items()):
            if isinstance(function, tvm.tirx.PrimFunc):
                module[name] = schedule(function)
    return relax.build(module, target, relax_pipeline=relax.get_default_pipeline(target))


def build_for_gpu(module: Any, device: Any) -> Any:
    target = tvm.target.Target.from_device(device)
    return relax.build(module, target, relax_pipeline=relax.get_default_pipeline(target))


def compile_program(job: Job, program: Program, schedule: Callable[[Any], Any] | None = None) -> Compiled:
    device = tvm.device(job.device)
    module = read_module(program, job.sizes)
    built = build_for_cpu(module, schedule) if job.device == "cpu" else build_for_gpu(module, device)
    function = relax.VirtualMachine(built, device)[program.function]

    def call(*inputs: Any) -> Any:
        results = function(*inputs)
        return (results,) if isinstance(results, tvm.runtime.Tensor) else results

    return Compiled(
        call,
        lambda array: tvm.runtime.tensor(np.array(array), device),
        lambda result: result.numpy(),
        None if job.device == "cpu" else lambda _: device.sync(),
    )


def forms(job: Job) -> Forms:
    program = job.workload.tvm_program
    assert program
    compile_with = partial(compile_program, job, program)
    found: Forms = {"default pipeline": compile_with}
    text = program.path.read_text()
    # TVM schedules only loops that are in blocks.
    if job.device == "cpu" and ("T.block" in text or "T.prim_func" not in text):
        found["parallel and vectorized"] = partial(compile_with, parallel_and_vectorized)
        found["vectorized across sums"] = partial(compile_with, partial(parallel_and_vectorized, across_sums=True))
    return found
