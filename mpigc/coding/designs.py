"""Finite planes: block designs in which any two points lie on exactly one line."""

import itertools
import math

import numpy as np

LARGEST_ORDER = 49


def is_plane_order(order: int) -> bool:
    """Planes are known for the powers of primes."""
    return (
        2 <= order <= LARGEST_ORDER
        and math.prod(_factors(order)[:1]) ** len(_factors(order)) == order
    )


def projective_plane(order: int) -> np.ndarray:
    """Return the q + 1 lines through each of the q² + q + 1 points, by Singer's construction.

    The exponents at which the trace from GF(q³) to GF(q) vanishes are a difference set.
    """
    size = order**2 + order + 1
    prime, *others = _factors(order)
    powers = _powers_of_generator(prime, 3 * (1 + len(others)))
    exponents = np.arange(size)
    traces = sum(powers[exponents * order**turn % len(powers)] for turn in range(3)) % prime
    return (exponents[:, None] + exponents[~np.any(traces, axis=1)]) % size


def affine_plane(order: int) -> np.ndarray:
    """Return the lines through each of q² points: a projective plane less one line's points."""
    lines = projective_plane(order)
    return lines[lines.all(axis=1)] - 1


def _factors(number: int) -> list[int]:
    if number == 1:
        return []
    smallest = next(factor for factor in range(2, number + 1) if number % factor == 0)
    return [smallest, *_factors(number // smallest)]


def _powers_of_generator(prime: int, degree: int) -> np.ndarray:
    """Return every non-zero element of GF(prime^degree) as a vector, in order of its logarithm."""
    count = prime**degree - 1
    for coefficients in itertools.product(range(prime), repeat=degree - 1):
        for constant in range(1, prime):
            step = np.eye(degree, k=1, dtype=np.int64)  # multiplies by x, modulo the polynomial
            step[-1] = constant, *coefficients
            powers = np.eye(1, degree, dtype=np.int64)
            while len(powers) < count and not (powers[1:] == powers[0]).all(axis=1).any():
                powers, step = np.vstack([powers, powers @ step % prime]), step @ step % prime
            if not (powers[1:count] == powers[0]).all(axis=1).any():
                return powers[:count]
    raise AssertionError("every finite field has a generator")
