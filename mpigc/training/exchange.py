"""How collective mode's updates reach every rank: Σⱼ (nⱼ/N) uⱼ, by all-reduce or all-gather."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from mpigc.cluster.world import World, deal
from mpigc.models.kernels import add_scaled
from mpigc.training.backend import backend_for
from mpigc.training.messages import CompressionKeys, ReplyFormat, ReplyFormats
from mpigc.training.mode import PER_WORKER, Arrays, Row, prefixed, under
from mpigc.training.problem import Problem
from mpigc.training.update import momentum_options


class Exchange(ABC):
    """A round is `put` for each group of this rank's workers, `share`, then `add_messages`."""

    def __init__(
        self, problem: Problem, world: World, workers: range, formats: ReplyFormats
    ) -> None:
        self._job, self._model, self._world = problem.job, problem.model, world
        self._workers, self._formats = workers, formats
        self._backend = backend_for(problem.model)
        self._split = problem.model.parameters.size
        self._shares = problem.block_shares

    @abstractmethod
    def put(self, round: int, slots: np.ndarray, updates: Any) -> None: ...

    @abstractmethod
    def share(self, round: int) -> bool:
        """Return whether every worker's update was finite."""

    @abstractmethod
    def add_messages(self, target: np.ndarray, scale: float) -> None: ...

    @abstractmethod
    def statistics(self) -> np.ndarray: ...

    @abstractmethod
    def traffic(self, round: int) -> Row: ...

    def rehearse(self, slots: np.ndarray, zeros: Any) -> None:
        # A dense warm-up comes last, since its total hides the payloads until the next `share`.
        for round in sorted({0, self._job.compression.warmup_rounds}, reverse=True):
            self.put(round, slots, zeros)
            self.add_messages(np.zeros(self._split, self._model.dtype), 1.0)

    def snapshot(self) -> Arrays:
        return {}

    def restore(self, arrays: Arrays) -> None:  # noqa: B027
        pass

    def _ring_traffic(self) -> Row:
        """Count an all-reduce at the least it can move: 2(n − 1) vectors among n parties."""
        nbytes = 2 * self._model.size * self._model.dtype.itemsize
        moved = nbytes * (self._job.workers - 1)
        return {
            "bytes_up": moved,
            "bytes_down": moved,
            "bytes_mpi": nbytes * (self._world.size - 1),
        }


class DenseExchange(Exchange):
    def __init__(
        self, problem: Problem, world: World, workers: range, formats: ReplyFormats
    ) -> None:
        super().__init__(problem, world, workers, formats)
        self._local = self._backend.empty(2)  # the sum so far, and a group's part of it
        self._total = np.zeros(self._model.size, self._model.dtype)

    def put(self, round: int, slots: np.ndarray, updates: Any) -> None:
        weights = self._shares[slots + self._workers.start].astype(self._model.dtype)
        starts, is_first = np.array([0, len(slots)]), slots[0] == 0
        out = self._local[:1] if is_first else self._local[1:]
        self._backend.mix(starts, np.arange(len(slots)), weights, updates, out)
        if not is_first:
            self._local[0] += self._local[1]

    def share(self, round: int) -> bool:
        if not self._workers:
            self._local[0] = 0
        self._total = self._backend.to_host(self._local[0])
        self._world.allreduce(self._total)
        return math.isfinite(self._total @ self._total)

    def add_messages(self, target: np.ndarray, scale: float) -> None:
        add_scaled(target, target.dtype.type(scale), self._total[: self._split])

    def statistics(self) -> np.ndarray:
        return self._total[self._split :]

    def traffic(self, round: int) -> Row:
        return self._ring_traffic()


