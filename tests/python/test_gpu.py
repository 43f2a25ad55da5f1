"""Streams, captures and other libraries' kernels, on a real GPU."""

import shutil

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import weft
from programs import AFFINE, EXAMPLES, build_plugin, floats, run_python, run_tool

pytestmark = pytest.mark.usefixtures("gpu")

# About a tenth of a second.
PAUSE_CYCLES = 200_000_000
TWO_KERNELS = """
@R.function
def main(x: R.Tensor(("n",), "float32")):
    return R.cumsum(x * x) + R.sum(x)
"""


def two_kernels(x):
    return (x * x).cumsum(0) + x.sum()


def behind_pending_work(torch, stream, function, x, value):
    """Calls while the work that fills `x` is still to come, and checks that the call did not wait for it."""
    with torch.cuda.stream(stream):
        torch.cuda._sleep(PAUSE_CYCLES)
        x.fill_(value)
        result = function(x) + 0
        assert not stream.query()
    return result


def warm_up(torch, stream, function, x):
    with torch.cuda.stream(stream):
        for _ in range(40):
            function(x.fill_(1)) + 0
        torch.cuda._sleep(1)
    torch.cuda.synchronize()


def test_a_call_is_ordered_on_the_current_stream_and_does_not_wait(torch):
    function = weft.compile(TWO_KERNELS)["main"]
    streams = [torch.cuda.Stream(), torch.cuda.default_stream(), torch.cuda.Stream()]
    for value, stream in enumerate(streams, 2):
        x = torch.zeros(1000, device="cuda")
        torch.cuda.synchronize()
        warm_up(torch, stream, function, x)
        result = behind_pending_work(torch, stream, function, x, value)
        stream.synchronize()
        assert_array_equal(result.cpu(), two_kernels(np.full(1000, value)))


def test_streams_that_take_turns_do_not_share_an_arena_at_once(torch):
    function = weft.compile(TWO_KERNELS)["main"]
    streams = [torch.cuda.Stream(), torch.cuda.Stream()]
    inputs = [torch.full((1 << 20,), float(i % 3), device="cuda") for i in range(30)]
    torch.cuda.synchronize()
    results = []
    for i, x in enumerate(inputs):
        with torch.cuda.stream(streams[i % 2]):
            results.append(function(x))
    torch.cuda.synchronize()
    assert all(torch.equal(result, two_kernels(x)) for result, x in zip(results, inputs, strict=True))


