"""Which rank hosts which workers in server mode, and which evaluates which blocks."""

import numpy as np

from mpigc.cluster.world import LARGEST_MESSAGE, deal
from mpigc.coding import Code


class Placement:
    """A *host* is a rank that has workers. Rank 0 is one only when it is alone."""

    def __init__(self, code: Code, ranks: int) -> None:
        self.first_rank = int(ranks > 1)
        self.hosts = min(code.workers, ranks - self.first_rank)
        self._offsets = deal(code.workers, self.hosts)
        self._assignment = code.assignment
        # Taking a different one of each block's holders spreads the evaluation evenly.
        starts, blocks = code.assignment.indptr, np.arange(code.blocks)
        holders = np.diff(starts)
        held = holders > 0
        chosen = blocks % code.workers
        chosen[held] = code.assignment.indices[starts[:-1][held] + blocks[held] % holders[held]]
        self._evaluator = np.searchsorted(self._offsets, chosen, "right") - 1

    def workers(self, host: int) -> range:
        if host >= self.hosts:
            return range(0)
        return range(self._offsets[host], self._offsets[host + 1])

    def evaluated_blocks(self, host: int) -> np.ndarray:
        return np.flatnonzero(self._evaluator == host)

    def held_blocks(self, host: int) -> np.ndarray:
        """Return the blocks that the host keeps, beginning with those that it evaluates."""
        workers, evaluated = self.workers(host), self.evaluated_blocks(host)
        held = np.diff(self._assignment[:, workers.start : workers.stop].indptr) > 0
        held[evaluated] = False
        return np.concatenate([evaluated, np.flatnonzero(held)])


def split_for_sending(rows: np.ndarray) -> list[np.ndarray]:
    """Cut an array into runs of rows that each fit in a message."""
    step = max(1, LARGEST_MESSAGE // max(1, rows[:1].nbytes))
    return [rows[first : first + step] for first in range(0, len(rows), step)]
