"""Which workers replied, as callers may give it."""

from typing import Any

import numpy as np

from mpigc.errors import InputError


def as_mask(alive: Any, workers: int) -> np.ndarray:
    """Return the boolean mask that `alive` stands for, refusing what could be read two ways."""
    alive = np.asarray(sorted(alive) if isinstance(alive, set | frozenset) else alive)
    if alive.dtype == bool and alive.shape == (workers,):
        return np.ascontiguousarray(alive)
    mask = np.zeros(workers, bool)
    if alive.ndim == 1 and (alive.dtype.kind in "iu" or alive.size == 0):
        mask[alive[(alive >= 0) & (alive < workers)].astype(np.intp)] = True
        # With one or two workers, [0], [0, 1] and [1, 0] would also be valid masks of 0 and 1.
        if mask.sum() == alive.size and not alive.size == workers <= 2:
            return mask
    raise InputError(
        f"alive must be {workers} booleans, or distinct worker indices from 0 to {workers - 1} "
        "that cannot be taken for a mask. Convert a mask of 0 and 1 with .astype(bool)."
    )
