"""A progress bar on a terminal, and plain lines anywhere else."""

import math
import os
import sys
import time
from contextlib import suppress

from mpigc.cluster.rank import launched
from mpigc.job import Job

_SECONDS_BETWEEN_LINES = 1.0
_SECONDS_BETWEEN_FRAMES = 0.2


def open_progress(job: Job, rounds_done: int, shown: bool, clock: str) -> "Progress":
    if not shown:
        return Progress()
    # A rank writes to mpiexec, which may pose as a terminal. Only mpigc's launcher tells the truth.
    on_terminal = os.environ.get("TTY_COMPATIBLE") == "1" if launched() else sys.stdout.isatty()
    return ProgressBar(job, rounds_done) if on_terminal else ProgressLines(job, clock)


def _describe(evaluation: dict[str, float]) -> str:
    parts = [f"train loss {evaluation['train_loss']:.4g}"]
    if not math.isnan(evaluation["test_accuracy"]):
        parts.append(f"test accuracy {evaluation['test_accuracy']:.2%}")
    elif not math.isnan(evaluation["test_loss"]):
        parts.append(f"test loss {evaluation['test_loss']:.4g}")
    return ", ".join(parts)


class Progress:
    """Shows nothing."""

    def advance(self, rounds_done: int) -> None:
        pass

    def show(self, evaluation: dict[str, float]) -> None:
        pass

    def say(self, text: str) -> None:
        pass

    def close(self) -> None:
        pass


class ProgressLines(Progress):
    def __init__(self, job: Job, clock: str) -> None:
        self._rounds = job.rounds
        self._unit = "simulated s" if clock == "virtual" else "s"
        self._shown_at = -math.inf

    def show(self, evaluation: dict[str, float]) -> None:
        done, now = int(evaluation["round"]), time.monotonic()
        if now - self._shown_at >= _SECONDS_BETWEEN_LINES or done == self._rounds:
            self._shown_at = now
            self.say(
                f"round {done}/{self._rounds}, {evaluation['elapsed']:.2f} {self._unit}: "
                + _describe(evaluation)
            )

    def say(self, text: str) -> None:
        with suppress(OSError):  # a closed pipe or a full log must not end training
            print(text, flush=True)


class ProgressBar(Progress):
    def __init__(self, job: Job, rounds_done: int) -> None:
        from rich import progress

        # No thread redraws it: that would take time from the rounds at random moments.
        self._bar = progress.Progress(
            progress.BarColumn(bar_width=20),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.description}", markup=False),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
        )
        self._task = self._bar.add_task("", total=job.rounds, completed=rounds_done)
        self._drawn_at = -math.inf
        self._bar.start()

    def advance(self, rounds_done: int) -> None:
        if (now := time.monotonic()) - self._drawn_at >= _SECONDS_BETWEEN_FRAMES:
            self._drawn_at = now
            self._bar.update(self._task, completed=rounds_done, refresh=True)
            print("\n\x1b[A", end="", flush=True)  # mpiexec passes on only whole lines

    def show(self, evaluation: dict[str, float]) -> None:
        self._bar.update(self._task, description=_describe(evaluation))

    def say(self, text: str) -> None:
        self._bar.console.print(text, markup=False, highlight=False)

    def close(self) -> None:
        self._bar.stop()
