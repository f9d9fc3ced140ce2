"""The search for each pooling window's *winner*: its first entry of largest magnitude.

Narrow windows are searched 16 at a time: first down the columns, and then across the columns of
each window. Results are *positions*, which count through a window row by row.
"""

from typing import Any

from mpigc.compression.flow import inner, stage
from mpigc.compression.machine import (
    LANES,
    counting,
    if_above,
    largest,
    load,
    load_every,
    magnitudes,
    plus,
    prefetch_far,
    repeated,
    smallest,
    store,
)

NARROW = 32  # columns; a wider window is searched on its own


@inner
def find_winners(tile: Any, work: Any, pitch: int, room: Any, upcoming: Any) -> Any:
    """Return a pointer to the position of each winner in a tile, whose rows lie `pitch` apart.

    `room` is two pairs of pointers, each to a line of (windows + 16) × width + 16 words.
    The search leaves the memory idle, so it fetches what is `upcoming`: two pointers and an index.
    """
    if tile.width > NARROW:
        _search_wide(tile, work, pitch, room[0][1], upcoming)
        return room[0][1]
    return _search_across(tile.width, _search_down(tile, work, pitch, room[0], upcoming), room)


@inner
def _fetch(upcoming: Any, offset: int) -> None:
    source, base, index = upcoming
    prefetch_far(source, index + offset)
    prefetch_far(base, index + offset)


@stage
def _search_wide(tile: Any, work: Any, pitch: int, winners: Any, upcoming: Any) -> None:
    window, width = 0, tile.width
    for band in range(0, tile.rows, tile.height):
        for left in range(0, tile.columns, width):
            top = place = load(work, 0, 0)
            columns = min(width, tile.columns - left)
            for row in range(min(tile.height, tile.rows - band)):
                start = (band + row) * pitch + left
                for column in range(0, columns, LANES):
                    _fetch(upcoming, start + column)
                    new = magnitudes(load(work, start + column, columns - column))
                    place = if_above(new, top, counting(row * width + column, top), place)
                    top = if_above(new, top, new, top)
            losers = repeated(-1, top)
            winners[window] = smallest(if_above(repeated(largest(top), top), top, losers, place))
            window += 1


@stage
def _search_down(tile: Any, work: Any, pitch: int, found: Any, upcoming: Any) -> int:
    """Write each column's largest magnitude and row × width, band after band. Count them."""
    done, line = 0, -(-tile.columns // tile.width) * tile.width  # zeros fill a partial window
    for band in range(0, tile.rows, tile.height):
        rows = min(tile.height, tile.rows - band)
        place = work, band * pitch, pitch, tile.columns, tile.width, line, done
        if rows == 5:  # the default stride: as a constant, it unrolls the short loop
            _search_band(place, 5, found, upcoming)
        else:
            _search_band(place, rows, found, upcoming)
        done += line
    return done


@inner
def _search_band(band: Any, rows: int, found: Any, upcoming: Any) -> None:
    work, start, pitch, columns, width, line, done = band
    for left in range(0, line, LANES):
        top = place = load(work, 0, 0)
        for row in range(rows):
            _fetch(upcoming, start + left * rows + row * LANES)
            new = magnitudes(load(work, start + row * pitch + left, columns - left))
            place = if_above(new, top, repeated(row * width, top), place)
            top = if_above(new, top, new, top)
        store(found[0], done + left, LANES, top)
        store(found[1], done + left, LANES, place)


@stage
def _search_across(width: int, columns: int, room: Any) -> Any:
    """Merge neighbouring columns, a prime factor of the width at a time, until each is a window."""
    (source, target), merged = room, 1
    while merged < width:
        rest = width // merged
        factor = 2 if rest % 2 == 0 else 3 if rest % 3 == 0 else 5 if rest % 5 == 0 else rest
        columns //= factor
        if factor == 2:  # `load_every` needs its SHUFFLED_STEPS as constants
            _merge(2, merged, columns, source, target)
        elif factor == 3:
            _merge(3, merged, columns, source, target)
        elif factor == 5:
            _merge(5, merged, columns, source, target)
        else:
            _merge(factor, merged, columns, source, target)
        source, target, merged = target, source, merged * factor
    return source[1]


@inner
def _merge(factor: int, merged: int, groups: int, source: Any, target: Any) -> None:
    best, places = source
    for group in range(0, groups, LANES):
        top = load_every(best, group * factor, factor, 0)
        place = load_every(places, group * factor, factor, 0)
        for member in range(1, factor):
            new = load_every(best, group * factor, factor, member)
            position = plus(load_every(places, group * factor, factor, member), member * merged)
            bid = if_above(place, position, plus(new, 1), new)  # an earlier row wins a tie
            place = if_above(bid, top, position, place)
            top = if_above(new, top, new, top)
        store(target[0], group, LANES, top)
        store(target[1], group, LANES, place)
