"""New rows for a trained model, brought into the form in which its training rows were stored."""

import os
from collections.abc import Mapping
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from mpigc.data import readers, text
from mpigc.data.description import Description
from mpigc.data.raw import as_features, is_sparse, require_finite
from mpigc.data.readers import arrays, images
from mpigc.data.readers.naming import find, fold
from mpigc.errors import InputError
from mpigc.textfiles import read_text


def stored_form(rows: Any, description: Description) -> Any:
    if isinstance(rows, str | os.PathLike):
        rows = _read_file(Path(rows), description)
    if description.vocabulary is not None:
        return _tokens(rows, description.vocabulary)
    rows = _named_as_table(rows, description.feature_names)
    if hasattr(rows, "columns") and description.feature_names:
        names = list(map(str, rows.columns))
        rows = rows.iloc[:, find(description.feature_names, names, "The table", "column")]
    shape = description.input_shape
    is_one_row = not is_sparse(rows) and np.shape(rows) in (shape, (prod(shape),))
    features = as_features([rows] if is_one_row else rows, "The new rows")
    if not _fits(features.shape[1:], shape):
        raise InputError(
            f"Each new row has the shape {features.shape[1:]}, but the model takes {shape}."
        )
    if is_sparse(features):
        if description.mean is None and len(shape) == 1:
            return features
        features = features.toarray()
    require_finite(features, "feature", "New row {} (counting from 0)".format)
    return features.reshape(-1, *shape)


def _named_as_table(rows: Any, wanted: list[str] | None) -> Any:
    """Make a DataFrame of whatever names its values, so that their order does not count."""
    is_several = isinstance(rows, list | tuple) and len(rows) > 0 and not _has_names(rows, wanted)
    first = rows[0] if is_several else rows
    if hasattr(rows, "columns") or not _has_names(first, wanted):
        return rows
    if not wanted:
        if isinstance(first, Mapping):
            raise InputError("The training data had no column names. Pass an array instead.")
        return rows
    import pandas as pd

    is_columns = isinstance(rows, Mapping) and any(map(np.ndim, rows.values()))
    try:
        if isinstance(rows, np.ndarray | np.void):
            return pd.DataFrame(np.atleast_1d(rows))
        if is_columns:
            return pd.DataFrame(dict(rows))
        records = rows if is_several else [rows]
        return pd.DataFrame([r._asdict() if hasattr(r, "_asdict") else dict(r) for r in records])
    except (TypeError, ValueError) as error:
        raise InputError(f"The new rows do not form a table: {error}.") from None


def _has_names(values: Any, wanted: list[str] | None) -> bool:
    if hasattr(values, "to_frame"):  # a Series: one row, or a column of the only feature
        if wanted and list(map(fold, wanted)) == [fold(str(values.name))]:
            return False
        has_words = any(isinstance(label, str) for label in values.index)
        return has_words or set(wanted or ()) <= set(map(str, values.index))
    fields = getattr(getattr(values, "dtype", None), "names", None)
    return isinstance(values, Mapping) or hasattr(values, "_asdict") or bool(fields)


def _fits(found: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    """Rows may be flat or lack axes of length 1, but other axes are never rearranged."""
    return found == (prod(shape),) or [n for n in found if n != 1] == [n for n in shape if n != 1]


def _tokens(rows: Any, vocabulary: list[str]) -> np.ndarray:
    sentences = [row.split() if isinstance(row, str) else list(row) for row in rows]
    words = [word for sentence in sentences for word in sentence]
    if any(isinstance(word, str) for word in words):
        ends = np.cumsum(list(map(len, sentences)))[:-1]
        return text.pad(np.split(text.number_words(words, vocabulary), ends), 0)
    return text.pad(sentences, 0)


def _read_file(path: Path, description: Description) -> Any:
    suffix = readers.plain_suffix(path)
    if suffix in arrays.SUFFIXES:
        with arrays.open_arrays(path, lazily=False) as file:
            return file.load("x", "features")
    if suffix == ".conllu":
        from mpigc.data.readers.treebank import read_sentences

        return [[word.form for word in sentence] for sentence in read_sentences(path)]
    if suffix == ".bin":
        return images.read_cifar([path]).features
    if images.is_idx(path):
        return images.read_idx_images(path)
    if description.first_index is not None:
        from mpigc.data.readers.libsvm import read_libsvm, select

        raw = read_libsvm(path, read_text(path))
        return select(raw, description.first_index, *description.input_shape)
    if description.feature_names is None:
        raise InputError(
            f"{path}: the training data had no column names to look for. Pass an array instead."
        )
    from mpigc.data.readers.columns import read_features

    return read_features(path, read_text(path), description.feature_names)
