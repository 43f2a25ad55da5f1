"""Packed weights and channels-last tensors, on each width of vector, against ONNX Runtime."""

import re
from pathlib import Path

import numpy as np
import pytest
from small_models import as_list, compiled, model, normal, peer_results, saved, tool

import weft

FLAGS = Path("/proc/cpuinfo").read_text().split()
LEVELS = {"cpu:x86-64-v2": "sse4_2", "cpu:x86-64-v3": "avx2", "cpu:x86-64-v4": "avx512vl"}
IMAGES = [(1, 9, 9), (2, 5, 13), (3, 3, 4), (0, 6, 6)]
pytestmark = pytest.mark.parametrize("target", [name for name, flag in LEVELS.items() if flag in FLAGS])


def check(source, target, calls, packed=1, tolerance=1e-5, **options):
    function = compiled(source, target=target, device="cpu", **options)
    for inputs in calls:
        for found, expected in zip(as_list(function(*inputs)), peer_results(source, inputs), strict=True):
            scale = np.abs(expected).max(initial=0)
            np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * scale, strict=True)
    assert str(function.explain(*calls[0])).count("a packed product") == packed


def images(channels):
    return [[normal(batch, channels, height, width)] for batch, height, width in IMAGES]


@pytest.mark.parametrize(("depth", "columns"), [(4, 8), (7, 24), (33, 100), (16, 1100), (2500, 70), (9000, 16)])
def test_every_number_of_rows(target, depth, columns):
    text = f"g (float[n, {depth}] x) => (float[?, ?] y) {{ p = Gemm<transB = 1>(x, w, b) y = Relu(p) }}"
    source = model(text, w=normal(columns, depth), b=normal(columns))
    check(source, target, [[normal(n, depth)] for n in [*range(1, 26), 0, 264, 265, 700]])


@pytest.mark.parametrize("rows", [1, 5, 49])
def test_a_fixed_number_of_rows(target, rows):
    source = model("g (float[n, 40] x) => (float[?, ?] y) { y = MatMul(x, w) }", w=normal(40, 72))
    check(source, target, [[normal(rows, 40)]], define={"n": rows})


@pytest.mark.parametrize("rows", [16, 128])
def test_sums_stay_in_registers_beside_a_long_epilogue(target, rows, tmp_path):
    text = f"g (float[{rows}, 384] x) => (float[?, ?] y) {{ p = Gemm(x, w, b) y = Gelu(p) }}"
    source = saved(model(text, w=normal(384, 1536), b=normal(1536)), tmp_path / "model.onnx")
    assembly = tool("vmcompile", source, "--target", target, "--emit", "asm")
    loops = [body for _, body in re.findall(r"(\.LBB\w+):((?:\n\t.*)+?)\n\tj\w+\t\1\n", assembly)]
    sums = [body for body in loops if "prefetch" in body]
    assert sums
    assert not [line for body in sums for line in re.findall(r"mm\d+, -?\d*\(%r[sb]p\)", body)]


def test_weights_for_each_item_of_a_batch(target):
    source = model("g (float[3, n, 20] x) => (float[?, ?, ?] y) { y = MatMul(x, w) }", w=normal(3, 20, 40))
    check(source, target, [[normal(3, n, 20)] for n in (7, 1)])


def test_halves_and_integers(target):
    halves = model("g (float16[n, 30] x) => (float16[?, ?] y) { y = MatMul(x, w) }", w=np.float16(normal(30, 50)))
    check(halves, target, [[np.float16(normal(9, 30))]], tolerance=2e-3)
    weights = np.int8(normal(30, 50) * 20)
    integers = model("g (uint8[n, 30] x) => (int32[?, ?] y) { y = MatMulInteger(x, w) }", w=weights)
    check(integers, target, [[np.uint8(abs(normal(n, 30)) * 20)] for n in (9, 50)], tolerance=0)


@pytest.mark.parametrize(("depth", "columns"), [(30, 50), (16, 1100), (2501, 70)])
def test_halves_are_widened_once_for_many_rows(target, depth, columns):
    x, w = (np.float16(np.rint(normal(*shape))) for shape in [(270, depth), (depth, columns)])
    source = model(f"g (float16[n, {depth}] x) => (float16[?, ?] y) {{ y = MatMul(x, w) }}", w=w)
    function = compiled(source, target=target, device="cpu")
    for rows in (15, 33, 270):
        widens = rows > 15 and target != "cpu:x86-64-v3"
        np.testing.assert_array_equal(function(x[:rows]), np.float32(x[:rows]) @ np.float32(w))
        assert ("widening its weights once" in str(function.explain(x[:rows]))) == widens


@pytest.mark.parametrize(("precision", "tolerance"), [("float16", 2e-3), ("bfloat16", 2e-2)])
@pytest.mark.parametrize("channels", [40, 150])
def test_a_convolution_of_halves(target, precision, tolerance, channels):
    text = "g (float[n, 300, h, w] x) => (float[?, ?, ?, ?] y) { c = Conv<pads = [1, 1, 1, 1]>(x, k) y = Relu(c) }"
    check(model(text, k=normal(channels, 300, 3, 3)), target, images(300), tolerance=tolerance, precision=precision)


def test_a_table_that_is_also_gathered_from_is_stored_once(target, tmp_path):
    text = "g (int64[n] i) => (float[?, ?] y) { x = Gather(w, i) t = Transpose(w) y = MatMul(x, t) }"
    source = model(text, w=normal(20000, 64))
    check(source, target, [[np.int64([0, 19999, -1, 77])]])
    tool("vmcompile", saved(source, tmp_path / "m.onnx"), "-o", tmp_path / "m.weft", "--target", target)
    assert (tmp_path / "m.weft").stat().st_size < 1.1 * 20000 * 64 * 4


