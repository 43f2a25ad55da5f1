"""The commands in the README and the manual run as they are written."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from small_models import BIN, model, normal, saved

import weft

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMAND = re.compile(r"^    ((?:build/bin/|vmrun |vmcompile |nvcc |ncu |WEFT_PERF_MAP=1 )(?!GRAPH).*)", re.MULTILINE)
# A profiler needs rights that a test lacks, so what it would watch runs alone.
PROFILER = re.compile("ncu .*?(?=vmrun)|perf record | && perf report")
# Without a GPU, these must say that there is none.
NEEDS_GPU = re.compile("--resident|--device cuda")
EMBEDDING = "g (int64[batch, length] input_ids) => (float[?, ?, ?] y) { y = Gather(table, input_ids) }"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "build").mkdir()
    (tmp_path / "build/bin").symlink_to(BIN.resolve())
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    np.save(tmp_path / "a.npy", np.int32([2]))
    np.save(tmp_path / "b.npy", np.int32([3, 4, 5]))
    np.save(tmp_path / "ids.npy", np.int64([[1, 2]]))
    saved(model(EMBEDDING, table=normal(1000, 8)), tmp_path / "model.onnx")
    shutil.copy(ROOT / "examples/tiny_matmul.py", tmp_path / "model.py")
    plugin = b"int weft_register_plugin(void* options) { return 0; }"
    subprocess.run(["cc", "-shared", "-xc", "-", "-o", tmp_path / "libwarp.so"], input=plugin, check=True)
    return tmp_path


@pytest.mark.parametrize("page", [page for page in PAGES if COMMAND.search(page.read_text())], ids=lambda p: p.name)
def test_each_command_runs(page, folder):
    subprocess.run([BIN / "vmcompile", "model.py", "--target=cpu", "-o", "model.weft"], cwd=folder, check=True)
    environment = os.environ | {"PATH": f"{BIN.resolve()}:{os.environ['PATH']}"}
    for command in (PROFILER.sub("", line) for line in COMMAND.findall(page.read_text())):
        if command.startswith("nvcc") and not shutil.which("nvcc"):
            pytest.skip("nvcc is not installed")
        done = subprocess.run(command, shell=True, cwd=folder, env=environment, capture_output=True, check=False)
        lacks_gpu = NEEDS_GPU.search(command) and re.search(b"GPU|NVIDIA driver", done.stderr)
        assert done.returncode == 0 or lacks_gpu, (command, done.stderr)


def test_the_indented_python_runs(folder, monkeypatch):
    monkeypatch.chdir(folder)
    text = "".join(page.read_text() for page in PAGES)
    names = {"weft": weft, "x": np.int64([[1, 2]]), "warp": np.negative}
    exec("\n".join(re.findall(r"^    ((?:\w+ = )?(?:weft\.|f\().*)", text, re.MULTILINE)), names)
    assert names["y"].shape == (1, 2, 8)


def test_the_snippet_of_the_page_on_embedding_compiles():
    include, body = re.search(
        r"```cpp\n(.*?)\n\n(.*?)```", (ROOT / "docs/embedding.md").read_text(), re.DOTALL
    ).groups()
    source = f"{include}\nvoid use(float* data) {{\n{body}}}\n"
    command = ["c++", "-std=c++20", "-fsyntax-only", "-I", ROOT / "include", "-xc++", "-"]
    subprocess.run(command, input=source, text=True, check=True)
