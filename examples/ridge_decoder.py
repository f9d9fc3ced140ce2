"""A user's own decoder: `code.decoder = "examples/ridge_decoder.py:ridge"`."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array


def ridge(assignment: csr_array, penalty: float = 0.01) -> Callable[[np.ndarray], np.ndarray]:
    """Minimise ‖Aw − 1‖² + penalty ‖w‖², which trades some error for smaller weights."""
    matrix = assignment.toarray()

    def weights(alive: np.ndarray) -> np.ndarray:
        columns = matrix * alive
        gram = columns.T @ columns + penalty * np.eye(len(alive))
        return np.linalg.solve(gram, columns.sum(axis=0)) * alive

    return weights
