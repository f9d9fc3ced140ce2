"""Optimal decoding of any matrix, by least squares on the columns that replied."""

from bisect import bisect_left
from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from mpigc.coding.protocol import EXACT, ExactTest
from mpigc.coding.replies import as_mask
from mpigc.jit import kernel

_CACHED_WEIGHTS = 1 << 18  # numbers; every set of replies of 14 workers
_RANK_TOLERANCE = 1e-12  # a unit column this close to the others' span adds nothing
_ROUNDING_MISS = 1e-5  # a smaller miss may be an exact decode that has lost digits
_LARGEST_DENSE = 256**2  # entries
_SPARSE_SHARE = 0.1


class GeneralDecoder:
    """Of equally good weights it takes the smallest: for a large matrix, per unit column."""

    def __init__(self, assignment: csr_array) -> None:
        blocks, workers = assignment.shape
        self._assignment = assignment
        self._dense = blocks * workers <= max(_LARGEST_DENSE, assignment.nnz / _SPARSE_SHARE)
        self._solve: Callable[[np.ndarray], np.ndarray]
        if self._dense:
            self._solve = partial(_solve_dense, assignment.toarray(order="F"))
        else:
            from mpigc.coding.sparse_solver import SparseSolver

            self._solve = SparseSolver(assignment)
        self._recall = lru_cache(2 + _CACHED_WEIGHTS // workers)(self._decode)

    def weights(self, alive: ArrayLike) -> np.ndarray:
        return self._recall(as_mask(alive, self._assignment.shape[1]).tobytes()).copy()

    def _decode(self, mask: bytes) -> np.ndarray:
        alive = np.frombuffer(mask, bool)
        weights = np.zeros(len(alive))
        if alive.any():
            weights[alive] = self._solve(alive)
        return weights

    def exact_test(self) -> ExactTest:
        if self._dense:
            return SpanTest(self._assignment.T.toarray(order="C"))
        return DecodingTest(self._assignment, self)


def _solve_dense(matrix: np.ndarray, alive: np.ndarray) -> np.ndarray:
    columns = matrix[:, alive]
    weights = np.linalg.lstsq(columns, np.ones(len(columns)))[0]
    misses = 1 - columns @ weights
    if EXACT / 100 < np.abs(misses).max() < _ROUNDING_MISS:
        weights += np.linalg.lstsq(columns, misses)[0]
    return weights


class DecodingTest:
    """For a matrix too large for a dense basis: once every block has a holder, try to decode."""

    def __init__(self, assignment: csr_array, decoder: GeneralDecoder) -> None:
        self._assignment = assignment
        self._holders = assignment.astype(bool)
        self._decoder = decoder
        self.reset()

    def reset(self) -> None:
        self._alive = np.zeros(self._assignment.shape[1], bool)

    def add(self, workers: np.ndarray) -> int:
        def suffices(count: int) -> bool:
            alive = self._alive.copy()
            alive[workers[:count]] = True
            if not (self._holders @ alive).all():
                return False
            return np.abs(self._assignment @ self._decoder.weights(alive) - 1).max() <= EXACT

        count = len(workers)
        needed = bisect_left(range(count), True, key=suffices) if suffices(count) else -1
        self._alive[workers] = True
        return needed


class SpanTest:
    """Gram–Schmidt on each column as it arrives, keeping what is left of the all-ones vector."""

    def __init__(self, columns: np.ndarray) -> None:
        workers, blocks = columns.shape
        norms = np.linalg.norm(columns, axis=1, keepdims=True)
        self._columns = columns / np.where(norms, norms, 1)
        self._basis = np.empty((min(workers, blocks) + 1, blocks))
        self._residual = np.empty(blocks)
        self.reset()

    def reset(self) -> None:
        self._rank = 0
        self._residual.fill(1)

    def add(self, workers: np.ndarray) -> int:
        needed, self._rank = _extend_span(
            self._columns, self._basis, self._rank, self._residual, workers
        )
        return needed


@kernel(fastmath={"reassoc"})
def _remove_component(vector: np.ndarray, unit: np.ndarray) -> None:
    overlap = 0.0
    for index in range(len(vector)):
        overlap += vector[index] * unit[index]
    if overlap:
        for index in range(len(vector)):
            vector[index] -= overlap * unit[index]


@kernel()
def _is_negligible(residual: np.ndarray) -> bool:
    index = 0
    while index < len(residual) and abs(residual[index]) <= EXACT:
        index += 1
    return index == len(residual)


@kernel()
def _extend_span(
    columns: np.ndarray, basis: np.ndarray, rank: int, residual: np.ndarray, workers: np.ndarray
) -> tuple[int, int]:
    if _is_negligible(residual):
        return 0, rank
    for position in range(len(workers)):
        fresh = basis[rank]
        for block in range(len(fresh)):
            fresh[block] = columns[workers[position], block]
        for _ in range(2):  # the second pass restores the orthogonality lost to rounding
            for known in range(rank):
                _remove_component(fresh, basis[known])
        square = 0.0
        for entry in fresh:
            square += entry * entry
        if square > _RANK_TOLERANCE**2 and rank + 1 < len(basis):
            for block in range(len(fresh)):
                fresh[block] /= np.sqrt(square)
            rank += 1
            _remove_component(residual, fresh)
            if _is_negligible(residual):
                return position + 1, rank
    return -1, rank
