"""A stronger pull towards the neighbours, with no extra message.

A packet can move a node at most all the way to its sender, and packets are few. So the node also
repeats each such move, `strength` times over, spread across the slots that follow. The expected
pull along every link grows by the same factor, which leaves the long-run weights as they are.
"""

import numpy as np

from mpigc.jit import kernel
from mpigc.network.packets import Inbox

# A node releases its echoes this much more slowly than it mixes, so that later packets can correct
# an overshoot before it grows.
PACE = 0.05


class Echo:
    """`rates` is the weight that each node expects to mix in, per slot and column."""

    def __init__(
        self, strength: float, parameters: int, rates: np.ndarray, dtype: np.dtype
    ) -> None:
        self.pending = np.zeros((len(rates), parameters), dtype)
        self._strength, self._paces = strength, (PACE * rates).astype(dtype)

    def hear(self, states: np.ndarray, inbox: Inbox, weights: np.ndarray) -> None:
        """Note the moves that mixing is about to make."""
        scaled = (self._strength * weights[inbox.links]).astype(states.dtype)
        _note(
            self.pending, states, inbox.columns, inbox.packets, inbox.rows, inbox.receivers, scaled
        )

    def release(self, states: np.ndarray) -> None:
        _release(self.pending, states, self._paces)


@kernel()
def _note(
    pending: np.ndarray,
    states: np.ndarray,
    columns: np.ndarray | None,
    packets: np.ndarray,
    rows: np.ndarray,
    receivers: np.ndarray,
    weights: np.ndarray,
) -> None:
    statistics = states.shape[1] - pending.shape[1]  # an overshoot could make a variance negative
    width = (states.shape[1] if columns is None else len(columns)) - statistics
    for delivery, node in enumerate(receivers):
        echo, state, packet = pending[node], states[node], packets[rows[delivery]]
        weight = weights[delivery]
        for entry in range(width):
            column = entry if columns is None else columns[entry]
            echo[column] += weight * (packet[entry] - state[column])


@kernel()
def _release(pending: np.ndarray, states: np.ndarray, paces: np.ndarray) -> None:
    for node, pace in enumerate(paces):
        for column in range(pending.shape[1]):
            move = pace * pending[node, column]
            states[node, column] += move
            pending[node, column] -= move
