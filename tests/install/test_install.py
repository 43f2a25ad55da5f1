"""Weft as its users get it, outside the checkout: installed by CMake, as a .deb, and as a wheel.

With WEFT_TEST_GIT_INSTALL=1 it is also installed from the last commit, which is a whole build.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("WEFT_BUILD", ROOT / "build"))
SCALED = ["-6", "-8", "-10"]


def run(*command, cwd=None, **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=inherited | environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    run("cmake", "--install", BUILD, "--prefix", folder / "first", "--strip")
    moved = (folder / "first").rename(folder / "moved")
    shutil.copy(ROOT / "examples/four_ops.py", moved)
    run(moved / "bin/vmcompile", "four_ops.py", "--target", "cpu", "-o", "four_ops.weft", cwd=moved)
    return moved


def test_the_examples_build_with_find_package(prefix, tmp_path):
    shutil.copytree(ROOT / "examples/embed", tmp_path / "embed")
    strict = [f"-DCMAKE_{language}_FLAGS=-Wall -Wextra -Werror" for language in ("C", "CXX")]
    run("cmake", "-S", "embed", "-B", "out", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}", *strict, cwd=tmp_path)
    run("cmake", "--build", tmp_path / "out")
    for program in ("from_cpp", "from_c"):
        assert run(tmp_path / "out" / program, cwd=prefix).split() == SCALED


def test_a_c_program_built_with_pkg_config_needs_only_the_runtime(prefix, tmp_path):
    alone = shutil.copytree(prefix, tmp_path / "alone", ignore=shutil.ignore_patterns("*compiler*"))
    flags = run("pkg-config", "--cflags", "--libs", "weft-runtime", PKG_CONFIG_PATH=alone / "lib/pkgconfig")
    run("cc", "-std=c99", "-pedantic", "-Werror", ROOT / "examples/embed/from_c.c", *shlex.split(flags), cwd=tmp_path)
    assert run(tmp_path / "a.out", cwd=alone, WEFT_NVRTC="none").split() == SCALED
    runtime = alone / "lib/libweft_runtime.so"
    assert not re.search("LLVM|nvrtc|cuda|compiler", run("ldd", runtime))
    assert runtime.stat().st_size <= 5_000_000


def test_the_headers_need_nothing_else_and_the_libraries_hide_llvm(prefix):
    for header in (prefix / "include/weft").iterdir():
        assert not re.search(r"#include.*(llvm|cuda|flatbuffers|fmt|vm/)", header.read_text())
    for library in (prefix / "lib").glob("*.so"):
        assert not re.search("llvm|LLVM", run("nm", "--dynamic", "--defined-only", library))


def test_cpack_makes_a_deb_that_runs(tmp_path):
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path)
    (package,) = tmp_path.glob("weft_*_amd64.deb")
    assert "libstdc++6" in run("dpkg-deb", "--field", package, "Depends")
    run("dpkg-deb", "--extract", package, tmp_path / "root")
    assert "check passed" in run(
        tmp_path / "root/usr/bin/vmrun", ROOT / "examples/tiny_matmul.py", "--random", "--check"
    )


def check_in_fresh_environment(requirement, folder):
    run(sys.executable, "-m", "venv", folder / "fresh")
    tools = folder / "fresh/bin"
    run(tools / "pip", "install", requirement)
    shutil.copy(ROOT / "examples/four_ops.py", folder)
    run(tools / "vmcompile", "four_ops.py", "-o", "four_ops.weft", "--target", "cpu", cwd=folder)
    assert "result 2" in run(tools / "vmrun", "four_ops.weft", "--random", cwd=folder)
    for read in ('compile("four_ops.py")', 'load("four_ops.weft")'):
        code = f'import weft; print(*weft.{read}["main"]([2], [3, 4, 5])[2])'
        assert run(tools / "python", "-c", code, cwd=folder).split() == SCALED
    (package,) = (folder / "fresh").glob("lib/*/site-packages/weft")
    assert (package / "py.typed").exists()
    assert (package / "_native.pyi").exists()

    # The extra's NVRTC comes before any other.
    code = 'import weft; weft.compile("four_ops.py", target="cuda:sm_90"); print(open("/proc/self/maps").read())'
    assert "site-packages/nvidia/" in run(tools / "python", "-c", code, cwd=folder, LD_LIBRARY_PATH="")


def test_a_wheel_works_in_a_fresh_environment(tmp_path):
    # With the same flags as the main build, every object is in ccache.
    shared = r"^(WEFT_WARNINGS_AS_ERRORS|CMAKE_CXX_COMPILER):\w+=(.*)"
    defines = re.findall(shared, (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE)
    settings = [f"build-dir={BUILD}-wheel", *(f"cmake.define.{name}={value}" for name, value in defines)]
    options = ["--no-deps", "--no-build-isolation", *(f"--config-settings={setting}" for setting in settings)]
    run(sys.executable, "-m", "pip", "wheel", *options, "--wheel-dir", tmp_path, ROOT)
    (wheel,) = tmp_path.glob("weft-*.whl")
    check_in_fresh_environment(f"{wheel}[cuda]", tmp_path)


def test_it_installs_from_git(tmp_path):
    if not os.environ.get("WEFT_TEST_GIT_INSTALL"):
        pytest.skip("WEFT_TEST_GIT_INSTALL is not set")
    # Debian 12's pip wants a host in a URL that follows a name.
    check_in_fresh_environment(f"weft[cuda] @ git+file://localhost{ROOT}", tmp_path)
