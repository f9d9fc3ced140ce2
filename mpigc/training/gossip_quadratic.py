"""Full-batch least squares without a pass over the rows.

Its gradient is affine in the model, g(x) = g(0) + Hx, so a few gradients at the start give all the
later ones. That pays when a node has far more rows than the model has parameters.
"""

import numpy as np

from mpigc.jit import kernel
from mpigc.training.batches import batch_sizes
from mpigc.training.problem import Problem
from mpigc.training.shard import Shard

_MOST_PARAMETERS = 32
_PROBE = 2.0**40  # so far out that subtracting g(0) cancels no digits


def is_small_quadratic(problem: Problem, shard: Shard) -> bool:
    job, model, rows = problem.job, problem.model, problem.block_sizes
    return (
        job.model.kind == "least-squares"
        and model.dtype == np.float64
        and model.size <= min(_MOST_PARAMETERS, rows.mean() / 4)
        and np.array_equal(batch_sizes(job, rows), rows)
        and hasattr(shard.samples, "features")  # a user's Dataset may change from draw to draw
    )


class Quadratic:
    def __init__(self, shard: Shard, nodes: int, size: int) -> None:
        probes = np.empty((size + 1, nodes, size))
        for state, out in zip(_PROBE * np.eye(size + 1, size), probes, strict=True):
            shard.gradients(0, np.arange(nodes), state, out)
        self._at_zero = probes[-1].copy()
        self._hessians = ((probes[:-1] - self._at_zero) / _PROBE).transpose(1, 2, 0).copy()

    def gradients(self, states: np.ndarray, out: np.ndarray) -> None:
        _affine(self._at_zero, self._hessians, states, out)


@kernel()
def _affine(at_zero: np.ndarray, hessians: np.ndarray, states: np.ndarray, out: np.ndarray) -> None:
    nodes, size = states.shape
    for node in range(nodes):
        for row in range(size):
            total = at_zero[node, row]
            for column in range(size):
                total += hessians[node, row, column] * states[node, column]
            out[node, row] = total
