"""A user's own code: `code.kind = "examples/ring_code.py:windows"`."""

import numpy as np


def windows(workers: int, replication: int, rng: np.random.Generator, step: int = 1) -> np.ndarray:
    """Worker j holds `replication` blocks, `step` apart on a ring. Return blocks × workers."""
    assignment = np.zeros((workers, workers))
    for worker in range(workers):
        assignment[(worker + step * np.arange(replication)) % workers, worker] = 1
    return rng.permutation(assignment)  # every rank is given the same generator
