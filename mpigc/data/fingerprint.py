"""A short hash of a data set's content, by which a resumed run knows its data."""

from hashlib import sha256
from math import prod
from typing import Any

import numpy as np

from mpigc.data.raw import LazyArray, is_sparse, slabs

WHOLLY_HASHED_VALUES = 1 << 24
SAMPLED_PLACES = 32


def fingerprint(*parts: Any) -> str:
    """Hash arrays and plain values. Of a large array on disk, only evenly spaced rows are read."""
    digest = sha256()
    for part in parts:
        digest.update(repr(getattr(part, "shape", part)).encode())
        if is_sparse(part):
            digest.update(fingerprint(part.indptr, part.indices, part.data).encode())
        elif isinstance(part, np.ndarray):
            digest.update(np.ascontiguousarray(part).data)
        elif isinstance(part, LazyArray):
            for _, values in slabs(part, _hashed_rows(part)):
                digest.update(np.ascontiguousarray(values).data)
    return digest.hexdigest()[:32]


def _hashed_rows(array: LazyArray) -> np.ndarray:
    if prod(array.shape) <= WHOLLY_HASHED_VALUES:
        return np.arange(array.shape[0])
    return np.linspace(0, array.shape[0] - 1, SAMPLED_PLACES, dtype=np.int64)
