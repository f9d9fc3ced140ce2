"""Optimal decoding: the w that minimises ‖Aw − 1‖ using only the workers that replied."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, issparse

from mpigc.coding.general_decoder import GeneralDecoder
from mpigc.coding.graph_decoder import GraphDecoder
from mpigc.coding.group_decoder import GroupDecoder
from mpigc.coding.protocol import EXACT
from mpigc.errors import InputError
from mpigc.jit import kernel

OptimalDecoder = GraphDecoder | GroupDecoder | GeneralDecoder


def optimal_decoder(assignment: Any, *, least_norm: bool = False) -> OptimalDecoder:
    """Return the fastest optimal decoder for the structure of a blocks × workers matrix."""
    assignment = as_assignment(assignment)
    return (
        GraphDecoder.recognize(assignment, least_norm)
        or GroupDecoder.recognize(assignment)
        or GeneralDecoder(assignment)
    )


def optimal_weights(assignment: Any, alive: ArrayLike, *, least_norm: bool = False) -> np.ndarray:
    """Return a w that minimises ‖Aw − 1‖₂ and is zero for stragglers.

    `assignment` is any dense or sparse blocks × workers matrix. `alive` is a boolean mask or the
    distinct indices of the workers that replied. A graph code's weights can be large, unless
    `least_norm` is set; those of other matrices are always kept small.
    """
    return optimal_decoder(assignment, least_norm=least_norm).weights(alive)


def optimal_alpha(assignment: Any, alive: ArrayLike) -> np.ndarray:
    """Return α* = Aw*, the factor with which each block's gradient enters the update."""
    assignment = as_assignment(assignment)
    return assignment @ optimal_weights(assignment, alive)


def decoding_error(assignment: csr_array, weights: np.ndarray) -> float:
    """Return ‖Aw − 1‖² per block."""
    if not isinstance(assignment, csr_array):
        assignment = as_assignment(assignment)
    if len(weights) != assignment.shape[1]:
        raise InputError(f"Give {assignment.shape[1]} weights, one per worker, not {len(weights)}.")
    return _mean_squared_miss(assignment.indptr, assignment.indices, assignment.data, weights)


def as_assignment(matrix: Any, name: str = "The assignment matrix") -> csr_array:
    """Return `matrix` in CSR form: float64, sorted, without repeats or stored zeros."""
    if not issparse(matrix):
        matrix = np.asarray(matrix)
    if matrix.ndim != 2 or 0 in matrix.shape or matrix.dtype.kind not in "biuf":
        raise InputError(
            f"{name} must be real numbers, blocks × workers, "
            f"but has shape {matrix.shape} and type {matrix.dtype}."
        )
    if not isinstance(matrix, csr_array) or matrix.dtype != np.float64:
        matrix = csr_array(matrix.astype(np.float64, copy=False))
    if not matrix.has_canonical_format or not matrix.data.all():
        matrix = matrix.copy()
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
    if not np.isfinite(matrix.data).all():
        raise InputError(f"{name} has missing or infinite entries. Write 0 for a block not held.")
    return matrix


def common_row_sum(assignment: csr_array) -> float | None:
    """Return the sum of each row, if all have the same one and it is not zero."""
    sums = assignment.sum(axis=1)
    return float(sums[0]) if sums[0] and np.allclose(sums, sums[0], EXACT, 0) else None


@kernel()
def _mean_squared_miss(
    starts: np.ndarray, workers: np.ndarray, values: np.ndarray, weights: np.ndarray
) -> float:
    total = 0.0
    for block in range(len(starts) - 1):
        alpha = 0.0
        for entry in range(np.uint64(starts[block]), np.uint64(starts[block + 1])):
            alpha += values[entry] * weights[np.uint64(workers[entry])]
        total += (alpha - 1) ** 2
    return total / (len(starts) - 1)
