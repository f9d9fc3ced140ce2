"""Which replication and deadline would have suited a recorded run's latencies."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mpigc.analysis.findings import Findings, TextTable
from mpigc.coding import Code, decoding_error, make_code, optimal_decoder
from mpigc.errors import InputError
from mpigc.record import Run
from mpigc.record.units import format_seconds

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_ROUNDS, _MOST_REPLIES = 1000, 500_000
_LARGEST_REPLICATION = 6
_MARGIN = 1.25  # on a deadline, since the next run will not be quite like this one
_WORTHWHILE = 1.05  # more replication must save more time than this


class Option(NamedTuple):
    kind: str
    replication: int
    deadline: float
    round_seconds: float
    error: float
    within_tolerance: bool


def recommend(run: Run, code: Code, tolerance: float) -> Findings:
    """Replay the latest rounds' latencies under other codes, allowing for their extra compute."""
    kept = min(_MOST_ROUNDS, max(_MOST_REPLIES // code.workers, 1))
    first = max(run.rounds.rows - kept, run.rounds.rows > 1)  # round 0 loads compiled code
    rounds = run.rounds.read(["latency", "compute_seconds"], slice(first, None))
    if "latency" not in rounds or np.isnan(rounds["latency"]).all():
        note = "This run recorded no replies. If it has a server.timeout, raise it."
        return Findings({"recommendation": None}, [TextTable("Recommendation", (), [], note)])

    # A survival curve would fill these in too hopefully: the rounds that stay open, and so show
    # late replies, are mostly those in which healthy workers happen to be slow.
    latency = np.nan_to_num(rounds["latency"].astype(np.float64), nan=math.inf)
    unseen = float(np.isinf(latency).mean())
    compute = float(min(np.median(rounds["compute_seconds"]), np.nanmedian(rounds["latency"])))
    options = []
    for kind, candidate in _candidates(code.workers, run.job.seed):
        extra = compute * (candidate.replication / code.replication - 1)
        options.append(_tune(kind, candidate, np.maximum(latency + extra, 0), tolerance))
    best = _choose(options)
    figures = best._asdict() | {
        "tolerance": tolerance,
        "unseen_share": unseen,
        "options": [option._asdict() for option in options],
    }
    table = _tabulate(options, best, _explain(run, best, tolerance, unseen))
    return Findings({"recommendation": figures}, [table], [partial(_draw, latency, best)])


def _candidates(workers: int, seed: int) -> Iterator[tuple[str, Code]]:
    """Yield the codes of this size that decode in linear time, by rising replication."""
    yield "none", make_code("none", workers)
    for replication, kind in product(range(2, _LARGEST_REPLICATION + 1), ("graph", "fractional")):
        with suppress(InputError):
            yield kind, make_code(kind, workers, replication=replication, seed=seed)


def _tune(kind: str, code: Code, latency: np.ndarray, tolerance: float) -> Option:
    """Find the shortest deadline that keeps the mean decoding error within `tolerance`."""
    decoder = optimal_decoder(code.assignment)

    def error(deadline: float) -> float:
        weights = map(decoder.weights, latency <= deadline)
        return float(np.mean([decoding_error(code.assignment, row) for row in weights]))

    def exact_after(arrivals: np.ndarray) -> float:
        order = arrivals.argsort()
        return arrivals[order[decoder.exact_test().add(order) - 1]]

    candidates = np.unique(latency[np.isfinite(latency)])
    shortest = bisect_left(candidates[:-1].tolist(), True, key=lambda t: error(t) <= tolerance)
    deadline = max(float(f"{_MARGIN * candidates[shortest]:.2g}"), 1e-6)
    seconds = float(np.mean([min(exact_after(arrivals), deadline) for arrivals in latency]))
    left = round(error(deadline), 15)
    return Option(kind, round(code.replication), deadline, seconds, left, left <= tolerance)


def _choose(options: list[Option]) -> Option:
    if not (good := [option for option in options if option.within_tolerance]):
        return min(options, key=lambda option: option.error)
    fastest = min(option.round_seconds for option in good)
    return next(option for option in good if option.round_seconds <= _WORTHWHILE * fastest)


def _explain(run: Run, best: Option, tolerance: float, unseen: float) -> str:
    flags = f"--set code.kind={best.kind}"
    if best.kind != "none":
        flags += f" --set code.replication={best.replication}"
    lines = [f"Recommended: {flags} --set server.timeout={best.deadline:g}"]
    if best.within_tolerance:
        lines.append(f"It has the shortest rounds with a mean decoding error within {tolerance:g}.")
    else:
        lines.append(f"No option keeps the mean decoding error within {tolerance:g}.")
    if unseen > 0:
        lines.append(
            f"{unseen:.1%} of replies came after their round closed, and count as lost. "
            "An uncoded run with no timeout or quorum would measure them."
        )
    if run.job.optimizer.batch_size is not None:
        lines.append("Mini-batches of well-mixed data bear far more error: try --tolerance 0.25.")
    return "\n".join(lines)


def _tabulate(options: list[Option], best: Option, note: str) -> TextTable:
    rows = [
        (
            option.kind,
            option.replication,
            format_seconds(option.deadline),
            format_seconds(option.round_seconds),
            option.error,
            "best" if option is best else "" if option.within_tolerance else "too inexact",
        )
        for option in options
    ]
    header = ("code", "replication", "deadline", "mean round", "error", "")
    return TextTable("Predicted from this run's latencies", header, rows, note)


def _draw(latency: np.ndarray, best: Option, axes: Axes) -> None:
    times = np.sort(latency[np.isfinite(latency)])
    times = np.append(times, 1.2 * max(times[-1], best.deadline))
    to_come = 1 - np.arange(len(times)) / latency.size
    axes.step(times, to_come, where="pre", label="this run")
    axes.axvline(best.deadline, color="k", ls="--", lw=1, label="recommended deadline")
    axes.set(xscale="log", xlabel="seconds", ylabel="share of replies still to come", ylim=(0, 1))
    axes.set_title("Latency")
    axes.legend()
