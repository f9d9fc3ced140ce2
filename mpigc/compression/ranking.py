"""The n-th largest magnitude in an array. Magnitudes are floats' bits, as integers."""

from typing import Any

import numpy as np

from mpigc.compression.flow import inner
from mpigc.compression.machine import (
    LANES,
    bits_at_least,
    count_bits,
    entries_of,
    load,
    magnitude,
    magnitudes,
    repeated,
    store_marked,
)
from mpigc.jit import kernel

_HALVINGS = 5  # counting is much cheaper than moving, so a range is halved this often in between


@kernel()
def nth_largest(values: np.ndarray, rank: int) -> tuple[int, int]:
    """Return the magnitude of that rank (from 1), and how many of its ties are within the rank."""
    room = np.empty(len(values) + LANES, values.dtype)
    numbers, count = entries_of(values), len(values)
    while True:
        low, high = _range_of(numbers, count)
        if low == high:
            break
        above = 0
        for _ in range(_HALVINGS):
            middle = high - (high - low >> 1)
            reaching = _count_from(numbers, count, middle)
            if reaching >= rank:
                low = middle
            else:
                high, above = middle - 1, reaching
        count = _keep_between(numbers, count, low, high, entries_of(room))
        numbers, rank = entries_of(room), rank - above
    room[0] = values[0]  # Numba frees an array after its last use, and does not see the pointers
    return low, rank


@inner
def _range_of(numbers: Any, count: int) -> tuple[int, int]:
    low = high = magnitude(numbers[0])
    for index in range(count):
        low, high = min(low, magnitude(numbers[index])), max(high, magnitude(numbers[index]))
    return low, high


@inner
def _count_from(numbers: Any, count: int, least: int) -> int:
    whole, found = count & -LANES, 0
    for first in range(0, whole, LANES):
        new = magnitudes(load(numbers, first, LANES))
        found += count_bits(bits_at_least(new, repeated(least, new)))
    new = magnitudes(load(numbers, whole, count - whole))
    return found + count_bits(bits_at_least(new, repeated(least, new)) & (1 << count - whole) - 1)


@inner
def _keep_between(numbers: Any, count: int, low: int, high: int, target: Any) -> int:
    """Write the magnitudes from `low` to `high` to `target`, which may be `numbers`. Count them."""
    kept = 0
    for first in range(0, count, LANES):
        present = min(count - first, LANES)
        new = magnitudes(load(numbers, first, present))
        marks = bits_at_least(new, repeated(low, new)) & bits_at_least(repeated(high, new), new)
        marks &= (1 << present) - 1
        store_marked(target, kept, marks, new)
        kept += count_bits(marks)
    return kept
