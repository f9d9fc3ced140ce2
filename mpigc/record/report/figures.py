"""Chooses a report's panels, and lays them out."""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mpigc.errors import InputError, suggest
from mpigc.record.report import charts, curves, finals
from mpigc.record.report.comparison import Comparison
from mpigc.record.report.groups import Group
from mpigc.record.report.looks import Look, add_legend, choose_looks
from mpigc.record.style import figure_style, new_figure

_COSTS = ("rounds", "seconds", "bytes", "upload")
_WITH_METRIC = (*_COSTS, "setting")
_WITH_LEGEND = (*_COSTS, "decoding-error", "round-times")
_KINDS = (*_WITH_METRIC, "decoding-error", "round-times", "stragglers", "phases", "channel")
_MOST_BARS = 10
_MOST_MAPS = 24


class Panel(NamedTuple):
    kind: str
    metric: str = ""
    group: Group | None = None  # of a straggler map


def default_sections(
    comparison: Comparison, metric: str | None, most_maps: int
) -> dict[str, list[Panel]]:
    """Return the panels that have something to show for these runs, under headings."""
    metrics = _main_metrics(comparison, metric)
    averaged = [f"averaged_{name}" for name in metrics[-1:]]
    gossip = [name for name in ("consensus_distance", *averaged) if name in comparison.metrics]
    lengths = [group.histories[0].round_lengths for group in comparison.groups]
    sections = {
        "Learning": [Panel(cost, name) for name in metrics for cost in _COSTS[:3]],
        "Final values": [Panel("setting", name) for name in metrics],
        "Gossip": [Panel("rounds", name) for name in gossip],
        "Rounds": [Panel("decoding-error")],
        "Stragglers": _telling_maps(comparison, most_maps),
    }
    few = len(comparison.groups) <= _MOST_BARS
    if comparison.against or few:
        sections["Final values" if comparison.against else "Gossip"].append(Panel("channel"))
    if few and any(own[-1] > 1.1 * own[0] for own in lengths):
        sections["Rounds"].append(Panel("round-times"))
    if few:
        sections["Rounds"].append(Panel("phases"))
    possible = {
        title: [panel for panel in panels if _lacking(comparison, panel.kind) is None]
        for title, panels in sections.items()
    }
    return {title: panels for title, panels in possible.items() if panels}


def named_panels(comparison: Comparison, names: Sequence[str], metric: str | None) -> list[Panel]:
    """Read names such as `seconds`, `test_accuracy:bytes`, `stragglers` and `stragglers:2`."""
    panels = []
    for name in map(str.strip, names):
        is_map = name.partition(":")[0] == "stragglers"
        own_metric, _, kind = ("stragglers" if is_map else name).rpartition(":")
        if kind not in _KINDS:
            raise InputError(f"--panels: {kind!r} is not a panel. {suggest(kind, _KINDS)}")
        if lack := _lacking(comparison, kind):
            raise InputError(f"--panels: {kind} needs {lack}.")
        if own_metric:
            comparison.require_metric(own_metric, "--panels")
        chosen = _main_metrics(comparison, own_metric or metric)[0] if kind in _WITH_METRIC else ""
        panels += (
            _named_maps(comparison, name.partition(":")[2]) if is_map else [Panel(kind, chosen)]
        )
    return panels


def _named_maps(comparison: Comparison, row: str) -> list[Panel]:
    if not row:
        return _maps(comparison)[:_MOST_MAPS]
    rows = {id(group): str(number) for number, group in enumerate(comparison.groups, start=1)}
    maps = {rows[id(panel.group)]: panel for panel in _maps(comparison)}
    if row not in maps:
        raise InputError(f"--panels: row {row} has no straggler map. {suggest(row, maps)}")
    return [maps[row]]


def _main_metrics(comparison: Comparison, metric: str | None) -> list[str]:
    if metric:
        return [metric]
    evaluated = [group for group in comparison.groups if group.histories[0].metrics]
    loss = "test_loss" if all(group.has("test_loss") for group in evaluated) else "train_loss"
    second = comparison.target.metric if comparison.target else "test_accuracy"
    chosen = (loss, second if second != loss else "test_accuracy")
    return [name for name in chosen if name in comparison.metrics] or comparison.metrics[:1]


def _maps(comparison: Comparison) -> list[Panel]:
    groups = [group for group in comparison.groups if "responded" in group.run.rounds]
    return [Panel("stragglers", group=group) for group in groups if group.run.rounds.rows]


def _telling_maps(comparison: Comparison, most: int) -> list[Panel]:
    """Pass over blank maps, but keep one if all are."""
    maps = _maps(comparison)
    marked = (
        panel for panel in maps if panel.group and charts.unused_shares(panel.group.run).any()
    )
    return list(islice(marked, most)) or maps[:1]


def _lacking(comparison: Comparison, kind: str) -> str | None:
    """Say what the runs lack for a panel, if anything."""
    totals = {name for g in comparison.groups for name, n in g.histories[0].totals.items() if n}
    needs = {
        "setting": (comparison.against, "a swept number: name one with --against"),
        "decoding-error": (
            any(curves.has_decoding_error(group.histories[0]) for group in comparison.groups),
            "a server run with at least one round",
        ),
        "round-times": ("seconds" in totals, "a run whose rounds took time"),
        "stragglers": (_maps(comparison), "a server run with at least one round"),
        "phases": (
            any(name.endswith("_seconds") for name in totals),
            "a run whose rounds took time",
        ),
        "channel": (
            any("deliveries" in group.histories[0].totals for group in comparison.groups),
            "a gossip run with at least one slot",
        ),
    }
    if kind in _WITH_METRIC and not comparison.metrics:
        return "a run that has been evaluated"
    met, need = needs.get(kind, (True, ""))
    return None if met else need


def draw_figure(comparison: Comparison, panels: Sequence[Panel]) -> Figure:
    looks, legend = choose_looks(comparison)
    with figure_style(), np.errstate(all="ignore"):  # a diverged run's loss may be infinite
        figure, grid = new_figure(max(len(panels), 1), columns=2 if len(panels) == 4 else 3)
        for axes, panel in zip(grid, panels, strict=False):
            _draw_panel(axes, comparison, looks, panel)
        if not panels:
            grid[0].set_axis_off()
            grid[0].text(0.5, 0.5, "No round has been recorded.", ha="center")
        if any(panel.kind in _WITH_LEGEND for panel in panels):
            add_legend(figure, legend)
    return figure


def _draw_panel(axes: Axes, comparison: Comparison, looks: list[Look], panel: Panel) -> None:
    match panel:
        case Panel(group=Group() as group):
            charts.draw_stragglers(axes, group)
        case Panel("setting"):
            finals.draw_setting(axes, comparison, panel.metric)
        case Panel("decoding-error"):
            curves.draw_decoding_error(axes, comparison, looks)
        case Panel("round-times"):
            curves.draw_round_times(axes, comparison, looks)
        case Panel("phases"):
            charts.draw_phases(axes, comparison)
        case Panel("channel") if comparison.against:
            finals.draw_channel(axes, comparison)
        case Panel("channel"):
            charts.draw_channel_counts(axes, comparison)
        case _:
            curves.draw_curves(axes, comparison, looks, panel.metric, panel.kind)
