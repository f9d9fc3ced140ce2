"""Rows that a model can draw batches from."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod
from typing import Any, Protocol

import numpy as np

from mpigc.data.description import Description
from mpigc.data.raw import RawData, is_sparse, require_finite, slabs

Index = np.ndarray | slice


class Samples(Protocol):
    @property
    def row_bytes(self) -> int:
        """The memory that `subset` needs for each row."""

    def __len__(self) -> int: ...

    def subset(self, rows: Index) -> "Samples":
        """Keep only `rows`, in that order, ready for training."""

    def batch(self, rows: Index) -> tuple[Any, np.ndarray]:
        """Return the features and targets of `rows`."""


@dataclass(frozen=True, eq=False)
class ArraySamples:
    """Samples in memory, as the model sees them. The features are an array or a CSR array."""

    features: Any
    targets: np.ndarray

    @property
    def row_bytes(self) -> int:
        return _row_bytes(self.features, self.features.dtype) + self.targets[:1].nbytes

    def __len__(self) -> int:
        return len(self.targets)

    def subset(self, rows: Index) -> "ArraySamples":
        return ArraySamples(*self.batch(rows))

    def batch(self, rows: Index) -> tuple[Any, np.ndarray]:
        return self.features[rows], self.targets[rows]


@dataclass(frozen=True, eq=False)
class StoredSamples:
    """Some rows of a source, left as they are stored until they are asked for."""

    raw: RawData  # with its labels numbered
    rows: np.ndarray
    description: Description
    dtype: np.dtype

    @property
    def row_bytes(self) -> int:
        dtype = self.dtype if self.description.vocabulary is None else np.dtype(np.int64)
        return _row_bytes(self.raw.features, dtype) + _row_bytes(self.raw.targets, np.dtype("i8"))

    def __len__(self) -> int:
        return len(self.rows)

    def subset(self, rows: Index) -> Samples:
        return ArraySamples(*self.batch(rows))

    def batch(self, rows: Index) -> tuple[Any, np.ndarray]:
        return self._features(self.rows[rows]), self.read_targets(rows)

    def read_targets(self, rows: Index) -> np.ndarray:
        chosen = self.rows[rows]
        if self.description.classes is not None:
            return self.raw.targets[chosen]
        targets = np.empty((len(chosen), self.description.outputs), self.dtype)
        for positions, values in slabs(self.raw.targets, chosen):
            targets[positions] = self._convert_targets(values, chosen[positions])
        return targets

    def _features(self, rows: np.ndarray) -> Any:
        stored = self.raw.features
        if is_sparse(stored) or self.description.vocabulary is not None:
            return self.description.convert(stored[rows], self.dtype)
        features = np.empty((len(rows), *self.description.input_shape), self.dtype)
        for positions, values in slabs(stored, rows):
            features[positions] = self._convert_features(values, rows[positions])
        return features

    def _convert_features(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        converted = self.description.convert(values, self.dtype)
        if values.dtype.kind == "f":
            require_finite(converted, "feature", self.raw.locate, rows)
        return converted

    def _convert_targets(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        converted = values.reshape(len(rows), -1).astype(self.dtype, copy=False)
        require_finite(converted, "target", self.raw.locate, rows)
        return converted


class Items:
    """The features (part 0) or targets (part 1) of a user's map-style data set, as an array."""

    def __init__(self, read: Callable[[np.ndarray], list[np.ndarray]], length: int, part: int):
        self.read, self.part = read, part
        self.shape = (length, *self[np.arange(1)].shape[1:])

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self.read(rows)[self.part]


class DrawnSamples(StoredSamples):
    """Items that are fetched again for each batch, so that their augmentation is drawn afresh."""

    @property
    def row_bytes(self) -> int:
        return 0

    def subset(self, rows: Index) -> Samples:
        return replace(self, rows=self.rows[rows])

    def batch(self, rows: Index) -> tuple[Any, np.ndarray]:
        chosen = self.rows[rows]
        if len(chosen) == 0:
            return np.empty((0, *self.description.input_shape), self.dtype), self.read_targets(rows)
        features, targets = self.raw.features.read(chosen)
        if self.description.classes is not None:
            return self._convert_features(features, chosen), self.read_targets(rows)
        return self._convert_features(features, chosen), self._convert_targets(targets, chosen)


def _row_bytes(array: Any, dtype: np.dtype) -> int:
    if is_sparse(array):
        return array.nnz * (dtype.itemsize + array.indices.itemsize) // max(1, array.shape[0])
    return prod(array.shape[1:]) * dtype.itemsize
