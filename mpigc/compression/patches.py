"""The exact downlink: the entries of a vector that changed since the version a receiver has.

A patch is the number of entries, their values and their positions. If that would be no smaller
than the whole vector, it is the whole vector. Entries are compared and copied as bits.
"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mpigc.compression.codec import padded
from mpigc.compression.flow import inner, look_ahead
from mpigc.compression.machine import (
    LANES,
    bits_at_least,
    count_bits,
    load,
    pointer,
    repeated,
)
from mpigc.compression.positions import list_marks, position_bytes, read_positions, write_positions
from mpigc.jit import kernel

_HEADER = 8


def largest_patch(size: int, dtype: DTypeLike) -> int:
    return _HEADER + padded(size * np.dtype(dtype).itemsize)


class ChangeLog:
    """A vector's newest version and, if it is `tracked`, the version at which each entry changed.

    Where nearly every entry changes each time, looking for a shorter patch does not pay.
    """

    def __init__(self, vector: np.ndarray, tracked: bool = True) -> None:
        self._whole = np.zeros(largest_patch(len(vector), vector.dtype), np.uint8)
        self._whole[:_HEADER].view(np.int64)[0] = len(vector)
        self.vector = self._whole[_HEADER : _HEADER + vector.nbytes].view(vector.dtype)
        self.vector[:] = vector
        self._changed_at = np.zeros(len(vector), np.int32) if tracked else None
        self._version = 0
        self._changes: dict[int, np.ndarray] = {}  # indices, by the version that they start from
        self._patches: dict[int, np.ndarray] = {}

    def update(self, vector: np.ndarray, version: int) -> None:
        """Record the vector as `version`, which is above all earlier ones."""
        if vector.shape != self.vector.shape or vector.dtype != self.vector.dtype:
            raise ValueError("a vector keeps its shape and dtype from one version to the next")
        if self._changed_at is None:
            self.vector[:] = vector
        else:
            latest = _record(np.ascontiguousarray(vector), self.vector, self._changed_at, version)
            self._changes, self._patches, self._version = {self._version: latest}, {}, version

    def patch(self, since: int) -> np.ndarray:
        """Return what turns version `since` (−1: anything) into the newest, until the next."""
        if since < 0 or self._changed_at is None:
            return self._whole
        if since not in self._patches:
            if (changes := self._changes.get(since)) is None:
                changes = _changed_since(self._changed_at, since)
            self._patches[since] = _build(self.vector, changes, self._whole)
        return self._patches[since]


@inner
def _entries(vector: np.ndarray) -> Any:
    return pointer(np.int64(vector.ctypes.data), vector.dtype.type(0))


@kernel()
def _record(new: np.ndarray, old: np.ndarray, changed_at: np.ndarray, version: int) -> np.ndarray:
    """Bring `old` up to date, and return the indices of the entries that changed."""
    bitmap, source, base = np.empty(-(-len(new) // 64), np.int64), _entries(new), _entries(old)
    for word in range(len(bitmap)):
        same = 0
        for lane in range(0, 64, LANES):
            start = 64 * word + lane
            look_ahead((source, 1, base), start)
            left, right = load(source, start, len(new) - start), load(base, start, len(new) - start)
            same |= (bits_at_least(left, right) & bits_at_least(right, left)) << lane
        bitmap[word] = ~same
    indices = _listed(bitmap)
    for index in indices:
        old[index], changed_at[index] = new[index], version
    return indices


@kernel()
def _changed_since(changed_at: np.ndarray, since: int) -> np.ndarray:
    bitmap = np.zeros(-(-len(changed_at) // 64), np.int64)
    for word in range(len(bitmap)):
        for lane in range(0, 64, LANES):
            start = 64 * word + lane
            versions = load(_entries(changed_at), start, len(changed_at) - start)
            bitmap[word] |= bits_at_least(versions, repeated(since + 1, versions)) << lane
    return _listed(bitmap)


@kernel()
def _listed(bitmap: np.ndarray) -> np.ndarray:
    count = 0
    for marks in bitmap:
        count += count_bits(marks)
    indices, found = np.empty(count + 4, np.uint32), 0
    for word, marks in enumerate(bitmap):
        found = list_marks(marks, 64 * word, indices, found)
    return indices[:count]


@inner
def _values_end(count: int, vector: np.ndarray) -> int:
    return _HEADER + padded(count * vector.itemsize)


@inner
def _parts(address: Any, vector: np.ndarray) -> tuple[Any, Any]:
    """Return pointers to a patch's count and to its values."""
    return pointer(address, address), pointer(address + _HEADER, vector.dtype.type(0))


@kernel()
def _build(vector: np.ndarray, indices: np.ndarray, whole: np.ndarray) -> np.ndarray:
    count = len(indices)
    nbytes = _values_end(count, vector) + position_bytes(len(vector), count)
    if nbytes >= len(whole):
        return whole
    patch = np.zeros(nbytes, np.uint8)
    address: Any = np.int64(patch.ctypes.data)
    header, values = _parts(address, vector)
    header[0] = count
    for entry, index in enumerate(indices):
        values[entry] = vector[index]
    write_positions(address + _values_end(count, vector), len(vector), indices)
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
