"""Least squares, logistic and softmax regression: one dense layer, over many batches at once."""

from typing import Any

import numpy as np

from mpigc.data import ArraySamples, Samples
from mpigc.models import kernels
from mpigc.models.perceptron import CHUNK_ENTRIES, Perceptron
from mpigc.models.protocol import Batches

# With several outputs, BLAS repays its call overhead above this many multiplications a batch.
KERNEL_PRODUCTS = 100_000


class Linear(Perceptron):
    def initial_state(self) -> np.ndarray:
        return np.zeros(self.size, self.dtype)

    def gradients(
        self, states: np.ndarray, samples: Samples, batches: Batches, out: np.ndarray
    ) -> None:
        if not isinstance(samples, ArraySamples):
            super().gradients(states, samples, batches, out)
            return
        features, (width, outputs) = samples.features, self.widths
        dense = isinstance(features, np.ndarray)
        if dense:
            arrays = (features.reshape(-1), None, None)
        else:
            arrays = (features.data, features.indices, features.indptr)
        longest = KERNEL_PRODUCTS // self.size if dense and outputs > 1 else len(batches.rows)
        kernels.linear_gradients(
            self.loss,
            self.l2,
            states.reshape(-1, self.size),
            width,
            *arrays,
            samples.targets.reshape(-1, outputs if self.loss == kernels.SQUARED else 1),
            batches.rows,
            batches.offsets,
            longest,
            out,
        )
        if len(batches.rows) > longest:
            for batch in np.flatnonzero(np.diff(batches.offsets) > longest).tolist():
                self._gradient(states, samples, batches, batch, out[batch])

    def _add_losses(
        self, states: np.ndarray, features: Any, targets: np.ndarray, totals: np.ndarray
    ) -> None:
        """Score many models with one matrix product."""
        width, outputs = self.widths
        together = max(1, CHUNK_ENTRIES // (len(targets) * outputs))
        for first in range(0, len(states), together):
            group = slice(first, first + together)
            weights, biases = self.parameters.split(states[group]).values()
            scores = features @ weights.reshape(-1, width).T + biases.ravel()
            by_model = scores.reshape(len(targets), -1, outputs)
            kernels.add_losses(self.loss, by_model, targets, totals[group])
