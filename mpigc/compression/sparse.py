"""What the four sparsifiers share: a payload is values, and a way to find their indices."""

import math
from abc import abstractmethod
from itertools import pairwise
from typing import Any

import numpy as np

from mpigc.compression.codec import Codec
from mpigc.compression.flow import (
    KEPT,
    KEY,
    PAYLOAD,
    entry_address,
    send_value,
    sent_value,
    stage,
    terms_of,
    work_entry,
)
from mpigc.compression.machine import pointer, prefetch
from mpigc.jit import kernel
from mpigc.layout import Layout

_INDICES_AT_ONCE = 1 << 15  # many small payloads share a call, and their indices stay in cache
_LEAD = 96  # entries by which prefetching runs ahead


class SparseCodec(Codec):
    @abstractmethod
    def locate(self, payloads: np.ndarray) -> np.ndarray:
        """Return the indices (payload × entry) of the payloads at the given addresses."""

    def unpack(self, payload: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the distinct indices and the values of a payload, or of each row of several."""
        payloads = np.atleast_2d(payload)
        addresses = self.payload_addresses(payloads, np.arange(len(payloads)))
        values = payload[..., : self.entries * self.value_size]
        if self.half:
            values = (values.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
        else:
            values = values.view(self.layout.dtype)
        return self.locate(addresses).reshape(values.shape), values.astype(self.layout.dtype)

    def add_each(self, targets: np.ndarray, payloads: np.ndarray, weights: np.ndarray) -> None:
        size = self.layout.size
        for part in self.batches(len(payloads)):
            indices = self.locate(payloads[part])
            _scatter(
                targets[part], payloads[part], weights[part], indices, size, self.one, self.half
            )

    def add_to_tensors(
        self, tensors: np.ndarray, payloads: np.ndarray, weights: np.ndarray
    ) -> None:
        """Add finite payloads, in order, to the tensors at these addresses. Each has a weight."""
        offsets, weights = np.array(self.layout.offsets), weights.astype(self.layout.dtype)
        addresses = self.payload_addresses(payloads, np.arange(len(payloads)))
        for part in self.batches(len(payloads)):
            indices = self.locate(addresses[part])
            _scatter_to_tensors(tensors, offsets, weights, addresses[part], indices, self.half)

    @property
    def share(self) -> Any:
        """The share of the entries that are sent."""
        return self.one * (self.entries / max(self.layout.size, 1))

    def damp_sent(self, targets: np.ndarray, payloads: np.ndarray) -> None:
        """Multiply the vector at each target by `share`, at the indices of its payload."""
        for part in self.batches(len(payloads)):
            _scale_at(targets[part], self.locate(payloads[part]), self.share)

    def batches(self, count: int) -> list[slice]:
        step = 1 + _INDICES_AT_ONCE // (self.entries + 1)
        return [slice(start, start + step) for start in range(0, count, step)]


class RandomCodec(SparseCodec):
    """A sparsifier that draws its indices from a key, and sends the key in their place."""

    keyed = True

    @abstractmethod
    def draw(self, keys: np.ndarray) -> np.ndarray:
        """Return the indices (key × entry) for uint64 keys, tensor by tensor."""

    def locate(self, payloads: np.ndarray) -> np.ndarray:
        return self.draw(_read_keys(payloads + self.value_bytes))

    def select(self, flow: np.ndarray, factor: Any) -> None:
        if flow[:, KEPT].any():
            self.keep_all(flow, factor)
        offsets = np.array(self.layout.offsets)
        for part in self.batches(len(flow)):
            indices = self.draw(flow[part, KEY].astype(np.uint64))
            _send_drawn(flow[part], factor, offsets, indices, self.value_bytes, self.half)


def quotas(layout: Layout, ratio: float, scope: str) -> np.ndarray:
    """Return rows of (start, stop, entries to keep): one for each tensor, or one for the model."""
    bounds = layout.offsets if scope == "tensor" else [0, layout.size]
    rows = [
        (start, stop, max(1, math.ceil(round(ratio * (stop - start), 6))))  # 0.07 · 100 is not 7
        for start, stop in pairwise(bounds)
        if start < stop
    ]
    return np.array(rows, np.int64).reshape(-1, 3)


@kernel()
def _scatter(
    targets: np.ndarray,
    payloads: np.ndarray,
    weights: np.ndarray,
    indices: np.ndarray,
    size: int,
    like: Any,
    half: bool,
) -> None:
    for number, weight in enumerate(weights):
        entries = 0, indices.shape[1] if weight else 0
        target, scale = pointer(targets[number], like), type(like)(weight)
        _add_entries(target, (0, size), scale, payloads[number], half, indices[number], entries)


@kernel()
def _scatter_to_tensors(
    tensors: np.ndarray,
    offsets: np.ndarray,
    weights: np.ndarray,
    payloads: np.ndarray,
    indices: np.ndarray,
    half: bool,
) -> None:
    for number, payload in enumerate(payloads):
        first = 0
        for tensor, weight in enumerate(weights):
            # Indices come tensor by tensor, which is as much order as this search needs.
            last = np.searchsorted(indices[number], offsets[tensor + 1])
            target = pointer(entry_address(tensors[tensor], -offsets[tensor], weight), weight)
            span, entries = (offsets[tensor], offsets[tensor + 1]), (first, last)
            _add_entries(target, span, weight, payload, half, indices[number], entries)
            first = last


@stage
def _add_entries(
    target: Any, span: Any, weight: Any, payload: int, half: bool, indices: Any, entries: Any
) -> None:
    # Nearly every entry misses the cache, so many of the misses are kept in flight.
    first, last = np.uint64(entries[0]), np.uint64(entries[1])
    for entry in range(first, last):
        prefetch(target, indices[min(entry + np.uint64(_LEAD), last - np.uint64(1))])
        index = max(span[0], min(indices[entry], span[1] - 1))  # even for a damaged payload
        target[index] += weight * sent_value(payload, entry, weight, half)


@kernel()
def _scale_at(targets: np.ndarray, indices: np.ndarray, factor: Any) -> None:
    for number, address in enumerate(targets):
        for index in indices[number]:
            pointer(address, factor)[index] *= factor


@kernel()
def _read_keys(addresses: np.ndarray) -> np.ndarray:
    keys = np.empty(len(addresses), np.uint64)
    for number, address in enumerate(addresses):
        keys[number] = pointer(address, np.uint64(0))[0]
    return keys


@kernel()
def _send_drawn(
    flow: np.ndarray,
    factor: Any,
    offsets: np.ndarray,
    indices: np.ndarray,
    value_bytes: int,
    half: bool,
) -> None:
    for number, row in enumerate(flow):
        pointer(row[PAYLOAD] + value_bytes, row[KEY])[0] = row[KEY]
        kept, tensor = pointer(row[KEPT], factor), 0
        for entry, index in enumerate(indices[number]):
            if row[KEPT]:
                kept[index] = send_value(row[PAYLOAD], entry, kept[index], half)
            else:
                while index >= offsets[tensor + 1]:
                    tensor += 1
                value = work_entry(terms_of(row, factor, tensor), index)
                send_value(row[PAYLOAD], entry, value, half)
