"""Codecs: the payload of a whole model's vector, and how to add it to another vector.

A payload has a fixed size and no header. It holds the values, then whatever says where they
belong, each padded to 8 bytes. A vector that is not finite has NaN for every value.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from mpigc.compression.flow import (
    KEPT,
    KEY,
    PAYLOAD,
    RUN,
    SOURCES,
    cut_into_runs,
    entry_address,
    find_nonfinite,
    keep_all,
    mix,
    row_addresses,
)
from mpigc.compression.machine import pointer
from mpigc.errors import InputError
from mpigc.jit import kernel, spread
from mpigc.layout import Layout

_NAN_BYTE = 0xFF  # a float of any width that is made of these is a NaN


def padded(nbytes: int) -> int:
    return -(-nbytes // 8) * 8


class Codec(ABC):
    """A compressor bound to a layout. It has no state, and handles many vectors in a call."""

    dense = False  # the payload is the vector itself
    data_independent = False  # the key alone says which entries are sent

    def __init__(
        self, layout: Layout, entries: int, other_bytes: int = 0, half: bool = False
    ) -> None:
        if layout.dtype not in (np.float32, np.float64):
            raise InputError(f"Cannot compress {layout.dtype}: use float32 or float64.")
        self.layout = layout
        self.entries = entries
        self.half = half
        self.value_size = 2 if half else layout.dtype.itemsize
        self.value_bytes = padded(entries * self.value_size)
        self.nbytes = self.value_bytes + padded(other_bytes)
        self.runs = cut_into_runs(layout)
        self.one = layout.dtype.type(1)

    @abstractmethod
    def select(self, flow: np.ndarray, factor: Any) -> None:
        """Write the payload of each row of a finite flow, and keep the rest where it says."""

    @abstractmethod
    def add_each(self, targets: np.ndarray, payloads: np.ndarray, weights: np.ndarray) -> None:
        """Add the weighted payload at each address in `payloads` to the vector at its target."""

    def pack(self, vectors: np.ndarray, keys: np.ndarray, out: np.ndarray) -> np.ndarray:
        """Compress each row of `vectors`, without feedback. Return which of them were finite."""
        flow = self.start_flow(self.vector_addresses(vectors)[:, None], keys, out)
        finite = self.screen(flow, out)
        self.select(flow[finite], self.one)
        return finite

    def add(
        self, target: np.ndarray, payloads: np.ndarray, rows: np.ndarray, weights: np.ndarray
    ) -> None:
        """Add `weights[i] * payloads[rows[i]]` to `target`, in order. Weight 0 skips a row."""
        weights = np.asarray(weights, np.float64)
        used = weights != 0
        addresses = self.payload_addresses(payloads)[rows][used]
        targets = self.vector_addresses(target[None]).repeat(len(addresses))
        self.add_each(targets, addresses, weights[used])

    def finite(self, payloads: np.ndarray) -> np.ndarray:
        """Say which payloads came from a finite vector."""
        first_values = payloads[..., : self.value_size]
        return (first_values != _NAN_BYTE).any(axis=-1) | (self.entries == 0)

    def vector_addresses(self, vectors: np.ndarray) -> np.ndarray:
        return row_addresses(vectors, self.layout.size, self.layout.dtype)

    def payload_addresses(self, payloads: np.ndarray) -> np.ndarray:
        return row_addresses(payloads, self.nbytes, np.uint8)

    def start_flow(self, sources: np.ndarray, keys: np.ndarray, out: np.ndarray) -> np.ndarray:
        """Return a flow without feedback from the addresses `sources` to the rows of `out`."""
        if not len(sources) == len(keys) == len(out):
            raise ValueError("each vector needs one key and one row for its payload")
        flow = np.zeros((len(out), SOURCES + len(self.layout.shapes)), np.int64)
        flow[:, PAYLOAD] = self.payload_addresses(out)
        flow[:, KEY] = np.asarray(keys, np.uint64).view(np.int64)
        flow[:, SOURCES:] = sources
        out[:, max(self.value_bytes - 8, 0) :] = 0  # padding, and bits that are only ever set
        return flow

    def screen(self, flow: np.ndarray, out: np.ndarray) -> np.ndarray:
        """Return which rows of a flow are finite, and write the payloads of the others."""
        finite = np.ones(len(flow), np.bool_)
        if any(self.over_runs(find_nonfinite, flow, self.one, finite)):
            self.mark_nonfinite(out, ~finite)
        return finite

    def mark_nonfinite(self, out: np.ndarray, rows: np.ndarray) -> None:
        out[rows] = 0
        out[rows, : self.entries * self.value_size] = _NAN_BYTE

    def keep_all(self, flow: np.ndarray, factor: Any) -> None:
        self.over_runs(keep_all, flow, factor)

    def over_runs(self, function: Any, flow: np.ndarray, factor: Any, *more: Any) -> list[Any]:
        units, entries = len(flow) * len(self.runs), len(flow) * self.layout.size
        return spread(function, units, entries, flow, factor, self.runs, *more)


class DenseCodec(Codec):
    """No compression."""

    dense = True

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout, layout.size)

    def select(self, flow: np.ndarray, factor: Any) -> None:
        self.over_runs(_send_all, flow, factor)

    def add_each(self, targets: np.ndarray, payloads: np.ndarray, weights: np.ndarray) -> None:
        size, weights = self.layout.size, weights.astype(self.layout.dtype)
        spread(_add_dense, size, size * len(targets), targets, payloads, weights)


@kernel()
def _send_all(first: int, last: int, flow: np.ndarray, factor: Any, runs: np.ndarray) -> None:
    for unit in range(first, last):
        row, run = flow[unit // len(runs)], runs[unit % len(runs)]
        mix(row, factor, run[0], run[1], run[2], entry_address(row[PAYLOAD], run[1], factor))
        if row[KEPT]:
            kept = pointer(row[KEPT], factor)
            for index in range(run[1], run[1] + run[2]):
                kept[index] = 0


@kernel()
def _add_dense(
    first: int, last: int, targets: np.ndarray, payloads: np.ndarray, weights: np.ndarray
) -> None:
    for start in range(first, last, RUN):
        for number, weight in enumerate(weights):
            target, values = pointer(targets[number], weight), pointer(payloads[number], weight)
            for index in range(start, min(start + RUN, last)):
                target[index] += weight * values[index]
