"""What every reader returns: rows as they are stored, before labels are numbered."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from mpigc.errors import InputError

SLAB_VALUES = 1 << 18  # rows are converted in slabs that fit the processor's cache


class LazyArray(ABC):
    """An array whose rows are read only when they are indexed."""

    shape: tuple[int, ...]
    slab_rows: int  # consecutive rows that are best read together

    @abstractmethod
    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        """Read the given rows, which are distinct and increasing."""


@dataclass
class RawData:
    origin: str
    features: Any  # an array, a CSR array, a LazyArray or a user's Items
    targets: Any  # numbers or words; numbers into `classes` where that is given
    groups: np.ndarray | None = None
    test: "RawData | None" = None
    feature_names: list[str] | None = None
    target_names: list[str] | None = None
    classes: list[str] | None = None
    words: list[str] | None = None  # what the features number, in a text
    brightest: float | None = None  # the pixel value that becomes 1, in images
    first_index: int | None = None  # how a LIBSVM file numbers its first feature
    find_line: Callable[[int], int] | None = None

    def __post_init__(self) -> None:
        rows = self.features.shape[0]
        if rows == 0:
            raise InputError(f"{self.origin} has no rows of data.")
        for name, array in (("targets", self.targets), ("groups", self.groups)):
            if array is not None and array.shape[0] != rows:
                raise InputError(
                    f"{self.origin} has {rows} rows of features but {array.shape[0]} {name}. "
                    "The first axis of each must count the samples."
                )

    def locate(self, row: int) -> str:
        """Name a row for a message."""
        if self.find_line:
            return f"{self.origin}, line {self.find_line(row)}"
        return f"{self.origin}, row {row} (counting from 0)"


def is_sparse(features: Any) -> bool:
    return hasattr(features, "indptr")  # without importing SciPy


def slabs(array: Any, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield positions in `rows` and those rows of `array`, a little at a time."""
    if not isinstance(array, LazyArray):
        step = max(1, SLAB_VALUES // max(1, prod(array.shape[1:])))
        for start in range(0, len(rows), step):
            positions = np.arange(start, min(start + step, len(rows)))
            yield positions, array[rows[positions]]
    elif len(rows):
        order = np.argsort(rows)
        breaks = np.flatnonzero(np.diff(rows[order] // array.slab_rows)) + 1
        for positions in np.split(order, breaks):
            distinct, repeats = np.unique(rows[positions], return_inverse=True)
            values = array[distinct]
            yield positions, values if len(distinct) == len(positions) else values[repeats]


def require_finite(
    values: np.ndarray, what: str, locate: Callable[[int], str], rows: np.ndarray | None = None
) -> None:
    """Refuse the first NaN or infinity. `rows` says which rows of their file `values` are."""
    if values.dtype.kind != "f" or np.isfinite(values).all():
        return
    row, *column = np.argwhere(~np.isfinite(values))[0].tolist()
    raise InputError(
        f"{locate(row if rows is None else int(rows[row]))}: {what}{column or ''} is "
        f"{values[row, *column]} as {values.dtype}. Fill it in, or remove the row."
    )
