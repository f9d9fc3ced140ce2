"""Least squares on some columns of a large sparse matrix."""

import numpy as np
from scipy.sparse import block_array, csc_array, csr_array, diags_array, eye_array
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import lsmr, norm, splu

_TOLERANCE = 1e-15
_OUT_OF_ITERATIONS = 7  # LSMR's reason for stopping
_NARROW_BAND = 8  # times the most entries in a row or column
_DAMPING = 1e-9
_REFINEMENTS = 4


class SparseSolver:
    """LSMR suits codes that expand. Banded ones stall it, but factorise in linear time."""

    def __init__(self, assignment: csr_array) -> None:
        lengths = norm(assignment, axis=0)
        self._scales = 1 / np.where(lengths, lengths, 1)
        self._matrix = (assignment @ diags_array(self._scales)).tocsc()
        self._banded = _is_banded(assignment)

    def __call__(self, alive: np.ndarray) -> np.ndarray:
        matrix = self._matrix[:, alive]
        solution = None if self._banded else _iterate(matrix)
        return (_factorize(matrix) if solution is None else solution) * self._scales[alive]


def _is_banded(assignment: csr_array) -> bool:
    graph = block_array([[None, assignment], [assignment.T, None]], format="csr")
    places = np.argsort(reverse_cuthill_mckee(graph, symmetric_mode=True))
    first, second = graph.nonzero()
    width = np.abs(places[first] - places[second]).max(initial=0)
    return bool(width <= _NARROW_BAND * np.diff(graph.indptr).max())


def _iterate(matrix: csc_array) -> np.ndarray | None:
    ones = np.ones(matrix.shape[0])
    solution, reason, *_ = lsmr(
        matrix, ones, atol=_TOLERANCE, btol=_TOLERANCE, conlim=0, maxiter=4 * min(matrix.shape)
    )
    return None if reason == _OUT_OF_ITERATIONS else solution


def _factorize(matrix: csc_array) -> np.ndarray:
    """Damping makes the augmented system regular at any rank; refinement undoes its bias."""
    blocks, workers = matrix.shape
    system = block_array(
        [[_DAMPING * eye_array(blocks), matrix], [matrix.T, -_DAMPING * eye_array(workers)]],
        format="csc",
    )
    factors = splu(system)
    residual, solution = np.zeros(blocks), np.zeros(workers)
    for _ in range(_REFINEMENTS):
        misses = [1 - residual - matrix @ solution, -(matrix.T @ residual) / _DAMPING]
        step = factors.solve(np.concatenate(misses))
        residual += _DAMPING * step[:blocks]
        solution += step[blocks:]
    return solution
