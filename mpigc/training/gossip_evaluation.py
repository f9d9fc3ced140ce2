"""Evaluating every node's model, and their average, on all the data.

The rows stay where they are. The models visit every rank, a few at a time.
"""

from collections.abc import Iterator

import numpy as np

from mpigc.cluster.world import World
from mpigc.data import Samples
from mpigc.randomness import generator
from mpigc.training.evaluation import metrics, totals
from mpigc.training.problem import Problem

_VISITING_ENTRIES = 1 << 23


class Jury:
    def __init__(
        self, problem: Problem, team: World, nodes: range, train: Samples, test: Samples | None
    ) -> None:
        job = problem.job
        self._model, self._team, self._nodes = problem.model, team, nodes
        self._train, self._test = train, test
        limit = job.network.evaluated_nodes
        self._quadratic = job.model.kind == "least-squares" and 2 * self._model.size <= limit
        # Every model on every row would take time quadratic in the size of the network.
        chosen = generator(job.seed, "evaluated nodes").permutation(job.workers)
        self.evaluated = np.ones(job.workers, bool) if self._quadratic else chosen < limit

    def evaluate(self, states: np.ndarray) -> dict[str, float]:
        model, count = self._model, len(self.evaluated)
        total, penalty = np.zeros(model.size), 0.0
        own, averaged = sums = np.zeros((2, 2, 3))
        for group, visitors in self._visit(states):
            total += visitors.sum(axis=0, dtype=np.float64)
            if len(judged := visitors[self.evaluated[group]]):
                penalty += np.sum(model.penalty(judged))
                own += self._totals(judged)
        mean = (total / count).astype(model.dtype)
        averaged += totals(model, mean, self._train, self._test)
        spread = np.square(states - mean).sum(dtype=np.float64, keepdims=True)
        self._team.allreduce(sums)
        self._team.allreduce(spread)
        row = metrics(model, mean, own)
        row["train_loss"] += float(penalty / self.evaluated.sum() - model.penalty(mean))
        row |= {f"averaged_{name}": value for name, value in metrics(model, mean, averaged).items()}
        return row | {"consensus_distance": spread.item() / count}

    def _visit(self, states: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Give every rank all the states, in groups that do not depend on the rank count."""
        step, count = max(1, _VISITING_ENTRIES // self._model.size), len(self.evaluated)
        for first in range(0, count, step):
            group = np.arange(first, min(first + step, count))
            mine = (self._nodes.start <= group) & (group < self._nodes.stop)
            visitors = np.zeros((len(group), self._model.size), states.dtype)
            visitors[mine] = states[group[mine] - self._nodes.start]
            self._team.allreduce(visitors)
            yield slice(first, first + step), visitors

    def _totals(self, states: np.ndarray) -> np.ndarray:
        """Return `totals`, added up over the states."""
        few = self._quadratic and len(states) > 2 * self._model.size
        stand_ins = with_same_moments(states) if few else states
        each = [
            self._model.evaluate(stand_ins, part).mean(axis=0) if part else np.zeros(3)
            for part in (self._train, self._test)
        ]
        return len(states) * np.array(each)


def with_same_moments(states: np.ndarray) -> np.ndarray:
    """Return two states for each column, with the mean and the covariance of all `states`.

    A quadratic loss has the same mean over both sets.
    """
    mean = states.mean(axis=0)
    axes = np.linalg.qr(states - mean, mode="r") * np.sqrt(states.shape[1] / len(states))
    return np.concatenate([mean + axes, mean - axes])
