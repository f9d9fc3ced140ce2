"""The K entries of largest magnitude, exactly, in one pass. Of those that tie, the first win.

A sample gives a floor that a few more than K entries reach. One pass takes those candidates out of
the residual, and the few that lose are put back. Too many candidates raise the floor on the way.
Too few, which is rare, cost a second pass. Magnitudes and floors are floats' bits, as integers.
"""

from typing import Any

import numpy as np

from mpigc.compression.flow import (
    BASE,
    KEPT,
    RUN,
    SOURCES,
    entry_address,
    inner,
    look_ahead,
    mix,
    terms_of,
    work_entry,
)
from mpigc.compression.machine import (
    LANES,
    bits_at_least,
    count_bits,
    entries_of,
    load,
    magnitudes,
    pointer,
    prefetch,
    repeated,
    store_marked,
)
from mpigc.compression.positions import list_marks
from mpigc.compression.ranking import nth_largest
from mpigc.jit import kernel
from mpigc.randomness import random_bits

Entries = tuple[np.ndarray, np.ndarray]  # ascending uint32 indices, and their values


@inner
def _sampled(sample: int, spacing: int) -> Any:
    """Return a sample's index. It is jittered, since a fixed step could stay in one column."""
    jitter = np.int64(random_bits(np.uint64(0), np.uint64(sample)) >> np.uint64(32))
    return sample * spacing + (jitter * spacing >> 32)


@kernel()
def estimate_floor(row: np.ndarray, factor: Any, runs: np.ndarray, wanted: int) -> int:
    """Return a magnitude that `wanted` entries reach, with three standard deviations to spare."""
    start = runs[0, 1]
    size = runs[-1, 1] + runs[-1, 2] - start
    samples = int(size ** (2 / 3) / 3) if size > 64 else 0
    expected = samples * wanted / size
    rank = int(expected + 3 * expected**0.5 + 2)
    if 2 * rank > samples:
        return 0
    values, spacing, run = np.empty(samples, type(factor)), size // samples, 0
    for sample in range(samples):
        index = start + _sampled(sample, spacing)
        while runs[run, 0] != runs[-1, 0] and index >= runs[run + 1, 1]:
            run += 1
        terms, later = terms_of(row, factor, runs[run, 0]), start + _sampled(sample + 16, spacing)
        prefetch(terms[0], later)
        prefetch(terms[2], later)
        values[sample] = work_entry(terms, index)
    return nth_largest(values, rank)[0]


@kernel()
def _keep_best(kept: int, indices: np.ndarray, values: np.ndarray, wanted: int) -> int:
    """Move the best candidates to the front, put the rest back, and return the new floor.

    It may spoil 16 entries past the end of both arrays, for which `room_for` allows.
    """
    least, ties = nth_largest(values, wanted)
    losers = len(values) - wanted
    lost = np.empty(losers + LANES, indices.dtype), np.empty(losers + LANES, values.dtype)
    candidates, won, beaten = (entries_of(indices), entries_of(values)), 0, 0
    for first in range(0, len(values), LANES):
        count = min(len(values) - first, LANES)
        block = load(candidates[0], first, count), load(candidates[1], first, count)
        new, present = magnitudes(block[1]), (1 << count) - 1
        winners = bits_at_least(new, repeated(least + 1, new))
        tied = bits_at_least(new, repeated(least, new)) & present & ~winners
        while tied and ties:
            winners, tied, ties = winners | tied & -tied, tied & tied - 1, ties - 1
        won = _append(block, winners, candidates, won)
        beaten = _append(
            block, present & ~winners, (entries_of(lost[0]), entries_of(lost[1])), beaten
        )
    _put_back(kept, lost[0][:losers], lost[1][:losers])
    return least + 1


@inner
def _append(block: Any, marks: int, lists: Any, count: int) -> int:
    """Write the marked indices and values after `count` others, and spoil what follows them."""
    store_marked(lists[0], count, marks, block[0])
    store_marked(lists[1], count, marks, block[1])
    return count + count_bits(marks)


@inner
def _put_back(kept: int, indices: np.ndarray, values: np.ndarray) -> None:
    for loser in range(len(values) if kept else 0):
        residual = pointer(kept, values[loser])
        prefetch(residual, indices[min(loser + 32, len(values) - 1)])
        residual[indices[loser]] = values[loser]


@inner
def _mark_block(terms: Any, index: int, count: int, work: Any, floor: int) -> int:
    """Mix up to 64 entries, and return a bit for each one whose magnitude reaches `floor`."""
    marks = 0
    for lane in range(0, 64, LANES):
        look_ahead(terms, index + lane)
        new = mix(terms, index + lane, count - lane, work, index + lane)
        marks |= bits_at_least(new, repeated(floor, new)) << lane
    return marks if count == 64 else marks & ((1 << count) - 1)


@inner
def room_for(runs: int, wanted: int) -> int:
    """Return the length of the arrays that `gather` needs."""
    return min(2 * wanted + 2 * RUN, runs * RUN) + RUN


@kernel()
def gather(
    row: np.ndarray, factor: Any, runs: np.ndarray, wanted: int, floor: Any, found: Entries
) -> int:
    """Take out candidates that include the best `wanted` of those that reach `floor`.

    Write them to `found`, and return how many there are.
    """
    indices, values = found
    room = len(values) - RUN
    count = 0
    for run in runs:
        start, stop, terms = run[1], run[1] + run[2], terms_of(row, factor, run[0])
        if count + run[2] > room:
            floor, count = _keep_best(row[KEPT], indices, values[:count], wanted), wanted
        # Where nothing is kept, the run is mixed into the spare end of `values`.
        spare = entry_address(np.int64(values.ctypes.data), room - start, factor)
        work, earlier = pointer(row[KEPT] or spare, factor), count
        for index in range(start, stop, 64):
            if index + 64 <= stop:
                marks = _mark_block(terms, index, 64, work, floor)
            else:
                marks = _mark_block(terms, index, stop - index, work, floor)
            count = list_marks(marks, index, indices, count)
        for candidate in range(np.uint64(earlier), np.uint64(count)):
            values[candidate] = work[indices[candidate]]
            work[indices[candidate]] = 0
    return count


@kernel()
def choose(
    row: np.ndarray, factor: Any, runs: np.ndarray, wanted: int, found: Entries, count: int
) -> Entries:
    """Return the best of `count` candidates or, if they are too few, of a pass without a floor."""
    indices, values = found
    if count < wanted:
        again = row.copy()
        if row[KEPT]:  # the sums are there already
            _put_back(row[KEPT], indices, values[:count])
            again[BASE] = 0
            again[SOURCES:] = row[KEPT]
        count = gather(again, factor, runs, wanted, np.int64(0), found)
    _keep_best(row[KEPT], indices, values[:count], wanted)
    return indices[:wanted], values[:wanted]
