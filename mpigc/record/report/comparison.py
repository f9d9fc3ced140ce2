"""Runs made ready for a report: read, folded, labelled and ordered."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from mpigc.errors import InputError, suggest
from mpigc.record.report.groups import Group, fold, in_natural_order, is_number, open_runs
from mpigc.record.report.history import Target
from mpigc.record.report.labels import differing_keys, make_labels
from mpigc.record.run import Run
from mpigc.record.units import printable

_FEWEST_SWEPT_VALUES = 3


def _numbers(groups: Iterable[Group], key: str) -> list[float]:
    return sorted({group.settings[key] for group in groups if is_number(group.settings.get(key))})


def _cause(error: str) -> str:
    """Return the first line of an error or, of a traceback, the line that names the exception."""
    ending = re.split(r'^ +File ".*", line \d+.*$', error, flags=re.MULTILINE)[-1]
    lines = [line for line in ending.splitlines() if line[:1].strip()]
    return lines[0] if lines else error.partition("\n")[0]


class Comparison:
    def __init__(
        self,
        sources: Iterable[str | Path | Run],
        *,
        target: str | None = None,
        against: str | None = None,
        labels: Sequence[str] = (),
        each_seed: bool = False,
    ) -> None:
        self.target = Target.parse(target) if target else None
        self.runs, self.notes = open_runs(sources)
        self.groups = fold(self.runs, each_seed=each_seed)
        self.keys = differing_keys([group.settings for group in self.groups])
        self.relabelled = bool(labels)
        self.against = self._numeric_key(against) if against else self._swept_key()
        if self.against:
            by_case = ["label"] if "label" in self.keys else []
            self.groups = in_natural_order(self.groups, [*by_case, *self.keys])
        self._relabel(labels)
        histories = [history for group in self.groups for history in group.histories]
        self.metrics = list(dict.fromkeys(name for h in histories for name in h.metrics))
        if self.target:
            self.require_metric(self.target.metric, "--target")
        self.notes += [f"{run.path} failed: {_cause(run.error)}" for run in self.runs if run.error]
        self.notes += [
            f"{history.run.path} has metrics only up to round {last:,}."
            for history in histories
            for last in history.curves["rounds"][-1:]
            if last < history.totals["rounds"]
        ]

    def require_metric(self, metric: str, option: str) -> None:
        """Refuse an unknown metric, unless no run has been evaluated yet."""
        if self.metrics and metric not in self.metrics:
            raise InputError(f"{option}: no run has {metric!r}. {suggest(metric, self.metrics)}")

    @property
    def clocks(self) -> str:
        """Say whether times are "real", "simulated" or "mixed"."""
        simulated = [group.simulated for group in self.groups]
        return "simulated" if all(simulated) else "mixed" if any(simulated) else "real"

    def legend_label(self, group: Group) -> str:
        marks = [group.run.status] * (group.run.status != "finished")
        marks += ["simulated"] * (group.simulated and self.clocks == "mixed")
        return group.brief_label + (f" ({', '.join(marks)})" if marks else "")

    def numbers(self, key: str) -> list[float]:
        return _numbers(self.groups, key)

    def series_along(self, key: str) -> dict[str, list[Group]]:
        """Collect the groups that differ only in `key`, under a label for the rest."""
        rest = [{k: v for k, v in group.settings.items() if k != key} for group in self.groups]
        series: dict[str, list[Group]] = {}
        for label, group in zip(make_labels(rest, brief=True), self.groups, strict=True):
            series.setdefault(label, []).append(group)
        return series

    def _swept_key(self) -> str | None:
        """Find the number that takes the most values while all else stays the same."""
        lengths = {
            key: max(len(_numbers(series, key)) for series in self.series_along(key).values())
            for key in self.keys
            if self.numbers(key)
        }
        key = max(lengths, key=lengths.__getitem__, default=None)
        return key if key and lengths[key] >= _FEWEST_SWEPT_VALUES else None

    def _numeric_key(self, key: str) -> str:
        if not self.numbers(key):
            choices = [known for known in self.keys if self.numbers(known)]
            mend = suggest(key, choices) if choices else "These runs differ in no number."
            raise InputError(f"--against: {key!r} is not a numeric setting of these runs. {mend}")
        return key

    def _relabel(self, labels: Sequence[str]) -> None:
        if labels and len(labels) != len(self.groups):
            raise InputError(
                f"--label was given {len(labels)} times for {len(self.groups)} rows. Give one for "
                f"each, in this order: {'; '.join(group.label for group in self.groups)}."
            )
        for group, label in zip(self.groups, labels, strict=False):
            group.label = group.brief_label = printable(label)
