"""Describes the machine and the software of a run."""

import importlib.metadata
import os
import platform
import re
import time
from functools import cache
from pathlib import Path

from commands import CommandError, output_of

CORES = len(os.sched_getaffinity(0))
DISTRIBUTIONS = {"TVM": "apache-tvm", "PyTorch": "torch", "JAX": "jax", "ONNX Runtime": "onnxruntime", "NumPy": "numpy"}


def first_gpu(field: str) -> str:
    """A field of nvidia-smi; empty if that is not there."""
    try:
        return output_of("nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader").partition("\n")[0].strip()
    except CommandError:
        return ""


@cache
def compile_target(device: str) -> str:
    if device == "cpu":
        return "cpu:native"
    capability = first_gpu("compute_cap").replace(".", "")
    return f"cpu:native,cuda:sm_{capability}" if capability.isdigit() else "cpu:native,cuda"


def describe_cpu() -> str:
    info = Path("/proc/cpuinfo").read_text()
    model = re.search(r"^model name\s*: (.*)$", info, re.MULTILINE)
    vectors = "AVX-512" if " avx512f" in info else "AVX2" if " avx2" in info else "SSE"
    return f"{model[1].strip() if model else platform.machine()}, {CORES} cores, {vectors}"


def version_of(distribution: str) -> str:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return "not installed"


def describe_machine(tools: Path) -> dict[str, str]:
    facts = {"Date": time.strftime("%Y-%m-%d"), "CPU": describe_cpu()}
    if gpu := first_gpu("name"):
        facts["GPU"] = f"{gpu}, driver {first_gpu('driver_version')}"
    facts["Weft"] = output_of(tools / "vmrun", "--version").split()[-1]
    facts["Python"] = platform.python_version()
    return facts | {name: version_of(distribution) for name, distribution in DISTRIBUTIONS.items()}
