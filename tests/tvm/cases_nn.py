"""Cases for activations, normalisation, attention and losses."""

from functools import partial

import numpy as np
from case import Case, f16, f32, f64, i8, i32, i64

WRITTEN = ("written",)
SPECIAL = f32(values=[np.nan, np.inf, -np.inf, 0.0, -1.5, 7.0])


def softmax(x, axis=-1):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def in_float64(function):
    """Runs a reference at full precision, and gives its result the first input's dtype."""
    return lambda *arrays: function(*(array.astype(np.float64) for array in arrays)).astype(arrays[0].dtype)


def standardize(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def train_batch_norm(x, gamma, beta, mean, variance, momentum=0.1):
    others = tuple(range(x.ndim - 1))
    moving = [(mean, x.mean(others)), (variance, x.var(others))]
    return [standardize(x, others) * gamma + beta, *(old + momentum * (new - old) for old, new in moving)]


def attend(query, key, value, offset=None, window=None):
    key, value = (np.repeat(shared, query.shape[2] // key.shape[2], axis=2) for shared in (key, value))
    scores = np.einsum("bshd,bthd->bhst", query, key) / query.shape[3] ** 0.5
    if offset is not None:
        age = np.arange(query.shape[1])[:, None] + offset - np.arange(key.shape[1])
        scores = np.where((age >= 0) & (age < (window or np.inf)), scores, -np.inf)
    return np.einsum("bhst,bthd->bshd", softmax(scores), value)


def attend_each(query, key, value, query_starts, _longest, key_starts=None, _longest_key=None, causal=False):
    key_starts = query_starts if key_starts is None else key_starts
    queries = np.split(query, query_starts[1:-1], axis=1)
    keys, values = (np.split(packed, key_starts[1:-1], axis=1) for packed in (key, value))
    sequences = zip(queries, keys, values, strict=True)
    return np.concatenate([attend(q, k, v, k.shape[1] - q.shape[1] if causal else None) for q, k, v in sequences], 1)


def per_channel(tensor, channels):
    """Gamma, beta, moving mean and moving variance."""
    return [tensor(channels), tensor(channels), tensor(channels), tensor(channels, low=0.2)]


ACTIVATIONS = [
    *(
        Case(f"R.nn.{name}(a)", tensor, tolerance=tolerance)
        for name in ["relu", "relu6", "leakyrelu", "gelu", "gelu_tanh", "selu", "silu", "softplus"]
        for tensor, tolerance in [(f32(3, 7, low=-8, high=8), None), (f64("n=5"), 1e-7), (f16(2, 1, 9), None)]
    ),
    Case("R.nn.relu(a)", i8(19)),
    Case("R.nn.relu(a)", SPECIAL, reference=lambda a: np.maximum(a, 0)),
    Case("R.nn.relu6(a)", i32(19)),
    Case("R.nn.leakyrelu(a, 0.3)", SPECIAL),
    Case("R.nn.softplus(a, 2.0, 3.0)", f32(19, low=-4, high=4)),
    Case("R.nn.softplus(a)", f32(values=[-200, 200])),
    Case("R.nn.prelu(a, b)", f32("n=2", 3, 5), f32(3)),
    Case("R.nn.prelu(a, b, axis=2)", f16(2, 3, 5), f16(5)),
    Case("R.nn.prelu(a, b)", f32(2, 3), f32(1)),
    *(
        Case(f"R.nn.{name}(a, {axis})", tensor)
        for name in ["softmax", "log_softmax"]
        for tensor, axis in [
            (f32(3, 37), -1),
            (f32(2, 5, 3, low=900, high=904), 1),
            (f64("n=4", "m=3"), 0),
            (f16(2, 9), -1),
            (f32(0, 3), 1),
        ]
    ),
    Case("R.nn.softmax(a)", f32(values=[[0, -np.inf], [-np.inf, -np.inf], [np.nan, 1]]), reference=softmax),
    Case("R.nn.softmax(a)", f16(2, 5000), reference=in_float64(softmax), tolerance=1e-6),
]

NORMALIZATION = [
    Case("R.nn.batch_norm(a, b, c, d, e, 1, training=False)", f32("n=2", 3, 4, 5), *per_channel(f32, 3)),
    Case("R.nn.batch_norm(a, b, c, d, e, -1, 0.1, False, False, training=False)", f16(4, 3), *per_channel(f16, 3)),
    # TVM's pass for inference rewrites these two, so only the written form trains.
    Case(
        "R.nn.batch_norm(a, b, c, d, e, 2)",
        f32("n=2", 4, 3),
        *per_channel(f32, 3),
        reference=train_batch_norm,
        forms=WRITTEN,
    ),
    Case(
        "R.nn.batch_norm(a, b, c, d, e, -1, momentum=0.4)",
        f64(7, 3),
        *per_channel(f64, 3),
        reference=partial(train_batch_norm, momentum=0.4),
        forms=WRITTEN,
    ),
    Case("R.nn.layer_norm(a, b, c, -1)", f32(2, 3, 19), f32(19), f32(19)),
    Case("R.nn.layer_norm(a, b, c, [1, 2], 0.5)", f32("n=2", "m=3", 5), f32("m=3", 5), f32("m=3", 5)),
    Case("R.nn.layer_norm(a, b, c, [2, 0], center=False, scale=False)", f32(3, 2, 3), f32(3, 3), f32(3, 3)),
    Case("R.nn.layer_norm(a, b, c, -1)", f16(3, 40), f16(40), f16(40)),
    Case("R.nn.group_norm(a, b, c, 2, 1, [2, 3])", f32("n=2", 6, "h=3", 4), f32(6), f32(6)),
    Case("R.nn.group_norm(a, b, c, 3, -1, [1], 0.1)", f16(2, 5, 6), f16(6), f16(6)),
    Case("R.nn.group_norm(a, b, c, 1, 1, [2])", f32(2, 4, 5, 3), f32(4), f32(4)),
    Case("R.nn.instance_norm(a, b, c, 1, [2, 3])", f32("n=2", 3, 4, 5), f32(3), f32(3)),
    Case("R.nn.instance_norm(a, b, c, 2, [0, 1], 0.1)", f16(2, 5, 3), f16(3), f16(3)),
    Case(
        "R.nn.instance_norm(a, b, c, 1, [2])",
        f32(2, 1, 64, low=1000, high=1001),
        f32(1),
        f32(1),
        reference=in_float64(lambda x, gamma, beta: standardize(x, 2) * gamma + beta),
        tolerance=5e-3,
        forms=WRITTEN,
    ),
    Case("R.nn.rms_norm(a, b)", f32(2, "n=3", 19), f32(19)),
    Case("R.nn.rms_norm(a, b, [-2, -1], 0.1)", f16(2, 3, 5), f16(3, 5)),
    Case("R.nn.dropout(a)", f32(2, "n=3")),
    Case("R.nn.dropout(a, 0.1)", f16(5)),
]

QKV = [f32(2, 4, 3, 8), f32(2, 6, 3, 8), f32(2, 6, 3, 5)]
PACKED = [f32(1, 9, 2, 4), f32(1, 9, 2, 4), f32(1, 9, 2, 3), i32(values=[0, 2, 7, 9]), i32(values=[5])]

ATTENTION = [
    Case("R.nn.attention(a, b, c)", *QKV),
    Case("R.nn.attention(a, b, c, scale=T.float32(0.3), causal_mask='TopLeft')", *QKV),
    Case("R.nn.attention(a, b, c, causal_mask='BottomRight')", *QKV),
    Case("R.nn.attention(a, b, b, causal_mask='BottomRight')", f32(1, 5, 2, 4), f32(1, 3, 2, 4)),
    Case("R.nn.attention(a, b, b, causal_mask='TopLeft')", f16("n=2", "s=3", 2, 8), f16("n=2", "t=5", 2, 8)),
    Case(
        "R.nn.attention(a, b, b)",
        f32(2, 3, 6, 4),
        f32(2, 5, 2, 4),
        reference=lambda q, k: attend(q, k, k),
        forms=WRITTEN,
    ),
    Case(
        "R.nn.attention(a, b, c, causal_mask='BottomRight', window_size=T.int32(2))",
        *QKV,
        reference=partial(attend, offset=2, window=2),
        forms=WRITTEN,
    ),
    Case("R.nn.attention_bias(a, b, c, d)", *QKV, f32(2, 3, 4, 6)),
    Case("R.nn.attention_bias(a, b, c, d, T.float32(0.5), 'TopLeft')", *QKV, f32(2, 1, 1, 6)),
    Case("R.nn.attention_var_len(a, b, c, d, e)", *PACKED, reference=attend_each, forms=WRITTEN),
    Case(
        "R.nn.attention_var_len(a, b, c, d, e, f, g, causal_mask='BottomRight')",
        f32(1, 5, 2, 4),
        *PACKED[1:3],
        i32(values=[0, 2, 4, 5]),
        i32(values=[2]),
        *PACKED[3:],
        reference=partial(attend_each, causal=True),
        forms=WRITTEN,
    ),
]

LOSSES = [
    *(Case("R.nn.cross_entropy_with_logits(a, b)", tensor, tensor) for tensor in [f32("n=3", 5), f64(7), f16(2, 3)]),
    *(
        Case(f"R.nn.nll_loss(a, b, c, '{reduction}', 1)", f32("n=3", 4, 5), i64("n=3", 5, low=0, high=4), f32(4, low=0))
        for reduction in ["mean", "sum", "none"]
    ),
    Case("R.nn.nll_loss(a, b)", f16(6, 4), i32(6, low=0, high=4)),
    Case("R.nn.nll_loss(a, b)", f64(4), i64(values=2)),
    # TVM's loops read at an ignored target's index, though it is out of range.
    Case("R.nn.nll_loss(a, b)", f32(2, 4), i64(values=[-100, 3]), reference=lambda a, _: -a[1, 3], forms=WRITTEN),
]

CASES = ACTIVATIONS + NORMALIZATION + ATTENTION + LOSSES
