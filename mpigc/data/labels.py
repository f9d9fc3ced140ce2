"""Labels of any kind become class numbers, and groups become block numbers."""

import numpy as np

from mpigc.data.raw import LazyArray, RawData, require_finite
from mpigc.errors import InputError, suggest
from mpigc.textfiles import looks_numeric

PADDING = -100  # the target of a position after a sequence's end, as in PyTorch
_REGRESSION = (
    'To predict numbers, use model.kind = "least-squares" or give a network model.loss = "mse" '
    '(with a loss of your own, model.task = "regression").'
)


def number_values(values: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Return each value's place among the distinct ones in sorted order, and their names."""
    distinct, numbers = np.unique(values, return_inverse=True)
    names = [
        str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)
        for value in distinct.tolist()
    ]
    return numbers.astype(np.int64, copy=False).reshape(values.shape), names


def number_classes(raw: RawData, *, per_token: bool) -> tuple[np.ndarray, list[str]]:
    """Return the class number of each target, and the class names."""
    if raw.classes is not None:
        return raw.targets.astype(np.int64), raw.classes
    targets = raw.targets
    if isinstance(targets, LazyArray):
        targets = targets[np.arange(targets.shape[0])]
    require_finite(targets, "label", raw.locate)
    if targets.size == len(targets):
        return number_values(targets.reshape(-1))
    if per_token and targets.shape == raw.features.shape:
        numbers, present = np.full(targets.shape, PADDING), targets != PADDING
        numbers[present], names = number_values(targets[present])
        return numbers, names
    if targets.ndim == 2 and np.isin(targets, (0, 1)).all() and (targets.sum(axis=1) == 1).all():
        return targets.argmax(axis=1), raw.target_names or list(map(str, range(targets.shape[1])))
    per_token_mend = " For one label per token, set data.tokens = true."
    may_be_tokens = targets.shape == raw.features.shape and raw.feature_names is None
    raise InputError(
        f"{raw.origin}: each row has targets of shape {targets.shape[1:]}, but a classifier needs "
        f"one label or a one-hot row. {_REGRESSION}{per_token_mend * may_be_tokens}"
    )


def check_classes(raw: RawData, classes: list[str]) -> None:
    """Refuse targets that were surely not meant as classes."""
    if raw.classes is not None:
        return
    if len(classes) == 1:
        raise InputError(
            f"{raw.origin}: every label is {classes[0]!r}, and a classifier needs two classes. "
            "Check data.target."
        )
    has_fractions = any("." in name and looks_numeric(name) for name in classes)
    if 2 * len(classes) > raw.targets.shape[0] and (has_fractions or len(classes) > 100):
        raise InputError(
            f"{raw.origin}: the target has {len(classes)} different values in "
            f"{raw.targets.shape[0]} rows, so they are hardly classes. Check data.target. "
            + _REGRESSION
        )


def match_classes(test: RawData, classes: list[str], *, per_token: bool) -> np.ndarray:
    """Number a test set's labels as the training set's classes."""
    numbers, names = number_classes(test, per_token=per_token)
    places = {name: place for place, name in enumerate(classes)}
    renumbering = np.array([places.get(name, -1) for name in names])
    matched = np.where(numbers == PADDING, PADDING, renumbering[np.maximum(numbers, 0)])
    for position in np.argwhere(matched == -1)[:1]:
        name = names[numbers[*position]]
        raise InputError(
            f"{test.locate(position[0])}: the label {name!r} is not in the training data. "
            + suggest(name, classes[:50])
        )
    return matched


def require_numbers(raw: RawData) -> None:
    """Refuse targets that a regression cannot fit."""
    if raw.words is not None:
        raise InputError(f'{raw.origin} holds tagged text. Choose a tagger such as "bilstm".')
    first = raw.targets[np.arange(1)]
    if first.dtype.kind not in "biuf":
        raise InputError(
            f"{raw.locate(0)}: the target {str(first.flat[0])!r} is not a number. Check "
            'data.target, or choose a classifier such as "softmax".'
        )
