"""Exact Top-K in one pass. Of entries that tie, the first are kept.

A sample gives a floor that a few more than K entries reach. One pass then takes those candidates
out of the residual, and the few that lose are put back. Too many candidates raise the floor on the
way. Too few, which is rare, cost a second pass.
"""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros, trailing_zeros

from mpigc.compression.flow import (
    BASE,
    KEPT,
    PAYLOAD,
    RUN,
    SOURCES,
    all_finite,
    entry_address,
    inner,
    look_ahead,
    mix,
    send_value,
    terms_of,
    work_entry,
)
from mpigc.compression.machine import LANES, bits_at_least, count_bits, magnitude, pointer, repeated
from mpigc.compression.positions import position_bytes, read_positions, write_positions
from mpigc.compression.sparse import SparseCodec, quotas
from mpigc.errors import InputError
from mpigc.jit import kernel, spread, useful_threads
from mpigc.layout import Layout
from mpigc.randomness import random_bits

_SMALL = 1 << 19


class TopKCodec(SparseCodec):
    def __init__(
        self, layout: Layout, ratio: float, scope: str = "tensor", half: bool = False
    ) -> None:
        if layout.size > 2**32:
            raise InputError("Top-K takes at most 2³² entries. Use maxpool for this model.")
        self.quotas = quotas(layout, ratio, scope)
        entries = int(self.quotas[:, 2].sum())
        super().__init__(layout, entries, position_bytes(layout.size, entries), half)
        self._small_size = layout.size if layout.size < _SMALL and len(layout.shapes) == 1 else -1
        run_spans = np.searchsorted(self.runs[:, 1], self.quotas[:, :2])
        self.groups = np.column_stack([run_spans, self.quotas[:, 2]])

    def select(self, flow: np.ndarray, factor: Any) -> None:
        if len(flow) < useful_threads(self.layout.size):
            for row in flow:
                self._select_with_threads(row, factor)
        else:
            plan = self.runs, self.groups, self.value_bytes, self.half
            spread(_select_rows, len(flow), len(flow) * self.layout.size, flow, factor, *plan)

    def _select_with_threads(self, row: np.ndarray, factor: Any) -> None:
        chosen = np.empty(self.entries, np.uint32), np.empty(self.entries, self.layout.dtype)
        entry = 0
        for first, last, wanted in self.groups.tolist():
            runs = self.runs[first:last]
            floor = _estimate_floor(row, factor, runs, wanted)
            parts = spread(_gather, len(runs), len(runs) * RUN, row, factor, runs, wanted, floor)
            indices, values = map(np.concatenate, zip(*parts, strict=True))
            _choose(row, factor, runs, indices, values, *(own[entry:][:wanted] for own in chosen))
            entry += wanted
        _send(row, *chosen, self.layout.size, self.value_bytes, self.half)

    def compress(self, vector: np.ndarray, key: int, residual: np.ndarray | None) -> np.ndarray:
        """Do all for a small vector in one call, since the calls would cost more than the work."""
        if residual is not None and len(residual) == len(vector) == self._small_size:
            out = np.zeros(self.nbytes, np.uint8)
            if _select_small(
                vector, residual, out, self.runs, self.groups, self.value_bytes, self.half
            ):
                return out
        return super().compress(vector, key, residual)

    def locate(self, payloads: np.ndarray) -> np.ndarray:
        return read_positions(payloads + self.value_bytes, self.layout.size, self.entries)


@kernel()
def _nth_largest(values: np.ndarray, rank: int) -> tuple[int, int]:
    """Return the magnitude of that rank (from 1), and how many of its ties are within the rank."""
    while True:  # each turn narrows the values to the bucket of a histogram that holds the rank
        low = high = magnitude(values[0])
        for index in range(len(values)):
            low, high = min(low, magnitude(values[index])), max(high, magnitude(values[index]))
        if low == high:
            return low, rank
        shift = max(0, leading_zeros(min(len(values), 2048)) - leading_zeros(high - low) + 1)
        bucket = (high - low) >> shift
        tally = np.zeros(bucket + 1, np.uint32)
        for index in range(len(values)):
            tally[np.uint64((magnitude(values[index]) - low) >> shift)] += 1
        while tally[bucket] < rank:
            rank -= tally[bucket]
            bucket -= 1
        members, count = np.empty(tally[bucket] + 1, values.dtype), 0
        for index in range(len(values)):
            members[np.uint64(count)] = values[index]
            count += (magnitude(values[index]) - low) >> shift == bucket
        values = members[:count]


@kernel()
def _estimate_floor(row: np.ndarray, factor: Any, runs: np.ndarray, wanted: int) -> int:
    start = runs[0, 1]
    size = runs[-1, 1] + runs[-1, 2] - start
    samples = int(size ** (2 / 3) / 2)
    expected = samples * wanted / size
    rank = int(expected + 3 * expected**0.5 + 2)
    if 2 * rank > samples:
        return 0
    values, spacing, run = np.empty(samples, type(factor)), size // samples, 0
    for sample in range(samples):  # jittered, since a fixed step could stay in one column
        jitter = np.int64(random_bits(np.uint64(0), np.uint64(sample)) >> np.uint64(32))
        index = start + sample * spacing + (jitter * spacing >> 32)
        while index >= runs[run, 1] + runs[run, 2]:
            run += 1
        values[sample] = work_entry(terms_of(row, factor, runs[run, 0]), index)
    return _nth_largest(values, rank)[0]


