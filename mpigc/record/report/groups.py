"""Finds run files, and folds those that differ only in their seed."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mpigc.errors import InputError
from mpigc.job.sweep import POINT_LIST, affects_results
from mpigc.record.checkpoint import CHECKPOINT_SUFFIX
from mpigc.record.report.history import History
from mpigc.record.report.labels import make_labels
from mpigc.record.run import Run
from mpigc.record.units import printable

_MOST_CURVE_POINTS = 400


class Band(NamedTuple):
    """A curve's mean over seeds, and its range."""

    x: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, seeds: np.ndarray) -> "Band":
        return cls(x, seeds.mean(axis=0), seeds.min(axis=0), seeds.max(axis=0))


@dataclass
class Group:
    """The finished seeds of one job, or a single run."""

    settings: dict[str, Any]
    histories: list[History]
    label: str = ""
    brief_label: str = ""  # for legends

    @property
    def run(self) -> Run:
        return self.histories[0].run

    @property
    def simulated(self) -> bool:
        return self.run.simulated

    def has(self, metric: str) -> bool:
        return all(metric in history.metrics for history in self.histories)

    def values(self, measure: Callable[[History], float]) -> np.ndarray:
        return np.array([measure(history) for history in self.histories], dtype=float)

    def total(self, name: str) -> np.ndarray:
        return self.values(lambda history: history.totals.get(name, np.nan))

    def final(self, metric: str) -> np.ndarray:
        return self.values(lambda history: history.final(metric))

    def curve(self, metric: str, cost: str) -> Band:
        """Fold the seeds at rounds where all were evaluated. The cost is their mean too."""
        seeds = [history.curves for history in self.histories]
        shared = reduce(np.intersect1d, (curves["rounds"] for curves in seeds))
        if len(shared) > _MOST_CURVE_POINTS:
            # Early evaluations are kept closer together: losses fall fastest there.
            spread = np.linspace(0, 1, _MOST_CURVE_POINTS) ** 2 * (len(shared) - 1)
            shared = shared[np.unique(spread.round().astype(int))]
        rows = [(curves, np.searchsorted(curves["rounds"], shared)) for curves in seeds]
        x, y = (np.array([curves[name][at] for curves, at in rows]) for name in (cost, metric))
        return Band.of(x.mean(axis=0), y)


def open_runs(sources: Iterable[str | Path | Run]) -> tuple[list[Run], list[str]]:
    """Open files and folders of files. Also return a note on each file of a folder passed over."""
    runs: dict[Path, Run] = {}
    notes = []
    for source in sources:
        if isinstance(source, Run):
            runs[source.path.resolve()] = source
            continue
        is_folder = Path(source).is_dir()
        for path in _files_in(Path(source)) if is_folder else [Path(source)]:
            try:
                if not path.name.endswith((CHECKPOINT_SUFFIX, ".h5.lock", POINT_LIST)):
                    runs[path.resolve()] = Run(path)
            except InputError as refusal:
                if not is_folder:
                    raise
                notes.append(f"Left out: {refusal}")
    if not runs:
        advice = "Found no run file. Name RUN.h5 files, not checkpoints, or a folder of them."
        raise InputError(" ".join([advice, *notes]))
    return list(runs.values()), notes


def _files_in(folder: Path) -> list[Path]:
    """List a folder's run files, in the order of its sweep if it has had one."""
    listing = folder / POINT_LIST
    names = listing.read_text("utf-8", "replace").split() if listing.is_file() else []
    places = {name: place for place, name in enumerate(names)}
    return sorted(folder.glob("[!.]*.h5"), key=lambda p: (places.get(p.name, len(names)), p.name))


def fold(runs: Sequence[Run], *, each_seed: bool = False) -> list[Group]:
    """Group and label the runs. An unfinished run stands alone, as does a repeat of a seed."""
    groups: dict[tuple[Any, ...], Group] = {}
    repeats: Counter[tuple[Any, ...]] = Counter()
    for run in runs:
        settings = _compared_settings(run)
        job, seed = repr(sorted(settings.items())), run.settings["seed"]
        alone = each_seed or run.status != "finished"
        repeats[job, seed, alone] += 1
        key = (job, seed if alone else None, repeats[job, seed, alone])
        groups.setdefault(key, Group(settings, [])).histories.append(History(run))
    folded = list(groups.values())
    everyone = [group.settings for group in folded]
    labels = _distinct(make_labels(everyone), folded)
    brief_labels = _distinct(make_labels(everyone, brief=True), folded)
    for group, label, brief_label in zip(folded, labels, brief_labels, strict=True):
        group.label, group.brief_label = label, brief_label
    return folded


def in_natural_order(groups: list[Group], keys: list[str]) -> list[Group]:
    """Sort numbers by size, since file names put 10 before 2. Words stay in the order given."""
    words = {word: None for group in groups for word in map(repr, group.settings.values())}
    places = {word: place for place, word in enumerate(words)}

    def rank(value: Any) -> tuple[bool, float]:
        return (False, value) if is_number(value) else (True, places.get(repr(value), -1))

    numeric = [key for key in keys if any(is_number(g.settings.get(key)) for g in groups)]
    order = [key for key in keys if key not in numeric] + numeric
    return sorted(groups, key=lambda group: [rank(group.settings.get(key)) for key in order])


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _compared_settings(run: Run) -> dict[str, Any]:
    settings = {key: value for key, value in run.settings.items() if affects_results(key)}
    del settings["seed"]
    if "label" in run.settings:
        settings["label"] = run.settings["label"]
    settings["clock"] = run.attributes["clock"]
    if run.simulated:
        return settings
    if "replay_of" in run.attributes:  # its times are not those of its own ranks
        settings["replay"] = True
    elif "ranks" in run.attributes:
        settings["ranks"] = run.attributes["ranks"]
    return settings


def _distinct(labels: list[str], groups: list[Group]) -> list[str]:
    """Where settings do not tell groups apart, add their seeds, or else their files' names."""
    alike: dict[str, list[Group]] = {}
    for label, group in zip(labels, groups, strict=True):
        alike.setdefault(label, []).append(group)
    distinct = {}
    for label, peers in alike.items():
        for group, addition in zip(peers, _additions(peers, named=bool(label)), strict=True):
            distinct[id(group)] = printable(", ".join(filter(None, (label, addition))))
    return [distinct[id(group)] for group in groups]


def _additions(peers: list[Group], *, named: bool) -> list[str]:
    if len(peers) == 1:
        run, alone = peers[0].run, len(peers[0].histories) == 1
        return ["" if named else run.path.stem if alone else run.settings.get("name", "all seeds")]
    seeds = [sorted(history.run.settings["seed"] for history in group.histories) for group in peers]
    paths = [str(group.run.path.absolute().with_suffix("")) for group in peers]
    folder = os.path.commonpath([Path(path).parent for path in paths])
    by_seed = [f"seed{'s' * (len(own) > 1)} {' '.join(map(str, own))}" for own in seeds]
    if len(set(by_seed)) == len(peers):
        return by_seed
    return [os.path.relpath(path, folder) for path in paths]
