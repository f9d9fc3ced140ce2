"""What a run file keeps about its data, so that its model can be used on new rows."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from mpigc.data.raw import is_sparse

_WORD_LISTS = ("classes", "feature_names", "vocabulary")


@dataclass(frozen=True, eq=False)
class Description:
    """A model sees (stored features - mean) / scale, and has one output per class or target."""

    input_shape: tuple[int, ...]
    outputs: int
    classes: list[str] | None = None
    feature_names: list[str] | None = None
    mean: np.ndarray | None = None
    scale: np.ndarray | None = None
    vocabulary: list[str] | None = None
    first_index: int | None = None  # how a LIBSVM file numbers its first feature

    def to_arrays(self) -> dict[str, np.ndarray | list[str]]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {
            name: value if name in _WORD_LISTS else np.atleast_1d(value)
            for name, value in values.items()
            if value is not None
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        values = {field.name: arrays[field.name] for field in fields(cls) if field.name in arrays}
        values["input_shape"] = tuple(map(int, values["input_shape"]))
        for name in values.keys() & {"outputs", "first_index"}:
            values[name] = int(values[name][0])
        for name in values.keys() & _WORD_LISTS:
            values[name] = list(map(str, values[name]))
        return cls(**values)

    def convert(self, stored: Any, dtype: Any = np.float64) -> Any:
        """Turn stored features into the model's."""
        if self.vocabulary is not None:
            return stored.astype(np.int64, copy=False)
        if is_sparse(stored):
            features = stored.astype(dtype)
            if self.scale is not None:
                features.data /= self.scale[features.indices]
            return features
        if self.mean is not None:  # in float64, since the mean may dwarf the spread
            stored = stored - self.mean
        with np.errstate(over="ignore"):  # the caller names the row
            if self.scale is None:
                return stored.astype(dtype, copy=False)
            return np.divide(stored, self.scale, dtype=dtype)

    def prepare(self, rows: Any) -> Any:
        """Return new rows (an array, a DataFrame, sentences or a path) as the model sees them."""
        from mpigc.data.unseen import stored_form

        return self.convert(stored_form(rows, self))
