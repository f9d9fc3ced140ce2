"""What flows into a selection kernel, and where the rest goes.

Every form of feedback is `work = source + factor · base`, followed by a selection from `work`:

    memory      base is the residual, factor 1, and what is not sent is kept as the new residual
    EF21        base is the estimate h, factor −1, and nothing is kept
    momentum    base is the velocity, factor β, and all of it is kept

A *flow* is an int64 table with a row for each vector, and the columns below. They hold addresses
(BASE and KEPT are 0 for none). So one compiled kernel reads rows of any stride, read-only arrays
and separate tensors, without a copy. An array's shape is checked where its address is taken.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from mpigc.compression.machine import (
    LANES,
    bytes_of,
    if_above,
    largest,
    largest_finite,
    load,
    magnitude,
    magnitudes,
    pointer,
    prefetch,
    saturated_sum,
    store,
)
from mpigc.jit import kernel
from mpigc.layout import Layout

PAYLOAD, KEY, FINITE, BASE, KEPT, SOURCES = range(6)  # then one source for each tensor

RUN = 2048  # entries that are handled at a time, so that they stay in the first-level cache
_LEAD = 1024  # entries by which prefetching runs ahead

# Parts of kernels. A `stage` is left as a call, so that its loop has all the registers to itself.
inner = register_jitable(forceinline=True, error_model="numpy", _nrt=False)
stage = register_jitable(error_model="numpy", _nrt=False)


@kernel()
def address_of(array: np.ndarray) -> Any:
    """Return `array.ctypes.data`, four times as fast."""
    return np.int64(array.ctypes.data)


def checked_address(array: np.ndarray, shape: tuple[int, ...], dtype: Any) -> int:
    """Return the address of a vector or of rows, whose entries must be adjacent."""
    if array.shape != shape or array.dtype != dtype:
        raise ValueError(f"expected {shape} {np.dtype(dtype)}, got {array.shape} {array.dtype}")
    if array.strides[-1] != array.itemsize and shape[-1] > 1 and array.size:
        raise ValueError("the entries of each row must be adjacent in memory")
    return address_of(array)


def row_addresses(array: np.ndarray, width: int, dtype: Any, rows: np.ndarray) -> np.ndarray:
    first = checked_address(array, (len(array), width), dtype)
    return _addresses_of_rows(first, array.strides[0], len(array), rows)


@kernel()
def _addresses_of_rows(first: int, stride: int, count: int, rows: np.ndarray) -> np.ndarray:
    addresses = np.empty(len(rows), np.int64)
    for number, row in enumerate(rows):
        if not 0 <= row < count:
            raise IndexError("there is no such row")
        addresses[number] = first + stride * row
    return addresses


@kernel()
def start_flow(
    sources: np.ndarray,
    first_source: int,
    source_stride: int,
    keys: np.ndarray,
    first_payload: int,
    payload_stride: int,
    value_bytes: int,
    nbytes: int,
) -> np.ndarray:
    """Return a flow without feedback, and clear each payload's padding and positions."""
    flow = np.empty((len(keys), SOURCES + len(sources)), np.int64)
    for number, row in enumerate(flow):
        row[PAYLOAD], row[KEY] = first_payload + number * payload_stride, keys[number]
        row[FINITE], row[BASE], row[KEPT] = 1, 0, 0
        for tensor, source in enumerate(sources):
            row[SOURCES + tensor] = first_source + number * source_stride + source
        for word in range(max(value_bytes // 8 - 1, 0), nbytes // 8):
            pointer(row[PAYLOAD], nbytes)[word] = 0
    return flow


def cut_into_runs(layout: Layout) -> np.ndarray:
    """Return rows of (tensor, start, count) that cover the flat vector in order."""
    offsets = np.array(layout.offsets)
    starts = np.union1d(offsets[:-1], np.arange(0, layout.size, RUN))
    starts = starts[starts < layout.size]
    tensors = np.searchsorted(offsets, starts, side="right") - 1
    return np.column_stack([tensors, starts, np.diff(starts, append=layout.size)])


@inner
def entry_address(address: Any, index: int, like: Any) -> int:
    return address + index * bytes_of(like)


@inner
def terms_of(row: Any, factor: Any, tensor: int) -> tuple[Any, Any, Any]:
    """Return (source, factor, base) for a tensor. No base is 0 times the source."""
    source = pointer(row[SOURCES + tensor], factor)
    if row[BASE]:
        return source, factor, pointer(row[BASE], factor)
    return source, factor - factor, source


@inner
def mix(terms: Any, index: int, count: int, work: Any, place: int) -> Any:
    """Write up to 16 entries, from `index` on, to `work[place:]`. Return their magnitudes.

    The sum saturates: finite terms may overflow, and an infinity would stay in a residual for good.
    """
    source, factor, base = terms
    mixed = saturated_sum(load(source, index, count), factor, load(base, index, count))
    store(work, place, count, mixed)
    return magnitudes(mixed)


@inner
def look_ahead(terms: Any, index: int) -> None:
    prefetch(terms[0], index + _LEAD)
    prefetch(terms[2], index + _LEAD)


@inner
def work_entry(terms: Any, index: int) -> Any:
    """Return the one entry that `mix` would write."""
    source, factor, base = terms
    limit = largest_finite(factor)
    return max(-limit, min(source[index] + factor * base[index], limit))


@inner
def mix_span(terms: Any, start: int, count: int, work: Any, place: int) -> None:
    whole = count & -LANES
    for done in range(0, whole, LANES):
        look_ahead(terms, start + done)
        mix(terms, start + done, LANES, work, place + done)
    mix(terms, start + whole, count - whole, work, place + whole)


@inner
def mix_run(row: Any, factor: Any, run: Any, address: int) -> None:
    """Write one run of `work` to its place in the vector at `address`."""
    mix_span(terms_of(row, factor, run[0]), run[1], run[2], pointer(address, factor), run[1])


@kernel()
def keep_all(first: int, last: int, flow: np.ndarray, factor: Any, runs: np.ndarray) -> None:
    """Write the whole of `work` to KEPT."""
    for unit in range(first, last):
        row = flow[unit // len(runs)]
        mix_run(row, factor, runs[unit % len(runs)], row[KEPT])


@kernel()
def find_nonfinite(first: int, last: int, flow: np.ndarray, like: Any, runs: np.ndarray) -> bool:
    """Clear FINITE in each row whose source has an infinity or a NaN. Say if there was one."""
    found = False
    # Backwards, so that the pass which follows starts on what is still in the cache.
    for unit in range(last - 1, first - 1, -1):
        row, run = flow[unit // len(runs)], runs[unit % len(runs)]
        if not all_finite(pointer(row[SOURCES + run[0]], like), run[1], run[2]):
            row[FINITE], found = 0, True
    return found


@inner
def all_finite(floats: Any, start: int, count: int) -> bool:
    best = magnitudes(load(floats, start, count % LANES))
    for index in range(start + count - LANES, start - 1, -LANES):
        new = magnitudes(load(floats, index, LANES))
        best = if_above(new, best, new, best)
    return largest(best) <= magnitude(largest_finite(floats[start]))


@inner
def send_value(payload: int, entry: int, value: Any, half: bool) -> Any:
    """Write one value of a payload, and return what rounding left of it."""
    if not half:
        pointer(payload, value)[entry] = value
        return value - value
    # bfloat16 is the upper half of a float32: round to nearest even, but never up to infinity.
    bits = magnitude(np.float32(value))
    upper = min((bits + 0x7FFF + (bits >> 16 & 1)) >> 16, 0x7F7F)
    pointer(payload, np.uint16(0))[entry] = upper | (0x8000 if value < 0 else 0)
    return value - sent_value(payload, entry, value, half)


@inner
def sent_value(payload: int, entry: int, like: Any, half: bool) -> Any:
    """Read one value of a payload."""
    if half:
        return np.uint32(pointer(payload, np.uint16(0))[entry] << 16).view(np.float32)
    return pointer(payload, like)[entry]
