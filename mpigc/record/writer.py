"""Writes the run file behind the training loop's back.

The file under the run's own name is never opened for writing. A thread appends buffered rows to a
hidden copy, the draft, and now and then renames the draft into place.
"""

import threading
import time
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from mpigc.errors import InputError
from mpigc.job import Job
from mpigc.record import columns, hdf5, provenance
from mpigc.record.checkpoint import Checkpoint, checkpoint_path, write_checkpoint
from mpigc.record.draft import Draft

SHORTEST_INTERVAL = 2.0  # seconds between updates of the run file
_PATIENCE = 200  # the interval, as a multiple of the processor time that the last update took
_BATCH_BYTES = 16 << 20  # buffered rows go to the draft at this size
_ROW_BYTES = 4096  # an allowance for a row's Python objects
_MOST_BATCHES = 4  # beyond this backlog training waits for the disk


class RunWriter:
    """Records one run. Make it with `create` or `reopen`, inside `claim(path)`."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._rows: dict[str, deque[columns.Row]] = {table: deque() for table in columns.INDEX}
        self._checkpoint: deque[Checkpoint] = deque(maxlen=1)  # a newer one makes the last moot
        self._batch_rows = 0
        self._closing = False
        self._failure: Exception | None = None
        self._wake = threading.Event()
        self._drained = threading.Event()
        self._thread = threading.Thread(target=self._write_behind, name="record", daemon=True)
        self._thread.start()

    @classmethod
    def create(
        cls, path: str | Path, job: Job, attributes: Mapping[str, Any], arrays: Mapping[str, Any]
    ) -> Self:
        """Start a run file. An earlier run of that name is replaced, and its checkpoint removed."""
        draft = Draft(Path(path))
        with draft.guarded():
            file = draft.start_empty()
            hdf5.write_attributes(file, provenance.at_start(job) | dict(attributes))
            columns.create_tables(file, "node" if job.mode == "gossip" else "worker", job.workers)
            hdf5.write_arrays(file, arrays)
            checkpoint_path(path).unlink(missing_ok=True)
            draft.publish()
        return cls(draft)

    @classmethod
    def reopen(cls, path: str | Path, job: Job, attributes: Mapping[str, Any], rounds: int) -> Self:
        """Go on from `rounds` completed rounds, dropping whatever was recorded after them."""
        with hdf5.open_for_reading(Path(path), "run file") as file:
            recorded = len(file["rounds/round"])
        if recorded < rounds:
            raise InputError(
                f"{path} records {recorded} rounds, but its checkpoint is at round {rounds}, so "
                f"they are not of one run. Remove {checkpoint_path(path)} to start afresh."
            )
        draft = Draft(Path(path))
        with draft.guarded():
            file = draft.file
            for table in columns.INDEX:
                columns.truncate(file[table], rounds)
            for outcome in ("model", "nodes"):
                file.pop(outcome, None)
            for outcome in ("error", "ended"):
                file.attrs.pop(outcome, None)
            hdf5.write_attributes(file, provenance.while_running(job) | dict(attributes))
            draft.publish()
        return cls(draft)

    def add_round(self, row: columns.Row) -> None:
        self._raise_failure()
        row = {name: v.copy() if type(v) is np.ndarray else v for name, v in row.items()}
        if not self._batch_rows:
            size = _ROW_BYTES + sum(getattr(value, "nbytes", 0) for value in row.values())
            self._batch_rows = max(1, _BATCH_BYTES // size)
        backlog = self._rows["rounds"]
        backlog.append(row)
        if len(backlog) % self._batch_rows == 0:
            self._drained.clear()
            self._wake.set()
            while len(backlog) >= _MOST_BATCHES * self._batch_rows and self._thread.is_alive():
                self._drained.wait(0.1)

    def add_evaluation(self, row: Mapping[str, float]) -> None:
        self._raise_failure()
        self._rows["eval"].append(dict(row))

    def add_event(self, round: int, kind: str, rank: int, text: str) -> None:
        event = {"round": round, "kind": kind, "rank": rank, "text": hdf5.storable(text)}
        self._rows["events"].append(event)

    def save_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Return at once. The caller must leave the checkpoint's arrays unchanged."""
        self._raise_failure()
        self._checkpoint.append(checkpoint)
        self._wake.set()

    def close(self, status: str, arrays: Mapping[str, Any] = {}, error: str | None = None) -> None:
        """Write what is pending, then the outcome."""
        self._closing = True
        self._wake.set()
        self._thread.join()
        self._raise_failure()
        with self._draft.guarded():
            self._append_rows()
            hdf5.write_arrays(self._draft.file, arrays)
            outcome = {"status": status, "error": error, "ended": provenance.now()}
            hdf5.write_attributes(self._draft.file, outcome)
            self._draft.publish()

    def _raise_failure(self) -> None:
        if self._failure is not None:
            raise self._failure

    def _write_behind(self) -> None:
        due = time.monotonic() + SHORTEST_INTERVAL
        try:
            with self._draft.guarded():
                while not self._closing or self._checkpoint:
                    self._wake.wait(0 if self._closing else max(0.0, due - time.monotonic()))
                    self._wake.clear()
                    due = self._write_pending(due)
        except Exception as failure:
            self._failure = failure

    def _write_pending(self, due: float) -> float:
        """Empty the buffers, publish if it is time to, and return when that is next due."""
        # Taken first, so that the rows reach at least as far as the checkpoint.
        checkpoint = self._checkpoint.pop() if self._checkpoint else None
        self._append_rows()
        if checkpoint is None and time.monotonic() < due:
            return due
        if self._draft.started:
            self._draft.publish()
        if checkpoint is not None:
            write_checkpoint(self._draft.path, checkpoint)
        return time.monotonic() + max(SHORTEST_INTERVAL, _PATIENCE * self._draft.cost)

    def _append_rows(self) -> None:
        # Counted with the rounds last, so that no evaluation or event is ahead of them.
        counts = {table: len(self._rows[table]) for table in ("events", "eval", "rounds")}
        for table, count in counts.items():
            step = max(self._batch_rows, 1) if table == "rounds" else max(count, 1)
            for start in range(0, count, step):
                rows = [self._rows[table].popleft() for _ in range(min(step, count - start))]
                columns.append(self._draft.file[table], rows)
        self._drained.set()
