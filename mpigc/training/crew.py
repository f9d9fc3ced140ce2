"""The server's end of the wire: orders go out under flow control, and replies come in."""

import json
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from mpigc.cluster.post import Post
from mpigc.cluster.waiting import QUIET_SECONDS, Backoff
from mpigc.cluster.world import Stalled, World
from mpigc.compression import ChangeLog
from mpigc.training.host import Host
from mpigc.training.messages import (
    STAMP,
    Command,
    ReplyFormats,
    Tag,
    bitmap_window,
    file_bundle,
    order_overhead,
    write_order,
)
from mpigc.training.mode import Event, Outcome
from mpigc.training.placement import Placement
from mpigc.training.problem import Problem

_NOTHING = np.empty(0, np.uint8)
_LEAST_PATIENCE = 10.0
_FAR_DEADLINE = 0.5  # seconds; a nearer one is watched between any two tests for messages


@dataclass(slots=True, eq=False)
class Link:
    """What the server knows of one rank."""

    rank: int
    workers: range
    window: range
    version: int = 0  # of the last model sent to it
    unacknowledged: bool = False  # at most one order is ever on its way
    outdated: bool = False  # the newest order has not been sent to it yet
    save: bool = False  # its next order asks for its workers' state


@dataclass
class Traffic:
    """One round's bytes, and the most time that a rank spent on its replies."""

    bytes_up: int = 0
    bytes_down: int = 0
    bytes_mpi: int = 0
    compute_seconds: float = 0.0
    compress_seconds: float = 0.0


