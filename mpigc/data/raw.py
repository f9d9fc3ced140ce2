"""What every reader returns: rows as they are stored, before labels are numbered."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from math import prod
from numbers import Real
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
        if self.groups is not None:
            if len(self.groups.shape) > 1:
                raise InputError(f"{self.origin}: data.group must give one value for each row.")
            require_finite(self.groups, "group", self.locate)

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


def as_features(values: Any, what: str) -> Any:
    """Check a user's features. A vector is one feature; sparse matrices become CSR."""
    if isinstance(values, LazyArray):
        return values
    if hasattr(values, "tocsr"):
        from scipy.sparse import csr_array

        matrix = csr_array(values, dtype=np.float64, copy=True)
        matrix.sum_duplicates()
        if not np.isfinite(matrix.data).all():
            raise InputError(f"{what} must be finite. Fill in the missing values.")
        return matrix
    array = _as_array(values, what)
    if array.dtype.kind == "O":  # a DataFrame whose columns differ in type
        with suppress(ValueError, TypeError):
            array = array.astype(np.float64)
    if array.dtype.kind not in "biuf" or 0 in array.shape[1:]:
        raise InputError(f"{what} must be real numbers, not {array.dtype} of shape {array.shape}.")
    return array[:, None] if array.ndim == 1 else array


def as_labels(values: Any, what: str) -> Any:
    """Check a user's targets or groups, which are numbers or words."""
    if isinstance(values, LazyArray):
        return values
    array = _as_array(values, what)
    if array.dtype.kind == "O":
        for row, value in enumerate(array.flat):
            if not isinstance(value, str | Real) or value != value:
                raise InputError(f"{what} has {value!r} in row {row} (counting from 0).")
        array = np.array(array.tolist())
    if array.dtype.kind == "S":
        array = np.char.decode(array, "utf-8", "backslashreplace")
    if array.dtype.kind not in "biufU" or 0 in array.shape[1:]:
        raise InputError(f"{what} must be numbers or words, not {array.dtype} {array.shape}.")
    return array.reshape(-1) if array.size == len(array) else array


def _as_array(values: Any, what: str) -> np.ndarray:
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(
            f"{what} must have rows of one shape. For token sequences, set data.tokens = true."
        ) from None
    if array.ndim == 0:
        raise InputError(f"{what} must be an array with one row for each sample.")
    return array
