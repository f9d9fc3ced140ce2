"""The blocks that one rank holds, and what it computes from them."""

from itertools import pairwise
from typing import Any, cast

import numpy as np

from mpigc.data import Dataset, Samples
from mpigc.models.protocol import AutogradModel
from mpigc.training.backend import backend_for
from mpigc.training.batches import Sampler
from mpigc.training.optimizers import Optimizer, learning_rate
from mpigc.training.problem import Problem


class Shard:
    """The rows of `blocks`, end to end. A block's *slot* is its position in `blocks`."""

    def __init__(self, problem: Problem, dataset: Dataset, blocks: np.ndarray) -> None:
        self._job, self._model = problem.job, problem.model
        self._backend = backend_for(problem.model)
        self._sampler = Sampler(problem.job, problem.block_sizes, blocks)
        self.offsets = self._sampler.offsets  # where each slot's rows begin
        rows = [problem.block_rows[block] for block in blocks]
        self.samples = dataset.train.subset(np.concatenate([np.empty(0, np.int64), *rows]))
        self._rows_in_all = problem.block_sizes.sum()

    def evaluated_samples(self, slots: int | None = None) -> Samples:
        """Return the rows, of the first `slots` slots or of all, that the training loss is over.

        `eval_rows` thins every block evenly, so the choice does not depend on the rank count.
        """
        offsets = self.offsets[: None if slots is None else slots + 1]
        stride = -(-self._rows_in_all // (self._job.eval_rows or self._rows_in_all))
        if stride == 1:
            return self.samples.subset(slice(0, offsets[-1]))
        rows = [np.arange(start, stop, stride) for start, stop in pairwise(offsets)]
        return self.samples.subset(np.concatenate([np.empty(0, np.int64), *rows]))

    def gradients(self, step: int, slots: np.ndarray, states: Any, out: Any) -> None:
        """Write each slot's gradient on its batch number `step`, then its new statistics."""
        self._model.gradients(states, self.samples, self._sampler.draw(step, slots), out)

    def separate_gradients(self, step: int, slots: np.ndarray, state: Any) -> tuple[list[Any], Any]:
        """Return the gradient of a single slot as an `AutogradModel` has it."""
        model = cast(AutogradModel, self._model)
        return model.separate_gradients(state, self.samples, self._sampler.draw(step, slots), 0)

    def updates(self, round: int, slots: np.ndarray, state: Any, out: Any) -> None:
        """Write each slot's update, then its new statistics.

        The update is the gradient or, with local steps, the model before them minus the model
        after. Each round's local steps start a fresh optimizer: any holder can then repeat them.
        """
        table = self._job.optimizer
        if table.local_steps == 1:
            return self.gradients(round, slots, state, out)
        split = self._model.parameters.size
        rate = learning_rate(table, round, self._job.rounds)
        optimizer = Optimizer(table)
        local = self._backend.empty(len(slots))
        local[...] = state
        for step in range(round * table.local_steps, (round + 1) * table.local_steps):
            self.gradients(step, slots, local, out)
            optimizer.step(local[:, :split], out[:, :split], rate)
            local[:, split:] = out[:, split:]
        out[:, :split] = state[..., :split]
        out[:, :split] -= local[:, :split]