class Crew:
    def __init__(
        self, problem: Problem, world: World, post: Post, host: Host | None, events: list[Event]
    ) -> None:
        """`host` has the workers when this is the only rank."""
        self._job, self._world, self._host, self._events = problem.job, world, host, events
        self.post = post
        self.formats = ReplyFormats(problem.job, problem.model)
        self.placement = placement = Placement(problem.code, world.size)
        ranks = range(placement.first_rank, world.size)
        shares = {rank: placement.workers(host) for host, rank in enumerate(ranks)}
        self._everyone = [Link(rank, own, bitmap_window(own)) for rank, own in shares.items()]
        self.links = self._everyone[: placement.hosts]
        self.deaths = 0
        workers = self._job.workers
        self.living = np.ones(workers, bool)

        self.round = 0
        self._traffic = Traffic()
        self.inbox = np.empty((workers, self.formats.widest), np.uint8)
        self.finite = True
        self._arrivals = np.empty(workers, np.int64)  # this round's, in order
        self._arrived = self._taken = 0
        self._attended_at = 0.0
        self._accepting = self._late_reply = False
        self._slowest_reply = 0.0

        self.sent = ChangeLog(problem.initial_state, tracked=self._job.compressed)
        self._version = self._previous_version = 0
        self._used_version = np.full(len(bitmap_window(range(workers))), -1)
        self._wanted = np.ones(len(self._used_version), bool)
        self._newest = (Command.PAUSE, 0, _NOTHING)
        self._packed: dict[tuple[int, bool, range], np.ndarray] = {}
        for link in self.links:
            rows = min(len(link.workers), self.formats.most_rows)
            # A rank with a single worker sends straight to its row of the inbox.
            own = self.inbox[link.workers.start : link.workers.stop]
            self._await_reply(link, own if len(own) == 1 else np.empty_like(own[:rows]))

    @property
    def patience(self) -> float:
        """Seconds after which a rank that has not answered is taken to be frozen."""
        return _LEAST_PATIENCE + 3 * self._slowest_reply

    def is_alive(self, link: Link) -> bool:
        return link.rank not in self._world.dead

    def rehearse(self) -> None:
        self._pack_newest(0, False, range(0))
        file_bundle(self.inbox, 0, 0, self.inbox, self._arrivals, 0)

    # A round.

    def open_round(self, round: int, state: np.ndarray) -> None:
        self.round, self.finite = round, True
        self._previous_version, self._version = self._version, round + 1
        self.sent.update(state, self._version)
        if (now := time.perf_counter()) - self._attended_at > QUIET_SECONDS:
            self._attended_at = now
            self._world.attend()
        self._bury_the_dead()

    def order_bytes(self) -> int:
        """Return the size of this round's order to a rank that has missed none."""
        return order_overhead() + self.sent.patch(self._previous_version).size

    def summon(self, wanted: np.ndarray | None = None) -> None:
        """Send the model, and accept replies from the `wanted` workers, or from all."""
        self._accepting = True
        if wanted is not None:
            self._wanted[: len(wanted)] = wanted
        self.command(Command.TRAIN, self.round)

    def take_arrivals(self) -> np.ndarray:
        """Return the workers whose replies have reached the inbox since the last call."""
        first, self._taken = self._taken, self._arrived
        return self._arrivals[first : self._arrived]

    def take_traffic(self) -> Traffic:
        """Return what has moved since the last call, late replies between rounds included."""
        traffic, self._traffic = self._traffic, Traffic()
        return traffic

    def close_round(self, responded: np.ndarray) -> None:
        self._accepting, self._arrived, self._taken = False, 0, 0
        self._used_version[: len(responded)][responded] = self._version
        for link in self.links:
            link.outdated = False  # a rank that has not been sent this round skips it

    # Orders and waiting.

    def command(self, command: Command, number: int = 0, body: np.ndarray = _NOTHING) -> None:
        """Make this the newest order. Each rank gets it once it has acknowledged its last."""
        self._newest = (command, number, body)
        self._packed = {}
        for link in self._everyone if command == Command.STOP else self.links:
            link.outdated = True
            if not link.unacknowledged:
                self._send_newest(link)

    def wait(self, done: Callable[[], object], seconds: float = math.inf) -> bool:
        """Handle messages until `done()`, or for `seconds`. Return whether it was done."""
        backoff, until, left = Backoff(), time.perf_counter() + seconds, seconds
        self._bury_the_dead()
        while not done():
            if self.post.poll(backoff.spinning and left > _FAR_DEADLINE):
                while self._late_reply:  # a poll takes one from each rank, and more may be queued
                    self._late_reply = False
                    self.post.poll()
                backoff.restart()
            elif (left := until - time.perf_counter()) <= 0:
                return False
            else:
                idle_seconds = self._host.work() if self._host else math.inf
                if idle_seconds and backoff.pause(min(left, idle_seconds)) > QUIET_SECONDS:
                    self._world.attend()
            self._bury_the_dead()
        return True

    def stalled(self, awaited: np.ndarray) -> Stalled:
        """Return the error for a wait on these workers that has not ended."""
        self._world.attend()  # if this rank was the one that stalled, another has said so
        ranks = [link.rank for link in self.links if awaited[link.workers].any()]
        return Stalled(self._job.stall_timeout, ranks)

    def dismiss(self, outcome: Outcome) -> None:
        if self._host:
            return
        staying = set(self._everyone)
        for link in self._everyone:
            leave = partial(lambda link, _: staying.remove(link), link)
            self.post.receive(_NOTHING, link.rank, Tag.FAREWELL, leave)
        self.command(Command.STOP, body=np.array(bytearray(json.dumps(outcome).encode())))
        if self.wait(lambda: not any(map(self.is_alive, staying)), self.patience):
            self.post.cancel_receives()
            self.wait(lambda: not self.post.open_requests(), self.patience)
        else:
            frozen = [link.rank for link in staying if self.is_alive(link)]
            self._world.abandon(frozen, outcome.exit_status)

    def _bury_the_dead(self) -> None:
        if len(self._world.dead) == self.deaths:
            return
        self.deaths = len(self._world.dead)
        for link in self.links:
            if not self.is_alive(link) and self.living[link.workers.start]:
                self.living[link.workers] = False
                first, last = link.workers[0], link.workers[-1]
                lost = f"worker {first}" if first == last else f"workers {first} to {last}"
                text = f"rank {link.rank} is gone, and with it {lost}"
                self._events.append(Event(self.round, "rank-died", link.rank, text))

    def _send_newest(self, link: Link) -> None:
        if not self.is_alive(link):
            return
        variant = link.version, link.save, link.window
        if variant not in self._packed:
            self._packed[variant] = self._pack_newest(*variant)
        order = self._packed[variant]
        link.unacknowledged, link.outdated, link.save = True, False, False
        if self._newest[0] == Command.TRAIN:
            link.version = self._version
            alone = order.size - order_overhead(link.window) + order_overhead()
            self._traffic.bytes_down += alone * len(link.workers)
            self._traffic.bytes_mpi += order.size if link.rank else 0
        self.post.send(order, link.rank, Tag.ORDER, partial(self._acknowledged, link))

    def _pack_newest(self, version: int, save: bool, window: range) -> np.ndarray:
        command, number, body = self._newest
        used = self._used_version[window.start : window.stop] == version
        wanted = self._wanted[window.start : window.stop]
        body = self.sent.patch(version) if command == Command.TRAIN else body
        order = np.empty(order_overhead(window) + body.size, np.uint8)
        write_order(order, (int(command), int(number), int(save)), used, wanted, body)
        return order

    def _acknowledged(self, link: Link) -> None:
        link.unacknowledged = False
        if link.outdated:
            self._send_newest(link)

    def _await_reply(self, link: Link, buffer: np.ndarray) -> None:
        self.post.receive(buffer, link.rank, Tag.REPLY, partial(self._file_reply, link, buffer))

    def _file_reply(self, link: Link, buffer: np.ndarray, bundle: np.ndarray) -> None:
        round, rows, compute_seconds, compress_seconds, finite = STAMP.unpack_from(bundle.data)
        traffic, nbytes = self._traffic, self.formats.of(round).nbytes
        traffic.bytes_up += rows * nbytes
        traffic.bytes_mpi += rows * nbytes if link.rank else 0
        self._slowest_reply = max(self._slowest_reply, compute_seconds)
        if self._accepting and round == self.round:
            file_bundle(bundle, rows, nbytes, self.inbox, self._arrivals, self._arrived)
            self._arrived += rows
            self.finite &= finite
            if compute_seconds > traffic.compute_seconds:
                traffic.compute_seconds = compute_seconds
                traffic.compress_seconds = compress_seconds
        else:
            self._late_reply = True
        self._await_reply(link, buffer)
