"""A stronger pull towards the neighbours, with no extra message.

A packet can move a node at most all the way to its sender, and packets are few. So the node also
repeats each such move, `strength` times over, spread across the slots that follow. The expected
pull along every link grows by the same factor, which leaves the long-run weights as they are.
"""

import numpy as np

from mpigc.jit import kernel

# A node releases its echoes this much more slowly than it mixes, so that later packets can correct
# an overshoot before it grows.
PACE = 0.05


class Echo:
    """`rates` is the weight that each node expects to mix in, per slot and column.

    Statistics have no echo: an overshoot could make a variance negative.
    """

    def __init__(
        self, strength: float, parameters: int, rates: np.ndarray, dtype: np.dtype
    ) -> None:
        self.pending = np.zeros((len(rates), parameters), dtype)  # `mix` adds its moves here
        self._strength, self._paces = dtype.type(strength), (PACE * rates).astype(dtype)

    def release(self, states: np.ndarray) -> None:
        _release(self.pending, states, self._paces, self._strength)


@kernel()
def _release(pending: np.ndarray, states: np.ndarray, paces: np.ndarray, strength: float) -> None:
    for node, pace in enumerate(paces):
        for column in range(pending.shape[1]):
            move = pace * pending[node, column]
            states[node, column] += strength * move
            pending[node, column] -= move
