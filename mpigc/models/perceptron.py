"""Dense layers with ReLU between them, in NumPy."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mpigc.data import ArraySamples, Samples
from mpigc.job.model import ModelTable
from mpigc.layout import Layout
from mpigc.models import kernels
from mpigc.models.draws import keyed_draws
from mpigc.models.protocol import Batches, chunks, decayed_spans, l2_penalty
from mpigc.randomness import generator

# A chunk of samples has about this many activations, which bounds the memory of a huge batch.
CHUNK_ENTRIES = 1 << 21

Layer = tuple[np.ndarray, np.ndarray]


class Perceptron:
    """`widths` counts the features, each hidden layer's units, and the outputs."""

    device = None
    smallest_batch = 1

    def __init__(
        self, widths: Sequence[int], loss: int, table: ModelTable, dtype: DTypeLike, seed: int
    ) -> None:
        self.widths, self.loss, self.l2, self.seed = widths, loss, table.l2, seed
        shapes: dict[str, tuple[int, ...]] = {}
        for number, (inputs, outputs) in enumerate(pairwise(widths), start=1):
            prefix = f"layer{number}." if len(widths) > 2 else ""
            shapes |= {f"{prefix}weight": (outputs, inputs), f"{prefix}bias": (outputs,)}
        self.parameters = Layout(shapes, dtype)
        self.statistics = Layout({}, dtype)
        self.size, self.dtype = self.parameters.size, self.parameters.dtype
        self._chunk_rows = table.chunk_size or max(256, CHUNK_ENTRIES // sum(widths))

    def initial_state(self) -> np.ndarray:
        """Draw weights uniformly with variance 1/fan-in. Biases start at zero."""
        state = np.zeros(self.size, self.dtype)
        draws = generator(self.seed, "initial weights")
        for weight, _ in self._layers(state):
            bound = math.sqrt(3 / weight.shape[1])
            weight[:] = draws.uniform(-bound, bound, weight.shape)
        return state

    def gradients(
        self, states: np.ndarray, samples: Samples, batches: Batches, out: np.ndarray
    ) -> None:
        for batch in range(len(out)):
            self._gradient(states, samples, batches, batch, out[batch])

    def evaluate(self, states: np.ndarray, samples: Samples) -> np.ndarray:
        stacked = np.atleast_2d(states)
        totals = np.zeros((len(stacked), 3))
        totals[:, 2] = len(samples)
        with _draws_for(samples, key=0):
            for rows in chunks(np.arange(len(samples)), self._chunk_rows):
                self._add_losses(stacked, *self._load(samples, rows), totals)
        if self.loss == kernels.SQUARED:
            totals[:, 1] = np.nan
        return totals.reshape(*states.shape[:-1], 3)

    def penalty(self, states: np.ndarray) -> Any:
        return l2_penalty(self.l2, self.parameters, states)

    def valid_statistics(self, statistics: np.ndarray) -> bool:
        return True

    def export(self, state: np.ndarray) -> dict[str, np.ndarray]:
        return self.parameters.split(state.copy())

    def _layers(self, vector: np.ndarray) -> list[Layer]:
        tensors = list(self.parameters.split(vector).values())
        return list(zip(tensors[::2], tensors[1::2], strict=True))

    def _load(self, samples: Samples, rows: np.ndarray | slice) -> tuple[Any, np.ndarray]:
        features, targets = samples.batch(rows)
        features = features.reshape(len(targets), self.widths[0]).astype(self.dtype, copy=False)
        return features, targets.reshape(len(targets), -1)

    def _add_losses(
        self, states: np.ndarray, features: Any, targets: np.ndarray, totals: np.ndarray
    ) -> None:
        for index, state in enumerate(states):
            scores = forward(self._layers(state), features)[-1]
            kernels.add_losses(self.loss, scores[:, None], targets, totals[index : index + 1])

    def _gradient(
        self, states: np.ndarray, samples: Samples, batches: Batches, batch: int, out: np.ndarray
    ) -> None:
        state = states[batch] if states.ndim == 2 else states
        layers, rows = self._layers(state), batches.rows_of(batch)
        with _draws_for(samples, int(batches.keys[batch])):
            for index, chunk in enumerate(chunks(rows, self._chunk_rows)):
                part = np.empty_like(out) if index else out
                features, targets = self._load(samples, chunk)
                activations = forward(layers, features)
                kernels.differentiate(self.loss, activations[-1], targets, 1 / len(rows))
                _backward(layers, activations, self._layers(part))
                if index:
                    out += part
        if self.l2:
            for span in decayed_spans(self.parameters):
                kernels.add_scaled(out[span], self.l2, state[span])


def forward(layers: Sequence[Layer], features: Any) -> list[Any]:
    """Return the features, each hidden layer's activations, and the scores."""
    activations = [features]
    for number, (weight, bias) in enumerate(layers, start=1):
        inputs = activations[-1]
        # OpenBLAS is up to twice as fast with the longer matrix on the left.
        product = inputs @ weight.T if inputs.shape[0] > len(weight) else (weight @ inputs.T).T
        outputs = np.add(product, bias, order="C")
        if number < len(layers):
            np.maximum(outputs, 0, out=outputs)
        activations.append(outputs)
    return activations


def _backward(layers: list[Layer], activations: list[Any], gradients: list[Layer]) -> None:
    """Fill `gradients`. The last of `activations` is the loss's derivative by the scores."""
    slopes = activations[-1]
    for index in reversed(range(len(layers))):
        inputs, (weight_gradient, bias_gradient) = activations[index], gradients[index]
        slopes.sum(axis=0, out=bias_gradient)
        if isinstance(inputs, np.ndarray):
            np.matmul(slopes.T, inputs, out=weight_gradient)
        else:
            weight_gradient[:] = slopes.T @ inputs
        if index:
            slopes = slopes @ layers[index][0]
            slopes *= inputs > 0


def _draws_for(samples: Samples, key: int) -> Any:
    """Arrays draw nothing; a user's Dataset may augment at random."""
    return nullcontext() if isinstance(samples, ArraySamples) else keyed_draws(key)
