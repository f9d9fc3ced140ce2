"""The exact downlink: the entries of a vector that changed since the version a receiver has.

A patch is the number of entries, their values and their positions. If that would be no smaller
than the whole vector, it is the whole vector. Entries are compared and copied as bits.
"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mpigc.compression.codec import padded
from mpigc.compression.flow import inner
from mpigc.compression.machine import bits_of, pointer
from mpigc.compression.positions import position_bytes, read_positions, write_positions
from mpigc.jit import kernel

_HEADER = 8


def largest_patch(size: int, dtype: DTypeLike) -> int:
    return _HEADER + padded(size * np.dtype(dtype).itemsize)


class ChangeLog:
    """A vector's newest version, and the version at which each entry last changed."""

    def __init__(self, vector: np.ndarray) -> None:
        self.vector = vector.copy()
        self._changed_at = np.zeros(len(vector), np.int32)
        self._patches: dict[int, np.ndarray] = {}

    def update(self, vector: np.ndarray, version: int) -> None:
        """Record the vector as `version`, which is above all earlier ones."""
        _record(vector, self.vector, self._changed_at, version)
        self._patches = {}

    def patch(self, since: int) -> np.ndarray:
        """Return what turns version `since` (−1: anything) into the newest. It never changes."""
        if since not in self._patches:
            self._patches[since] = _build(self.vector, self._changed_at, since)
        return self._patches[since]


@kernel()
def _record(new: np.ndarray, old: np.ndarray, changed_at: np.ndarray, version: int) -> None:
    if len(new) != len(old) or new.itemsize != old.itemsize:
        raise ValueError("a vector keeps its shape and dtype from one version to the next")
    for index in range(len(new)):
        if bits_of(new[index]) != bits_of(old[index]):
            old[index], changed_at[index] = new[index], version


@inner
def _values_end(count: int, vector: np.ndarray) -> int:
    return _HEADER + padded(count * vector.itemsize)


@inner
def _parts(address: int, vector: np.ndarray) -> tuple[Any, Any]:
    """Return pointers to a patch's count and to its values."""
    return pointer(address, address), pointer(address + _HEADER, vector.dtype.type(0))


@kernel()
def _build(vector: np.ndarray, changed_at: np.ndarray, since: int) -> np.ndarray:
    size, count = len(vector), 0
    for index in range(size):
        count += changed_at[index] > since
    nbytes = _values_end(count, vector) + position_bytes(size, count)
    if nbytes >= _values_end(size, vector):
        count, nbytes = size, _values_end(size, vector)
    patch = np.empty(nbytes, np.uint8)
    patch[_values_end(count, vector) - 8 :] = 0
    address = np.int64(patch.ctypes.data)
    header, values = _parts(address, vector)
    header[0] = count
    if count == size:
        for index in range(size):
            values[index] = vector[index]
        return patch
    indices, found = np.empty(count + 1, np.int64), 0
    for index in range(size):  # each is written, to save a branch
        indices[np.uint64(found)] = index
        found += changed_at[index] > since
    for entry in range(count):
        values[entry] = vector[indices[entry]]
    write_positions(address + _values_end(count, vector), size, indices[:count])
    return patch


@kernel()
def apply_patch(vector: np.ndarray, patch: np.ndarray) -> None:
    """Update `vector` in place. Bytes after the end of the patch are ignored."""
    size, address = len(vector), np.int64(patch.ctypes.data)
    header, values = _parts(address, vector)
    count = header[0] if len(patch) >= _HEADER else -1
    listed = position_bytes(size, count) if 0 <= count < size else 0
    if not 0 <= count <= size or len(patch) < _values_end(count, vector) + listed:
        raise ValueError("this is not a whole patch for the vector")
    if count == size:
        for index in range(size):
            vector[index] = values[index]
        return
    positions = np.full(1, address + _values_end(count, vector))
    for entry, index in enumerate(read_positions(positions, size, count)[0]):
        vector[min(index, size - 1)] = values[entry]
