"""A short hash of a data set's content, by which a resumed run knows its data."""

from hashlib import sha256
from math import prod
from typing import Any

import numpy as np

from mpigc.data.raw import LazyArray, is_sparse, slabs
from mpigc.data.team import PARTS, Team

# Fingerprints in existing run files depend on these two.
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
        elif is_large(part):
            _add_rows(digest, part, np.linspace(0, part.shape[0] - 1, SAMPLED_PLACES, dtype=int))
        elif isinstance(part, LazyArray):
            _add_rows(digest, part, np.arange(part.shape[0]))
    return digest.hexdigest()[:32]


def is_large(part: Any) -> bool:
    return isinstance(part, LazyArray) and prod(part.shape) > WHOLLY_HASHED_VALUES


def whole_fingerprint(array: LazyArray, team: Team | None) -> str:
    """Hash every row of an array on disk, in one pass that the ranks of `team` share."""
    parts = np.array_split(np.arange(array.shape[0]), PARTS)

    def hash_parts(first: int, step: int) -> dict[int, str]:
        digests = {part: sha256() for part in range(first, PARTS, step)}
        for part, digest in digests.items():
            _add_rows(digest, array, parts[part])
        return {part: digest.hexdigest() for part, digest in digests.items()}

    if team is None:
        shares = [hash_parts(0, 1)]
    else:
        shares = team.share(team.agree(lambda: hash_parts(team.rank, team.size)))
    return fingerprint(sorted(item for share in shares for item in share.items()))


def is_same_data(recorded: str, current: str) -> bool:
    """Older run files lack the whole fingerprints of large arrays, which come last."""
    return current.startswith(recorded)


def _add_rows(digest: Any, array: LazyArray, rows: np.ndarray) -> None:
    for _, values in slabs(array, rows):
        digest.update(np.ascontiguousarray(values).data)
