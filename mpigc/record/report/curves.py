"""Panels with a line for each group."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from mpigc.job.sweep import describe_value
from mpigc.record.columns import COLUMNS, Column
from mpigc.record.report.comparison import Comparison
from mpigc.record.report.groups import Band, Group, is_number
from mpigc.record.report.history import History
from mpigc.record.report.looks import Look, nth_look, series_along, shorten
from mpigc.record.report.tables import per_slot
from mpigc.record.style import literal
from mpigc.record.summary import CHANNEL_COUNTS

_TIME_TITLES = {
    "real": "wall time (s)",
    "simulated": "simulated time (s)",
    "mixed": "wall or simulated time (s)",
}
_LOG_RATIO = 20  # an axis that spans more than this factor is logarithmic
_DIVERGED = 100  # a loss this many times its start is left to run off the top
_MARKERS = "osD^vP*Xph"


def draw_curves(
    axes: Axes, comparison: Comparison, looks: Sequence[Look], metric: str, cost: str
) -> None:
    shown = [
        (g.curve(metric, cost), look)
        for g, look in zip(comparison.groups, looks, strict=True)
        if g.has(metric)
    ]
    shown = [(band, look) for band, look in shown if len(band.x)]
    for band, look in shown:
        _draw_band(axes, band, look, marker="o" if len(band.x) == 1 else "")
    bands = [band for band, _ in shown]
    if cost != "rounds" and _spans_decades(np.array([b.x[-1] for b in bands if b.x[-1] > 0])):
        axes.set_xscale("log", nonpositive="mask")
    _label_cost(axes, comparison, cost)
    _scale_metric(axes, comparison, metric, np.concatenate([[], *(band.mean for band in bands)]))
    starts = [abs(band.mean[0]) for band in bands if np.isfinite(band.mean[0])]
    if metric.endswith("loss") and starts and axes.dataLim.ymax > _DIVERGED * max(starts) > 0:
        lowest = np.nanmin([np.nanmin(band.low) for band in bands])
        axes.set_ylim(lowest * 0.8 if lowest > 0 else None, max(starts) * 10)


def draw_setting(axes: Axes, comparison: Comparison, metric: str) -> None:
    """Draw the final metric against the swept number."""
    finals = _draw_along(axes, comparison, lambda history: history.final(metric))
    _scale_metric(axes, comparison, metric, finals)
    axes.set_ylabel(f"final {axes.get_ylabel()}")


def draw_channel(axes: Axes, comparison: Comparison) -> None:
    """Draw the deliveries in a slot against the swept number."""
    _draw_along(axes, comparison, lambda history: per_slot(history, CHANNEL_COUNTS[1]))
    axes.set_ylabel("deliveries per slot")
    axes.set_ylim(bottom=0)


def _draw_along(axes: Axes, comparison: Comparison, measure: Any) -> np.ndarray:
    """Join each series' finished runs. One whose setting is a word becomes a level line."""
    key = comparison.against
    assert key is not None
    entries: list[tuple[Any, str]] = []
    means: list[float] = []
    for label, series in series_along(comparison, key).items():
        finished = [group for group in series if group.run.status == "finished"]
        on_scale = sorted(
            (g for g in finished if is_number(g.settings.get(key))), key=lambda g: g.settings[key]
        )
        if on_scale:
            seeds = [group.values(measure) for group in on_scale]
            x = np.array([group.settings[key] for group in on_scale])
            band = Band(
                x, *(np.array([f(values) for values in seeds]) for f in (np.mean, np.min, np.max))
            )
            marker = _MARKERS[len(entries) % len(_MARKERS)]
            entries.append((_draw_band(axes, band, nth_look(len(entries)), marker), label))
            means.extend(band.mean)
        for group in finished:
            if not is_number(group.settings.get(key)):
                means.append(group.values(measure).mean())
                line = axes.axhline(
                    means[-1], color=nth_look(len(entries)).color, linestyle="--", linewidth=1.1
                )
                entries.append((line, _level_label(label, group, key)))
    if len(entries) > 1:
        named = [(line, shorten(label, 44)) for line, label in entries[: len(_MARKERS)] if label]
        axes.legend(*zip(*named, strict=True), fontsize=7, frameon=True, edgecolor="none")
    numbers = np.array(comparison.numbers(key), dtype=float)
    if _spans_decades(numbers) and np.median(numbers) < numbers.max() / 3:
        axes.set_xscale("log")
    elif len(numbers) <= 8 and all(number.is_integer() for number in numbers):
        axes.set_xticks(numbers)
    axes.set_xlabel(literal(key))
    return np.array(means)


