"""The CSV report: one row for each group, with every number in full."""

import csv
import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from mpigc.errors import InputError
from mpigc.job.sweep import describe_value
from mpigc.record.report.comparison import Comparison
from mpigc.record.report.groups import Group
from mpigc.record.report.tables import Measure, measures_by_section, seeds_reaching, statistics
from mpigc.record.units import printable

_FORMULA_STARTS = ("=", "+", "-", "@")
_REPORT_START = re.compile(r"\W?run\W+status\W+seeds")  # also once a spreadsheet has saved it


def write_csv(comparison: Comparison, path: Path) -> None:
    _refuse_other_table(path)
    measures = [
        measure for section in measures_by_section(comparison).values() for measure in section
    ]
    rows = [_csv_row(comparison, group, measures) for group in comparison.groups]
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        writer = csv.writer(file)
        for cells in (rows[0], *(row.values() for row in rows)):
            writer.writerow(map(_csv_cell, cells))


def _refuse_other_table(path: Path) -> None:
    if path.is_file():
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            start = file.read(100)
        if start and not _REPORT_START.match(start):
            raise InputError(
                f"{path} is not a report, so it is left alone. Choose another output with -o."
            )


def _csv_row(comparison: Comparison, group: Group, measures: list[Measure]) -> dict[str, Any]:
    row: dict[str, Any] = {"run": group.label, "status": group.run.status}
    row |= {"seeds": len(group.histories), "simulated_time": group.simulated}
    row |= {key: group.settings.get(key, "") for key in comparison.keys if key != "label"}
    if comparison.target:
        row["seeds_reaching_target"] = seeds_reaching(group, comparison.target)
    folded = any(len(other.histories) > 1 for other in comparison.groups)
    for measure in measures:
        row[measure.key], deviation = statistics(group.values(measure.of))
        if folded:
            row[f"{measure.key}_std"] = deviation
    row["files"] = "; ".join(str(history.run.path) for history in group.histories)
    return row


def _csv_cell(value: Any) -> str:
    """Write numbers in full, and mark as text whatever a spreadsheet would run as a formula."""
    if isinstance(value, int | float | np.number):
        return "" if math.isnan(value) else describe_value(value)
    text = printable(str(value))
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
