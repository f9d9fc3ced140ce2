"""Top-K: the values of largest magnitude, and their indices in the Elias–Fano code."""

import threading
from typing import Any

import numpy as np

from mpigc.compression.candidates import Entries, choose, estimate_floor, gather, room_for
from mpigc.compression.flow import (
    BASE,
    KEPT,
    PAYLOAD,
    RUN,
    SOURCES,
    all_finite,
    send_value,
)
from mpigc.compression.machine import pointer
from mpigc.compression.positions import position_bytes, read_positions, write_positions
from mpigc.compression.sparse import SparseCodec, quotas
from mpigc.errors import InputError
from mpigc.jit import kernel, spread, useful_threads
from mpigc.layout import Layout

_MOST_ENTRIES = 2**32  # indices are uint32
_SMALL = 1 << 19  # entries below which a call's overhead shows, and threads do not pay


class TopKCodec(SparseCodec):
    sends_largest = True

    def __init__(
        self, layout: Layout, ratio: float, scope: str = "tensor", half: bool = False
    ) -> None:
        if layout.size > _MOST_ENTRIES:
            raise InputError("Top-K takes at most 2³² entries. Use maxpool for this model.")
        self.quotas = quotas(layout, ratio, scope)
        entries = int(self.quotas[:, 2].sum())
        super().__init__(layout, entries, position_bytes(layout.size, entries), half)
        one_small_tensor = len(layout.shapes) == 1 and 0 < layout.size < _SMALL
        self._small_size = layout.size if one_small_tensor else None
        self._blank = np.zeros(self.nbytes * one_small_tensor, np.uint8)
        # A group is (first run, last run, entries to keep, their place in the payload).
        run_spans, wanted = np.searchsorted(self.runs[:, 1], self.quotas[:, :2]), self.quotas[:, 2]
        self.groups = np.column_stack([run_spans, wanted, wanted.cumsum() - wanted])
        self._kept_lists: dict[tuple[int, int], Entries] = {}
        # Runs and groups as one array, since each argument slows a call down.
        self._table = np.vstack([np.pad(self.runs, [(0, 0), (0, 1)]), self.groups])

    def select(self, flow: np.ndarray, factor: Any) -> None:
        if len(flow) < useful_threads(self.layout.size):
            for row in flow:
                self._select_with_threads(row, factor)
        else:
            plan = self.runs, self.groups, self.value_bytes, self.half
            spread(_select_rows, len(flow), len(flow) * self.layout.size, flow, factor, *plan)

    def _select_with_threads(self, row: np.ndarray, factor: Any) -> None:
        """Threads share the search of each large group, and take the small ones whole."""
        indices, lengths = np.empty(self.entries, np.uint32), self.groups[:, 1] - self.groups[:, 0]
        large = 2 * useful_threads(self.layout.size) * lengths > len(self.runs)
        for first, last, wanted, entry in self.groups[large].tolist():
            chosen = self._choose_with_threads(row, factor, self.runs[first:last], wanted)
            _send(row, chosen, indices, entry, self.half)
        small, ends, runs = self.groups[~large], lengths[~large].cumsum(), lengths[~large].sum()

        def select_small(first: int, last: int) -> None:
            own = small[(first < ends) & (ends <= last)]
            _select_groups(row, factor, self.runs, own, indices, self.half)

        spread(select_small, runs, runs * RUN)
        write_positions(row[PAYLOAD] + self.value_bytes, self.layout.size, indices)

    def _choose_with_threads(
        self, row: np.ndarray, factor: Any, runs: np.ndarray, wanted: int
    ) -> Entries:
        parts = np.array_split(runs, min(len(runs), useful_threads(len(runs) * RUN)))
        room, floor = room_for(len(parts[0]), wanted), estimate_floor(row, factor, runs, wanted)
        found = self._lists(len(parts) * room)

        def search(part: int, _: int) -> int:
            own = slice(part * room, (part + 1) * room)
            return gather(row, factor, parts[part], wanted, floor, (found[0][own], found[1][own]))

        total, *others = spread(search, len(parts), len(runs) * RUN)
        for part, count in enumerate(others, 1):
            for array in found:
                array[total : total + count] = array[part * room : part * room + count]
            total += count
        return choose(row, factor, runs, wanted, found, total)

    def _lists(self, length: int) -> Entries:
        """Keep a calling thread's lists of candidates: fresh pages would cost what threads save."""
        if (key := (threading.get_ident(), length)) not in self._kept_lists:
            self._kept_lists[key] = np.empty(length, np.uint32), np.empty(length, self.layout.dtype)
        return self._kept_lists[key]

    def compress(self, vector: np.ndarray, key: int, residual: np.ndarray | None) -> np.ndarray:
        """Do all for a small vector in one call, since the calls would cost more than the work."""
        if residual is not None and len(residual) == len(vector) == self._small_size:
            out = self._blank.copy()
            if _select_small(vector, residual, out, self._table, self.value_bytes, self.half):
                return out
        return super().compress(vector, key, residual)

    def locate(self, payloads: np.ndarray) -> np.ndarray:
        return read_positions(payloads + self.value_bytes, self.layout.size, self.entries)