@kernel()
def _prune(kept: int, indices: np.ndarray, values: np.ndarray, wanted: int) -> int:
    """Move the best candidates to the front, put the rest back, and return the new floor."""
    least, ties = _nth_largest(values, wanted)
    spare = np.empty(1, values.dtype)
    nowhere = np.int64(spare.ctypes.data)
    count = 0
    for candidate in range(len(values)):  # without a branch, which could not be predicted
        index, value = indices[candidate], values[candidate]
        wins = magnitude(value) >= least + (ties <= 0)
        ties -= magnitude(value) == least
        indices[np.uint64(count)], values[np.uint64(count)] = index, value
        count += wins
        back = (entry_address(kept, np.int64(index), value) - nowhere) * ((kept != 0) & (not wins))
        pointer(nowhere + back, value)[0] = value
    spare[0] = 0
    return least + 1


@inner
def _mark_block(terms: Any, index: int, count: int, work: Any, floor: int) -> int:
    """Mix up to 64 entries, and return a bit for each one whose magnitude reaches `floor`."""
    marks = 0
    for lane in range(0, 64, LANES):
        look_ahead(terms, index + lane + RUN)
        new = mix(terms, index + lane, count - lane, work, index + lane)
        marks |= bits_at_least(new, repeated(floor, new)) << lane
    return marks if count == 64 else marks & ((1 << count) - 1)


@inner
def _list_marks(marks: int, start: int, indices: Any, count: int) -> int:
    """Append the marked indices, four at a time: writing too many is cheaper than a branch."""
    total = count + count_bits(marks)
    while True:
        for extra in range(4):
            indices[np.uint64(count + extra)] = start + trailing_zeros(marks)
            marks &= marks - 1
        count += 4
        if not marks:
            return total


@kernel()
def _gather(
    first: int, last: int, row: np.ndarray, factor: Any, runs: np.ndarray, wanted: int, floor: int
) -> tuple[np.ndarray, np.ndarray]:
    """Take out candidates that include the best `wanted` of those that reach `floor`."""
    room = min(2 * wanted + 2 * RUN, (last - first) * RUN)
    indices, values = np.empty(room + 4, np.uint32), np.empty(room + RUN, type(factor))
    count = 0
    for run in runs[first:last]:
        start, stop, terms = run[1], run[1] + run[2], terms_of(row, factor, run[0])
        if count + run[2] > room:
            floor, count = _prune(row[KEPT], indices, values[:count], wanted), wanted
        # Where nothing is kept, the run is mixed into the spare end of `values`.
        spare = entry_address(np.int64(values.ctypes.data), room - start, factor)
        work, earlier = pointer(row[KEPT] or spare, factor), count
        for index in range(start, stop, 64):
            if index + 64 <= stop:
                marks = _mark_block(terms, index, 64, work, floor)
            else:
                marks = _mark_block(terms, index, stop - index, work, floor)
            count = _list_marks(marks, index, indices, count)
        for candidate in range(np.uint64(earlier), np.uint64(count)):
            values[candidate] = work[indices[candidate]]
            work[indices[candidate]] = 0
    return indices[:count], values[:count]


@kernel()
def _choose(
    row: np.ndarray,
    factor: Any,
    runs: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    chosen_indices: np.ndarray,
    chosen_values: np.ndarray,
) -> None:
    """Fill the chosen from the candidates or, if they are too few, from a pass without a floor."""
    wanted = len(chosen_values)
    if len(values) < wanted:
        again = row.copy()
        if row[KEPT]:
            for candidate, value in enumerate(values):
                pointer(row[KEPT], factor)[indices[candidate]] = value
            again[BASE] = 0
            again[SOURCES:] = row[KEPT]
        zero = np.int64(0)
        indices, values = _gather(zero, len(runs), again, factor, runs, wanted, zero)
    _prune(row[KEPT], indices, values, wanted)
    for entry in range(wanted):
        chosen_indices[entry], chosen_values[entry] = indices[entry], values[entry]


@kernel()
def _send(
    row: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    size: int,
    value_bytes: int,
    half: bool,
) -> None:
    payload, kept = row[PAYLOAD], row[KEPT]
    for entry in range(len(values)):
        left = send_value(payload, entry, values[entry], half)
        if half and kept:
            pointer(kept, values[entry])[indices[entry]] = left
    write_positions(payload + value_bytes, size, indices)


@kernel()
def _select_rows(
    first: int,
    last: int,
    flow: np.ndarray,
    factor: Any,
    runs: np.ndarray,
    groups: np.ndarray,
    value_bytes: int,
    half: bool,
) -> None:
    entries = groups[:, 2].sum()
    indices, values = np.empty(entries, np.uint32), np.empty(entries, type(factor))
    for number in range(first, last if entries else first):
        row, entry = flow[number], 0
        for group in groups:
            own, wanted = runs[group[0] : group[1]], group[2]
            floor = _estimate_floor(row, factor, own, wanted)
            found = _gather(np.int64(0), len(own), row, factor, own, wanted, floor)
            span = slice(entry, entry + wanted)
            _choose(row, factor, own, found[0], found[1], indices[span], values[span])
            entry += wanted
        _send(row, indices, values, runs[-1, 1] + runs[-1, 2], value_bytes, half)


@kernel()
def _select_small(
    vector: np.ndarray,
    residual: np.ndarray,
    out: np.ndarray,
    runs: np.ndarray,
    groups: np.ndarray,
    value_bytes: int,
    half: bool,
) -> bool:
    """Select from one tensor with memory. If it is not finite, do nothing and return False."""
    one, flow = residual.dtype.type(1), np.zeros((1, SOURCES + 1), np.int64)
    flow[0, SOURCES], flow[0, PAYLOAD] = vector.ctypes.data, out.ctypes.data
    flow[0, BASE] = flow[0, KEPT] = residual.ctypes.data
    finite = all_finite(pointer(flow[0, SOURCES], one), 0, len(vector))
    _select_rows(np.int64(0), np.int64(finite), flow, one, runs, groups, value_bytes, half)
    return finite
