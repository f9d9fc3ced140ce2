"""The loop of every mode: rounds, evaluations, checkpoints, and stopping."""

import math
import time
from collections.abc import Callable
from functools import partial

import numpy as np

from mpigc.job import Job
from mpigc.training.journal import Journal
from mpigc.training.mode import Arrays, Diverged, Interrupted, Mode, Outcome, prefixed
from mpigc.training.optimizers import learning_rate

DRIVER = "driver/"  # the prefix of its own arrays in a checkpoint

_AUTOMATIC_CHECKPOINT_SECONDS = 300.0
# Ranks with no server agree this often on whether to stop or checkpoint. Collective ranks meet in
# every round anyway, and mpirun gives them little time after a signal.
_STRETCH_SECONDS = {"collective": 0.05, "gossip": 0.5}
_RUNAWAY_GROWTH = 1e9  # a loss that has grown this much will not come back
_PHASES = ("compute_seconds", "compress_seconds", "decode_seconds")


class Driver:
    def __init__(
        self, job: Job, mode: Mode, journal: Journal | None, stop_requested: Callable[[], bool]
    ) -> None:
        """Only rank 0 has a `journal`."""
        self._job, self._mode, self._journal = job, mode, journal
        self._stop_requested = stop_requested
        self._done = 0
        self._elapsed = 0.0  # in rounds, without evaluation
        self._first_loss = math.nan
        self._evaluated_at = -1
        self._saved_at = self._round_started = time.perf_counter()

    def restore(self, rounds_done: int, arrays: Arrays) -> None:
        self._done = rounds_done
        self._elapsed, self._first_loss = float(arrays["elapsed"]), float(arrays["first_loss"])
        self._evaluated_at = int(arrays["evaluated_at"])

    def drive(self, last_round: int) -> Outcome:
        try:
            self._train(last_round)
        except Diverged as diverged:
            outcome = Outcome("failed", str(diverged))
        except Interrupted as interrupted:
            outcome = Outcome("interrupted", str(interrupted))
        else:
            outcome = Outcome("finished")
        self._mode.settle()
        # A finished run's checkpoint lets `rounds` be raised later.
        if outcome.status == "interrupted" or (
            outcome.status == "finished" and self._job.checkpoint_every != 0
        ):
            self._save()
            self._mode.settle()
        arrays = self._mode.final_arrays()
        if self._journal:
            self._journal.close(outcome, arrays, self._mode.events)
        return outcome

    def _train(self, last_round: int) -> None:
        job, stretch = self._job, 1
        interval = job.evaluation_interval
        save_every = job.checkpoint_every if isinstance(job.checkpoint_every, int) else 0
        if self._evaluated_at < 0:
            self._evaluate()
        self._round_started = time.perf_counter()
        while self._done < last_round:
            end = min(self._done + stretch, last_round, self._next_multiple(interval))
            end = min(end, self._next_multiple(save_every or last_round))
            rounds, started = end - self._done, time.perf_counter()
            while self._done < end:
                self._run_round()
            pace = (time.perf_counter() - started) / rounds
            if self._done % interval == 0:
                self._evaluate()
            if self._done < last_round:
                stop, save, stretch = self._confer(stretch, pace)
                if stop:
                    raise Interrupted
                if save or (save_every and self._done % save_every == 0):
                    self._save()
        if self._evaluated_at != self._done:
            self._evaluate()

    def _next_multiple(self, interval: int) -> int:
        return (self._done // interval + 1) * interval

    def _run_round(self) -> None:
        job = self._job
        row = self._mode.run_round(self._done)
        row["learning_rate"] = learning_rate(job.optimizer, self._done, job.rounds)
        # One round starts where the last one ended, so no waiting falls between them.
        started, self._round_started = self._round_started, time.perf_counter()
        if "seconds" not in row:
            row["seconds"] = self._round_started - started
            row["wait_seconds"] = max(0.0, row["seconds"] - sum(row[phase] for phase in _PHASES))
        self._done += 1
        self._elapsed += row["seconds"]
        if self._journal:
            self._journal.add_round(self._done, row, self._mode.events)

    def _evaluate(self) -> None:
        started = time.perf_counter()
        row = {"round": self._done, "elapsed": self._elapsed} | self._mode.evaluate()
        if self._journal:
            self._journal.add_evaluation(row)
        self._round_started += time.perf_counter() - started
        self._evaluated_at, loss = self._done, row["train_loss"]
        if self._done == 0:
            self._first_loss = loss
        if not abs(loss) <= _RUNAWAY_GROWTH * max(1.0, abs(self._first_loss)):
            raise Diverged(self._done, f"the training loss is {loss:.3g}")

    def _confer(self, stretch: int, pace: float) -> tuple[bool, bool, int]:
        """Agree on whether to stop, whether to save, and how many rounds to run before asking."""
        team, stop = self._mode.team, self._stop_requested()
        save = (
            self._job.checkpoint_every == "auto"
            and time.perf_counter() - self._saved_at > _AUTOMATIC_CHECKPOINT_SECONDS
        )
        if team.size == 1:
            return stop, save, 1
        stretch = max(1, min(4 * stretch, int(_STRETCH_SECONDS[self._job.mode] / pace)))
        votes = np.array([stop, save, stretch] if team.rank == 0 else [stop, 0, 0], np.int64)
        team.allreduce(votes)
        return bool(votes[0]), bool(votes[1]), int(votes[2])

    def _save(self) -> None:
        own = {
            "elapsed": np.array(self._elapsed),
            "first_loss": np.array(self._first_loss),
            "evaluated_at": np.array(self._evaluated_at),
        }
        self._mode.save(self._done, partial(self._publish, self._done, own))
        self._saved_at = time.perf_counter()

    def _publish(self, rounds_done: int, own: Arrays, arrays: Arrays) -> None:
        assert self._journal is not None
        self._journal.save_checkpoint(
            rounds_done, arrays | prefixed(DRIVER, own), self._mode.events
        )
