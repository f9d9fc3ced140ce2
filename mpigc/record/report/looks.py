"""Gives each group a colour and a line, and explains them in a legend."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from mpigc.job.sweep import describe_value
from mpigc.record.report.comparison import Comparison
from mpigc.record.report.groups import Group, is_number
from mpigc.record.report.labels import brief_name
from mpigc.record.style import COLORS, literal

LINES: tuple[Any, ...] = ("-", (0, (4, 1.5)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2)))
INK = "#333333"
_OFF_SCALE_COLORS = ("#D55E00", "#CC79A7", "#E69F00", "#000000", "#882255", "#999999")
_MOST_SCALE_ENTRIES = 12
_MOST_ENTRIES = 40
_LONGEST_ENTRY = 90
_INCHES_PER_LETTER = 0.068
_INCHES_PER_HANDLE = 0.6
_INCHES_PER_ROW = 0.19


class Look(NamedTuple):
    color: Any
    linestyle: Any = "-"


Legend = list[tuple[str, Look]]


def choose_looks(comparison: Comparison) -> tuple[list[Look], Legend]:
    """Return a look for each group, and the legend's entries."""
    groups, key = comparison.groups, comparison.against
    if key and not comparison.relabelled:
        series = comparison.series_along(key)
        if len(series) <= len(LINES) and (len(series) > 1 or len(groups) > len(COLORS)):
            return _scaled_looks(comparison, key, series)
    looks = [nth_look(number) for number in range(len(groups))]
    return looks, list(zip(map(comparison.legend_label, groups), looks, strict=True))


def nth_look(number: int) -> Look:
    return Look(COLORS[number % len(COLORS)], LINES[number // len(COLORS) % len(LINES)])


def _scaled_looks(
    comparison: Comparison, key: str, series: dict[str, list[Group]]
) -> tuple[list[Look], Legend]:
    """Colour by the swept number, and dash by everything else."""
    numbers = comparison.numbers(key)
    scale = colormaps["viridis"](np.linspace(0, 0.92, len(numbers)))
    colors: dict[str, Any] = dict(zip(map(describe_value, numbers), map(tuple, scale), strict=True))
    listed = list(colors)[:: -(-len(colors) // _MOST_SCALE_ENTRIES)]
    values = [group.settings.get(key, "unset") for group in comparison.groups]
    words = list(dict.fromkeys(describe_value(value) for value in values if not is_number(value)))
    colors |= dict(zip(words, cycle(_OFF_SCALE_COLORS), strict=False))
    lines = dict(zip(series, LINES, strict=False))
    line_of = {id(group): lines[label] for label in series for group in series[label]}
    looks = [
        Look(colors[describe_value(value)], line_of[id(group)])
        for value, group in zip(values, comparison.groups, strict=True)
    ]
    legend = [(f"{brief_name(key)}={value}", Look(colors[value])) for value in listed + words]
    if len(series) > 1:
        legend += [(label, Look(INK, line)) for label, line in lines.items()]
    return looks, legend


def shorten(label: str, longest: int) -> str:
    half = longest // 2
    return literal(label if len(label) <= longest else f"{label[:half]}…{label[-half:]}")


def add_legend(figure: Figure, legend: Sequence[tuple[str, Look]]) -> None:
    """Put the legend below the panels, and make the figure taller to hold it."""
    if len(legend) > _MOST_ENTRIES:
        legend = [
            *legend[:_MOST_ENTRIES],
            (f"and {len(legend) - _MOST_ENTRIES} more", Look("none")),
        ]
    labels = [shorten(label, _LONGEST_ENTRY) for label, _ in legend]
    entry = _INCHES_PER_HANDLE + _INCHES_PER_LETTER * max(map(len, labels))
    width, height = figure.get_size_inches()
    rows = -(-len(labels) // max(1, int(width / entry)))
    figure.set_size_inches(max(width, entry), height + _INCHES_PER_ROW * rows + 0.1)
    handles = [Line2D([], [], linewidth=2, **look._asdict()) for _, look in legend]
    figure.legend(handles, labels, loc="outside lower center", ncols=-(-len(labels) // rows))
