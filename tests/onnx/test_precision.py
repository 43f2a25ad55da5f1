"""Mixed precision: products round their factors, and sums stay in float32."""

import ml_dtypes
import numpy as np
import pytest
from backend import DEVICE
from small_models import compiled, model, normal, peer_results, saved, tool

import weft

LAYERS = """g (float[n, 300] x) => (float[?, ?] y, float[?, ?] squares) {
    [first] h = MatMul(x, a)
    squares = ReduceSumSquare(h)
    r = Relu(h)
    [second] y = Gemm<transB = 1>(r, b)
}"""
# The second factors are small integers, so that the sums before a rounding are exact.
A, B = np.round(normal(300, 100) * 2), normal(40, 100)
X = np.round(normal(9, 300) * 4096) / 1024
HALVES = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16}


def product(left, right, half):
    return np.float32(np.float64(left.astype(half)) @ np.float64(right.astype(half)))


@pytest.mark.parametrize("precision", HALVES)
@pytest.mark.parametrize("kept", [[], ["first"], ["second"], ["first", "second"]])
def test_the_factors_of_nodes_that_are_not_kept_are_rounded(precision, kept):
    first, second = (np.float32 if name in kept else HALVES[precision] for name in ("first", "second"))
    y, squares = compiled(model(LAYERS, a=A, b=B), precision=precision, keep_float32=kept)(X)
    hidden = product(X, A, first)
    np.testing.assert_allclose(squares, np.square(hidden).sum(keepdims=True), rtol=1e-5, strict=True)
    expected = product(np.maximum(hidden, 0), B.T, second)
    np.testing.assert_allclose(y, expected, rtol=0, atol=1e-6 * np.ptp(expected), strict=True)


@pytest.mark.parametrize(
    ("other", "kept", "is_rounded"),
    [("Add(r, zeros)", [], True), ("Add(r, zeros)", ["other"], False), ("Transpose(r)", [], False)],
)
def test_a_factor_is_rounded_for_additions_too(other, kept, is_rounded):
    text = f"""g (float[1, 300] x, float[1, 300] zeros) => (float[?, ?] y, float[?, ?] z) {{
        r = Relu(x) y = MatMul(r, a) [other] z = {other}
    }}"""
    x = X[:1] / 3
    _, z = compiled(model(text, a=A), precision="float16", keep_float32=kept)(x, np.zeros_like(x))
    whole = np.maximum(x[0], 0)
    np.testing.assert_array_equal(z.ravel(), np.float32(np.float16(whole)) if is_rounded else whole)


def test_a_padded_convolution():
    text = "g (float[1, 5, 9, 9] x) => (float[?, ?, ?, ?] y) { c = Conv<pads = [1, 1, 1, 1]>(x, k) y = Relu(c) }"
    x, k = normal(1, 5, 9, 9), normal(20, 5, 3, 3)
    (expected,) = peer_results(model(text, k=np.float32(np.float16(k))), [np.float32(np.float16(x))])
    np.testing.assert_allclose(compiled(model(text, k=k), precision="float16")(x), expected, atol=1e-5)


def test_a_transposed_convolution():
    text = "g (float[1, 8, 5, 5] x) => (float[?, ?, ?, ?] y) { y = ConvTranspose<strides = [2, 2]>(x, k) }"
    x, k = normal(1, 8, 5, 5), normal(8, 8, 3, 3)
    (expected,) = peer_results(model(text, k=np.float32(np.float16(k))), [np.float32(np.float16(x))])
    np.testing.assert_allclose(compiled(model(text, k=k), precision="float16")(x), expected, atol=1e-5)


@pytest.mark.parametrize("name", ["a", "x"])
def test_naming_a_weight_or_an_input_keeps_its_readers(name):
    _, squares = compiled(model(LAYERS, a=A, b=B), precision="bfloat16", keep_float32=name)(X)
    np.testing.assert_allclose(squares, np.square(product(X, A, np.float32)).sum(keepdims=True), rtol=1e-5)


def test_a_tensor_that_a_rounded_value_chooses_stays_whole():
    text = "g (float[4] x) => (float[4] y) { h = Cast<to = 10>(x) c = IsNaN(h) y = Where(c, a, x) }"
    found = compiled(model(text, a=np.float32([0.1, 0.2, 0.3, 0.4])), precision="float16")(np.float32([1, np.nan] * 2))
    np.testing.assert_array_equal(found, np.float32([1, 0.2, 1, 0.4]))


def test_the_weights_are_stored_as_halves_and_the_check_allows_for_that(tmp_path):
    source = saved(model(LAYERS, a=A, b=B), tmp_path / "m.onnx")
    tool("vmcompile", source, "-o", tmp_path / "m.weft", "--target=cpu", "--precision=float16")
    assert "float16[" in tool("vmcompile", tmp_path / "m.weft", "--emit=bytecode").partition("constant0: ")[2][:8]
    assert "check passed" in tool("vmrun", source, "--random", "--check", "--precision=bfloat16")
    assert "compiled already" in tool("vmrun", tmp_path / "m.weft", "--random", "--precision=float16", status=2)


def test_the_cache_tells_precisions_apart(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("WEFT_CACHE_MB", "10")
    choices = [{}, {"precision": "float16"}, {"precision": "float16", "keep_float32": "first"}]
    assert len({compiled(model(LAYERS, a=A, b=B), cache=True, **each)(X)[0].tobytes() for each in choices}) == 3


def test_tf32_is_within_its_rounding_and_leaves_the_cpu_as_it_is(tmp_path):
    source, x = model(LAYERS, a=A, b=B), normal(40, 300)
    (exact, _), (found, _) = (compiled(source, precision=precision)(x) for precision in ("float32", "tf32"))
    assert np.array_equal(found, exact) == (DEVICE == "cpu")
    np.testing.assert_allclose(found, exact, rtol=0, atol=1e-3 * np.ptp(exact))
    path = saved(source, tmp_path / "m.onnx")
    assert "check passed" in tool(
        "vmrun", path, "--random", "--check", "--precision=tf32", "--define=n=40", f"--device={DEVICE}"
    )


def test_unknown_names_are_errors():
    with pytest.raises(weft.Error, match='tf32, float16 or bfloat16; found "fp16"'):
        compiled(model(LAYERS, a=A, b=B), precision="fp16")
    with pytest.raises(weft.Error, match='no node or value named "third"'):
        compiled(model(LAYERS, a=A, b=B), precision="float16", keep_float32="third")
