"""Who replies in time: as it really happens, as the delay model says, or as a record says."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping

import numpy as np

from mpigc.coding import Decoder
from mpigc.errors import TrainingError
from mpigc.jit import kernel
from mpigc.training.closing import ClosedBy, ClosingRule
from mpigc.training.costs import compute_seconds, simulated_phases
from mpigc.training.crew import Crew
from mpigc.training.deadline import build_deadline
from mpigc.training.delays import Delays
from mpigc.training.mode import Interrupted, Row
from mpigc.training.problem import Problem

REPLAYED_COLUMNS = (
    *("responded", "latency", "closed_at", "closed_by", "deadline", "bytes_up", "bytes_down"),
    "decoding_weights",
    *("seconds", "compute_seconds", "compress_seconds", "wait_seconds", "decode_seconds"),
)


class Clock(ABC):
    def __init__(self, problem: Problem, crew: Crew, decoder: Decoder, delays: Delays) -> None:
        self._job, self._crew, self._delays = problem.job, crew, delays
        quorum = self._job.server.replies_needed(self._job.workers)
        self._rule = ClosingRule(decoder.exact_test(), quorum)
        self.deadline = build_deadline(self._job)

    def rehearse(self) -> None:
        self._rule.add(self._crew.take_arrivals(), 1)

    @abstractmethod
    def collect(self, round: int) -> Row:
        """Bring the replies that the round uses into the crew's inbox, and describe them."""

    def _close(self, latency: np.ndarray, closed_at: float, closed_by: ClosedBy) -> Row:
        row = {
            "responded": latency == latency,  # false for NaN
            "latency": latency,
            "closed_at": closed_at,
            "closed_by": int(closed_by),
            "deadline": self.deadline.seconds if self.deadline.seconds < math.inf else math.nan,
        }
        self.deadline.observe(latency, closed_at)
        return row

    def _fetch(self, row: Row) -> Row:
        """Have exactly the row's responders reply, however long they really take."""
        crew, awaited = self._crew, row["responded"].copy()

        def all_arrived() -> bool:
            awaited[crew.take_arrivals()] = False
            return not (awaited & crew.living).any()

        crew.summon(row["responded"])
        if not crew.wait(all_arrived, self._job.stall_timeout):
            raise crew.stalled(awaited & crew.living)
        if awaited.any() and "decoding_weights" in row:
            raise TrainingError("A rank died, and a replay needs every recorded reply.")
        row["responded"][awaited], row["latency"][awaited] = False, math.nan  # their rank died
        return row | {"bytes_mpi": crew.take_traffic().bytes_mpi}


class RealClock(Clock):
    def __init__(
        self,
        problem: Problem,
        crew: Crew,
        decoder: Decoder,
        delays: Delays,
        stop_requested: Callable[[], bool],
    ) -> None:
        super().__init__(problem, crew, decoder, delays)
        self._stop_requested = stop_requested
        self._some_never_reply = delays.share_beyond(math.inf) > 0
        self._no_latencies = np.full(self._job.workers, math.nan)

    def rehearse(self) -> None:
        super().rehearse()
        living = self._crew.living
        _note_arrivals(self._crew.take_arrivals(), 0.0, self._no_latencies, living, living)

    def collect(self, round: int) -> Row:
        crew, timeout = self._crew, self.deadline.seconds
        latency, awaited = self._no_latencies.copy(), crew.living.copy()
        if self._some_never_reply and timeout == math.inf:  # they cannot be waited for
            awaited &= self._delays.draw(round) < math.inf
        closing: tuple[int, ClosedBy] | None = None
        deaths = -1

        def closed() -> bool:
            nonlocal closing, deaths
            workers = crew.take_arrivals()
            if len(workers) or deaths != crew.deaths:
                deaths, seconds = crew.deaths, time.perf_counter() - started
                left = _note_arrivals(workers, seconds, latency, awaited, crew.living)
                closing = self._rule.add(workers, left)
            if closing is None and self._stop_requested():
                raise Interrupted
            return closing is not None

        self._rule.reset()
        started = time.perf_counter()
        crew.summon()
        seconds = min(timeout - (time.perf_counter() - started), self._job.stall_timeout)
        if not crew.wait(closed, seconds) and timeout > self._job.stall_timeout:
            raise crew.stalled(awaited & crew.living)
        closed_by = closing[1] if closing else ClosedBy.TIMEOUT
        return self._close(latency, time.perf_counter() - started, closed_by) | vars(
            crew.take_traffic()
        )


@kernel()
def _note_arrivals(
    workers: np.ndarray,
    seconds: float,
    latency: np.ndarray,
    awaited: np.ndarray,
    living: np.ndarray,
) -> int:
    """Return how many workers may still reply."""
    for worker in workers:
        latency[worker], awaited[worker] = seconds, False
    left = 0
    for worker in range(len(awaited)):
        left += awaited[worker] & living[worker]
    return left


class VirtualClock(Clock):
    """A reply takes its model's transfer, its samples, its delay and its own transfer."""

    def __init__(self, problem: Problem, crew: Crew, decoder: Decoder, delays: Delays) -> None:
        super().__init__(problem, crew, decoder, delays)
        self._compute_seconds = compute_seconds(problem)

    def collect(self, round: int) -> Row:
        crew, bandwidth = self._crew, self._job.virtual.bandwidth
        order_bytes, reply_bytes = crew.order_bytes(), crew.formats.of(round).nbytes
        sent = order_bytes / bandwidth + self._compute_seconds + self._delays.draw(round)
        arrival = np.where(crew.living, sent + reply_bytes / bandwidth, math.inf)
        closed_at, closed_by = self._closing(arrival)
        row = self._close(np.where(arrival <= closed_at, arrival, math.nan), closed_at, closed_by)
        computing = self._compute_seconds.max(where=row["responded"], initial=0)
        # The next model ends a delay, but a reply that has set out crosses the link regardless.
        senders = np.count_nonzero((sent <= closed_at) & crew.living)
        return self._fetch(row) | {
            "bytes_up": senders * reply_bytes,
            "bytes_down": np.count_nonzero(crew.living) * order_bytes,
            **simulated_phases(closed_at, computing),
        }

    def _closing(self, arrival: np.ndarray) -> tuple[float, ClosedBy]:
        timeout = self.deadline.seconds
        in_time = np.flatnonzero((arrival <= timeout) & (arrival < math.inf))
        in_time = in_time[arrival[in_time].argsort()]
        awaited = np.count_nonzero(self._crew.living) - len(in_time) if timeout < math.inf else 0
        self._rule.reset()
        if (closing := self._rule.add(in_time, int(awaited))) is None:
            return timeout, ClosedBy.TIMEOUT
        needed, closed_by = closing
        return arrival[in_time[:needed]].max(initial=0), closed_by


class RecordedClock(Clock):
    def __init__(
        self,
        problem: Problem,
        crew: Crew,
        decoder: Decoder,
        delays: Delays,
        rounds: Mapping[str, np.ndarray],
    ) -> None:
        super().__init__(problem, crew, decoder, delays)
        self._columns = {name: rounds[name] for name in REPLAYED_COLUMNS}

    def collect(self, round: int) -> Row:
        return self._fetch({name: column[round] for name, column in self._columns.items()})
