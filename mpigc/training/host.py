"""A rank that hosts workers in server mode: it obeys the newest order, and replies."""

import json
import math
import time
from bisect import bisect_right

import numpy as np

from mpigc.cluster.post import Post
from mpigc.cluster.signals import StopRequest
from mpigc.cluster.waiting import QUIET_SECONDS, Backoff
from mpigc.cluster.world import Stalled, World
from mpigc.compression import apply_patch
from mpigc.compression.feedback import state_names
from mpigc.data import Dataset
from mpigc.job import Job
from mpigc.training import evaluation
from mpigc.training.backend import backend_for
from mpigc.training.delays import build_delays
from mpigc.training.downlink import rehearse_patches
from mpigc.training.encoding import CodedMessages
from mpigc.training.messages import (
    ORDER_HEADER,
    STAMP,
    Command,
    CompressionKeys,
    ReplyFormats,
    Tag,
    bitmap_window,
    largest_order,
    marked,
    name_workers,
    order_overhead,
)
from mpigc.training.mode import PER_WORKER, Arrays, Outcome, under
from mpigc.training.placement import Placement, split_for_sending
from mpigc.training.problem import Problem
from mpigc.training.shard import Shard
from mpigc.training.update import momentum_options, worker_momentum

# On the real clock, a rank looks for a newer order and sends what it has about this often.
_BUNDLE_SECONDS = 2e-3


def names_only_hosts_have(job: Job) -> list[str]:
    """Name the workers' state that a checkpoint must fetch. The server has EF21's estimates."""
    return [name for name in state_names(job.feedback, worker_momentum(job)) if name != "estimate"]


