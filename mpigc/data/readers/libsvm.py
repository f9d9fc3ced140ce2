"""LIBSVM's sparse text format, read with scikit-learn and kept sparse."""

import io
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from mpigc.data.raw import RawData
from mpigc.errors import InputError

MOST_FEATURES = 1 << 27


def read_libsvm(path: Path, text: str) -> RawData:
    """Column i holds the feature with index i, until `align` has seen whether 0 is in use."""
    lines = text.encode().split(b"\n")
    numbers = np.flatnonzero([bool(line.partition(b"#")[0].strip()) for line in lines]) + 1
    try:
        features, labels = _parse(lines)
    except (ValueError, OverflowError):
        raise _locate_error(path, lines) from None
    raw = RawData(str(path), features, labels, first_index=0, find_line=numbers.item)
    is_bad = ~np.isfinite(features.data) | (features.indices > MOST_FEATURES)
    for entry in np.flatnonzero(is_bad)[:1]:
        row = int(np.searchsorted(features.indptr, entry, side="right")) - 1
        raise InputError(
            f"{raw.locate(row)}: feature {features.indices[entry]} is {features.data[entry]}. "
            f"Values must be finite, and indices at most {MOST_FEATURES:,}."
        )
    return raw


def align(train: RawData, test: RawData | None) -> tuple[RawData, RawData | None]:
    """Give both files the same columns. They count from 1 unless either uses the index 0."""
    if test is not None and test.first_index is None:
        raise InputError(f"{test.origin} must be a LIBSVM file, as {train.origin} is.")
    matrices = [raw.features for raw in (train, test) if raw is not None]
    first = int(all(matrix.indices.all() for matrix in matrices))
    width = max(1, max(matrix.shape[1] for matrix in matrices) - first)

    def aligned(raw: RawData) -> RawData:
        return replace(raw, features=select(raw, first, width), first_index=first)

    return aligned(train), test and aligned(test)


def select(raw: RawData, first: int, width: int) -> Any:
    """Return `width` columns from index `first` on, which must hold every entry."""
    matrix = raw.features
    if matrix.nnz and not first <= matrix.indices.min() <= matrix.indices.max() < first + width:
        raise InputError(
            f"{raw.origin} has feature indices outside {first} to {first + width - 1}, the range "
            "of the training data."
        )
    return csr_array((matrix.data, matrix.indices - first, matrix.indptr), (matrix.shape[0], width))


def _parse(lines: list[bytes]) -> tuple[Any, np.ndarray]:
    from sklearn.datasets import load_svmlight_file

    return load_svmlight_file(io.BytesIO(b"\n".join(lines)), zero_based=True)


def _locate_error(path: Path, lines: list[bytes]) -> InputError:
    """Bisect for the first bad line, which scikit-learn does not name."""
    start, stop = 0, len(lines)
    while stop - start > 1:
        middle = (start + stop) // 2
        try:
            _parse(lines[start:middle])
            start = middle
        except (ValueError, OverflowError):
            stop = middle
    return InputError(
        f"{path}, line {start + 1}: expected one numeric label, then index:value pairs with "
        f"increasing indices, but found {lines[start].decode()[:80]!r}."
    )
