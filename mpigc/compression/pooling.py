"""MaxPool and RandPool: one entry from each window (Cai, Chen, Luo and Li, equation 8).

A tensor is the matrix (first axis) × (the rest), with windows of stride × stride. A vector has
windows of stride² neighbours. Partial windows at the edges count.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from mpigc.compression.flow import KEPT, PAYLOAD, RUN, entry_address, inner, mix, send_value
from mpigc.compression.machine import (
    LANES,
    counting,
    if_above,
    largest,
    magnitudes,
    pointer,
    repeated,
    smallest,
)
from mpigc.compression.sparse import RandomCodec, SparseCodec
from mpigc.jit import kernel, spread
from mpigc.layout import Layout
from mpigc.randomness import random_bits


class Grid(NamedTuple):
    """A tensor as a matrix, and the size of its windows."""

    rows: int
    columns: int
    height: int
    width: int

    @classmethod
    def of(cls, shape: tuple[int, ...], stride: int) -> "Grid":
        if len(shape) < 2:
            return cls(1, math.prod(shape), 1, stride * stride)
        return cls(shape[0], math.prod(shape[1:]), stride, stride)


# A tile is a rectangle of whole windows that fits the cache. `pitch` is its matrix's row length.
_TILE = np.dtype(
    [
        (name, np.int64)
        for name in ("tensor", "start", "rows", "columns", "pitch", "height", "width", "entry")
    ]
)


def _tiles_of(grid: Grid) -> Iterator[tuple[int, int, int]]:
    """Yield (start, rows, columns) of each tile, so that the windows come in row-major order."""
    if grid.rows * grid.columns == 0:
        return
    columns = min(grid.columns, grid.width * max(1, 8 * RUN // (grid.height * grid.width)))
    bands = max(1, RUN // (grid.height * columns)) if columns == grid.columns else 1
    for top in range(0, grid.rows, bands * grid.height):
        rows = min(bands * grid.height, grid.rows - top)
        for left in range(0, grid.columns, columns):
            yield top * grid.columns + left, rows, min(columns, grid.columns - left)


def _cut_into_tiles(layout: Layout, stride: int) -> tuple[np.ndarray, int]:
    """Return the tiles of all tensors, and the number of windows."""
    tiles, entry = [], 0
    for tensor, shape in enumerate(layout.shapes.values()):
        grid = Grid.of(shape, stride)
        for start, rows, columns in _tiles_of(grid):
            tiles.append((tensor, layout.offsets[tensor] + start, rows, columns, *grid[1:], entry))
            entry += math.ceil(rows / grid.height) * math.ceil(columns / grid.width)
    return np.array(tiles, _TILE), entry


class MaxPoolCodec(SparseCodec):
    """The entry of largest magnitude, the first if several tie, and its position in the window."""

    def __init__(self, layout: Layout, stride: int, half: bool = False) -> None:
        self.stride = stride
        self.tiles, entries = _cut_into_tiles(layout, stride)
        self.position_type = np.min_scalar_type(stride * stride - 1)
        self._position = self.position_type.type(0)
        self._largest_tile = int((self.tiles["rows"] * self.tiles["columns"]).max(initial=0))
        super().__init__(layout, entries, entries * self.position_type.itemsize, half)

    def select(self, flow: np.ndarray, factor: Any) -> None:
        units, entries = len(flow) * len(self.tiles), len(flow) * self.layout.size
        payload_format = self.value_bytes, self._position, self.half
        spread(
            _pool_tiles,
            units,
            entries,
            flow,
            factor,
            self.tiles,
            self._largest_tile,
            *payload_format,
        )

    def locate(self, payloads: np.ndarray) -> np.ndarray:
        indices = np.empty((len(payloads), self.entries), np.int64)
        _locate_pooled(payloads + self.value_bytes, self._position, self.tiles, indices)
        return indices


class RandPoolCodec(RandomCodec):
    def __init__(self, layout: Layout, stride: int, half: bool = False) -> None:
        self.tiles, entries = _cut_into_tiles(layout, stride)
        super().__init__(layout, entries, 8, half)

    def draw(self, keys: np.ndarray) -> np.ndarray:
        indices = np.empty((len(keys), self.entries), np.int64)
        _draw_pooled(keys, self.tiles, indices)
        return indices


@inner
def _largest_in_window(
    work: Any, start: int, height: int, width: int, pitch: int
) -> tuple[int, int]:
    """Return the row and column of a window's first entry of largest magnitude."""
    best = magnitudes(work, start, 0)
    place = best
    for row in range(height):
        for column in range(0, width, LANES):
            new = magnitudes(work, start + row * pitch + column, width - column)
            place = if_above(new, best, counting(row << 16 | column, new), place)
            best = if_above(new, best, new, best)
    first = smallest(if_above(repeated(largest(best), best), best, repeated(-1, best), place))
    return first >> 16, first & 0xFFFF


