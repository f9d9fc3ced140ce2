"""What flows into a selection kernel, and where the rest goes.

Every form of feedback is `work = source + factor · base`, followed by a selection from `work`:

    memory      base is the residual, factor 1, and what is not sent is kept as the new residual
    EF21        base is the estimate h, factor −1, and nothing is kept
    momentum    base is the velocity, factor β, and all of it is kept

A *flow* is an int64 table with a row for each vector, and the columns below. They hold addresses,
with 0 for none. So one compiled kernel reads rows of any stride, read-only arrays and separate
tensors, without a copy. `row_addresses` and `tensor_addresses` do the bounds checks.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba.extending import register_jitable

from mpigc.compression.machine import magnitude, pointer
from mpigc.jit import kernel
from mpigc.layout import Layout

PAYLOAD, KEY, BASE, KEPT, SOURCES = range(5)  # then one source for each tensor

RUN = 2048  # entries that are handled at a time, so that they stay in the first-level cache

inner = register_jitable(forceinline=True, error_model="numpy", _nrt=False)


def row_addresses(array: np.ndarray, width: int, dtype: Any) -> np.ndarray:
    """Return the address of each row, having checked that it is `width` adjacent `dtype`s."""
    if array.dtype != dtype or array.shape[1:] != (width,):
        raise ValueError(f"expected rows of {width} {dtype}, got {array.shape} {array.dtype}")
    if width > 1 and len(array) and array.strides[1] != array.itemsize:
        raise ValueError("the entries of each row must be adjacent in memory")
    return array.ctypes.data + array.strides[0] * np.arange(len(array))


def tensor_addresses(tensors: Sequence[np.ndarray | None], layout: Layout) -> list[int]:
    """Return, for each tensor, where the flat vector would start if the tensor were part of it."""
    addresses = []
    for tensor, shape, offset in zip(
        tensors, layout.shapes.values(), layout.offsets[:-1], strict=True
    ):
        if tensor is None:
            addresses.append(0)
        elif tensor.shape == shape and tensor.dtype == layout.dtype and tensor.flags.c_contiguous:
            addresses.append(tensor.ctypes.data - offset * tensor.itemsize)
        else:
            raise ValueError(
                f"expected a C-contiguous {shape} {layout.dtype}, got {tensor.shape} {tensor.dtype}"
            )
    return addresses


def cut_into_runs(layout: Layout) -> np.ndarray:
    """Return rows of (tensor, start, count) that cover the flat vector in order."""
    offsets = np.array(layout.offsets)
    starts = np.union1d(offsets[:-1], np.arange(0, layout.size, RUN))
    starts = starts[starts < layout.size]
    tensors = np.searchsorted(offsets, starts, side="right") - 1
    return np.column_stack([tensors, starts, np.diff(starts, append=layout.size)])


@inner
def entry_address(address: int, index: int, like: Any) -> int:
    return address + index * (np.finfo(like).bits // 8)


@inner
def _saturate(number: Any) -> Any:
    """Finite terms may have an infinite sum, which would stay in a residual for good."""
    limit = np.finfo(number).max
    number = limit if number > limit else number
    return -limit if number < -limit else number


@inner
def work_entry(row: Any, factor: Any, tensor: int, index: int) -> Any:
    """Return one entry of `work`, and store nothing."""
    source = row[SOURCES + tensor]
    work = pointer(source, factor)[index] if source else factor - factor
    return _saturate(work + factor * pointer(row[BASE], factor)[index]) if row[BASE] else work


@register_jitable(error_model="numpy", _nrt=False)
def mix(row: Any, factor: Any, tensor: int, start: int, count: int, into: int) -> None:
    """Write `count` entries of `work`, from `start` on, to the address `into`."""
    source = pointer(entry_address(row[SOURCES + tensor], start, factor), factor)
    base_address = entry_address(row[BASE], start, factor)
    base, work = pointer(base_address, factor), pointer(into, factor)
    if not row[SOURCES + tensor]:
        for index in range(count):
            work[index] = factor * base[index] if row[BASE] else factor - factor
    elif not row[BASE]:
        for index in range(count):
            work[index] = source[index]
    elif base_address == into:  # LLVM would see the overlap in the last loop, and not vectorise
        for index in range(count):
            work[index] = _saturate(source[index] + factor * work[index])
    else:
        for index in range(count):
            work[index] = _saturate(source[index] + factor * base[index])


@kernel()
def keep_all(first: int, last: int, flow: np.ndarray, factor: Any, runs: np.ndarray) -> None:
    """Write the whole of `work` to KEPT."""
    for unit in range(first, last):
        row, run = flow[unit // len(runs)], runs[unit % len(runs)]
        mix(row, factor, run[0], run[1], run[2], entry_address(row[KEPT], run[1], factor))


@kernel()
def find_nonfinite(
    first: int, last: int, flow: np.ndarray, like: Any, runs: np.ndarray, finite: np.ndarray
) -> bool:
    """Clear `finite` for each row whose source has an infinity or a NaN. Say if there was one."""
    found = False
    # Backwards, so that the pass which follows starts on what is still in the cache.
    for unit in range(last - 1, first - 1, -1):
        number, run = unit // len(runs), runs[unit % len(runs)]
        address = flow[number, SOURCES + run[0]]
        if address:
            source = pointer(entry_address(address, run[1], like), like)
            bad = False
            for index in range(run[2]):
                bad |= not abs(source[index]) <= np.finfo(like).max
            if bad:
                finite[number] = False
                found = True
    return found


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
