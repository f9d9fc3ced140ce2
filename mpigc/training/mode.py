"""What the driver needs of a mode."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from mpigc.cluster.signals import INTERRUPTED
from mpigc.cluster.world import World
from mpigc.errors import TrainingError

Arrays = dict[str, np.ndarray]
Row = dict[str, Any]

# A checkpoint's arrays under this prefix have one row for each worker, so that any number of
# ranks can take them over.
PER_WORKER = "workers/"


class Event(NamedTuple):
    round: int
    kind: str
    rank: int
    text: str


class Outcome(NamedTuple):
    status: str  # finished, interrupted or failed
    reason: str = ""

    @property
    def exit_status(self) -> int:
        return {"finished": 0, "interrupted": INTERRUPTED, "failed": 1}[self.status]


class Diverged(TrainingError):
    """Raised by every rank that drives, in the same round, so that they can stop in order."""

    def __init__(self, rounds_done: int, symptom: str) -> None:
        super().__init__(
            f"Training diverged in round {rounds_done}: {symptom}. Lower optimizer.learning_rate, "
            "or scale the data down: data.standardize = true does so for the features, but not for "
            "a regression's targets."
        )


class Interrupted(Exception):
    """The round was given up before it changed anything. The run checkpoints and stops."""


class Mode(ABC):
    """One rank's part in training. Every rank of `team` makes the same calls in the same order.

    A constructor does not communicate, since it may be refused on one rank alone.
    """

    def __init__(self, team: World, workers: range) -> None:
        self.team = team
        self.workers = workers  # those whose rows of a checkpoint this rank needs
        self.events: list[Event] = []  # the driver takes these for the record

    def fixed_arrays(self) -> dict[str, Any]:
        """Return what the run file holds from the start, by HDF5 path. Only rank 0 is asked."""
        return {}

    def rehearse(self) -> None:  # noqa: B027
        """Load or compile a round's kernels before the clock starts, and change nothing."""

    @abstractmethod
    def run_round(self, round: int) -> Row:
        """Train one round, and return rank 0's row of the record.

        The row has `seconds` only on the virtual clock. The driver times real rounds, and
        puts down as `wait_seconds` whatever the other phases leave.
        """

    @abstractmethod
    def evaluate(self) -> dict[str, float]:
        """Return the evaluation's columns, `train_loss` among them, the same on every rank."""

    @abstractmethod
    def final_arrays(self) -> Arrays:
        """Return on rank 0 the trained model, by HDF5 path."""

    @abstractmethod
    def snapshot(self) -> Arrays:
        """Return copies of all that later rounds depend on, with this rank's workers' rows."""

    @abstractmethod
    def restore(self, arrays: Arrays) -> None:
        """Take over a snapshot. It has only the rows of this rank's workers."""

    def save(self, rounds_done: int, publish: Callable[[Arrays], None]) -> None:
        """Call `publish` on rank 0 with a snapshot of all workers, by `settle` at the latest."""
        snapshot = self.snapshot()
        parts = self.team.gather(under(PER_WORKER, snapshot))
        if parts:
            rows = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
            publish(snapshot | prefixed(PER_WORKER, rows))

    def settle(self) -> None:  # noqa: B027
        """Finish a `save` that is still under way."""

    def dismiss(self, outcome: Outcome) -> None:  # noqa: B027
        """Tell the ranks outside the team that the run is over."""


def prefixed(prefix: str, arrays: Mapping[str, Any]) -> dict[str, Any]:
    return {prefix + name: array for name, array in arrays.items()}


def under(prefix: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    return {
        name.removeprefix(prefix): array
        for name, array in arrays.items()
        if name.startswith(prefix)
    }
