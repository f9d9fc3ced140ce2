"""From a round's messages to the next model, in server and collective mode alike."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mpigc.job import Job
from mpigc.training.mode import Arrays, prefixed, under
from mpigc.training.optimizers import Optimizer, learning_rate
from mpigc.training.problem import Problem


def worker_momentum(job: Job) -> float:
    """Return the momentum that workers apply before they compress.

    Applied afterwards, it would prolong the bursts in which error feedback releases an entry.
    """
    before_compression = job.compressed and job.optimizer.local_steps == 1
    return job.optimizer.momentum if before_compression else 0.0


def momentum_options(job: Job) -> dict[str, Any]:
    """Return an encoder's options. Masking speeds up mini-batches, but biases a full batch."""
    return {"momentum": worker_momentum(job), "masking": job.optimizer.batch_size is not None}


class GlobalModel:
    def __init__(self, problem: Problem) -> None:
        self._job, self._model = problem.job, problem.model
        self.state = problem.initial_state.copy()
        self.parameters = self.state[: self._model.parameters.size]
        table = self._job.optimizer
        moved_momentum = worker_momentum(self._job)
        plain = table.kind == "sgd" and table.momentum == moved_momentum
        # Plain steps add the messages straight to the parameters, with no dense gradient.
        self._gradient = None if plain or table.local_steps > 1 else np.empty_like(self.parameters)
        self._optimizer = Optimizer(table)
        # Momentum would have multiplied the decay, too.
        self._decay = table.weight_decay / (1 - moved_momentum)

    def step(self, round: int, add_messages: Callable[[np.ndarray, float], None]) -> None:
        """`add_messages(target, scale)` adds `scale` times the decoded update to `target`."""
        table = self._job.optimizer
        if table.local_steps > 1:
            return add_messages(self.parameters, -table.server_learning_rate)
        rate = table.server_learning_rate * learning_rate(table, round, self._job.rounds)
        if self._gradient is None:
            if self._decay:
                self.parameters *= 1 - rate * self._decay
            return add_messages(self.parameters, -rate)
        self._gradient.fill(0)
        add_messages(self._gradient, 1.0)
        self._optimizer.step(self.parameters, self._gradient, rate)

    def set_statistics(self, statistics: np.ndarray) -> None:
        """Take the round's statistics, unless negative weights have made them impossible."""
        if self._model.valid_statistics(statistics):
            self.state[self.parameters.size :] = statistics

    def export(self) -> Arrays:
        return prefixed("model/", self._model.export(self.state))

    def snapshot(self) -> Arrays:
        return {"state": self.state.copy()} | prefixed("optimizer/", self._optimizer.state())

    def restore(self, arrays: Arrays) -> None:
        self.state[:] = arrays["state"]
        self._optimizer.restore(under("optimizer/", arrays))
