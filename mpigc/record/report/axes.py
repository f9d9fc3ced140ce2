"""Scales, ticks and bands, which panels share."""

import math
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis

from mpigc.record.columns import COLUMNS, Column
from mpigc.record.report.comparison import Comparison
from mpigc.record.report.groups import Band
from mpigc.record.report.looks import Look
from mpigc.record.style import literal

_TIME_TITLES = {
    "real": "wall time (s)",
    "simulated": "simulated time (s)",
    "mixed": "wall or simulated time (s)",
}
_LOG_RATIO = 20  # an axis that spans more than this factor is logarithmic


def draw_band(axes: Axes, band: Band, look: Look, marker: str) -> Any:
    if (band.low < band.high).any():
        axes.fill_between(band.x, band.low, band.high, color=look.color, alpha=0.18, linewidth=0)
    return axes.plot(band.x, band.mean, marker=marker, **look._asdict())[0]


def percent(share: float, _: object) -> str:
    return f"{100 * share:.4g}%"


def spans_decades(values: np.ndarray, ratio: float = _LOG_RATIO) -> bool:
    finite = values[np.isfinite(values)]
    return len(finite) > 0 and 0 < ratio * finite.min() < finite.max()


def label_cost(axes: Axes, comparison: Comparison, cost: str) -> None:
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
        plain_numbers(axes.xaxis)


def scale_metric(axes: Axes, comparison: Comparison, metric: str, values: np.ndarray) -> None:
    axes.set_ylabel(literal(COLUMNS.get(metric, Column(metric)).meaning))
    if comparison.target and comparison.target.metric == metric:
        axes.axhline(comparison.target.value, color="#777777", linewidth=0.8, linestyle=":")
    if metric.endswith("accuracy"):
        axes.yaxis.set_major_formatter(percent)
    elif not (values < 0).any() and spans_decades(values[values > 0], ratio=8):
        axes.set_yscale("log", nonpositive="mask")
        plain_numbers(axes.yaxis)


def plain_numbers(axis: Axis) -> None:
    """Write 0.5, not 5 × 10⁻¹, and mark 2 and 5 where an axis spans few decades."""
    if axis.get_scale() == "log":
        low, high = axis.get_view_interval()
        if not (1e-4 < low <= high < 1e6):
            return
        most_decades = 1.6 if isinstance(axis, XAxis) else 2.5  # side by side, labels need room
        steps = (1, 2, 5) if math.log10(high / low) < most_decades else (1,)
        axis.set_major_locator(ticker.LogLocator(subs=steps))
        axis.set_minor_formatter(ticker.NullFormatter())
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:,.10g}"))
