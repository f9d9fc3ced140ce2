"""Panels that are not curves: the straggler map, and bars."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from mpigc.record.report.comparison import Comparison
from mpigc.record.report.groups import Group
from mpigc.record.report.history import History
from mpigc.record.report.looks import shorten
from mpigc.record.report.tables import per_slot, phase_share
from mpigc.record.run import Run
from mpigc.record.style import COLORS
from mpigc.record.summary import CHANNEL_COUNTS, PHASES

_MAP_CELLS = (450, 100)  # at most, along rounds and workers
_CELLS_PER_READ = 1 << 24
_MAP_COLORS = LinearSegmentedColormap.from_list("unused", ["#f1f4f7", "#7fa6c9", "#0b3057"])
_PHASE_COLORS = (COLORS[0], COLORS[4], "#c4c4c4", COLORS[2])


def unused_shares(run: Run) -> np.ndarray:
    """Return the share of replies that went unused, in cells of rounds × workers."""
    counts = (run.rounds.rows, run.settings["workers"])
    steps = [math.ceil(count / most) for count, most in zip(counts, _MAP_CELLS, strict=True)]
    slab = steps[0] * max(1, _CELLS_PER_READ // (steps[0] * counts[1]))
    shares = []
    for start in range(0, counts[0], slab):
        cells = run.rounds.read(["responded"], slice(start, start + slab))["responded"] == 0
        for axis, step in enumerate(steps):
            starts = np.arange(0, cells.shape[axis], step)
            sizes = np.diff(starts, append=cells.shape[axis])
            sums = np.add.reduceat(cells, starts, axis=axis, dtype=np.float32)
            cells = sums / np.expand_dims(sizes, 1 - axis)
        shares.append(cells)
    return np.concatenate(shares)


def draw_stragglers(axes: Axes, group: Group) -> None:
    run = group.run
    rounds, workers = run.rounds.rows, run.settings["workers"]
    shares = unused_shares(run)
    axes.imshow(
        shares.T,
        cmap=_MAP_COLORS,
        vmin=0,
        vmax=1,
        aspect="auto",
        interpolation="none",
        extent=(0.5, rounds + 0.5, workers - 0.5, -0.5),
    )
    seed = f", seed {run.settings['seed']}" if len(group.histories) > 1 else ""
    axes.set_title(shorten(group.brief_label + seed, 50), fontsize=8.5)
    axes.set(xlabel="round (dark: reply unused)", ylabel="worker")
    axes.grid(False)
    if not shares.any():
        axes.text(0.5, 0.5, "every reply was used", transform=axes.transAxes, ha="center")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(
            ticker.MaxNLocator(6, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)
        )
    if shares.shape != (rounds, workers):
        axes.set_xlabel("round (light to dark: 0–100% of replies unused)")


def draw_phases(axes: Axes, comparison: Comparison) -> None:
    groups = [g for g in comparison.groups if not math.isnan(phase_share(g.histories[0], "wait"))]
    left = np.zeros(len(groups))
    for phase, color in zip(PHASES, _PHASE_COLORS, strict=True):
        shares = _means(groups, phase_share, phase)
        axes.barh(np.arange(len(groups)), shares, 0.42, left, color=color, label=phase)
        left += shares
    _label_bars(axes, groups, top=0.21)
    simulated = "simulated " if comparison.clocks == "simulated" else ""
    axes.set(xlim=(0, 1), xlabel=f"share of {simulated}time")
    axes.xaxis.set_major_formatter(ticker.PercentFormatter(1))


def draw_channel_counts(axes: Axes, comparison: Comparison) -> None:
    groups = [group for group in comparison.groups if "deliveries" in group.histories[0].totals]
    colors = (COLORS[0], COLORS[2], COLORS[1])
    for place, (count, color) in enumerate(zip(CHANNEL_COUNTS, colors, strict=True)):
        rows = np.arange(len(groups)) + 0.17 * (place - 1)
        axes.barh(rows, _means(groups, per_slot, count), 0.17, color=color, label=count)
    _label_bars(axes, groups, top=0.26)
    axes.set_xlabel("mean count per slot")


def _means(
    groups: Sequence[Group], measure: Callable[[History, str], float], name: str
) -> np.ndarray:
    return np.array([np.mean([measure(h, name) for h in group.histories]) for group in groups])


def _label_bars(axes: Axes, groups: Sequence[Group], top: float) -> None:
    """Write each label above its bar, where a long one costs the panel no width."""
    for row, group in enumerate(groups):
        label = shorten(group.brief_label, 56)
        place = axes.get_yaxis_transform()
        axes.text(0.005, row - top, label, transform=place, va="bottom", fontsize=7.5, clip_on=True)
    axes.set(yticks=[], ylim=(len(groups) - 0.55, -0.75))
    axes.grid(False)
    axes.spines["left"].set_visible(False)
    axes.legend(
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=4,
        fontsize=7.5,
        borderpad=0,
        borderaxespad=0.2,
        columnspacing=1,
        handlelength=0.9,
        handletextpad=0.4,
    )