class Host:
    def __init__(self, problem: Problem, dataset: Dataset, world: World, post: Post) -> None:
        job, model = problem.job, problem.model
        self._job, self._model, self._world, self._post = job, model, world, post
        placement = Placement(problem.code, world.size)
        host = world.rank - placement.first_rank
        self.workers = placement.workers(host)
        blocks = placement.held_blocks(host)
        shard = Shard(problem, dataset, blocks)
        self._train = shard.evaluated_samples(len(placement.evaluated_blocks(host)))
        self._test = evaluation.share_of_test(dataset, host, placement.hosts)

        self._formats = ReplyFormats(job, model)
        self._backend = backend_for(model)
        self._messages = CodedMessages(
            problem, shard, blocks, self.workers, self._formats.most_rows
        )
        self._encoder = self._backend.encoder(
            self._formats.usual.codec,
            job.feedback,
            len(self.workers),
            hold=True,
            **momentum_options(job),
        )
        self._keys = CompressionKeys(job, self._formats.usual.codec, self.workers)
        self._real_clock = job.clock == "real"
        self._delays = build_delays(job.stragglers, problem.code, job.seed)
        self._state = problem.initial_state.copy()
        self._has_state = bool(state_names(job.feedback, worker_momentum(job)))

        self._ring = np.tile(np.arange(len(self.workers)), 2)
        self._everyone = self._ring[: len(self.workers)]
        self._queue = self._nobody = self._ring[:0]  # this round's workers, in order of being due
        self._due = [0.0] * len(self.workers)  # stays zero where nobody is delayed
        self._delayed = job.stragglers.kind != "none"
        self._replied = 0  # how many of the queue
        self._bundle_rows = 1 if self._real_clock else self._formats.most_rows
        self._outcome: Outcome | None = None
        window = bitmap_window(self.workers)
        self._used_bit = self.workers.start - window.start
        self._wanted_bit = self._used_bit + len(window)
        self._order = np.zeros(largest_order(model, window), np.uint8)
        self._body_start = order_overhead(window)
        post.receive(self._order, 0, Tag.ORDER, self._obey)

    def restore(self, arrays: Arrays) -> None:
        self._state[:] = arrays["sent_state"]
        self._encoder.restore(under(PER_WORKER, arrays))

    def rehearse(self) -> None:
        if self.workers and self._real_clock:
            for round in {0, self._job.compression.warmup_rounds}:
                for rows in {1, min(2, len(self.workers), self._formats.most_rows)}:
                    self._begin(round)
                    self._bundle(self._ring[:rows])
            self._encoder.commit(marked(self._order, 0, self._nobody))
            rehearse_patches(self._model, tracked=False)  # a host only applies them

    def serve(self, stop: StopRequest) -> Outcome:
        """Work until the server says that the run is over."""
        backoff, asked = Backoff(), False
        while self._outcome is None:
            idle_seconds = self.work()
            idle = backoff.spinning and self._replied == len(self._queue)
            if self._post.poll(idle) or not idle_seconds:
                backoff.restart()
            elif (waited := backoff.pause(idle_seconds)) > QUIET_SECONDS:
                self._world.attend()
                # The server knows more, so it gets the first chance to report a stall.
                if waited > 2 * self._job.stall_timeout and self.workers:
                    raise Stalled(2 * self._job.stall_timeout, [0])
            if stop.requested and not asked:
                self._world.ask_to_stop()
                asked = True
        while self._post.open_requests():
            if not self._post.poll():
                backoff.pause()
        self._world.wait([self._world.send(np.empty(0, np.uint8), 0, Tag.FAREWELL)])
        return self._outcome

    def work(self) -> float:
        """Reply for some workers that are due and return 0, or return the seconds until one is."""
        first = self._replied
        if first == len(self._queue):
            return math.inf
        started = time.perf_counter()
        if self._due[first] > started:
            return self._due[first] - started
        stop = min(first + self._bundle_rows, bisect_right(self._due, started), len(self._queue))
        self._post.send(self._bundle(self._queue[first:stop]), 0, Tag.REPLY)
        self._replied = stop
        if self._real_clock:
            rows = int(_BUNDLE_SECONDS * (stop - first) / (time.perf_counter() - started))
            self._bundle_rows = max(1, min(rows, self._formats.most_rows))
        return 0.0

    def _obey(self, order: np.ndarray) -> None:
        command, round, save, body_bytes = ORDER_HEADER.unpack_from(order.data)
        body = order[self._body_start : self._body_start + body_bytes]
        if self._replied and self._has_state:
            self._encoder.commit(marked(order, self._used_bit, self._queue[: self._replied]))
        self._queue, self._replied = self._nobody, 0
        if save:
            self._send_state()
        match command:
            case Command.TRAIN:
                apply_patch(self._state, body)
                self._begin(round)
                self._line_up(order)
            case Command.EVALUATE:
                state = body.view(self._model.dtype)
                sums = evaluation.totals(self._model, state, self._train, self._test)
                self._post.send(np.append(sums, round), 0, Tag.EVALUATION)
            case Command.STOP:
                self._outcome = Outcome(*json.loads(body.tobytes()))
                return
        self._post.receive(self._order, 0, Tag.ORDER, self._obey)

    def _begin(self, round: int) -> None:
        self._round = round
        self._compute_seconds = self._compress_seconds = 0.0
        self._messages.begin(round, self._state)

    def _line_up(self, order: np.ndarray) -> None:
        if not self._real_clock:
            self._queue = marked(order, self._wanted_bit, self._everyone)
            return
        # Workers take turns to go first, or a round that closes early would always miss the last.
        # A delayed one waits before it computes, and so takes no time from the others.
        turn = self._round % len(self.workers)
        queue = self._ring[turn : turn + len(self.workers)]
        if not self._delayed:
            self._queue = queue
            return
        delays = self._delays.draw(self._round)[self.workers.start :][queue]
        by_delay = delays.argsort(kind="stable")
        self._queue, self._due = queue[by_delay], (delays[by_delay] + time.perf_counter()).tolist()

    def _bundle(self, local_workers: np.ndarray) -> np.ndarray:
        format, split = self._formats.of(self._round), self._model.parameters.size
        started = time.perf_counter()
        messages = self._messages.compute(local_workers)
        computed = time.perf_counter()
        bundle = np.empty((len(local_workers), format.nbytes), np.uint8)
        name_workers(bundle, local_workers, self.workers.start)
        keys, payloads = self._keys.of(self._round, local_workers), format.payloads(bundle)
        vectors = messages[:, :split]
        finite = self._encoder.encode(local_workers, vectors, keys, payloads, format.codec)
        if self._model.statistics.size:
            format.statistics(bundle)[:] = self._backend.to_host(messages[:, split:])
        self._compute_seconds += computed - started
        self._compress_seconds += time.perf_counter() - computed
        seconds = self._compute_seconds, self._compress_seconds
        STAMP.pack_into(bundle.data, 0, self._round, len(bundle), *seconds, finite)
        return bundle

    def _send_state(self) -> None:
        state = self._encoder.state()
        for name in names_only_hosts_have(self._job):
            for rows in split_for_sending(state[name]):
                self._post.send(rows, 0, Tag.STATE)
