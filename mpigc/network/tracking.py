"""Gradient tracking that survives lost packets.

Node i descends yᵢ = gᵢ + Σⱼ cᵢⱼ instead of its own gradient gᵢ, and broadcasts zᵢ, the running sum
of yᵢ. On hearing j it sets cᵢⱼ = aᵢⱼ (zⱼ − zᵢ) and holds that until it hears j again. A lost packet
only delays the update, since the next one has the whole sum. At rest cᵢⱼ = −cⱼᵢ, so the yᵢ add up
to the true gradient, and every node reaches the optimum although the learning rate is constant.
"""

import numpy as np

from mpigc.jit import kernel
from mpigc.network.packets import Inbox

# aᵢⱼ is this times the link's expected mixing weight. A term is held for a random time, and gains
# near 1 overshoot after a long silence.
GAIN = 0.5


class Tracker:
    """`rates` is the expected weight, per slot and column, of each link into these nodes."""

    def __init__(self, nodes: int, parameters: int, rates: np.ndarray, dtype: np.dtype) -> None:
        self.sums = np.zeros((nodes, parameters), dtype)
        self.corrections = np.zeros((nodes, parameters), dtype)
        self.terms = np.zeros((len(rates), parameters), dtype)
        self._gains = (GAIN * rates).astype(dtype)

    def hear(self, inbox: Inbox, sums: np.ndarray) -> None:
        """Renew the terms of the links that delivered. `sums` is that part of the packets."""
        _renew(
            self.sums,
            self.corrections,
            self.terms,
            self._gains,
            inbox.columns,
            np.ascontiguousarray(sums),
            inbox.rows,
            inbox.receivers,
            inbox.links,
        )

    def correct(self, gradients: np.ndarray, share: float) -> None:
        """Turn g into y, in place. The step makes up `share` of its slot."""
        gradients += self.corrections
        self.sums += gradients if share == 1 else share * gradients


@kernel()
def _renew(
    sums: np.ndarray,
    corrections: np.ndarray,
    terms: np.ndarray,
    gains: np.ndarray,
    columns: np.ndarray | None,
    heard: np.ndarray,
    rows: np.ndarray,
    receivers: np.ndarray,
    links: np.ndarray,
) -> None:
    for delivery, node in enumerate(receivers):
        gain, term, theirs = gains[links[delivery]], terms[links[delivery]], heard[rows[delivery]]
        own, correction = sums[node], corrections[node]
        for entry in range(len(theirs)):
            column = entry if columns is None else columns[entry]
            renewed = gain * (theirs[entry] - own[column])
            correction[column] += renewed - term[column]
            term[column] = renewed
