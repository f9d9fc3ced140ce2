"""The exact downlink: the entries of a vector that changed since the version a receiver has.

A patch is the number of entries, their values and their positions. If that would be no smaller
than the whole vector, it is the whole vector. Entries are compared and copied as bits.
"""

import numpy as np
from numpy.typing import DTypeLike

from mpigc.compression.codec import padded
from mpigc.compression.positions import position_bytes, read_positions, write_positions
from mpigc.jit import kernel

_HEADER = 8


def largest_patch(size: int, dtype: DTypeLike) -> int:
    return _HEADER + padded(size * np.dtype(dtype).itemsize)


def _bits(vector: np.ndarray) -> np.ndarray:
    return vector.view(f"u{vector.itemsize}")


class ChangeLog:
    """A vector's newest version, and the version at which each entry last changed."""

    def __init__(self, vector: np.ndarray) -> None:
        self.vector = vector.copy()
        self._bits = _bits(self.vector)
        self._changed_at = np.zeros(len(vector), np.int32)
        self._patches: dict[int, np.ndarray] = {}

    def update(self, vector: np.ndarray, version: int) -> None:
        """Record the vector as `version`, which is above all earlier ones."""
        if vector.shape != self._bits.shape or vector.itemsize != self._bits.itemsize:
            raise ValueError("a vector keeps its shape and dtype from one version to the next")
        _record(_bits(vector), self._bits, self._changed_at, version)
        self._patches = {}

    def patch(self, since: int) -> np.ndarray:
        """Return what turns version `since` (−1: anything) into the newest. It never changes."""
        if since not in self._patches:
            self._patches[since] = self._build(since)
        return self._patches[since]

    def _build(self, since: int) -> np.ndarray:
        size, itemsize = len(self._bits), self._bits.itemsize
        changed = self._changed_at > since
        count = int(np.count_nonzero(changed))
        values_end = _HEADER + padded(count * itemsize)
        nbytes = values_end + position_bytes(size, count)
        if nbytes >= (largest := largest_patch(size, self._bits.dtype)):
            patch = np.zeros(largest, np.uint8)
            values, count = self._bits, size
        else:
            patch, indices = np.zeros(nbytes, np.uint8), np.flatnonzero(changed)
            values = self._bits[indices]
            write_positions(patch.ctypes.data + values_end, size, indices)
        patch[:_HEADER].view(np.int64)[0] = count
        patch[_HEADER : _HEADER + values.nbytes] = values.view(np.uint8)
        return patch


def apply_patch(vector: np.ndarray, patch: np.ndarray) -> None:
    """Update `vector` in place. Bytes after the end of the patch are ignored."""
    size, bits = len(vector), _bits(vector)
    count = int(patch[:_HEADER].view(np.int64)[0])
    values_end = _HEADER + padded(count * vector.itemsize)
    listed = position_bytes(size, count) if 0 <= count < size else 0
    if not 0 <= count <= size or len(patch) < values_end + listed:
        raise ValueError(f"this is not a whole patch for a vector of {size} {vector.dtype}")
    values = patch[_HEADER : _HEADER + count * vector.itemsize].view(bits.dtype)
    if count == size:
        bits[:] = values
    else:
        bits[read_positions(np.array([patch.ctypes.data + values_end]), size, count)[0]] = values


@kernel()
def _record(new: np.ndarray, old: np.ndarray, changed_at: np.ndarray, version: int) -> None:
    for index in range(len(new)):
        if new[index] != old[index]:
            old[index], changed_at[index] = new[index], version
