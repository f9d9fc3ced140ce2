"""What training needs from a code and its decoder."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.sparse import csr_array

EXACT = 1e-9  # a decode is exact when ‖Aw − 1‖∞ is at most this


@dataclass(frozen=True)
class Code:
    """An assignment matrix A, blocks × workers. Worker j replies with Σᵢ Aᵢⱼ uᵢ."""

    assignment: csr_array

    @property
    def blocks(self) -> int:
        return self.assignment.shape[0]

    @property
    def workers(self) -> int:
        return self.assignment.shape[1]

    @property
    def replication(self) -> float:
        """The mean number of workers that hold a block."""
        return self.assignment.nnz / self.blocks

    @property
    def loads(self) -> np.ndarray:
        """The number of blocks that each worker holds."""
        return np.bincount(self.assignment.indices, minlength=self.workers)


class ExactTest(Protocol):
    """Follows a round's replies, to tell when they first decode exactly."""

    def reset(self) -> None:
        """Start a round."""

    def add(self, workers: np.ndarray) -> int:
        """Take replies in order of arrival. Return how many of them it took, or else -1."""


class Decoder(Protocol):
    def weights(self, alive: np.ndarray) -> np.ndarray:
        """Return w, zero where the boolean `alive` is false. It depends on `alive` alone."""

    def exact_test(self) -> ExactTest | None:
        """Return a fresh test, or None if rounds may not close on an exact decode."""
