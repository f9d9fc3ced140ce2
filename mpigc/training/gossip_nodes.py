"""One rank's nodes: their models, and all else that they carry from slot to slot."""

import numpy as np

from mpigc.compression import build_codec
from mpigc.compression.sparse import RandomCodec
from mpigc.data import Dataset
from mpigc.network import Channel
from mpigc.network.echo import Echo
from mpigc.network.packets import Inbox, mix, pick
from mpigc.network.tracking import Tracker
from mpigc.randomness import derive_key
from mpigc.training.gossip_quadratic import Quadratic, is_small_quadratic
from mpigc.training.mode import PER_WORKER, Arrays, prefixed, under
from mpigc.training.optimizers import Optimizer
from mpigc.training.problem import Problem
from mpigc.training.shard import Shard


class Nodes:
    """Each array has a row for each node. `weights` has an entry for each link of the network."""

    def __init__(
        self,
        problem: Problem,
        dataset: Dataset,
        numbers: range,
        channel: Channel,
        weights: np.ndarray,
    ) -> None:
        self._job, model = problem.job, problem.model
        table, incoming = self._job.network, channel.links.into(numbers)
        self._weights, self._split = weights[incoming], model.parameters.size
        self._slots = np.arange(len(numbers))
        self._codec = build_codec(self._job.compression, model.parameters)
        self._optimizer = Optimizer(self._job.optimizer)
        self.shard = Shard(problem, dataset, numbers.start + self._slots)
        self.states = np.tile(problem.initial_state, (len(numbers), 1))
        self._gradients = np.empty_like(self.states)
        self._quadratic = None
        if numbers and is_small_quadratic(problem, self.shard):
            self._quadratic = Quadratic(self.shard, len(numbers), model.size)
        rates = weights * channel.success * self._least_density()
        self._echo: Echo | None = None
        self.tracker: Tracker | None = None
        if table.echoes:
            by_node = channel.links.sum_incoming(rates)[numbers.start : numbers.stop]
            self._echo = Echo(table.echo, self._split, by_node, model.dtype)
        if table.tracking:
            self.tracker = Tracker(len(numbers), self._split, rates[incoming], model.dtype)

    def rehearse(self, empty: Inbox) -> None:
        """Before the first slot and any `restore`, hearing nothing changes nothing."""
        if self._quadratic:
            self._quadratic.gradients(self.states, self._gradients)
        elif len(self.states):
            self.shard.gradients(0, self._slots[:1], self.states[:1], self._gradients[:1])
        self.hear(empty)

    def columns(self, slot: int) -> np.ndarray | None:
        """Return the columns that all of a slot's packets carry. Statistics always travel."""
        if not isinstance(self._codec, RandomCodec) or slot < self._job.compression.warmup_rounds:
            return None
        key = np.array([derive_key(self._job.seed, "gossip columns", slot)], np.uint64)
        statistics = np.arange(self._split, self.states.shape[1])
        return np.concatenate([self._codec.draw(key)[0], statistics])

    def pack(self, senders: np.ndarray, columns: np.ndarray | None) -> np.ndarray:
        packets = pick(self.states, senders, columns)
        if self.tracker is None:
            return packets
        tracked = None if columns is None else columns[: self._codec.entries]
        return np.hstack([packets, pick(self.tracker.sums, senders, tracked)])

    def compute_gradients(self, step: int) -> None:
        if self._quadratic:
            self._quadratic.gradients(self.states, self._gradients)
        elif len(self.states):
            self.shard.gradients(step, self._slots, self.states, self._gradients)
            self.states[:, self._split :] = self._gradients[:, self._split :]

    def hear(self, inbox: Inbox) -> None:
        mix(self.states, inbox, self._weights, self._echo.pending if self._echo else None)
        if self._echo:
            self._echo.release(self.states)
        if self.tracker:
            width = self.states.shape[1] if inbox.columns is None else len(inbox.columns)
            self.tracker.hear(inbox, inbox.packets[:, width:])

    def descend(self, rate: float) -> None:
        gradients = self._gradients[:, : self._split]
        if self.tracker:
            self.tracker.correct(gradients, 1 / self._job.optimizer.local_steps)
        self._optimizer.step(self.states[:, : self._split], gradients, rate)

    def snapshot(self) -> Arrays:
        """Leave out the tracker's terms, which have a row for each link."""
        moments = self._optimizer.state()
        steps = {"optimizer/steps": moments.pop("steps")}
        rows = {name: array.copy() for name, array in self._arrays().items()}
        return steps | prefixed(PER_WORKER, rows | prefixed("optimizer/", moments))

    def restore(self, arrays: Arrays) -> None:
        rows = under(PER_WORKER, arrays)
        self._optimizer.restore(under("optimizer/", rows | arrays))
        for name, array in self._arrays().items():
            array[...] = rows[name]

    def _arrays(self) -> Arrays:
        arrays = {"states": self.states}
        if self._echo:
            arrays["echo"] = self._echo.pending
        if self.tracker:
            arrays["tracking/sums"] = self.tracker.sums
            arrays["tracking/corrections"] = self.tracker.corrections
        return arrays

    def _least_density(self) -> float:
        """Return the chance that a packet carries the rarest column."""
        table = self._job.compression
        return {"randpool": table.stride**-2, "randk": table.ratio}.get(table.kind, 1)
