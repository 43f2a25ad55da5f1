"""Input past a limit, endless work, failing writes and odd surroundings, from the command line."""

import os
import resource
import shutil
import signal
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import weft
from programs import AFFINE, ENDLESS, EXAMPLES

BIN = Path(weft.__file__).parent / "bin"
GIBIBYTE = 1 << 30


def run(*command, limits=(), **environment):
    def restrict():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        for kind, most in limits:
            resource.setrlimit(kind, (most, most))

    options = {"env": os.environ | environment, "preexec_fn": restrict, "timeout": 120}
    return subprocess.run(command, capture_output=True, text=True, errors="replace", check=False, **options)


def refusal(*arguments):
    done = run(BIN / "vmrun", *arguments, "--device=cpu", "--threads=1", limits=[(resource.RLIMIT_DATA, GIBIBYTE)])
    assert done.returncode == 1, done.stderr[:500]
    return done.stderr


def written(path, text):
    path.write_text(text)
    return path


def returning(value, shape="(2,)"):
    return f'@R.function\ndef main(x: R.Tensor({shape}, "float32")):\n    return {value}\n'


ENDLESS_RECURSION = """
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((2,), "float32")) -> R.Tensor((2,), "float32"):
        return Module.main(x) + x
"""
KERNEL = '@T.prim_func\ndef main(a: T.Buffer((1,), "float32")):\n    '
EXPANDS = "the script expands too far"


def doubling(first, step):
    """Forty definitions, each of which uses the one before it twice."""
    return first + "".join(step.format(old=level, new=level + 1) for level in range(40))


FUNCTIONS = doubling("def f0(a):\n    return a + a\n", "def f{new}(a):\n    return f{old}(f{old}(a))\n")
MACROS = doubling("@T.macro\ndef m0(a):\n    a[0] += 1\n", "@T.macro\ndef m{new}(a):\n    m{old}(a)\n    m{old}(a)\n")
SQUARES = "(lambda v: v * v // (v + 3))(" * 40 + "x.shape[0]" + ")" * 40
PAST_A_LIMIT = {
    "tokens": (returning("x" + "+x" * 6_000_000), "4000000 tokens"),
    "functions": (FUNCTIONS + returning("f40(x)"), EXPANDS),
    "macros": (MACROS + KERNEL + "m40(a)\n", EXPANDS),
    "strings": (doubling('s0 = "a"\n', "s{new} = s{old} + s{old}\n") + returning("x if s40 == '' else x"), EXPANDS),
    "lists": (returning("R.const([[0] * 1000000] * 1000000)"), EXPANDS),
    "comprehensions": (returning("R.const([[j for j in range(99999)] for i in range(99999)])"), EXPANDS),
    "slices": ("row = [0] * 500000\n" + returning("R.const(row" + "[1:]" * 900 + ")"), EXPANDS),
    "arrays": (returning("R.const(len([np.ones(2**24) for i in range(1000)]))"), "256 MiB"),
    "array": (returning("R.const(np.zeros((2**20, 2**20), 'int8'))"), "256 MiB"),
    "sum": (KERNEL + "a[0] = sum([a[0] for i in range(100000)])\n", "5000 deep"),
    "formula": (returning(f"R.zeros(({SQUARES},), 'float32')", '("n",)'), "65536 terms"),
    "brackets": (returning("(" * 100_000 + "x" + ")" * 100_000), "200"),
    "signs": (returning("-" * 100_000 + "x"), "1000"),
    "terms": (returning("x" + " + x" * 100_000), "1000"),
    "attributes": (returning("x" + ".T" * 100_000), "1000"),
    "rank": (returning("x", str((1,) * 17)), "16"),
    "size": (returning("x", str((1 << 40, 1 << 40))), "2^48"),
    "memory": (returning("R.broadcast_to(x, (1 << 40, 2))"), "out of host memory"),
    "recursion": (ENDLESS_RECURSION, "100000"),
}


@pytest.mark.parametrize("case", PAST_A_LIMIT)
def test_a_script_past_a_limit_is_refused_within_a_gibibyte(case, tmp_path):
    text, message = PAST_A_LIMIT[case]
    assert message in refusal(written(tmp_path / "m.py", text), "--random")


def test_a_script_may_expand_up_to_the_limits(tmp_path):
    table = "table = [i * i % 7 for i in range(65536)]\n"
    lookup = written(tmp_path / "t.py", table + returning("R.const(table)"))
    assert np.asarray(weft.compile(lookup)["main"](np.ones(2, "f"))).tolist() == [i * i % 7 for i in range(65536)]
    deep = written(tmp_path / "d.py", KERNEL + "a[0] = sum([a[0] for i in range(4990)])\n")
    assert run(BIN / "vmrun", deep, "a=2", "--check", "--output", tmp_path).returncode == 0
    assert np.load(tmp_path / "0.npy").tolist() == [2 * 4990]