class SparseExchange(Exchange):
    """All-gathers the payloads. Those of a dense warm-up are added up and all-reduced instead."""

    def __init__(
        self, problem: Problem, world: World, workers: range, formats: ReplyFormats
    ) -> None:
        super().__init__(problem, world, workers, formats)
        job = problem.job
        self._offsets = deal(job.workers, world.size)
        self._keys = CompressionKeys(job, formats.usual.codec, workers)
        self._encoder = self._backend.encoder(
            formats.usual.codec,
            job.feedback,
            len(workers),
            expendable=True,
            **momentum_options(job),
        )
        self._rows = np.zeros((job.workers, formats.usual.nbytes), np.uint8)
        self._everyone = np.arange(job.workers)
        self._warm_up_total: np.ndarray | None = None
        # Every worker is heard in every round, so EF21 needs only the mean of their estimates.
        self._estimate = (
            np.zeros(self._split, self._model.dtype) if job.feedback == "ef21" else None
        )

    def put(self, round: int, slots: np.ndarray, updates: Any) -> None:
        format, workers = self._formats.of(round), slots + self._workers.start
        rows, keys = self._rows_for(format, workers), self._keys.of(round, slots)
        vectors, payloads = updates[:, : self._split], format.payloads(rows)
        self._encoder.encode(slots, vectors, keys, payloads, format.codec)
        self._complete(format, workers, rows, updates[:, self._split :])

    def put_tensors(self, round: int, slots: np.ndarray, tensors: list, statistics: Any) -> None:
        """Do as `put` for a single slot, whose gradient is in separate tensors."""
        format, workers = self._formats.of(round), slots + self._workers.start
        rows, key = self._rows_for(format, workers), int(self._keys.of(round, slots)[0])
        self._encoder.encode_tensors(slots[0], tensors, key, format.payloads(rows)[0], format.codec)
        self._complete(format, workers, rows, statistics)

    def share(self, round: int) -> bool:
        format = self._formats.of(round)
        if format is not self._formats.usual:
            total = self._dense_total(start=not self._workers)
            self._world.allreduce(total)
            return math.isfinite(total @ total)
        self._warm_up_total = None
        self._world.allgather(self._rows, self._offsets)
        return bool(format.codec.finite(format.payloads(self._rows)).all())

    def add_messages(self, target: np.ndarray, scale: float) -> None:
        if self._estimate is None:
            self._add_round(target, scale)
        else:
            self._add_round(self._estimate, 1.0)
            add_scaled(target, target.dtype.type(scale), self._estimate)

    def statistics(self) -> np.ndarray:
        if self._warm_up_total is not None:
            return self._warm_up_total[self._split :]
        return self._shares @ self._formats.usual.statistics(self._rows)

    def traffic(self, round: int) -> Row:
        if self._warm_up_total is not None:
            return self._ring_traffic()
        return {
            "bytes_up": self._rows.nbytes,
            "bytes_down": self._rows.nbytes * (self._job.workers - 1),
            "bytes_mpi": self._rows.nbytes * (self._world.size - 1),
        }

    def snapshot(self) -> Arrays:
        mean = {} if self._estimate is None else {"mean_estimate": self._estimate.copy()}
        return mean | prefixed(PER_WORKER, self._encoder.state())

    def restore(self, arrays: Arrays) -> None:
        self._encoder.restore(under(PER_WORKER, arrays))
        if self._estimate is not None:
            self._estimate[:] = arrays["mean_estimate"]

    def _rows_for(self, format: ReplyFormat, workers: np.ndarray) -> np.ndarray:
        if format is self._formats.usual:
            return self._rows[workers[0] : workers[-1] + 1]
        return np.empty((len(workers), format.nbytes), np.uint8)

    def _complete(
        self, format: ReplyFormat, workers: np.ndarray, rows: np.ndarray, statistics: Any
    ) -> None:
        if self._model.statistics.size:
            format.statistics(rows)[:] = self._backend.to_host(statistics)
        if format is not self._formats.usual:
            total = self._dense_total(start=workers[0] == self._workers.start)
            shares, payloads = self._shares[workers], format.payloads(rows)
            format.codec.add(total[: self._split], payloads, np.arange(len(workers)), shares)
            total[self._split :] += shares @ format.statistics(rows)

    def _dense_total(self, start: bool) -> np.ndarray:
        if start or self._warm_up_total is None:
            self._warm_up_total = np.zeros(self._model.size, self._model.dtype)
        return self._warm_up_total

    def _add_round(self, target: np.ndarray, scale: float) -> None:
        if self._warm_up_total is not None:
            return add_scaled(target, target.dtype.type(scale), self._warm_up_total[: self._split])
        format = self._formats.usual
        format.codec.add(target, format.payloads(self._rows), self._everyone, scale * self._shares)
