"""Codecs: the payload of a whole model's vector, and how to add it to another vector.

A payload has a fixed size and no header. It holds the values, then whatever says where they
belong, each padded to 8 bytes. A vector that is not finite has NaN for every value.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from mpigc.compression.flow import (
    BASE,
    FINITE,
    KEPT,
    PAYLOAD,
    RUN,
    address_of,
    checked_address,
    cut_into_runs,
    entry_address,
    find_nonfinite,
    inner,
    keep_all,
    mix_run,
    row_addresses,
    sent_value,
    start_flow,
)
from mpigc.compression.machine import pointer
from mpigc.errors import InputError
from mpigc.jit import kernel, spread
from mpigc.layout import Layout

FLOATS = (np.dtype(np.float32), np.dtype(np.float64))

_BYTE = np.dtype(np.uint8)
_NAN_BYTE = 0xFF  # a float of any width that is made of these is a NaN
_HUGE = 3e38  # just below the largest bfloat16


@inner
def padded(nbytes: int) -> int:
    return -(-nbytes // 8) * 8


class Codec(ABC):
    """A compressor bound to a layout. It has no state, and handles many vectors in a call."""

    dense = False  # the payload is the vector itself
    keyed = False  # the payload may depend on the key
    sends_largest = False  # the payload always has the entry of largest magnitude

    def __init__(
        self, layout: Layout, entries: int, other_bytes: int = 0, half: bool = False
    ) -> None:
        if layout.dtype not in FLOATS:
            raise InputError(f"Cannot compress {layout.dtype}: use float32 or float64.")
        self.layout = layout
        self.entries = entries
        self.half = half
        self.value_size = 2 if half else layout.dtype.itemsize
        self.value_bytes = padded(entries * self.value_size)
        self.nbytes = self.value_bytes + padded(other_bytes)
        self.runs = cut_into_runs(layout)
        self.one: Any = layout.dtype.type(1)
        self._no_gaps = np.zeros(len(layout.shapes), np.int64)
        self._byte_offsets = np.array(layout.offsets[:-1], np.int64) * layout.dtype.itemsize

    @abstractmethod
    def select(self, flow: np.ndarray, factor: Any) -> None:
        """Write the payload of each row of a flow, and keep the rest where it says."""

    @abstractmethod
    def add_each(self, targets: np.ndarray, payloads: np.ndarray, weights: np.ndarray) -> None:
        """Add the payload at each address to the vector at its target, unless its weight is 0."""

    def pack_change(self, vector: np.ndarray, old: np.ndarray, key: int) -> np.ndarray:
        """Return the payload of `vector − old`, as a row. Neither is changed."""
        base = checked_address(old, vector.shape, vector.dtype)
        return self._pack_one(vector, key, -self.one, base, kept=0)

    def compress(self, vector: np.ndarray, key: int, residual: np.ndarray | None) -> np.ndarray:
        """Return the payload of one contiguous vector, with memory in `residual` if given."""
        base = 0 if residual is None else checked_address(residual, vector.shape, vector.dtype)
        return self._pack_one(vector, key, self.one, base, kept=base)[0]

    def _pack_one(
        self, vector: np.ndarray, key: int, factor: Any, base: int, kept: int
    ) -> np.ndarray:
        out = np.empty((1, self.nbytes), np.uint8)
        flow = self.flow_of_rows(vector[None], np.array([key], np.uint64), out)
        flow[0, BASE], flow[0, KEPT] = base, kept
        self.select(self.screen(flow, out), factor)
        return out

    def add(
        self, target: np.ndarray, payloads: np.ndarray, rows: np.ndarray, weights: np.ndarray
    ) -> None:
        """Add `weights[i] * payloads[rows[i]]` to `target`, in order. Weight 0 skips a row."""
        self.add_at(target, self.payload_addresses(payloads, rows), weights)

    def add_at(self, target: np.ndarray, payloads: np.ndarray, weights: np.ndarray) -> None:
        if len(payloads) != len(weights) or not target.flags.writeable:
            raise ValueError("adding needs a writable target, and a weight for each row")
        targets = np.empty_like(payloads)
        targets.fill(checked_address(target, (self.layout.size,), self.layout.dtype))
        self.add_each(targets, payloads, weights)

    def finite(self, payloads: np.ndarray) -> np.ndarray:
        """Say which payloads came from a finite vector."""
        first_values = payloads[..., : self.value_size]
        return (first_values != _NAN_BYTE).any(axis=-1) | (self.entries == 0)

    def payload_addresses(self, payloads: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return row_addresses(payloads, self.nbytes, _BYTE, rows)

    def flow_of_rows(self, vectors: np.ndarray, keys: np.ndarray, out: np.ndarray) -> np.ndarray:
        first = checked_address(vectors, (len(keys), self.layout.size), self.layout.dtype)
        return self._flow(self._no_gaps, first, vectors.strides[0], keys, out)

    def flow_of_tensors(self, addresses: Sequence[int], key: int, out: np.ndarray) -> np.ndarray:
        """Return the flow of separate tensors. The address 0 stands for one that is all zeros."""
        zeros = address_of(self._zeros)
        # A source is where the flat vector would start if the tensor were part of it.
        sources = np.array([address or zeros for address in addresses]) - self._byte_offsets
        return self._flow(sources, 0, 0, np.array([key], np.uint64), out)

    @cached_property
    def _zeros(self) -> np.ndarray:
        """What an unused tensor is read from. Pages that are never written take no memory."""
        return np.zeros(max(self.layout.sizes, default=0), self.layout.dtype)

    def _flow(
        self, sources: np.ndarray, first: int, stride: int, keys: np.ndarray, out: np.ndarray
    ) -> np.ndarray:
        payload = checked_address(out, (len(keys), self.nbytes), _BYTE)
        return start_flow(
            sources, first, stride, keys, payload, out.strides[0], self.value_bytes, self.nbytes
        )

    def screen(self, flow: np.ndarray, out: np.ndarray) -> np.ndarray:
        """Return the finite rows of a flow. Mark the others in it, and write their payloads."""
        if not any(self.over_runs(find_nonfinite, flow, self.one)):
            return flow
        self.mark_nonfinite(out, flow[:, FINITE] == 0)
        return flow[flow[:, FINITE] == 1]

    def sent_huge(self, flow: np.ndarray) -> bool:
        """Say whether a payload has a value as large as `mix` makes of an infinity or a NaN."""
        return _sent_huge(flow, self.entries, self.one, self.half)

    def mark_nonfinite(self, out: np.ndarray, rows: np.ndarray) -> None:
        out[rows] = 0
        out[rows, : self.entries * self.value_size] = _NAN_BYTE

    def keep_all(self, flow: np.ndarray, factor: Any) -> None:
        self.over_runs(keep_all, flow, factor)

    def over_runs(self, function: Any, flow: np.ndarray, factor: Any) -> list[Any]:
        units, entries = len(flow) * len(self.runs), len(flow) * self.layout.size
        return spread(function, units, entries, flow, factor, self.runs)


class DenseCodec(Codec):
    """No compression."""

    dense = True

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout, layout.size)

    def select(self, flow: np.ndarray, factor: Any) -> None:
        self.over_runs(_send_all, flow, factor)

    def add_each(self, targets: np.ndarray, payloads: np.ndarray, weights: np.ndarray) -> None:
        size = self.layout.size
        spread(_add_dense, size, size * len(targets), targets, payloads, weights, self.one)


@kernel()
def _sent_huge(flow: np.ndarray, entries: int, like: Any, half: bool) -> bool:
    found = False
    for payload in flow[:, PAYLOAD]:
        for entry in range(entries):
            found |= abs(sent_value(payload, entry, like, half)) > _HUGE
    return found


@kernel()
def _send_all(first: int, last: int, flow: np.ndarray, factor: Any, runs: np.ndarray) -> None:
    for unit in range(first, last):
        row, run = flow[unit // len(runs)], runs[unit % len(runs)]
        mix_run(row, factor, run, row[PAYLOAD])
        if row[KEPT]:
            kept = pointer(row[KEPT], factor)
            for index in range(run[1], run[1] + run[2]):
                kept[index] = 0


@kernel()
def _add_dense(
    first: int, last: int, targets: np.ndarray, payloads: np.ndarray, weights: np.ndarray, like: Any
) -> None:
    for start in range(first, last, RUN):
        for number, weight in enumerate(weights):
            target = pointer(entry_address(targets[number], start, like), like)
            values = pointer(entry_address(payloads[number], start, like), like)
            for index in range(min(RUN, last - start) if weight else 0):
                target[index] += type(like)(weight) * values[index]
