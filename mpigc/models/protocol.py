"""What training asks of a model.

A model's *state* is one flat vector: its trainable parameters, then its statistics (BatchNorm's
running means and variances; usually none). A model keeps no state between calls.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from mpigc.data import Samples
from mpigc.layout import Layout


class Batches(NamedTuple):
    """Batch i is `rows[offsets[i]:offsets[i + 1]]`. `keys[i]` seeds its random draws."""

    rows: np.ndarray
    offsets: np.ndarray
    keys: np.ndarray

    def rows_of(self, batch: int) -> np.ndarray:
        return self.rows[self.offsets[batch] : self.offsets[batch + 1]]


class Model(Protocol):
    parameters: Layout
    statistics: Layout
    size: int
    dtype: np.dtype
    device: Any  # a torch.device, or None for host arrays
    smallest_batch: int  # 2 if BatchNorm cannot train on a single sample, else 1

    def initial_state(self) -> np.ndarray:
        """Return the same vector on every rank."""

    def gradients(self, states: Any, samples: Samples, batches: Batches, out: Any) -> None:
        """Overwrite `out[i]` with the gradient of batch i's mean loss, then its new statistics.

        `states` is one state for all batches, or a row for each. `out[i]` does not depend, to
        the bit, on the other batches.
        """

    def evaluate(self, states: Any, samples: Samples) -> np.ndarray:
        """Return [sum of losses without l2, correct (NaN in regression), count] for each state."""

    def penalty(self, states: np.ndarray) -> Any:
        """Return the l2 term of each state."""

    def valid_statistics(self, statistics: np.ndarray) -> bool:
        """Say whether the model can be evaluated with these statistics."""

    def export(self, state: np.ndarray) -> dict[str, np.ndarray]:
        """Return a copy of the model's tensors by name."""


@runtime_checkable
class AutogradModel(Protocol):
    """A model whose gradients arise as separate tensors, which it costs a pass to join."""

    def separate_gradients(
        self, state: Any, samples: Samples, batches: Batches, batch: int
    ) -> tuple[list[Any], Any]:
        """Return one batch's row of `Model.gradients`: its tensors, and the statistics."""


def chunks(rows: np.ndarray, longest: int) -> Iterator[np.ndarray | slice]:
    """Cut `rows` into near-equal pieces. Consecutive rows become a slice, which copies nothing."""
    pieces = -(-len(rows) // longest)
    for index in range(pieces):
        piece = rows[index * len(rows) // pieces : (index + 1) * len(rows) // pieces]
        first, last = int(piece[0]), int(piece[-1])
        consecutive = last - first == len(piece) - 1 and (piece[1:] > piece[:-1]).all()
        yield slice(first, last + 1) if consecutive else piece


def is_decayed(shape: tuple[int, ...]) -> bool:
    """The l2 term applies to every tensor of two or more axes, so not to the biases."""
    return len(shape) > 1


def decayed_spans(parameters: Layout) -> list[slice]:
    spans = map(slice, parameters.offsets, parameters.offsets[1:])
    shapes = parameters.shapes.values()
    return [span for span, shape in zip(spans, shapes, strict=True) if is_decayed(shape)]


def l2_penalty(l2: float, parameters: Layout, states: np.ndarray) -> Any:
    weights = [states[..., span] for span in decayed_spans(parameters) if l2]
    squares = (np.einsum("...i,...i", weight, weight, dtype=np.float64) for weight in weights)
    return l2 / 2 * sum(squares, np.zeros(states.shape[:-1]))
