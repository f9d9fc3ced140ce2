"""Fetching the workers' state for a checkpoint, while training goes on."""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from mpigc.training.crew import Crew, Link
from mpigc.training.host import names_only_hosts_have
from mpigc.training.messages import Command, Tag
from mpigc.training.mode import PER_WORKER, Arrays, Event
from mpigc.training.placement import split_for_sending
from mpigc.training.problem import Problem

_SLOWEST_LINK = 20e6  # bytes a second


class _Checkpoint(NamedTuple):
    round: int
    arrays: Arrays
    publish: Callable[[Arrays], None]
    due: float
    rows: dict[Link, Arrays]


class StateGathering:
    """A rank sends its state on its next order, before it works on any later round.

    Its state changes only through replies that were used. So it is still that of the checkpoint's
    round, however late the order reaches the rank.
    """

    def __init__(self, problem: Problem, crew: Crew, events: list[Event]) -> None:
        self._crew, self._events = crew, events
        self._names = names_only_hosts_have(problem.job)
        self._layout = problem.model.parameters
        self._nbytes = len(self._names) * problem.job.workers * self._layout.nbytes
        self._pieces_owed = dict.fromkeys(crew.links, 0)
        self._pending: _Checkpoint | None = None

    def start(self, round: int, arrays: Arrays, publish: Callable[[Arrays], None]) -> None:
        """Begin to complete the server's `arrays`, unless the last checkpoint is still open."""
        if self._pending is None:
            due = time.monotonic() + self._crew.patience + self._nbytes / _SLOWEST_LINK
            # A rank that still owes an earlier state cannot be asked for this one.
            links = [link for link in self._crew.links if not self._pieces_owed[link]]
            rows = {link: self._ask(link) for link in links if self._crew.is_alive(link)}
            self._pending = _Checkpoint(round, arrays, publish, due, rows)
        self.publish_if_ready()

    def publish_if_ready(self) -> None:
        if self._pending and (self._all_came() or time.monotonic() >= self._pending.due):
            self._publish()

    def settle(self) -> None:
        if self._pending:
            self._crew.command(Command.PAUSE)
            self._crew.wait(self._all_came, self._pending.due - time.monotonic())
            self._publish()

    def _publish(self) -> None:
        pending, self._pending = self._pending, None
        if pending:
            pending.publish(pending.arrays | self._assemble(pending))

    def _empty_rows(self, link: Link) -> np.ndarray:
        return np.zeros((len(link.workers), self._layout.size), self._layout.dtype)

    def _ask(self, link: Link) -> Arrays:
        link.save = bool(self._names)
        rows = {name: self._empty_rows(link) for name in self._names}
        for array in rows.values():
            for piece in split_for_sending(array):
                self._pieces_owed[link] += 1
                self._crew.post.receive(
                    piece, link.rank, Tag.STATE, partial(self._file_piece, link, piece)
                )
        return rows

    def _file_piece(self, link: Link, piece: np.ndarray, received: np.ndarray) -> None:
        piece[:] = received  # the same memory, unless the workers are on this rank
        self._pieces_owed[link] -= 1
        if not self._pieces_owed[link]:
            self.publish_if_ready()

    def _all_came(self) -> bool:
        asked = self._pending.rows if self._pending else ()
        return not any(self._pieces_owed[link] and self._crew.is_alive(link) for link in asked)

    def _assemble(self, pending: _Checkpoint) -> Arrays:
        parts = []
        for link in self._crew.links if self._names else ():
            if link in pending.rows and not self._pieces_owed[link]:
                parts.append(pending.rows[link])
            else:
                parts.append(dict.fromkeys(self._names, self._empty_rows(link)))
                text = f"rank {link.rank} sent no feedback state, so the checkpoint has zeros"
                self._events.append(Event(pending.round, "state-missing", link.rank, text))
        return {
            PER_WORKER + name: np.concatenate([part[name] for part in parts])
            for name in self._names
        }
