"""Fits the polynomials of kernels/llvm/vector_math.cpp, and prints their coefficients from the lowest power up."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Function = Callable[[Array], Array]

POINTS = 4000
ITERATIONS = 300
# Reduction in float32 leaves an argument a little outside its ideal range.
SLACK = 1.002

erf = np.vectorize(math.erf)
erfc = np.vectorize(math.erfc)


def minimax(basis: Array, wanted: Array) -> Array:
    """Lawson's iteration: least squares, with ever more weight where the error is largest."""
    weights = np.ones(len(wanted))
    scales = np.abs(basis).max(axis=0)
    for _ in range(ITERATIONS):
        root = np.sqrt(weights)
        solution = np.linalg.lstsq(basis / scales * root[:, None], wanted * root)[0] / scales
        weights *= np.abs(basis @ solution - wanted)
        weights = weights / weights.sum() + 1e-30
    return solution


def fit(name: str, terms: int, limits: tuple[float, float], target: Function, gain: Function) -> None:
    """`gain` is the relative error of the final result for an error of 1 in the polynomial."""
    x = limits[0] + (limits[1] - limits[0]) * (np.arange(POINTS) + 0.5) / POINTS
    basis = np.vander(x, terms, increasing=True) * gain(x)[:, None]
    rest = target(x) * gain(x)
    coefficients = []
    # Each is rounded to float32 in turn, and the later ones make up for it.
    for power in range(terms):
        coefficients.append(np.float32(minimax(basis[:, power:], rest)[0]))
        rest -= basis[:, power] * float(coefficients[-1])
    print(f"{name}: {{{', '.join(f'{value!s}F' for value in coefficients)}}}, relative error {np.abs(rest).max():.1e}")


def erf_target(x: Array) -> Array:
    """P in erf(x) = 1 - (1 - (x + x P) / 8)^8."""
    return -8 * np.expm1(np.log(erfc(x)) / 8) / x - 1


def main() -> None:
    half_ln2 = SLACK * math.log(2) / 2
    fit("kExp", 5, (-half_ln2, half_ln2), lambda r: (np.expm1(r) - r) / r**2, lambda r: r**2 / np.abs(np.expm1(r)))
    fit("kExp2", 6, (-0.5, 0.5), lambda r: (2**r - 1) / r, lambda r: np.abs(r) / 2**r)
    mantissas = (math.sqrt(0.5) - 1, math.sqrt(2) - 1)
    fit("kLog", 8, mantissas, lambda f: (np.log1p(f) - f) / f**2, lambda f: f**2 / np.abs(np.log1p(f)))
    squares = (0, (SLACK * math.pi / 4) ** 2)
    fit("kSin", 3, squares, lambda s: (np.sin(s**0.5) / s**0.5 - 1) / s, lambda s: s**1.5 / np.sin(s**0.5))
    fit("kCos", 4, squares, lambda s: (np.cos(s**0.5) - 1) / s, lambda s: s / np.cos(s**0.5))
    fit("kErf", 8, (0, 4), erf_target, lambda x: x * erfc(x) ** (7 / 8) / erf(x))


if __name__ == "__main__":
    main()
