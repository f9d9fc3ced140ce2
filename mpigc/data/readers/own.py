"""A user's function that returns arrays or a map-style Dataset, or a (train, test) pair of them."""

from functools import partial
from typing import Any

import numpy as np

from mpigc import plugins
from mpigc.data import text
from mpigc.data.labels import PADDING
from mpigc.data.raw import RawData, as_features, as_labels
from mpigc.data.samples import Items
from mpigc.errors import InputError
from mpigc.job.data import DataTable

_CHECKED_ITEMS = 8


def read_own(reference: str, table: DataTable, classification: bool) -> RawData:
    result = plugins.call(reference, **table.options)
    is_pair = isinstance(result, tuple) and len(result) == 2
    if is_pair and all(isinstance(part, tuple) or _is_dataset(part) for part in result):
        train = _read_part(reference, result[0], table, classification)
        train.test = _read_part(f"{reference} (test)", result[1], table, classification)
        return train
    return _read_part(reference, result, table, classification)


def _is_dataset(value: Any) -> bool:
    if hasattr(value, "shape") and (hasattr(value, "__array__") or hasattr(value, "tocsr")):
        return False
    if not (hasattr(value, "__getitem__") and hasattr(value, "__len__")):
        return False
    if isinstance(value, list):
        return bool(value) and isinstance(value[0], tuple) and np.ndim(value[0][0]) > 0
    return not isinstance(value, tuple | dict | str)


def _read_part(origin: str, part: Any, table: DataTable, classification: bool) -> RawData:
    if _is_dataset(part) and not table.tokens:
        return _read_dataset(origin, part, classification)
    if _is_dataset(part):  # tokens are small, and must all be seen to size the vocabulary
        part = tuple(zip(*(_item(origin, part, row) for row in range(len(part))), strict=True))
    if not isinstance(part, tuple | list) or len(part) not in (2, 3):
        raise InputError(
            f"{origin} returned a {type(part).__name__}. Return (features, targets), (features, "
            "targets, groups), a Dataset with __len__ and __getitem__, or a (train, test) pair."
        )
    features, targets, *groups = part
    if table.tokens and len(features):
        features = text.pad(features, 0)
        targets = text.pad(targets, PADDING) if np.ndim(targets[0]) else targets
    columns = getattr(features, "columns", None)
    return RawData(
        origin,
        as_features(features, f"{origin}: the features"),
        as_labels(targets, f"{origin}: the targets"),
        as_labels(groups[0], f"{origin}: the groups") if groups else None,
        feature_names=None if columns is None else list(map(str, columns)),
    )


def _read_dataset(origin: str, dataset: Any, classification: bool) -> RawData:
    if len(dataset) == 0:
        raise InputError(f"{origin} returned an empty Dataset.")
    items = partial(Items, partial(_read_items, origin, dataset), len(dataset))
    if not classification:  # augmentation may change these targets too
        return RawData(origin, items(0), items(1))
    return RawData(origin, items(0), as_labels(_targets(origin, dataset), f"{origin}: the labels"))


def _targets(origin: str, dataset: Any) -> Any:
    """Use `dataset.targets` where it agrees with the items, to spare loading every one."""
    listed = getattr(dataset, "targets", None)
    if listed is not None and len(listed) == len(dataset):
        rows = np.linspace(0, len(dataset) - 1, _CHECKED_ITEMS, dtype=int).tolist()
        is_plain = getattr(dataset, "target_transform", None) is None
        if is_plain and all(np.array_equal(listed[n], _item(origin, dataset, n)[1]) for n in rows):
            return listed
    return [_item(origin, dataset, row)[1] for row in range(len(dataset))]


def _read_items(origin: str, dataset: Any, rows: np.ndarray) -> list[np.ndarray]:
    items = [_item(origin, dataset, row) for row in rows.tolist()]
    for row, (features, _) in zip(rows, items, strict=True):
        if features.shape != items[0][0].shape:
            raise InputError(
                f"{origin}: item {row} has the shape {features.shape}, but item {rows[0]} has "
                f"{items[0][0].shape}. Resize them or, for token sequences, set data.tokens = true."
            )
    features, targets = map(np.stack, zip(*items, strict=True))
    return [as_features(features, f"{origin}: the features"), targets]


def _item(origin: str, dataset: Any, row: int) -> tuple[np.ndarray, np.ndarray]:
    item = dataset[row]
    if not isinstance(item, tuple | list) or len(item) != 2:
        raise InputError(f"{origin}: item {row} is not a pair (features, target).")
    return np.asarray(item[0]), np.asarray(item[1])
