"""Where a rank's gradients and feedback state live: in host memory, or on the model's device."""

from typing import Any

import numpy as np

from mpigc.compression import Codec, Encoder
from mpigc.jit import kernel
from mpigc.models import Model


def backend_for(model: Model) -> "HostBackend":
    return HostBackend(model) if model.device is None else DeviceBackend(model)


class HostBackend:
    def __init__(self, model: Model) -> None:
        self._model = model

    def empty(self, rows: int) -> Any:
        """Return room for `rows` model states."""
        return np.empty((rows, self._model.size), self._model.dtype)

    def from_host(self, array: np.ndarray) -> Any:
        return array

    def to_host(self, array: Any) -> np.ndarray:
        return np.asarray(array)

    def encoder(self, codec: Codec, feedback: str, streams: int, **options: Any) -> Any:
        return Encoder(codec, feedback, streams, **options)

    def mix(
        self, starts: np.ndarray, rows: np.ndarray, weights: np.ndarray, vectors: Any, out: Any
    ) -> None:
        """Set `out` to the product of a CSR matrix and `vectors`."""
        _mix(starts, rows, weights, vectors, out)


class DeviceBackend(HostBackend):
    def empty(self, rows: int) -> Any:
        return self.from_host(np.empty(0, self._model.dtype)).new_empty((rows, self._model.size))

    def from_host(self, array: np.ndarray) -> Any:
        import torch

        return torch.from_numpy(array).to(self._model.device)

    def to_host(self, array: Any) -> np.ndarray:
        return array.cpu().numpy()

    def encoder(self, codec: Codec, feedback: str, streams: int, **options: Any) -> Any:
        from mpigc.compression.device import DeviceEncoder

        return DeviceEncoder(codec, feedback, streams, self._model.device, **options)

    def mix(
        self, starts: np.ndarray, rows: np.ndarray, weights: np.ndarray, vectors: Any, out: Any
    ) -> None:
        out.zero_()
        for target, start, stop in zip(out, starts, starts[1:], strict=False):
            for row, weight in zip(rows[start:stop], weights[start:stop], strict=True):
                target.add_(vectors[row], alpha=float(weight))


@kernel()
def _mix(
    starts: np.ndarray, rows: np.ndarray, weights: np.ndarray, vectors: np.ndarray, out: np.ndarray
) -> None:
    for index in range(len(out)):
        target = out[index]
        if starts[index] == starts[index + 1]:
            target[:] = 0
        for term in range(starts[index], starts[index + 1]):
            weight, vector = weights[term], vectors[rows[term]]
            if term == starts[index]:
                for entry in range(len(target)):
                    target[entry] = weight * vector[entry]
            else:
                for entry in range(len(target)):
                    target[entry] += weight * vector[entry]
