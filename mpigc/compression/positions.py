"""Ascending indices in few bits, and a number of them that is known in advance.

This is the Elias–Fano code. Each index's low bits are stored as they are. The gaps between the
high parts are stored in unary. That takes at most 2 + log₂(size/count) bits an index, or 8.6 when
1% are listed. Where a plain bitmap is smaller, it is used.
"""

from typing import Any

import numpy as np

from mpigc.compression.flow import inner
from mpigc.compression.machine import count_bits, pointer, trailing_zeros
from mpigc.jit import kernel


@inner
def list_marks(marks: int, start: int, indices: Any, count: int) -> int:
    """Append the marked indices, four at a time: writing too many is cheaper than a branch."""
    total = count + count_bits(marks)
    while True:
        for extra in range(4):
            indices[np.uint64(count + extra)] = start + trailing_zeros(marks)
            marks &= marks - 1
        count += 4
        if not marks:
            return total


@inner
def _format(size: int, count: int) -> tuple[int, int, int, int]:
    """Return the low bits of an index, 0 for a bitmap or else 1, and the words of both parts."""
    low_bits = 0
    while max(count, 1) << (low_bits + 1) <= size:
        low_bits += 1
    low_words, high_words = (count * low_bits + 63) // 64, (count + (size >> low_bits) + 63) // 64
    if (size + 63) // 64 <= low_words + high_words:
        return 0, 0, 0, (size + 63) // 64
    return low_bits, 1, low_words, high_words


@inner
def position_bytes(size: int, count: int) -> int:
    """Return the bytes that list `count` indices below `size`."""
    _, _, low_words, high_words = _format(size, count)
    return 8 * (low_words + high_words) if count else 0


@kernel()
def write_positions(address: int, size: int, indices: np.ndarray) -> None:
    """Write ascending indices to zeroed memory."""
    low_bits, step, low_words, _ = _format(size, len(indices))
    lows, highs = pointer(address, size), pointer(address + 8 * low_words, size)
    pending = filled = word = 0
    marks = marked_word = 0
    for entry in range(len(indices)):
        index: Any = np.int64(indices[entry])
        low = index & ((1 << low_bits) - 1)
        pending |= low << filled
        filled += low_bits
        if filled >= 64:
            lows[word] = pending
            word, filled = word + 1, filled - 64
            pending = low >> (low_bits - filled)
        mark = (index >> low_bits) + entry * step
        marks = (marks if mark >> 6 == marked_word else 0) | 1 << (mark & 63)
        marked_word = mark >> 6
        highs[marked_word] = marks
    if filled:
        lows[word] = pending


@inner
def _bits_at(words: Any, start: int, count: int) -> int:
    """Read up to 56 bits by one load. The high part follows, so it cannot pass the end."""
    return pointer(words + (start >> 3), start)[0] >> (start & 7) & ((1 << count) - 1)


@kernel()
def read_positions(addresses: np.ndarray, size: int, count: int) -> np.ndarray:
    """Return the `count` indices that were written at each address."""
    low_bits, step, low_words, high_words = _format(size, count)
    indices = np.empty((len(addresses), count), np.int64)
    for number, address in enumerate(addresses):
        highs, found, entry = pointer(address + 8 * low_words, size), indices[number], 0
        for word in range(high_words if count else 0):
            marks = highs[word]
            while marks and entry < count:
                high = 64 * word + trailing_zeros(marks) - entry * step
                low = _bits_at(address, entry * low_bits, low_bits)
                found[np.uint64(entry)] = high << low_bits | low
                marks &= marks - 1
                entry += 1
        for missing in range(entry, count):  # the payload of a vector that was not finite
            found[missing] = missing
    return indices
