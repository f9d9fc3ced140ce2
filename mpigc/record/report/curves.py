"""Panels with a line for each group."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from mpigc.record.report.axes import (
    draw_band,
    label_cost,
    percent,
    plain_numbers,
    scale_metric,
    spans_decades,
)
from mpigc.record.report.comparison import Comparison
from mpigc.record.report.groups import Band
from mpigc.record.report.history import History
from mpigc.record.report.looks import Look

_DIVERGED = 100  # a loss this many times its start is left to run off the top


def draw_curves(
    axes: Axes, comparison: Comparison, looks: Sequence[Look], metric: str, cost: str
) -> None:
    bands, ends = [], []
    for group, look in zip(comparison.groups, looks, strict=True):
        if group.has(metric) and len((band := group.curve(metric, cost)).x):
            draw_band(axes, band, look, marker="o" if len(band.x) == 1 else "")
            bands.append(band)
            if group.run.status == "finished" and band.x[-1] > 0:
                ends.append(band.x[-1])
    if cost != "rounds" and spans_decades(np.array(ends)):
        axes.set_xscale("log", nonpositive="mask")
    label_cost(axes, comparison, cost)
    scale_metric(axes, comparison, metric, np.concatenate([[], *(band.mean for band in bands)]))
    if metric.endswith("accuracy"):
        _leave_out_untrained(axes, bands)
    elif metric.endswith("loss"):
        _leave_out_diverged(axes, bands)


def _leave_out_untrained(axes: Axes, bands: list[Band]) -> None:
    """The accuracy before the first round would squeeze all the others into a strip."""
    trained = np.concatenate([[], *(band.low[band.x > 0] for band in bands)])
    if np.isfinite(trained).any() and (low := np.nanmin(trained)) < (high := axes.dataLim.ymax):
        axes.set_ylim(low - 0.05 * (high - low), high + 0.05 * (high - low))


def _leave_out_diverged(axes: Axes, bands: list[Band]) -> None:
    starts = [abs(band.mean[0]) for band in bands if np.isfinite(band.mean[0])]
    if starts and axes.dataLim.ymax > _DIVERGED * max(starts) > 0:
        axes.set_ylim(max(axes.dataLim.ymin, 0) * 0.8 or None, max(starts) * 3)
        plain_numbers(axes.yaxis)


def draw_decoding_error(axes: Axes, comparison: Comparison, looks: Sequence[Look]) -> None:
    for group, look in zip(comparison.groups, looks, strict=True):
        if has_decoding_error(group.histories[0]):
            seeds = np.array([history.errors["error"] for history in group.histories])
            draw_band(axes, Band.of(group.histories[0].errors["round"], seeds), look, "")
    if axes.dataLim.ymax <= 0:
        axes.set(ylim=(-0.05, 1), yticks=[0])
        axes.text(0.5, 0.5, "every decode was exact", transform=axes.transAxes, ha="center")
    label_cost(axes, comparison, "rounds")
    axes.set_ylabel("decoding error per block")


def draw_round_times(axes: Axes, comparison: Comparison, looks: Sequence[Look]) -> None:
    """Draw the distribution of round lengths, whose tail is what stragglers cost."""
    lengths = [np.ravel([h.round_lengths for h in g.histories]) for g in comparison.groups]
    for pooled, look in zip(lengths, looks, strict=True):
        axes.plot(np.sort(pooled), np.linspace(0, 1, len(pooled)), **look._asdict())
    if spans_decades(np.concatenate(lengths)):
        axes.set_xscale("log")
    label_cost(axes, comparison, "seconds")
    axes.set(xlabel=f"round length, {axes.get_xlabel()}", ylabel="rounds this short or shorter")
    axes.yaxis.set_major_formatter(percent)


def has_decoding_error(history: History) -> bool:
    return "decoding_error" in history.totals
