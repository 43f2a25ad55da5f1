"""What a product's only reader does to its result is done in the product's own kernel."""

import numpy as np
import pytest
from small_models import assert_agrees, compiled, model, normal, peer_results, saved, tool

ATTENTION = """g (float[b, n, 32] x) => (float[?, ?, ?] y) {
    q0 = MatMul(x, wq) q1 = Add(q0, bq) q2 = Reshape(q1, heads) q3 = Transpose<perm = [0, 2, 1, 3]>(q2)
    q = Mul(q3, scale)
    k0 = MatMul(x, wk) k1 = Add(k0, bk) k2 = Reshape(k1, heads) k = Transpose<perm = [0, 2, 3, 1]>(k2)
    v0 = MatMul(x, wv) v1 = Add(v0, bv) v2 = Reshape(v1, heads) v = Transpose<perm = [0, 2, 1, 3]>(v2)
    scores = MatMul(q, k) shares = Softmax(scores) mixed = MatMul(shares, v)
    turned = Transpose<perm = [0, 2, 1, 3]>(mixed) joined = Reshape(turned, whole) y = MatMul(joined, wo)
}"""


def attention():
    matrices, biases = normal(4, 32, 32) / 6, normal(3, 32)
    weights = dict(zip(("wq", "wk", "wv", "wo", "bq", "bk", "bv"), (*matrices, *biases), strict=True))
    shapes = {"heads": np.int64([0, 0, 2, 16]), "whole": np.int64([0, 0, 32])}
    return model(ATTENTION, scale=np.float32([0.25]), **shapes, **weights)


def count_kernels(source, tmp_path, *options):
    return tool("vmcompile", saved(source, tmp_path / "m.onnx"), "--emit=ir", *options).count("R.call_tir(")


def test_heads_are_split_and_joined_without_kernels_of_their_own(tmp_path):
    assert_agrees(attention(), [normal(2, 19, 32)], [normal(1, 1, 32)])
    # Six products and the softmax.
    assert count_kernels(attention(), tmp_path) == 7
    assert count_kernels(attention(), tmp_path, "--disable-pass=absorb") > 7


def test_attention_in_mixed_precision_shares_launches_on_a_gpu(tmp_path):
    x = normal(2, 40, 32)
    (expected,) = peer_results(attention(), [x])
    found = compiled(attention(), precision="float16", define={"b": 2, "n": 40})(x)
    np.testing.assert_allclose(found, expected, rtol=0, atol=2e-3 * np.ptp(expected))
    options = "--precision=float16", "--define=b=2", "--define=n=40", "--emit=cuda:kernels"
    # The rounding of x, the three projections, the attention, and the last product.
    assert tool("vmcompile", saved(attention(), tmp_path / "m.onnx"), *options).count("__global__") == 4


@pytest.mark.parametrize(
    "reading",
    [
        # Only a part of the result, with a bias that is no longer than that part.
        "s = Slice(p, one, four, one) t = Add(s, short) u = Transpose(t) y = MatMul(t, u)",
        "s = Slice(p, one, four, one) t = Add(s, short) u = Transpose(t) y = MatMul(u, x)",
        # What is added depends on the place after the move, or on the reader's own axis.
        "t = Transpose(p) u = Add(t, wide) y = MatMul(u, x)",
        "t = Reshape(p, folded) u = Mul(t, short) v = Transpose(u) y = MatMul(v, t)",
        # Padding must stay 0, and not become the bias.
        "t = Add(p, wide) u = Pad(t, pads) v = Transpose(u) y = MatMul(v, u)",
    ],
)
def test_work_that_needs_more_than_an_elements_place_stays_right(reading):
    numbers = {"one": [1], "four": [4], "folded": [-1, 3], "pads": [0, 1, 0, 2]}
    weights = {name: np.int64(values) for name, values in numbers.items()} | {"short": normal(3), "wide": normal(6)}
    weights = {name: value for name, value in weights.items() if name in reading}
    text = f"g (float[6, 5] x, float[5, 6] w) => (float[?, ?] y) {{ p = MatMul(x, w) {reading} }}"
    assert_agrees(model(text, **weights), [normal(6, 5), normal(5, 6)])
