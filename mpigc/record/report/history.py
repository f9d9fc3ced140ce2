"""The numbers that a report takes from one run file."""

import math
from typing import NamedTuple, Self

import numpy as np

from mpigc.errors import InputError
from mpigc.record.run import Run
from mpigc.record.summary import CHANNEL_COUNTS, PHASES

_TOTALS = ("seconds", "bytes_up", "bytes_down", *(f"{p}_seconds" for p in PHASES), *CHANNEL_COUNTS)
_WINDOWS = 50
_QUANTILES = np.linspace(0, 1, 201)
_ROUNDING_ERROR = 1e-15


class Target(NamedTuple):
    metric: str
    value: float

    @classmethod
    def parse(cls, text: str) -> Self:
        metric, _, number = (part.strip() for part in text.partition("="))
        try:
            value = float(number[:-1]) / 100 if number.endswith("%") else float(number)
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise InputError(f"--target {text}: write METRIC=NUMBER, such as test_accuracy=0.95.")
        if metric.endswith("accuracy") and not 0 <= value <= 1:
            raise InputError(f"--target {text}: an accuracy is from 0 to 1, as in 0.95 or 95%.")
        return cls(metric, value)

    @property
    def rising(self) -> bool:
        return self.metric.endswith("accuracy")

    def __str__(self) -> str:
        return f"{self.metric} {'≥' if self.rising else '≤'} {self.value:g}"


class History:
    """A run's totals, and its metrics and costs so far at each evaluation."""

    def __init__(self, run: Run) -> None:
        self.run = run
        rounds = run.rounds.read([*_TOTALS, "decoding_error"])
        self.totals = {name: float(np.nansum(rounds[name])) for name in _TOTALS if name in rounds}
        self.totals["rounds"] = run.rounds.rows
        lengths = rounds.get("seconds", np.empty(0))
        self.round_lengths = np.quantile(lengths if len(lengths) else np.nan, _QUANTILES)
        self.errors = _windowed(rounds.get("decoding_error", np.empty(0)))
        if len(self.errors["round"]):
            mean = float(np.nanmean(rounds["decoding_error"]))
            self.totals["decoding_error"] = 0.0 if mean < _ROUNDING_ERROR else mean

        evaluations = run.evaluations.read(run.evaluations)
        completed = evaluations.pop("round")
        elapsed = evaluations.pop("elapsed", np.full(len(completed), np.nan))
        self.metrics = [name for name, values in evaluations.items() if not np.isnan(values).all()]
        up, down = (_so_far(rounds.get(f"bytes_{way}", []), completed) for way in ("up", "down"))
        costs = {"rounds": completed, "seconds": elapsed, "upload": up, "bytes": up + down}
        self.curves = costs | {name: evaluations[name] for name in self.metrics}

    def final(self, metric: str) -> float:
        return float(self.curves[metric][-1]) if metric in self.metrics else math.nan

    def cost_to(self, target: Target, cost: str) -> float:
        """Return the cost at the first evaluation that meets the target, or NaN if none does."""
        values = self.curves.get(target.metric, np.empty(0))
        (met,) = np.nonzero(values >= target.value if target.rising else values <= target.value)
        return float(self.curves[cost][met[0]]) if len(met) else math.nan


def _so_far(per_round: np.ndarray | list[int], completed: np.ndarray) -> np.ndarray:
    sums = np.concatenate([[0.0], np.cumsum(per_round, dtype=float)])
    return sums[completed.clip(max=len(per_round))]


def _windowed(errors: np.ndarray) -> dict[str, np.ndarray]:
    """Average the error over windows of rounds, since one round's is mostly zero or large."""
    if np.isnan(errors).all():
        return {"round": np.empty(0), "error": np.empty(0)}
    starts = np.arange(0, len(errors), math.ceil(len(errors) / _WINDOWS))
    ends = np.append(starts[1:], len(errors))
    means = np.add.reduceat(errors, starts) / (ends - starts)
    return {"round": ends, "error": np.where(means < _ROUNDING_ERROR, 0.0, means)}
