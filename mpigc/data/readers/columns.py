"""CSV and TSV: which columns are the features, the target and the group."""

import re
from pathlib import Path

import numpy as np

from mpigc.data.raw import RawData
from mpigc.data.readers.naming import find, fold
from mpigc.data.readers.sheet import Sheet
from mpigc.errors import InputError
from mpigc.job.data import DataTable
from mpigc.textfiles import looks_numeric

_TARGET_NAMES = ("label", "target", "class")
_IDENTIFIER = re.compile(
    r"(?i:(.*[ _.#%-])?id|[#% ]*(index|idx|row|no\.?)|#|unnamed.*)|.*[a-z]I[Dd]"
)


def read_columns(path: Path, text: str, table: DataTable, classification: bool) -> RawData:
    sheet = Sheet.open(path, text, table.target_names, table.header, table.decimal)

    def columns(names: list[str]) -> list[int]:
        return find(names, sheet.names, str(path), "column")

    groups = columns([table.group] if table.group else [])
    unused = groups + columns(table.ignore or [])
    features = columns(table.feature_names)
    targets = columns(table.target_names) or [_evident_target(sheet, unused + features)]
    if not features:
        features = sorted(set(range(len(sheet.names))).difference(targets, unused))
        columns([sheet.names[column] for column in features])  # no two may share a name

    is_label = classification and len(targets) == 1
    frame = sheet.read(words=groups + targets * is_label)
    features = [column for column in features if not sheet.is_margin(frame, column)]
    _check_roles(sheet, features, targets)

    def matrix(columns: list[int], mend: str) -> np.ndarray:
        return np.column_stack([sheet.numbers(frame, column, mend) for column in columns])

    raw = RawData(
        str(path),
        matrix(features, "If the column is no feature, list it in data.ignore."),
        sheet.labels(frame, targets[0])
        if is_label
        else matrix(targets, 'Check data.target, or choose a classifier such as "softmax".'),
        sheet.labels(frame, groups[0]) if groups else None,
        feature_names=[sheet.names[column] for column in features],
        target_names=[sheet.names[column] for column in targets],
        find_line=lambda row: sheet.row(row).line,
    )
    if not table.features:
        _refuse_identifiers(raw)
    _refuse_totals(raw)
    return raw


def read_features(path: Path, text: str, names: list[str]) -> np.ndarray:
    """Read the named columns of a file that need not have a target."""
    is_numbered = all(name.isdigit() for name in names) and "0" not in names
    sheet = Sheet.open(path, text, names, header=not is_numbered, decimal=None)
    frame = sheet.read(words=[])
    columns = find(names, sheet.names, str(path), "column")
    return np.column_stack([sheet.numbers(frame, column, "") for column in columns])


def _evident_target(sheet: Sheet, taken: list[int]) -> int:
    """Return the one column that can be the target. Position alone is no evidence."""
    free = sorted(set(range(len(sheet.names))).difference(taken))
    named = [column for column in free if fold(sheet.names[column]) in _TARGET_NAMES]
    at_ends = [column for column in {*free[:1], *free[-1:]} if fold(sheet.names[column]) == "y"]
    # A column of a few recurring words cannot be a feature.
    worded = [column for column in free[-1:] if _holds_classes(sheet, column)]
    if len(candidates := {*named, *worded} or set(at_ends)) == 1:
        return candidates.pop()
    raise InputError(
        f"{sheet.path}: say which column to predict, such as data.target = "
        f'"{sheet.names[-1]}". The columns are {", ".join(sheet.names[:30])}'
        f"{', …' * (len(sheet.names) > 30)}."
    )


def _holds_classes(sheet: Sheet, column: int) -> bool:
    cells = ["".join(row.cells[column : column + 1]) for row in sheet.sample]
    are_words = all(cell[:1].isalpha() and not looks_numeric(cell) for cell in cells)
    are_flags = {cell.casefold() for cell in cells} <= {"true", "false"}
    return are_words and not are_flags and 2 * len(set(cells)) <= len(cells)


def _check_roles(sheet: Sheet, features: list[int], targets: list[int]) -> None:
    if not features:
        raise InputError(
            f"{sheet.path} has no column for features: its columns are {sheet.names}. "
            "Separate the cells with commas, semicolons or tabs."
        )
    for column in set(features) & set(targets):
        raise InputError(
            f"{sheet.path}: {sheet.names[column]!r} is the target. Take it out of data.features."
        )


def _refuse_identifiers(raw: RawData) -> None:
    """Row numbers would be fitted like any feature, and in a sorted file they leak the label."""
    for name, values in zip(raw.feature_names or [], raw.features.T, strict=True):
        if _IDENTIFIER.fullmatch(name) and (values == values.round()).all():
            raise InputError(
                f"{raw.origin}: column {name!r} looks like an identifier, not a feature. Leave it "
                f'out with data.ignore = ["{name}"], or list the features in data.features.'
            )


def _refuse_totals(raw: RawData) -> None:
    numbers = [raw.features] + [raw.targets] * (raw.targets.ndim == 2)
    last = np.concatenate([matrix[-1] for matrix in numbers])
    sums = np.concatenate([matrix[:-1].sum(axis=0) for matrix in numbers])
    rows = len(raw.features)
    is_sum = np.allclose(last, sums, rtol=1e-6, atol=0)
    if rows > 3 and is_sum and (np.count_nonzero(raw.features[:-1], axis=0) > 2).any():
        raise InputError(f"{raw.locate(rows - 1)} is the total of the rows above. Remove it.")
