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
    entry_address,
    inner,
    mix,
    send_value,
    work_entry,
)
from mpigc.compression.machine import LANES, bits_at_least, magnitude, magnitudes, pointer, repeated
from mpigc.compression.positions import position_bytes, read_positions, write_positions
from mpigc.compression.quotas import quotas
from mpigc.compression.sparse import SparseCodec
from mpigc.jit import kernel, spread
from mpigc.layout import Layout
from mpigc.randomness import random_bits


class TopKCodec(SparseCodec):
    def __init__(
        self, layout: Layout, ratio: float, scope: str = "tensor", half: bool = False
    ) -> None:
        self.quotas = quotas(layout, ratio, scope)
        entries = int(self.quotas[:, 2].sum())
        super().__init__(layout, entries, position_bytes(layout.size, entries), half)
        run_spans = np.searchsorted(self.runs[:, 1], self.quotas[:, :2])
        self.groups = np.column_stack([run_spans, self.quotas[:, 2]])

    def select(self, flow: np.ndarray, factor: Any) -> None:
        entries = len(flow) * self.layout.size
        payload_format = self.value_bytes, self.half
        spread(
            _select_rows, len(flow), entries, flow, factor, self.runs, self.groups, *payload_format
        )

    def locate(self, payloads: np.ndarray) -> np.ndarray:
        return read_positions(payloads + self.value_bytes, self.layout.size, self.entries)


@kernel()
def _nth_largest(values: np.ndarray, rank: int) -> tuple[int, int]:
    """Return the magnitude of that rank (from 1), and how many of its ties are within the rank."""
    keys, count = np.empty(len(values), np.int64), len(values)
    for index in range(count):
        keys[index] = magnitude(values[index])
    tally = np.empty(min(count + 2, 2048), np.int32)
    while True:  # each turn narrows the keys to the bucket of a histogram that holds the rank
        low = high = keys[0]
        for index in range(count):
            low, high = min(low, keys[index]), max(high, keys[index])
        if low == high:
            return low, rank
        shift = max(0, leading_zeros(min(count, 1024)) - leading_zeros(high - low) + 1)
        bucket = (high - low) >> shift
        tally[: bucket + 1] = 0
        for index in range(count):
            tally[np.uint64((keys[index] - low) >> shift)] += 1
        while tally[bucket] < rank:
            rank -= tally[bucket]
            bucket -= 1
        members = 0
        for index in range(count):
            keys[np.uint64(members)] = key = keys[index]
            members += (key - low) >> shift == bucket
        count = members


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
        values[sample] = work_entry(row, factor, runs[run, 0], index)
    return _nth_largest(values, rank)[0]


@kernel()
def _prune(kept: int, indices: np.ndarray, values: np.ndarray, wanted: int) -> int:
    """Move the best candidates to the front, put the rest back, and return the new floor."""
    least, ties = _nth_largest(values, wanted)
    count = 0
    for candidate in range(len(values)):
        index, value = indices[candidate], values[candidate]
        tied = magnitude(value) == least
        wins = (magnitude(value) > least) | (tied & (ties > 0))
        ties -= tied
        indices[np.uint64(count)], values[np.uint64(count)] = index, value
        count += wins
        if kept and not wins:
            pointer(kept, value)[index] = value
    return least + 1


@inner
def _bits_reaching(work: Any, start: int, count: int, floor: int) -> int:
    """Mark which of up to 64 entries have at least the magnitude `floor`."""
    marks = 0
    for lane in range(0, 64, LANES):
        new = magnitudes(work, start + lane, count - lane)
        marks |= bits_at_least(new, repeated(floor, new)) << lane
    return marks if count >= 64 else marks & ((1 << count) - 1)


@kernel()
def _gather(
    row: np.ndarray,
    factor: Any,
    runs: np.ndarray,
    wanted: int,
    floor: int,
    indices: np.ndarray,
    values: np.ndarray,
) -> int:
    """Take out candidates that include the best `wanted` of those that reach `floor`."""
    scratch = np.empty(RUN, type(factor))
    count = 0
    for run in runs:
        start, length = run[1], run[2]
        if count + length > len(values):
            floor, count = _prune(row[KEPT], indices, values[:count], wanted), wanted
        address = (
            entry_address(row[KEPT], start, factor) if row[KEPT] else np.int64(scratch.ctypes.data)
        )
        mix(row, factor, run[0], start, length, address)
        work = pointer(address, factor)
        for block in range(0, length, 64):
            marks = _bits_reaching(work, block, length - block, floor)
            while marks:
                index = block + trailing_zeros(marks)
                indices[np.uint64(count)], values[np.uint64(count)] = start + index, work[index]
                work[index] = 0
                marks &= marks - 1
                count += 1
    scratch[0] = 0
    return count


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
    indices = np.empty(3 * entries + 2 * RUN, np.int64)
    values = np.empty(len(indices), type(factor))
    for number in range(first, last):
        row, entry = flow[number], 0
        for group in groups:
            own, wanted = runs[group[0] : group[1]], group[2]
            room = slice(entry, entry + 3 * wanted + 2 * RUN)
            floor = _estimate_floor(row, factor, own, wanted)
            count = _gather(row, factor, own, wanted, floor, indices[room], values[room])
            if count < wanted:
                again = row.copy()
                if row[KEPT]:
                    for candidate in range(entry, entry + count):
                        pointer(row[KEPT], factor)[indices[candidate]] = values[candidate]
                    again[BASE] = 0
                    again[SOURCES:] = row[KEPT]
                count = _gather(again, factor, own, wanted, floor * 0, indices[room], values[room])
            _prune(row[KEPT], indices[room], values[entry : entry + count], wanted)
            entry += wanted
        for entry in range(entries):
            left = send_value(row[PAYLOAD], entry, values[entry], half)
            if half and row[KEPT]:
                pointer(row[KEPT], factor)[indices[entry]] = left
        if entries:
            write_positions(
                row[PAYLOAD] + value_bytes, runs[-1, 1] + runs[-1, 2], indices[:entries]
            )