@kernel()
def _send(
    row: np.ndarray, chosen: Entries, all_indices: np.ndarray, first: int, half: bool
) -> None:
    """Write a group's values from entry `first` on, and list its indices with the others'."""
    (indices, values), payload, kept = chosen, row[PAYLOAD], row[KEPT]
    listed = all_indices[first:]
    for entry in range(len(values)):
        listed[entry] = indices[entry]
        rounding_error = send_value(payload, first + entry, values[entry], half)
        if half and kept:
            pointer(kept, values[entry])[indices[entry]] = rounding_error


@kernel()
def _select_groups(
    row: np.ndarray,
    factor: Any,
    runs: np.ndarray,
    groups: np.ndarray,
    indices: np.ndarray,
    half: bool,
) -> None:
    room = 0
    for group in groups:
        room = max(room, room_for(group[1] - group[0], group[2]))
    found = np.empty(room, np.uint32), np.empty(room, type(factor))
    for group in groups:
        own, wanted = runs[group[0] : group[1]], group[2]
        floor = estimate_floor(row, factor, own, wanted)
        count = gather(row, factor, own, wanted, floor, found)
        _send(row, choose(row, factor, own, wanted, found, count), indices, group[3], half)


@kernel()
def _select_rows(
    first: Any,
    last: Any,
    flow: np.ndarray,
    factor: Any,
    runs: np.ndarray,
    groups: np.ndarray,
    value_bytes: int,
    half: bool,
) -> None:
    indices = np.empty(groups[:, 2].sum(), np.uint32)
    for number in range(first, last if len(groups) else first):
        row = flow[number]
        _select_groups(row, factor, runs, groups, indices, half)
        write_positions(row[PAYLOAD] + value_bytes, runs[-1, 1] + runs[-1, 2], indices)


@kernel(nogil=False)  # releasing the GIL would take a twentieth of the call
def _select_small(
    vector: np.ndarray,
    residual: np.ndarray,
    out: np.ndarray,
    table: np.ndarray,
    value_bytes: int,
    half: bool,
) -> bool:
    """Select from one tensor with memory. If it is not finite, do nothing and return False."""
    one, flow = residual.dtype.type(1), np.zeros((1, SOURCES + 1), np.int64)
    flow[0, SOURCES], flow[0, PAYLOAD] = vector.ctypes.data, out.ctypes.data
    flow[0, BASE] = flow[0, KEPT] = residual.ctypes.data
    finite = all_finite(pointer(flow[0, SOURCES], one), 0, len(vector))
    runs, groups = table[:-1], table[-1:]
    _select_rows(np.int64(0), np.int64(finite), flow, one, runs, groups, value_bytes, half)
    return finite