def test_indexing_a_list_does_not_pay_for_all_of_it(tmp_path):
    lists = """
row = [i * i % 11 for i in range(4096)]
square = [row[64 * i : 64 * i + 64] for i in range(len(row) // 64)]
turned = [[square[j][i] + len(row) + len(square[j]) for j in range(64)] for i in range(64)]
"""
    expected = {}
    exec(lists, expected)
    script = written(tmp_path / "m.py", lists + returning("R.const(turned)"))
    assert np.asarray(weft.compile(script)["main"](np.ones(2, "f"))).tolist() == expected["turned"]


@pytest.mark.parametrize("spell", [bin, oct, hex, str])
def test_an_integer_past_64_bits_becomes_a_float(spell, tmp_path):
    script = written(tmp_path / "m.py", returning(f"R.const([{spell(3**50)}], 'float64')"))
    assert np.asarray(weft.compile(script)["main"](np.ones(2, "f"))).tolist() == [float(3**50)]


@pytest.mark.parametrize(("count", "dtype"), [(0, "int8"), (1, "float64"), (37, "int16"), (64, "float32")])
def test_a_filled_array_of_any_length(count, dtype, tmp_path):
    script = written(tmp_path / "m.py", returning(f"R.const(np.full({count}, 7, '{dtype}'), '{dtype}')"))
    np.testing.assert_array_equal(weft.compile(script)["main"](np.ones(2, "f")), np.full(count, 7, dtype), strict=True)


