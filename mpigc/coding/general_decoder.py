"""Optimal decoding of any matrix, by least squares on the columns that replied."""

from functools import lru_cache

import numpy as np
from scipy.sparse import csr_array

from mpigc.coding.protocol import EXACT, ExactTest
from mpigc.jit import kernel

_CACHED_WEIGHTS = 1 << 18  # numbers; every set of replies of 14 workers
_RANK_TOLERANCE = 1e-12  # a unit column this close to the others' span adds nothing


class GeneralDecoder:
    """Its weights have the least norm, also where the columns are dependent."""

    def __init__(self, assignment: csr_array) -> None:
        self._columns = assignment.T.toarray(order="C")
        self._solve = lru_cache(2 + _CACHED_WEIGHTS // assignment.shape[1])(self._solve_afresh)

    def weights(self, alive: np.ndarray) -> np.ndarray:
        return self._solve(alive.tobytes()).copy()

    def _solve_afresh(self, mask: bytes) -> np.ndarray:
        alive = np.frombuffer(mask, bool)
        weights = np.zeros(len(alive))
        matrix = self._columns[alive].T
        weights[alive] = np.linalg.lstsq(matrix, np.ones(len(matrix)))[0]
        return weights

    def exact_test(self) -> ExactTest:
        return SpanTest(self._columns)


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