def test_a_cpu_plan_and_weights_wait_for_pending_work(torch):
    module = weft.compile(AFFINE, device="cpu")
    x, scale = torch.zeros(3, 2, device="cuda"), torch.zeros(2, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(PAUSE_CYCLES)
        module.bind({"scale": scale.fill_(2), "shift": np.float32(1)})
        torch.cuda._sleep(PAUSE_CYCLES)
        assert module["main"](x.fill_(3)).tolist() == [[7, 7]] * 3


def test_a_call_can_be_captured(torch):
    module = weft.compile(TWO_KERNELS, device="cuda")
    x = torch.zeros(1000, device="cuda")
    module["main"](x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = module["main"](x)
    module.trim()
    module["main"](torch.ones(5000, device="cuda"))
    x.fill_(3)
    graph.replay()
    assert torch.equal(result, two_kernels(x))


def test_a_kernels_error_comes_from_wait(torch):
    module = weft.compile(TWO_KERNELS.replace("float32", "int64").replace("R.sum(x)", "R.take(x, x)"), device="cuda")
    with pytest.raises(weft.Error, match="99"):
        module["main"](torch.tensor([0, 99], device="cuda"))
        module.wait()
    assert module["main"](torch.tensor([1, 0], device="cuda")).tolist() == [1, 2]


def test_a_hand_written_kernel_in_the_middle_costs_no_copy_and_no_wait(torch, tmp_path):
    if not shutil.which("nvcc"):
        pytest.skip("nvcc is not on the path")
    plugin, graph = build_plugin(tmp_path, "nvcc", "-Xcompiler", "-fPIC"), EXAMPLES / "plugin/graph.py"
    module = weft.compile(graph, plugins=[plugin])
    stream, x = torch.cuda.Stream(), torch.arange(1000.0, device="cuda")
    assert torch.equal(module["main"](x), (x * x).flip(0) + x)
    torch.cuda.synchronize()
    warm_up(torch, stream, module["main"], x)
    result = behind_pending_work(torch, stream, module["main"], x, 3)
    stream.synchronize()
    assert result.tolist() == [12] * 1000
    assert module.counters()["bytes_to_gpu"] == module.counters()["bytes_to_host"] == 0

    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        result = module["main"](x)
    x.fill_(4)
    captured.replay()
    assert result.tolist() == [20] * 1000
    np.save(tmp_path / "x.npy", floats(3))
    assert (
        "= [4.0, 2.0, 2.0]"
        in run_tool("vmrun", graph, tmp_path / "x.npy", "--plugin", plugin, "--device", "cuda").stdout
    )


def test_cupy_arrays_follow_cupys_stream(torch):
    cupy = pytest.importorskip("cupy")
    function = weft.compile(AFFINE)["main"]
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x = cupy.zeros((2, 3), "float32")
        scale = torch.tensor([2.0, -1], device="cuda")
        function(x.T, scale, 1)
        x.fill(1)
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
            torch.cuda._sleep(PAUSE_CYCLES)
        x.fill(3)
        result = function(x.T, scale, 1)
        assert isinstance(result, cupy.ndarray)
        assert result.tolist() == [[7, -2]] * 3


def test_it_shares_a_process_with_triton(torch):
    tl = pytest.importorskip("triton.language")
    triton = pytest.importorskip("triton")
    globals()["tl"] = tl

    @triton.jit
    def increment(pointer):
        places = pointer + tl.arange(0, 64)
        tl.store(places, tl.load(places) + 1)

    x = torch.zeros(64, device="cuda")
    increment[(1,)](x)
    result = weft.compile(TWO_KERNELS)["main"](x)
    increment[(1,)](result)
    assert torch.equal(result, two_kernels(x) + 1)


def test_a_child_forked_after_cuda_was_opened_reads_results_and_fails_clearly():
    code = """
import os, numpy as np, programs, weft
forced, auto = (weft.compile(programs.AFFINE, device=device)["main"] for device in ("cuda", "auto"))
x = np.ones((100_000, 2), np.float32)
result = forced(x, [2, 2], 1)
reader, writer = os.pipe()
if os.fork() == 0:
    os.read(reader, 1)
    print(result.mean(), auto(x, [3, 3], 1).mean())
    try:
        forced(x, [2, 2], 1)
    except weft.Error as error:
        print(error)
    sys.exit()
del result
for _ in range(4):
    forced(x, [5, 5], 5)
os.write(writer, b"x")
assert os.wait()[1] == 0
"""
    lines = run_python(code).splitlines()
    assert lines[0] == "3.0 4.0"
    assert "forked" in lines[1]


def test_a_tensor_that_needs_care_gets_it_in_any_position(torch):
    script = (
        '@R.function\ndef main(x: R.Tensor(("n",), "float32"), y: R.Tensor(("n",), "float32")):\n    return x - y\n'
    )
    function = weft.compile(script)["main"]
    x = torch.arange(8.0, device="cuda")
    strided, negated = torch.arange(16.0, device="cuda")[::2], torch._neg_view(x)
    for y in (x * 3, strided, negated, x.cpu() * 5, np.ones(8, np.float32)):
        expected = x.cpu() - torch.as_tensor(y).cpu()
        assert torch.equal(function(x, y).cpu(), expected)
        assert torch.equal(function(y, x).cpu(), -expected)
    with pytest.raises(weft.Error, match="input y: its gradient would be lost"):
        function(x, x.clone().requires_grad_())
    with pytest.raises(weft.Error, match="input y: expected a dense tensor"):
        function(x, x.to_sparse())