def _level_label(series: str, group: Group, key: str) -> str:
    word = describe_value(group.settings.get(key, ""))
    return ", ".join(filter(None, (series, word)))


def draw_decoding_error(axes: Axes, comparison: Comparison, looks: Sequence[Look]) -> None:
    for group, look in zip(comparison.groups, looks, strict=True):
        if has_decoding_error(group.histories[0]):
            seeds = np.array([history.errors["error"] for history in group.histories])
            _draw_band(axes, Band.of(group.histories[0].errors["round"], seeds), look, "")
    if axes.dataLim.ymax <= 0:
        axes.set(ylim=(-0.05, 1), yticks=[0])
        axes.text(0.5, 0.5, "every decode was exact", transform=axes.transAxes, ha="center")
    _label_cost(axes, comparison, "rounds")
    axes.set_ylabel("decoding error per block")


def has_decoding_error(history: History) -> bool:
    return "decoding_error" in history.totals


def _draw_band(axes: Axes, band: Band, look: Look, marker: str) -> Any:
    if (band.low < band.high).any():
        axes.fill_between(band.x, band.low, band.high, color=look.color, alpha=0.18, linewidth=0)
    return axes.plot(band.x, band.mean, marker=marker, **look._asdict())[0]


def _spans_decades(values: np.ndarray, ratio: float = _LOG_RATIO) -> bool:
    finite = values[np.isfinite(values)]
    return len(finite) > 0 and 0 < ratio * finite.min() < finite.max()


def _label_cost(axes: Axes, comparison: Comparison, cost: str) -> None:
    slots = all(group.settings["mode"] == "gossip" for group in comparison.groups)
    titles = {
        "rounds": "slot" if slots else "round",
        "seconds": _TIME_TITLES[comparison.clocks],
        "bytes": "bytes sent" if slots else "bytes sent, up and down",
        "upload": "bytes sent up",
    }
    axes.set_xlabel(titles[cost])
    if axes.get_xscale() == "linear":
        axes.xaxis.set_major_locator(
            ticker.MaxNLocator(5, steps=[1, 2, 5, 10], integer=cost != "seconds")
        )
    if cost in ("bytes", "upload"):
        axes.xaxis.set_major_formatter(ticker.EngFormatter(unit="B"))
        axes.xaxis.set_minor_formatter(ticker.NullFormatter())
    else:
        _plain_numbers(axes.xaxis)


def _scale_metric(axes: Axes, comparison: Comparison, metric: str, values: np.ndarray) -> None:
    axes.set_ylabel(literal(COLUMNS.get(metric, Column(metric)).meaning))
    if comparison.target and comparison.target.metric == metric:
        axes.axhline(comparison.target.value, color="#777777", linewidth=0.8, linestyle=":")
    if metric.endswith("accuracy"):
        axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    elif not (values < 0).any() and _spans_decades(values[values > 0], ratio=8):
        axes.set_yscale("log", nonpositive="mask")
        _plain_numbers(axes.yaxis)


def _plain_numbers(axis: Axis) -> None:
    """Write 0.5, not 5 × 10⁻¹, and mark 2 and 5 where an axis spans few decades."""
    if axis.get_scale() == "log":
        low, high = axis.get_minpos(), axis.get_data_interval()[1]
        if not (1e-4 < low <= high < 1e6):
            return
        steps = (1, 2, 5) if math.log10(high / low) < 2.5 else (1,)
        axis.set_major_locator(ticker.LogLocator(subs=steps))
        axis.set_minor_formatter(ticker.NullFormatter())
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:,.10g}"))