def test_a_header_that_claims_a_terabyte(tmp_path):
    script = written(tmp_path / "m.py", returning("x", '("n",)'))
    with (tmp_path / "x.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (1 << 38,)})
    (tmp_path / "x.safetensors").write_bytes(struct.pack("<Q", 1 << 40) + b"{}")
    for name in ("x.npy", "x.safetensors"):
        message = refusal(script, tmp_path / name)
        assert name in message
        assert "memory" not in message


def test_a_timeout_ends_an_endless_loop_and_leaves_a_short_run_alone(tmp_path):
    output = f"--output={tmp_path}/results"
    assert "--timeout after 0.5 s" in refusal(written(tmp_path / "m.py", ENDLESS), "x=0", "--timeout=0.5", output)
    assert not (tmp_path / "results").exists()
    assert run(BIN / "vmrun", tmp_path / "m.py", "x=-1", "--timeout=1000", output).returncode == 0
    assert np.load(tmp_path / "results/0.npy").tolist() == [-1]
    assert run(BIN / "vmrun", tmp_path / "m.py", "x=-1", "--timeout=0").returncode == 2


@pytest.mark.parametrize("tool", ["vmcompile", "vmrun"])
def test_a_full_disk_leaves_the_old_file_and_no_entry_in_the_cache(tool, tmp_path):
    script = written(tmp_path / "m.py", AFFINE)
    old = written(tmp_path / "0.npy", "old")
    arguments = ["-o", old, "--target=cpu"] if tool == "vmcompile" else ["--random", "--output", tmp_path]
    cache = {"XDG_CACHE_HOME": str(tmp_path), "WEFT_CACHE_MB": "10"}
    done = run(BIN / tool, script, *arguments, limits=[(resource.RLIMIT_FSIZE, 200)], **cache)
    assert done.returncode == 1
    assert "0.npy: cannot write" in done.stderr
    assert old.read_text() == "old"
    assert {file for file in tmp_path.rglob("*") if file.is_file()} == {script, old}


def test_a_kill_in_the_middle_of_a_write_leaves_the_old_file(tmp_path):
    def die_past_200_bytes():
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    script, old = written(tmp_path / "m.py", AFFINE), written(tmp_path / "0.npy", "old")
    for command in (["vmcompile", "-o", old, "--target=cpu"], ["vmrun", "--random", "--output", tmp_path]):
        done = subprocess.run([BIN / command[0], script, *command[1:]], preexec_fn=die_past_200_bytes, check=False)
        assert done.returncode == -signal.SIGXFSZ
        assert old.read_text() == "old"


def test_an_output_keeps_its_link_and_its_permissions(tmp_path):
    script, target = written(tmp_path / "m.py", AFFINE), written(tmp_path / ("t" * 250), "old")
    target.chmod(0o600)
    (link := tmp_path / "link.weft").symlink_to(target.name)
    assert run(BIN / "vmcompile", script, "-o", link, "--target=cpu").returncode == 0
    assert link.is_symlink()
    assert target.stat().st_mode & 0o777 == 0o600
    assert "would replace the source" in run(BIN / "vmcompile", link, "--emit=bytecode", "-o", target).stderr
    assert target.read_bytes().startswith(b"\x89WEFT")


def test_results_that_a_function_has_lost_are_noticed_and_kept(tmp_path):
    three, one = written(tmp_path / "3.py", returning("x, x + x, x * x")), written(tmp_path / "1.py", returning("x"))
    assert run(BIN / "vmrun", three, "x=1,3", "--output", tmp_path).stderr == ""
    assert "1.npy: this result is expected" in refusal(one, "x=1,3", "--expect", tmp_path)
    assert "1.npy: warning: this is not a result" in run(BIN / "vmrun", one, "x=1,3", "--output", tmp_path).stderr
    assert np.load(tmp_path / "1.npy").tolist() == [2, 6]


def test_a_large_binary_file_is_refused_without_being_read(tmp_path):
    with (tmp_path / "zeros.py").open("wb") as file:
        file.truncate(GIBIBYTE - 1)
    assert "zero byte" in refusal(tmp_path / "zeros.py")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
def test_a_windows_file_in_an_odd_folder_gives_the_same_result(encoding, tmp_path):
    (folder := tmp_path / "mes modèles (1)").mkdir()
    text = "# Écrit à Orléans\n" + returning("x * R.const(0.5, 'float32')").replace("    ", "\t")
    (folder / "é.py").write_text(text.replace("x", "œuvré"), encoding=encoding, newline="\r\n")
    assert run(BIN / "vmrun", folder / "é.py", "œuvré=1.5,3", "--output", folder, LC_ALL="C").returncode == 0
    assert np.load(folder / "0.npy").tolist() == [0.75, 1.5]


def test_every_character_of_windows_1252_is_read(tmp_path):
    characters = bytes(range(0x80, 0x100)).decode("cp1252", "ignore")
    text = KERNEL + f'assert a[0] < 0, "{characters}"\n'
    (tmp_path / "m.py").write_text(text, encoding="cp1252")
    assert characters in refusal(tmp_path / "m.py", "a=1")


def test_a_drawing_is_utf8_whatever_the_path(tmp_path):
    script = written(tmp_path / os.fsdecode(b"\xe9.py"), AFFINE)
    drawing = subprocess.run([BIN / "vmcompile", script, "--emit=dot"], capture_output=True, check=True).stdout
    assert "é.py" in drawing.decode()


IN_A_LOCALE = """
import locale, sys, numpy as np, weft
locale.setlocale(locale.LC_ALL, "")
assert locale.str(0.5) == "0,5"
function = weft.compile(sys.argv[1], machine=sys.argv[2])["main"]
print(function(np.ones((1, 2, 1, 1), "f"), np.ones((1, 1, 1, 1, 2), "f")).item())
"""
BLOCKED_CONVOLUTION = """
@R.function
def main(x: R.Tensor((1, 2, 1, 1), "float32"), w: R.Tensor((1, 1, 1, 1, 2), "float32")):
    return R.nn.conv2d(x, w, kernel_layout="OIHW2i") * R.const(float("0.25"), "float32")
"""


def test_the_locale_of_the_host_program_changes_nothing(tmp_path):
    # In Turkish one half is 0,5, and the capital of i is not I.
    subprocess.run(["localedef", "-i", "tr_TR", "-f", "ISO-8859-9", tmp_path / "tr_TR"], check=True)
    files = written(tmp_path / "m.py", BLOCKED_CONVOLUTION), written(tmp_path / "m.json", '{"gpu_launch_us": 2.5}')
    done = run(sys.executable, "-c", IN_A_LOCALE, *files, LC_ALL="tr_TR", LOCPATH=str(tmp_path))
    assert done.stdout == "0.5\n", done.stderr


def test_nvrtc_finds_its_builtins_where_the_loader_does_not(tmp_path):
    loader, compile_it = "/lib64/ld-linux-x86-64.so.2", [BIN / "vmcompile", EXAMPLES / "four_ops.py", "--no-cache"]
    compile_it += ["--target=cuda:sm_80", "-o", tmp_path / "m.weft"]
    if "cannot load NVRTC" in run(loader, "--inhibit-cache", *compile_it, LD_LIBRARY_PATH="").stderr:
        pytest.skip("NVRTC is not in a folder that Weft searches by name")
    assert (tmp_path / "m.weft").exists()


def test_gdb_knows_the_kernels(tmp_path):
    if not shutil.which("gdb"):
        pytest.skip("gdb is not installed")
    steps = ["set breakpoint pending on", "break weft::Function::call", "run", "info functions spin"]
    command = [BIN / "vmrun", written(tmp_path / "m.py", ENDLESS), "x=-1", "--device=cpu"]
    done = run("gdb", "-batch", "-nx", *(f"-ex={step}" for step in steps), "--args", *command)
    if "ptrace" in done.stderr:
        pytest.skip("this system lets no process be traced")
    assert "_spin" in done.stdout


def test_perf_is_told_the_names_of_kernels(tmp_path):
    command = [BIN / "vmrun", written(tmp_path / "m.py", ENDLESS), "x=-1", "--device=cpu"]
    with subprocess.Popen(command, env=os.environ | {"WEFT_PERF_MAP": "1"}, stdout=subprocess.DEVNULL) as process:
        names = Path(f"/tmp/perf-{process.pid}.map")
    lines = [line.split() for line in names.read_text().splitlines()]
    names.unlink()
    assert any("_spin" in name for _, _, name in lines)
    assert all(int(address, 16) > 1 << 20 and int(size, 16) > 0 for address, size, _ in lines)
