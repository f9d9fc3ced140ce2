"""Collective mode: every rank holds the model, and applies every worker's message itself."""

import math
import time

import numpy as np

from mpigc.cluster.world import World, deal
from mpigc.data import Dataset
from mpigc.errors import InputError
from mpigc.models.protocol import AutogradModel
from mpigc.training import evaluation
from mpigc.training.backend import backend_for
from mpigc.training.costs import compute_seconds, simulated_phases
from mpigc.training.delays import build_delays
from mpigc.training.exchange import DenseExchange, Exchange, SparseExchange
from mpigc.training.messages import ReplyFormats
from mpigc.training.mode import Arrays, Diverged, Mode, Row
from mpigc.training.problem import Problem
from mpigc.training.shard import Shard
from mpigc.training.update import GlobalModel


class CollectiveMode(Mode):
    def __init__(self, problem: Problem, dataset: Dataset, world: World) -> None:
        job, model = problem.job, problem.model
        offsets = deal(job.workers, world.size)
        super().__init__(world, range(offsets[world.rank], offsets[world.rank + 1]))
        self._job, self._model = job, model
        self._shard = Shard(problem, dataset, np.array(self.workers, np.int64))
        self._train = self._shard.evaluated_samples()
        self._test = evaluation.share_of_test(dataset, world.rank, world.size)
        self._backend = backend_for(model)
        self._global = GlobalModel(problem)
        self._delays = build_delays(job.stragglers, problem.code, job.seed)
        if self._delays.share_beyond(math.inf):
            raise InputError(
                "[stragglers] has workers that never reply, and collective mode waits for all. "
                'Make the delays finite, or set mode = "server".'
            )
        self._compute_seconds = compute_seconds(problem)
        formats = ReplyFormats(job, model)
        kind = SparseExchange if job.compressed else DenseExchange
        self._exchange: Exchange = kind(problem, world, self.workers, formats)
        # Gradients are compressed where autograd leaves them, a worker at a time.
        self._in_place = (
            isinstance(model, AutogradModel) and job.compressed and job.optimizer.local_steps == 1
        )
        group = 1 if self._in_place else formats.most_rows
        slots = np.arange(len(self.workers))
        self._groups = [slots[first:][:group] for first in slots[::group]]
        self._updates = self._backend.empty(min(group, len(slots)))

    def run_round(self, round: int) -> Row:
        exchange, delays = self._exchange, self._delays.draw(round)
        if self._job.clock == "real" and (delay := delays[self.workers].max(initial=0)):
            time.sleep(delay)
        computing, compressing = self._contribute(round)
        if not exchange.share(round):
            raise Diverged(round + 1, "a gradient is not finite")
        shared = time.perf_counter()
        self._global.step(round, exchange.add_messages)
        if self._model.statistics.size:
            self._global.set_statistics(exchange.statistics())
        row = exchange.traffic(round)
        if self._job.clock == "virtual":
            transfer = row["bytes_down"] / self._job.workers / self._job.virtual.bandwidth
            seconds = (self._compute_seconds + delays).max() + transfer
            return row | simulated_phases(seconds, self._compute_seconds.max())
        return row | {
            "compute_seconds": computing,
            "compress_seconds": compressing,
            "decode_seconds": time.perf_counter() - shared,
        }

    def _contribute(self, round: int) -> tuple[float, float]:
        """Hand this rank's updates to the exchange. Return the seconds to compute and to pack."""
        computing, started = 0.0, time.perf_counter()
        exchange, state = self._exchange, self._backend.from_host(self._global.state)
        for slots in self._groups:
            before = time.perf_counter()
            if self._in_place:
                assert isinstance(exchange, SparseExchange)
                gradient = self._shard.separate_gradients(round, slots, state)
                computing += time.perf_counter() - before
                exchange.put_tensors(round, slots, *gradient)
            else:
                updates = self._updates[: len(slots)]
                self._shard.updates(round, slots, state, updates)
                computing += time.perf_counter() - before
                exchange.put(round, slots, updates)
        return computing, time.perf_counter() - started - computing

    def rehearse(self) -> None:
        if self._job.clock == "real" and self.workers:
            slots, updates = self._groups[0][:1], self._updates[:1]
            self._shard.updates(0, slots, self._backend.from_host(self._global.state), updates)
            updates[...] = 0  # zeros leave the feedback state as it starts
            self._exchange.rehearse(slots, updates)

    def evaluate(self) -> dict[str, float]:
        sums = evaluation.totals(self._model, self._global.state, self._train, self._test)
        self.team.allreduce(sums)
        return evaluation.metrics(self._model, self._global.state, sums)

    def final_arrays(self) -> Arrays:
        return self._global.export()

    def snapshot(self) -> Arrays:
        return self._global.snapshot() | self._exchange.snapshot()

    def restore(self, arrays: Arrays) -> None:
        self._global.restore(arrays)
        self._exchange.restore(arrays)
