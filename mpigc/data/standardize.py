"""Means and spreads of the training features, streamed so that a file need not fit in memory."""

from functools import partial
from typing import Any

import numpy as np

from mpigc.data.raw import LazyArray, RawData, is_sparse, require_finite, slabs
from mpigc.data.team import PARTS, Team


def measure(
    raw: RawData, rows: np.ndarray, team: Team | None
) -> tuple[np.ndarray | None, np.ndarray]:
    """Return the mean and scale that standardise `rows`. Constant features get the scale 1."""
    if is_sparse(raw.features):  # centring would fill in the zeros
        return None, _sparse_spread(raw.features[rows])
    # Sums are taken about the first row, so a large offset costs no digits and a constant is 0.
    origin = _finite(raw, rows[:1], raw.features[rows[:1]])[0].astype(np.float64)
    if raw.brightest:
        origin = origin[:, :1, :1]
    is_on_disk = isinstance(raw.features, LazyArray)
    parts = np.array_split(rows, PARTS if is_on_disk else 1)
    sums = np.zeros((len(parts), 2, *origin.shape))

    def sum_parts(first: int, step: int) -> None:
        for part in range(first, len(parts), step):
            sums[part] = _sum_powers(raw, parts[part], origin)

    if team and is_on_disk:
        team.agree(partial(sum_parts, team.rank, team.size))
        team.allreduce(sums)
    else:
        sum_parts(0, 1)
    offset, square = sums.sum(axis=0) / len(rows)
    return origin + offset, _spread(square - offset**2)


def _sum_powers(raw: RawData, rows: np.ndarray, origin: np.ndarray) -> np.ndarray:
    sums = np.zeros((2, *origin.shape))
    for positions, values in slabs(raw.features, rows):
        shifted = _finite(raw, rows[positions], values) - origin
        powers = np.stack([shifted.sum(axis=0), np.einsum("i...,i...->...", shifted, shifted)])
        # The pixels of an image's channel share one mean and scale.
        sums += powers.mean(axis=(2, 3), keepdims=True) if raw.brightest else powers
    return sums


def _finite(raw: RawData, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    require_finite(values, "feature", raw.locate, rows)
    return values


def _sparse_spread(features: Any) -> np.ndarray:
    rows, width = features.shape
    mean = np.bincount(features.indices, features.data, width) / rows
    deviations = features.data - mean[features.indices]
    zeros = rows - np.bincount(features.indices, minlength=width)
    variance = (np.bincount(features.indices, deviations**2, width) + zeros * mean**2) / rows
    return _spread(np.where(variance > 1e-24 * mean**2, variance, 0))


def _spread(variance: np.ndarray) -> np.ndarray:
    return np.sqrt(np.where(variance > 0, variance, 1))
