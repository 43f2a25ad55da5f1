"""Drivers and GPUs that cannot run a file, played by a library in place of libcuda."""

import os
import re
import subprocess
from pathlib import Path

import pytest

import weft
from programs import EXAMPLES, ROOT

BIN = Path(weft.__file__).parent / "bin"
# A Turing GPU that accepts no code. The functions that are not here succeed, and do nothing.
DRIVER = """
#include <stdlib.h>
int cuDriverGetVersion(int* version) { *version = VERSION; return 0; }
int cuDeviceGetCount(int* count) { *count = 1; return 0; }
int cuDeviceGetAttribute(int* value, int which) { *value = which == 75 ? 7 : which == 76 ? 5 : 1; return 0; }
int cuMemAlloc_v2(void** memory, size_t bytes) { *memory = aligned_alloc(4096, bytes + 4096); return 0; }
int cuMemHostAlloc(void** memory, size_t bytes) { return cuMemAlloc_v2(memory, bytes); }
int cuModuleLoadData(void) { return 218; }
int cuGetErrorName(int code, const char** text) { *text = "CUDA_ERROR_INVALID_PTX"; return 0; }
int cuGetErrorString(int code, const char** text) { *text = "the PTX is not valid"; return 0; }
"""


@pytest.fixture(scope="module")
def for_hopper(tmp_path_factory):
    file = tmp_path_factory.mktemp("hopper") / "m.weft"
    command = [BIN / "vmcompile", EXAMPLES / "four_ops.py", "--target=cpu,cuda:sm_90", "-o", file]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if "cannot load NVRTC" in done.stderr:
        pytest.skip("NVRTC is not installed")
    return file


@pytest.mark.parametrize(
    ("version", "message"),
    [
        (11080, "the NVIDIA driver is too old: expected support for CUDA 12.0, found 11.8"),
        (13000, "(CUDA_ERROR_INVALID_PTX); compile again with --target cpu,cuda:sm_75"),
    ],
)
def test_cuda_fails_with_the_cause_and_auto_falls_back(version, message, for_hopper, tmp_path):
    names = re.findall(r'"(cu[A-Z]\w+)"', (ROOT / "vm/devices/cuda_driver.cpp").read_text())
    source = DRIVER + "".join(f"int {name}(void) {{ return 0; }}\n" for name in set(names) if f" {name}(" not in DRIVER)
    build = ["cc", "-shared", "-fPIC", f"-DVERSION={version}", "-xc", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(build, input=source, text=True, check=True)
    (tmp_path / "slow.json").write_text('{"gpu_open_us": 1, "cpu_call_us": 100000}')

    def run(*options):
        command = [BIN / "vmrun", for_hopper, "a=2", "b=3,4,5", "--machine", tmp_path / "slow.json", *options]
        environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)

    forced, automatic = run("--device=cuda"), run()
    assert (forced.returncode, automatic.returncode) == (1, 0)
    assert message in forced.stderr
    assert automatic.stderr.count(message) == 1
    assert "-6, -8, -10" in automatic.stdout
