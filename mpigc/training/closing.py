"""The one rule that closes a server round, under both clocks."""

from enum import IntEnum

import numpy as np

from mpigc.coding import ExactTest


class ClosedBy(IntEnum):
    EXACT = 0
    QUORUM = 1
    TIMEOUT = 2
    ALL = 3


class ClosingRule:
    """Follows one round's replies in order of arrival. The clock sees to the timeout."""

    def __init__(self, exact_test: ExactTest | None, quorum: int | None) -> None:
        self._exact_test = exact_test
        self._quorum = quorum
        self._replies = 0

    def reset(self) -> None:
        self._replies = 0
        if self._exact_test is not None:
            self._exact_test.reset()

    def add(self, workers: np.ndarray, awaited: int) -> tuple[int, ClosedBy] | None:
        """Return how many of `workers` it takes to close the round, and why, or None if too few.

        `awaited` counts the workers that may still reply after these.
        """
        earlier, self._replies = self._replies, self._replies + len(workers)
        closings = []
        if self._exact_test is not None and (needed := self._exact_test.add(workers)) >= 0:
            closings.append((needed, ClosedBy.EXACT))
        if self._quorum is not None and self._replies >= self._quorum:
            closings.append((self._quorum - earlier, ClosedBy.QUORUM))
        if awaited == 0:
            closings.append((len(workers), ClosedBy.ALL))
        return min(closings, default=None)
