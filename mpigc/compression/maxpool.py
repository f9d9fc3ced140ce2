"""MaxPool (Cai, Chen, Luo and Li, equation 8): the entry of largest magnitude in each window.

A tile is mixed with its feedback, and searched while it is in the cache.
"""

from typing import Any

import numpy as np

from mpigc.compression.flow import (
    KEPT,
    PAYLOAD,
    entry_address,
    inner,
    mix_span,
    send_value,
    stage,
    terms_of,
)
from mpigc.compression.machine import LANES, bits_of, pointer
from mpigc.compression.sparse import SparseCodec
from mpigc.compression.windows import cut_into_tiles
from mpigc.compression.winners import NARROW, find_winners
from mpigc.jit import kernel, spread
from mpigc.layout import Layout


class MaxPoolCodec(SparseCodec):
    """Each value goes with its position in the window: one byte up to stride 16, else two."""

    sends_largest = True

    def __init__(self, layout: Layout, stride: int, half: bool = False) -> None:
        self.stride = stride
        self.tiles, entries = cut_into_tiles(layout, stride)
        self.position_type = np.min_scalar_type(stride * stride - 1)
        self._position = self.position_type.type(0)
        rows, columns = self.tiles["rows"], self.tiles["columns"]
        windows = np.diff(self.tiles["entry"], append=entries)
        line = ((windows + LANES) * np.minimum(self.tiles["width"], NARROW)).max(initial=0)
        self._room = int(line + 2 * LANES) & -LANES, int((rows * columns).max(initial=0))
        super().__init__(layout, entries, entries * self.position_type.itemsize, half)

    def select(self, flow: np.ndarray, factor: Any) -> None:
        units, entries = len(flow) * len(self.tiles), len(flow) * self.layout.size
        payload_format = self.value_bytes, self._position, self.half
        spread(_pool_tiles, units, entries, flow, factor, self.tiles, *self._room, *payload_format)

    def locate(self, payloads: np.ndarray) -> np.ndarray:
        indices = np.empty((len(payloads), self.entries), np.int64)
        _locate_pooled(payloads + self.value_bytes, self._position, self.tiles, indices)
        return indices


@stage
def _mix_tile(terms: Any, tile: Any, work: Any, pitch: int) -> None:
    adjacent = tile.columns == tile.pitch
    length = tile.rows * tile.columns if adjacent else tile.columns
    for row in range(1 if adjacent else tile.rows):
        mix_span(terms, tile.start + row * tile.pitch, length, work, row * pitch)


@inner
def _offset(position: Any, width: int, reciprocal: int, pitch: int) -> Any:
    """Return how far a position lies from the corner of its window."""
    return np.int64(position) + (np.int64(position) * reciprocal >> 32) * (pitch - width)


@inner
def _reciprocal(width: int) -> int:
    """Return the factor that, with a shift by 32, divides 16-bit numbers by `width` exactly."""
    return (1 << 32) // width + 1


@stage
def _send_winners(tile: Any, work: Any, pitch: int, winners: Any, payload: Any) -> None:
    values, positions, half = payload
    first, width, reciprocal = tile.entry, tile.width, _reciprocal(tile.width)
    done, across = 0, -(-tile.columns // width)
    for band in range(0, tile.rows, tile.height):
        corner = band * pitch
        for window in range(done, done + across):
            positions[first + window] = position = winners[window]
            index = corner + _offset(position, width, reciprocal, pitch)
            work[index] = send_value(values, first + window, work[index], half)
            corner += width
        done += across


@inner
def _line(origin: Any, number: int, length: int, like: Any) -> Any:
    return pointer(entry_address(origin, number * length, like), bits_of(like))


@kernel()
def _pool_tiles(
    first: int,
    last: int,
    flow: np.ndarray,
    factor: Any,
    tiles: np.ndarray,
    line: int,
    largest_tile: int,
    value_bytes: int,
    position: Any,
    half: bool,
) -> None:
    scratch = np.empty(LANES + 4 * line + largest_tile, type(factor))
    origin = (np.int64(scratch.ctypes.data) + 63) & -64
    room = (
        (_line(origin, 0, line, factor), _line(origin, 1, line, factor)),
        (_line(origin, 2, line, factor), _line(origin, 3, line, factor)),
    )
    for unit in range(first, last):
        row, tile = flow[unit // len(tiles)], tiles[unit % len(tiles)]
        terms = terms_of(row, factor, tile.tensor)
        if row[KEPT]:
            address, pitch = entry_address(row[KEPT], tile.start, factor), tile.pitch
        else:
            address, pitch = entry_address(origin, 4 * line, factor), tile.columns
        work, upcoming = pointer(address, factor), tiles[(unit + 1) % len(tiles)].start
        _mix_tile(terms, tile, work, pitch)
        winners = find_winners(tile, work, pitch, room, (terms[0], terms[2], upcoming))
        payload = row[PAYLOAD], pointer(row[PAYLOAD] + value_bytes, position), half
        _send_winners(tile, work, pitch, winners, payload)
    scratch[0] = 0  # Numba frees an array after its last use, and does not see the pointers


@kernel()
def _locate_pooled(
    addresses: np.ndarray, position: Any, tiles: np.ndarray, indices: np.ndarray
) -> None:
    for number, address in enumerate(addresses):
        positions, found = pointer(address, position), indices[number]
        for tile in tiles:
            entry, width, pitch = tile.entry, tile.width, tile.pitch
            reciprocal, across = _reciprocal(width), -(-tile.columns // width)
            for band in range(0, tile.rows, tile.height):
                corner = tile.start + band * pitch
                for window in range(across):
                    offset = _offset(positions[entry + window], width, reciprocal, pitch)
                    found[np.uint64(entry + window)] = corner + window * width + offset
                entry += across
