"""MaxPool (Cai, Chen, Luo and Li, equation 8): the entry of largest magnitude in each window.

A tile is mixed with its feedback and searched while it is in the cache: first down the columns of
a band of windows, 16 at a time, and then across the columns of each window. A *place* in a band is
row · 2¹⁶ + column. Of entries that tie, the one at the first place is kept.
"""

from typing import Any

import numpy as np

from mpigc.compression.flow import (
    KEPT,
    PAYLOAD,
    entry_address,
    inner,
    look_ahead,
    mix_span,
    send_value,
    stage,
    terms_of,
)
from mpigc.compression.machine import (
    LANES,
    bits_at_least,
    counting,
    if_above,
    largest,
    load,
    magnitude,
    magnitudes,
    pointer,
    repeated,
    smallest,
    store,
    trailing_zeros,
)
from mpigc.compression.sparse import SparseCodec
from mpigc.compression.windows import cut_into_tiles
from mpigc.jit import kernel, spread
from mpigc.layout import Layout


class MaxPoolCodec(SparseCodec):
    """Each value goes with its position in the window: one byte up to stride 16, else two."""

    def __init__(self, layout: Layout, stride: int, half: bool = False) -> None:
        self.stride = stride
        self.tiles, entries = cut_into_tiles(layout, stride)
        self.position_type = np.min_scalar_type(stride * stride - 1)
        self._position = self.position_type.type(0)
        rows, columns = self.tiles["rows"], self.tiles["columns"]
        self._room = int(columns.max(initial=0)), int((rows * columns).max(initial=0))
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
            self._room,
            *payload_format,
        )

    def locate(self, payloads: np.ndarray) -> np.ndarray:
        indices = np.empty((len(payloads), self.entries), np.int64)
        _locate_pooled(payloads + self.value_bytes, self._position, self.tiles, indices)
        return indices


@stage
def _search_columns(band: Any, best: Any, places: Any, upcoming: Any) -> None:
    """Find the largest magnitude of each column, and its place. Meanwhile fetch the next tile."""
    work, rows, columns, pitch = band
    terms, ahead = upcoming
    for left in range(0, columns, LANES):
        top = load(work, 0, 0)
        place = counting(left, top)
        for row in range(rows):
            look_ahead(terms, ahead)
            ahead += LANES
            new = magnitudes(load(work, row * pitch + left, columns - left))
            place = if_above(new, top, counting((row << 16) + left, top), place)
            top = if_above(new, top, new, top)
        store(best, left, LANES, top)
        store(places, left, LANES, place)
    store(best, columns, LANES, load(work, 0, 0))  # zeros fill a partial last window


@inner
def _search_window(band: Any, left: int, width: int, upcoming: Any) -> int:
    """Return the winning place of one window of any size."""
    work, rows, columns, pitch = band
    right = min(left + width, columns)
    top = load(work, 0, 0)
    place = repeated(left, top)
    for row in range(rows):
        for column in range(left, right, LANES):
            look_ahead(upcoming[0], upcoming[1] + row * pitch + column)
            new = magnitudes(load(work, row * pitch + column, right - column))
            place = if_above(new, top, counting((row << 16) + column, top), place)
            top = if_above(new, top, new, top)
    return smallest(if_above(repeated(largest(top), top), top, repeated(-1, top), place))


@stage
def _search_across(best: Any, places: Any, width: int, count: int, winners: Any) -> int:
    """Find the winning place of narrow windows from their columns'. Return the first left open.

    A window is left open, as −1, if a later column might tie in an earlier row.
    """
    for window in range(count):  # two short loops keep more windows in flight than one would
        lanes = load(best, window * width, width)
        winners[window] = bits_at_least(lanes, repeated(largest(lanes), lanes))
    first_open = count
    for window in range(count):
        marks = winners[window]
        winners[window] = place = magnitude(places[window * width + trailing_zeros(marks)])
        if (marks & (marks - 1)) * (place >> 16):
            winners[window], first_open = -1, min(first_open, window)
    return first_open


@stage
def _search_band(band: Any, width: int, best: Any, places: Any, winners: Any, upcoming: Any) -> int:
    """Write the winning place of each window, and return how many there are."""
    columns = band[2]
    count, first_open = -(-columns // width), 0
    if width <= LANES:
        _search_columns(band, best, places, upcoming)
        first_open = _search_across(best, places, width, count, winners)
    for window in range(first_open, count):
        if width > LANES or winners[window] < 0:
            winners[window] = _search_window(band, window * width, width, upcoming)
    return count


@stage
def _send_winners(
    band: Any, width: int, winners: Any, entries: tuple[int, int], payload: Any
) -> None:
    work, pitch = band[0], band[3]
    (first, count), (values, positions, half) = entries, payload
    for window in range(count):
        row, column = winners[window] >> 16, winners[window] & 0xFFFF
        positions[first + window] = (row - window) * width + column
        index = row * pitch + column
        work[index] = send_value(values, first + window, work[index], half)


@inner
def _mix_tile(terms: Any, tile: Any, work: Any, pitch: int) -> None:
    adjacent = tile.columns == tile.pitch
    length = tile.rows * tile.columns if adjacent else tile.columns
    for row in range(1 if adjacent else tile.rows):
        mix_span(terms, tile.start + row * tile.pitch, length, work, row * pitch)


@kernel()
def _pool_tiles(
    first: int,
    last: int,
    flow: np.ndarray,
    factor: Any,
    tiles: np.ndarray,
    room: tuple[int, int],
    value_bytes: int,
    position: Any,
    half: bool,
) -> None:
    line = (room[0] + 2 * LANES) & -LANES
    scratch = np.empty(4 * line + room[1], type(factor))
    origin = np.int64(scratch.ctypes.data)
    best, places = pointer(origin, factor), pointer(entry_address(origin, line, factor), factor)
    winners = pointer(entry_address(origin, 2 * line, factor), line)
    for unit in range(first, last):
        row, tile = flow[unit // len(tiles)], tiles[unit % len(tiles)]
        terms, entry = terms_of(row, factor, tile.tensor), tile.entry
        if row[KEPT]:
            address, pitch = entry_address(row[KEPT], tile.start, factor), tile.pitch
        else:
            address, pitch = entry_address(origin, 4 * line, factor), tile.columns
        _mix_tile(terms, tile, pointer(address, factor), pitch)
        payload = row[PAYLOAD], pointer(row[PAYLOAD] + value_bytes, position), half
        ahead = tiles[(unit + 1) % len(tiles)].start
        for top in range(0, tile.rows, tile.height):
            work = pointer(entry_address(address, top * pitch, factor), factor)
            band = work, min(tile.height, tile.rows - top), tile.columns, pitch
            count = _search_band(
                band, tile.width, best, places, winners, (terms, ahead + top * pitch)
            )
            _send_winners(band, tile.width, winners, (entry, count), payload)
            entry += count
    scratch[0] = 0  # Numba frees an array after its last use, and does not see the pointers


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
