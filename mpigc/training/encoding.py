"""Workers' coded messages: worker j's is Σᵢ Aᵢⱼ (nᵢ/N) uᵢ, with uᵢ the update of block i."""

from typing import Any

import numpy as np

from mpigc.jit import kernel
from mpigc.training.backend import backend_for
from mpigc.training.problem import Problem
from mpigc.training.shard import Shard


class CodedMessages:
    """Computes a block when the first of this rank's workers needs it, and once a round."""

    def __init__(
        self, problem: Problem, shard: Shard, blocks: np.ndarray, workers: range, most_rows: int
    ) -> None:
        self._shard = shard
        self._backend = backend_for(problem.model)
        terms = problem.code.assignment[blocks][:, workers.start : workers.stop].tocsc()
        # Summing in block order makes a message the same to the bit on any rank.
        columns = np.repeat(np.arange(len(workers)), np.diff(terms.indptr))
        order = np.lexsort((blocks[terms.indices], columns))
        self._starts = terms.indptr.astype(np.int64)
        self._slots = terms.indices[order].astype(np.int64)
        weights = terms.data[order] * problem.block_shares[blocks[self._slots]]
        self._weights = weights.astype(problem.model.dtype)

        most_rows = min(most_rows, len(workers))
        self._shared = np.bincount(self._slots).max(initial=0) > 1
        at_once = most_rows * np.diff(self._starts).max(initial=0)
        self._updates = self._backend.empty(len(blocks) if self._shared else at_once)
        self._messages = self._backend.empty(most_rows)
        self._row_of_slot = np.full(len(blocks), -1)
        self._rows_filled = 0

    def begin(self, round: int, state: np.ndarray) -> None:
        self._round, self._state = round, self._backend.from_host(state)
        self._row_of_slot.fill(-1)
        self._rows_filled = 0

    def compute(self, workers: np.ndarray) -> Any:
        """Return the messages of `workers`, counted within this rank. They last until next time."""
        first = self._rows_filled if self._shared else 0
        missing, starts, rows, weights = _plan(
            workers, self._starts, self._slots, self._weights, self._row_of_slot, first
        )
        self._rows_filled = first + len(missing)
        if len(missing):
            out = self._updates[first : self._rows_filled]
            self._shard.updates(self._round, missing, self._state, out)
        messages = self._messages[: len(workers)]
        self._backend.mix(starts, rows, weights, self._updates, messages)
        return messages


@kernel()
def _plan(
    workers: np.ndarray,
    starts: np.ndarray,
    slots: np.ndarray,
    weights: np.ndarray,
    row_of_slot: np.ndarray,
    first_free_row: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Give rows to the blocks not yet computed. Return those, and the workers' terms as CSR."""
    new_starts = np.zeros(len(workers) + 1, np.int64)
    for index, worker in enumerate(workers):
        new_starts[index + 1] = new_starts[index] + starts[worker + 1] - starts[worker]
    missing = np.empty(new_starts[-1], np.int64)
    rows = np.empty(new_starts[-1], np.int64)
    new_weights = np.empty(new_starts[-1], weights.dtype)
    missing_count = position = 0
    for worker in workers:
        for term in range(starts[worker], starts[worker + 1]):
            slot = slots[term]
            if row_of_slot[slot] < 0:
                row_of_slot[slot] = first_free_row + missing_count
                missing[missing_count] = slot
                missing_count += 1
            rows[position], new_weights[position] = row_of_slot[slot], weights[term]
            position += 1
    return missing[:missing_count], new_starts, rows, new_weights
