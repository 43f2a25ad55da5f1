"""Has TVM build a case, compute its result and print it in each form."""

import string
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tvm
import tvm_ffi
from case import Case
from tvm import relax
from tvm.s_tir import dlight
from tvm.script import relax as R
from tvm.script import tirx as T

CPU = tvm.target.Target({"kind": "llvm", "opt-level": 0})
# Scheduling needs the limits of a GPU, but no GPU.
GPU = tvm.target.Target("nvidia/geforce-gtx-1080")


def build_module(case: Case) -> tvm.IRModule:
    if callable(case.program):
        return case.program()
    names = {"R": R, "T": T, "relax": relax, "np": np}

    def extent(given: int | str):
        if not isinstance(given, str):
            return given
        name = given.split("=")[0]
        return names.setdefault(name, tvm.tirx.Var(name, "int64"))

    parameters = [
        relax.Var(name, relax.TensorType([extent(given) for given in tensor.shape], tensor.dtype.name))
        for name, tensor in zip(string.ascii_lowercase, case.inputs, strict=False)
    ]
    names.update(zip(string.ascii_lowercase, parameters, strict=False))
    builder = relax.BlockBuilder()
    with builder.function("main", parameters):
        with builder.dataflow():
            result = builder.emit_output(eval(case.program, names))
        builder.emit_func_output(result)
    return builder.get()


def legalize(module: tvm.IRModule) -> tvm.IRModule:
    with CPU:
        return relax.transform.LegalizeOps()(relax.transform.DecomposeOpsForInference()(module))


def after(earlier: Callable, names: str) -> Callable:
    """Applies Relax's passes of those names to what `earlier` gives."""
    passes = [getattr(relax.transform, name)() for name in names.split()]
    return lambda module: tvm.transform.Sequential(passes)(earlier(module))


group = after(legalize, "AnnotateTIROpPattern FuseOps")
fuse = after(group, "FuseTIR")
lift = after(legalize, "LambdaLift")
allocate = after(lift, "RewriteDataflowReshape ToNonDataflow RemovePurityChecking CallTIRRewrite")


def schedule_with_dlight(module: tvm.IRModule) -> tvm.IRModule:
    gpu = dlight.gpu
    rules = [gpu.Matmul(), gpu.GEMV(), gpu.Reduction(), gpu.Transpose(), gpu.GeneralReduction(), gpu.Fallback()]
    fused = fuse(module)
    with GPU:
        return dlight.ApplyDefaultSchedule(*rules)(fused)


def schedule_by_default(module: tvm.IRModule) -> tvm.IRModule:
    legalized = legalize(module)
    with GPU:
        return tvm.s_tir.transform.DefaultGPUSchedule()(legalized)


def after_kernel_passes(earlier: Callable, names: str) -> Callable:
    """Applies the passes of those names, which lower kernels, to what `earlier` gives."""
    arguments = {"BindTarget": [GPU], "NarrowDataType": [32], "ThreadSync": ["shared"]}
    passes = [
        (getattr(tvm.s_tir.transform, name, None) or getattr(tvm.tirx.transform, name))(*arguments.get(name, []))
        for name in names.split()
    ]
    return lambda module: tvm.transform.Sequential(passes)(earlier(module))


def dispatch_sorts(module: tvm.IRModule) -> tvm.IRModule:
    with CPU:
        return relax.backend.DispatchSortScan()(module)


plan = after(allocate, "StaticPlanBlockMemory LowerAllocTensor KillAfterLastUse LowerRuntimeBuiltin")
reduce_across_threads = after_kernel_passes(schedule_with_dlight, "BindTarget LowerCrossThreadReduction")
compact = after_kernel_passes(
    reduce_across_threads,
    "LowerInitBlock PlanAndUpdateBufferAllocationLocation ConvertBlocksToOpaque LiftThreadBinding "
    "CompactBufferAllocation UnifyThreadBinding LowerMatchBuffer StmtSimplify LowerOpaqueBlock",
)
flatten_buffers = after_kernel_passes(compact, "FlattenBuffer")

TRANSFORMS = {
    "written": lambda module: module,
    "legalized": legalize,
    "fused": fuse,
    "grouped": group,
    "lifted": lift,
    "allocated": allocate,
    "planned": plan,
    "sized": after(plan, "ComputePrimValue VMShapeLower"),
    "dispatched": dispatch_sorts,
    "dlight": schedule_with_dlight,
    "reduced": reduce_across_threads,
    "compacted": compact,
    "flattened": flatten_buffers,
    "synchronised": after_kernel_passes(
        flatten_buffers, "NarrowDataType VectorizeLoop InjectVirtualThread StorageRewrite CommonSubexprElim ThreadSync"
    ),
    "default_gpu": schedule_by_default,
}


def print_module(module: tvm.IRModule) -> str:
    # Later versions of the library crash when this TVM saves a tensor.
    if not tvm_ffi.__version__.startswith("0.1.14") and "metadata[" in module.script():
        raise RuntimeError("printing constants needs the apache-tvm-ffi that requirements.txt names")
    return module.script(show_meta=True)


def flatten(result) -> list[np.ndarray]:
    if hasattr(result, "numpy"):
        return [result.numpy()]
    if isinstance(result, tvm_ffi.Shape):
        return [np.array(result, np.int64)]
    if isinstance(result, np.ndarray | np.generic | int | float):
        return [np.asarray(result)]
    return [array for field in result for array in flatten(field)]


def run_with_tvm(module: tvm.IRModule, arrays: list[np.ndarray]):
    with CPU:
        module = relax.backend.DispatchSortScan()(relax.backend.DispatchSampling()(module))
    machine = relax.VirtualMachine(tvm.compile(lift(module), CPU), tvm.cpu())
    return machine["main"](*map(tvm.runtime.tensor, arrays))


def export(case: Case, folder: Path) -> None:
    """Writes what run_exported.py reads: FORM.py for each form, and data.npz."""
    module = build_module(case)
    arrays = case.arrays()
    with np.errstate(all="ignore"):
        expected = flatten(case.reference(*arrays) if case.reference else run_with_tvm(module, arrays))
    folder.mkdir(parents=True, exist_ok=True)
    data = {f"input{i}": array for i, array in enumerate(arrays)}
    data |= {f"expected{i}": array for i, array in enumerate(expected)}
    if case.tolerance is not None:
        data["tolerance"] = case.tolerance
    np.savez_compressed(folder / "data.npz", **data)
    for form in case.forms:
        (folder / f"{form}.py").write_text(print_module(TRANSFORMS[form](module)))
