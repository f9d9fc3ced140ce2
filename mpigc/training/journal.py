"""Rank 0's account of a run: the run file, the checkpoints and the progress display."""

from mpigc.record.checkpoint import Checkpoint
from mpigc.record.provenance import files_fingerprint
from mpigc.record.writer import RunWriter
from mpigc.training.mode import Arrays, Event, Outcome, Row
from mpigc.training.problem import Problem
from mpigc.training.progress import Progress
from mpigc.training.resume import describe_edit


class Journal:
    """Methods that are given a mode's `events` record them, and empty the list."""

    def __init__(
        self, problem: Problem, writer: RunWriter, progress: Progress, trained_with: str | None
    ) -> None:
        """A resumed run was `trained_with` files of that fingerprint."""
        self._problem, self._writer, self._progress = problem, writer, progress
        self._files = files_fingerprint(problem.job)
        self._trained_with = trained_with or self._files
        self._closed = False

    def add_round(self, rounds_done: int, row: Row, events: list[Event]) -> None:
        self._writer.add_round(row)
        self._progress.advance(rounds_done)
        # The edit is recorded with its first round, so that a resume keeps or drops them together.
        if self._trained_with != self._files:
            self._trained_with = self._files
            text = f"{describe_edit(self._problem.job)}, and this round was its first"
            events.append(Event(rounds_done, "edited", 0, text))
        if events:
            self._add_events(events)

    def add_evaluation(self, row: dict[str, float]) -> None:
        self._writer.add_evaluation(row)
        self._progress.show(row)

    def save_checkpoint(self, rounds_done: int, arrays: Arrays, events: list[Event]) -> None:
        self._add_events(events)
        problem = self._problem
        self._writer.save_checkpoint(
            Checkpoint(rounds_done, problem.job, problem.fingerprint, arrays, self._trained_with)
        )

    def close(self, outcome: Outcome, arrays: Arrays, events: list[Event]) -> None:
        if not self._closed:
            self._closed = True
            self._progress.close()
            self._add_events(events)
            self._writer.close(outcome.status, arrays, outcome.reason or None)

    def _add_events(self, events: list[Event]) -> None:
        for event in events:
            self._writer.add_event(*event)
            self._progress.say(f"After round {event.round}: {event.text}.")
        events.clear()
