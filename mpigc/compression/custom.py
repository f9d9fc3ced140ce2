"""Users' own compressors: the protocol, and the codec that applies one tensor by tensor."""

import ctypes
from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import DTypeLike

from mpigc.compression.codec import Codec
from mpigc.compression.flow import KEPT, KEY, PAYLOAD
from mpigc.errors import InputError
from mpigc.layout import Layout
from mpigc.randomness import subkeys


@runtime_checkable
class Compressor(Protocol):
    """What turns one tensor into bytes and back. It keeps no state: feedback is added around it."""

    def nbytes(self, shape: tuple[int, ...], dtype: np.dtype) -> int:
        """Return the size of the encoding of any tensor of this shape and dtype."""

    def encode(self, tensor: np.ndarray, key: int) -> bytes:
        """Encode a finite tensor. Anything random must be drawn from the 64-bit `key`."""

    def decode(self, encoded: bytes, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        """Return the tensor that the receiver is to use."""


def _array_at(address: int, count: int, dtype: DTypeLike) -> np.ndarray:
    memory: Any = (ctypes.c_char * (count * np.dtype(dtype).itemsize)).from_address(int(address))
    return np.frombuffer(memory, dtype)


class CustomCodec(Codec):
    """Each tensor's encoding in turn, after one value that marks a vector as finite or not."""

    keyed = True

    def __init__(self, layout: Layout, compressor: Compressor, scope: str = "tensor") -> None:
        self.compressor = compressor
        self._name = type(compressor).__name__
        if not isinstance(compressor, Compressor):
            raise InputError(
                f"{self._name} is not a compressor. It needs the methods nbytes(shape, dtype), "
                "encode(tensor, key) and decode(encoded, shape, dtype)."
            )
        self._parts = layout if scope == "tensor" else Layout({"": (layout.size,)}, layout.dtype)
        self._sizes = [
            int(compressor.nbytes(shape, layout.dtype)) if np.prod(shape) else 0
            for shape in self._parts.shapes.values()
        ]
        super().__init__(layout, 1, sum(self._sizes))

    def select(self, flow: np.ndarray, factor: Any) -> None:
        size, dtype = self.layout.size, self.layout.dtype
        for row in flow.copy():
            keeps = bool(row[KEPT])
            work = _array_at(row[KEPT], size, dtype) if keeps else np.empty(size, dtype)
            row[KEPT] = work.ctypes.data
            self.keep_all(row[None], factor)
            keys = subkeys(int(row[KEY].astype(np.uint64)), np.arange(len(self._sizes)))
            for number, tensor, place in self._pieces(work, row[PAYLOAD]):
                place[:] = self._encode(tensor, int(keys[number]), len(place))
                if keeps:
                    tensor -= self._decode(place, tensor)

    def add_each(self, targets: np.ndarray, payloads: np.ndarray, weights: np.ndarray) -> None:
        dtype = self.layout.dtype
        for address, payload, weight in zip(targets, payloads, weights.astype(dtype), strict=True):
            if not weight:
                continue
            target = _array_at(address, self.layout.size, dtype)
            if not self.finite(_array_at(payload, self.nbytes, np.uint8)):
                target[:] = np.nan
                continue
            for _, tensor, place in self._pieces(target, payload):
                tensor += weight * self._decode(place, tensor)

    def _pieces(
        self, vector: np.ndarray, payload: int
    ) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Yield the number, the view and the place in the payload of each tensor with entries."""
        encoded = _array_at(payload, self.nbytes, np.uint8)[self.value_bytes :]
        spans = pairwise([0, *accumulate(self._sizes)])
        tensors = self._parts.split(vector).values()
        for number, (tensor, (start, stop)) in enumerate(zip(tensors, spans, strict=True)):
            if tensor.size:
                yield number, tensor, encoded[start:stop]

    def _encode(self, tensor: np.ndarray, key: int, nbytes: int) -> np.ndarray:
        encoded = np.frombuffer(self.compressor.encode(tensor.copy(), key), np.uint8)
        if len(encoded) != nbytes:
            raise InputError(
                f"{self._name}.encode gave {len(encoded)} bytes for shape {tensor.shape}, but its "
                f"nbytes says {nbytes}. Payloads have a fixed size: pad the encoding."
            )
        return encoded

    def _decode(self, encoded: np.ndarray, like: np.ndarray) -> np.ndarray:
        decoded = self.compressor.decode(encoded.tobytes(), like.shape, like.dtype)
        decoded = np.asarray(decoded, like.dtype)
        if decoded.shape != like.shape or not np.isfinite(decoded).all():
            raise InputError(
                f"{self._name}.decode must give finite numbers in the shape {like.shape}, but gave "
                f"the shape {decoded.shape} with {np.sum(~np.isfinite(decoded))} not finite."
            )
        return decoded