def test_a_table_that_a_loop_multiplies_by_is_stored_once(target, tmp_path):
    text = """g (int64[n] i, int64 turns) => (float[n, 64] y) {
        x = Gather(w, i)
        y = Loop(turns, "", x) <body = b (int64 t, bool c, float[n, 64] s) => (bool d, float[n, 64] o) {
            d = Identity(c)
            scores = Gemm<transB = 1>(s, w)
            best = ArgMin<axis = 1, keepdims = 0>(scores)
            o = Gather(w, best)
        }>
    }"""
    source = model(text, w=normal(8192, 64))
    check(source, target, [[np.int64([0, 8191, 77]), np.array(3)]])
    tool("vmcompile", saved(source, tmp_path / "m.onnx"), "-o", tmp_path / "m.weft", "--target", target)
    assert (tmp_path / "m.weft").stat().st_size < 1.1 * 8192 * 64 * 4


@pytest.mark.parametrize(
    "layer",
    [
        'p = Pad<mode = "reflect">(x, pads) c = Conv(p, k)',
        "c = Conv<dilations = [90, 90], pads = [90, 90, 90, 90]>(x, k)",
    ],
)
def test_an_input_is_not_copied_at_many_times_its_size(target, layer):
    text = f"g (float[1, 16, 60, 60] x) => (float[?, ?, ?, ?] y) {{ {layer} y = Relu(c) }}"
    check(model(text, k=normal(16, 16, 3, 3), pads=np.int64([0, 0, 1, 1] * 2)), target, [[normal(1, 16, 60, 60)]], 0)


def test_a_file_for_a_mixed_fleet_holds_packed_weights_once(target, tmp_path):
    weights = normal(2500, 1100)
    source = model("g (float[n, 2500] x) => (float[?, ?] y) { y = MatMul(x, w) }", w=weights)
    file = tmp_path / "m.weft"
    tool("vmcompile", saved(source, tmp_path / "m.onnx"), "-o", file, "--target", f"cpu:x86-64,{target}")
    assert file.stat().st_size < 1.1 * weights.nbytes
    function, x = weft.load(file, device="cpu")["main"], normal(9, 2500)
    np.testing.assert_allclose(function(x), x @ weights, rtol=0, atol=1e-3)
    assert "a packed product" in str(function.explain(x))


def test_weights_that_are_used_both_ways_or_returned_stay_as_they_are(target):
    text = "g (float[n, 1000] x) => (float[?, ?] y) { h = MatMul(x, w) y = Gemm<transB = 1>(h, w) }"
    check(model(text, w=normal(1000, 1100)), target, [[normal(15, 1000)]], packed=0)
    text = "g (float[n, 24] x) => (float[?, ?] y, float[24, 40] v) { y = MatMul(x, w) v = Identity(w) }"
    check(model(text, w=normal(24, 40)), target, [[normal(15, 24)]], packed=0)


@pytest.mark.parametrize(
    ("attributes", "packed"),
    [
        ("pads = [1, 1, 1, 1]", 1),
        ("pads = [0, 0, 0, 0]", 1),
        ("pads = [2, 0, 1, 3], strides = [2, 3]", 1),
        ("pads = [2, 2, 2, 2], dilations = [2, 2]", 1),
        ('auto_pad = "SAME_UPPER", strides = [2, 2]', 1),
        ("pads = [2, 2, 2, 2], dilations = [2, 2], strides = [2, 2]", 0),
    ],
)
def test_convolutions_of_any_image(target, attributes, packed):
    text = f"g (float[n, 5, h, w] x) => (float[?, ?, ?, ?] y) {{ c = Conv<{attributes}>(x, k, b) y = Relu(c) }}"
    check(model(text, k=normal(20, 5, 3, 3), b=normal(20)), target, images(5), packed)


@pytest.mark.parametrize(
    "reader",
    [
        "MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], strides = [2, 2]>(c)",
        "GlobalAveragePool(c)",
        "Conv<group = 16, pads = [1, 1, 1, 1]>(c, depthwise)",
        "Conv<group = 4, pads = [1, 1, 1, 1]>(c, grouped)",
        "ConvTranspose<strides = [2, 2]>(c, square)",
        "Concat<axis = 1>(c, x, c)",
        "Softmax<axis = 1>(c)",
        "Softmax<axis = 3>(c)",
        "InstanceNormalization(c, b, b)",
        "Transpose<perm = [0, 2, 3, 1]>(c)",
        "CumSum(c, one)",
        "If(any) <then_branch = a () => (p) { p = Add(c, c) }, else_branch = e () => (q) { q = Identity(c) }>",
    ],
)
def test_readers_of_a_tensor_whose_channels_moved(target, reader):
    text = f"""g (float[n, 6, h, w] x, bool any) => (float[?, ?, ?, ?] y) {{
        c = Conv<pads = [1, 1, 1, 1]>(x, k, b)
        r = {reader}
        y = Mul(r, r)
    }}"""
    weights = {"depthwise": normal(16, 1, 3, 3), "grouped": normal(32, 4, 3, 3), "square": normal(16, 16, 3, 3)}
    source = model(text, k=normal(16, 6, 3, 3), b=normal(16), one=np.array(1), **weights)
    check(source, target, [[*x, np.array(i % 2 == 0)] for i, x in enumerate(images(6)[:3])], tolerance=1e-4)