@kernel()
def _pool_tiles(
    first: int,
    last: int,
    flow: np.ndarray,
    factor: Any,
    tiles: np.ndarray,
    largest_tile: int,
    value_bytes: int,
    position: Any,
    half: bool,
) -> None:
    scratch = np.empty(largest_tile, type(factor))
    for unit in range(first, last):
        row, tile = flow[unit // len(tiles)], tiles[unit % len(tiles)]
        rows, columns, height, width = tile.rows, tile.columns, tile.height, tile.width
        if row[KEPT]:
            address, pitch = entry_address(row[KEPT], tile.start, factor), tile.pitch
        else:
            address, pitch = np.int64(scratch.ctypes.data), columns
        if columns == tile.pitch:
            mix(row, factor, tile.tensor, tile.start, rows * columns, address)
        else:
            for line in range(rows):
                into = entry_address(address, line * pitch, factor)
                mix(row, factor, tile.tensor, tile.start + line * tile.pitch, columns, into)
        work, entry, payload = pointer(address, factor), tile.entry, row[PAYLOAD]
        positions = pointer(payload + value_bytes, position)
        for top in range(0, rows, height):
            for left in range(0, columns, width):
                corner = top * pitch + left
                down, across = _largest_in_window(
                    work, corner, min(height, rows - top), min(width, columns - left), pitch
                )
                index = corner + down * pitch + across
                positions[entry] = down * width + across
                work[index] = send_value(payload, entry, work[index], half)
                entry += 1
    scratch[:1] = 0


@kernel()
def _locate_pooled(
    addresses: np.ndarray, position: Any, tiles: np.ndarray, indices: np.ndarray
) -> None:
    for number, address in enumerate(addresses):
        positions, found = pointer(address, position), indices[number]
        for tile in tiles:
            entry, width, pitch = tile.entry, tile.width, tile.pitch
            reciprocal = (1 << 32) // width + 1  # divides 16-bit numbers exactly
            for top in range(0, tile.rows, tile.height):
                corner = tile.start + top * pitch
                for _ in range(0, tile.columns, width):
                    down = np.int64(positions[entry]) * reciprocal >> 32
                    found[np.uint64(entry)] = corner + down * (pitch - width) + positions[entry]
                    corner += width
                    entry += 1


@kernel()
def _draw_pooled(keys: np.ndarray, tiles: np.ndarray, indices: np.ndarray) -> None:
    for number, key in enumerate(keys):
        for tile in tiles:
            entry = tile.entry
            for top in range(0, tile.rows, tile.height):
                for left in range(0, tile.columns, tile.width):
                    bits = np.int64(random_bits(key, np.uint64(entry)))
                    down = (bits >> 32 & 0xFFFFFFFF) * min(tile.height, tile.rows - top) >> 32
                    across = (bits & 0xFFFFFFFF) * min(tile.width, tile.columns - left) >> 32
                    indices[number, entry] = tile.start + (top + down) * tile.pitch + left + across
                    entry += 1
