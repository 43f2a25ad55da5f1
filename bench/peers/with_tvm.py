"""Apache TVM, untuned, with fusion on and sizes fixed."""

import runpy
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import tvm
from tvm import relax, s_tir
from tvm.s_tir import dlight

from peers import Forms, Job, Prepared
from workload import Sizes

LANES = 64
# Below this, waking the thread pool costs more than it saves.
MIN_PARALLEL_ELEMENTS = 1 << 16


def read_module(script: Path, sizes: Sizes) -> Any:
    # TVM 0.27 renamed the dialect that older scripts import as tir.
    text = script.read_text().replace("import tir as", "import tirx as")
    for name, size in sizes.items():
        text = text.replace(f'"{name}"', str(size))
    # The parser reads a class's source back from its file.
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / script.name
        path.write_text(text)
        return runpy.run_path(str(path))["Module"]


def inlined(function: Any) -> Any:
    """TVM's fusion puts loops into one function but keeps the arrays between them; this removes those."""
    schedule = s_tir.Schedule(function)
    dlight.try_inline(schedule, dlight.normalize_prim_func(schedule) or [])
    return schedule


def parallel_and_vectorized(function: Any) -> Any:
    """TVM's CPU pipeline leaves every loop serial, so this does what a user of it would do first."""
    schedule = inlined(function)
    for block in schedule.get_child_blocks(schedule.get_sblock("root")):
        axes = schedule.get(block).iter_vars
        pairs = zip(schedule.get_loops(block), axes, strict=True)
        loops = [loop for loop, axis in pairs if axis.iter_type == axis.DataPar]
        if not loops:
            continue
        outer = schedule.fuse(*loops)
        extent = int(schedule.get(outer).extent)
        if len(loops) == len(axes) and extent % LANES == 0:
            outer, lanes = schedule.split(outer, [None, LANES])
            schedule.vectorize(lanes)
        if extent >= MIN_PARALLEL_ELEMENTS:
            schedule.parallel(outer)
    return schedule


def build_for_cpu(module: Any, *, scheduled: bool) -> Any:
    target = tvm.target.Target({"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu()})
    if scheduled:
        with target:
            module = tvm.transform.Sequential(relax.pipeline.legalize_passes(target))(module)
        for name, function in list(module.functions_items()):
            if isinstance(function, tvm.tirx.PrimFunc):
                module[name] = parallel_and_vectorized(function).mod["main"]
    return relax.build(module, target, relax_pipeline=relax.get_default_pipeline(target))


def build_for_gpu(module: Any, device: Any) -> Any:
    target = tvm.target.Target.from_device(device)
    return relax.build(module, target, relax_pipeline=relax.get_default_pipeline(target))


def prepare(job: Job, script: Path, *, scheduled: bool) -> Prepared:
    device = tvm.device(job.device)
    module = read_module(script, job.case.sizes)
    built = build_for_cpu(module, scheduled=scheduled) if job.device == "cpu" else build_for_gpu(module, device)
    main = relax.VirtualMachine(built, device)["main"]
    call = partial(main, *(tvm.runtime.tensor(array, device) for array in job.inputs))

    def call_and_wait() -> Any:
        results = call()
        if job.device != "cpu":
            device.sync()
        return (results,) if isinstance(results, tvm.runtime.Tensor) else results

    return Prepared(call_and_wait, lambda result: result.numpy())


def forms(job: Job) -> Forms:
    script = job.workload.tvm_script
    if script is None:
        return {}
    found: Forms = {"default pipeline": partial(prepare, job, script, scheduled=False)}
    if job.device == "cpu":
        found["parallel and vectorized"] = partial(prepare, job, script, scheduled=True)
    return found
