"""From a job's [data] table to training and test samples."""

from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from mpigc.data import labels, text
from mpigc.data.description import Description
from mpigc.data.fingerprint import fingerprint, is_large, whole_fingerprint
from mpigc.data.raw import RawData, is_sparse
from mpigc.data.readers.naming import find
from mpigc.data.samples import DrawnSamples, Items, StoredSamples
from mpigc.data.sources import read_source
from mpigc.data.standardize import measure
from mpigc.data.team import Team
from mpigc.errors import InputError
from mpigc.job.data import GENERATED, DataTable
from mpigc.randomness import generator

DIGITS_TEST_FRACTION = 0.2
CHECKED_BYTES = 1 << 26


@dataclass(frozen=True, eq=False)
class Dataset:
    train: StoredSamples
    test: StoredSamples | None
    description: Description
    fingerprint: str

    def check(self) -> None:
        """Read every stored row, in little memory, to refuse now what a rank would refuse later."""
        for samples in (self.train, self.test):
            if samples and samples.row_bytes:
                step = max(1, CHECKED_BYTES // samples.row_bytes)
                for start in range(0, len(samples), step):
                    samples.batch(slice(start, start + step))


def open_dataset(
    table: DataTable,
    *,
    classification: bool,
    dtype: Any = np.float64,
    blocks: int = 1,
    seed: int = 0,
    team: Team | None = None,
) -> Dataset:
    """Open and check the data. Every rank of `team` must call this, as they share some reading."""
    read = partial(read_source, table, classification=classification, blocks=blocks, seed=seed)
    train, test = team.agree(read) if team else read()
    stored = _stored_values(train, test)
    content = fingerprint(*stored)
    # Generated values may differ between processors in their last bit, which does no harm.
    if team and table.source not in GENERATED and len(set(team.share(content))) > 1:
        raise InputError(
            f"{train.origin} gave different data on different ranks. Give every host the same "
            "file, and a function of your own a fixed random seed."
        )
    train, test = _encode_targets(train, test, classification, table.tokens)
    train_rows, test_rows = _hold_out(train, table)
    if train.words is not None:
        train, test = text.share_vocabulary(train, train_rows, test)
    description = _describe(train, train_rows, table, team)
    if len(test_rows):
        test = train
    elif test is not None:
        test = test if description.vocabulary else _shaped_like(train, test)
        test_rows = np.arange(test.features.shape[0])

    def samples(raw: RawData, rows: np.ndarray) -> StoredSamples:
        kind = DrawnSamples if isinstance(raw.features, Items) else StoredSamples
        return kind(raw, rows, description, np.dtype(dtype))

    return Dataset(
        samples(train, train_rows),
        None if test is None else samples(test, test_rows),
        description,
        fingerprint(content, test_rows if test is train else None)
        + "".join(whole_fingerprint(array, team) for array in filter(is_large, stored)),
    )


def _stored_values(train: RawData, test: RawData | None) -> list[Any]:
    splits = filter(None, (train, test))
    fields = ("features", "targets", "groups", "classes", "words")
    return [getattr(raw, field) for raw in splits for field in fields]


def _encode_targets(
    train: RawData, test: RawData | None, classification: bool, tokens: bool
) -> tuple[RawData, RawData | None]:
    if not classification:
        for raw in filter(None, (train, test)):
            labels.require_numbers(raw)
        return replace(train, classes=None), test
    numbers, classes = labels.number_classes(train, per_token=tokens)
    labels.check_classes(train, classes)
    if test is not None:
        test = replace(test, targets=labels.match_classes(test, classes, per_token=tokens))
    return replace(train, targets=numbers, classes=classes), test


def _hold_out(raw: RawData, table: DataTable) -> tuple[np.ndarray, np.ndarray]:
    """Split the rows in proportion within each class and group, the same way under any seed."""
    fraction = table.test_fraction
    if fraction is None and table.source == "digits" and not table.test:
        fraction = DIGITS_TEST_FRACTION
    rows = np.arange(raw.features.shape[0])
    if not fraction:
        return rows, rows[:0]
    strata = np.zeros_like(rows) if raw.groups is None else labels.number_values(raw.groups)[0]
    if raw.classes is not None and raw.targets.ndim == 1:
        strata = strata * len(raw.classes) + raw.targets
    order = sorted_at_random(strata, generator(0, "test rows"))
    spare = order[1:][np.diff(strata[order]) == 0]  # each stratum keeps a row for training
    count = max(1, round(fraction * len(rows)))
    if count > len(spare):
        raise InputError(
            f"data.test_fraction = {fraction} would leave a class or group of {raw.origin} with "
            f"no training rows. At most {len(spare)} of its {len(rows)} rows can be held out."
        )
    held = np.sort(spare[(2 * np.arange(count) + 1) * len(spare) // (2 * count)])
    return np.delete(rows, held), held


def sorted_at_random(values: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Return the order that sorts `values`, with ties shuffled."""
    shuffled = random.permutation(len(values))
    return shuffled[np.argsort(values[shuffled], kind="stable")]


def _describe(raw: RawData, rows: np.ndarray, table: DataTable, team: Team | None) -> Description:
    vocabulary = raw.words or (text.numbered_vocabulary(raw) if table.tokens else None)
    mean, scale = None, np.array([raw.brightest]) if raw.brightest else None
    if table.standardize:
        if vocabulary or isinstance(raw.features, Items):
            raise InputError(
                f"data.standardize does not apply to {raw.origin}, which is "
                f"{'text' if vocabulary else 'a Dataset with its own transforms'}. Remove the key."
            )
        mean, scale = measure(raw, rows, team)
    return Description(
        input_shape=tuple(raw.features.shape[1:]),
        outputs=len(raw.classes) if raw.classes else prod(raw.targets.shape[1:]),
        classes=raw.classes,
        feature_names=raw.feature_names,
        mean=mean,
        scale=scale,
        vocabulary=vocabulary,
        first_index=raw.first_index,
    )


def _shaped_like(train: RawData, test: RawData) -> RawData:
    if train.feature_names and test.feature_names not in (None, train.feature_names):
        columns = find(train.feature_names, test.feature_names or [], test.origin, "column")
        test = replace(test, features=test.features[:, columns])
    for name in ("features", "targets"):
        expected, found = getattr(train, name).shape[1:], getattr(test, name).shape[1:]
        if found != expected and (name == "features" or prod(found) != prod(expected)):
            raise InputError(
                f"{test.origin}: a row's {name} have the shape {found}, but {expected} in "
                f"{train.origin}. Give a test set of the same kind."
            )
    if is_sparse(test.features) and not is_sparse(train.features):
        return replace(test, features=test.features.toarray())
    return test
