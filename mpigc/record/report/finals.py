"""Panels that show where runs ended, against a swept number."""

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes

from mpigc.job.sweep import describe_value
from mpigc.record.report.axes import draw_band, plain_numbers, scale_metric, spans_decades
from mpigc.record.report.comparison import Comparison
from mpigc.record.report.groups import Band, is_number
from mpigc.record.report.history import History
from mpigc.record.report.labels import brief_name
from mpigc.record.report.looks import INK, Look, nth_look, shorten
from mpigc.record.report.tables import per_slot
from mpigc.record.style import literal

_MOST_TICKS = 8
_MARKERS = "osD^vP*Xph"


def draw_setting(axes: Axes, comparison: Comparison, metric: str) -> None:
    """Draw the final metric against the swept number."""
    finals = _draw_along(axes, comparison, lambda history: history.final(metric))
    scale_metric(axes, comparison, metric, finals)
    axes.set_ylabel(f"final {axes.get_ylabel()}")


def draw_channel(axes: Axes, comparison: Comparison) -> None:
    """Draw the deliveries in a slot against the swept number."""
    _draw_along(axes, comparison, lambda history: per_slot(history, "deliveries"))
    axes.set_ylabel("deliveries per slot")
    axes.set_ylim(bottom=0)


def _draw_along(
    axes: Axes, comparison: Comparison, measure: Callable[[History], float]
) -> np.ndarray:
    """Draw a measure of the finished runs against the swept number, and return the means."""
    key = comparison.against
    assert key is not None
    bands, levels = _series_of(comparison, key, measure)
    lines = []
    for number, band in enumerate(bands.values()):
        look = nth_look(number) if len(bands) > 1 else Look(INK)
        lines.append(draw_band(axes, band, look, _MARKERS[number % len(_MARKERS)]))
    for level in levels.values():
        lines.append(axes.axhline(level, color=nth_look(len(lines)).color, ls="--", linewidth=1.1))
    if 1 < len(lines) <= len(_MARKERS):
        labels = [shorten(label or brief_name(key), 44) for label in (*bands, *levels)]
        axes.legend(lines, labels, fontsize=7, frameon=True, edgecolor="none")
    numbers = np.array(comparison.numbers(key), dtype=float)
    if spans_decades(numbers) and np.median(numbers) < numbers.max() / 3:
        axes.set_xscale("log")
        plain_numbers(axes.xaxis)
    elif len(numbers) <= _MOST_TICKS and all(number.is_integer() for number in numbers):
        axes.set_xticks(numbers)
    axes.set_xlabel(literal(key))
    return np.concatenate([list(levels.values()), *(band.mean for band in bands.values())])


def _series_of(
    comparison: Comparison, key: str, measure: Callable[[History], float]
) -> tuple[dict[str, Band], dict[str, float]]:
    """Return a band for each series, and a level for each run whose setting is a word."""
    bands, levels = {}, {}
    for label, series in comparison.series_along(key).items():
        points = []
        for group in (group for group in series if group.run.status == "finished"):
            setting, seeds = group.settings.get(key, ""), group.values(measure)
            if is_number(setting):
                points.append((setting, seeds.mean(), seeds.min(), seeds.max()))
            else:
                levels[", ".join(filter(None, (label, describe_value(setting))))] = seeds.mean()
        if points:
            bands[label] = Band(*np.transpose(sorted(points)))
    return bands, levels
