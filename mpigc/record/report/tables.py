"""A comparison's tables, which the terminal, the page and the CSV file all show."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from mpigc.record.report.comparison import Comparison
from mpigc.record.report.groups import Group
from mpigc.record.report.history import History, Target
from mpigc.record.summary import CHANNEL_COUNTS, PHASES
from mpigc.record.units import MISSING, format_bytes, format_metric, format_seconds, printable

_MAIN_METRICS = ("train_loss", "test_loss", "test_accuracy")
_SAME = 1e-12  # a relative deviation that is only rounding


class Measure(NamedTuple):
    key: str  # the CSV column
    title: str
    of: Callable[[History], float]
    format: Callable[[float], str]
    spread: bool = False  # show ± the standard deviation over seeds

    def cell(self, group: Group) -> str:
        mean, deviation = statistics(group.values(self.of))
        if math.isnan(mean):
            return MISSING
        text = self.format(mean)
        if not (self.spread and deviation > _SAME * abs(mean) > 0):
            return text
        # The deviation takes the mean's unit and decimal places.
        number = text.rstrip("%ms ")
        places = len(number.partition(".")[2])
        deviation *= float(number.replace(",", "")) / mean
        shown = f"{deviation:.1e}" if "e" in number else f"{deviation:,.{places}f}"
        return f"{number} ± {shown}{text[len(number) :]}"


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def statistics(values: np.ndarray) -> tuple[float, float]:
    with np.errstate(all="ignore"):  # a diverged run's loss may be infinite
        return float(values.mean()), float(values.std(ddof=1)) if len(values) > 1 else math.nan


def _total(name: str, title: str, format: Callable[[float], str], spread: bool = False) -> Measure:
    return Measure(name, title, lambda history: history.totals.get(name, math.nan), format, spread)


def _final(metric: str) -> Measure:
    title = metric.removeprefix("averaged_").replace("_", " ")
    return Measure(metric, title, lambda h: h.final(metric), partial(format_metric, metric), True)


def phase_share(history: History, phase: str) -> float:
    whole = sum(history.totals.get(f"{known}_seconds", 0.0) for known in PHASES)
    return history.totals.get(f"{phase}_seconds", 0.0) / whole if whole else math.nan


def per_slot(history: History, count: str) -> float:
    return history.totals.get(count, math.nan) / max(history.totals["rounds"], 1)


def _to_target(target: Target, time: str) -> list[Measure]:
    costs: list[tuple[str, str, Callable[[float], str]]] = [
        ("rounds", "rounds", "{:,.0f}".format),
        ("seconds", time, format_seconds),
        ("upload", "bytes up", format_bytes),
        ("bytes", "up + down", format_bytes),
    ]
    return [
        Measure(
            f"{cost.replace('upload', 'bytes_up')}_to_target",
            title,
            partial(History.cost_to, target=target, cost=cost),
            format,
            spread=cost == "seconds",
        )
        for cost, title, format in costs
    ]


def seeds_reaching(group: Group, target: Target) -> int:
    return sum(not math.isnan(history.cost_to(target, "rounds")) for history in group.histories)


def measures_by_section(comparison: Comparison) -> dict[str, list[Measure]]:
    time = "simulated time" if comparison.clocks == "simulated" else "time"
    finals = {metric: _final(metric) for metric in comparison.metrics}
    sections = {
        "Results": [
            _total("rounds", "rounds", "{:,.0f}".format),
            *(finals.pop(metric) for metric in _MAIN_METRICS if metric in finals),
        ],
        "Averaged model": list(finals.values()),
        "Costs": [
            _total("seconds", time, format_seconds, spread=True),
            _total("bytes_up", "bytes up", format_bytes),
            _total("bytes_down", "bytes down", format_bytes),
            _total("decoding_error", "decoding error", "{:.3g}".format),
        ],
        "Time by phase": [
            Measure(f"{phase}_share", phase, partial(phase_share, phase=phase), "{:.0%}".format)
            for phase in PHASES
        ],
        "Channel, per slot": [
            Measure(f"{count}_per_slot", count, partial(per_slot, count=count), "{:,.2f}".format)
            for count in CHANNEL_COUNTS
        ],
    }
    known = {
        title: [m for m in measures if any(m.cell(group) != MISSING for group in comparison.groups)]
        for title, measures in sections.items()
    }
    if target := comparison.target:
        known = {"Results": [], f"To {target}": _to_target(target, time)} | known
    return {title: measures for title, measures in known.items() if measures}


def make_tables(comparison: Comparison) -> list[Table]:
    tables = []
    for title, measures in measures_by_section(comparison).items():
        texts = _text_columns(comparison, measures)
        header = ["run", *texts, *(measure.title for measure in measures)]
        rows = [
            [
                group.label,
                *(text(group) for text in texts.values()),
                *(m.cell(group) for m in measures),
            ]
            for group in comparison.groups
        ]
        tables.append(Table(title, header, rows))
    return tables


def _text_columns(
    comparison: Comparison, measures: list[Measure]
) -> dict[str, Callable[[Group], str]]:
    keys = {measure.key for measure in measures}
    columns: dict[str, Callable[[Group], str]] = {}
    if "rounds" in keys:
        columns["status"] = lambda group: printable(group.run.status)
        if any(len(group.histories) > 1 for group in comparison.groups):
            columns["seeds"] = lambda group: str(len(group.histories))
    if "rounds_to_target" in keys and (target := comparison.target):
        columns["reached"] = partial(_reached_text, target=target)
    if comparison.clocks == "mixed" and keys & {"seconds", "seconds_to_target"}:
        columns["clock"] = lambda group: "simulated" if group.simulated else "real"
    return columns


def _reached_text(group: Group, target: Target) -> str:
    reached, seeds = seeds_reaching(group, target), len(group.histories)
    return f"{reached} of {seeds}" if seeds > 1 else "yes" if reached else "no"
