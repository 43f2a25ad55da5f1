"""The sizes, inputs and NumPy references of the functions in programs/placement.py."""

from collections.abc import Callable
from dataclasses import dataclass
from math import isqrt

import numpy as np

from results import Sizes
from workload import Array

WINDOW = 16


@dataclass(frozen=True)
class Problem:
    function: str
    # The symbolic sizes at which the first input has so many elements, a power of four.
    sizes: Callable[[int], Sizes]
    inputs: Callable[[np.random.Generator, Sizes], list[Array]]
    reference: Callable[..., Array]
    # No price or rule was changed for it, so it shows how well the model carries over to other programs.
    held_out: bool = False


def uniform(rng: np.random.Generator, *shape: int, most: float = 1) -> Array:
    values = rng.random(shape, dtype=np.float32)
    values -= 0.5
    values *= 2 * most
    return values


def floats(*shapes: str) -> Callable[[np.random.Generator, Sizes], list[Array]]:
    """Each character of a shape is a digit or the name of a size."""
    return lambda rng, sizes: [uniform(rng, *(sizes.get(name) or int(name) for name in shape)) for shape in shapes]


def filled(elements: int, rest: str, **most: int) -> Sizes:
    """Each size takes what it may, in order, and `rest` takes what is left."""
    sizes = {}
    for name, limit in most.items():
        sizes[name] = min(elements, limit)
        elements //= sizes[name]
    return sizes | {rest: elements}


def square(elements: int) -> Sizes:
    return dict.fromkeys("nm", isqrt(elements))


def mlp_sizes(elements: int) -> Sizes:
    width = min(isqrt(elements), 256)
    return {"n": elements // width, "d": width, "h": 4 * width}


def windowed(src: Array, other: Array) -> Array:
    length = src.shape[1]
    padded = np.pad(other.transpose(0, 2, 1), ((0, 0), (WINDOW, WINDOW), (0, 0)))
    padded = np.ascontiguousarray(padded)
    return np.stack([np.einsum("bnd,bnd->bn", src, padded[:, w : w + length]) for w in range(2 * WINDOW + 1)], axis=2)


def jacobi(f: Array) -> Array:
    u = f
    while True:
        better = f.copy()
        better[1:] += u[:-1]
        better[:-1] += u[1:]
        better[:, 1:] += u[:, :-1]
        better[:, :-1] += u[:, 1:]
        better *= 0.125
        if np.abs(better - u).max() < 1e-4:
            return better
        u = better


def newton(mean: Array) -> Array:
    x = mean
    for _ in range(8):
        x = x - (x - 0.5 * np.sin(x) - mean) / (1 - 0.5 * np.cos(x))
    return x


def attention(q: Array, k: Array, v: Array) -> Array:
    weights = np.exp(q @ k.transpose(0, 2, 1))
    return np.asarray(weights @ v / weights.sum(axis=2, keepdims=True))


def feature_sizes(elements: int) -> Sizes:
    return {**filled(elements, "n", d=32), "h": min(elements, 64)}


def fourier_features(x: Array, waves: Array) -> Array:
    return np.asarray(np.cos(x @ waves).mean(axis=1))


def centre_sizes(elements: int) -> Sizes:
    return {**filled(elements, "n", d=64), "h": min(elements, 16)}


def nearest_centres(x: Array, centres: Array) -> Array:
    offsets = (x - centre for centre in centres)
    return np.asarray(np.sqrt(np.min([np.einsum("nd,nd->n", each, each) for each in offsets], axis=0)))


def convolution(x: Array, weights: Array) -> Array:
    batch, channels, rows, columns = x.shape
    padded = np.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1)))
    total = np.zeros((batch, channels, rows * columns), np.float32)
    for i, j in np.ndindex(3, 3):
        total += weights[:, :, i, j].copy() @ padded[:, :, i : i + rows, j : j + columns].reshape(total.shape)
    return np.maximum(total, 0).reshape(x.shape)


def mixed_devices(signal: Array) -> Array:
    gain = np.abs(signal).mean(axis=1, dtype=np.float64)
    for t in range(1, len(gain)):
        gain[t] = min(0.5 * gain[t - 1] + 0.5 * gain[t], 0.8)
    return np.asarray(signal / gain.astype(np.float32)[:, None])


def gather_inputs(rng: np.random.Generator, _: Sizes) -> list[Array]:
    return [uniform(rng, 262144, 1024), rng.integers(0, 262144, 4096), uniform(rng, 1024, 1024, most=1 / 16)]


def gather_then_multiply(table: Array, rows: Array, weights: Array) -> Array:
    x = table[rows]
    for _ in range(3):
        x = np.tanh(x @ weights)
    return np.asarray(x @ weights)


SWEPT = [
    Problem("gated_unit", lambda n: {"n": n}, floats("n", "n"), lambda a, b: np.tanh(a) / (1 + np.exp(-b))),
    Problem("row_norms", square, floats("nm"), lambda x: np.sqrt((x * x).sum(axis=1))),
    Problem("matmul", lambda n: dict.fromkeys("nkm", isqrt(n)), floats("nk", "km"), np.matmul),
    Problem("mlp", mlp_sizes, floats("nd", "dh", "hd"), lambda x, up, down: x + np.maximum(x @ up, 0) @ down),
    Problem("windowed", lambda n: filled(n, "b", d=64, n=512), floats("bnd", "bdn"), windowed),
    Problem("jacobi", square, floats("nm"), jacobi),
    Problem("newton", lambda n: {"n": n}, floats("n"), newton),
    Problem("convolution", lambda n: filled(n, "b", c=16, m=64, n=64), floats("bcnm", "cc33"), convolution),
    Problem("fourier_features", feature_sizes, floats("nd", "dh"), fourier_features),
    Problem("attention", lambda n: filled(n, "b", d=64, n=128), floats("bnd", "bnd", "bnd"), attention, held_out=True),
    Problem("nearest_centres", centre_sizes, floats("nd", "hd"), nearest_centres, held_out=True),
]

MIXED_DEVICES = Problem(
    "mixed_devices", lambda _: {}, lambda rng, _: [uniform(rng, 16384, 8192, most=1.6)], mixed_devices
)
GATHER = Problem("gather_then_multiply", lambda _: {}, gather_inputs, gather_then_multiply)
