"""Optimal decoding when any two workers hold the same blocks or none in common.

That covers the uncoded scheme and fractional repetition: average the replies of each group.
"""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from mpigc.coding.replies import as_mask
from mpigc.jit import kernel


class GroupDecoder:
    def __init__(self, groups: np.ndarray) -> None:
        self._groups = groups  # of each worker, numbered from 0
        self._count = int(groups.max()) + 1

    @classmethod
    def recognize(cls, assignment: csr_array) -> Self | None:
        """Return a decoder if the entries are ones and the workers fall into such groups."""
        holders = np.diff(assignment.indptr)
        if not holders.all() or (assignment.data != 1).any():
            return None
        leaders = np.repeat(assignment.indices[assignment.indptr[:-1]], holders)
        leader_of = np.full(assignment.shape[1], -1)
        leader_of[assignment.indices] = leaders
        if leader_of.min() < 0 or (leader_of[assignment.indices] != leaders).any():
            return None
        if (np.bincount(leader_of)[leaders] != np.repeat(holders, holders)).any():
            return None
        return cls(np.unique(leader_of, return_inverse=True)[1])

    def weights(self, alive: ArrayLike) -> np.ndarray:
        return _average_groups(self._groups, self._count, as_mask(alive, len(self._groups)))

    def exact_test(self) -> "GroupTest":
        return GroupTest(self._groups, self._count)


class GroupTest:
    """The decode is exact once every group has been heard from."""

    def __init__(self, groups: np.ndarray, count: int) -> None:
        self._groups = groups
        self._count = count
        self.reset()

    def reset(self) -> None:
        self._heard = np.zeros(self._count + 1, np.int64)  # the last entry is their total

    def add(self, workers: np.ndarray) -> int:
        return _hear_groups(self._groups, self._heard, workers)


@kernel()
def _average_groups(groups: np.ndarray, count: int, alive: np.ndarray) -> np.ndarray:
    replies = np.zeros(count)
    for worker in range(len(groups)):
        replies[groups[worker]] += alive[worker]
    weights = np.empty(len(groups))
    for worker in range(len(groups)):
        weights[worker] = alive[worker] / max(replies[groups[worker]], 1.0)
    return weights


@kernel()
def _hear_groups(groups: np.ndarray, heard: np.ndarray, workers: np.ndarray) -> int:
    count = len(heard) - 1
    if heard[count] == count:
        return 0
    for position in range(len(workers)):
        group = groups[workers[position]]
        heard[count] += 1 - heard[group]
        heard[group] = 1
        if heard[count] == count:
            return position + 1
    return -1
